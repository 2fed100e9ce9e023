"""A matrix together with the options of a fit."""

from typing import NamedTuple

import numpy as np

from sketchla import _checks
from sketchla._types import EPS32, FLOAT64, Array, MatrixLike, is_single
from sketchla.kernels.block import Block
from sketchla.rows import Rows, as_rows, require_aligned
from sketchla.rows.summaries import column_peaks, finite_column_peaks, with_exact_integers

# Rounding leaves a few eps on a null direction of unit-norm columns, however many rows there are.
# All arithmetic that decides rank is in double precision, so float32 only has its own rounding.
DOUBLE_CUTOFF = 3e-14
SINGLE_CUTOFF = 4 * EPS32


class Model(NamedTuple):
    """A, its row weights, its ridge, its intercept and its rank cutoff."""

    a: Rows
    weights: Rows | None = None
    ridge: float = 0.0
    intercept: bool = False
    rcond: float | None = None
    #: What was subtracted from columns of integers too large for float64, before `a` rounded them.
    offsets: Array | None = None
    largest_weight: float = 1.0

    def require_weighable(self, rows: Rows) -> None:
        """Refuse entries that the weights would make underflow, and so pass for zeros."""
        if 0 < self.largest_weight < 1e-30:
            peaks = column_peaks(rows)
            if (peaks[peaks > 0] * self.largest_weight**0.5 < 1e-290).any():
                raise ValueError(f"{rows.name} underflows once weighted; rescale weights")

    @property
    def is_wide(self) -> bool:
        """Whether there are more unknowns than rows."""
        return self.a.shape[0] < self.a.shape[1] + self.intercept

    @property
    def is_empty(self) -> bool:
        """Whether there is no row or no unknown."""
        return self.a.shape[0] == 0 or self.a.shape[1] + self.intercept == 0

    @property
    def default_cutoff(self) -> float:
        """The relative size below which a singular value is rounding."""
        return SINGLE_CUTOFF if is_single(self.a.dtype) else DOUBLE_CUTOFF

    @property
    def cutoff(self) -> float:
        """The relative size below which a singular value counts as zero."""
        return self.default_cutoff if self.rcond is None else float(self.rcond)

    @property
    def rounding(self) -> Array | None:
        """Each column's relative rounding as stored, or None where the cutoff covers all of it."""
        eps = self.a.stored_eps
        if not self.intercept and isinstance(eps, float) and eps < self.default_cutoff:
            return None
        # A lower rcond asks for weaker directions than the default keeps.
        return self.a.rounding * min(1.0, self.cutoff / self.default_cutoff)

    def with_weights(self, rows: Rows) -> list[Rows]:
        """Return a source followed by the weights, if there are any."""
        return [rows, self.weights] if self.weights else [rows]


def read_model(
    A: MatrixLike,
    weights: MatrixLike = None,
    ridge: float = 0.0,
    intercept: bool = False,
    rcond: float | None = None,
) -> Model:
    """Check the user's arguments."""
    a = with_exact_integers(as_rows(A, "A"))
    w = None if weights is None else as_rows(weights, "weights")
    if w and w.shape != (a.shape[0], 1):
        raise ValueError(
            f"weights has shape {w.shape[: 2 - w.is_vector]}; give one weight for each of A's "
            f"{a.shape[0]} rows"
        )
    if w and w.dtype.kind == "c":
        raise TypeError("weights must be real, not complex")
    if rcond is not None and _checks.non_negative(rcond, "rcond") >= 1:
        raise ValueError(f"rcond must be below 1, not {rcond}")
    ridge, intercept = _checks.non_negative(ridge, "ridge"), _checks.flag(intercept, "intercept")
    largest_weight, offsets = 1.0, None
    if w:
        require_aligned(a, w)
        largest_weight = float(finite_column_peaks(w)[0])
    if intercept:
        a, offsets = a.without_large_offsets(w)
    model = Model(a, w, ridge, intercept, rcond, offsets, largest_weight)
    model.require_weighable(a)
    return model


def root_weights(weights: Block, rows: Block | None = None) -> Array:
    """Return the square roots of a block of weights, refusing bad ones; with `rows`, if given."""
    values = (rows.entries_of(weights, FLOAT64) if rows else weights.dense(FLOAT64))[:, 0]
    if not values.max(initial=0) < np.inf:
        raise _checks.not_finite("weights")
    if values.min(initial=0) < 0:
        raise ValueError("weights has a negative entry; weights must be zero or more")
    return np.sqrt(values)


def all_weights_zero() -> ValueError:
    """Build the error for weights that leave no row."""
    return ValueError("weights are all zero; give at least one row a positive weight")
