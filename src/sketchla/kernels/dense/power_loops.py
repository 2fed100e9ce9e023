"""The compiled loops of `kernels.power_sums`, for real blocks in either memory order."""

from typing import Any

from sketchla._types import Array
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import LANES, fma, load, multiply, prefetch, splat, store, total


@inline
def _add_powers(entries: Any, weights: Any, sums: Array, j: int, count: int) -> None:
    for power in range(3):
        entries = multiply(entries, entries)
        store(sums, power, j, count, fma(entries, weights, load(sums, power, j, count)))


@kernel
def by_rows(a: Array, per_row: Array, sums: Array) -> None:
    """sums[p, j] += Σᵢ weightᵢ·(scaleᵢ·a[i, j])^(2, 4, 8)[p], for per_row = [scales, weights]."""
    m, n = a.shape
    whole = n - n % LANES
    for i in range(m):
        scale, weight = splat(per_row[0, i]), splat(per_row[1, i])
        for j in range(0, whole, LANES):
            prefetch(a, i, j + 512)
            _add_powers(multiply(load(a, i, j, LANES), scale), weight, sums, j, LANES)
        _add_powers(multiply(load(a, i, whole, n - whole), scale), weight, sums, whole, LANES)


@kernel
def by_columns(at: Array, per_row: Array, sums: Array) -> None:
    """The same for the transpose of a."""
    n, m = at.shape
    for j in range(n):
        second = fourth = eighth = splat(0.0)
        for i in range(0, m, LANES):
            count = min(LANES, m - i)
            weights = load(per_row, 1, i, count)
            entries = multiply(load(at, j, i, count), load(per_row, 0, i, count))
            entries = multiply(entries, entries)
            second = fma(entries, weights, second)
            entries = multiply(entries, entries)
            fourth = fma(entries, weights, fourth)
            eighth = fma(multiply(entries, entries), weights, eighth)
        sums[0, j], sums[1, j], sums[2, j] = total(second), total(fourth), total(eighth)
