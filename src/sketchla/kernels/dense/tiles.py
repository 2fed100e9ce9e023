"""The loops that work on cached tiles of a real block: their buffers, and where they pay."""

import functools

import numpy as np

from sketchla._types import FLOAT32, FLOAT64, Array, DType
from sketchla.kernels import fallback, fused
from sketchla.kernels.blas import has_contiguous_rows
from sketchla.kernels.dense.adjustment import Adjustment
from sketchla.kernels.fused import LINE_BYTES, aligned

#: Terms that a Gram matrix sums in registers before it adds them, in float64, to the result.
_GRAM_STEPS = 256
#: A run of rows is fetched ahead if it takes no more than this, with the panels of the run before.
_FETCHED_BYTES = 1 << 21
#: V and the sums come from the third-level cache once each is larger than this.
_SWEPT_BYTES = 1 << 21
#: Narrower blocks leave most of a tile empty. On wider ones BLAS is as fast, and can share one
#: result among many threads; only quantized products still gain there.
GRAM_COLUMNS, QUANTIZED_COLUMNS = range(8, 1025), range(200, 8000)
IMAGE_COLUMNS = range(16, 2000)
SQUARE_COLUMNS = range(2, 2000)
#: Rows that are multiplied by one panel of a square matrix before the next panel is read.
_SQUARE_ROWS = 32
#: A thin matrix is multiplied this many columns at a time.
THIN_COLUMNS = 24
#: The type of an item that holds two 16-bit integers.
INTEGER_PAIRS: DType = np.dtype(np.int32)


@functools.cache
def available(feature: str = "avx2") -> bool:
    """Tell whether the processor has a feature: by default AVX2, which register tiles need."""
    if not fallback.compiles():
        return False
    from sketchla.kernels.jit import has_feature

    return has_feature(feature)


def quantizes(columns: int, dtype: DType) -> bool:
    """Tell whether a Gram matrix is quicker in 16-bit integers than in float32."""
    return dtype.kind != "c" and columns in QUANTIZED_COLUMNS and available("avx512vnni")


def _tile(dtype: DType) -> Array:
    from sketchla.kernels.dense.register_tile import MOST_LINES, TILE_HEIGHT

    return aligned(dtype, TILE_HEIGHT, MOST_LINES * LINE_BYTES // dtype.itemsize)


@functools.lru_cache(32)
def _line_offsets(
    shape: tuple[int, int], strides: tuple[int, int], itemsize: int, distance: int
) -> Array:
    """Return the byte offsets of the cache lines of a matrix that starts at this distance."""
    outer = int(strides[0] < strides[1])
    within = np.arange(0, shape[1 - outer] * itemsize + LINE_BYTES - 1, LINE_BYTES)
    lines: Array = (distance + strides[outer] * np.arange(shape[outer])[:, None] + within).ravel()
    return lines


def _next_lines(run: Array) -> Array:
    """Return the byte offsets, from a run of rows, of the cache lines of a coming run."""
    # A short run is used up in less time than memory takes to answer.
    distance = len(run) * (1 + 1500 // (run.size + 1)) * run.strides[0]
    return _line_offsets(run.shape, run.strides, run.itemsize, distance)


def image_squares(a: Array, matrix: Array, upper: bool) -> Array:
    """Return the squared row norms of a·matrix, multiplied in the matrix's type."""
    from sketchla.kernels.dense import tile_loops as loops

    (m, n), tile = a.shape, _tile(matrix.dtype)
    rows = tile.shape[1]
    pack, out = aligned(matrix.dtype, n, rows), np.zeros((1, m + rows))
    loops.image_squares(a, matrix, upper, pack, tile, _next_lines(a[:rows]), out)
    return out[0, :m]


def add_gram(
    a: Array, adjustment: Adjustment, b: Array, dtype: DType, gram: Array, cross: Array
) -> None:
    """Add aᵀa to the upper triangle of `gram` and aᵀb to `cross`, which are in Fortran order.

    The products are in `dtype`: float64, float32 or `INTEGER_PAIRS`.
    """
    from sketchla.kernels.dense import gram_loop as loop

    tile, n = _tile(dtype), len(gram)
    width, in_pairs = tile.shape[1], dtype == INTEGER_PAIRS
    panels = aligned(dtype, -(-(n + b.shape[1]) // width), _GRAM_STEPS, width)
    run = a[: _GRAM_STEPS * (1 + in_pairs)]
    is_fetched = run.nbytes + panels.nbytes <= _FETCHED_BYTES
    run_lines = _next_lines(run) if is_fetched else np.empty(0, np.int64)
    tile_lines = _line_offsets(tile.shape, gram.T.strides, gram.itemsize, 0)
    entries = aligned(FLOAT32, 1, 2 * _GRAM_STEPS + 2, width) if in_pairs else panels
    units, rounded = np.ones((1, len(panels) * width)), panels if in_pairs else None
    buffers = loop.Buffers(panels, entries, units, tile, run_lines, tile_lines)
    loop.add_gram(adjustment.of(a), fused.frozen(b, FLOAT64), buffers, rounded, gram.T, cross.T)


def _panels_and_rows(matrix: Array) -> tuple[Array, Array]:
    """Return a square matrix laid out for `row_loops`, and the buffer for the rows."""
    n, lanes, width = len(matrix), LINE_BYTES // FLOAT64.itemsize, _tile(FLOAT64).shape[1]
    padded = n + -n % lanes
    ends = range(padded, 0, -width)[::-1]
    panels = aligned(FLOAT64, len(ends), padded, width)
    for panel, end in zip(panels, ends, strict=True):
        columns = matrix[:, max(end - width, 0) : end]
        panel[:n, : columns.shape[1]] = columns
    # With an odd number of lines in each, the rows do not compete for the same places in the cache.
    return panels, aligned(FLOAT64, _SQUARE_ROWS, padded | lanes)


def solve_rows(a: Array, upper: Array, out: Array) -> None:
    """out = a·upper⁻¹, by substitution."""
    from sketchla.kernels.dense import row_loops

    negated = upper / -upper.diagonal()[:, None]
    np.fill_diagonal(negated, 0)
    (panels, rows), scales = _panels_and_rows(negated), 1 / upper.diagonal()[None]
    row_loops.solve_rows(a, panels, scales, rows, _next_lines(a[: len(rows)]), out)


def multiply_rows(a: Array, matrix: Array, upper: bool, out: Array) -> None:
    """out = a·matrix, for a square matrix."""
    from sketchla.kernels.dense import row_loops

    panels, rows = _panels_and_rows(matrix)
    ahead = _next_lines(a[: len(rows)])
    row_loops.multiply_rows(a, panels, upper, rows, _tile(FLOAT64), ahead, out)


def adjusted_copy(a: Array, adjustment: Adjustment, dtype: DType) -> Array:
    """Return the adjusted entries, in a's memory order."""
    from sketchla.kernels.dense import packing

    adjusted = adjustment.of(a)
    lines, length = adjusted.shape[:: -1 if adjusted.by_columns else 1]
    out = np.empty((lines, length + -length % 8), dtype)
    packing.copy_adjusted(adjusted, out)
    return out[:, :length].T if adjusted.by_columns else out[:, :length]


def multiply(
    a: Array,
    adjustment: Adjustment,
    vectors: Array | None,
    targets: Array | None,
    weights: Array | None,
    *,
    adjoint: bool,
) -> tuple[Array, Array]:
    """Run the loop of `kernels/fused.py`, and return its `results`."""
    from sketchla.kernels.dense import fused_loop as loop
    from sketchla.kernels.dense.register_tile import MOST_LINES

    adjusted, leading = adjustment.of(a), fused.leading(vectors, targets)
    dtype, n = leading.dtype, adjusted.shape[1]
    lines, groups = fused.line_groups(leading.shape[1], dtype, MOST_LINES)
    width = lines * groups * LINE_BYTES // dtype.itemsize
    given = fused.operands(adjusted.shape, width, vectors, targets, weights, adjoint)
    # Each panel sweeps V and the sums, so large ones call for more rows in a panel.
    taller = not adjusted.by_columns and n * width * dtype.itemsize > _SWEPT_BYTES
    patch = loop.PATCH_LINES * (1 + taller), loop.PATCH_BYTES // dtype.itemsize
    rows, columns = patch[:: -1 if adjusted.by_columns else 1]
    packs = aligned(
        dtype, -(-n // columns) if adjoint else 1, patch[0], loop.PITCH // dtype.itemsize
    )
    products, images = aligned(dtype, 2, rows, width)
    stored = adjusted.stored[: patch[0], : patch[1]]
    ahead = _line_offsets(stored.shape, stored.strides, a.itemsize, 0)
    loop.multiply(adjusted, given, (0,) * lines, packs, products, images, ahead)
    return fused.results(given, n)


@functools.lru_cache(32)
def _patch_lines(patch: tuple[int, int], length: int, step: int, itemsize: int) -> Array:
    """Return the offsets of a coming patch: further along long rows, or below on short ones."""
    lines = step * np.arange(patch[0])[:, None] + np.arange(0, patch[1] * itemsize, LINE_BYTES)
    if length * itemsize < 5000:
        return (lines + patch[0] * step).ravel()
    return (lines + 2 * patch[1] * itemsize).ravel("F")


def thin_product(
    a: Array, thin: Array, transposed: bool, norms: bool = True
) -> tuple[Array, Array]:
    """Return a·thin or aᵀ·thin in float64, and a's squared row norms, from one read of a."""
    from sketchla.kernels.dense import tile_loops as loops

    by_rows = has_contiguous_rows(a)
    stored, flipped = (a, transposed) if by_rows else (a.T, not transposed)
    length, k = a.shape[transposed], thin.shape[1]
    width = k + -k % THIN_COLUMNS
    out = aligned(FLOAT64, length + 8, width)
    if k < width or not (thin.dtype == FLOAT64 and thin.flags.c_contiguous):
        thin = fused.padded(thin.astype(FLOAT64, copy=False), width)
    patch, squares = (32, 64) if flipped else (8, 128), np.zeros((1, len(a) * norms))
    ahead = _patch_lines(patch, stored.shape[1], stored.strides[0], a.itemsize)
    loops.add_thin_product(stored, flipped, thin, patch, ahead, out, by_rows, squares)
    return out[:length, :k], squares[0]
