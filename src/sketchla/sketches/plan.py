"""What depends on storage or on prices when a sketch is applied."""

from typing import Any, TypeAlias

from sketchla.rows import Rows, machine

#: What a pass needs to know to size its blocks and choose its threads; see `rows.fold.Fold`.
Hints: TypeAlias = dict[str, Any]

#: A sparse sketch stores each entry as a 32-bit row and a float64 value.
_SPARSE_ENTRY_BYTES = 12
#: Drawing a normal entry needs four temporary words.
_GAUSSIAN_ENTRY_BYTES = 32
#: From this many columns a dense block is sketched one panel of columns at a time.
_PANELS_FROM = 64
#: A block must then be long enough to add about this many rows to each row of the sketch.
_ADDITIONS_FOR_EACH_ROW = 16


def sparse_hints(d: int, nnz: int, width: int) -> Hints:
    """Describe a pass of a sparse sketch over rows with `width` entries."""
    entries, by_panels = _SPARSE_ENTRY_BYTES * nnz, width >= _PANELS_FROM
    return {
        # Panels need a sorted copy of the entries, and a copy of their own columns.
        "row_bytes": 2 * entries + 8 * _PANELS_FROM if by_panels else entries,
        "row_flops": machine.SCATTER_FLOPS * nnz * width,
        "least_rows": _ADDITIONS_FOR_EACH_ROW * d // nnz if by_panels else 1,
    }


def gaussian_hints(d: int, width: int) -> Hints:
    """Describe a pass of a Gaussian sketch. BLAS needs some dozens of rows to reach its speed."""
    flops = d * (2 * width + machine.NORMAL_DRAW_FLOPS)
    return {"row_bytes": _GAUSSIAN_ENTRY_BYTES * d, "row_flops": flops, "least_rows": 64}


def transform_hints(length: int) -> Hints:
    """Describe a pass of cosine transforms. SciPy does up to 8 at once, in vector registers."""
    return {"row_bytes": 8 * length, "row_flops": machine.TRANSFORM_FLOPS * length, "least_rows": 8}


def projects_row_by_row(rows: Rows) -> bool:
    """Tell whether ``A @ S.T`` should multiply A's rows by a stored sparse S.

    Each row of the result then stays in cache, and A is not transposed. S has a column for each of
    A's, so storing it must not cost more than A does.
    """
    if rows.is_vector or rows.slow_to_read:
        return False
    return rows.is_sparse and rows.is_large and rows.shape[1] <= rows.entries


def has_columns_at_hand(rows: Rows) -> bool:
    """Tell whether the processor can read whole columns cheaply."""
    return not (rows.slow_to_read or (rows.on_gpu and rows.device is not None))
