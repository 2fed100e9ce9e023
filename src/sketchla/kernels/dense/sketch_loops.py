"""Compiled loops that sketch a real dense block, or gather some of its rows."""

import math

import numpy as np

from sketchla._types import Array
from sketchla.kernels.dense.loops import pack
from sketchla.kernels.dense.tiles import _next_lines
from sketchla.kernels.fused import aligned
from sketchla.kernels.jit import kernel
from sketchla.kernels.simd import (
    LANES,
    add,
    fma,
    load,
    multiply,
    prefetch,
    prefetch_bytes,
    splat,
    store,
)

PANEL_COLUMNS = 32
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
def scatter_panels(
    a: Array, targets: Array, values: Array, rows: Array, panel: Array, ahead: Array, out: Array
) -> None:
    """As `scatter_rows`, in either order: by a few `rows`, into a cached `panel` of zeros.

    `ahead` holds the byte offsets of entries to fetch meanwhile.
    """
    (m, n), width = a.shape, panel.shape[1]
    for first in range(0, n, width):
        for start in range(0, m, len(rows)):
            part = a[start : start + len(rows), first : first + width]
            pack(part, rows)
            pace, filled = len(ahead) // (4 * len(targets)) + 1, part.shape[1]
            # Fetching in short bursts keeps the memory busy without stalling on it.
            for step in range(4 * len(targets)):
                for line in range(step * pace, min((step + 1) * pace, len(ahead))):
                    prefetch_bytes(part, ahead[_at(line)])
                e, quarter = step // 4, step % 4
                for i in range(quarter * len(part) // 4, (quarter + 1) * len(part) // 4):
                    target, w = targets[e, _at(start + i)], splat(values[e, _at(start + i)])
                    for j in range(0, PANEL_COLUMNS, LANES):
                        if j < filled:
                            v = fma(load(rows, i, j, LANES), w, load(panel, target, j, LANES))
                            store(panel, target, j, LANES, v)
        for i in range(len(out)):
            for j in range(first, min(first + width, n), LANES):
                prefetch(out, i + 8, j)
                v = add(load(out, i, j, n - j), load(panel, i, j - first, LANES))
                store(out, i, j, n - j, v)
                store(panel, i, j - first, LANES, splat(0.0))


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


def add_sketch(out: Array, a: Array, targets: Array, values: Array) -> None:
    """Do what `Block.add_sketch` does, by panels of even width."""
    panels = math.ceil(a.shape[1] / PANEL_COLUMNS)
    width = 8 * math.ceil(a.shape[1] / (8 * panels))
    rows, panel = (aligned(out.dtype, length, width) for length in (32, len(out)))
    scatter_panels(a, targets, values, rows, panel, _next_lines(a[:32, :width]), out)
