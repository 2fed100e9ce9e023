"""Compiled sums of squares along and down a real matrix whose rows are contiguous.

Each loop runs over whole vectors and then once over the masked tail.
"""

from sketchla._types import Array
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import (
    LANES,
    add,
    fma,
    load,
    multiply,
    prefetch,
    splat,
    store,
    subtract,
    total,
)

#: Entries by which prefetches lead.
_AHEAD = 512
#: Rows that are summed down together: as many streams as memory serves well.
_STREAMS = 4


@inline
def add_row_squares(a: Array, out: Array, ahead: int) -> None:
    """out[0, i] += ‖a[i]‖², while the entries `ahead` are fetched."""
    m, n = a.shape
    whole = n - n % LANES
    for i in range(m):
        tail = load(a, i, whole, n - whole)
        squares = multiply(tail, tail)
        for j in range(0, whole, LANES):
            if ahead:
                prefetch(a, i, j + ahead)
            v = load(a, i, j, LANES)
            squares = fma(v, v, squares)
        out[0, i] += total(squares)


@kernel
def row_squares(a: Array, out: Array) -> None:
    """out[0, i] += ‖a[i]‖²."""
    add_row_squares(a, out, _AHEAD)


@inline
def _add_squares_down(a: Array, first: int, rows: int, j: int, count: int, out: Array) -> None:
    squares = load(out, 0, j, count)
    for i in range(first, first + rows):
        v = load(a, i, j, count)
        squares = fma(v, v, squares)
    store(out, 0, j, count, squares)


@inline
def add_column_squares(a: Array, out: Array, streams: int) -> None:
    """out[0, j] += ‖a[:, j]‖², reading this many rows side by side."""
    m, n = a.shape
    whole = n - n % LANES
    for i in range(0, m, streams):
        rows = min(streams, m - i)
        for j in range(0, whole, LANES):
            _add_squares_down(a, i, rows, j, LANES, out)
        if whole < n:
            _add_squares_down(a, i, rows, whole, n - whole, out)


@kernel
def column_squares(a: Array, out: Array) -> None:
    """out[0, j] += ‖a[:, j]‖²."""
    add_column_squares(a, out, _STREAMS)


@kernel
def shifted_column_sums(a: Array, shift: Array, out: Array) -> None:
    """out[:, j] += the sum and the squared norm of a[:, j] − shift[0, j]."""
    m, n = a.shape
    # Short rows are summed for longer, or each sum would wait for its last store.
    rows = max(_STREAMS, _AHEAD // n)
    for start in range(0, m, rows):
        for j in range(0, n, LANES):
            centre, sums, squares = load(shift, 0, j, n - j), splat(0.0), splat(0.0)
            for i in range(start, min(start + rows, m)):
                prefetch(a, i + rows, j)
                v = subtract(load(a, i, j, n - j), centre)
                sums, squares = add(sums, v), fma(v, v, squares)
            store(out, 0, j, n - j, add(load(out, 0, j, n - j), sums))
            store(out, 1, j, n - j, add(load(out, 1, j, n - j), squares))


@kernel
def shifted_row_sums(a: Array, shift: Array, out: Array) -> None:
    """out[:, i] += the sum and the squared norm of a[i] − shift[0, i]."""
    m, n = a.shape
    whole = n - n % LANES
    for i in range(m):
        centre, sums, squares = splat(shift[0, i]), splat(0.0), splat(0.0)
        for j in range(0, whole, LANES):
            prefetch(a, i, j + _AHEAD)
            v = subtract(load(a, i, j, LANES), centre)
            sums, squares = add(sums, v), fma(v, v, squares)
        out[0, i] += total(sums)
        out[1, i] += total(squares)
        for j in range(whole, n):
            value = a[i, j] - shift[0, i]
            out[0, i] += value
            out[1, i] += value * value
