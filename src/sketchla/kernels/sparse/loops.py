"""Compiled loops over a CSR block with sorted indices and no duplicates."""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.jit import kernel
from sketchla.kernels.simd import prefetch, prefetch_bytes

#: The starts, the columns and the values.
Csr = tuple[Array, Array, Array]

# An unsigned index spares Numba's test for a negative one, which costs a third of these loops.
_at = np.uint64
_LONG_ROW = _at(32)


@kernel
def row_squares(starts: Array, data: Array, out: Array) -> None:
    """out[i] = ‖row i‖²."""
    for i in range(out.size):
        squares = 0.0
        for p in range(_at(starts[i]), _at(starts[i + 1])):
            re, im = np.float64(data[p].real), np.float64(data[p].imag)
            squares += re * re + im * im
        out[i] = squares


@kernel
def column_squares(columns: Array, data: Array, out: Array) -> None:
    """out[j] += ‖column j‖²."""
    for p in range(data.size):
        re, im = np.float64(data[p].real), np.float64(data[p].imag)
        out[_at(columns[p])] += re * re + im * im


@kernel
def predecessors(starts: Array, columns: Array, highest: Array) -> None:
    """Raise highest[j] to each column that comes just before j in a row."""
    for i in range(starts.size - 1):
        for p in range(_at(starts[i] + 1), _at(starts[i + 1])):
            j = _at(columns[p])
            highest[j] = max(highest[j], columns[p - _at(1)])


@kernel
def shifted_column_sums(columns: Array, data: Array, out: Array) -> None:
    """out[j, :3] += the sum, the squares and the count of column j's entries less out[j, 3]."""
    for p in range(_at(data.size)):
        j = _at(columns[p])
        value = data[p] - out[j, 3]
        out[j, 0] += value
        out[j, 1] += value * value
        out[j, 2] += 1


@kernel
def scatter_rows(
    starts: Array, columns: Array, data: Array, targets: Array, values: Array, out: Array
) -> None:
    """out[targets[e, i]] += values[e, i]·row i, for every entry e of every row i."""
    m = targets.shape[1]
    for e in range(targets.shape[0]):
        for i in range(m):
            coming = min(i + 16, m - 1)
            for p in range(_at(starts[coming]), _at(starts[coming + 1])):
                prefetch(out, targets[e, coming], columns[p])
            target, value = _at(targets[e, i]), values[e, i]
            for p in range(_at(starts[i]), _at(starts[i + 1])):
                out[target, _at(columns[p])] += value * data[p]


@kernel
def add_outer_products(left: Csr, right: Csr, lower: bool, out: Array) -> None:
    """out += leftᵀ·right; with `lower`, both have one pattern and half is filled."""
    starts, columns, data = left
    right_starts, right_columns, right_data = right
    for i in range(starts.size - 1):
        first, end = _at(right_starts[i]), _at(right_starts[i + 1])
        for p in range(_at(starts[i]), _at(starts[i + 1])):
            row, value = _at(columns[p]), data[p] * 1.0
            for q in range(first, p + _at(1) if lower else end):
                out[row, _at(right_columns[q])] += value * right_data[q]


@kernel
def add_product(left: Csr, right: Csr, out: Array) -> None:
    """out += left·right."""
    starts, columns, data = left
    right_starts, right_columns, right_data = right
    for i in range(starts.size - 1):
        for p in range(_at(starts[i]), _at(starts[i + 1])):
            row = _at(columns[p])
            for q in range(_at(right_starts[row]), _at(right_starts[row + _at(1)])):
                out[i, _at(right_columns[q])] += data[p] * right_data[q]


@kernel
def residual(starts: Array, columns: Array, data: Array, b: Array, x: Array, sums: Array) -> float:
    """Add Aᴴr to sums[:, 0] for r = b − Ax, and any rounding to sums[:, 1]; return ‖r‖².

    An empty b or x stands for zeros.
    """
    squares = 0.0
    for i in range(starts.size - 1):
        first, end = _at(starts[i]), _at(starts[i + 1])
        r, rest = b[i] if b.size else x.dtype.type(0), first if x.size else end
        # A long row is added in fours, so that each addition need not wait for the last.
        while end - first > _LONG_ROW and rest + _at(4) <= end:
            q, s, t, u = rest, rest + _at(1), rest + _at(2), rest + _at(3)
            pair = data[q] * x[_at(columns[q])] + data[s] * x[_at(columns[s])]
            r -= pair + (data[t] * x[_at(columns[t])] + data[u] * x[_at(columns[u])])
            rest += _at(4)
        for p in range(rest, end):
            r -= data[p] * x[_at(columns[p])]
        squares += r.real * r.real + r.imag * r.imag
        if sums.shape[1] == 1:
            for p in range(first, end):
                sums[_at(columns[p]), 0] += np.conj(data[p]) * r
            continue
        for p in range(first, end):
            j = _at(columns[p])
            before, term = sums[j, 0], np.conj(data[p]) * r
            after = before + term
            sums[j, 0] = after
            sums[j, 1] += term - (after - before)
    return squares


@kernel
def weighted_normal(a: tuple[Array, Array, Array], weights: Array, pairs: Array) -> float:
    """Add AᵀWA·v to pairs[1::2], for real entries and v = pairs[::2]; return vᵀAᵀWA·v.

    Each sum shares a cache line with its entry of v, which halves the misses on wide matrices.
    """
    (starts, columns, data), squares = a, 0.0
    for i in range(weights.size):
        first, end = _at(starts[i]), _at(starts[i + 1])
        # Two sums, so that each addition need not wait for the last.
        image, other, rest = 0.0, 0.0, first
        while rest + _at(1) < end:
            image += data[rest] * pairs[_at(2) * _at(columns[rest])]
            other += data[rest + _at(1)] * pairs[_at(2) * _at(columns[rest + _at(1)])]
            rest += _at(2)
        if rest < end:
            other += data[rest] * pairs[_at(2) * _at(columns[rest])]
        image += other
        weighted = weights[i] * image
        squares += weighted * image
        for p in range(first, end):
            pairs[_at(2) * _at(columns[p]) + _at(1)] += data[p] * weighted
    return squares


@kernel
def quadratic_forms(starts: Array, columns: Array, data: Array, matrix: Array, out: Array) -> None:
    """out[i] = aᵢ·matrix·aᵢᴴ for a Hermitian matrix."""
    for i in range(out.size):
        first, end = _at(starts[i]), _at(starts[i + 1])
        form = 0.0
        for p in range(first, end):
            row = _at(columns[p])
            inner = 0.5 * matrix[row, row] * np.conj(data[p])
            for q in range(first, p):
                inner += matrix[row, _at(columns[q])] * np.conj(data[q])
            form += (data[p] * inner).real
        out[i] = 2 * form


@kernel
def transpose(a: Csr, low: int, high: int, cursors: Array, places: Array, out: Csr) -> None:
    """Write rows low to high of aᵀ. They are made len(places) at a time, which stay in cache."""
    (starts, columns, data), (out_starts, out_columns, out_data) = a, out
    m, written = len(cursors), 0
    for i in range(m):
        cursors[i] = starts[i] + np.searchsorted(columns[starts[i] : starts[i + 1]], low)
        written += cursors[i] - starts[i]
    for first in range(low, high, len(places)):
        last = min(first + len(places), high)
        for j in range(last - first):
            places[j] = 0
        for i in range(m):
            prefetch_bytes(columns, cursors[min(i + 8, m - 1)] * columns.itemsize + 64)
            p, end = _at(cursors[i]), _at(starts[i + 1])
            while p < end and columns[p] < last:
                places[_at(columns[p] - first)] += 1
                p += _at(1)
        for j in range(last - first):
            count, places[j] = places[j], written
            written += count
            out_starts[first + j + 1] = written
        for i in range(m):
            for line in range(4):
                prefetch_bytes(data, cursors[min(i + 4, m - 1)] * data.itemsize + 64 * line)
            p, end = _at(cursors[i]), _at(starts[i + 1])
            while p < end and columns[p] < last:
                row = _at(columns[p] - first)
                place = _at(places[row])
                out_columns[place], out_data[place] = i, data[p]
                places[row] += 1
                p += _at(1)
            cursors[i] = p
