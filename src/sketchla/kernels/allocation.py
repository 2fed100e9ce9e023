"""New arrays that live where another one does: in the host's memory, or on its device."""

from typing import Any

import numpy as np

from sketchla._types import Array, DType


def zeros_on(home: Any, shape: int | tuple[int, ...], dtype: DType) -> Array:
    """Return zeros in C order where `home` lives. It is an array, or None for the host."""
    return np.zeros(shape, dtype, like=home)


def in_c_order(array: Array) -> Array:
    """Return an array with contiguous rows, leaving it where it lives."""
    return np.asarray(array, order="C", like=array)


def moved_to(home: Array, array: Array) -> Array:
    """Return an array in Fortran order where `home` lives."""
    return np.asarray(array, order="F", like=home)
