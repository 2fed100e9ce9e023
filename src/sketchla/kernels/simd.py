"""Vectors of eight float64 lanes for Numba kernels.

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


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, LANES), None))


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
        pointer = builder.bitcast(_address(context, builder, matrix, arguments), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))

    return types.none(matrix, types.int64, types.int64), generate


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
