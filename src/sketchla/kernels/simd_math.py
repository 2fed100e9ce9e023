"""Elementary functions and selection on the eight float64 lanes of `simd.py`.

The C library takes one lane at a time, which is five times slower. These are good to 2 eps.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from sketchla.kernels.jit import inline
from sketchla.kernels.simd import LANES, add, emit_call, fma, multiply, operation, splat, subtract

_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_MANTISSA_BITS, _BIAS = (ir.Constant(_INTEGERS, [bits] * LANES) for bits in (52, 1023))
# log 2 in two parts. The first has so few digits that its multiples are exact (Cody and Waite).
_LOG2_HIGH, _LOG2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
# Beyond this, exp is zero or infinite.
_EXP_RANGE = 750.0
# The series of exp r for |r| ≤ ½ log 2, and of 2·atanh(z)/z in z² for |z| ≤ 0.172, to 1e-17.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_LOG_SERIES = tuple(2 / (2 * k + 1) for k in range(10, -1, -1))


def _unary(name: str) -> Callable[..., Any]:
    def define(_: Any, a: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit_call(builder, f"llvm.{name}.v{LANES}f64", arguments[0].type, *arguments)

        return a(a), generate

    return operation(define)


absolute = _unary("fabs")
_rounded = _unary("rint")


@operation
def divide(_: Any, a: Any, b: Any) -> Any:
    """Return a/b in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fdiv(*arguments)

    return a(a, a), generate


@operation
def where_less(_: Any, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    """Return `chosen` in the lanes where a < b, and `other` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return a(a, a, a, a), generate


@inline
def maximum(a: Any, b: Any) -> Any:
    """Return the larger in each lane."""
    return where_less(a, b, b, a)


@operation
def _power_of_two(_: Any, k: Any) -> Any:
    """Return 2ᵏ for whole numbers within the range of exponents."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.add(builder.fptosi(arguments[0], _INTEGERS), _BIAS)
        return builder.bitcast(builder.shl(biased, _MANTISSA_BITS), arguments[0].type)

    return k(k), generate


@operation
def _exponent(_: Any, a: Any) -> Any:
    """Return the floor of log₂ a for positive numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.lshr(builder.bitcast(arguments[0], _INTEGERS), _MANTISSA_BITS)
        return builder.sitofp(builder.sub(biased, _BIAS), arguments[0].type)

    return a(a), generate


@inline
def _times_power_of_two(a: Any, k: Any) -> Any:
    """Scale in two halves, so that the result may overflow or underflow gradually."""
    half = _rounded(multiply(k, splat(0.5)))
    return multiply(multiply(a, _power_of_two(half)), _power_of_two(subtract(k, half)))


@inline
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    value = splat(0.0)
    for coefficient in coefficients:
        value = fma(value, x, splat(coefficient))
    return value


@inline
def exp(x: Any) -> Any:
    """Return the exponential in each lane; NaN stays NaN."""
    low, high = splat(-_EXP_RANGE), splat(_EXP_RANGE)
    x = where_less(high, x, high, maximum(x, low))
    k = _rounded(multiply(maximum(low, x), splat(1 / math.log(2))))
    rest = fma(k, splat(-_LOG2_LOW), fma(k, splat(-_LOG2_HIGH), x))
    return _times_power_of_two(_polynomial(_EXP_SERIES, rest), k)


@inline
def log(x: Any) -> Any:
    """Return the logarithm of numbers from 1e-307 to 1e308."""
    one, k = splat(1.0), _exponent(multiply(x, splat(math.sqrt(2))))
    mantissa = _times_power_of_two(x, subtract(splat(0.0), k))
    z = divide(subtract(mantissa, one), add(mantissa, one))
    rest = multiply(z, _polynomial(_LOG_SERIES, multiply(z, z)))
    return fma(k, splat(_LOG2_HIGH), fma(k, splat(_LOG2_LOW), rest))
