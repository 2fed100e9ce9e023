"""The null space of a design, and its removal in the user's own units."""

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.factors.echelon import MILD_SPREAD, in_user_units, regrade, without_rounding
from sketchla.factors.preconditioner import Triangular
from sketchla.kernels import blas
from sketchla.kernels.blas import solve_upper
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import adjoint_product, orthonormal, projected_off

# Mending a vector solves a dense problem of this many entries at most.
_MENDED_UP_TO = 1 << 25


def _mend(P: Triangular, tolerances: Array, pivots: Array, cleaned: Array, basis: Array) -> Array:
    """Solve again, on its remaining entries, each vector that zeroing has spoilt."""
    allowed = tolerances**2 * squared_norms(basis)
    for j in np.flatnonzero(squared_norms(P.image_times(cleaned - basis)) > allowed):
        support = np.setdiff1d(np.flatnonzero(cleaned[:, j]), pivots[j])
        vector = cleaned[:, [j]]
        if 0 < support.size * len(basis) <= _MENDED_UP_TO:
            picks = np.zeros((len(basis), support.size), basis.dtype)
            picks[support, np.arange(support.size)] = 1
            change = P.image_times(basis[:, [j]] - vector)
            vector[support] += linalg.lstsq(P.image_times(picks), change, lapack_driver="gelsy")[0]
        mended = squared_norms(P.image_times(vector - basis[:, [j]]))[0] <= allowed[j]
        cleaned[:, j] = vector[:, 0] if mended else basis[:, j]
    return cleaned


def clean_null_basis(
    basis: Array, pivots: Array, P: Triangular, levels: Array
) -> tuple[Array, Array]:
    """Zero the entries that are only rounding, given each vector's ‖Av‖/‖v‖.

    Also returns how uncertain each row's entries are, relative to their vector's norm.
    """
    squares = P.dense_squares()
    noise = np.minimum(np.outer(np.sqrt(squares + 1), 8 * levels), np.clip(8 * levels, 1e-3, 0.25))
    # A vector must stay far nearer to null than any direction that is kept.
    tolerances = np.minimum(16 * levels, 0.1 / np.sqrt(squares.sum() + 1))
    cleaned = _mend(P, tolerances, pivots, without_rounding(basis, pivots, noise), basis)
    return cleaned, noise.max(axis=1, where=cleaned != 0, initial=0)


class NullSpace:
    """Null vectors of the unit-norm columns, in echelon form.

    `weights` turns their coordinates into the user's, and is zero for an intercept. `level` is how
    far from null rounding leaves a vector of unit length.
    """

    def __init__(
        self, basis: Array, pivots: Array, weights: Array, noise: Array, level: float
    ) -> None:
        for column in np.flatnonzero(weights[pivots] == 0):
            # The intercept has no weight, so it cannot be a pivot.
            row = pivots[column] = np.abs(basis[:-1, column]).argmax()
            vector = basis[:, column] / basis[row, column]
            basis = basis - np.outer(vector, basis[row])
            basis[:, column] = vector
        #: The coordinates that the data does not determine.
        self.undetermined: Array = np.asarray(basis.any(axis=1))
        self.noise, self.level = noise, level
        involved = weights[self.undetermined]
        self._graded = not involved.max() <= MILD_SPREAD * involved.min()
        if self._graded:
            regrade(basis, pivots, weights, min(100 * level, 1e-4))
        self.basis, self.pivots, self._weights = basis, pivots, weights
        #: The same vectors in the user's units.
        self.user_basis, self._triangle = in_user_units(basis, pivots, weights)

    def _coefficients(self, user: Array) -> Array:
        inner = solve_upper(self._triangle, adjoint_product(self.user_basis, user), adjoint=True)
        return solve_upper(self._triangle, inner)

    def remove(self, x: Array) -> Array:
        """Return the vector with the same image as x that is shortest in the user's units."""
        weights = self._weights[:, None]
        if self._graded:
            # Clearing the pivots first lets their tiny final values come out without cancellation.
            x = x - blas.product(self.basis, x[self.pivots])
        # Shifting the exponents keeps x·weights in range whatever b's scale is.
        scale = np.ldexp(1.0, np.frexp(np.abs(x).max(axis=0))[1])
        x = x / scale
        for _ in range(2):
            x = x - blas.product(self.basis, self._coefficients(x * weights) / weights[self.pivots])
        shortest: Array = x * scale
        return shortest

    def remove_from_user(self, user: Array) -> Array:
        """Project a vector in the user's units off the null space."""
        if self._graded:
            user = user - blas.product(self.user_basis, user[self.pivots])
        for _ in range(2):
            user = user - blas.product(self.user_basis, self._coefficients(user))
        return user

    def orthonormal_user_basis(self) -> Array:
        """Return an orthonormal basis in the user's units."""
        return orthonormal(self.user_basis)


class PlainNullSpace:
    """Orthonormal null vectors, which need no cleaning if the units and the condition are mild."""

    def __init__(self, basis: Array, weights: Array, level: float) -> None:
        self.basis, self.level = basis, level
        self._weights = (weights / weights.max())[:, None]
        self._user_basis = orthonormal(basis * self._weights)

    def remove(self, x: Array) -> Array:
        """Return the vector with the same image as x that is shortest in the user's units."""
        shortest: Array = projected_off(self._user_basis, x * self._weights) / self._weights
        return shortest

    def remove_from_user(self, user: Array) -> Array:
        """Project a vector in the user's units off the null space."""
        return projected_off(self._user_basis, projected_off(self._user_basis, user))

    def orthonormal_user_basis(self) -> Array:
        """Return an orthonormal basis in the user's units."""
        return self._user_basis
