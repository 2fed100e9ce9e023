"""From the types in which entries are stored to those in which they are used, and what is lost."""

import copy
import functools
import numbers
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import COMPLEX64, COMPLEX128, EPS, FLOAT32, FLOAT64, Array, DType

#: float64 holds every integer up to this size.
EXACT_INTEGERS = 2.0**53
#: Without these bits, a 64-bit integer fits in float64's 53.
_LOW_BITS = (1 << 11) - 1


def not_numbers(name: str, held: object, column: object = None) -> TypeError:
    """Build the error for text, dates and the like."""
    if column is None:
        return TypeError(f"{name} must hold numbers, not {held}; convert or encode it first")
    return TypeError(
        f"{name} must hold numbers, and its column {column!r} holds {held}; "
        "convert, encode or drop it first"
    )


def working_dtype(dtype: DType, name: str) -> DType:
    """Return the native floating type in which entries of this type are used."""
    if dtype.kind == "c":
        return COMPLEX64 if dtype.itemsize == 8 else COMPLEX128
    if dtype.kind not in "fiub":
        raise not_numbers(name, dtype)
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize <= 4 else FLOAT64


@functools.cache
def stored_rounding(dtype: DType) -> float:
    """Return the relative rounding of entries of this type once they are read."""
    return max(float(np.finfo(dtype).eps), EPS) if dtype.kind in "fc" else EPS


def is_wide_integer(dtype: DType) -> bool:
    """Tell whether the type has integers that float64 must round."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def cast_remainders(values: Any) -> Any:
    """Return x − float64(x), exactly, for the 64-bit integers in an array or a tensor."""
    if sparse.issparse(values):
        matrix = copy.copy(values)
        matrix.data = cast_remainders(values.data)
        return matrix
    low = values & _LOW_BITS
    parts = values ^ low, values, low
    high, rounded, low = (x.astype(FLOAT64) if hasattr(x, "astype") else x.double() for x in parts)
    return high - rounded + low


def numbers_in(objects: Array, name: str, column: object = None) -> Array:
    """Return an array of Python objects as floating point, with NaN for missing values."""
    kinds = set(map(type, objects.flat))
    missing = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    for kind in kinds - missing:
        if not issubclass(kind, numbers.Number | np.bool_) or issubclass(kind, np.timedelta64):
            raise not_numbers(name, kind.__name__, column)
    if missing:
        filled = [np.nan if type(value) in missing else value for value in objects.flat]
        objects = np.array(filled, object).reshape(objects.shape)
    is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in kinds)
    try:
        return objects.astype(complex if is_complex else float)
    except OverflowError as error:
        raise ValueError(f"{name} has an integer beyond float64's range; rescale it") from error


def dropped_from(stored: Array, rounded: Array) -> Array | None:
    """Return what rounding took from the stored integers, or None if none is large enough."""
    if not (stored.dtype.kind == "O" or is_wide_integer(stored.dtype)):
        return None
    large = np.abs(rounded) >= EXACT_INTEGERS
    if not large.any():
        return None
    dropped = np.zeros(stored.shape)
    if stored.dtype.kind != "O":
        dropped[large] = cast_remainders(stored[large])
        return dropped
    large[large] = [isinstance(value, numbers.Integral) for value in stored[large]]
    dropped[large] = [int(value) - int(float(value)) for value in stored[large]]
    return dropped if large.any() else None
