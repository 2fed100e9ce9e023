"""A stored matrix as an operator, centred and scaled as its blocks are read."""

from functools import partial

import numpy as np

from sketchla._cached import cached
from sketchla._types import FLOAT64, Array, DType, double
from sketchla.kernels import blas
from sketchla.kernels.block import Block
from sketchla.operators import plan
from sketchla.operators.base import Adjoint, Operator
from sketchla.operators.moments import column_moments, shifted_squares
from sketchla.operators.products import Products
from sketchla.rows import Rows, View, in_memory
from sketchla.rows.summaries import shifted_gram


def _adjust(shift: Array | None, scales: Array | None, block: Block) -> Block:
    return block.scaled(double(block.dtype), shift=shift, columns=scales)


def _adjust_transposed(block: Block, shift: Block, scales: Block) -> Block:
    dtype = double(block.dtype)
    return block.scaled(dtype, shift=shift.dense(dtype), rows=scales.dense(FLOAT64)[:, 0])


def _adjusted(rows: Rows, shift: Array | None, scales: Array | None, transposed: bool) -> Rows:
    """Return (rows − shift)·diag(scales), or its transpose, computed block by block."""
    if transposed and not plan.may_transpose(rows):
        raise NotImplementedError
    n, stored = rows.shape[1], rows.transposed() if transposed else rows
    if shift is None and scales is None:
        return stored
    if not transposed:
        return View(partial(_adjust, shift, scales), [rows], n, double(rows.dtype))
    per_row = np.zeros(n) if shift is None else shift, np.ones(n) if scales is None else scales
    parents = [stored, *(in_memory(values[:, None]) for values in per_row)]
    return View(_adjust_transposed, parents, rows.shape[0], double(rows.dtype))


class RowsOperator(Operator):
    """(A − 1·shiftᵀ)·diag(scales) for the rows of A. Each product is one pass.

    Sparse rows stay sparse, and no shift is too large for float32 products. NaN and overflow show
    in the results. Entries of any size are in range if the real `scales` bring them near 1.
    """

    def __init__(self, rows: Rows, shift: Array | None = None, scales: Array | None = None) -> None:
        self.rows, self.name, self.shape, self.dtype = rows, rows.name, rows.shape, rows.dtype
        self.shift = None if shift is None else np.asarray(shift, double(rows.dtype))
        self.scales = None if scales is None else np.asarray(scales, FLOAT64)
        self._early_scales = plan.early_scales(self.scales)
        # All that is measured is in the units that the early scales give.
        self._units = np.ones(rows.shape[1]) if self._early_scales is None else self._early_scales
        self._late_scales = None if self.scales is None else self.scales / self._units
        self._known_squares: Array | None = None

    def centred(self) -> "RowsOperator":
        """Return the operator shifted by the column means; the one pass finds its squares too."""
        means, squares = column_moments(_adjusted(self.rows, None, self._early_scales, False))
        centred = RowsOperator(self.rows, means / self._units, self.scales)
        centred._known_squares = squares
        return centred

    def scaled(self, scales: Array) -> "RowsOperator":
        """Return the operator with its columns multiplied further."""
        scales = scales if self.scales is None else self.scales * scales
        scaled = RowsOperator(self.rows, self.shift, scales)
        if self._known_squares is not None and np.array_equal(scaled._units, self._units):
            scaled._known_squares = self._known_squares
        return scaled

    def _squares(self) -> Array:
        if self._known_squares is None:
            rows = _adjusted(self.rows, None, self._early_scales, False)
            self._known_squares = shifted_squares(rows, self._in_units(self.shift))
        return self._known_squares

    def _in_units(self, shift: Array | None) -> Array | None:
        return None if shift is None else shift * self._units

    def column_squares(self) -> Array:
        """Return each column's squared norm, with no guard against overflow."""
        return self._squares() * (1.0 if self._late_scales is None else self._late_scales**2)

    def _prepare(self, *, transposed: bool) -> Products:
        shift = self._in_units(self.shift)
        early = plan.early_shift(self.rows, shift, self._squares)
        if early is not None:
            shift, early = shift - early, early / self._units
        rows = _adjusted(self.rows, early, self._early_scales, transposed)
        return Products(rows, shift, self._late_scales, transposed)

    @cached
    def _products(self) -> Products:
        return self._prepare(transposed=False)

    def times(self, vectors: Array) -> Array:
        return self._products.times(vectors)

    def adjoint_times(self, vectors: Array) -> Array:
        return self._products.adjoint_times(vectors)

    def normal_times(self, vectors: Array) -> tuple[Array, Array]:
        return self._products.normal_times(vectors)

    def both_products(self, vectors: Array) -> tuple[Array, Array]:
        return self._products.both_products(vectors)

    def image(self, vectors: Array) -> Rows:
        """Return `times` as rows that are computed when they are read."""
        return self._products.image(vectors)

    def explicit(self, *, transposed: bool = False) -> Rows:
        """Return the entries, or their transpose, as rows that are computed when they are read.

        Shifted sparse blocks fill in. Rows that cannot be transposed raise `NotImplementedError`.
        """
        return _adjusted(self.rows, self.shift, self.scales, transposed)

    @cached
    def _adjoint(self) -> Operator:
        try:
            return _TransposedRows(self, self._prepare(transposed=True))
        except NotImplementedError:  # these rows cannot be read by columns
            return Adjoint(self)

    def adjoint(self) -> Operator:
        return self._adjoint

    def gram(self, dtype: DType | None = None) -> Array:
        """Return the whole Gram matrix, multiplied in `dtype` and summed in double precision."""
        gram = blas.mirror(shifted_gram(self._products.rows, self._products.shift, dtype))
        gram = np.asarray(gram)
        if self._late_scales is not None:
            gram *= self._late_scales
            gram *= self._late_scales[:, None]
        return gram


class _TransposedRows(Adjoint):
    """Aᴴ from the rows of Aᵀ, so that A·Aᴴ·Y is one pass too."""

    def __init__(self, original: Operator, transposed: Products) -> None:
        super().__init__(original)
        self._transposed = transposed

    def times(self, vectors: Array) -> Array:
        return self._transposed.times(vectors.conj()).conj()

    def adjoint_times(self, vectors: Array) -> Array:
        return self._transposed.adjoint_times(vectors.conj()).conj()

    def normal_times(self, vectors: Array) -> tuple[Array, Array]:
        product, squares = self._transposed.normal_times(vectors.conj())
        return product.conj(), squares

    def both_products(self, vectors: Array) -> tuple[Array, Array]:
        image, product = self._transposed.both_products(vectors.conj())
        return image.conj(), product.conj()
