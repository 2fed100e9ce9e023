"""The map from a key and a position to a sketch's entries.

This is a stored format: a released seed must give the same sketch for ever, so known-answer tests
pin every function here. The sparse entries come from NumPy for small input, compiled for large.
Given a block's `home`, the same arithmetic runs on its device.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from sketchla._checks import read_rng
from sketchla._types import Array, Seed
from sketchla.kernels.fallback import first_that_runs

# The increment and the multipliers of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_1, _12, _27, _30, _31, _32 = np.array([1, 12, 27, 30, 31, 32], np.uint64)


def draw_key(rng: Seed) -> int:
    """Take a key from the bit generator's raw stream, which NumPy keeps stable."""
    high, low = read_rng(rng).bit_generator.random_raw(2).tolist()
    # Two words, because some bit generators give only 32 bits in each.
    return int(((high << 32) + (high >> 32) + low) % 2**64)


def _mix(z: Array) -> Array:
    """Overwrite z with its hash."""
    z ^= z >> _30
    z *= _FIRST
    z ^= z >> _27
    z *= _SECOND
    z ^= z >> _31
    return z


def hashes(key: int, positions: Array) -> Array:
    """Return 64 random bits for each position."""
    counters = positions.astype(np.uint64)
    counters *= _STEP
    counters += np.uint64(key)
    return _mix(counters)


def random_order(key: int, items: Array) -> Array:
    """Return a shuffle of the items' positions, where they live."""
    positions, low = np.arange(len(items), like=items), (1 << len(items).bit_length()) - 1
    # Each position rides in the low bits of its hash, since sorting is faster than ranking.
    order = hashes(key, positions).view(np.int64)
    order &= ~low
    order |= positions
    order.sort()
    order &= low
    return order


def _steps(count: int) -> Array:
    return np.arange(1, count + 1, dtype=np.uint64) * _STEP


def _draw(counter: Array, size: Any) -> tuple[Array, Any]:
    """Return a place below `size` and a sign."""
    bits = _mix(counter)
    return ((bits >> _32) * size) >> _32, 1.0 - 2.0 * ((bits & _1) == _1)


def sparse_entries(
    key: int,
    start: int,
    stop: int,
    d: int,
    nnz: int,
    *,
    banded: bool,
    compiled: bool,
    home: Any = None,
) -> tuple[Array, Array]:
    """Return the rows and the values of columns start to stop, each of shape (nnz, columns).

    With `banded`, entry e falls in the e-th of nnz bands of rows. Otherwise Floyd's algorithm draws
    distinct rows: entry e is uniform below d − nnz + e + 1, and takes the top place on a repeat.
    """
    if banded:
        edges = np.arange(nnz + 1, dtype=np.uint64) * np.uint64(d) // np.uint64(nnz)
        offsets, sizes = edges[:-1], np.diff(edges)
    else:
        offsets, sizes = np.zeros(nnz, np.uint64), np.arange(d - nnz + 1, d + 1, dtype=np.uint64)
    rows = np.empty((nnz, stop - start), np.uint32, like=home)
    values, steps, size = np.empty(rows.shape, like=home), _steps(nnz), nnz**-0.5

    def by_kernel() -> None:
        _compiled_fill()(np.uint64(key), start, steps, offsets, sizes, size, banded, rows, values)

    def by_numpy() -> None:
        columns = hashes(key, np.arange(start, stop, like=home))
        places, signs = _draw(columns + steps[:, None], sizes[:, None])
        rows[:], values[:] = places + offsets[:, None], signs * size
        for e in range(1, 0 if banded else nnz):
            rows[e] = np.where((rows[:e] == rows[e]).any(axis=0), sizes[e] - _1, rows[e])

    first_that_runs(by_kernel if compiled and home is None else by_numpy, by_numpy)
    return rows, values


def _fill(
    key: np.uint64,
    start: int,
    steps: Array,
    offsets: Array,
    sizes: Array,
    size: float,
    banded: bool,
    rows: Array,
    values: Array,
) -> None:
    for first in range(0, rows.shape[1], 512):
        span = np.uint64(first), np.uint64(min(first + 512, rows.shape[1]))
        for e in range(rows.shape[0]):
            step, offset, places = steps[e], offsets[e], sizes[e]
            for i in range(span[0], span[1]):
                place, sign = _draw(_mix((np.uint64(start) + i) * _STEP + key) + step, places)  # type: ignore[arg-type]
                rows[e, i], values[e, i] = place + offset, sign * size
            top = np.uint32(places - _1)
            for earlier in range(0 if banded else e):
                for i in range(span[0], span[1]):
                    rows[e, i] = top if rows[e, i] == rows[earlier, i] else rows[e, i]


@functools.cache
def _compiled_fill() -> Callable[..., None]:
    from numba.extending import register_jitable

    from sketchla.kernels.jit import kernel

    register_jitable(_mix)
    register_jitable(_draw)
    return kernel(_fill)


def signs(key: int, count: int) -> Array:
    """Return ±1 for each of the first `count` positions."""
    drawn: Array = _draw(np.arange(count, dtype=np.uint64) * _STEP + np.uint64(key), _1)[1]
    return drawn


def gaussian_entries(key: int, start: int, stop: int, d: int, home: Any = None) -> Array:
    """Return standard normal columns start to stop, of shape (d, columns)."""
    bits = _mix(hashes(key, np.arange(start, stop, like=home))[:, None] + _steps(d))
    normal: Array = special.ndtri(((bits >> _12).view(np.int64) + 0.5) * 2.0**-52).T
    return normal
