"""The tridiagonal matrices of several Lanczos runs, and the quadrature rules that they define.

Golub and Meurant, "Matrices, Moments and Quadrature with Applications" (2010), chapter 6.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, lapack

from sketchla._plans import Unsuitable
from sketchla._types import Array


class Tridiagonals(NamedTuple):
    """Symmetric matrices T, one in each row. The Gauss rule for vᴴf(A)v is f(T)₁₁."""

    diagonal: Array
    #: The entries beside the diagonal. The last lies outside T: it links T to the next step.
    beside: Array

    @property
    def degree(self) -> int:
        """The order of each matrix."""
        return int(self.diagonal.shape[1])

    def leading(self, degree: int) -> "Tridiagonals":
        """Return the matrices of an earlier step."""
        return Tridiagonals(self.diagonal[:, :degree], self.beside[:, :degree])

    def times(self, factor: float) -> "Tridiagonals":
        """Return the matrices multiplied by a number."""
        return Tridiagonals(self.diagonal * factor, self.beside * factor)

    def _links(self) -> Array:
        """Return the off-diagonal of the one block-diagonal matrix that holds them all."""
        links = self.beside.copy()
        links[:, -1] = 0
        return links.ravel()[: max(1, links.size - 1)]

    def eigenvalue(self, index: int) -> float:
        """Return the least (0) or the greatest (-1) eigenvalue of them all."""
        entries = self.diagonal.ravel()
        place = index % len(entries)
        links = self._links()[: len(entries) - 1]
        return float(eigvalsh_tridiagonal(entries, links, "i", (place, place))[0])

    def solve(self, shift: float, row: int) -> Array:
        """Return a column of each (T + shift·I)⁻¹. All must be definite, with the same sign."""
        shifted, unit = self.diagonal + shift, np.zeros(self.diagonal.shape)
        unit[:, row] = sign = np.sign(shifted[0, 0])
        *_, solution, failed = lapack.dptsv(
            sign * shifted.ravel(), sign * self._links(), unit.ravel(), True, True, True
        )
        if failed:
            raise Unsuitable("rounding hides the end of its spectrum")
        columns: Array = solution.reshape(unit.shape)
        return columns

    def with_node(self, node: float) -> "Tridiagonals":
        """Add a row that makes a point outside the spectrum an eigenvalue: the Radau rule."""
        link = self.beside[:, -1]
        last = node + link * (link * self.solve(-node, -1)[:, -1])
        return Tridiagonals(
            np.column_stack([self.diagonal, last]), np.column_stack([self.beside, 0 * link])
        )

    def weight_beyond(self, node: float) -> Array:
        """Bound the share of each starting vector that lies in eigenvectors beyond such a point.

        It is the Radau weight of that point, by the inequality of Chebyshev, Markov and Stieltjes.
        """
        vector = self.beside[:, -1:] * self.solve(-node, -1)
        weights: Array = vector[:, 0] ** 2 / (1 + (vector**2).sum(axis=1))
        return weights
