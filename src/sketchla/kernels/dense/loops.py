"""Compiled loops over a real dense block.

Every matrix argument has contiguous rows, unless it goes through `pack`. Otherwise a block in
Fortran order arrives transposed, as `at`.
Each loop runs over whole vectors and then once over the masked tail.
"""

from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import (
    LANES,
    add,
    fma,
    load,
    load_transposed,
    multiply,
    prefetch,
    splat,
    store,
    subtract,
    total,
)

# Rows summed plainly before a compensated addition: enough to hide its cost, and few enough that
# sorted or repeated data cannot build up more than a rounding or two.
_RUN = 64
# An unsigned index spares Numba's test for a negative one.
_at = np.uint64


@inline
def _entries(a: Array, i: int, j: int, count: int, shift: Array | None) -> Any:
    """Load a[i, j:j + count], less any shift. Numba compiles each case apart, so None is free.

    A vector has a shift for each row of a, and a matrix of one row has one for each column.
    """
    if shift is None:
        return load(a, i, j, count)
    if shift.ndim == 1:
        return subtract(load(a, i, j, count), splat(shift[_at(i)]))
    return subtract(load(a, i, j, count), load(shift, 0, j, LANES))


@inline
def _dot4(
    a: Array, shift: Array | None, i: int, last: int, v: Array, c: int, count: int
) -> tuple[float, float, float, float]:
    """Dot v[c, :count] with four rows of a − shift from i on; rows past `last` repeat it."""
    n = a.shape[1]
    whole = n - n % LANES
    i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    w = load(v, c, whole, count - whole)
    s0 = multiply(_entries(a, i, whole, n - whole, shift), w)
    s1 = multiply(_entries(a, i1, whole, n - whole, shift), w)
    s2 = multiply(_entries(a, i2, whole, n - whole, shift), w)
    s3 = multiply(_entries(a, i3, whole, n - whole, shift), w)
    for j in range(0, whole, LANES):
        w = load(v, c, j, LANES)
        s0 = fma(_entries(a, i, j, LANES, shift), w, s0)
        s1 = fma(_entries(a, i1, j, LANES, shift), w, s1)
        s2 = fma(_entries(a, i2, j, LANES, shift), w, s2)
        s3 = fma(_entries(a, i3, j, LANES, shift), w, s3)
    return total(s0), total(s1), total(s2), total(s3)


@inline
def _axpy4(
    a: Array,
    shift: Array | None,
    i: int,
    last: int,
    w: tuple[float, ...],
    out: Array,
    c: int,
    ahead: int,
) -> None:
    """out[c] += w · four rows of a from i on, while the rows `ahead` of them are fetched."""
    n = a.shape[1]
    whole = n - n % LANES
    i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    w0, w1 = splat(w[0]), splat(w[1] if i + 1 <= last else 0.0)
    w2, w3 = splat(w[2] if i + 2 <= last else 0.0), splat(w[3] if i + 3 <= last else 0.0)
    for j in range(0, whole, LANES):
        for row in range(4):
            prefetch(a, i + ahead + row, j)
        v = fma(_entries(a, i, j, LANES, shift), w0, multiply(_entries(a, i1, j, LANES, shift), w1))
        v = fma(_entries(a, i2, j, LANES, shift), w2, fma(_entries(a, i3, j, LANES, shift), w3, v))
        store(out, c, j, LANES, add(load(out, c, j, LANES), v))
    rest = n - whole
    prefetch(a, i + ahead, whole)
    prefetch(a, i + ahead + 2, whole)
    v = fma(
        _entries(a, i, whole, rest, shift), w0, multiply(_entries(a, i1, whole, rest, shift), w1)
    )
    v = fma(
        _entries(a, i2, whole, rest, shift), w2, fma(_entries(a, i3, whole, rest, shift), w3, v)
    )
    # `out` is padded to whole vectors: a masked store would stall the next load.
    store(out, c, whole, LANES, add(load(out, c, whole, LANES), v))


@inline
def flush(run: Array, high: Array, low: Array) -> None:
    """Move `run` into the compensated sum high + low."""
    for c in range(run.shape[0]):
        for j in range(0, run.shape[1], LANES):
            before, term = load(high, c, j, LANES), load(run, c, j, LANES)
            after = add(before, term)
            kept = subtract(after, before)
            lost = add(subtract(before, subtract(after, kept)), subtract(term, kept))
            store(high, c, j, LANES, after)
            store(low, c, j, LANES, add(load(low, c, j, LANES), lost))
            store(run, c, j, LANES, splat(0.0))


@kernel
def residual_by_rows(
    a: Array,
    b: Array,
    x: Array,
    run: Array,
    high: Array,
    low: Array,
    squares: Array,
    shift: Array | None,
    factors: Array | None,
) -> None:
    """high[c] + low[c] = aᵀr and squares[c] = ‖r‖², for r = b[:, c] − a·x[c], in one read.

    An x without columns stands for zeros. The shift and the factors are those of `Adjusted`.
    """
    m, n = a.shape
    last = m - 1
    ahead = 4 * (1 + 128 // max(n, 1))
    f0 = f1 = f2 = f3 = 1.0
    for start in range(0, m, _RUN):
        for c in range(x.shape[0]):
            run_squares = 0.0
            for i in range(start, min(start + _RUN, m), 4):
                d0, d1, d2, d3 = (
                    _dot4(a, shift, i, last, x, c, x.shape[1]) if x.size else (0.0, 0.0, 0.0, 0.0)
                )
                if factors is not None:
                    f0, f1 = factors[0, i], factors[0, min(i + 1, last)]
                    f2, f3 = factors[0, min(i + 2, last)], factors[0, min(i + 3, last)]
                r0 = b[i, c] - f0 * d0
                r1 = b[i + 1, c] - f1 * d1 if i + 1 < m else 0.0
                r2 = b[i + 2, c] - f2 * d2 if i + 2 < m else 0.0
                r3 = b[i + 3, c] - f3 * d3 if i + 3 < m else 0.0
                run_squares += (r0 * r0 + r1 * r1) + (r2 * r2 + r3 * r3)
                _axpy4(a, shift, i, last, (f0 * r0, f1 * r1, f2 * r2, f3 * r3), run, c, ahead)
            squares[c] += run_squares
        flush(run, high, low)


@kernel
def residual_by_columns(
    at: Array,
    b: Array,
    x: Array,
    run: Array,
    high: Array,
    low: Array,
    squares: Array,
    shift: Array | None,
    factors: Array | None,
    r: Array,
) -> None:
    """The same for Fortran order, in tiles of r's length that stay in cache between two uses.

    The shift is a vector here. A column of ones is the one after a's last, in x and in the sums.
    """
    n, m = at.shape
    last = n - 1
    tile = r.shape[1] - LANES
    for start in range(0, m, tile):
        part = at[:, start : start + tile]
        rows = part.shape[1]
        for c in range(x.shape[0]):
            for i in range(0, rows, LANES):
                store(r, 0, i, LANES, splat(x[c, n] if x.shape[1] > n else 0.0))
            for j in range(0, min(n, x.shape[1]), 4):
                w = x[c, j], x[c, min(j + 1, last)], x[c, min(j + 2, last)], x[c, min(j + 3, last)]
                _axpy4(part, shift, j, last, w, r, 0, 4)
            tile_squares = sums = splat(0.0)
            for i in range(0, rows, LANES):
                count, targets = rows - i, load(b, c, start + i, rows - i)
                if factors is None:
                    residuals = weighted = subtract(targets, load(r, 0, i, count))
                else:
                    own = load(factors, 0, start + i, count)
                    residuals = subtract(targets, multiply(own, load(r, 0, i, count)))
                    weighted = multiply(own, residuals)
                tile_squares, sums = fma(residuals, residuals, tile_squares), add(sums, weighted)
                store(r, 0, i, LANES, weighted)
            squares[c] += total(tile_squares)
            for j in range(0, n, 4):
                dots = _dot4(part, shift, j, last, r, 0, rows)
                run[c, j], run[c, j + 1], run[c, j + 2], run[c, j + 3] = dots
            run[c, n] = total(sums)
        flush(run, high, low)


@inline
def _turn(at: Array, i: int, j: int, rows: int, out: Array) -> None:
    square = load_transposed(at, j, i, len(at) - j, rows)
    for r in range(rows):
        store(out, i + r, j, LANES, square[r])


@inline
def pack(source: Array, out: Array) -> None:
    """Copy a matrix of either order to the top left of `out`, whose rows are whole vectors."""
    m, n = source.shape
    if source.strides[1] == source.itemsize:
        for i in range(m):
            for j in range(0, n, LANES):
                store(out, i, j, LANES, load(source, i, j, n - j))
        return
    whole = m - m % LANES
    for j in range(0, n, LANES):
        for i in range(0, whole, LANES):
            _turn(source.T, i, j, LANES, out)
        if whole < m:
            _turn(source.T, whole, j, m - whole, out)
