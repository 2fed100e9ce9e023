"""Operations on matrices that are small enough to hold whole, such as a factor."""

import functools

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.kernels import blas, hashing
from sketchla.kernels.allocation import zeros_on
from sketchla.kernels.dense.block import as_block


def safe_norms(columns: Array) -> Array:
    """Return the norm of each column of a small matrix, at any scale."""
    if columns.size > 500:
        return np.asarray(as_block(columns.T).row_norms())
    norms: Array = np.hypot.reduce(np.abs(columns), axis=0, initial=0)
    return norms


def adjoint_product(a: Array, b: Array) -> Array:
    """Return aᴴb without copying a."""
    return blas.product(a.T, b.conj()).conj()


def projected_off(basis: Array, x: Array) -> Array:
    """Return x less its part along orthonormal columns, of which there may be none."""
    return x - blas.product(basis, adjoint_product(basis, x)) if basis.size else x


def singular_values(a: Array) -> Array:
    """Return the singular values, largest first."""
    _, values, _, failed = blas.lapack_routine("gesdd", a.dtype)(a, 0)
    return np.linalg.svd(a, compute_uv=False) if failed else values


def robust_svd(a: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD, by the slower driver where the fast one does not converge."""
    if 0 < a.size < 1 << 12:  # SciPy's checks would take longer than the SVD
        u, values, vh, failed = blas.lapack_routine("gesdd", a.dtype)(a, 1, 0)
        if not failed:
            return u, values, vh
    try:
        u, values, vh = linalg.svd(a, full_matrices=False, check_finite=False)
    except linalg.LinAlgError:
        u, values, vh = linalg.svd(a, full_matrices=False, lapack_driver="gesvd")
    return u, values, vh


@functools.lru_cache(64)
def _few_probes(n: int, k: int) -> Array:
    return hashing.gaussian_entries(0, 0, k, n)


def fixed_probes(n: int, k: int) -> Array:
    """Return n×k Gaussian entries that are the same in every call."""
    return _few_probes(n, k).copy("K") if n * k < 2000 else _few_probes.__wrapped__(n, k)


def orthonormal(columns: Array) -> Array:
    """Return the Q of the thin QR of independent columns."""
    work, name = 64 * columns.shape[1], "ungqr" if columns.dtype.kind == "c" else "orgqr"
    reflectors, scales = blas.lapack_routine("geqrf", columns.dtype)(columns, work)[:2]
    q: Array = blas.lapack_routine(name, columns.dtype)(reflectors, scales, work, True)[0]
    return q


def with_diagonal_below(triangle: Array, diagonal: Array | float) -> Array:
    """Return the first rows of the R of [triangle; diag(diagonal)]."""
    below = zeros_on(triangle, triangle.shape[::-1], triangle.dtype).T
    np.fill_diagonal(below, diagonal)
    return blas.merge_triangles(triangle.copy(order="F"), below)
