"""A first solution of a wide sparse problem, as x = Aᴴy with (AAᴴ + ridge·I)·y = b.

This is Craig's method. Its vectors are as long as b, not as x, so a step costs a fraction of one on
x, and it may scale the rows. The iteration on x then checks the result, and finishes it if need be.
"""

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import Array
from sketchla.design.design import FAINT_RIDGE, Design
from sketchla.kernels.block import squared_norms
from sketchla.linalg.conjugate_gradients import Progress, conjugate_gradients
from sketchla.linalg.small import projected_off
from sketchla.operators import RowsOperator
from sketchla.rows import in_memory

_REDUCTION = 1e-15
# If b is out of A's range, the squared residual stops falling and then grows by more than this.
_DIVERGED = 1e6


class Dual:
    """AAᴴ + ridge·I on conj(y), with a diagonal preconditioner, for a measured design in memory."""

    def __init__(self, design: Design, steps: int) -> None:
        (m, n), self.design, self.steps = design.rows.shape, design, steps
        whole = features = design.rows.read(0, m)
        #: With an intercept, y stays orthogonal to the roots of the weights.
        self.ones = np.zeros((m, 0))
        if design.has_ones:
            features = whole.scaled(design.dtype, columns=np.arange(n) < n - 1)
            self.ones = whole.columns(np.array([n - 1])).dense(design.dtype) / design.norms[-1]
        self.ridge = 0.0 if design.penalty is None else float(design.penalty[0] ** 2)
        squares = features.row_squares()
        if (design.units != 1).any() or 0 < self.ridge <= FAINT_RIDGE * squares.max():
            raise Unsuitable("its ridge is too faint, or its scale too extreme, for its dual")
        diagonal = squares + self.ridge
        diagonal[(diagonal == 0) & self.ones.any(axis=1)] = diagonal.max()
        self.scales = np.where(diagonal > 0, diagonal**-0.5, 0)[:, None]
        self.transposed = RowsOperator(in_memory(whole.columns_as_rows(), design.rows.name))

    def _precondition(self, g: Array) -> tuple[Array, Array]:
        scaled = projected_off(self.ones, g) * self.scales
        return projected_off(self.ones, scaled * self.scales), squared_norms(scaled)

    def _product(self, y: Array) -> tuple[Array, Array]:
        image, squares = self.transposed.normal_times(y)
        image += self.ridge * y
        return projected_off(self.ones, image), squares + self.ridge * squared_norms(y)

    def solve(self, b: Design) -> Array:
        """Return x on unit-norm columns."""
        design = self.design
        targets = b.rows.dense(design.dtype).conj()
        first = least = self._precondition(projected_off(self.ones, targets))[1]

        def finished(progress: Progress) -> Array:
            nonlocal least
            least = np.fmin(least, progress.size)
            diverged: Array = progress.size > _DIVERGED * least
            return diverged

        y = conjugate_gradients(
            self._product,
            self._precondition,
            projected_off(self.ones, targets),
            finished,
            reduction=_REDUCTION,
            steps=self.steps,
        )
        # Without a ridge, the check on x would let one heavy row hide what the others lack.
        if not self.ridge and (least > 10 * _REDUCTION**2 * first).any():
            raise Unsuitable("its rows are dependent")
        x: Array = RowsOperator(design.rows).adjoint_times(y.conj()) * design.norms[:, None]
        if design.has_ones:
            x[-1] = 0
            x[-1] = design.residual(x, b)[0][-1]
        return x
