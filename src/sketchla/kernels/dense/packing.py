"""Compiled copies of a patch of an `Adjusted` block, in the type that products will use.

The shift is subtracted in float64 before the entries are rounded, so no offset is too large.
"""

from typing import Any

from numba import types
from numba.extending import typeof_impl

from sketchla._types import Array
from sketchla.kernels.dense.adjustment import Adjusted
from sketchla.kernels.dense.loops import residual_by_columns, residual_by_rows
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import LANES, fma, load, splat, store, subtract


def _numba_type(a: Adjusted, context: Any) -> Any:
    """Type the entries alike however they are strided, so that each kernel compiles only once."""
    stored, *rest = (typeof_impl(field, context) for field in a)
    return types.NamedTuple([stored.copy(layout="A", readonly=True), *rest], Adjusted)


typeof_impl.register(Adjusted)(_numba_type)


@inline
def _pack_rows(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    stored, shift = a.stored, a.shift
    present = min(columns, stored.shape[1] - j)
    whole = present - present % LANES
    for r in range(rows):
        own = (i + r) * a.step
        factor, offset = splat(a.factors[0, own]), splat(a.offsets[0, own])
        for c in range(0, whole, LANES):
            v = subtract(load(stored, i + r, j + c, LANES), load(shift, 0, j + c, LANES))
            store(out, r, c, LANES, fma(v, factor, offset))
        if whole < columns:
            v = load(stored, i + r, j + whole, present - whole)
            v = subtract(v, load(shift, 0, j + whole, LANES))
            store(out, r, whole, LANES, fma(v, factor, offset))


@inline
def _pack_lanes(a: Adjusted, i: int, j: int, count: int, out: Array, c: int, r: int) -> None:
    """Adjust `count` entries of column j from row i on, into out[c, r:]."""
    v, own = subtract(load(a.stored, j, i, count), splat(a.shift[0, j])), i * a.step
    store(out, c, r, LANES, fma(v, load(a.factors, 0, own, LANES), load(a.offsets, 0, own, LANES)))


@inline
def _pack_columns(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    for c in range(columns):
        present = rows if j + c < len(a.stored) else 0
        whole = present - present % LANES
        for r in range(0, whole, LANES):
            _pack_lanes(a, i + r, j + c, LANES, out, c, r)
        for r in range(whole, rows, LANES):
            _pack_lanes(a, i + r, j + c, present - r, out, c, r)


@inline
def pack_adjusted(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    """Copy the patch at (i, j) to `out`, transposed if `a.by_columns`, in whole vectors."""
    if a.by_columns:
        _pack_columns(a, i, j, rows, columns, out)
    else:
        _pack_rows(a, i, j, rows, columns, out)


@kernel
def copy_adjusted(a: Adjusted, out: Array) -> None:
    """Do that for the whole block."""
    pack_adjusted(a, 0, 0, a.shape[0], a.shape[1], out)


@kernel
def adjusted_residual(
    a: Adjusted,
    b: Array,
    x: Array,
    run: Array,
    high: Array,
    low: Array,
    squares: Array,
    r: Array,
    copy: Array,
) -> None:
    """Run the residual loop of a's memory order on a cached `copy` of each run of its rows."""
    m, n = a.shape
    height = copy.shape[1] - LANES if a.by_columns else len(copy)
    for start in range(0, m, height):
        rows = min(height, m - start)
        pack_adjusted(a, start, 0, rows, n, copy)
        if a.by_columns:
            residual_by_columns(copy[:, :rows], b[start:], x, run, high, low, squares, r)
        else:
            residual_by_rows(copy[:rows, :n], b[start:], x, run, high, low, squares, None, None)
