"""Compiled loops for A[:, left]ᴴ·A[:, right], where A is a CSR block.

`places[0]` and `places[1]` give each column's position in `left` and in `right`, or −1.
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.jit import kernel

# An unsigned index spares Numba's test for a negative one.
_at = np.uint64


@kernel
def add_dense(a: tuple[Array, Array, Array], places: Array, out: Array) -> None:
    """Add the product to a dense array."""
    starts, columns, data = a
    for i in range(starts.size - 1):
        first, end = _at(starts[i]), _at(starts[i + 1])
        for p in range(first, end):
            row = places[0, _at(columns[p])]
            if row < 0:
                continue
            value = np.conj(data[p]) * 1.0
            for q in range(first, end):
                column = places[1, _at(columns[q])]
                if column >= 0:
                    out[_at(row), _at(column)] += value * data[q]


@kernel
def count_terms(a: tuple[Array, Array, Array], places: Array, own: Array, ends: Array) -> int:
    """Find each row's one entry in `left`, and return the number of terms in the product.

    ends[j + 1] becomes the number of terms in the product's rows before row j.
    """
    starts, columns, _ = a
    for i in range(own.size):
        found, terms = -1, 0
        for p in range(_at(starts[i]), _at(starts[i + 1])):
            j = _at(columns[p])
            found = int(np.int64(p)) if places[0, j] >= 0 else found
            terms += places[1, j] >= 0
        own[i] = found
        if found >= 0:
            ends[_at(places[0, _at(columns[_at(found)])] + 2)] += terms
    for row in range(2, ends.size):
        ends[row] += ends[row - 1]
    return int(ends[-1])


@kernel
def sum_terms(
    a: tuple[Array, Array, Array], places: Array, own: Array, out: tuple[Array, ...], slots: Array
) -> int:
    """Sort the terms into the rows of a CSR array, add up those of one column, and count them."""
    starts, columns, data = a
    out_data, out_columns, ends = out
    for i in range(own.size):
        if own[i] < 0:
            continue
        row, value = _at(places[0, _at(columns[_at(own[i])])] + 1), np.conj(data[_at(own[i])]) * 1.0
        end = ends[row]
        for p in range(_at(starts[i]), _at(starts[i + 1])):
            column = places[1, _at(columns[p])]
            if column >= 0:
                out_columns[_at(end)], out_data[_at(end)] = column, value * data[p]
                end += 1
        ends[row] = end
    size, first = 0, 0
    for j in range(1, ends.size - 1):
        row_start, last = size, ends[j]
        for p in range(_at(first), _at(last)):
            column = out_columns[p]
            slot = slots[_at(column)]
            if slot >= row_start:
                out_data[_at(slot)] += out_data[p]
            else:
                slots[_at(column)] = size
                out_columns[_at(size)], out_data[_at(size)] = column, out_data[p]
                size += 1
        first, ends[j] = last, size
    return size
