"""One matrix under several sets of weights at once.

A fold is the whole matrix under weights that are zero on its held-out rows. The weights and the
centring are applied to the vectors, so one product with a block of vectors serves several folds.
"""

from typing import TypeAlias

import numpy as np

from sketchla._types import Array
from sketchla.operators import RowsOperator

#: The copies to which some vectors belong.
Copies: TypeAlias = list[int] | slice
ALL = slice(None)


class WeightedCopies:
    """Copies of A, each weighted and centred in its own way. All vectors are rows, one for each."""

    def __init__(self, operator: RowsOperator, weights: Array, intercept: bool) -> None:
        self.operator, self.roots = operator, np.sqrt(weights)
        #: Each row's share of the weight, or zeros without an intercept.
        self.shares = weights / weights.sum(axis=1, keepdims=True) * intercept

    def means(self, vectors: Array, own: Copies = ALL) -> Array:
        """Return the weighted mean of each vector with an entry for each row of A."""
        means: Array = np.einsum("ij,ij->i", self.shares[own], vectors)
        return means

    def weigh(self, vectors: Array, own: Copies = ALL) -> Array:
        """Centre and weigh such vectors."""
        out = np.array(vectors, order="C")
        out -= self.means(out, own)[:, None]
        out *= self.roots[own]
        return out

    def _weigh_adjoint(self, vectors: Array, own: Copies) -> Array:
        out: Array = vectors * self.roots[own]
        out -= self.shares[own] * out.sum(axis=1, keepdims=True)
        return out

    def adjoint_times(self, vectors: Array, own: Copies = ALL) -> Array:
        """Multiply by each copy's adjoint."""
        return self.operator.adjoint_times(self._weigh_adjoint(vectors, own).T).T

    def primal_times(self, vectors: Array, own: Copies) -> Array:
        """Multiply by each copy's AᴴA."""
        return self.adjoint_times(self.weigh(self.operator.times(vectors.T).T, own), own)

    def dual_times(self, vectors: Array, own: Copies) -> Array:
        """Multiply by each copy's AAᴴ."""
        image = self.operator.adjoint().normal_times(self._weigh_adjoint(vectors, own).T)[0]
        return self.weigh(image.T, own)
