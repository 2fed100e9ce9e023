"""Type aliases and the precision rules that every layer shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
#: Anything that `sketchla.rows.as_rows` accepts.
MatrixLike: TypeAlias = Any
Seed: TypeAlias = (
    "int | np.integer[Any] | np.random.SeedSequence | np.random.BitGenerator"
    " | np.random.Generator | None"
)

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
EPS = 2.0**-52
EPS32 = 2.0**-23
#: Between these norms, a sum of float64 squares has neither overflowed nor underflowed.
LEAST_SAFE_NORM, MOST_SAFE_NORM = 1e-140, 1e140


def double(dtype: DType) -> DType:
    """Return float64 or complex128, whichever is of the same kind."""
    return COMPLEX128 if dtype.kind == "c" else FLOAT64


def single(dtype: DType) -> DType:
    """Return float32 or complex64, whichever is of the same kind."""
    return COMPLEX64 if dtype.kind == "c" else FLOAT32


def is_single(dtype: DType) -> bool:
    """Tell whether the type is float32 or complex64."""
    return dtype.char in "fF"


def real(dtype: DType) -> DType:
    """Return the real type of the same precision."""
    return FLOAT32 if is_single(dtype) else FLOAT64
