"""The decomposition that turns the factor for one ridge into a factor for larger ones.

Let P be a factor for the ridge λ₀, so that Pᴴ(AᴴA + λ₀I)P = I. Rotating it by its own right
singular vectors makes PᴴP = diag(s²) too, and then

    (AᴴA + λI)⁻¹ = P·diag(1/(1 + (λ − λ₀)s²))·Pᴴ.

This is the generalized SVD of A and the penalty. Unlike an eigendecomposition of AᴴA, it starts
from a factor of the unit-norm columns that has been checked against A, so it holds in any units.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.factors.factor import Factored
from sketchla.kernels import blas
from sketchla.linalg.power_iteration import estimate_norm
from sketchla.linalg.small import adjoint_product, fixed_probes, robust_svd
from sketchla.rows import blas_threads

# The reach of a ridge is √(λ − λ₀) times the largest s. Rounding changes its inverse by eps times
# that in an SVD, and by eps times the square in the quicker eigendecomposition: 1e-10 at most.
_SVD_REACH, _EIGEN_REACH = 5e5, 5e2
# From this order on, a decomposition gains more from BLAS's threads than the next pass loses.
_THREADED_FROM = 1200


class Spectrum(NamedTuple):
    """P on unit-norm columns, s in the user's units, λ₀, and the ridges that they serve."""

    vectors: Array
    values: Array
    anchor: float
    ridges: Array

    def gains(self, ridges: Array) -> Array:
        """Return the diagonal of the formula above, in a column for each ridge."""
        gains: Array = 1 / (1 + np.outer(self.values, np.sqrt(ridges - self.anchor)) ** 2)
        return gains

    def solve(self, g: Array, gains: Array) -> Array:
        """Return (AᴴA + λI)⁻¹g, with a column of gains for each column of g."""
        return blas.product(self.vectors, gains * adjoint_product(self.vectors, g))


def _rotation(user: Array, reach: float) -> tuple[Array, Array]:
    """Return the singular values and right vectors of a matrix whose norm is near 1."""
    if reach > _EIGEN_REACH:
        _, values, vh = robust_svd(user)
        return values, vh.conj().T
    gram = blas.zeros((user.shape[1],) * 2, user.dtype, "F")
    blas.add_gram(gram, user)
    squares, vectors = linalg.eigh(gram, lower=False, driver="evd", check_finite=False)
    return np.sqrt(np.maximum(squares, 0)), vectors


def decompose(factored: Factored, anchor: float, ridges: Array) -> Spectrum:
    """Decompose an accurate factor for the ridge `anchor`, for the ridges within its reach."""
    design, P, null = factored.design, factored.factor.preconditioner, factored.factor.null
    # Solving with the identity would be three times as slow as inverting a triangle.
    whole = P.times(np.eye(P.rank, dtype=design.dtype)) if P.eliminated else P.dense_part()
    vectors = np.asarray(whole)
    if null and vectors.size:
        vectors = null.remove(vectors)
    user = vectors * design.user_weights[:, None]
    if ridges[-1] == anchor or not (peak := np.abs(user).max(initial=0)):
        return Spectrum(vectors, np.zeros(P.rank), anchor, ridges)
    user /= peak
    start = fixed_probes(P.rank, 1).astype(user.dtype)
    norm = estimate_norm(lambda x: user @ x, lambda y: adjoint_product(user, y), start)
    reaches = np.sqrt(ridges - anchor) * peak * norm
    served = reaches <= _SVD_REACH
    if not (reach := reaches[served].max(initial=0)):
        return Spectrum(vectors, np.zeros(P.rank), anchor, ridges[served])
    with blas_threads(None if P.rank >= _THREADED_FROM else 1):
        values, rotation = _rotation(user, reach)
        return Spectrum(blas.product(vectors, rotation), values * peak, anchor, ridges[served])
