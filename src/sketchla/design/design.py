"""The matrix that is really factored, in the units that keep it in range, and its products."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from sketchla._types import EPS, EPS32, Array, DType, double
from sketchla.design.model import DOUBLE_CUTOFF, Model
from sketchla.design.plan import residual_hints
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms
from sketchla.operators import RowsOperator
from sketchla.rows import Rows, total
from sketchla.rows.summaries import (
    column_peaks,
    column_squares,
    scale_columns,
    why_not_finite,
)

T = TypeVar("T")
#: A ridge below this share of A's squares barely holds x down along the null space.
FAINT_RIDGE = 1e-8
# Sums of squares and entries inside these bounds are far from overflow and underflow.
_SAFE_SQUARES = 1e-200, 1e200
_SAFE_ENTRIES = 1e-90, 1e90


def _residual(x: Array, a: Block, b: Block) -> tuple[Array, Array]:
    return a.residual(b, x)


class Design(NamedTuple):
    """The matrix [√W·[A − shift, 1]; diag(penalty)], less the parts that the model lacks.

    Right-hand sides are a design too, with no penalty and no column of ones. Once `measure` has
    set `norms`, all vectors of coefficients refer to the columns divided by their norms.
    """

    #: All but the penalty, with each column multiplied by its unit.
    rows: Rows
    #: Powers of two that keep the columns' squares in range.
    units: Array
    penalty: Array | None = None
    #: Whether the last column is an intercept's, which no norm or penalty counts.
    has_ones: bool = False
    shift: Array | None = None
    #: As in `Model`.
    cutoff: float = DOUBLE_CUTOFF
    default_cutoff: float = DOUBLE_CUTOFF
    rounding: Array | None = None
    #: Which columns are zero; None until a pass has had to look.
    zero: Array | None = None
    #: Each column's norm, or 1 for a zero column.
    norms: Array = np.empty(0)
    #: How much of each unit-norm column may be the rounding of its entries as they were stored.
    noise: Array | None = None
    #: A ridge for each column of x, which the products then use in place of `penalty`.
    ridges: Array | None = None

    @classmethod
    def of(cls, rows: Rows, model: Model, shift: Array | None = None) -> "Design":
        """Describe rows under the model's options. With a shift, their last column is the ones."""
        n, has_ones, penalty = rows.shape[1], shift is not None, None
        if model.ridge:
            penalty = np.full(n, model.ridge**0.5)
            penalty[n - has_ones :] = 0
        cutoffs = model.cutoff, model.default_cutoff
        return cls(rows, np.ones(n), penalty, has_ones, shift, *cutoffs, model.rounding)

    @property
    def dtype(self) -> DType:
        """The type of all arithmetic that decides an answer."""
        return double(self.rows.dtype)

    @property
    def user_weights(self) -> Array:
        """What turns coefficients into the x whose norm counts; zero for an intercept."""
        weights: Array = self.units / self.norms
        weights[len(weights) - self.has_ones :] = 0
        return weights

    @property
    def features(self) -> Array:
        """Which columns hold data: all but those of zeros and the column of ones."""
        filled = np.ones(len(self.norms), bool) if self.zero is None else ~self.zero
        if self.penalty is not None:
            filled &= self.penalty < self.norms * (1 - 4 * EPS)
        filled[len(filled) - self.has_ones :] = False
        return filled

    @property
    def ridge_share(self) -> float:
        """The ridge over the squared norm of a long column; a few outliers do not count."""
        if self.penalty is None:
            return 0.0
        shares = (self.penalty / self.norms)[self.features] ** 2
        return float(np.quantile(shares, 0.1)) if shares.size else 1.0

    @property
    def coarsest(self) -> float:
        """The largest share of a unit-norm column that may be rounding."""
        of_type = EPS32 if self.default_cutoff > DOUBLE_CUTOFF else EPS
        return of_type if self.noise is None else float(self.noise.max(initial=of_type))

    @property
    def is_coarse(self) -> bool:
        """Whether the entries' rounding stands out from that of our own arithmetic."""
        return self.coarsest > DOUBLE_CUTOFF

    def magnification(self, largest: float) -> Array:
        """Return the factor by which each column's noise exceeds the default cutoff, or 1."""
        if self.noise is None:
            return np.ones(len(self.norms))
        factors: Array = np.maximum(1, self.noise / (self.default_cutoff * largest))
        return factors

    def residual(self, x: Array, b: "Design") -> tuple[Array, Array, Array]:
        """Return Aᴴr and ‖r‖² for r = b − Ax in one pass, then ‖r‖² without the penalty rows."""
        x, hints = x / self.norms[:, None], residual_hints(self.rows, x.shape[1])
        gradient, squares = total(partial(_residual, x), self.rows, b.rows, **hints)
        return *self._with_penalty(x, gradient, squares, -1), squares

    def normal_times(self, x: Array) -> tuple[Array, Array]:
        """Return AᴴAx and ‖Ax‖² in one pass."""
        x = x / self.norms[:, None]
        return self._with_penalty(x, *RowsOperator(self.rows).normal_times(x), 1)

    def _with_penalty(
        self, x: Array, sums: Array, squares: Array, sign: int
    ) -> tuple[Array, Array]:
        penalty = None if self.penalty is None else self.penalty[:, None]
        if self.ridges is not None:
            penalty = np.outer(self.user_weights * self.norms, np.sqrt(self.ridges))
        if penalty is not None:
            x *= penalty
            squares = squares + squared_norms(x)
            x *= penalty
            sums = np.add(sums, x, out=x) if sign > 0 else np.subtract(sums, x, out=x)
        return sums / self.norms[:, None], squares


def _rescale_if_out_of_range(design: Design, squares: Array) -> Design:
    """Accept these squared column norms, refuse NaN, or give the columns new units."""
    if design.penalty is not None:
        squares = squares + design.penalty**2
    low, high = _SAFE_SQUARES
    if design.zero is not None or not squares.size or low < squares.min() <= squares.max() < high:
        return design
    rows, penalty, peaks = design.rows, design.penalty, column_peaks(design.rows)
    if not np.isfinite(peaks).all():
        raise why_not_finite(f"{rows.name}, once weighted and centred,", *rows.leaves())
    if penalty is not None:
        peaks = np.maximum(peaks, penalty)
    design, (low, high) = design._replace(zero=peaks == 0), _SAFE_ENTRIES
    if not ((peaks > high) | ((peaks < low) & (peaks > 0))).any():
        return design
    units = reciprocal_power_of_two(peaks)
    penalty = None if penalty is None else penalty * units
    return design._replace(rows=scale_columns(rows, units), units=units, penalty=penalty)


def _stored_noise(design: Design, squares: Array) -> Array | None:
    """Return the norm of each column's rounding: that of the column before it was centred."""
    if design.rounding is None:
        return None
    norms, n = np.sqrt(squares), len(design.rounding)
    noise = np.append(design.rounding * norms[:n], np.zeros(len(norms) - n))
    if design.shift is not None:
        means = design.rounding * np.abs(design.shift) * design.units[:n]
        noise[:n] = np.hypot(noise[:n], means * (norms[-1] / design.units[-1]))
    return np.where(squares > 0, noise, 0)


def _clear_columns_of_rounding(design: Design, squares: Array) -> Design:
    """Set to zero each column that varies by no more than its rounding, such as (0.1·x)/x."""
    noise = _stored_noise(design, squares)
    if noise is None or not (cleared := (noise >= np.sqrt(squares)) & (noise > 0)).any():
        return design
    zero = design.zero
    if design.penalty is None:
        zero = cleared if zero is None else cleared | zero
    return design._replace(rows=scale_columns(design.rows, 1.0 - cleared), zero=zero)


def measure(
    first_pass: Callable[[Design, Design | None], tuple[T, Array, Array]],
    design: Design,
    b: Design | None,
) -> tuple[T, Design, Design | None]:
    """Run a pass that returns a result and the squared column norms of A and of b.

    Nearly all data is finite and in range, so the pass assumes that, and its sums show otherwise.
    Only then are the columns mended and the pass run again. Both designs come back with `norms`.
    """
    while True:
        result, squares, b_squares = first_pass(design, b)
        mended = _rescale_if_out_of_range(design, squares)
        if mended.rows is design.rows:
            mended = _clear_columns_of_rounding(mended, squares)
        new_b = b and _rescale_if_out_of_range(b, b_squares)
        if mended.rows is design.rows and (not b or not new_b or new_b.rows is b.rows):
            break
        design, b = mended, new_b
    norms = np.sqrt(squares if mended.penalty is None else squares + mended.penalty**2)
    if mended.zero is not None:
        norms[norms == 0] = 1
    noise = _stored_noise(mended, squares)
    mended = mended._replace(norms=norms, noise=None if noise is None else noise / norms)
    return result, mended, new_b and new_b._replace(norms=np.sqrt(b_squares))


def with_norms(design: Design) -> Design:
    """Return the design measured by a pass of its own, unless it has been measured."""

    def squares(design: Design, _: Design | None) -> tuple[None, Array, Array]:
        return None, column_squares(design.rows), np.empty(0)

    return design if design.norms.size else measure(squares, design, None)[1]
