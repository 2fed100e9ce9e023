"""Bounds on the rounding of a sum of terms, and the lift that keeps a Gram matrix semidefinite."""

import numpy as np

from sketchla._types import EPS, EPS32, Array, DType, is_single


def epsilon(dtype: DType) -> float:
    """Return the spacing of this type's numbers near 1."""
    return EPS32 if is_single(dtype) else EPS


def sum_rounding(count: int, dtype: DType, *, is_vector: bool = False) -> float:
    """Bound the relative rounding of a sum of equal terms, which is the worst case.

    It grows by ε/4 with each term in one of BLAS's panels, which hold under 700, and then with each
    panel. A matrix-vector product has hardly any panels.
    """
    return epsilon(dtype) * min(count / 4, 170 + count / (15 if is_vector else 4000))


def cancellation_rounding(total_size: float, dtype: DType) -> float:
    """Bound the rounding left by terms whose norms have this sum, if they cancel."""
    return 8 * epsilon(dtype) * total_size


def diagonal_lift(columns: int, count: int, summed_in: DType, returned_in: DType) -> float:
    """Return the share by which a Gram matrix's diagonal must grow to outweigh its rounding.

    With unit diagonal, an entry is off by a few ε, so repeated columns can move an eigenvalue by
    that many ε for each column. Equal terms add their own rounding, and so does the final cast.
    """
    each_column = 4 * epsilon(summed_in) + epsilon(returned_in) / 2
    return columns * each_column + sum_rounding(count, summed_in)


def lift_diagonal(gram: Array, lift: float) -> float:
    """Raise the diagonal by this share, in place, and return the norm of that change."""
    diagonal = np.array(gram.diagonal().real)
    np.fill_diagonal(gram, diagonal * (1 + lift))
    return lift * float(np.linalg.norm(diagonal.astype(float)))
