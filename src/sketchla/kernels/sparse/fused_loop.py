"""The loop of `kernels/fused.py` for a real CSR block.

Each entry loads one row of V and adds to one row of the sums, so the speed is that of the cache
which holds those rows. The shift is a correction of rank one.
"""

from typing import Any

import numpy as np
from numba import types

from sketchla._types import Array
from sketchla.kernels.fused import LINE_BYTES, Operands
from sketchla.kernels.fused_steps import Lines, carry, finish_rows
from sketchla.kernels.jit import inline, kernel, subroutine
from sketchla.kernels.simd import (
    add,
    emit_prefetch,
    fma,
    known_layout,
    load_lines,
    operation,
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
#: A number that is known when a loop is compiled, as the length of a tuple.
_Count = tuple[int, ...]
_NONE, _FOUR = (), (0, 0, 0, 0)
#: Sums of more bytes than this, with their vectors, outgrow the second-level cache. Loads wait for
#: no store, so the processor overlaps their misses by itself until the vectors are far larger.
_CACHED_SUMS, _NEAR_VECTORS = 400_000, 5_000_000
#: After one row in 64, the sums in that row's columns are compensated. Each column thus adds about
#: 64 terms plainly, however full it is. Steps of the golden ratio let no period of the rows escape.
_GOLDEN, _ONE_IN_64 = _at(0x9E3779B97F4A7C15), _at(1 << 58)


@operation
def _forbid_inlining(_: Any) -> Any:
    """Inside its caller, a loop would have to keep its pointers on the stack."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.none(), generate


@operation
def _prefetch_entry(_: Any, vector: Any, p: Any) -> Any:
    """Unlike `prefetch_bytes`, this lets the compiler know the size of an entry."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = context.make_array(vector)(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(first, [arguments[1]]), 3)

    return types.none(vector, types.uint64), generate


@inline
def _fetch(a: Csr, p: int, rows: _Count, matrix: Array, lines: Lines) -> None:
    """Prefetch coming entries, and the rows that so many of them point to."""
    _prefetch_entry(a[1], p + _STREAM_AHEAD)
    _prefetch_entry(a[2], p + _STREAM_AHEAD)
    for q in range(len(rows)):
        for line in range(len(lines)):
            prefetch_bytes(
                matrix, (a[1][p + _ROWS_AHEAD + _at(q)] * len(lines) + line) * LINE_BYTES
            )


@inline
def _term(a: Csr, p: int, vectors: Array, lines: Lines, total: Array) -> Array:
    added: Array = fma(splat_like(a[2][p], total), load_lines(vectors, a[1][p], 0, lines), total)
    return added


@subroutine
def _gather(
    a: Csr, start: int, stop: int, fetched: _Count, vectors: Array, lines: Lines, out: Array
) -> None:
    """out += A[start:stop]·vectors. Four sums run at once, so that none waits for its last term."""
    _forbid_inlining()
    vectors = known_layout(vectors, len(lines) * LINE_BYTES)
    for i in range(start, stop):
        p, end = _at(a[0][_at(i)]), _at(a[0][_at(i + 1)])
        s0 = load_lines(out, i - start, 0, lines)
        s1 = s2 = s3 = splat_like(0.0, s0)
        while p + _4 <= end:
            _fetch(a, p, fetched, vectors, lines)
            s0, s1 = _term(a, p, vectors, lines, s0), _term(a, p + _1, vectors, lines, s1)
            s2, s3 = _term(a, p + _2, vectors, lines, s2), _term(a, p + _3, vectors, lines, s3)
            p += _4
        _fetch(a, p, fetched, vectors, lines)
        for _ in range(3):
            if p < end:
                s0 = _term(a, p, vectors, lines, s0)
                p += _1
        store_lines(out, i - start, 0, add(add(s0, s1), add(s2, s3)))


@inline
def _added(sums: Array, j: int, value: float, y: Array, lines: Lines) -> Array:
    added: Array = fma(splat_like(value, y), y, load_lines(sums, j, 0, lines))
    return added


@inline
def _add_to(sums: Array, j: int, value: float, y: Array, lines: Lines) -> None:
    store_lines(sums, j, 0, _added(sums, j, value, y, lines))


@inline
def _add_four(a: Csr, p: int, y: Array, lines: Lines, sums: Array) -> None:
    """A row's columns differ, so all four loads may come before the stores, which is quicker."""
    j0, j1, j2, j3 = a[1][p], a[1][p + _1], a[1][p + _2], a[1][p + _3]
    s0, s1 = _added(sums, j0, a[2][p], y, lines), _added(sums, j1, a[2][p + _1], y, lines)
    s2, s3 = _added(sums, j2, a[2][p + _2], y, lines), _added(sums, j3, a[2][p + _3], y, lines)
    store_lines(sums, j0, 0, s0)
    store_lines(sums, j1, 0, s1)
    store_lines(sums, j2, 0, s2)
    store_lines(sums, j3, 0, s3)


@subroutine
def _scatter(
    a: Csr, start: int, stop: int, fetched: _Count, images: Array, lines: Lines, sums: Array
) -> None:
    """sums += A[start:stop]ᵀ·images."""
    _forbid_inlining()
    sums = known_layout(sums, len(lines) * LINE_BYTES)
    for i in range(start, stop):
        p, end = _at(a[0][_at(i)]), _at(a[0][_at(i + 1)])
        y = load_lines(images, i - start, 0, lines)
        while p + _4 <= end:
            _fetch(a, p, fetched, sums, lines)
            _add_four(a, p, y, lines, sums)
            p += _4
        _fetch(a, p, fetched, sums, lines)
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
    # Without targets the sums do not cancel, and can bear longer runs.
    chance = _ONE_IN_64 if len(given.targets) else _ONE_IN_64 // _4
    for start in range(0, m, len(images)):
        stop = min(start + len(images), m)
        may_fetch = a[0][stop] + _LAST_FETCHED <= len(a[1])
        if len(given.vectors):
            for i in range(start, stop if len(offset) else start):
                _add_to(
                    products,
                    i - start,
                    left[i] if len(left) else 1.0,
                    load_lines(offset, 0, 0, lines),
                    lines,
                )
            if may_fetch and n * row_bytes > _NEAR_VECTORS:
                _gather(a, start, stop, _FOUR, given.vectors, lines, products)
            else:
                _gather(a, start, stop, _NONE, given.vectors, lines, products)
        finish_rows(products, start, stop, given, images)
        if not len(given.sums):
            continue
        if may_fetch and n * row_bytes > _CACHED_SUMS:
            _scatter(a, start, stop, _FOUR, images, lines, given.recent)
        else:
            _scatter(a, start, stop, _NONE, images, lines, given.recent)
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
