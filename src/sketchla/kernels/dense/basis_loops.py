"""Compiled products of a long basis with a block whose rows are one or two cache lines.

BLAS would pack the basis, which takes as long as multiplying it by so few vectors. These loops
read it where it is, a patch at a time, and fetch the next patch meanwhile.
"""

from sketchla._types import Array
from sketchla.kernels.dense.register_tile import TILE_HEIGHT, tile_product
from sketchla.kernels.fused_steps import Lines
from sketchla.kernels.jit import inline, kernel


@inline
def _next_patch(a: Array, i: int, j: int, rows: int, columns: int) -> tuple[int, int]:
    return (i, j + columns) if j + columns < a.shape[1] else (i + rows, 0)


@kernel
def add_inner(a: Array, b: Array, lines: Lines, rows: int, ahead: Array, out: Array) -> None:
    """out += aᵀb, where `out` has whole tiles. `ahead` has the byte offsets of a patch."""
    for i in range(0, len(a), rows):
        for j in range(0, a.shape[1], TILE_HEIGHT):
            down, across = _next_patch(a, i, j, rows, TILE_HEIGHT)
            fetching = a[down:, across:], ahead, 0, rows
            patch = a[i : i + rows, j : j + TILE_HEIGHT]
            tile_product(b[i : i + rows], patch, out[j:], lines, True, fetching, False)


@kernel
def multiply(
    a: Array,
    weights: Array,
    lines: Lines,
    patch: tuple[int, int],
    ahead: Array,
    adding: bool,
    out: Array,
) -> None:
    """Store a·weights in `out`, or add it. The rows are whole tiles."""
    rows, columns = patch
    for i in range(0, len(a), rows):
        for j in range(0, a.shape[1], columns):
            down, across = _next_patch(a, i, j, rows, columns)
            coming, own = a[down:, across:], weights[j : j + columns]
            for r in range(i, min(i + rows, len(a)), TILE_HEIGHT):
                done, steps = (r - i) // TILE_HEIGHT * columns, rows // TILE_HEIGHT * columns
                fetching = coming, ahead, done, steps
                tile_product(own, a[r:, j:].T, out[r:], lines, adding or j > 0, fetching, True)
