"""A dense block in single precision, with what it takes to check a product of such blocks."""

from typing import NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array, single
from sketchla.kernels.block import Block
from sketchla.kernels.dense.compiled import CompiledDenseBlock
from sketchla.kernels.fallback import first_that_runs
from sketchla.kernels.fused import LINE_BYTES, aligned

#: The loop multiplies by one cache line of vectors.
PROBES = LINE_BYTES // FLOAT64.itemsize


class Rounded(NamedTuple):
    """The rounded entries, and two things that were measured before the rounding."""

    entries: Array
    image: Array
    column_squares: Array


def _by_block(block: Block, probes: Array, transposed: bool) -> Rounded:
    image = block.thin_product(probes, transposed=transposed, norms=False)[0]
    return Rounded(block.dense(single(block.dtype)), image, block.column_squares())


def _by_loop(block: CompiledDenseBlock, probes: Array, transposed: bool) -> Rounded:
    from sketchla.kernels import rounding_loop as loop

    by_columns, length = block.by_columns, block.shape[transposed]
    a = block.data.T if by_columns else block.data
    # The loop checks no bounds, and writes whole vectors and tiles.
    assert probes.shape == (block.shape[not transposed], PROBES)
    copy = np.empty((len(a), a.shape[1] + -a.shape[1] % PROBES), np.float32)
    image, squares = aligned(FLOAT64, length + PROBES, PROBES), np.zeros((1, block.shape[1]))
    last_bytes = np.arange(LINE_BYTES - 1, loop.ENTRIES * a.itemsize, LINE_BYTES)
    ahead = (a.strides[0] * np.arange(loop.LINES)[:, None] + last_bytes).ravel()
    probes, down = np.ascontiguousarray(probes), by_columns != transposed
    loop.round_patches(a, by_columns, down, probes, ahead, copy, image, squares)
    entries = copy[:, : a.shape[1]]
    return Rounded(entries.T if by_columns else entries, image[:length], squares[0])


def rounded(block: Block, probes: Array, *, transposed: bool = False) -> Rounded:
    """Round a block, and multiply it or its transpose by `PROBES` vectors, in one read."""
    if isinstance(block, CompiledDenseBlock) and block.dtype == probes.dtype == FLOAT64:
        return first_that_runs(_by_loop, _by_block, block, probes, transposed)
    return _by_block(block, probes, transposed)
