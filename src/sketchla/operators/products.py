"""The passes that multiply shifted and scaled rows by a block of vectors."""

from functools import partial

import numpy as np

from sketchla._types import FLOAT64, Array, DType, real
from sketchla.kernels.block import Block
from sketchla.operators.base import Operator
from sketchla.operators.plan import product_hints, writes_in_place
from sketchla.rows import Rows, View, collect, in_memory, per_row, total


def _entries(vectors: Array, shift: Array | None, a: Block, *per_row: Block) -> Array:
    return a.entries_of(_times(vectors, shift, a, *per_row), vectors.dtype)


def _write(out: Array, vectors: Array, start: int, a: Block) -> None:
    out[start : start + a.shape[0]] = a.data @ vectors


def _own_shift(shift: Array | None, row_shift: Block | None) -> Array | None:
    return shift if row_shift is None else row_shift.dense(row_shift.dtype)


def _times(vectors: Array, shift: Array | None, a: Block, row_shift: Block | None = None) -> Block:
    return a.times(vectors, shift=_own_shift(shift, row_shift))


def _adjoint_times(
    shift: Array | None, a: Block, vectors: Block, row_shift: Block | None = None
) -> tuple[Array]:
    return (a.adjoint_times(a.entries_of(vectors, vectors.dtype), _own_shift(shift, row_shift)),)


def _normal_times(
    vectors: Array, shift: Array | None, weighted: bool, a: Block, *per_row: Block
) -> tuple[Array, Array]:
    weights = per_row[0].dense(FLOAT64)[:, 0] if weighted else None
    row_shift = per_row[-1] if len(per_row) > weighted else None
    return a.normal_times(vectors, _own_shift(shift, row_shift), weights)


class Products(Operator):
    """Rows less a shift and times scales, which belong to the rows if they are `transposed`.

    The kernels subtract the shift. The scales go to the vectors and the results instead.
    """

    def __init__(
        self, rows: Rows, shift: Array | None, scales: Array | None, transposed: bool
    ) -> None:
        self.rows, self.name, self.shape, self.dtype = rows, rows.name, rows.shape, rows.dtype
        self.shift = None if transposed else shift
        self._row_shift = [in_memory(shift[:, None])] if transposed and shift is not None else []
        self._row_scales = scales if transposed else None
        self._column_scales = None if transposed else scales

    def _operand(self, vectors: Array, scales: Array | None) -> Array:
        """Return the scaled vectors as kernels take them: for real rows, as real columns."""
        dtype = self.product_type(vectors)
        operand = np.ascontiguousarray(_scale_rows(vectors, scales), dtype)
        return operand if self.dtype.kind == "c" else operand.view(real(dtype))

    def _result(self, product: Array, scales: Array | None, dtype: DType) -> Array:
        """Undo `_operand`."""
        parts = dtype if self.dtype.kind == "c" else real(dtype)
        return np.ascontiguousarray(_scale_rows(np.asarray(product), scales), parts).view(dtype)

    def times(self, vectors: Array) -> Array:
        operand = self._operand(vectors, self._column_scales)
        if self.shift is None and not self._row_shift and writes_in_place(self.rows, operand):
            product = np.empty((self.shape[0], operand.shape[1]))
            collect(partial(_write, product, operand), self.rows, row_bytes=4 * product.strides[0])
        else:
            step, hints = partial(_entries, operand, self.shift), product_hints(self.rows, operand)
            product = per_row(step, self.rows, *self._row_shift, **hints)
        return self._result(product, self._row_scales, self.product_type(vectors))

    def image(self, vectors: Array) -> Rows:
        """Return `times` as a view, for rows that are not transposed."""
        operand = _scale_rows(vectors, self._column_scales).astype(self.product_type(vectors))
        build = partial(_times, operand, self.shift)
        return View(build, [self.rows], operand.shape[1], operand.dtype, dense=True)

    def adjoint_times(self, vectors: Array) -> Array:
        operand = self._operand(vectors, self._row_scales)
        sources = self.rows, in_memory(operand), *self._row_shift
        step = partial(_adjoint_times, self.shift)
        (product,) = total(step, *sources, **product_hints(self.rows, operand))
        return self._result(product, self._column_scales, self.product_type(vectors))

    def normal_times(self, vectors: Array) -> tuple[Array, Array]:
        operand, scales = self._operand(vectors, self._column_scales), self._row_scales
        weights = [] if scales is None else [in_memory(scales[:, None] ** 2)]
        step = partial(_normal_times, operand, self.shift, bool(weights))
        hints = product_hints(self.rows, operand)
        product, squares = total(step, self.rows, *weights, *self._row_shift, **hints)
        if len(squares) > vectors.shape[1]:
            squares = squares[::2] + squares[1::2]
        return self._result(product, self._column_scales, self.product_type(vectors)), squares


def _scale_rows(vectors: Array, scales: Array | None) -> Array:
    return vectors if scales is None else vectors * scales[:, None]
