"""The loop of `kernels/fused.py` for a real dense block.

A panel of rows is packed, patch by patch, in the vectors' precision and with its adjustment. Each
patch is multiplied by V at once, and by Y when the panel's Y is complete. That second product is
left until the next panel's patch is about to take its place, so memory is read at an even pace.
"""

from typing import Any

from sketchla._types import Array
from sketchla.kernels.dense.adjustment import Adjusted
from sketchla.kernels.dense.packing import pack_adjusted
from sketchla.kernels.dense.register_tile import TILE_HEIGHT, tile_product
from sketchla.kernels.fused import LINE_BYTES, Operands
from sketchla.kernels.fused_steps import Lines, carry, finish_rows
from sketchla.kernels.jit import kernel, subroutine
from sketchla.kernels.simd import known_layout, prefetch_far

#: A packed patch has this many contiguous lines of this many bytes, which fit the first cache.
PATCH_LINES, PATCH_BYTES = 32, 1024
#: The bytes from line to line. A power of two would crowd them into a few sets of the cache.
PITCH = PATCH_BYTES + LINE_BYTES
#: Panels whose sums are added plainly before a compensated addition.
_PLAIN_PANELS = 8
#: A panel of more bytes than this leaves the second-level cache, so its patches are fetched back.
_CACHED_PANEL = 1 << 20


@subroutine
def _add_product(
    pack: Array, along: bool, length: int, left: Array, out: Array, lines: Lines, fetching: Any
) -> int:
    """out[:length] += pack·left if `along`, and else packᵀ·left. Return the steps done.

    `fetching` is that of `tile_product`, and then the pack that will be used next.
    """
    source, ahead, done, steps, later = fetching
    share = later.size * later.itemsize * TILE_HEIGHT // length
    for k in range(0, left.shape[1], len(lines) * LINE_BYTES // left.itemsize):
        for c in range(0, length, TILE_HEIGHT):
            first = c // TILE_HEIGHT * share
            for offset in range(first, first + (0 if k else share), LINE_BYTES):
                prefetch_far(later, offset)
            own, tile, fetching = left[:, k:], out[c:, k:], (source, ahead, done, steps)
            if along:
                tile_product(
                    own, known_layout(pack[c:], PITCH).T, tile, lines, True, fetching, True
                )
            else:
                tile_product(
                    own, known_layout(pack[:, c:], PITCH), tile, lines, True, fetching, True
                )
            done += len(left)
    return int(done)


@kernel
def multiply(
    a: Adjusted,
    given: Operands,
    lines: Lines,
    packs: Array,
    products: Array,
    images: Array,
    ahead: Array,
) -> None:
    """`products` and `images` hold a panel's A·V and W·Y. `ahead` has a patch's byte offsets."""
    (m, n), (height, k), lanes = a.shape, images.shape, LINE_BYTES // images.itemsize
    width = packs.shape[1] if a.by_columns else PATCH_BYTES // images.itemsize
    forward, backward = len(given.vectors) > 0, len(given.sums) > 0
    tiles = (forward + backward) * k // (lanes * len(lines))
    steps = 1 + tiles * height * min(width, n) // TILE_HEIGHT
    earlier, is_uncached = 0, packs.size * packs.itemsize > _CACHED_PANEL
    # One more round, without rows, finishes the last panel.
    for start in range(0, m + height, height):
        rows = max(0, min(height, m - start))
        for j in range(0, n, width):
            pack, columns, done = packs[j // width * backward], min(width, n - j), 0
            down, across = (start, j + width) if j + width < n else (start + height, 0)
            coming = a.stored[across:, down:] if a.by_columns else a.stored[down:, across:]
            later = packs[(j // width + 1) % len(packs), : packs.shape[1] * is_uncached]
            if backward and earlier:
                sums, fetching = given.recent[j:], (coming, ahead, done, steps, later[:0])
                done = _add_product(
                    pack, a.by_columns, columns, images[:earlier], sums, lines, fetching
                )
            if rows:
                pack_adjusted(a, start, j, rows, columns, pack)
            if rows and forward:
                vectors = given.vectors[j : j + columns]
                fetching = coming, ahead, done, steps, later
                _add_product(pack, not a.by_columns, rows, vectors, products, lines, fetching)
        finish_rows(products, start, start + rows, given, images)
        earlier = rows
        if backward and (start // height + 1) % _PLAIN_PANELS == 0:
            for j in range(n):
                for c in range(0, k, lanes):
                    carry(given.recent, given.sums, j, c, (0,))
