"""Compiled loops that sketch a real dense block, or gather some of its rows."""

from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.kernels.dense.loops import pack
from sketchla.kernels.fused import aligned
from sketchla.kernels.jit import inline, kernel
from sketchla.kernels.simd import LANES, add, fma, load, multiply, prefetch, splat, store

#: A row of a panel is summed in eight registers.
_PANEL_COLUMNS = 8 * LANES
#: A run of rows should add about this many to each row of a sketch, to repay fetching that row.
_ADDITIONS = 16
#: The least and the most rows in a run. A panel of the most takes 6 MB of the third-level cache.
_RUN_ROWS = 2048, 12_288
#: How far prefetches lead: in rows or cache lines of a panel, and in rows of a sketch.
_AHEAD, _SUMS_AHEAD = 16, 4
# An unsigned index spares Numba's test for a negative one.
_at = np.uint64


@kernel
def scatter_rows(a: Array, targets: Array, values: Array, out: Array) -> None:
    """out[targets[e, i]] += values[e, i]·a[i], for every entry e of every row i."""
    m, n = a.shape
    whole = n - n % LANES
    rest = n - whole
    ahead = 2 + 512 // max(n, 1)
    for i in range(m):
        for j in range(0, n, LANES):
            prefetch(a, i + ahead, j)
        for e in range(targets.shape[0]):
            target, w = targets[e, i], splat(values[e, i])
            coming = targets[e, min(i + 2, m - 1)]
            for j in range(0, whole, LANES):
                prefetch(out, coming, j)
                v = fma(load(a, i, j, LANES), w, load(out, target, j, LANES))
                store(out, target, j, LANES, v)
            if rest:
                prefetch(out, coming, whole)
                v = fma(load(a, i, whole, rest), w, load(out, target, whole, rest))
                store(out, target, whole, rest, v)


@kernel
def _scatter_packed(a: Array, targets: Array, values: Array, rows: Array, out: Array) -> None:
    for start in range(0, len(a), len(rows)):
        pack(a[start : start + len(rows)], rows)
        for j in range(0, a.shape[1], LANES):
            for e in range(len(targets)):
                for i in range(start, min(start + len(rows), len(a))):
                    target, w = targets[e, _at(i)], splat(values[e, _at(i)])
                    v = fma(load(rows, i - start, j, LANES), w, load(out, target, j, LANES))
                    store(out, target, j, LANES, v)


def scatter_padded(a: Array, targets: Array, values: Array, out: Array) -> None:
    """Do the same for a narrow block of either order, in rows that are padded to whole vectors."""
    n = a.shape[1]
    rows, sums = (aligned(out.dtype, length, n + -n % LANES) for length in (256, len(out)))
    _scatter_packed(a, targets, values, rows, sums)
    out += sums[:, :n]


@inline
def _sort_by_target(
    targets: Array, values: Array, ends: Array, sources: Array, weights: Array
) -> None:
    """List the columns and values of a sketch's entries by rows; row t's end at ends[t]."""
    ends[:] = 0
    for e in range(targets.shape[0]):
        for i in range(targets.shape[1]):
            ends[_at(targets[e, i])] += 1
    before = 0
    for t in range(len(ends)):
        ends[t], before = before, before + ends[t]
    for i in range(targets.shape[1]):
        for e in range(targets.shape[0]):
            target = _at(targets[e, i])
            sources[_at(ends[target])], weights[_at(ends[target])] = i, values[e, i]
            ends[target] += 1


@inline
def _added(before: Any, panel: Array, i: int, coming: int, vector: int, weight: Any) -> Any:
    """Add one weighted vector of the panel's row i, if the panel is so wide."""
    if vector * LANES >= panel.shape[1]:
        return before
    prefetch(panel, coming, vector * LANES)
    return fma(load(panel, i, vector * LANES, LANES), weight, before)


@inline
def _add_sums(panel: Array, ends: Array, sources: Array, weights: Array, out: Array) -> None:
    """Multiply the sorted sketch by a panel. Each row of `out` is read and written only once."""
    n, start = out.shape[1], 0
    for t in range(len(out)):
        for j in range(0, n + LANES, LANES):
            prefetch(out, t + _SUMS_AHEAD, j)
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
        for entry in range(start, ends[t]):
            i, coming = sources[_at(entry)], sources[_at(entry + _AHEAD)]
            w = splat(weights[_at(entry)])
            s0, s1 = _added(s0, panel, i, coming, 0, w), _added(s1, panel, i, coming, 1, w)
            s2, s3 = _added(s2, panel, i, coming, 2, w), _added(s3, panel, i, coming, 3, w)
            s4, s5 = _added(s4, panel, i, coming, 4, w), _added(s5, panel, i, coming, 5, w)
            s6, s7 = _added(s6, panel, i, coming, 6, w), _added(s7, panel, i, coming, 7, w)
        start, sums = ends[t], (s0, s1, s2, s3, s4, s5, s6, s7)
        for vector in range(len(sums)):
            j = vector * LANES
            if j < n:
                store(out, t, j, n - j, add(load(out, t, j, n - j), sums[vector]))


@inline
def _pack_ahead(a: Array, panel: Array) -> None:
    """Pack a panel, whose pieces are too short for the processor to fetch them unasked."""
    m, n = a.shape
    if a.strides[1] == a.itemsize:
        for i in range(m):
            for j in range(0, n + LANES, LANES):
                prefetch(a, i + _AHEAD, min(j, n - 1))
            pack(a[i : i + 1], panel[i:])
        return
    for j in range(0, n, LANES):
        for i in range(0, m, LANES):
            later = i + _AHEAD * LANES
            for column in range(j, j + LANES):
                prefetch(a.T, column + LANES * (later >= m), later - m * (later >= m))
            pack(a[i : i + LANES, j : j + LANES], panel[i:, j:])


@kernel
def _sum_panels(
    a: Array,
    targets: Array,
    values: Array,
    panel: Array,
    ends: Array,
    sources: Array,
    weights: Array,
    out: Array,
) -> None:
    rows, width = panel.shape
    for start in range(0, len(a), rows):
        run = slice(start, start + rows)
        _sort_by_target(targets[:, run], values[:, run], ends, sources, weights)
        for j in range(0, a.shape[1], width):
            _pack_ahead(a[run, j : j + width], panel)
            _add_sums(panel, ends, sources, weights, out[:, j : j + width])


def _even_share(length: int, most: int) -> int:
    """Return the size of the fewest equal parts that are no larger than `most`."""
    return -(-length // -(-length // most))


def additions_in_run(m: int, nnz: int, d: int) -> float:
    """Return how many rows of a block `sum_by_targets` would add to each of d rows at a time."""
    return min(m, _RUN_ROWS[1]) * nnz / d


def sum_by_targets(a: Array, targets: Array, values: Array, out: Array) -> None:
    """Do what `scatter_rows` does, in either order, by adding up each row of `out` in registers.

    That only reads the cached rows of a, where scattering must read and write a row of `out`.
    """
    nnz, (least, most) = len(targets), _RUN_ROWS
    rows = _even_share(len(a), min(max(_ADDITIONS * len(out) // nnz, least), most))
    width = _even_share(a.shape[1], _PANEL_COLUMNS)
    panel, ends = aligned(a.dtype, rows, width + -width % LANES), np.empty(len(out), np.int64)
    sources, weights = np.zeros(rows * nnz + _AHEAD, np.uint32), np.empty(rows * nnz)
    _sum_panels(a, targets, values, panel, ends, sources, weights, out)


@kernel
def gather_rows(a: Array, rows: Array, factors: Array, out: Array) -> None:
    """out[i] = factors[i]·a[rows[i]], in out's type."""
    n = a.shape[1]
    whole = n - n % LANES
    ahead = 1 + 512 // max(n, 1)
    for i in range(rows.size):
        row, coming, w = rows[i], rows[min(i + ahead, rows.size - 1)], splat(factors[i])
        for j in range(0, whole, LANES):
            prefetch(a, coming, j)
            store(out, i, j, LANES, multiply(load(a, row, j, LANES), w))
        prefetch(a, coming, whole)
        store(out, i, whole, n - whole, multiply(load(a, row, whole, n - whole), w))


@kernel
def gather_columns(at: Array, rows: Array, factors: Array, out: Array) -> None:
    """out[:, i] = factors[i]·at[:, rows[i]], in out's type."""
    n = at.shape[0]
    for j in range(0, n - n % 4, 4):
        for i in range(rows.size):
            row, coming = _at(rows[i]), rows[_at(min(i + 32, rows.size - 1))]
            for k in range(4):
                prefetch(at, j + k, coming)
                out[j + k, i] = factors[i] * at[j + k, row]
    for j in range(n - n % 4, n):
        for i in range(rows.size):
            out[j, i] = factors[i] * at[j, rows[i]]
