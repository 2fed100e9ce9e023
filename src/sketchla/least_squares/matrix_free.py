"""A problem whose matrix, or whose penalty, can only multiply."""

import math

import numpy as np

from sketchla._types import Array, double
from sketchla.design.design import Design
from sketchla.design.model import Model, all_weights_zero, root_weights
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.problem import Problem
from sketchla.operators import Operator, UserOperator, as_operator
from sketchla.operators.audit import Audit, audit, require_adjoint
from sketchla.operators.entries import OperatorRows
from sketchla.rows import Rows, in_memory

#: A backward error of this many roundings of a product is as low as products can show.
_ROUNDINGS = 2


def operator_of(rows: Rows) -> Operator:
    """Return what multiplies by a source."""
    return rows.operator if isinstance(rows, OperatorRows) else as_operator(rows, rows.name)


class Stacked(Operator):
    """[√W·(A − 1·shiftᵀ), √w; √ridge·L, 0], less the parts that the model lacks."""

    def __init__(self, model: Model, penalty: Operator | None) -> None:
        self.a, self._penalty, (m, n) = operator_of(model.a), penalty, model.a.shape
        self.name, self.dtype, self._root_ridge = self.a.name, self.a.dtype, model.ridge**0.5
        self.shape = m + (penalty.shape[0] if penalty else 0), n + model.intercept
        self._roots = root_weights(model.weights.read(0, m))[:, None] if model.weights else None
        self.shift: Array | None = None
        if model.intercept:
            roots = np.ones((m, 1)) if self._roots is None else self._roots
            if not roots.any():
                raise all_weights_zero()
            shares = (roots / roots.max()) ** 2
            self.shift = self.a.adjoint_times(shares / shares.sum())[:, 0].conj()

    def fitted(self, vectors: Array) -> Array:
        """Return the rows of the product that belong to the data."""
        x = vectors[: self.a.shape[1]]
        image = self.a.times(x)
        if self.shift is not None:
            image += vectors[-1] - self.shift @ x
        return image if self._roots is None else image * self._roots

    def times(self, vectors: Array) -> Array:
        if not self._penalty:
            return self.fitted(vectors)
        below = self._root_ridge * self._penalty.times(vectors[: self.a.shape[1]])
        return np.vstack([self.fitted(vectors), below])

    def adjoint_times(self, vectors: Array) -> Array:
        m = self.a.shape[0]
        above = vectors[:m] if self._roots is None else vectors[:m] * self._roots
        product = self.a.adjoint_times(above)
        if self._penalty:
            product += self._root_ridge * self._penalty.adjoint_times(vectors[m:])
        if self.shift is None:
            return product
        sums = above.sum(axis=0)
        return np.vstack([product - np.outer(self.shift.conj(), sums), sums])


class _ProductDesign(Design):
    """A design that takes two products where stored rows take one pass."""

    def residual(self, x: Array, b: Design) -> tuple[Array, Array, Array]:
        matrix, x = operator_of(self.rows), x / self.norms[:, None]
        residual = b.rows.dense(self.dtype)
        if x.any():
            residual = residual - matrix.times(x)
        squares = squared_norms(residual)
        return *self._with_penalty(
            x, self._cleared(matrix.adjoint_times(residual)), squares, -1
        ), squares

    def normal_times(self, x: Array) -> tuple[Array, Array]:
        x = x / self.norms[:, None]
        sums, squares = operator_of(self.rows).normal_times(x)
        return self._with_penalty(x, self._cleared(sums), squares, 1)

    def _cleared(self, sums: Array) -> Array:
        """Drop what columns of mere rounding contribute."""
        if self.zero is not None:
            sums[self.zero] = 0
        return sums


class ProductProblem(Problem):
    """Making one tests the adjoints of the user's operators, and estimates the column norms."""

    def __init__(
        self, model: Model, penalty: Rows | None, rtol: float, rng: np.random.Generator
    ) -> None:
        super().__init__(model)
        self.penalty = penalty
        #: The audit of each of the user's operators, by its name.
        self._audits: dict[str, Audit] = {
            rows.name: require_adjoint(rows.operator, rng, rtol / 10)
            for rows in (model.a, penalty)
            if isinstance(rows, OperatorRows)
        }
        self.stacked = Stacked(model, operator_of(penalty) if penalty else None)
        is_plain = not (penalty or model.weights or model.intercept)
        found = self._audits[model.a.name] if is_plain else audit(self.stacked, rng)
        #: As in `Audit`, and the least backward error that the products allow.
        self.effective_rank = found.effective_rank
        self.least_error = max(_ROUNDINGS * found.rounding, found.mismatch)
        self.tall = self.measured = self._design(found.norms)

    def _design(self, norms: Array) -> Design:
        model = self.model._replace(ridge=0.0) if self.penalty else self.model
        design, zero = Design.of(OperatorRows(self.stacked), model, self.stacked.shift), norms == 0
        if design.has_ones:
            # Eliminating the column of ones relies on its norm.
            ones = self.stacked.fitted(np.eye(len(norms), 1, 1 - len(norms), design.dtype))
            norms[-1], zero[-1] = math.sqrt(squared_norms(ones)[0]), False
        if design.penalty is None:
            norms = np.where(zero, norms.max() or 1.0, norms)
        else:
            norms = np.hypot(norms, design.penalty)
        design = design._replace(norms=norms, zero=zero if zero.any() else None, rounding=None)
        return _ProductDesign(*design)

    @property
    def multiplies_blocks(self) -> bool:
        """Whether a block of vectors takes less time than its columns one by one."""
        a = self.stacked.a
        return not isinstance(a, UserOperator) or a.multiplies_blocks("matmat")

    def stored(self, rows: Rows) -> Rows:
        """Return the matrix or the penalty with its entries in memory."""
        if not isinstance(rows, OperatorRows):
            return rows
        found, entries = self._audits[rows.name], rows.dense(rows.dtype)
        entries[:, found.norms == 0] = 0
        held = in_memory(entries, rows.name)
        held.stored_eps = max(
            found.rounding, float(np.finfo(double(rows.dtype)).eps), *held.rounding
        )
        return held
