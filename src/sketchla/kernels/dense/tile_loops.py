"""Compiled products of a tall real block with a small result, one register tile at a time.

BLAS is tuned for large square products. On these it waits for memory while it packs, and it must
store A·P before anyone can take its norms. Here the next rows arrive while the tile is multiplied.
"""

from sketchla._types import Array
from sketchla.kernels.dense.adjustment import Adjusted
from sketchla.kernels.dense.loops import pack
from sketchla.kernels.dense.norm_loops import add_column_squares, add_row_squares
from sketchla.kernels.dense.packing import pack_adjusted
from sketchla.kernels.dense.register_tile import MOST_LINES, TILE_HEIGHT, tile_product
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import LANES, add, fma, load, store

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


@inline
def _add_tile(tile: Array, first: int, left: int, out: Array) -> None:
    """Add the part on or below the diagonal of a tile whose corner is at out[first, left]."""
    for i in range(first, min(first + TILE_HEIGHT, len(out))):
        for j in range(left, min(left + tile.shape[1], i + 1), LANES):
            v = add(load(out, i, j, i + 1 - j), load(tile, i - first, j - left, LANES))
            store(out, i, j, i + 1 - j, v)


@kernel
def add_gram(
    a: Adjusted, packs: Array, turned: Array, tile: Array, ahead: Array, out: Array
) -> None:
    """Add aᵀa to the lower triangle of `out`; each of `packs` holds a panel of columns.

    An adjusted panel in Fortran order passes through `turned` on its way there.
    """
    (m, n), (panels, rows, width) = a.shape, packs.shape
    steps = 1 + rows * (n + TILE_HEIGHT) * panels // (2 * TILE_HEIGHT)
    for start in range(0, m, rows):
        height, done = min(rows, m - start), 0
        part = a.stored.T[start:] if a.by_columns else a.stored[start:]
        for p in range(panels):
            first, columns = p * width, min(width, n - p * width)
            if a.is_plain:
                pack(part[:height, first : first + columns], packs[p])
                continue
            pack_adjusted(a, start, first, height, columns, turned if a.by_columns else packs[p])
            if a.by_columns:
                pack(turned[:columns, :height].T, packs[p])
        for p in range(panels):
            for first in range(p * width, n, TILE_HEIGHT):
                right = packs[first // width][:, first % width : first % width + TILE_HEIGHT]
                tile_product(
                    packs[p][:height], right, tile, _WIDEST, False, (part, ahead, done, steps), True
                )
                done += rows
                _add_tile(tile, first, p * width, out)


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
