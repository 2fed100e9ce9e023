"""A shift, row factors and a column of ones that the kernels apply as they load a real block."""

from typing import NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.blas import has_contiguous_rows
from sketchla.kernels.fused import frozen

#: Kernels read whole vectors of the shift, so it has this many more entries.
_PADDING = 8
_ONES, _ZEROS = frozen(np.ones((1, _PADDING)), FLOAT64), frozen(np.zeros((1, _PADDING)), FLOAT64)


class Adjusted(NamedTuple):
    """The matrix with entries (a[i, j] − shift[j])·factors[i] + offsets[i], as kernels take it.

    The three vectors are matrices of one row. Beyond its last column, a counts as zero.
    """

    #: a, or its transpose if it is held `by_columns`; either way the rows are contiguous.
    stored: Array
    by_columns: bool
    shape: tuple[int, int]
    shift: Array
    factors: Array
    offsets: Array
    #: 1, or 0 if the first few factors serve for all rows; and the same for the offsets.
    factor_step: int
    offset_step: int


class Adjustment(NamedTuple):
    """Turns A into diag(rows)·[A − shift, 1], as `Block.scaled` does."""

    shift: Array | None = None
    rows: Array | None = None
    ones: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it changes nothing."""
        return self.shift is None and self.rows is None and not self.ones

    def take(self, span: slice) -> "Adjustment":
        """Return the adjustment of some of the rows."""
        shift = self.shift[span] if self.shift is not None and self.shift.ndim == 2 else self.shift
        return Adjustment(shift, None if self.rows is None else self.rows[span], self.ones)

    def of(self, a: Array) -> Adjusted:
        """Lay out the adjusted matrix for a kernel."""
        (m, n), by_columns = a.shape, not has_contiguous_rows(a) or a.shape[1] == 1
        by_columns = by_columns and has_contiguous_rows(a.T)
        # A column of ones is a column of zeros less a shift of −1.
        shift = np.zeros((1, n + 1 + _PADDING))
        shift[0, n] = -1
        factors, offsets = self.rows, None
        if self.shift is not None and self.shift.ndim == 2:
            assert not self.ones
            offsets = -self.shift[:, 0] * (1 if factors is None else factors)
        elif self.shift is not None:
            shift[0, :n] = self.shift
        return Adjusted(
            a.T if by_columns else a,
            by_columns,
            (m, n + self.ones),
            shift,
            _ONES if factors is None else frozen(factors[None], FLOAT64),
            _ZEROS if offsets is None else frozen(offsets[None], FLOAT64),
            int(factors is not None),
            int(offsets is not None),
        )


UNADJUSTED = Adjustment()
