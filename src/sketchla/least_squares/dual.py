"""A first solution of a wide sparse problem, as x = Aᴴy with (AAᴴ + ridge·I)·y = b.

Its vectors are as long as b, not as x, so a step costs a fraction of one on x. The iteration on x
then checks the result, and finishes it if need be.
"""

from typing import Self

import numpy as np

from sketchla._types import Array
from sketchla.design.model import Model
from sketchla.design.tall import Design, Ranged
from sketchla.factors.factor import Unsuitable
from sketchla.kernels.block import Block, squared_norms
from sketchla.least_squares.refinement import conjugate_gradients
from sketchla.linalg.small import orthonormal, projected_off
from sketchla.operators import RowsOperator
from sketchla.rows import in_memory

#: A ridge below this share of A's squares barely holds x down along the null space: an error there
#: would escape every check.
FAINT_RIDGE = 1e-8


class Dual:
    """The operator on conj(y), and its diagonal preconditioner."""

    _with_null: Array | None = None

    def __init__(self, design: Design, whole: Block, squares: Array, ridge: float) -> None:
        (m, n), rows = whole.shape, in_memory(whole.columns_as_rows(), design.rows.name)
        self.design, self.transposed, self.ridge = design, Design(rows, Model(rows)), ridge
        self.ones, diagonal = np.zeros((m, 0)), squares + ridge
        if design.has_ones:
            ones = whole.columns(np.array([n - 1])).dense(design.dtype)
            self.ones = ones / np.sqrt(squared_norms(ones))
            diagonal[(diagonal == 0) & (ones[:, 0] != 0)] = diagonal.max()
        self.scales = np.where(diagonal > 0, diagonal**-0.5, 0)[:, None]

    @classmethod
    def of(cls, design: Design, ridge: float) -> Self | None:
        """Return the dual where it suits. Without a ridge, its null space must be excluded."""
        (m, n), rows = design.rows.shape, design.rows
        if n <= 2 * m or not rows.is_sparse or rows.slow_to_read or (design.units != 1).any():
            return None
        whole = features = rows.read(0, m)
        if design.has_ones:
            features = whole.scaled(design.dtype, columns=np.arange(n) < n - 1)
        squares = features.row_squares()
        faint = 0 < ridge <= FAINT_RIDGE * squares.max()
        return None if faint else cls(design, whole, squares, ridge)

    @property
    def excluded(self) -> Array:
        """Orthonormal directions that y stays off: √w for an intercept, and any null space."""
        return self.ones if self._with_null is None else self._with_null

    def exclude(self, null_basis: Array) -> None:
        """Keep y off a null space too."""
        self._with_null = orthonormal(np.hstack([self.ones, null_basis]))

    def whiten(self, g: Array) -> Array:
        whitened: Array = projected_off(self.excluded, g) * self.scales
        return whitened

    def unwhiten(self, y: Array) -> Array:
        return projected_off(self.excluded, y * self.scales)

    def product(self, y: Array) -> tuple[Array, Array]:
        negated, squares, _ = self.transposed.residual(y)
        image = projected_off(self.excluded, self.ridge * y - negated)
        return image, squares + self.ridge * squared_norms(y)

    def start(self, b: Ranged, steps: int) -> Array:
        """Return x with a zero intercept."""
        targets = b.rows.dense(self.design.dtype).conj()
        # Twice, since a large mean leaves its rounding behind.
        targets = projected_off(self.excluded, projected_off(self.excluded, targets))
        first = least = squared_norms(self.whiten(targets))

        def finished(_: Array, __: Array, size: Array, ___: Array) -> Array:
            nonlocal least
            least = np.fmin(least, size)
            return np.zeros(1, bool)

        steps = steps // 2 if self.ridge else 2 * steps
        y = conjugate_gradients(self.product, self, targets, finished, reduction=1e-15, steps=steps)
        # The check on x would let one heavy row hide what the others lack.
        if not self.ridge and (least > 1e-29 * first).any():
            raise Unsuitable("its dual did not converge")
        x = RowsOperator(self.design.rows).adjoint_times(y.conj())
        x[len(x) - self.design.has_ones :] = 0
        return x
