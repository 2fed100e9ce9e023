"""The compiled Gram matrix of a real block, in float64, in float32 or in 16-bit integers.

A run of rows is packed into panels of columns, and each pair of panels is multiplied one register
tile at a time. The tiles are added up in float64. Right-hand sides ride along as more
columns, so that Aᵀb takes no read of its own.

For integers, each column of a run is first scaled to the norm `_INTEGER_NORM` and rounded. The
products are then exact, and the processor does twice as many of them as in float32.
"""

from typing import Any, NamedTuple

import numpy as np

from sketchla._types import Array
from sketchla.kernels.dense.adjustment import Adjusted
from sketchla.kernels.dense.packing import pack_by_rows
from sketchla.kernels.dense.register_tile import MOST_LINES, TILE_HEIGHT, tile_product
from sketchla.kernels.fused import LINE_BYTES
from sketchla.kernels.jit import inline, kernel, subroutine
from sketchla.kernels.simd import (
    LANES,
    first_byte,
    fma,
    load,
    load_lines,
    multiply,
    rounded_pairs,
    splat,
    store,
    store_lines,
)

_WIDEST = (0,) * MOST_LINES
# With this norm every entry fits in 16 bits, and by Cauchy and Schwarz every sum in 32.
_INTEGER_NORM = 32700.0
# This many panels stay in the second-level cache while all later columns pass by them.
_CACHED_PANELS = 8


class Buffers(NamedTuple):
    """What the loop works in."""

    #: The panels of a run. In int32, an item holds a column's entries in two consecutive rows.
    panels: Array
    #: The same array; or for integers, room for one panel in float32 before it is rounded.
    entries: Array
    #: One row: what a 1 in each packed column stands for.
    units: Array
    tile: Array
    #: The byte offsets of the lines of A's next run, or none if that would not fit in the cache.
    run_lines: Array
    #: The same for a tile of the result, which is then fetched instead.
    tile_lines: Array


@inline
def _pack_panel(a: Adjusted, b: Array, start: int, rows: int, first: int, out: Array) -> None:
    """Copy some rows of [A, b] to `out`, from column `first` on."""
    n, end = a.shape[1], first + out.shape[1]
    if first < n:
        pack_by_rows(a, start, first, rows, min(n, end) - first, out)
        for j in range(n, min(end, n + b.shape[1])):
            for i in range(rows):
                out[i, j - first] = b[start + i, j - n]
        return
    for i in range(rows):
        for j in range(first - n, min(end - n, b.shape[1]), LANES):
            store(out, i, j + n - first, LANES, load(b, start + i, j, b.shape[1] - j))


@inline
def _round_panel(entries: Array, rows: int, units: Array, out: Array) -> None:
    """Round the first rows of `entries` to pairs of integers. Its last row is scratch space."""
    last, width = len(entries) - 1, entries.shape[1]
    for j in range(width):
        entries[rows, j] = entries[last, j] = 0
    squares = load_lines(entries, last, 0, _WIDEST)
    for i in range(rows):
        row = load_lines(entries, i, 0, _WIDEST)
        squares = fma(row, row, squares)
    store_lines(entries, last, 0, squares)
    for j in range(width):
        # NaN and infinity reach the result through the unit.
        entries[last, j] = _INTEGER_NORM / np.sqrt(entries[last, j] + 1e-37)
        units[j] = 1.0 / entries[last, j]
    scales = load_lines(entries, last, 0, _WIDEST)
    for i in range(0, rows, 2):
        even, odd = load_lines(entries, i, 0, _WIDEST), load_lines(entries, i + 1, 0, _WIDEST)
        store_lines(out, i // 2, 0, rounded_pairs(multiply(even, scales), multiply(odd, scales)))


@subroutine
def _multiply(left: Array, right: Array, tile: Array, columns: int, fetching: Any) -> None:
    """Fill at least this many columns of the tile. Those at the diagonal need only a few."""
    if columns * tile.itemsize <= LINE_BYTES:
        tile_product(left, right, tile, (0,), False, fetching, True)
    elif columns * tile.itemsize <= 2 * LINE_BYTES:
        tile_product(left, right, tile, (0, 0), False, fetching, True)
    else:
        tile_product(left, right, tile, _WIDEST, False, fetching, True)


@inline
def _add_tile(tile: Array, units: Array, top: int, left: int, gram: Array, cross: Array) -> None:
    """Add the tile at (top, left) to the lower triangle of AᵀA, and to bᵀA below that."""
    n = len(gram)
    for i in range(top, min(top + TILE_HEIGHT, n + len(cross))):
        out, row, end = (gram, i, i + 1) if i < n else (cross, i - n, n)
        for j in range(left, min(left + tile.shape[1], end), LANES):
            v = multiply(load(tile, i - top, j - left, LANES), load(units, 0, j, LANES))
            store(out, row, j, end - j, fma(v, splat(units[0, i]), load(out, row, j, end - j)))


@kernel
def add_gram(
    a: Adjusted, b: Array, buffers: Buffers, rounded: Array | None, gram: Array, cross: Array
) -> None:
    """Add AᵀA to the lower triangle of `gram`, and bᵀA to `cross`.

    `rounded` is the panels if they hold integers, and else None, which compiles the rounding away.
    """
    panels, entries, units, tile, run_lines, tile_lines = buffers
    (m, n), (count, depth, width) = a.shape, panels.shape
    packed, run = n + b.shape[1], depth if rounded is None else 2 * depth
    tiles = 0
    for left in range(0, n, width):
        tiles += -((left - packed) // TILE_HEIGHT)
    for start in range(0, m, run):
        rows, done = min(run, m - start), 0
        stored = a.stored[:, start:] if a.by_columns else a.stored[start:]
        for p in range(count):
            _pack_panel(a, b, start, rows, p * width, entries[p % len(entries)])
            if rounded is not None:
                _round_panel(entries[0], rows, units[0, p * width :], rounded[p])
        steps = rows if rounded is None else (rows + 1) // 2
        for group in range(0, n, _CACHED_PANELS * width):
            for top in range(group, packed, TILE_HEIGHT):
                right = panels[top // width][:, top % width : top % width + TILE_HEIGHT]
                end = min(top + TILE_HEIGHT, n)
                for left in range(group, min(group + _CACHED_PANELS * width, end), width):
                    if len(run_lines):
                        fetching = first_byte(stored), run_lines, done, tiles * depth
                    else:
                        fetching = first_byte(gram[top:, left:]), tile_lines, 0, depth
                    _multiply(panels[left // width][:steps], right, tile, end - left, fetching)
                    _add_tile(tile, units, top, left, gram, cross)
                    done += depth
