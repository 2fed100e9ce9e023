"""Compiled copies of a patch of an `Adjusted` block, in the type that products will use.

The shift is subtracted in float64 before the entries are rounded, so no offset is too large.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import typeof_impl

from sketchla._types import Array
from sketchla.kernels.dense.adjustment import Adjusted
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import LANES, fma, load, load_transposed, splat, store, subtract

# An unsigned index spares Numba's test for a negative one.
_at = np.uint64


def _numba_type(a: Adjusted, context: Any) -> Any:
    """Type the entries alike however they are strided, so that each kernel compiles only once."""
    stored, *rest = (typeof_impl(field, context) for field in a)
    return types.NamedTuple([stored.copy(layout="A", readonly=True), *rest], Adjusted)


typeof_impl.register(Adjusted)(_numba_type)


@inline
def _of_row(a: Adjusted, i: int) -> tuple[Any, Any]:
    """Return row i's factor and offset, in every lane."""
    return splat(a.factors[0, _at(i * a.factor_step)]), splat(a.offsets[0, _at(i * a.offset_step)])


@inline
def _pack_rows(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    stored, shift = a.stored, a.shift
    present = min(columns, stored.shape[1] - j)
    whole = present - present % LANES
    for r in range(rows):
        factor, offset = _of_row(a, i + r)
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
    present = j < len(a.stored)
    v = subtract(load(a.stored, j * present, i, count * present), splat(a.shift[0, j]))
    factors = load(a.factors, 0, i * a.factor_step, count)
    store(out, c, r, LANES, fma(v, factors, load(a.offsets, 0, i * a.offset_step, count)))


@inline
def _pack_columns(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    whole = rows - rows % LANES
    for c in range(columns):
        for r in range(0, whole, LANES):
            _pack_lanes(a, i + r, j + c, LANES, out, c, r)
        if whole < rows:
            _pack_lanes(a, i + whole, j + c, rows - whole, out, c, whole)


@inline
def _pack_square(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    """Adjust up to eight rows and columns of a block that is held by columns, into `out`."""
    square, shift = load_transposed(a.stored, j, i, columns, rows), load(a.shift, 0, j, LANES)
    for r in range(rows):
        factor, offset = _of_row(a, i + r)
        store(out, r, 0, LANES, fma(subtract(square[r], shift), factor, offset))


@inline
def pack_by_rows(a: Adjusted, i: int, j: int, rows: int, columns: int, out: Array) -> None:
    """Copy the patch at (i, j) to the rows of `out`, in whole vectors."""
    if not a.by_columns:
        _pack_rows(a, i, j, rows, columns, out)
        return
    whole = rows - rows % LANES
    for c in range(0, columns, LANES):
        present = len(a.stored) - j - c
        for r in range(0, whole, LANES):
            _pack_square(a, i + r, j + c, LANES, present, out[r:, c:])
        _pack_square(a, i + whole, j + c, rows - whole, present, out[whole:, c:])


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
