"""A product as a sum of terms: row j of the left source, as a column, times row j of the right."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from sketchla._types import Array, DType, double, is_single
from sketchla.kernels import blas
from sketchla.kernels.block import Block
from sketchla.operators import RowsOperator
from sketchla.products import plan
from sketchla.products.precision import cancellation_rounding, sum_rounding
from sketchla.rows import Rows, accumulate, in_memory, per_row
from sketchla.rows.summaries import column_norms, scale_columns, why_not_finite

#: Rows from which a block's scan outweighs the Python around it.
SCANNED_ROWS = 8192


@dataclass(slots=True)
class Sizes:
    """The norms of the terms' two factors, and their products as `relative`·2^`exponent`."""

    left: Array
    right: Array
    relative: Array
    exponent: int

    @classmethod
    def of(cls, left: Array, right: Array) -> Self:
        """Multiply the norms without leaving the floating-point range."""
        relative = left * right
        largest = relative.max(initial=0)
        if 1e-200 < largest < 1e200:
            exponent = int(np.frexp(largest)[1])
            relative *= 2.0**-exponent
            return cls(left, right, relative, exponent)
        left, right = np.asarray(left), np.asarray(right)
        (left_digits, left_power), (right_digits, right_power) = np.frexp(left), np.frexp(right)
        digits, powers = left_digits * right_digits, left_power + right_power
        exponent = int(powers[digits > 0].max()) if digits.any() else 0
        return cls(left, right, np.ldexp(digits, powers - exponent), exponent)

    def take(self, indices: Array | slice) -> Self:
        """Return those of some terms, on the host."""
        left, right, relative = (
            np.asarray(part[indices]) for part in (self.left, self.right, self.relative)
        )
        return type(self)(left, right, relative, self.exponent)


def frobenius(matrix: Array) -> float:
    """Return the Frobenius norm, added up in double precision."""
    return float(np.sqrt(in_memory(matrix.ravel(order="K")[None]).read(0, 1).row_squares()[0]))


def _norms(rough: bool, *blocks: Block) -> Array:
    return np.stack([block.rough_row_norms() if rough else block.row_norms() for block in blocks]).T


def _add_cross(sums: list[Array], _: int, left: Block, right: Block) -> None:
    left.add_cross(sums[0], right)


def _add_gram(sums: list[Array], _: int, block: Block) -> None:
    block.add_gram(sums[0], sums[0].dtype)


class Terms:
    """leftᵀ·right for two sources, or XᴴX for one."""

    def __init__(self, *sources: Rows) -> None:
        self.sources, self.is_gram = sources, len(sources) == 1
        self.count = sources[0].shape[0]
        #: Those of the product, with vectors as matrices.
        self.shape = sources[0].shape[1], sources[-1].shape[1]
        self.dtype = np.promote_types(sources[0].dtype, sources[-1].dtype)
        #: The sources that the exact sum reads.
        self.stored = sources

    def norms(self, *, rough: bool = False) -> Sequence[Array]:
        """Return the row norms of each source, unchecked."""
        norms: Sequence[Array] = per_row(
            partial(_norms, rough), *self.sources, least_rows=SCANNED_ROWS
        ).T
        return norms

    def scan(self, *, rough: bool = False) -> Sizes:
        """Measure every term in one pass, refusing NaN and infinity.

        `rough` sizes may differ from one device to another in single precision's last digits.
        """
        return self.sizes_from(self.norms(rough=rough))

    def sizes_from(self, norms: Sequence[Array]) -> Sizes:
        """Return the sizes, given the row norms of each source, refusing NaN and infinity."""
        for rows, own in zip(self.sources, norms, strict=True):
            if not own.max(initial=0) < np.inf:
                raise why_not_finite(f"a norm in {rows.name}", rows)
        return Sizes.of(norms[0], norms[-1])

    def column_norms(self) -> list[Array]:
        """Return the column norms of each source."""
        return [column_norms(rows) for rows in self.sources]

    def scaled(self, factors: Sequence[Array]) -> "Terms":
        """Return the terms with the columns of each source multiplied by its factors."""
        return Terms(*map(scale_columns, self.sources, factors))

    def add_up(self, dtype: DType) -> Array:
        """Return the sum of all terms, computed in at least `dtype` and unchecked."""
        dtype, hints = plan.summation(self.sources, dtype)
        layouts = [(self.shape, dtype)]
        if not self.is_gram:
            return accumulate(_add_cross, layouts, *self.sources, **hints)[0]
        return blas.mirror(accumulate(_add_gram, layouts, *self.sources, order="F", **hints)[0])

    def operator(self) -> RowsOperator:
        """Return the X of a Gram matrix."""
        return RowsOperator(self.sources[0])

    def exact(self, sizes: Sizes | None, rtol: float) -> Array:
        """Return the sum of all terms, with rounding below `rtol`. It shows any NaN in them."""
        if sizes is None and not plan.sum_shows_nan(self.sources):
            sizes = self.scan()
        rounding = sum_rounding(self.count, self.dtype, is_vector=min(self.shape) == 1)
        value = self.add_up(self.dtype if rounding < rtol else double(self.dtype))
        if sizes and is_single(value.dtype):
            total_size = np.ldexp(sizes.relative.sum(), sizes.exponent)
            if cancellation_rounding(total_size, value.dtype) > rtol * frobenius(value):
                value = self.add_up(double(self.dtype))
        return value
