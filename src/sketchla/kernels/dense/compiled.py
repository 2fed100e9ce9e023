"""Large dense blocks, whose memory-bound primitives run as compiled loops."""

from typing import Any, Self

import numpy as np

from sketchla._cached import cached
from sketchla._types import FLOAT64, Array, DType, double, real
from sketchla.kernels import blas, fused
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms
from sketchla.kernels.dense import tiles
from sketchla.kernels.dense.adjustment import UNADJUSTED, Adjustment
from sketchla.kernels.dense.block import DenseBlock
from sketchla.kernels.fallback import falls_back, first_that_runs

#: Bytes of a block in Fortran order that are turned into C order at a time.
_PANEL_BYTES = 1 << 22
#: From this many columns, and additions to each row of a sketch, its entries are worth sorting.
_SORTED_COLUMNS, _SORTED_ADDITIONS = 64, 4
#: Below this many columns, a sketch is quickest in rows that are padded to whole vectors.
_PADDED_BELOW = 17
#: Rows of a block in Fortran order that fill half of a packed line, in float64.
_SHORT_COLUMN = 64
#: With more right-hand sides than this, the loop for one at a time loses to tiles, or to BLAS.
_ONE_BY_ONE_UP_TO, _ONE_BY_ONE_WITHOUT_TILES = 3, 6


def _as_real(a: Array) -> Array:
    """View a matrix with contiguous rows as real, with twice the columns if it is complex."""
    return a.view(real(a.dtype))


def _adjusted_by_numpy(a: Array, adjustment: Adjustment, dtype: DType) -> Array:
    return DenseBlock(a).scaled(dtype, **adjustment._asdict()).data


@falls_back
class CompiledDenseBlock(DenseBlock):
    """A dense block that may stand for `stored` with an `adjustment`.

    Products and Gram matrices adjust the entries as they load them. The other primitives use
    `data`, which is then a copy that is made when it is first needed.
    """

    def __init__(self, data: Array, adjustment: Adjustment = UNADJUSTED) -> None:
        if 1 in data.shape and data.flags.forc:
            # NumPy leaves the stride along an axis of length 1 arbitrary.
            data = data.ravel().reshape(data.shape, order="F" if data.shape[1] == 1 else "C")
        if not (blas.has_contiguous_rows(data) or blas.has_contiguous_rows(data.T)):
            data = np.array(data, order="F" if abs(data.strides[0]) < abs(data.strides[1]) else "C")
        self.stored, self.adjustment = data, adjustment
        self.shape = len(data), data.shape[1] + adjustment.ones
        self.dtype = data.dtype if adjustment.is_plain else FLOAT64
        if adjustment.is_plain:
            self.data = data

    @cached
    def data(self) -> Array:
        return self._adjusted_copy(FLOAT64)

    @property
    def by_columns(self) -> bool:
        return blas.has_contiguous_rows(self.stored.T)

    def adjusted(
        self, *, rows: Array | None = None, shift: Array | None = None, ones: bool = False
    ) -> Block:
        adjustment = Adjustment(shift, rows, ones)
        if adjustment.is_plain or self.dtype.kind == "c" or not self.stored.size:
            return super().adjusted(rows=rows, shift=shift, ones=ones)
        return type(self)(self.data, adjustment)

    def take(self, rows: Array | slice) -> Self:
        if self.adjustment.is_plain or not isinstance(rows, slice):
            return super().take(rows)
        return type(self)(self.stored[rows], self.adjustment.take(rows))

    def dense(self, dtype: DType) -> Array:
        if "data" in vars(self):
            return super().dense(dtype)
        return self._adjusted_copy(real(dtype)).astype(dtype, copy=False)

    def _adjusted_copy(self, dtype: DType) -> Array:
        operands = self.stored, self.adjustment, dtype
        return first_that_runs(tiles.adjusted_copy, _adjusted_by_numpy, *operands)

    def _is_copied_for(self, dtype: DType) -> bool:
        return not self.adjustment.is_plain or dtype != self.dtype

    def row_squares(self) -> Array:
        from sketchla.kernels.dense import norm_loops

        m = self.shape[0]
        if not self.by_columns:
            out = np.zeros(m)
            norm_loops.row_squares(_as_real(self.data), out.reshape(1, m))
            return out
        at = _as_real(self.data.T)
        parts = np.zeros((1, at.shape[1]))
        norm_loops.column_squares(at, parts)
        return parts[0] if at.shape[1] == m else parts[0, ::2] + parts[0, 1::2]

    def gather_into(self, out: Array, rows: Array, factors: Array, part: int, parts: int) -> None:
        """Fill one contiguous part of out = diag(factors)·A[rows], which is in A's memory order."""
        from sketchla.kernels.dense import sketch_loops as loops

        length = out.shape[self.by_columns]
        own = slice(length * part // parts, length * (part + 1) // parts)
        if self.by_columns:
            loops.gather_columns(self.data.T[own], rows, factors, out.T[own])
        else:
            loops.gather_rows(_as_real(self.data), rows[own], factors[own], _as_real(out[own]))

    def column_squares(self) -> Array:
        return type(self)(self.data.T).row_squares()

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        from sketchla.kernels.dense import sketch_loops as loops

        if out.dtype.kind != self.dtype.kind:
            self.scaled(out.dtype).add_sketch(out, targets, values)
            return
        (m, n), transposes = self.shape, self.by_columns and self.shape[1] > 1
        additions = loops.additions_in_run(m, len(targets), len(out))
        sorts = n >= _SORTED_COLUMNS and len(targets) > 1 and additions >= _SORTED_ADDITIONS
        if n < _PADDED_BELOW and additions >= 1 and self.dtype.kind != "c":
            loops.scatter_padded(self.data, targets, values, out)
        elif transposes and (self.dtype.kind == "c" or additions < 1):
            for span, tile in self.runs(1 + _PANEL_BYTES // (n * self.dtype.itemsize)):
                copy = np.empty(tile.shape, self.dtype)
                tile.copy_into(copy)
                type(self)(copy).add_sketch(out, targets[:, span], values[:, span])
        elif transposes:
            loops.sum_by_targets(self.data, targets, values, out)
        else:
            loop = loops.sum_by_targets if sorts else loops.scatter_rows
            loop(_as_real(self.data), targets, values, _as_real(out))

    def _suits_tiles(self, dtype: DType, columns: range | None = None) -> bool:
        is_real = "c" not in (self.dtype.kind, dtype.kind)
        fits = self.stored.size > 0 and (columns is None or self.shape[1] in columns)
        return is_real and fits and tiles.available()

    def add_gram(self, out: Array, dtype: DType) -> None:
        if out.dtype == FLOAT64 and self._suits_tiles(dtype, tiles.GRAM_COLUMNS):
            self.add_normal_equations([out], None, dtype)
        else:
            super().add_gram(out, dtype)

    def add_normal_equations(
        self, sums: list[Array], b: Block | None, dtype: DType, *, quantized: bool = False
    ) -> None:
        (m, n), quantized = self.shape, quantized and tiles.quantizes(self.shape[1], dtype)
        if not self._suits_tiles(dtype, None if quantized else tiles.GRAM_COLUMNS):
            super().add_normal_equations(sums, b, dtype)
            return
        targets = b.dense(FLOAT64) if b else np.empty((m, 0))
        squares, scales = squared_norms(targets), np.ones(targets.shape[1])
        if b and dtype != FLOAT64:
            # b may lie far outside the range of float32.
            scales = reciprocal_power_of_two(np.sqrt(squares))
            targets = targets * scales
        # Narrow matrices are the long ones: a sum for each block keeps rounding from building up.
        gram = sums[0] if n >= 256 else np.zeros_like(sums[0])
        cross = np.zeros((n, len(scales)), order="F")
        products = tiles.INTEGER_PAIRS if quantized else dtype
        tiles.add_gram(self.stored, self.adjustment, targets, products, gram, cross)
        if gram is not sums[0]:
            sums[0] += gram
        if b:
            sums[1] += cross / scales
            sums[2] += squares

    def add_shifted_gram(self, out: Array, dtype: DType, shift: Array, owed: Array) -> None:
        if self._suits_tiles(dtype):
            self.adjusted(shift=shift).add_gram(out, dtype)
        else:
            super().add_shifted_gram(out, dtype, shift, owed)

    def shifted_sums(self, shift: Array) -> tuple[Array, Array]:
        from sketchla.kernels.dense import norm_loops

        if self.dtype.kind == "c" or not self.stored.size:
            return super().shifted_sums(shift)
        out, shifts = np.zeros((2, len(shift))), fused.frozen(shift[None], FLOAT64)
        if self.by_columns:
            norm_loops.shifted_row_sums(self.data.T, shifts, out)
        else:
            norm_loops.shifted_column_sums(self.data, shifts, out)
        return out[0], out[1]

    def solved(self, upper: Array, out: Array | None = None) -> Block:
        if not self._suits_tiles(upper.dtype, tiles.SQUARE_COLUMNS):
            return super().solved(upper, out)
        out = np.empty(self.shape) if out is None else out
        tiles.solve_rows(self.data, upper, out)
        return type(self)(out)

    def times_into(self, out: Array, matrix: Array, *, upper: bool = False) -> None:
        if self._suits_tiles(matrix.dtype, tiles.SQUARE_COLUMNS):
            tiles.multiply_rows(self.data, matrix, upper, out)
        else:
            super().times_into(out, matrix, upper=upper)

    def image_squares(self, matrix: Array, *, upper: bool = False) -> Array:
        if self._suits_tiles(matrix.dtype, tiles.IMAGE_COLUMNS):
            return tiles.image_squares(self.data, np.asfortranarray(matrix), upper)
        return super().image_squares(matrix, upper=upper)

    def thin_product(
        self, thin: Array, *, transposed: bool = False, norms: bool = True
    ) -> tuple[Array, Any]:
        if not self._suits_tiles(thin.dtype):
            return super().thin_product(thin, transposed=transposed, norms=norms)
        product, squares = tiles.thin_product(self.data, thin, transposed, norms)
        return product, self._guarded_norms(squares) if norms else None

    def _fuses(self, vectors: Array) -> bool:
        m, n = self.shape
        # A packed panel of short columns would be mostly padding, and many times the block's size.
        is_flat = self.by_columns and m < _SHORT_COLUMN < n / _SHORT_COLUMN
        is_thin = 0 < vectors.shape[1] <= fused.MOST_VECTORS
        return is_thin and not is_flat and self._suits_tiles(vectors.dtype)

    def _goes_one_by_one(self, vectors: Array, shift: Array | None = None) -> bool:
        """Tell whether to multiply by one vector at a time, in double precision."""
        most = _ONE_BY_ONE_UP_TO if self._fuses(vectors) else _ONE_BY_ONE_WITHOUT_TILES
        if self.adjustment.shift is not None and self.adjustment.shift.ndim == 2:
            most = 0
        as_reals = vectors.dtype.kind != "c" or (self.dtype.kind == "c" and not self.by_columns)
        return shift is None and as_reals and self.stored.size > 0 and 0 < vectors.shape[1] <= most

    def _fused(self, shift: Array | None, *operands: Any, adjoint: bool) -> tuple[Array, Array]:
        if shift is None:
            return tiles.multiply(self.stored, self.adjustment, *operands, adjoint=adjoint)
        return tiles.multiply(self.data, Adjustment(shift), *operands, adjoint=adjoint)

    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> Block:
        # Each call lays the matrix out anew, which only a tall block repays.
        is_tall = upper and shift is None and self.shape[0] >= 8 * self.shape[1]
        if is_tall and self._suits_tiles(matrix.dtype, tiles.IMAGE_COLUMNS):
            out = np.empty(self.shape, matrix.dtype)
            self.times_into(out, matrix, upper=True)
            return type(self)(out)
        by_blas = matrix.shape[1] == 1 and shift is None and not self._is_copied_for(matrix.dtype)
        if upper or by_blas or not self._fuses(matrix):
            return super().times(matrix, upper=upper, shift=shift)
        return type(self)(self._fused(shift, matrix, None, None, adjoint=False)[0])

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        if self._goes_one_by_one(vectors, shift):
            nothing = np.empty((0, vectors.shape[1]), double(vectors.dtype))
            return self._residual_one_by_one(DenseBlock(vectors), nothing)[0].astype(vectors.dtype)
        if self._fuses(vectors):
            return self._fused(shift, None, vectors, None, adjoint=True)[0]
        return super().adjoint_times(vectors, shift)

    def normal_times(
        self, vectors: Array, shift: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        if weights is None and self._goes_one_by_one(vectors, shift):
            product, squares = self.residual(None, -vectors.astype(double(vectors.dtype)))
            return product.astype(vectors.dtype, copy=False), squares
        if self._fuses(vectors):
            return self._fused(shift, vectors, None, weights, adjoint=True)
        return super().normal_times(vectors, shift, weights)

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        if self._goes_one_by_one(x):
            return self._residual_one_by_one(b, x)
        if self._fuses(x):
            return self._fused(None, -x, b.dense(x.dtype) if b else None, None, adjoint=True)
        return super().residual(b, x)

    def _residual_one_by_one(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        """An x without rows stands for zeros."""
        m, (n, k), is_complex = self.shape[0], x.shape, x.dtype.kind == "c"
        targets = b.dense(double(self.dtype)) if b else np.zeros((m, k), x.dtype)
        if not is_complex:
            return self._real_residual(self.stored, targets, x.T)
        # Seen as real, the rows give Re(Ax) against conj(x) and Im(Ax) against i·conj(x).
        pairs = np.stack([x.T.conj(), 1j * x.T.conj()], axis=1).reshape(2 * k, n)
        targets, pairs = (_as_real(np.ascontiguousarray(part)) for part in (targets, pairs))
        sums, squares = self._real_residual(_as_real(self.data), targets, pairs)
        conjugates = sums[::2] - 1j * sums[1::2]
        return conjugates[:, ::2] + 1j * conjugates[:, 1::2], squares[::2] + squares[1::2]

    def _real_residual(self, a: Array, b: Array, xt: Array) -> tuple[Array, Array]:
        from sketchla.kernels.dense import loops

        k, n = len(xt), a.shape[1] + self.adjustment.ones
        run, high, low = np.zeros((3, k, n // 8 * 8 + 8))
        squares = np.zeros(k)
        adjusted = self.adjustment.of(a)
        shift = None if self.adjustment.is_plain else adjusted.shift
        factors = adjusted.factors if adjusted.factor_step else None
        sums = np.ascontiguousarray(xt), run, high, low, squares
        if adjusted.by_columns:
            tile = fused.aligned(FLOAT64, 1, (256 if n < 8 else 512) + 8)
            shift = None if shift is None else shift[0]
            loops.residual_by_columns(a.T, fused.frozen(b.T, FLOAT64), *sums, shift, factors, tile)
        else:
            loops.residual_by_rows(a, fused.frozen(b, FLOAT64), *sums, shift, factors)
        return (high + low)[:, :n].T, squares
