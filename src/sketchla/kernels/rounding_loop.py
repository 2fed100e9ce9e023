"""The compiled loop of `rounding.py`, which does all its work on a patch while that is in cache."""

from sketchla._types import Array
from sketchla.kernels.dense.loops import pack
from sketchla.kernels.dense.norm_loops import add_column_squares, add_row_squares
from sketchla.kernels.dense.register_tile import TILE_HEIGHT, tile_product
from sketchla.kernels.jit import kernel

#: A patch has this many contiguous lines of this many entries: a third of the first cache.
LINES, ENTRIES = 32, 64


@kernel
def round_patches(
    a: Array,
    by_columns: bool,
    down: bool,
    probes: Array,
    ahead: Array,
    copy: Array,
    image: Array,
    squares: Array,
) -> None:
    """Copy a; add aᵀ·probes to `image` if `down`, and else a·probes; add up the block's squares.

    a is the block's transpose if that is held `by_columns`. `ahead` has a patch's byte offsets.
    """
    m, n = a.shape
    for i in range(0, m, LINES):
        for j in range(0, n, ENTRIES):
            patch = a[i : i + LINES, j : j + ENTRIES]
            coming = a[i:, j + ENTRIES :] if j + ENTRIES < n else a[i + LINES :, 0:]
            factors, summed, kept = (patch, i, j) if down else (patch.T, j, i)
            depth, tiles = len(factors), -(-factors.shape[1] // TILE_HEIGHT)
            for tile in range(tiles):
                first, fetching = tile * TILE_HEIGHT, (coming, ahead, tile * depth, tiles * depth)
                own, out = factors[:, first : first + TILE_HEIGHT], image[kept + first :]
                tile_product(probes[summed : summed + depth], own, out, (0,), True, fetching, False)
            pack(patch, copy[i:, j:])
            if by_columns:
                add_row_squares(patch, squares[:, i:], 0)
            else:
                add_column_squares(patch, squares[:, j:], LINES)
