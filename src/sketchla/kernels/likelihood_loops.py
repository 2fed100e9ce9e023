"""The compiled loops of `kernels/likelihood.py`."""

from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.kernels.dense.loops import flush
from sketchla.kernels.jit import inline, kernel, subroutine
from sketchla.kernels.likelihood import SATURATED, Observed
from sketchla.kernels.simd import LANES, add, fma, load, prefetch, splat, store, total
from sketchla.kernels.simd import multiply as times
from sketchla.kernels.simd import subtract as minus
from sketchla.kernels.simd_math import absolute, divide, exp, log, maximum, where_less

# Rows that are summed plainly before a compensated addition, as in `dense/loops.py`.
_RUN = 64
# An unsigned index spares Numba's test for a negative one.
_at = np.uint64
# The rows of the dense loops' `vectors`, which are padded with zeros.
_X, _CHANGE, _SHIFT = range(3)


@inline
def _x_log_x(x: Any) -> Any:
    return times(x, log(where_less(splat(0.0), x, x, splat(1.0))))


@inline
def _logistic(eta: Any, y: Any) -> tuple[Any, Any, Any]:
    zero, one, size = splat(0.0), splat(1.0), absolute(eta)
    small, failures = exp(minus(zero, size)), minus(one, y)
    both = add(one, small)
    likelier = divide(one, both)
    rarer = times(small, likelier)
    # The second term turns the quick log into log1p.
    loss = fma(minus(small, minus(both, one)), likelier, log(both))
    loss = fma(where_less(zero, eta, failures, y), size, loss)
    if total(times(y, failures)) > 0:
        loss = add(loss, add(_x_log_x(y), _x_log_x(failures)))
    p, q = where_less(zero, eta, likelier, rarer), where_less(zero, eta, rarer, likelier)
    return loss, minus(times(y, q), times(failures, p)), times(p, q)


@inline
def _poisson(eta: Any, y: Any) -> tuple[Any, Any, Any]:
    one, mean = splat(1.0), exp(eta)
    positive, residual = where_less(splat(0.0), y, y, one), minus(y, mean)
    ratio, gap, reach = divide(mean, positive), absolute(residual), times(y, splat(0.5))
    logarithm = log(where_less(gap, reach, ratio, positive))
    near = times(y, minus(minus(ratio, one), logarithm))
    far = minus(times(y, minus(logarithm, eta)), residual)
    return where_less(gap, reach, near, far), residual, mean


@subroutine
def _add_rows(
    given: Observed, start: int, count: int, images: Array, i: int, totals: Array
) -> None:
    """From η and its change at images[:2, i], put a vector of weighted residuals below them."""
    zero, one, y = splat(0.0), splat(1.0), load(given.y, 0, start, count)
    eta = add(load(images, 0, i, LANES), splat(given.constant))
    change = add(load(images, 1, i, LANES), splat(given.constant_change))
    weight = load(given.weights, 0, start * given.weighted, count)
    weight = times(weight, splat(given.unit))
    if given.offsets.size:
        eta = add(eta, load(given.offsets, 0, start, count))
    eta = where_less(zero, weight, eta, zero)
    loss, residual, curvature = _logistic(eta, y) if given.logistic else _poisson(eta, y)
    residual, before = times(weight, residual), load(totals, 4, 0, LANES)
    store(images, 2, i, LANES, residual)
    # The residuals cancel, so what rounding loses of their sum is kept too.
    after = add(before, residual)
    store(totals, 4, 0, LANES, after)
    store(
        totals, 5, 0, LANES, add(load(totals, 5, 0, LANES), minus(residual, minus(after, before)))
    )
    store(totals, 0, 0, LANES, fma(weight, loss, load(totals, 0, 0, LANES)))
    store(totals, 1, 0, LANES, fma(weight, curvature, load(totals, 1, 0, LANES)))

    change = where_less(zero, weight, change, zero)
    change = where_less(minus(absolute(eta), absolute(change)), splat(SATURATED), change, zero)
    setback = where_less(zero, y, absolute(change), change)
    if given.logistic:
        setback = where_less(y, one, setback, minus(zero, change))
    store(totals, 2, 0, LANES, maximum(absolute(change), load(totals, 2, 0, LANES)))
    store(totals, 3, 0, LANES, maximum(setback, load(totals, 3, 0, LANES)))


@inline
def _add_terms(entries: Any, x: Any, change: Any, sums: tuple[Any, Any]) -> tuple[Any, Any]:
    return fma(entries, x, sums[0]), fma(entries, change, sums[1])


@inline
def _four_rows(a: Array, i: int, j: int, count: int, shift: Any) -> tuple[Any, Any, Any, Any]:
    """Load a vector from each of four rows, less the shift. Rows past the last repeat it."""
    last = len(a) - 1
    return (
        minus(load(a, min(i, last), j, count), shift),
        minus(load(a, min(i + 1, last), j, count), shift),
        minus(load(a, min(i + 2, last), j, count), shift),
        minus(load(a, min(i + 3, last), j, count), shift),
    )


@inline
def _predict_four(a: Array, i: int, vectors: Array, images: Array, at: int, ahead: int) -> None:
    n = a.shape[1]
    s0 = s1 = s2 = s3 = splat(0.0), splat(0.0)
    for j in range(0, n, LANES):
        for row in range(4):
            prefetch(a, i + ahead + row, j)
        x, change = load(vectors, _X, j, LANES), load(vectors, _CHANGE, j, LANES)
        v = _four_rows(a, i, j, n - j, load(vectors, _SHIFT, j, LANES))
        s0, s1 = _add_terms(v[0], x, change, s0), _add_terms(v[1], x, change, s1)
        s2, s3 = _add_terms(v[2], x, change, s2), _add_terms(v[3], x, change, s3)
    for c in range(2):
        images[c, _at(at)], images[c, _at(at + 1)] = total(s0[c]), total(s1[c])
        images[c, _at(at + 2)], images[c, _at(at + 3)] = total(s2[c]), total(s3[c])


@kernel
def by_rows(
    a: Array, given: Observed, vectors: Array, images: Array, sums: Array, totals: Array
) -> None:
    """sums[1] + sums[2] = (a − shift)ᵀr. `images` holds η, its change and r for a panel of rows."""
    (m, n), height = a.shape, images.shape[1]
    for start in range(0, m, height):
        rows = min(height, m - start)
        for i in range(0, rows, 4):
            _predict_four(a, start + i, vectors, images, i, height)
        for i in range(0, rows, LANES):
            _add_rows(given, start + i, rows - i, images, i, totals)
        for i in range(0, rows, 4):
            r0, r1 = splat(images[2, _at(i)]), splat(images[2, _at(i + 1)])
            r2, r3 = splat(images[2, _at(i + 2)]), splat(images[2, _at(i + 3)])
            for j in range(0, n, LANES):
                v = _four_rows(a, start + i, j, n - j, load(vectors, _SHIFT, j, LANES))
                part = fma(v[0], r0, fma(v[1], r1, fma(v[2], r2, times(v[3], r3))))
                store(sums, 0, j, LANES, add(load(sums, 0, j, LANES), part))
        if (start + rows) % _RUN == 0 or start + rows == m:
            flush(sums[:1], sums[1:2], sums[2:])


@inline
def _four_columns(at: Array, j: int, i: int, count: int, vectors: Array) -> tuple[Any, ...]:
    """Do what `_four_rows` does, where each row of `at` has a shift of its own."""
    last = len(at) - 1
    return (
        minus(load(at, j, i, count), splat(vectors[_SHIFT, _at(j)])),
        minus(load(at, min(j + 1, last), i, count), splat(vectors[_SHIFT, _at(j + 1)])),
        minus(load(at, min(j + 2, last), i, count), splat(vectors[_SHIFT, _at(j + 2)])),
        minus(load(at, min(j + 3, last), i, count), splat(vectors[_SHIFT, _at(j + 3)])),
    )


@kernel
def by_columns(
    at: Array, given: Observed, vectors: Array, images: Array, sums: Array, totals: Array
) -> None:
    """The same for Fortran order. The panel stays in the second cache between its two uses."""
    (n, m), height = at.shape, images.shape[1]
    for start in range(0, m, height):
        rows = min(height, m - start)
        for j in range(0, n, 4):
            coming, further = (j + 4, start) if j + 4 < n else (0, start + height)
            for i in range(0, rows, LANES):
                v, both = (
                    _four_columns(at, j, start + i, rows - i, vectors),
                    (splat(0.0), splat(0.0)),
                )
                if j:
                    both = load(images, 0, i, LANES), load(images, 1, i, LANES)
                for k in range(4):
                    prefetch(at, coming + k, further + i)
                    x, change = vectors[_X, _at(j + k)], vectors[_CHANGE, _at(j + k)]
                    both = _add_terms(v[k], splat(x), splat(change), both)
                store(images, 0, i, LANES, both[0])
                store(images, 1, i, LANES, both[1])
        for i in range(0, rows, LANES):
            _add_rows(given, start + i, rows - i, images, i, totals)
        for j in range(0, n, 4):
            s0 = s1 = s2 = s3 = splat(0.0)
            for i in range(0, rows, LANES):
                v, r = _four_columns(at, j, start + i, rows - i, vectors), load(images, 2, i, LANES)
                s0, s1, s2, s3 = (
                    fma(v[0], r, s0),
                    fma(v[1], r, s1),
                    fma(v[2], r, s2),
                    fma(v[3], r, s3),
                )
            sums[0, j], sums[0, j + 1] = total(s0), total(s1)
            sums[0, j + 2], sums[0, j + 3] = total(s2), total(s3)
        flush(sums[:1], sums[1:2], sums[2:])


@kernel
def sparse_likelihood(
    a: tuple[Array, Array, Array],
    given: Observed,
    table: Array,
    images: Array,
    totals: Array,
) -> None:
    """table[:, 2] + table[:, 3] = Aᵀr, on the cache lines of x and its change in table[:, :2]."""
    (starts, columns, data), m = a, given.y.size
    for start in range(0, m, LANES):
        rows = min(LANES, m - start)
        for i in range(rows):
            eta = change = 0.0
            for p in range(_at(starts[start + i]), _at(starts[start + i + 1])):
                eta += data[p] * table[_at(columns[p]), 0]
                change += data[p] * table[_at(columns[p]), 1]
            images[0, i], images[1, i] = eta, change
        _add_rows(given, start, rows, images, 0, totals)
        for i in range(rows):
            residual = images[2, i]
            for p in range(_at(starts[start + i]), _at(starts[start + i + 1])):
                j = _at(columns[p])
                before, term = table[j, 2], data[p] * residual
                table[j, 2] = after = before + term
                table[j, 3] += term - (after - before)
