"""Compiled products of a tall real block with a small result, one register tile at a time.

BLAS is tuned for large square products. On these it waits for memory while it packs, and it must
store A·P before anyone can take its norms. Here the next rows arrive while the tile is multiplied.
"""

from sketchla._types import Array
from sketchla.kernels.dense.loops import pack
from sketchla.kernels.dense.norm_loops import add_column_squares, add_row_squares
from sketchla.kernels.dense.register_tile import MOST_LINES, TILE_HEIGHT, tile_product
from sketchla.kernels.jit import kernel
from sketchla.kernels.simd import LANES, fma, load, store

_WIDEST = (0,) * MOST_LINES


@kernel
def image_squares(
    a: Array, matrix: Array, upper: bool, rows: Array, tile: Array, ahead: Array, out: Array
) -> None:
    """out[0, i] += ‖a[i]·matrix‖². `ahead` holds the byte offsets of the next rows to pack."""
    (m, n), k, width = a.shape, matrix.shape[1], rows.shape[1]
    steps = 1 + (k + TILE_HEIGHT) * n // (TILE_HEIGHT * (1 + upper))
    for start in range(0, m, width):
        part, done = a[start : start + width], 0
        pack(part.T, rows)
        for end in range(k, 0, -TILE_HEIGHT):
            first, depth = max(end - TILE_HEIGHT, 0), end if upper else n
            tile_product(
                rows[:depth],
                matrix[:, first:end],
                tile,
                _WIDEST,
                False,
                (part, ahead, done, steps),
                False,
            )
            done += depth
            for i in range(0, width, LANES):
                squares = load(out, 0, start + i, LANES)
                for c in range(end - first):
                    v = load(tile, c, i, LANES)
                    squares = fma(v, v, squares)
                store(out, 0, start + i, LANES, squares)


@kernel
def add_thin_product(
    a: Array,
    flipped: bool,
    thin: Array,
    patch: tuple[int, int],
    ahead: Array,
    out: Array,
    by_rows: bool,
    squares: Array,
) -> None:
    """out += a·thin, or aᵀ·thin if `flipped`, for `thin` and `out` of whole tiles in float64.

    The contiguous rows of a are read in patches of the given shape, and squared while in cache:
    along each row if `by_rows`, and else down the columns. Empty `squares` are skipped.
    """
    (m, n), (height, width), wide = a.shape, patch, MOST_LINES * LANES
    steps = height * width // TILE_HEIGHT * thin.shape[1] // wide
    for i in range(0, m, height):
        for j in range(0, n, width):
            part, done = a[i : i + height, j : j + width], 0
            right, inner, outer = (part, i, j) if flipped else (part.T, j, i)
            for k in range(0, thin.shape[1], wide):
                left = thin[inner : inner + len(right), k:]
                for c in range(0, right.shape[1], TILE_HEIGHT):
                    tile, columns = out[outer + c :, k:], right[:, c : c + TILE_HEIGHT]
                    tile_product(
                        left, columns, tile, _WIDEST, True, (part, ahead, done, steps), False
                    )
                    done += len(right)
            if squares.size and by_rows:
                add_row_squares(part, squares[:, i:], 0)
            elif squares.size:
                add_column_squares(part, squares[:, j:], len(part))
