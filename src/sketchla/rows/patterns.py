"""Passes over the pattern of a sparse matrix: columns that share no row, and products with them."""

from functools import partial
from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.kernels.block import Block
from sketchla.kernels.sparse.block import SparseBlock
from sketchla.rows.passes import reduce, total
from sketchla.rows.source import Rows, SparseRows, in_memory
from sketchla.rows.view import View

# This many rows for each column usually show that no large set of columns is disjoint, if none is.
_FIRST_ROWS = 6


def canonical_rows(matrix: Any, name: str) -> Rows:
    """Make a source of a CSR array that the library computed, with sorted and distinct indices."""
    return in_memory(SparseRows(matrix, name).block_of(matrix), name)


def _select(columns: Array, block: Block) -> Block:
    return block.columns(columns)


def select_columns(rows: Rows, columns: Any) -> Rows:
    """Return a view of some columns."""
    return View(partial(_select, columns), [rows], len(columns), rows.dtype)


def _cross(left: Array, right: Array, disjoint: bool, block: SparseBlock) -> tuple[Any]:
    return (block.cross(left, right, disjoint=disjoint),)


def sparse_cross(rows: Rows, left: Array, right: Array, *, disjoint: bool = True) -> Any:
    """Return A[:, left]ᴴ·A[:, right] in CSR. If `disjoint`, no two of `left` share a row."""
    return total(partial(_cross, left, right, disjoint), rows, least_rows=16 * rows.shape[1])[0]


def scaled_entries(matrix: Any, rows: Array, columns: Array) -> Any:
    """Turn a CSR array, in place, into diag(rows)·matrix·diag(columns)."""
    matrix.data *= np.repeat(rows, np.diff(matrix.indptr))
    matrix.data *= columns.take(matrix.indices)
    return matrix


def _predecessors(block: SparseBlock) -> Any:
    return block.predecessors()


def _counts(block: Block) -> tuple[Array]:
    return (block.column_counts(),)


def disjoint_in_order(rows: Rows, besides: Array | None = None) -> Array:
    """Return the most columns j ≥ s that follow only columns below s in their rows, for any s.

    No two of them share a row: the later one would follow the earlier.
    """
    n = rows.shape[1]
    before: Array = reduce(_predecessors, np.maximum, rows, least_rows=4 * n)
    if besides is not None:
        before[besides] = besides
    # Column j counts for each s above its predecessor and up to j, which is all but s of these.
    s = int((np.cumsum(np.bincount(before + 1, minlength=n))[:n] - np.arange(n)).argmax())
    return s + np.flatnonzero(before[s:] < s)


def _sparsest_first(rows: Rows, least: int) -> Array | None:
    """Order the columns by their entries, unless any `least` + 1 of them must share a row."""
    counts = total(_counts, rows)[0]
    order = np.argsort(counts, kind="stable")
    return order if counts[order[: least + 1]].sum() <= rows.shape[0] else None


def disjoint_columns(rows: Rows, least: int) -> Array | None:
    """Find over `least` columns of a sparse matrix of which no two share a row.

    The indicators of one category are such a set, and usually stand side by side. If they do not,
    they are likely to be the sparsest columns.
    """
    first = _FIRST_ROWS * rows.shape[1]
    previews = _FIRST_ROWS * first < rows.shape[0] and not rows.slow_to_read
    if previews and _sparsest_first(in_memory(rows.read(0, first)), least) is None:
        return None
    columns = disjoint_in_order(rows)
    if len(columns) <= least and (order := _sparsest_first(rows, least)) is not None:
        columns = np.sort(order[disjoint_in_order(select_columns(rows, order))])
    return columns if len(columns) > least else None
