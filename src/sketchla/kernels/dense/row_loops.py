"""Compiled loops that replace each row of a tall real block by its product with a square matrix.

A few rows at a time are copied to `rows`, so the result may overwrite the block. The matrix comes
as `panels` of columns, each as wide as a register tile except the first, which takes what is left.
"""

from typing import Any

from sketchla._types import Array
from sketchla.kernels.dense.loops import pack
from sketchla.kernels.dense.register_tile import MOST_LINES, TILE_HEIGHT, tile_product
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import LANES, fma, lane, load, multiply, prefetch, store

_WIDTH = MOST_LINES * LANES


@inline
def _product(panel: Array, rows: Array, out: Array, width: int, adding: bool, ahead: Any) -> None:
    """Store rows·panel[:, :width] in `out`, or add it, for one tile of rows."""
    if width == _WIDTH:
        tile_product(panel, rows.T, out, (0, 0, 0), adding, ahead, True)
    elif width == 2 * LANES:
        tile_product(panel, rows.T, out, (0, 0), adding, ahead, True)
    else:
        tile_product(panel, rows.T, out, (0,), adding, ahead, True)


@inline
def _substitute(x: Array, j: int, negated: Array, scales: Array, out: Array) -> None:
    """Solve for one vector of columns from j on, in each row of a tile, and store it scaled too."""
    v0, v1 = load(x, 0, j, LANES), load(x, 1, j, LANES)
    v2, v3 = load(x, 2, j, LANES), load(x, 3, j, LANES)
    v4, v5 = load(x, 4, j, LANES), load(x, 5, j, LANES)
    v6, v7 = load(x, 6, j, LANES), load(x, 7, j, LANES)
    for k in range(LANES - 1):
        u = load(negated, k, 0, LANES)
        v0, v1 = fma(lane(v0, k), u, v0), fma(lane(v1, k), u, v1)
        v2, v3 = fma(lane(v2, k), u, v2), fma(lane(v3, k), u, v3)
        v4, v5 = fma(lane(v4, k), u, v4), fma(lane(v5, k), u, v5)
        v6, v7 = fma(lane(v6, k), u, v6), fma(lane(v7, k), u, v7)
    count = out.shape[1] - j
    scale = load(scales, 0, j, count)
    for i, v in enumerate((v0, v1, v2, v3, v4, v5, v6, v7)):
        store(x, i, j, LANES, v)
        if i < len(out):
            store(out, i, j, count, multiply(v, scale))
        prefetch(out, i + TILE_HEIGHT, j)


@kernel
def solve_rows(
    a: Array, panels: Array, scales: Array, rows: Array, ahead: Array, out: Array
) -> None:
    """out = a·U⁻¹·diag(scales) for a unit upper triangular U. The panels hold I − U."""
    (m, n), padded = a.shape, panels.shape[1]
    steps = 1 + len(rows) // TILE_HEIGHT * len(panels) * n // 3
    for start in range(0, m, len(rows)):
        part, done = a[start : start + len(rows)], 0
        pack(part, rows)
        for p in range(len(panels)):
            end = padded - (len(panels) - 1 - p) * _WIDTH
            first = max(end - _WIDTH, 0)
            for i in range(0, len(part), TILE_HEIGHT):
                x, fetching = rows[i:], (part, ahead, done, steps)
                _product(panels[p, :first], x, x[:, first:], end - first, True, fetching)
                done += first
                for j in range(first, end, LANES):
                    _substitute(x, j, panels[p, j:, j - first :], scales, out[start + i :])
                    later = j + LANES
                    if later < end:
                        coupling = panels[p, j:later, later - first :]
                        _product(coupling, x[:, j:], x[:, later:], end - later, True, fetching)


@kernel
def multiply_rows(
    a: Array, panels: Array, upper: bool, rows: Array, tile: Array, ahead: Array, out: Array
) -> None:
    """out = a·matrix; `upper` promises that it is upper triangular."""
    (m, n), padded = a.shape, panels.shape[1]
    steps = 1 + len(rows) // TILE_HEIGHT * len(panels) * n // (1 + upper)
    for start in range(0, m, len(rows)):
        part, done = a[start : start + len(rows)], 0
        pack(part, rows)
        for p in range(len(panels)):
            end = padded - (len(panels) - 1 - p) * _WIDTH
            first, depth = max(end - _WIDTH, 0), min(end, n) if upper else n
            for i in range(0, len(part), TILE_HEIGHT):
                fetching = part, ahead, done, steps
                _product(panels[p, :depth], rows[i:], tile, end - first, False, fetching)
                done += depth
                for r in range(min(TILE_HEIGHT, len(part) - i)):
                    for j in range(first, end, LANES):
                        store(out, start + i + r, j, n - j, load(tile, r, j - first, LANES))
