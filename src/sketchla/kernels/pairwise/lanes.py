"""The functions of float64 vectors that kernel matrices need, beyond those of `simd`."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from sketchla.kernels.pairwise.formula import UNDERFLOW
from sketchla.kernels.simd import emit_call, operation

#: Adding this rounds a number to an integer, which then stands in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
#: ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.42860682030941723212e-6
#: Taylor's series to this degree is within one rounding of exp on ±(ln 2)/2.
_DEGREE = 12
_MANTISSA_BITS = 52


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    return emit_call(builder, f"llvm.{name}.v{kind.count}f64", kind, *vectors)


def _unary(emit: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def define(_: Any, a: Any) -> Any:
        return a(a), lambda context, builder, signature, arguments: emit(builder, arguments[0])

    return operation(define)


def _emit_capped(builder: Any, t: Any) -> Any:
    limit = _constant(t, UNDERFLOW)
    return builder.select(builder.fcmp_ordered(">", t, limit), limit, t)


def _emit_decay(builder: Any, t: Any) -> Any:
    """Write exp(−t) as 2ⁿ·exp(−r) for a small r (Cody and Waite), and sum the series."""

    def fma(a: Any, b: Any, c: Any) -> Any:
        operands = (_constant(t, v) if isinstance(v, float) else v for v in (a, b, c))
        return _intrinsic(builder, "fmuladd", *operands)

    rounded = fma(t, -1 / math.log(2), _ROUNDER)
    n = builder.fsub(rounded, _constant(t, _ROUNDER))
    r = fma(n, _LN2_LOW, fma(n, _LN2_HIGH, t))
    series: Any = (-1) ** _DEGREE / math.factorial(_DEGREE)
    for degree in reversed(range(_DEGREE)):
        series = fma(series, r, (-1) ** degree / math.factorial(degree))
    integers = ir.VectorType(ir.IntType(64), t.type.count)
    bits = builder.bitcast(rounded, integers)
    exponent = builder.shl(bits, _constant(bits, _MANTISSA_BITS))
    value = builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), t.type)
    vanishes = builder.fcmp_ordered(">=", t, _constant(t, UNDERFLOW))
    return builder.select(vanishes, _constant(t, 0.0), value)


#: exp(−t) for t ≥ 0, and zero from `UNDERFLOW` on.
decay = _unary(_emit_decay)
#: min(t, UNDERFLOW).
capped = _unary(_emit_capped)
absolute = _unary(lambda builder, a: _intrinsic(builder, "fabs", a))
square_root = _unary(lambda builder, a: _intrinsic(builder, "sqrt", a))


@operation
def quotient(_: Any, a: Any, b: Any) -> Any:
    """Return a/b, or zero where b is zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = _constant(arguments[1], 0.0)
        is_zero = builder.fcmp_ordered("==", arguments[1], zero)
        return builder.select(is_zero, zero, builder.fdiv(*arguments))

    return a(a, a), generate
