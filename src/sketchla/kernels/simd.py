"""Explicit SIMD vectors for Numba kernels.

The automatic vectoriser leaves up to 31 entries of each row to scalar code, which is most of a
narrow row. A masked load handles the tail at full speed. LLVM maps the lanes to whatever
registers the processor has.

`load` and `store` move eight lanes of float64, whatever the matrix holds. `load_lines` and
`store_lines` move whole cache lines in the matrix's own type, so float32 gets twice the lanes.
Their `lines` is a tuple, since Numba knows a tuple's length when it compiles; its items are unused.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from sketchla.kernels.fused import LINE_BYTES
from sketchla.kernels.jit import has_feature

LANES = 8
#: The size of a register with AVX-512, or else with AVX2.
REGISTER_BYTES = LINE_BYTES if has_feature("avx512f") else LINE_BYTES // 2

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, number: Any, count: int) -> None:
        self.number, self.count = number, count
        super().__init__(name=f"sketchla_{count}_lanes_of_{number}")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        number = manager.lookup(kind.number).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.count))


register_model(_Lanes)(_LanesModel)
_lanes = _Lanes(types.float64, LANES)


def operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that kernels can call from one that emits its LLVM code."""
    defined: Callable[..., Any] = intrinsic(define)
    return defined


def emit_call(builder: Any, name: str, returns: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call of one of LLVM's intrinsics."""
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def emit_splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """Emit a vector with one value in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, lanes), None))


def emit_prefetch(builder: Any, pointer: Any, locality: int) -> None:
    """Emit a prefetch: into the first cache for a locality of 3, into the second for 2."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(locality), _I32(1))


def _mask(builder: Any, count: Any) -> Any:
    positions = ir.Constant(ir.VectorType(_I64, LANES), list(range(LANES)))
    return builder.icmp_signed("<", positions, emit_splat(builder, count))


def _address(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    """Point at entry (i, j) of a matrix whose rows are contiguous, with no bounds check."""
    matrix = context.make_array(kind)(context, builder, arguments[0])
    offset = builder.mul(arguments[1], builder.extract_value(matrix.strides, 0))
    row = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    return builder.gep(builder.bitcast(row, matrix.data.type), [arguments[2]])


def _stored(context: Any, kind: Any) -> tuple[Any, str]:
    """Return the vector type in memory, and the suffix of LLVM's intrinsics for it."""
    vector = ir.VectorType(context.get_value_type(kind.dtype), LANES)
    return vector, f"v{LANES}{kind.dtype.name[0]}{kind.dtype.bitwidth}.p0"


def _emit_load(context: Any, builder: Any, kind: Any, place: Any, mask: Any) -> Any:
    vector, suffix = _stored(context, kind)
    pointer = builder.bitcast(_address(context, builder, kind, place), vector.as_pointer())
    operands = pointer, _I32(1), mask, ir.Constant(vector, None)
    value = emit_call(builder, f"llvm.masked.load.{suffix}", vector, *operands)
    if kind.dtype == types.int32:
        return builder.sitofp(value, _VECTOR)
    return value if vector == _VECTOR else builder.fpext(value, _VECTOR)


@operation
def load(_: Any, matrix: Any, i: Any, j: Any, count: Any) -> Any:
    """Read matrix[i, j:j + count] as float64; the other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_load(context, builder, matrix, arguments, _mask(builder, arguments[3]))

    return _lanes(matrix, types.int64, types.int64, types.int64), generate


@operation
def load_transposed(_: Any, matrix: Any, i: Any, j: Any, rows: Any, count: Any) -> Any:
    """Read the eight columns of matrix[i:i + rows, j:j + count]; the other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (source, top, left, height, width), vectors = arguments, []
        for r in map(_I64, range(LANES)):
            # Even with every lane masked, a load from outside the matrix can take 50 ns.
            present = builder.icmp_signed("<", r, height)
            place = source, builder.select(present, builder.add(top, r), _I64(0)), left
            mask = _mask(builder, builder.select(present, width, _I64(0)))
            vectors.append(_emit_load(context, builder, matrix, place, mask))
        # Each round exchanges the off-diagonal squares of twice the size of the round before.
        for size in 1, 2, 4:
            kept = [k + (LANES - size) * bool(k & size) for k in range(LANES)]
            orders = [ir.VectorType(_I32, LANES)([k + by for k in kept]) for by in (0, size)]
            vectors = [
                builder.shuffle_vector(
                    vectors[r & ~size], vectors[r | size], orders[bool(r & size)]
                )
                for r in range(LANES)
            ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_lanes, LANES)(matrix, *[types.int64] * 4), generate


@operation
def store(_: Any, matrix: Any, i: Any, j: Any, count: Any, value: Any) -> Any:
    """Write the first lanes to matrix[i, j:j + count]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, suffix = _stored(context, matrix)
        pointer = builder.bitcast(
            _address(context, builder, matrix, arguments), vector.as_pointer()
        )
        lanes = arguments[4] if vector == _VECTOR else builder.fptrunc(arguments[4], vector)
        operands = lanes, pointer, _I32(1), _mask(builder, arguments[3])
        if REGISTER_BYTES == LINE_BYTES:
            emit_call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), *operands)
            return
        # Without AVX-512 a masked store can take many times as long as a plain one.
        with builder.if_else(builder.icmp_signed(">=", arguments[3], _I64(LANES))) as (whole, part):
            with whole:
                builder.store(lanes, pointer, align=1)
            with part:
                emit_call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), *operands)

    return types.none(matrix, types.int64, types.int64, types.int64, _lanes), generate


@operation
def load_lines(_: Any, matrix: Any, i: Any, j: Any, lines: Any) -> Any:
    """Read len(lines) cache lines' worth of entries from matrix[i, j] on."""
    lanes = _Lanes(matrix.dtype, len(lines) * 8 * LINE_BYTES // matrix.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _address(context, builder, matrix, arguments)
        vector = context.get_value_type(lanes)
        return builder.load(builder.bitcast(first, vector.as_pointer()), align=1)

    return lanes(matrix, types.int64, types.int64, lines), generate


@operation
def store_lines(_: Any, matrix: Any, i: Any, j: Any, value: Any) -> Any:
    """Write what `load_lines` reads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first, lanes = _address(context, builder, matrix, arguments), arguments[3]
        builder.store(lanes, builder.bitcast(first, lanes.type.as_pointer()), align=1)

    return types.none(matrix, types.int64, types.int64, value), generate


@operation
def known_layout(_: Any, matrix: Any, row_bytes: Any) -> Any:
    """Return a matrix with contiguous rows as it is, having told the compiler its strides.

    A constant `row_bytes` then folds into addresses, which saves instructions and registers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        array.strides = cgutils.pack_array(
            builder, [arguments[1], _I64(matrix.dtype.bitwidth // 8)]
        )
        return array._getvalue()

    return matrix(matrix, types.int64), generate


@operation
def prefetch(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Ask for matrix[i, j] ahead of its use. An address out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, _address(context, builder, matrix, arguments), 3)

    return types.none(matrix, types.int64, types.int64), generate


def _byte_prefetch(locality: int) -> Callable[..., Any]:
    def define(_: Any, matrix: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            first = context.make_array(matrix)(context, builder, arguments[0]).data
            emit_prefetch(builder, cgutils.pointer_add(builder, first, arguments[1]), locality)

        return types.none(matrix, types.int64), generate

    return operation(define)


#: Ask for what lies this many bytes after a matrix's first entry, whatever the strides. The second
#: is for what is needed much later, and fills only the second-level cache.
prefetch_bytes, prefetch_far = _byte_prefetch(3), _byte_prefetch(2)


@operation
def first_byte(_: Any, matrix: Any) -> Any:
    """Return a vector that starts where a matrix does, and has one type for all matrices."""
    kind = types.Array(types.uint8, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(matrix)(context, builder, arguments[0]).data
        vector = context.make_array(kind)(context, builder)
        vector.data = builder.bitcast(first, vector.data.type)
        return vector._getvalue()

    return kind(matrix), generate


@operation
def splat(_: Any, value: Any) -> Any:
    """Put one number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_splat(builder, arguments[0])

    return _lanes(types.float64), generate


@operation
def splat_like(_: Any, value: Any, like: Any) -> Any:
    """Put one number in every lane of a vector that has the type of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_splat(builder, arguments[0], like.count)

    return like(like.number, like), generate


@operation
def lane(_: Any, value: Any, index: Any) -> Any:
    """Put one lane of a vector in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_splat(builder, builder.extract_element(*arguments))

    return _lanes(_lanes, types.int64), generate


@operation
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fmuladd.v{a.count}f{a.number.bitwidth}"
        return emit_call(builder, name, arguments[0].type, *arguments)

    return a(a, a, a), generate


@operation
def rounded_pairs(_: Any, low: Any, high: Any) -> Any:
    """Round two vectors of float32 to 16-bit integers, and join each lane's two in an int32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(_I32, low.count)
        # Adding 1.5·2²³ leaves the nearest integer in the last bits of a float32.
        added = arguments[0].type([1.5 * 2**23] * low.count)
        first, second = (builder.bitcast(builder.fadd(v, added), integers) for v in arguments)
        first = builder.and_(first, integers([0xFFFF] * low.count))
        return builder.or_(first, builder.shl(second, integers([16] * low.count)))

    return _Lanes(types.int32, low.count)(low, low), generate


@operation
def total(_: Any, value: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        start = ir.DoubleType()(-0.0)
        return emit_call(builder, name, ir.DoubleType(), start, arguments[0], fastmath=("reassoc",))

    return types.float64(_lanes), generate


def _lanewise(instruction: str) -> Callable[..., Any]:
    def define(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return a(a, a), generate

    return operation(define)


add = _lanewise("fadd")
subtract = _lanewise("fsub")
multiply = _lanewise("fmul")
