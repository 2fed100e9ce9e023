"""The entries of a matrix that can only multiply, from its products with the identity."""

from collections.abc import Iterator

import numpy as np

from sketchla._types import Array, DType, double
from sketchla.kernels.block import Block
from sketchla.operators.base import Operator
from sketchla.rows import Rows

#: Columns of the identity that an operator multiplies at once.
_IDENTITY_WIDTH = 64


def identity_blocks(
    n: int, dtype: DType, part: slice = slice(None), width: int = _IDENTITY_WIDTH
) -> Iterator[Array]:
    """Yield the columns of the identity, or a run of them, a few at a time."""
    first, stop, _ = part.indices(n)
    for start in range(first, stop, width):
        yield np.eye(n, min(width, stop - start), -start, dtype)


class OperatorRows(Rows):
    """An operator where a source is expected. Reading takes a product for each row or column."""

    slow_to_read = True

    def __init__(self, operator: Operator) -> None:
        self.operator, self.name = operator, operator.name
        self.shape, self.dtype = operator.shape, operator.dtype

    @property
    def entries(self) -> int:
        """None are stored; this counts those of one product."""
        return self.shape[0]

    def read(self, start: int, stop: int) -> Block:
        (m, n), dtype, done = self.shape, double(self.dtype), 0
        entries = np.empty((stop - start, n), self.dtype)
        by_rows = stop - start < n
        for block in identity_blocks(*(m, dtype, slice(start, stop)) if by_rows else (n, dtype)):
            span, done = slice(done, done + block.shape[1]), done + block.shape[1]
            if by_rows:
                entries[span] = self.operator.adjoint_times(block).conj().T
            else:
                entries[:, span] = self.operator.times(block)[start:stop]
        return self.block_of(entries)
