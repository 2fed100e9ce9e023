"""Vectors of eight float64 lanes for Numba kernels, and a product that is held in registers.

The automatic vectoriser leaves up to 31 entries of each row to scalar code, which is most of a
narrow row. A masked load handles the tail at full speed. LLVM maps the lanes to whatever
registers the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
#: A tile is this many rows of three vectors: 24 of AVX-512's 32 registers.
TILE_HEIGHT = 8
TILE_BYTES = 192

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="sketchla_lanes")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


register_model(_Lanes)(_LanesModel)
_lanes = _Lanes()


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(define)
    return operation


def _call(builder: Any, name: str, returns: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def _repeat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, lanes), None))


def _fetch(builder: Any, pointer: Any, locality: int) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(locality), _I32(1))


def _mask(builder: Any, count: Any) -> Any:
    positions = ir.Constant(ir.VectorType(_I64, LANES), list(range(LANES)))
    return builder.icmp_signed("<", positions, _repeat(builder, count))


def _address(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    """Point at entry (i, j) of a matrix whose rows are contiguous, with no bounds check."""
    matrix = context.make_array(kind)(context, builder, arguments[0])
    offset = builder.mul(arguments[1], builder.extract_value(matrix.strides, 0))
    row = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    return builder.gep(builder.bitcast(row, matrix.data.type), [arguments[2]])


def _stored(context: Any, kind: Any) -> tuple[Any, str]:
    """Return the vector type in memory, and the suffix of LLVM's intrinsics for it."""
    vector = ir.VectorType(context.get_value_type(kind.dtype), LANES)
    return vector, f"v{LANES}f{kind.dtype.bitwidth}.p0"


@_operation
def load(_: Any, matrix: Any, i: Any, j: Any, count: Any) -> Any:
    """Read matrix[i, j:j + count] as float64; the other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, suffix = _stored(context, matrix)
        pointer = builder.bitcast(
            _address(context, builder, matrix, arguments), vector.as_pointer()
        )
        operands = pointer, _I32(1), _mask(builder, arguments[3]), ir.Constant(vector, None)
        value = _call(builder, f"llvm.masked.load.{suffix}", vector, *operands)
        return value if vector == _VECTOR else builder.fpext(value, _VECTOR)

    return _lanes(matrix, types.int64, types.int64, types.int64), generate


@_operation
def store(_: Any, matrix: Any, i: Any, j: Any, count: Any, value: Any) -> Any:
    """Write the first lanes to matrix[i, j:j + count]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, suffix = _stored(context, matrix)
        pointer = builder.bitcast(
            _address(context, builder, matrix, arguments), vector.as_pointer()
        )
        lanes = arguments[4] if vector == _VECTOR else builder.fptrunc(arguments[4], vector)
        operands = lanes, pointer, _I32(1), _mask(builder, arguments[3])
        _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), *operands)

    return types.none(matrix, types.int64, types.int64, types.int64, _lanes), generate


@_operation
def prefetch(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Ask for matrix[i, j] ahead of its use. An address out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _fetch(builder, _address(context, builder, matrix, arguments), 3)

    return types.none(matrix, types.int64, types.int64), generate


@_operation
def prefetch_bytes(_: Any, matrix: Any, offset: Any) -> Any:
    """Ask for what lies this many bytes after the first entry, whatever the strides."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = context.make_array(matrix)(context, builder, arguments[0]).data
        _fetch(builder, cgutils.pointer_add(builder, first, arguments[1]), 3)

    return types.none(matrix, types.int64), generate


@_operation
def splat(_: Any, value: Any) -> Any:
    """Put one number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[0])

    return _lanes(types.float64), generate


@_operation
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f64", _VECTOR, *arguments)

    return _lanes(_lanes, _lanes, _lanes), generate


@_operation
def total(_: Any, value: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        start = ir.DoubleType()(-0.0)
        return _call(builder, name, ir.DoubleType(), start, arguments[0], fastmath=("reassoc",))

    return types.float64(_lanes), generate


def _lanewise(instruction: str) -> Callable[..., Any]:
    def define(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _lanes(_lanes, _lanes), generate

    return _operation(define)


add = _lanewise("fadd")
subtract = _lanewise("fsub")
multiply = _lanewise("fmul")


@_operation
def tile_product(
    _: Any,
    left: Any,
    right: Any,
    out: Any,
    source: Any,
    ahead: Any,
    done: Any,
    steps: Any,
    adding: Any,
) -> Any:
    """Store rightᵀ·left in a tile of `out`, or add it, for `TILE_BYTES` of each row of `left`.

    `right` has any strides and at most `TILE_HEIGHT` columns. Meanwhile the bytes at `source` plus
    the offsets `ahead` are fetched, evenly over `steps` rows of `left`, of which `done` are behind.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left_, right_, out_, source_, ahead_ = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:5], arguments, strict=False)
        )
        lanes, vectors = 512 // left.dtype.bitwidth, TILE_BYTES // 64
        vector = ir.VectorType(context.get_value_type(left.dtype), lanes)
        name = f"llvm.fmuladd.v{lanes}f{left.dtype.bitwidth}"

        def place(array: Any, row: Any, part: int) -> Any:
            offset = builder.mul(row, builder.extract_value(array.strides, 0))
            start = cgutils.pointer_add(builder, array.data, offset, vector.as_pointer())
            return builder.gep(start, [_I64(part)])

        def at_most(value: Any, count: Any) -> Any:
            return _call(builder, "llvm.smin.i64", _I64, value, builder.sub(count, _I64(1)))

        down, across = cgutils.unpack_tuple(builder, right_.strides)
        height = builder.extract_value(right_.shape, 1)
        columns = [
            cgutils.pointer_add(builder, right_.data, builder.mul(at_most(_I64(c), height), across))
            for c in range(TILE_HEIGHT)
        ]
        zero = ir.Constant(vector, None)
        homes = [place(out_, _I64(c), v) for c in range(TILE_HEIGHT) for v in range(vectors)]
        firsts = [builder.select(arguments[7], builder.load(at, align=1), zero) for at in homes]
        sums = [cgutils.alloca_once_value(builder, first) for first in firsts]
        # Offsets for each step, in fixed point.
        pace = builder.sdiv(builder.shl(ahead_.nitems, _I64(20)), arguments[6])
        with cgutils.for_range(builder, builder.extract_value(left_.shape, 0)) as loop:
            line = builder.ashr(builder.mul(builder.add(arguments[5], loop.index), pace), _I64(20))
            offset = builder.load(builder.gep(ahead_.data, [at_most(line, ahead_.nitems)]))
            _fetch(builder, cgutils.pointer_add(builder, source_.data, offset), 2)
            row = [builder.load(place(left_, loop.index, v), align=1) for v in range(vectors)]
            for c, column in enumerate(columns):
                entry = cgutils.pointer_add(builder, column, builder.mul(loop.index, down))
                factor = builder.load(entry)
                if right.dtype != left.dtype:
                    factor = builder.fpext(factor, vector.element)
                factor = _repeat(builder, factor, lanes)
                for part, kept in zip(row, sums[c * vectors :], strict=False):
                    added = _call(builder, name, vector, part, factor, builder.load(kept))
                    builder.store(added, kept)
        for kept, home in zip(sums, homes, strict=True):
            builder.store(builder.load(kept), home, align=1)

    counts = types.int64, types.int64
    return types.none(left, right, out, source, ahead, *counts, types.boolean), generate
