"""Integers that float64 would round, such as times in nanoseconds, made small before the cast."""

from functools import partial

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.rows.casts import EXACT_INTEGERS
from sketchla.rows.passes import collect
from sketchla.rows.source import Rows, in_memory
from sketchla.rows.summaries import column_peaks
from sketchla.rows.view import View

#: An offset is the median of this many rows, so that an outlier does not become one.
_MEDIAN_OF = 31
#: A spread below this share of a column's size keeps under half its digits in a double.
FAINT_SPREAD = 2**-26


def _heaviest(start: int, weights: Block) -> tuple[float, int]:
    values = weights.dense(FLOAT64)[:, 0]
    return values.max(), -(start + int(values.argmax()))


def _typical_row(rows: Rows, weights: Rows | None) -> Array:
    """Return each column's median over a few rows, starting at the one that weighs most."""
    start = -max(collect(_heaviest, weights))[1] if weights else 0
    stop = min(start + _MEDIAN_OF, rows.shape[0])
    values = rows.read(start, stop).dense(rows.dtype).real
    if weights:
        shares = weights.read(start, stop).dense(FLOAT64)[:, 0]
        values = values[shares >= shares[0] / _MEDIAN_OF] if shares[0] > 0 else values
    median: Array = np.sort(values, axis=0)[len(values) // 2]
    return median


def _shift_columns(offsets: Array, rounded: Block, remainders: Block) -> Block:
    # Both are integers that float64 holds, so a difference below 2⁵³ is exact.
    shifted = rounded.scaled(rounded.dtype, shift=offsets)
    return type(rounded)(shifted.data + remainders.data)  # type: ignore[call-arg]


def _shift_rows(rounded: Block, remainders: Block, offsets: Block) -> Block:
    shifted = _shift_columns(offsets.dense(FLOAT64)[:, 0], *map(_flip, (rounded, remainders)))
    return _flip(shifted)


def _flip(block: Block) -> Block:
    data = block.data.T
    return type(block)(data.tocsr() if hasattr(data, "tocsr") else data)  # type: ignore[call-arg]


class Shifted(View):
    """A source less an offset for each column, with the digits that its cast would lose."""

    def __init__(
        self, rows: Rows, remainders: Rows, offsets: Array, *, by_rows: bool = False
    ) -> None:
        if by_rows:
            parents = [rows, remainders, in_memory(offsets[:, None])]
            super().__init__(_shift_rows, parents, rows.shape[1], rows.dtype)
        else:
            build = partial(_shift_columns, offsets)
            super().__init__(build, [rows, remainders], rows.shape[1], rows.dtype)
        self.offsets, self.by_rows = offsets, by_rows
        self.labels, self.is_vector = rows.labels, rows.is_vector

    def transposed(self) -> Rows:
        rows, remainders = (parent.transposed() for parent in self.parents[:2])
        return Shifted(rows, remainders, self.offsets, by_rows=not self.by_rows)


def without_large_offsets(rows: Rows, weights: Rows | None) -> tuple[Rows, Array | None]:
    """Do the work of `Rows.without_large_offsets` for a source that holds wide integers."""
    typical = _typical_row(rows, weights)
    # A column with typical values below half the limit and others above it spreads so widely
    # that rounding costs it only a few eps of that spread.
    large = rows.wide_integers & (np.abs(typical) >= EXACT_INTEGERS / 2) & np.isfinite(typical)
    if not large.any():
        return rows, None
    offsets = np.where(large, typical, 0.0)
    return Shifted(rows, rows.remainders(), offsets), offsets


def faint_column(rows: Rows) -> tuple[int, float] | None:
    """Return a column of integers whose spread the cast would spoil, and its offset."""
    shifted, offsets = rows.without_large_offsets()
    if offsets is None:
        return None
    spreads = column_peaks(shifted)
    faint = np.flatnonzero((spreads > 0) & (spreads < FAINT_SPREAD * np.abs(offsets)))
    return (int(faint[0]), float(offsets[faint[0]])) if faint.size else None


def faint_spread(column: str, offset: float) -> str:
    """Say why such a column cannot be sampled or sketched."""
    return (
        f"column {column} holds integers so large that weighted rows would round their "
        f"differences away; subtract {offset:.0f} from it first"
    )
