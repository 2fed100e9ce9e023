"""What the two Nyström approximations share: a factor that grows by blocks of columns."""

import math
from abc import ABC, abstractmethod

import numpy as np

from sketchla._checks import memory_limit, require_memory
from sketchla._types import Array, double
from sketchla.operators import Operator
from sketchla.psd.preconditioner import NystromPreconditioner
from sketchla.rows.job import current_job

#: Room that is reserved for a factor of unknown rank. Pages that stay unused cost nothing.
_RESERVED_BYTES = 1 << 29
#: The last columns of a factor, whose mean size stands for what is still left.
_LAST_COLUMNS = 16
#: A factor whose columns shrink by less than this would not repay its products in a preconditioner.
_LEAST_DECAY = 3
#: The columns of a smooth kernel shrink about this much faster with each doubling of the rank.
_STEEPENING = 1.3


class Approximation(ABC):
    """A ≈ F·Fᴴ for a positive semidefinite A, such that A − F·Fᴴ is semidefinite too."""

    #: The traces of A and of A − F·Fᴴ.
    trace: float
    trace_left: float
    #: A's diagonal, or its mean.
    diagonal: Array | float

    def __init__(self, matrix: Operator, rng: np.random.Generator) -> None:
        self.matrix, self.rng, self.n, self.rank = matrix, rng, matrix.shape[0], 0
        #: True once nothing but rounding is left, and once A has shown a negative eigenvalue.
        self.is_exhausted = self.is_indefinite = False
        #: The squared norm of each column of F.
        self.squares: Array = np.zeros(0)
        # Fᵀ, with room for more rows.
        self._held = np.empty((0, self.n), double(matrix.dtype))

    @property
    def factor(self) -> Array:
        """F, as a view."""
        return self._held[: self.rank].T

    @property
    def relative_error(self) -> float:
        """The share of the trace that is left."""
        return self.trace_left / self.trace if self.trace else 0.0

    @abstractmethod
    def _add_block(self, most: int, trace_left: float) -> None:
        """Add up to `most` columns, and no more than it takes to leave this much of the trace."""

    def _is_within(self, trace_left: float) -> bool:
        return self.trace_left <= trace_left

    def extend(self, rank: int, trace_left: float = 0.0) -> None:
        """Add columns until there are `rank`, or no more than `trace_left` is left."""
        self._most, job = min(rank, self.n), current_job()
        while self.rank < self._most and not (self.is_exhausted or self.is_indefinite):
            if self._is_within(trace_left):
                break
            self._add_block(self._most - self.rank, trace_left)
            if job:
                job.report(f"rank {self.rank}, {self.relative_error:.1e} of the trace left")

    def _room(self, count: int) -> Array:
        """Return the rows of Fᵀ that the next columns will fill."""
        needed, row_bytes = self.rank + count, self.n * self._held.itemsize
        if needed > len(self._held):
            what = f"a factor of rank {needed:,}"
            require_memory((self.rank + needed) * row_bytes, what, "ask for less accuracy")
            spare = min(
                max(3 * needed, _RESERVED_BYTES / row_bytes), memory_limit() / 2 / row_bytes
            )
            held = np.empty((max(needed, min(self._most, int(spare))), self.n), self._held.dtype)
            held[: self.rank] = self._held[: self.rank]
            self._held = held
        return self._held[self.rank : needed]

    def _keep(self, squares: Array) -> None:
        """Make the first rows of `_room` part of the factor."""
        self.rank, self.squares = self.rank + len(squares), np.append(self.squares, squares)

    def take_factor(self) -> Array:
        """Return F without the spare room. The approximation cannot be used afterwards."""
        held = self._held
        del self._held
        held.resize((self.rank, self.n), refcheck=False)
        return held.T

    def is_flat(self, ridge: float) -> bool:
        """Tell whether the spectrum has shown too little decay for more columns to help a solve."""
        if self.rank < 2 * _LAST_COLUMNS or self.trace_left <= self.squares.max():
            return False
        last = self.squares[-_LAST_COLUMNS:].mean()
        return bool(self.squares.max() + ridge < _LEAST_DECAY * (last + ridge))

    def foreseen_level(self, rank: int) -> float:
        """Guess the size of the last columns at a higher rank, from how it has fallen so far."""
        if self.rank < 2 * _LAST_COLUMNS or self.is_exhausted:
            return 0.0
        halfway, last = (
            float(self.squares[stop - _LAST_COLUMNS : stop].mean())
            for stop in (self.rank // 2, self.rank)
        )
        return last * math.pow(min(1.0, last / halfway), _STEEPENING * math.log2(rank / self.rank))

    def preconditioner(self, ridge: Array | float) -> NystromPreconditioner:
        """Return F·Fᴴ + D, where D is the ridge and the part of A's diagonal that F leaves."""
        is_flat = self.is_flat(float(np.mean(ridge)))
        left = 1.0 if is_flat or self.trace <= 0 else self.trace_left / self.trace
        share = max(left, math.ulp(1.0))
        diagonal = np.broadcast_to(ridge + share * np.maximum(self.diagonal, 0), self.n)
        diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
        return NystromPreconditioner(self.factor[:, : 0 if is_flat else None], diagonal)
