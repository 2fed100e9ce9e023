"""Float64 views that put sources side by side, or take a run of their columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.rows.passes import per_row
from sketchla.rows.source import ArrayRows, Rows
from sketchla.rows.view import View


def _joined(*blocks: Block) -> Block:
    return as_block(np.hstack([block.dense(FLOAT64) for block in blocks]))


def side_by_side(sources: Sequence[Rows]) -> Rows:
    """Return the columns of one real source after those of another."""
    view = View(_joined, sources, sum(rows.shape[1] for rows in sources), FLOAT64, dense=True)
    view.stored_eps = np.concatenate([rows.rounding for rows in sources])
    return view


def _joined_sparse(left: Block, right: Block) -> Block:
    parts = [left.data, sparse.csr_array(right.data)]
    return type(left)(sparse.hstack(parts, format="csr", dtype=FLOAT64))  # type: ignore[call-arg]


def sparse_side_by_side(left: Rows, right: Rows) -> Rows:
    """Return the columns of a sparse source and then of any other on the host, as sparse rows."""
    view = View(_joined_sparse, [left, right], left.shape[1] + right.shape[1], FLOAT64)
    view.name, view.stored_eps = right.name, np.concatenate([left.rounding, right.rounding])
    return view


def _run_of(run: slice, block: Block) -> Block:
    return as_block(block.dense(FLOAT64)[:, run])


def some_columns(rows: Rows, run: slice) -> Rows:
    """Return neighbouring columns of a dense source, with their rounding."""
    rounding = rows.rounding[run]
    view: Rows = View(partial(_run_of, run), [rows], len(rounding), FLOAT64)
    if isinstance(rows, ArrayRows):
        view = ArrayRows(rows.array[:, run], rows.name)
    view.stored_eps = rounding
    return view


def _entries(block: Block) -> Array:
    return block.dense(FLOAT64)


def on_host(rows: Rows) -> Array:
    """Return all the entries of a real source as a NumPy array, which may be the input's memory."""
    if isinstance(rows, ArrayRows) and rows.array.dtype == FLOAT64:
        return rows.array
    return np.asarray(per_row(_entries, rows))
