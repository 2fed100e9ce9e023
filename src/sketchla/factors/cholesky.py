"""The Cholesky factor of a Gram matrix of unit-norm columns, with the check of its condition."""

from typing import NamedTuple

import numpy as np

from sketchla._types import Array, is_single
from sketchla.factors.preconditioner import Elimination, Triangular
from sketchla.kernels import blas


class Limits(NamedTuple):
    """What a Gram matrix resolves in one precision. Its rounding is eps times cond squared."""

    #: The condition up to which it is of use, and the one from which A must confirm that it is.
    highest_cond: float
    doubtful_cond: float
    #: A pivot below the first proposes a null vector; the last one kept must be above the second.
    null_pivot: float
    clear_pivot: float


DOUBLE_LIMITS = Limits(3e7, 2e5, 1e-11, 1e-9)
SINGLE_LIMITS = Limits(3e3, 5e2, 3e-5, 1e-3)


class Cholesky(NamedTuple):
    """A preconditioner, estimates of A's norm and condition, and any null vectors it proposes."""

    preconditioner: Triangular
    largest: float
    cond: float
    #: The null vectors in echelon form, and their rows that form the identity.
    null: tuple[Array, Array] | None = None


def scale_gram(gram: Array, scales: Array) -> Array:
    """Turn a Gram matrix, in place, into that of the columns times their scales."""
    gram *= scales[:, None]
    gram *= scales
    return gram


def _checked(
    preconditioner: Triangular, highest_cond: float, null: tuple[Array, Array] | None = None
) -> Cholesky | None:
    largest, smallest = preconditioner.extremes()
    passes = smallest * highest_cond > largest
    return Cholesky(preconditioner, largest, largest / smallest, null) if passes else None


def cholesky(
    unit: Array, highest_cond: float, elimination: Elimination | None = None, *, pivot: bool = False
) -> Cholesky | None:
    """Factor an upper Gram matrix with a unit diagonal; return None if its condition is higher.

    With `pivot`, a matrix that fails is tried again without its dependent columns.
    """
    R, failed = blas.cholesky(unit)
    if not failed:
        full = _checked(Triangular(R, R, elimination=elimination), highest_cond)
        if full or not pivot:
            return full
    limits = SINGLE_LIMITS if is_single(unit.dtype) else DOUBLE_LIMITS
    pivots = R.diagonal()[: max(failed - 1, 0)].real ** 2
    # Where the pivots fade away, pivoting would find no gap between them.
    fade = np.count_nonzero((pivots > limits.null_pivot) & (pivots < limits.clear_pivot)) > 2
    return pivoted_cholesky(unit, highest_cond, elimination) if pivot and not fade else None


def pivoted_cholesky(
    unit: Array, highest_cond: float, elimination: Elimination | None = None
) -> Cholesky | None:
    """Factor the independent columns; return None unless a clear gap parts them from the others."""
    unit, n = np.asarray(unit), len(unit)
    limits = SINGLE_LIMITS if is_single(unit.dtype) else DOUBLE_LIMITS
    upper, order, rank, _ = blas.lapack_routine("pstrf", unit.dtype)(unit, tol=limits.null_pivot)
    if unit.diagonal().real.max() <= limits.null_pivot:
        rank, order = 0, np.arange(1, n + 1)
    upper, order = np.tril(upper.T[:, :rank]).T, order.astype(np.intp) - 1
    if rank == n or (rank and upper[-1, rank - 1].real ** 2 < limits.clear_pivot):
        return None
    image, R = np.empty_like(upper), np.asfortranarray(upper[:, :rank])
    image[:, order] = upper
    null = np.empty((n, n - rank), unit.dtype)
    null[order] = np.concatenate([-blas.solve_upper(R, upper[:, rank:]), np.eye(n - rank)])
    preconditioner = Triangular(R, image, order[:rank], elimination=elimination)
    return _checked(preconditioner, highest_cond, (null, order[rank:]))
