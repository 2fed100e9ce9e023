"""The null space of a design, and its removal in the user's own units."""

from functools import partial

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.subspace.echelon import MILD_SPREAD, regrade, without_rounding
from sketchla.subspace.whitener import Whitener, adjoint_product, solve_upper


def _mend(whitener: Whitener, level: float, pivots: Array, cleaned: Array, basis: Array) -> Array:
    """Solve again, on its remaining entries, each vector that zeroing has spoilt."""
    allowed = (16 * level) ** 2 * squared_norms(basis)
    for j in np.flatnonzero(squared_norms(whitener.forward(cleaned - basis)) > allowed):
        support = np.setdiff1d(np.flatnonzero(cleaned[:, j]), pivots[j])
        vector = cleaned[:, [j]]
        if support.size:
            picks = np.zeros((len(basis), support.size), basis.dtype)
            picks[support, np.arange(support.size)] = 1
            change = whitener.forward(basis[:, [j]] - vector)
            vector[support] += linalg.lstsq(whitener.forward(picks), change, lapack_driver="gelsy")[
                0
            ]
        mended = squared_norms(whitener.forward(vector - basis[:, [j]]))[0] <= allowed[j]
        cleaned[:, j] = vector[:, 0] if mended else basis[:, j]
    return cleaned


class NullSpace:
    """Null vectors of the unit-norm columns, in echelon form.

    `weights` turns their coordinates into the user's, and is zero for an intercept. `level` is how
    far from null rounding leaves a vector of unit length.
    """

    def __init__(
        self, basis: Array, pivots: Array, weights: Array, whitener: Whitener, level: float
    ) -> None:
        sensitivity = np.sqrt(squared_norms(whitener.dense_part().T) + 1)
        noise = np.minimum(8 * level * sensitivity, 1e-3)
        basis = without_rounding(basis, pivots, noise, partial(_mend, whitener, level, pivots))
        #: The coordinates that the data does not determine.
        self.undetermined: Array = np.asarray(basis.any(axis=1))
        self.noise = noise
        involved = weights[self.undetermined]
        self._graded = not involved.max() <= MILD_SPREAD * involved.min()
        if self._graded:
            regrade(basis, pivots, weights, min(100 * level, 1e-4))
        self.basis, self._pivots, self._weights = basis, pivots, weights
        #: The same vectors in the user's units.
        self.user_basis = basis * weights[:, None] / weights[pivots]
        self._triangle = blas.triangle(np.array(self.user_basis, order="F"), len(pivots))

    def _coefficients(self, user: Array) -> Array:
        inner = solve_upper(self._triangle, adjoint_product(self.user_basis, user), adjoint=True)
        return solve_upper(self._triangle, inner)

    def remove(self, x: Array) -> Array:
        """Return the vector with the same image as x that is shortest in the user's units."""
        weights = self._weights[:, None]
        if self._graded:
            # Clearing the pivots first lets their tiny final values come out without cancellation.
            x = x - blas.product(self.basis, x[self._pivots])
        # Shifting the exponents keeps x·weights in range whatever b's scale is.
        scale = np.ldexp(1.0, np.frexp(np.abs(x).max(axis=0))[1])
        x = x / scale
        for _ in range(2):
            x = x - blas.product(
                self.basis, self._coefficients(x * weights) / weights[self._pivots]
            )
        shortest: Array = x * scale
        return shortest

    def remove_from_user(self, user: Array) -> Array:
        """Project a vector in the user's units off the null space."""
        if self._graded:
            user = user - blas.product(self.user_basis, user[self._pivots])
        for _ in range(2):
            user = user - blas.product(self.user_basis, self._coefficients(user))
        return user

    def orthonormal_user_basis(self) -> Array:
        """Return an orthonormal basis in the user's units."""
        q: Array = linalg.qr(self.user_basis, mode="economic", check_finite=False)[0]
        return q
