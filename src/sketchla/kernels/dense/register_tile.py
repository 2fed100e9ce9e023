"""The micro-kernel of a matrix product: a small tile of the result, summed in registers.

This is the design of Goto and van de Geijn, "Anatomy of high-performance matrix multiplication".
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sketchla.kernels.fused import LINE_BYTES
from sketchla.kernels.simd import REGISTER_BYTES, emit_call, emit_prefetch, emit_splat, operation

#: The widest tile is this many rows of this many cache lines: 24 of AVX-512's 32 registers.
TILE_HEIGHT, MOST_LINES = 8, 3
#: The binary places of the number of prefetches in each step, which is a fraction.
_PLACES = 20

_I64 = ir.IntType(64)
_PAIRS, _HALVES = ir.VectorType(ir.IntType(32), 16), ir.VectorType(ir.IntType(16), 32)


def _parts(lines: int) -> list[tuple[range, range]]:
    """Cut a tile into parts that fit the registers: some rows, and some vectors of each.

    AVX-512 holds the whole. AVX2 has 16 registers of half the size, and holds a quarter.
    """
    if REGISTER_BYTES == LINE_BYTES:
        return [(range(TILE_HEIGHT), range(lines))]
    height, width = TILE_HEIGHT // 2, max(lines, 2)
    corners = itertools.product((0, height), range(0, 2 * lines, width))
    return [(range(top, top + height), range(left, left + width)) for top, left in corners]


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a·b + c. An int32 lane holds two 16-bit integers, and adds both their products."""
    if a.type != _PAIRS:
        bits = 8 * REGISTER_BYTES // a.type.count
        return emit_call(builder, f"llvm.fmuladd.v{a.type.count}f{bits}", a.type, a, b, c)
    halves = builder.bitcast(a, _HALVES), builder.bitcast(b, _HALVES)
    return builder.add(c, emit_call(builder, "llvm.x86.avx512.pmaddw.d.512", _PAIRS, *halves))


def _forbid_unrolling(module: Any, back_branch: Any) -> None:
    """LLVM would interleave two steps and run out of registers, which is three times as slow."""
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    # A loop's metadata must start with a reference to itself.
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, option
    back_branch.set_metadata("llvm.loop", loop)


@operation
def tile_product(
    _: Any, left: Any, right: Any, out: Any, lines: Any, adding: Any, fetching: Any, padded: Any
) -> Any:
    """Store rightᵀ·left in a tile of `out`, or add it, for len(lines) cache lines of each row.

    `right` has any strides and at most `TILE_HEIGHT` columns; the last is repeated to fill the
    tile, unless `right` is `padded` with entries that may be read. Nothing is stored until all has
    been read, so `out` may overlap the operands.

    `fetching` is (source, offsets, done, steps): the bytes at these offsets from `source` are
    prefetched evenly over `steps` rows of `left`, of which earlier calls have `done` some.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *prefetched, done, steps = cgutils.unpack_tuple(builder, arguments[5])
        left_, right_, out_, source, offsets = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(
                (left, right, out, *fetching.types[:2]), (*arguments[:3], *prefetched), strict=True
            )
        )
        lanes = 8 * REGISTER_BYTES // left.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(left.dtype), lanes)

        def place(array: Any, row: Any, part: int) -> Any:
            offset = builder.mul(row, builder.extract_value(array.strides, 0))
            start = cgutils.pointer_add(builder, array.data, offset, vector.as_pointer())
            return builder.gep(start, [_I64(part)])

        def below(value: Any, count: Any) -> Any:
            return emit_call(builder, "llvm.smin.i64", _I64, value, builder.sub(count, _I64(1)))

        down, across = cgutils.unpack_tuple(builder, right_.strides)
        height = builder.select(
            arguments[6], _I64(TILE_HEIGHT), builder.extract_value(right_.shape, 1)
        )
        columns = [
            cgutils.pointer_add(builder, right_.data, builder.mul(below(_I64(c), height), across))
            for c in range(TILE_HEIGHT)
        ]
        pace = builder.sdiv(builder.shl(offsets.nitems, _I64(_PLACES)), steps)

        def fetch(step: Any) -> None:
            line = builder.ashr(builder.mul(builder.add(done, step), pace), _I64(_PLACES))
            offset = builder.load(builder.gep(offsets.data, [below(line, offsets.nitems)]))
            emit_prefetch(builder, cgutils.pointer_add(builder, source.data, offset), 2)

        zero, plus = ir.Constant(vector, None), builder.add if vector == _PAIRS else builder.fadd
        sums: dict[tuple[int, int], Any] = {}
        for part, (tile_rows, vectors) in enumerate(_parts(len(lines))):
            places = itertools.product(tile_rows, vectors)
            sums |= {own: cgutils.alloca_once_value(builder, zero) for own in places}
            with cgutils.for_range(builder, builder.extract_value(left_.shape, 0)) as loop:
                if part == 0:
                    fetch(loop.index)
                row = {v: builder.load(place(left_, loop.index, v), align=1) for v in vectors}
                for c in tile_rows:
                    entry = cgutils.pointer_add(builder, columns[c], builder.mul(loop.index, down))
                    factor = builder.load(entry)
                    if right.dtype != left.dtype:
                        factor = builder.fpext(factor, vector.element)
                    factor = emit_splat(builder, factor, lanes)
                    for v in vectors:
                        kept = sums[c, v]
                        builder.store(
                            _multiply_add(builder, row[v], factor, builder.load(kept)), kept
                        )
                body = builder.block
            _forbid_unrolling(builder.module, body.terminator)
        # Adding to `out` last keeps each chain of roundings as short as one tile.
        for (c, v), kept in sums.items():
            home = place(out_, _I64(c), v)
            before = builder.select(arguments[4], builder.load(home, align=1), zero)
            builder.store(plus(before, builder.load(kept)), home, align=1)

    return types.none(left, right, out, lines, types.boolean, fetching, types.boolean), generate
