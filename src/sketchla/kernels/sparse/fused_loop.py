"""The loop of `kernels/fused.py` for a real CSR block.

Each entry loads one row of V and adds to one row of the sums, so the speed is that of the cache
which holds those rows. The shift is a correction of rank one.
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.fused import LINE_BYTES, Operands
from sketchla.kernels.fused_steps import Lines, carry, finish_rows
from sketchla.kernels.jit import inline, kernel, subroutine
from sketchla.kernels.simd import (
    add,
    fma,
    known_layout,
    load_lines,
    prefetch,
    prefetch_bytes,
    splat_like,
    store_lines,
)
from sketchla.kernels.sparse.loops import Csr

# An unsigned index spares Numba's test for a negative one.
_at = np.uint64
_1, _2, _3, _4 = _at(1), _at(2), _at(3), _at(4)
#: Entries by which the prefetches of A lead, and those of the rows that its entries point to.
_STREAM_AHEAD, _ROWS_AHEAD = _at(512), _at(24)
_LAST_FETCHED = int(_ROWS_AHEAD) + 4
#: Vectors of more bytes than this, with their sums, outgrow the second-level cache.
_CACHED_BYTES = 400_000
#: After one row in 64, the sums in that row's columns are compensated. Each column thus adds about
#: 64 terms plainly, however full it is. Steps of the golden ratio let no period of the rows escape.
_GOLDEN, _ONE_IN_64 = _at(0x9E3779B97F4A7C15), _at(1 << 58)


@inline
def _fetch(a: Csr, p: int, until: int, matrix: Array, lines: Lines) -> None:
    """Prefetch coming entries and, if p is before `until`, the rows that four of them point to."""
    prefetch_bytes(a[1], (p + _STREAM_AHEAD) * _at(a[1].itemsize))
    prefetch_bytes(a[2], (p + _STREAM_AHEAD) * _at(a[2].itemsize))
    if p < until:
        for q in range(4):
            for line in range(len(lines)):
                prefetch(
                    matrix, a[1][p + _ROWS_AHEAD + _at(q)], line * LINE_BYTES // matrix.itemsize
                )


@inline
def _term(a: Csr, p: int, vectors: Array, lines: Lines, total: Array) -> Array:
    added: Array = fma(splat_like(a[2][p], total), load_lines(vectors, a[1][p], 0, lines), total)
    return added


@subroutine
def _gather(
    a: Csr, start: int, stop: int, until: int, vectors: Array, lines: Lines, out: Array
) -> None:
    """out += A[start:stop]·vectors. Four sums run at once, so that none waits for its last term."""
    vectors = known_layout(vectors, len(lines) * LINE_BYTES)
    for i in range(start, stop):
        p, end = _at(a[0][_at(i)]), _at(a[0][_at(i + 1)])
        s0 = load_lines(out, i - start, 0, lines)
        s1 = s2 = s3 = splat_like(0.0, s0)
        while p + _4 <= end:
            _fetch(a, p, until, vectors, lines)
            s0, s1 = _term(a, p, vectors, lines, s0), _term(a, p + _1, vectors, lines, s1)
            s2, s3 = _term(a, p + _2, vectors, lines, s2), _term(a, p + _3, vectors, lines, s3)
            p += _4
        _fetch(a, p, until, vectors, lines)
        for _ in range(3):
            if p < end:
                s0 = _term(a, p, vectors, lines, s0)
                p += _1
        store_lines(out, i - start, 0, add(add(s0, s1), add(s2, s3)))


@inline
def _add_to(sums: Array, j: int, value: float, y: Array, lines: Lines) -> None:
    store_lines(sums, j, 0, fma(splat_like(value, y), y, load_lines(sums, j, 0, lines)))


@subroutine
def _scatter(
    a: Csr, start: int, stop: int, until: int, images: Array, lines: Lines, sums: Array
) -> None:
    """sums += A[start:stop]ᵀ·images."""
    sums = known_layout(sums, len(lines) * LINE_BYTES)
    for i in range(start, stop):
        p, end = _at(a[0][_at(i)]), _at(a[0][_at(i + 1)])
        y = load_lines(images, i - start, 0, lines)
        while p + _4 <= end:
            _fetch(a, p, until, sums, lines)
            for q in range(4):
                _add_to(sums, a[1][p + _at(q)], a[2][p + _at(q)], y, lines)
            p += _4
        _fetch(a, p, until, sums, lines)
        for _ in range(3):
            if p < end:
                _add_to(sums, a[1][p], a[2][p], y, lines)
                p += _1


@kernel
def multiply(
    a: Csr,
    n: int,
    left: Array,
    offset: Array,
    given: Operands,
    lines: Lines,
    products: Array,
    images: Array,
) -> None:
    """`products` and `images` hold A·V and W·Y for a run of rows.

    For a shift left·rightᵀ, `offset` is the row −rightᵀ·V, and row n of the sums gets leftᵀ·W·Y.
    An empty `left` stands for ones, and an empty `offset` for no shift.
    """
    m, row_bytes = len(a[0]) - 1, len(lines) * LINE_BYTES
    is_cached = n * row_bytes <= _CACHED_BYTES
    until = _at(0 if is_cached else max(0, len(a[1]) - _LAST_FETCHED))
    # Without targets the sums do not cancel, and can bear longer runs.
    chance = _ONE_IN_64 if len(given.targets) else _ONE_IN_64 // _4
    for start in range(0, m, len(images)):
        stop = min(start + len(images), m)
        if len(given.vectors):
            for i in range(start, stop if len(offset) else start):
                _add_to(
                    products,
                    i - start,
                    left[i] if len(left) else 1.0,
                    load_lines(offset, 0, 0, lines),
                    lines,
                )
            _gather(a, start, stop, until, given.vectors, lines, products)
        finish_rows(products, start, stop, given, images)
        if not len(given.sums):
            continue
        _scatter(a, start, stop, until, images, lines, given.recent)
        for i in range(start, stop):
            if len(offset):
                _add_to(
                    given.recent,
                    n,
                    left[i] if len(left) else 1.0,
                    load_lines(images, i - start, 0, lines),
                    lines,
                )
            if _at(i) * _GOLDEN < chance:
                carry(given.recent, given.sums, n, 0, lines)
                for p in range(_at(a[0][i]), _at(a[0][i + 1])):
                    carry(given.recent, given.sums, a[1][p], 0, lines)
