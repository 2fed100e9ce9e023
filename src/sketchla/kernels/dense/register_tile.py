"""The micro-kernel of a matrix product: a small tile of the result, summed in registers.

This is the design of Goto and van de Geijn, "Anatomy of high-performance matrix multiplication".
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sketchla.kernels.fused import LINE_BYTES
from sketchla.kernels.simd import emit_call, emit_prefetch, emit_splat, operation

#: The widest tile is this many rows of this many cache lines: 24 of AVX-512's 32 registers.
TILE_HEIGHT, MOST_LINES = 8, 3
#: The binary places of the number of prefetches in each step, which is a fraction.
_PLACES = 20

_I64 = ir.IntType(64)
_PAIRS, _HALVES = ir.VectorType(ir.IntType(32), 16), ir.VectorType(ir.IntType(16), 32)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a·b + c. An int32 lane holds two 16-bit integers, and adds both their products."""
    if a.type != _PAIRS:
        bits = 8 * LINE_BYTES // a.type.count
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
    tile, unless `right` is `padded` with entries that may be read.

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
        lanes, vectors = 8 * LINE_BYTES // left.dtype.bitwidth, len(lines)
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
        zero = ir.Constant(vector, None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(TILE_HEIGHT * vectors)]
        pace = builder.sdiv(builder.shl(offsets.nitems, _I64(_PLACES)), steps)
        with cgutils.for_range(builder, builder.extract_value(left_.shape, 0)) as loop:
            line = builder.ashr(builder.mul(builder.add(done, loop.index), pace), _I64(_PLACES))
            offset = builder.load(builder.gep(offsets.data, [below(line, offsets.nitems)]))
            emit_prefetch(builder, cgutils.pointer_add(builder, source.data, offset), 2)
            row = [builder.load(place(left_, loop.index, v), align=1) for v in range(vectors)]
            for c, column in enumerate(columns):
                entry = cgutils.pointer_add(builder, column, builder.mul(loop.index, down))
                factor = builder.load(entry)
                if right.dtype != left.dtype:
                    factor = builder.fpext(factor, vector.element)
                factor = emit_splat(builder, factor, lanes)
                for part, kept in zip(row, sums[c * vectors :], strict=False):
                    builder.store(_multiply_add(builder, part, factor, builder.load(kept)), kept)
            body = builder.block
        _forbid_unrolling(builder.module, body.terminator)
        # Adding to `out` last keeps each chain of roundings as short as one tile.
        for index, kept in enumerate(sums):
            home = place(out_, _I64(index // vectors), index % vectors)
            before = builder.select(arguments[4], builder.load(home, align=1), zero)
            plus = builder.add if vector == _PAIRS else builder.fadd
            builder.store(plus(before, builder.load(kept)), home, align=1)

    return types.none(left, right, out, lines, types.boolean, fetching, types.boolean), generate
