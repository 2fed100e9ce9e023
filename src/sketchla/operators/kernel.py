"""A kernel matrix as an operator."""

from sketchla._types import Array
from sketchla.operators.base import Adjoint, Operator
from sketchla.operators.stored import RowsOperator
from sketchla.rows.kernel import KernelRows


class KernelOperator(RowsOperator):
    """Multiplies tile by tile. Once it is shifted or scaled it reads rows, like any source."""

    rows: KernelRows

    def times(self, vectors: Array) -> Array:
        return self.rows.times(vectors, self.product_type(vectors))

    def adjoint_times(self, vectors: Array) -> Array:
        return self.rows.transposed().times(vectors.conj(), self.product_type(vectors)).conj()

    def normal_times(self, vectors: Array) -> tuple[Array, Array]:
        # Two products that use symmetry compute no more entries than one pass over the rows.
        kind = Operator if self.rows.is_symmetric else RowsOperator
        return kind.normal_times(self, vectors)

    def adjoint(self) -> Operator:
        return Adjoint(self) if self.rows.is_symmetric else super().adjoint()
