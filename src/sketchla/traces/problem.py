"""The trace that is wanted, and the matrices on which probes can estimate it."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, FLOAT64, Array, double, is_single
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.operators import Operator, RowsOperator
from sketchla.psd.approximation import start_approximation
from sketchla.psd.preconditioner import NystromPreconditioner
from sketchla.rows import Rows, per_row
from sketchla.rows.entries import diagonal
from sketchla.traces.functions import LOG, Function

#: Norms within this factor of 1 need no rescaling.
_MODERATE = 2.0**30
#: A diagonal that varies by less than this factor is not worth two more sweeps in each product.
_EVEN_DIAGONAL = 1.5
#: A semidefinite matrix plus a ridge has no eigenvalue below this share of it, rounding included.
_SURE_SHARE = 0.9
#: Eigenvalues below this share of the largest cannot be told from zero.
SINGULAR = 16 * EPS


class Hermitian(Operator):
    """A square matrix made from another. Only its own products are ever asked for."""

    def __init__(self, original: Operator) -> None:
        self.original = original
        self.name, self.shape, self.dtype = original.name, original.shape, original.dtype

    def adjoint_times(self, vectors: Array) -> Array:
        return self.times(vectors)


class Counted(Hermitian):
    """Counts the vectors that a matrix multiplies, and ends a method that overspends."""

    products = 0
    limit = math.inf

    def require(self, products: float) -> None:
        """Give the method up unless it can afford this many more."""
        if self.products + products > self.limit:
            raise Unsuitable(f"it would take more than {self.limit:,.0f} products")

    def times(self, vectors: Array) -> Array:
        self.require(vectors.shape[1])
        self.products += vectors.shape[1]
        return self.original.times(vectors)


class _Scaled(Hermitian):
    """S·(A + ridge·I)·S for a diagonal S."""

    def __init__(self, original: Operator, ridge: float, scales: Array) -> None:
        super().__init__(original)
        self._ridge, self._scales = ridge, scales[:, None]

    def times(self, vectors: Array) -> Array:
        scaled = vectors * self._scales
        product = self.original.times(scaled)
        if self._ridge:
            product += self._ridge * scaled
        product *= self._scales
        return product


class _Whitened(Hermitian):
    """Wᴴ·(A + ridge·I)·W, where W·Wᴴ is the inverse of a Nyström approximation of it."""

    def __init__(
        self, original: Operator, ridge: float, preconditioner: NystromPreconditioner
    ) -> None:
        super().__init__(original)
        self._ridge, self._whiten = ridge, preconditioner.whiten

    def times(self, vectors: Array) -> Array:
        whitened = self._whiten(vectors)
        return self._whiten(self.original.times(whitened) + self._ridge * whitened, adjoint=True)


class Transformed(NamedTuple):
    """The wanted trace is offset + tr f((matrix + shift·I)/factor)."""

    matrix: Operator
    shift: float = 0.0
    factor: float = 1.0
    offset: float = 0.0
    #: The traces of matrix + shift·I and of its square, where the entries give them.
    moments: tuple[float, ...] = ()
    #: A positive bound below the spectrum of matrix + shift·I, if one is known.
    floor: float | None = None


def _scaled_row_squares(scales: Array, block: Block) -> Array:
    return block.scaled(double(block.dtype), columns=scales).row_squares()


@dataclass(frozen=True)
class Problem:
    """tr f(A + ridge·I), to within the larger of rtol times its size and atol."""

    matrix: Operator
    function: Function | None
    ridge: float
    rtol: float
    atol: float
    confidence: float
    counted: Counted = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "counted", Counted(self.matrix))

    @property
    def rows(self) -> Rows | None:
        """The entries, unless the matrix can only multiply."""
        return self.matrix.rows if isinstance(self.matrix, RowsOperator) else None

    @property
    def negative_rounding(self) -> float:
        """How far below zero rounding can take an eigenvalue, as a share of the largest."""
        return 1e3 * EPS if not is_single(self.matrix.dtype) else 16 * EPS32

    def tolerance(self, value: complex) -> float:
        """Return the error that is allowed if the trace has this value."""
        return max(self.rtol * abs(value), self.atol)

    def outside_domain(self, *, singular: bool) -> ValueError:
        """Build the error for an eigenvalue at which the function is not defined."""
        assert self.function is not None
        name = self.matrix.name + (" + ridge·I" if self.ridge else "")
        what = f"its {self.function.name}" if self.function.name else "function"
        more = "raise ridge" if self.ridge else "add a ridge"
        if singular:
            return ValueError(f"{name} is singular to rounding, so {what} is not defined; {more}")
        kind = "definite" if self.function.domain == "positive" else "semidefinite"
        return ValueError(
            f"{name} is not positive {kind}: it has a negative eigenvalue, at which {what} is not "
            f"defined; check the matrix, or {more}"
        )

    def require_domain(self, least: float, size: float) -> None:
        """Refuse a matrix of this norm that has an eigenvalue as low as `least`."""
        domain = self.function.domain if self.function else "real"
        if domain != "real" and least < -self.negative_rounding * size:
            raise self.outside_domain(singular=False)
        if domain == "positive" and least <= SINGULAR * size:
            raise self.outside_domain(singular=True)

    def unit_scales(self, entries: Array) -> Array:
        """Return the scales that turn this diagonal, which must be positive, into ones."""
        if entries.min() <= 0:
            raise self.outside_domain(singular=entries.min() == 0)
        scales: Array = entries**-0.5
        return scales

    def rescaled(self, norm: float, *, reads_entries: bool, is_semidefinite: bool) -> Transformed:
        """Bring the matrix to a moderate size, and for a logarithm to a unit diagonal too."""
        rows, n, size = self.rows, self.matrix.shape[0], max(norm, self.ridge)
        if self.function is None:
            return Transformed(self.counted, offset=n * self.ridge)
        is_moderate = 1 / _MODERATE < size < _MODERATE
        root = 1.0 if is_moderate else float(reciprocal_power_of_two(np.sqrt(np.array(size))))
        scales, entries = np.full(n, root), np.empty(0)
        found = Transformed(self.counted, self.ridge * root**2, root**2)
        if not is_moderate:
            found = found._replace(matrix=_Scaled(self.counted, 0.0, scales))
        if is_semidefinite and self.ridge:
            found = found._replace(floor=_SURE_SHARE * found.shift)
        if not (rows and reads_entries):
            return found
        entries = diagonal(rows).real.astype(FLOAT64)
        raised = entries + self.ridge
        if self.function is LOG and not raised.max() < _EVEN_DIAGONAL * raised.min():
            scales = self.unit_scales(raised)
            matrix = _Scaled(self.counted, self.ridge, scales)
            found = Transformed(matrix, offset=float(np.log(raised).sum()))
        squares = np.asarray(per_row(partial(_scaled_row_squares, scales), rows)) @ scales**2
        entries, raised = entries * scales**2, raised * scales**2
        return found._replace(
            moments=(raised.sum(), squares + (raised - entries) @ (raised + entries))
        )

    def whitened(
        self, rank: int, rng: np.random.Generator, *, is_semidefinite: bool
    ) -> Transformed:
        """Split the log-determinant of a Nyström approximation off, and leave the rest to probes.

        Wenger, Pleiss, Hennig, Cunningham and Gardner, arXiv:2107.00243.
        """
        approximation = start_approximation(self.matrix, rng)
        # The rest is at most the trace that is left, over the ridge.
        approximation.extend(rank, trace_left=self.ridge * self.rtol * self.matrix.shape[0])
        if approximation.is_indefinite:
            raise Unsuitable("it is not semidefinite without its ridge")
        share = max(approximation.trace_left, 0) / (approximation.trace or 1.0)
        levels = self.ridge + share * np.maximum(approximation.diagonal, 0)
        preconditioner = NystromPreconditioner(approximation.factor, levels)
        matrix = _Whitened(self.counted, self.ridge, preconditioner)
        floor = _SURE_SHARE * self.ridge / levels.max() if is_semidefinite else None
        return Transformed(matrix, offset=preconditioner.logdet, floor=floor)
