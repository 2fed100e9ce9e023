"""A matrix as the methods see it: tall, centred and scaled if asked, and of moderate size."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sketchla._cached import cached
from sketchla._checks import overflow
from sketchla._types import Array, DType, double
from sketchla.operators import Operator, RowsOperator
from sketchla.rows import Rows, deliver

Order = Literal["largest", "magnitude"]


@dataclass(frozen=True)
class Problem:
    """An SVD, or with an `order` the eigenproblem of a Hermitian matrix."""

    #: The matrix times `factor`, a power of two that keeps its squares in float32's range.
    matrix: Operator
    factor: float
    #: The squared Frobenius norm of `matrix`, where it is known.
    total: float | None = None
    order: Order | None = None
    #: Whether the singular vectors of the longer side are wanted too.
    wants_long_side: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether the methods work on the adjoint."""
        return self.matrix.shape[0] < self.matrix.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The longer side, and the shorter."""
        return max(self.matrix.shape), min(self.matrix.shape)

    @property
    def dtype(self) -> DType:
        """The double-precision type of the check."""
        return double(self.matrix.dtype)

    @property
    def product_dtype(self) -> DType:
        """The precision that a product is sure to have. A user's float32 code may stay so."""
        return self.dtype if self.stored else self.matrix.dtype

    @property
    def stored(self) -> RowsOperator | None:
        """The matrix, if its entries can be read."""
        return self.matrix if isinstance(self.matrix, RowsOperator) else None

    @cached
    def tall(self) -> Operator:
        """The matrix or its adjoint."""
        return self.matrix.adjoint() if self.is_wide else self.matrix

    @cached
    def tall_rows(self) -> Rows | None:
        """The matrix or its transpose (not its adjoint) as rows, if they can be read."""
        if not self.stored:
            return None
        try:
            return self.stored.explicit(transposed=self.is_wide)
        except NotImplementedError:  # these rows cannot be read by columns
            return None

    def ranking(self, values: Array) -> Array:
        """Return the positions of some eigenvalues, the most wanted first."""
        return np.argsort(-np.abs(values) if self.order == "magnitude" else -values, kind="stable")

    def as_given(self, values: Array) -> Array:
        """Return values of `matrix` in the user's units and precision."""
        restored = (values / self.factor).astype(np.finfo(self.matrix.dtype).dtype)
        if not np.isfinite(restored).all():
            raise overflow(f"the norm of {self.matrix.name}")
        return restored

    def deliver(self, result: Array, *, per_row: bool = False) -> Any:
        """Return a result in the user's kind of array."""
        if not self.stored:
            return result
        rows = self.stored.rows
        return rows.deliver_per_row(result) if per_row else deliver(result, rows.device)
