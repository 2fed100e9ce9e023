"""What a method hands to the check, and when its rounding leaves it nothing to hand over."""

from dataclasses import dataclass

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import Array, DType

#: The error of a product or a Gram matrix, in ε·‖·‖₂. It is typically below 2, and this leaves room
#: for repeated rows, whose errors add up.
_NOISE_IN_EPS = 64


@dataclass(frozen=True, slots=True)
class Candidate:
    """Approximate vectors of the leading values. For an SVD they are those of the smaller side."""

    #: Estimates of the values, in order. There may be more of them than vectors.
    values: Array
    #: The wanted vectors, then those of values that the method could not tell from the last one.
    vectors: Array
    wanted: int
    #: An estimate of ‖A‖₂ that is not too high.
    norm: float
    #: Whether `values` holds all the singular values, each to ε·σ₁.
    is_complete: bool = False
    #: Whether they come from a whole float64 factorization, which leaves only rounding to check.
    is_final: bool = False


@dataclass(frozen=True, slots=True)
class TooFew:
    """The leading singular values, which leave out more than the error allows."""

    values: Array


def noise_of(dtype: DType, norm: float) -> float:
    """Return how far arithmetic in this type may move the eigenvalues of a matrix of this norm."""
    return _NOISE_IN_EPS * float(np.finfo(dtype).eps) * norm


def most_rivals(wanted: int) -> int:
    """Return how many more vectors are cheaper to check than a more precise method is to run."""
    return 8 + wanted // 8


def with_rivals(keys: Array, wanted: int, noise: float, tolerance: float) -> int:
    """Count the wanted values and those that may truly be larger, unless there are too many.

    An exact eigenvector passes the check whatever its value, so a value that noise has moved down
    would otherwise be missed. The keys descend.
    """
    if 2 * noise <= tolerance:
        return wanted
    count = int(np.count_nonzero(keys >= keys[wanted - 1] - 2 * noise))
    if count >= wanted + most_rivals(wanted):
        raise Unsuitable("the smallest values are lost in the rounding of the largest")
    return count


def tolerances_of_squares(values: Array, tolerances: Array) -> Array:
    """Return the residuals on AᴴA that give singular values these residuals on A."""
    allowed: Array = tolerances * np.maximum(values, tolerances)
    return allowed
