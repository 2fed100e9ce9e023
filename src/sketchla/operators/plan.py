"""Which shifts and scales a product may leave to its kernel, and how long its blocks are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sketchla._checks import memory_limit
from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.rows import Rows

#: Scales further than this from 1 could take a float32 product, which squares them, out of range.
_EXTREME_SCALE = 2.0**40
#: A sparse kernel corrects its sums for the shift. That loses the digits by which a shift exceeds
#: its column's spread, and twice as many in a Gram matrix. Only a column that is 94% full can
#: reach this ratio.
_LARGE_OFFSET = 4.0
#: The share of the memory that one Dask task may take to read by columns. It holds them twice.
_TRANSPOSED_MEMORY = 1 / 16
#: A block must hold this many entries for each column, or making its n×k sum costs over 2%.
_ENTRIES_PER_COLUMN = 4096
#: With fewer entries in a row and more bytes of vectors, a product is mostly moving the vectors.
_SHORT_ROWS, _LONG_VECTORS = 32, 1 << 21


def early_scales(scales: Array | None) -> Array | None:
    """Return powers of two to apply to the entries as they are read, if any scale is extreme."""
    if scales is None:
        return None
    sizes = np.abs(scales[scales != 0])
    if sizes.max(initial=1) < _EXTREME_SCALE and sizes.min(initial=1) > 1 / _EXTREME_SCALE:
        return None
    return 0.5 / reciprocal_power_of_two(scales)


def early_shift(rows: Rows, shift: Array | None, squares: Callable[[], Array]) -> Array | None:
    """Return the part of the shift to subtract from the entries as they are read, if any.

    `squares` measures the shifted columns, which may take a pass.
    """
    if shift is None or not rows.is_sparse:
        return None
    large = rows.shape[0] * np.abs(shift) ** 2 > _LARGE_OFFSET**2 * squares()
    return np.where(large, shift, 0) if large.any() else None


def may_transpose(rows: Rows) -> bool:
    """Tell whether a task can hold all the chunks that a run of columns crosses."""
    size = rows.transposed_share * rows.entries * rows.dtype.itemsize
    return size <= _TRANSPOSED_MEMORY * memory_limit()


def writes_in_place(rows: Rows) -> bool:
    """Tell whether a pass runs in this process, so that A·V can go straight to its place."""
    return not any(leaf.is_distributed for leaf in rows.leaves())


def suits_scipy(rows: Rows, vectors: Array) -> bool:
    """Tell whether A·V is quickest by SciPy, from short blocks that share one V."""
    if not (rows.is_sparse and rows.is_zero_copy and vectors.dtype == rows.dtype == FLOAT64):
        return False
    return rows.entries < _SHORT_ROWS * rows.shape[0] and vectors.nbytes > _LONG_VECTORS


def product_hints(rows: Rows, vectors: Array) -> dict[str, Any]:
    """Return the cost hints of a pass that multiplies by a block of vectors."""
    (m, n), k = rows.shape, vectors.shape[1]
    per_row = max(1.0, rows.entries / max(1, m))
    return {
        "least_rows": int(_ENTRIES_PER_COLUMN * n / per_row),
        "row_flops": 4 * k * per_row,
        "state_bytes": n * k * vectors.itemsize,
    }
