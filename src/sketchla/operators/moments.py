"""Column means and squares in one pass, however large the columns' offsets are."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._types import Array, double
from sketchla.kernels.block import Block
from sketchla.operators.plan import product_hints
from sketchla.rows import Rows, reduce, total
from sketchla.rows.summaries import column_squares


class _Moments(NamedTuple):
    """The means of some rows are `pivot + offsets`, and `squares` are taken about them."""

    rows: int
    pivot: Array
    offsets: Array
    squares: Array


def _moments(block: Block) -> _Moments:
    (m, n), dtype = block.shape, double(block.dtype)
    if not m:
        return _Moments(0, np.zeros(n, dtype), np.zeros(n, dtype), np.zeros(n))
    # About a typical entry the sums cancel little, and those of a constant column are exactly zero.
    pivot = np.sort(block.take(np.array([0, m // 2, m - 1])).dense(dtype), axis=0)[1]
    sums, squares = block.shifted_sums(pivot)
    return _Moments(m, pivot, sums / m, np.maximum(squares - np.abs(sums) * np.abs(sums / m), 0))


def _merged(first: _Moments, second: _Moments) -> _Moments:
    """Combine two sets of rows by the formula of Chan, Golub and LeVeque."""
    if not first.rows:
        return second
    rows = first.rows + second.rows
    gap = (second.pivot - first.pivot) + (second.offsets - first.offsets)
    squares = first.squares + second.squares + np.abs(gap) ** 2 * (first.rows * second.rows / rows)
    return _Moments(rows, first.pivot, first.offsets + gap * (second.rows / rows), squares)


def column_moments(rows: Rows) -> tuple[Array, Array]:
    """Return the column means, and the squared norms of the columns less their means."""
    moments = reduce(_moments, _merged, rows, **product_hints(rows, np.empty((0, 1))))
    return moments.pivot + moments.offsets, moments.squares


def _shifted_sums(shift: Array, block: Block) -> tuple[Array, Array]:
    return block.shifted_sums(shift)


def shifted_squares(rows: Rows, shift: Array | None) -> Array:
    """Return the squared norms of the columns less the shift."""
    if shift is None:
        return column_squares(rows)
    hints = product_hints(rows, np.empty((0, 1)))
    squares: Array = total(partial(_shifted_sums, shift), rows, **hints)[1]
    return squares
