"""The passes that multiply shifted and scaled rows by a block of vectors."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array, DType, real
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.kernels.fused import aligned
from sketchla.operators.base import Operator
from sketchla.operators.plan import product_hints, suits_scipy, writes_in_place
from sketchla.rows import Rows, View, collect, in_memory, per_row, total


def _entries(vectors: Array, shift: Array | None, a: Block, *per_row: Block) -> Array:
    return a.entries_of(_times(vectors, shift, a, *per_row), vectors.dtype)


def _write_by_scipy(out: Array, vectors: Array, start: int, a: Block) -> None:
    out[start : start + a.shape[0]] = a.data @ vectors


def _write(
    out: Array, vectors: Array, shift: Array | None, start: int, a: Block, *row_shift: Block
) -> None:
    a.store_image(out[start : start + a.shape[0]], vectors, _own_shift(shift, *row_shift))


def _own_shift(shift: Array | None, row_shift: Block | None = None) -> Array | None:
    return shift if row_shift is None else row_shift.dense(row_shift.dtype)


def _times(vectors: Array, shift: Array | None, a: Block, row_shift: Block | None = None) -> Block:
    return a.times(vectors, shift=_own_shift(shift, row_shift))


def _adjoint_times(
    shift: Array | None, a: Block, vectors: Block, row_shift: Block | None = None
) -> tuple[Array]:
    return (a.adjoint_times(a.entries_of(vectors, vectors.dtype), _own_shift(shift, row_shift)),)


class _NormalSteps(NamedTuple):
    """The steps of AᴴWA·V. Their last blocks are any weights, and then any shift of the rows."""

    vectors: Array
    shift: Array | None
    weighted: bool

    def _operands(self, *per_row: Block) -> tuple[Array, Array | None, Array | None]:
        weights = per_row[0].dense(FLOAT64)[:, 0] if self.weighted else None
        return self.vectors, _own_shift(self.shift, *per_row[self.weighted :]), weights

    def with_squares(self, a: Block, *per_row: Block) -> tuple[Array, Array]:
        return a.normal_times(*self._operands(*per_row))

    def storing_image(self, a: Block, image: Block, *per_row: Block) -> tuple[Array]:
        return (a.normal_times_with_image(image.data, *self._operands(*per_row)),)

    def listing_image(self, a: Block, *per_row: Block) -> tuple[Array, list[Array]]:
        image = np.empty((a.shape[0], self.vectors.shape[1]), self.vectors.dtype)
        return *self.storing_image(a, as_block(image), *per_row), [image]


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
        """Undo `_operand`. This may overwrite the product."""
        product = np.ascontiguousarray(product, dtype if self.dtype.kind == "c" else real(dtype))
        if scales is not None:
            product *= scales[:, None]
        return product.view(dtype)

    def times(self, vectors: Array) -> Array:
        operand = self._operand(vectors, self._column_scales)
        sources, hints = (self.rows, *self._row_shift), product_hints(self.rows, operand)
        image = self._room_for_image(operand)
        if image is None:
            image = per_row(partial(_entries, operand, self.shift), *sources, **hints)
        elif self.shift is None and not self._row_shift and suits_scipy(self.rows, operand):
            step = partial(_write_by_scipy, image, operand)
            collect(step, self.rows, row_bytes=4 * image.strides[0])
        else:
            collect(partial(_write, image, operand, self.shift), *sources, **hints)
        return self._result(image, self._row_scales, self.product_type(vectors))

    def _room_for_image(self, operand: Array) -> Array | None:
        """It is aligned, so that the kernels need no copy if it is the next operand."""
        shape = self.shape[0], operand.shape[1]
        return aligned(operand.dtype, *shape, zeroed=False) if writes_in_place(self.rows) else None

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

    def _normal_steps(self, vectors: Array) -> tuple[_NormalSteps, list[Rows]]:
        """Return the steps, and the sources of their last blocks."""
        operand, scales = self._operand(vectors, self._column_scales), self._row_scales
        weights = [] if scales is None else [in_memory(scales[:, None] ** 2)]
        return _NormalSteps(operand, self.shift, bool(weights)), weights + self._row_shift

    def both_products(self, vectors: Array) -> tuple[Array, Array]:
        (steps, last), dtype = self._normal_steps(vectors), self.product_type(vectors)
        image, hints = self._room_for_image(steps.vectors), product_hints(self.rows, steps.vectors)
        if image is None:
            product, parts = total(steps.listing_image, self.rows, *last, **hints)
            image = np.concatenate(parts)
        else:
            (product,) = total(steps.storing_image, self.rows, in_memory(image), *last, **hints)
        image = self._result(image, self._row_scales, dtype)
        return image, self._result(product, self._column_scales, dtype)

    def normal_times(self, vectors: Array) -> tuple[Array, Array]:
        steps, last = self._normal_steps(vectors)
        hints = product_hints(self.rows, steps.vectors)
        product, squares = total(steps.with_squares, self.rows, *last, **hints)
        if len(squares) > vectors.shape[1]:
            squares = squares[::2] + squares[1::2]
        return self._result(product, self._column_scales, self.product_type(vectors)), squares


def _scale_rows(vectors: Array, scales: Array | None) -> Array:
    return vectors if scales is None else vectors * scales[:, None]
