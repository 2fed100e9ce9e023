"""What a stream remembers of its rows: the triangular factor of √W·[1, [A, b] − shift]."""

from dataclasses import dataclass

import numpy as np

from sketchla._types import FLOAT64, Array, DType
from sketchla.design.centres import Moments
from sketchla.design.model import root_weights
from sketchla.kernels import blas
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.rows.summaries import block_triangle


@dataclass(frozen=True, slots=True)
class RowSummary:
    """Without an intercept there is no column of ones, and no shift."""

    triangle: Array
    shift: Array | None
    #: How many rows had a positive weight.
    rows: int

    def _shifted_to(self, shift: Array | None, dtype: DType) -> Array:
        triangle = np.array(self.triangle, dtype, order="F")
        if shift is not None and self.shift is not None:
            triangle[0, 1:] += triangle[0, 0] * (self.shift - shift)
        return triangle

    def with_offsets(self, offsets: Array) -> "RowSummary":
        """Return the summary of the same rows plus large integers, without rounding them."""
        assert self.shift is not None
        shift = offsets + self.shift
        return RowSummary(self._shifted_to(shift - offsets, self.triangle.dtype), shift, self.rows)

    def merged(self, other: "RowSummary") -> "RowSummary":
        """Return the summary of both, leaving each as it is."""
        dtype, shift = np.promote_types(self.triangle.dtype, other.triangle.dtype), None
        if self.shift is not None:
            # The heavier side's centre is the nearer to the centre of both.
            shift = max(self, other, key=lambda side: abs(side.triangle[0, 0])).shift
        triangles = self._shifted_to(shift, dtype), other._shifted_to(shift, dtype)
        return RowSummary(blas.merge_triangles(*triangles), shift, self.rows + other.rows)


def summarise(
    intercept: bool, dtype: DType, a: Block, b: Block, weights: Block | None = None
) -> RowSummary:
    """Summarise one block."""
    (m, n), first, shift = a.shape, int(intercept), None
    rows = np.ones((m, first + n + b.shape[1]), dtype, order="F")
    a.copy_into(rows[:, first : first + n])
    b.copy_into(rows[:, first + n :])
    if intercept:
        shift = Moments.of(as_block(rows[:, 1:]), weights).centres()
        rows[:, 1:] -= shift
    if weights:
        rows *= root_weights(weights)[:, None]
        m = int(np.count_nonzero(weights.dense(FLOAT64)))
    return RowSummary(block_triangle(as_block(rows))[0], shift, m)
