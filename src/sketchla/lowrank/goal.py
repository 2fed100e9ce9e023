"""What a decomposition must reach: a rank or an error, and the residual of each value."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sketchla._checks import count, fraction
from sketchla._types import EPS, EPS32, Array, DType, is_single

#: The contract allows 20ε·σ₁. The rest is left for the rounding of the result.
_FLOOR_IN_EPS = 16
#: The same margin on `rtol`.
_SHARE_OF_RTOL = 0.96
#: LAPACK's own residuals reach a hundred ε.
_LEAST_RTOL = 1e-13
#: Below this share of ‖A‖², subtracting Σσᵢ² from it leaves mostly rounding.
CANCELS_BELOW = 1e-12
#: An error that equals the one asked for reaches it, whichever way the last digits round.
_TIE = 1e-9
#: The rank that a search for the least one tries first.
_FIRST_RANK = 32


@dataclass(frozen=True, slots=True)
class Goal:
    """The values are singular values, or eigenvalues."""

    #: The rank. With an error, it is the most that Krylov looks for before the plan is made again.
    k: int
    #: A residual may be rtol·|value| + floor·‖A‖₂.
    rtol: float
    floor: float
    #: The share of ‖A‖² that may be left out, if that decides the rank.
    left_out: float | None = None
    #: With an error, a rank that is known to be needed.
    least: int = 1

    @classmethod
    def read(
        cls, shape: tuple[int, int], dtype: DType, k: object, rtol: object, left_out: float | None
    ) -> Self:
        """Check a user's options."""
        most = min(shape)
        if isinstance(k, float) and 0 < k < 1:
            raise TypeError(f"k must be an integer, not {k}; a share is pca's explained=")
        rank = min(_FIRST_RANK, most) if left_out is not None else count(k, "k")
        if rank > most:
            raise ValueError(
                f"k is {rank}, but a {shape[0]:,}×{shape[1]:,} matrix has only {most:,} "
                f"value{'s' * (most != 1)}; ask for at most {most:,}"
            )
        eps, default = (EPS32, 1e-4) if is_single(dtype) else (EPS, 1e-6)
        tolerance = default if rtol is None else fraction(rtol, "rtol")
        if tolerance < _LEAST_RTOL:
            raise ValueError(f"rtol is {rtol}, which rounding forbids; give {_LEAST_RTOL} or more")
        return cls(rank, _SHARE_OF_RTOL * tolerance, _FLOOR_IN_EPS * eps, left_out)

    def tolerances(self, values: Array, norm: float) -> Array:
        """Return the residual that each value may have."""
        allowed: Array = self.rtol * np.abs(values) + self.floor * norm
        return allowed

    @property
    def cancels(self) -> bool:
        """Whether the error is too small to be judged from ‖A‖² − Σσᵢ²."""
        return self.left_out is not None and self.left_out < CANCELS_BELOW

    def rank(self, squares: Array, rest: float) -> int | None:
        """Return the least rank that reaches the error, given ‖A‖² − Σσᵢ² as `rest`; or None."""
        assert self.left_out is not None
        tails = np.cumsum(np.append(rest, squares[::-1]))[::-1]
        reached = np.flatnonzero(tails[1:] <= self.left_out * (1 + _TIE) * tails[0])
        return int(reached[0]) + 1 if reached.size else None

    def wanted(self, squares: Array, total: float | None, noise: float) -> int | None:
        """Return how many values to converge, given their squares to within `noise`; or None."""
        if self.left_out is None:
            return self.k
        assert total is not None
        sure = np.maximum(squares - noise, 0)
        rank = None if self.cancels else self.rank(sure, max(total - sure.sum(), 0))
        return None if rank is None else max(rank, self.least)

    def widened(self, squares: Array, total: float, most: int) -> Self:
        """Return the goal with a larger k, after these values have left too much out."""
        assert self.left_out is not None
        missing = (1 - self.left_out) * total - squares.sum()
        # No later value is larger than the last. Most are smaller, hence the factor of 2.
        more = missing / squares[-1] if squares[-1] > CANCELS_BELOW * total else 0
        return replace(self, k=min(most, max(2 * len(squares), math.ceil(len(squares) + 2 * more))))
