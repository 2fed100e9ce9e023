"""The loops that work on cached tiles of a real block: their buffers, and where they pay."""

import functools
import math

import numpy as np

from sketchla._types import FLOAT64, Array, DType
from sketchla.kernels import fallback
from sketchla.kernels.blas import has_contiguous_rows

_LINE = 64
_GRAM_ROWS = 256
#: Narrower blocks leave most of a tile empty; the packs of wider ones leave the cache.
GRAM_COLUMNS = range(16, 700)
IMAGE_COLUMNS = range(16, 2000)
#: A thin matrix is multiplied this many columns at a time.
THIN_COLUMNS = 24


@functools.cache
def available() -> bool:
    """Tell whether a product's tile fits in the registers, which takes AVX-512."""
    if not fallback.compiles():
        return False
    from sketchla.kernels.jit import has_feature

    return has_feature("avx512f")


def aligned(dtype: DType, *shape: int) -> Array:
    """Return zeros that start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + _LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _LINE)


def _tile(dtype: DType) -> Array:
    from sketchla.kernels.simd import TILE_BYTES, TILE_HEIGHT

    return aligned(dtype, TILE_HEIGHT, TILE_BYTES // dtype.itemsize)


@functools.lru_cache(32)
def _line_offsets(shape: tuple[int, int], strides: tuple[int, int], itemsize: int) -> Array:
    # A short run is used up in less time than memory takes to answer.
    distance = shape[0] * (1 + 1500 // (math.prod(shape) + 1)) * strides[0]
    outer = int(strides[0] < strides[1])
    within = np.arange(0, shape[1 - outer] * itemsize + _LINE - 1, _LINE)
    lines: Array = (distance + strides[outer] * np.arange(shape[outer])[:, None] + within).ravel()
    return lines


def _next_lines(run: Array) -> Array:
    """Return the byte offsets, from a run of rows, of the cache lines of a coming run."""
    return _line_offsets(run.shape, run.strides, run.itemsize)


def image_squares(a: Array, matrix: Array, upper: bool) -> Array:
    """Return the squared row norms of a·matrix, multiplied in the matrix's type."""
    from sketchla.kernels.dense import tile_loops as loops

    (m, n), tile = a.shape, _tile(matrix.dtype)
    rows = tile.shape[1]
    pack, out = aligned(matrix.dtype, n, rows), np.zeros((1, m + rows))
    loops.image_squares(a, matrix, upper, pack, tile, _next_lines(a[:rows]), out)
    return out[0, :m]


def add_gram(out: Array, a: Array, dtype: DType) -> None:
    """Add aᵀa, multiplied in `dtype`, to the upper triangle of a Fortran-order array."""
    from sketchla.kernels.dense import tile_loops as loops

    n, tile, rows = a.shape[1], _tile(dtype), _GRAM_ROWS
    packs = aligned(dtype, -(-n // tile.shape[1]), rows, tile.shape[1])
    loops.add_gram(a, packs, tile, _next_lines(a[:rows]), out.T)


@functools.lru_cache(32)
def _patch_lines(patch: tuple[int, int], length: int, step: int, itemsize: int) -> Array:
    """Return the offsets of a coming patch: further along long rows, or below on short ones."""
    lines = step * np.arange(patch[0])[:, None] + np.arange(0, patch[1] * itemsize, _LINE)
    if length * itemsize < 5000:
        return (lines + patch[0] * step).ravel()
    return (lines + 2 * patch[1] * itemsize).ravel("F")


def thin_product(a: Array, thin: Array, transposed: bool) -> tuple[Array, Array]:
    """Return a·thin or aᵀ·thin in float64, and a's squared row norms, from one read of a."""
    from sketchla.kernels.dense import tile_loops as loops

    by_rows = has_contiguous_rows(a)
    stored, flipped = (a, transposed) if by_rows else (a.T, not transposed)
    length, k = a.shape[transposed], thin.shape[1]
    width = k + -k % THIN_COLUMNS
    out = aligned(FLOAT64, length + 8, width)
    if k < width or not (thin.dtype == FLOAT64 and thin.flags.c_contiguous):
        given, thin = thin, aligned(FLOAT64, len(thin), width)
        thin[:, :k] = given
    patch, squares = (32, 64) if flipped else (8, 128), np.zeros((1, len(a) + 8))
    ahead = _patch_lines(patch, stored.shape[1], stored.strides[0], a.itemsize)
    loops.add_thin_product(stored, flipped, thin, patch, ahead, out, by_rows, squares)
    return out[:length, :k], squares[0, : len(a)]


def add_sketch(out: Array, a: Array, targets: Array, values: Array) -> None:
    """Do what `Block.add_sketch` does, by panels of even width."""
    from sketchla.kernels.dense import loops

    panels = math.ceil(a.shape[1] / loops.PANEL_COLUMNS)
    width = 8 * math.ceil(a.shape[1] / (8 * panels))
    rows, panel = (aligned(out.dtype, length, width) for length in (32, len(out)))
    loops.scatter_panels(a, targets, values, rows, panel, _next_lines(a[:32, :width]), out)
