"""Chosen entries of a square matrix, whether it is stored or a kernel."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from sketchla._types import EPS, Array, double
from sketchla.kernels.block import Block
from sketchla.rows.gather import gather
from sketchla.rows.kernel import KernelRows
from sketchla.rows.passes import collect
from sketchla.rows.source import Rows
from sketchla.rows.spans import spans_of

#: Maps positions among some rows, and columns, to a new array of their entries in double precision.
Band: TypeAlias = Callable[[Array | slice, Array | slice], Array]

#: The diagonal of a block on a device is cut from squares of this side.
_SQUARE_SIDE = 256


def _block_diagonal(is_on_host: bool, start: int, block: Block) -> Array:
    if is_on_host:
        return np.array(block.data.diagonal(start), double(block.dtype))
    squares = (
        block.take(span).columns(np.arange(span.start, span.stop) + start)
        for span in spans_of(block.shape[0], _SQUARE_SIDE)
    )
    return np.concatenate([square.dense(double(block.dtype)).diagonal() for square in squares])


def diagonal(rows: Rows) -> Array:
    """Return the diagonal of a square matrix in double precision."""
    if isinstance(rows, KernelRows):
        return rows.diagonal()
    return np.concatenate(collect(partial(_block_diagonal, not rows.on_device), rows))


def band(rows: Rows, chosen: Array | slice) -> Band:
    """Prepare to read from some rows. Stored ones are fetched now, and a kernel's when needed."""
    if isinstance(rows, KernelRows):
        places = np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen
        return lambda own, columns: rows.tile(places[own], columns)
    dtype = double(rows.dtype)
    if isinstance(chosen, slice):
        held = rows.read(chosen.start, chosen.stop).dense(rows.dtype)
        order = np.arange(len(held))
    else:
        distinct, order = np.unique(chosen, return_inverse=True)
        held = gather(distinct, rows)[0].dense(rows.dtype)
    return lambda own, columns: np.ascontiguousarray(held[:, columns][order[own]], dtype)


def entry_rounding(rows: Rows) -> float:
    """Return the relative rounding of what `band` gives. Named kernels are computed in float64."""
    is_named = isinstance(rows, KernelRows) and rows.formula is not None
    return EPS if is_named else float(rows.rounding.max(initial=EPS))
