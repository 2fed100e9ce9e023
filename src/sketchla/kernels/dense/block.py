"""Dense blocks: NumPy and BLAS throughout, and compiled loops for large input."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array, DType, double, real
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.dense import tiles
from sketchla.kernels.fallback import falls_back

_CACHE_BYTES = 1 << 19
_PANEL_BYTES = 1 << 22
# With more right-hand sides than this, two BLAS products beat the fused loop.
_FUSED_UP_TO = 6


def accurate_run(columns: int) -> int:
    """Return how many rows of Aᴴr may be added one after another."""
    return 32 if columns < 8 else 128 if columns < 64 else 512


def pairwise_adjoint(a: Array, r: Array) -> Array:
    """Return aᴴr, adding short runs of rows pairwise so that rounding does not build up."""
    (m, n), k = a.shape, r.shape[1]
    run, r = accurate_run(n), r.conj()
    if m <= 4 * run or n * k == 0:
        return blas.product(a.T, r).conj()
    whole = m - m % run
    runs = r[:whole].reshape(-1, run, k).transpose(0, 2, 1) @ a[:whole].reshape(-1, run, n)
    while len(runs) > 8:
        half = len(runs) // 2
        runs[:half] += runs[-half:]
        runs = runs[:-half]
    adjoint: Array = (runs.sum(axis=0).T + a[whole:].T @ r[whole:]).conj()
    return adjoint


class DenseBlock(Block):
    """A block held in a NumPy array of a native floating type."""

    data: Array

    def __init__(self, data: Array) -> None:
        self.data = data
        self.dtype = data.dtype
        self.shape = data.shape

    @property
    def by_columns(self) -> bool:
        """Whether the block is in Fortran order."""
        return self.data.strides[0] < self.data.strides[1] or self.shape[1] == 1

    def take(self, rows: Array | slice) -> Self:
        if isinstance(rows, np.ndarray) and self.by_columns:
            return type(self)(self.data.T[:, rows].T)
        return type(self)(self.data[rows])

    def columns(self, columns: Array) -> Self:
        return type(self)(self.data[:, columns])

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        return cls(np.concatenate([block.data for block in blocks]))

    def dense(self, dtype: DType) -> Array:
        return self.data.astype(dtype, copy=False)

    def conj(self) -> Self:
        return type(self)(self.data.conj())

    def squared(self) -> Self:
        return type(self)(np.square(np.abs(self.data), dtype=FLOAT64))

    def scaled(
        self,
        dtype: DType,
        *,
        rows: Array | None = None,
        shift: Array | None = None,
        columns: Array | None = None,
        ones: bool = False,
    ) -> Self:
        m, n = self.shape
        out = np.empty((m, n + ones), dtype, order="F" if self.by_columns or n < 12 else "C")
        if shift is None and rows is not None:
            np.multiply(self.data, rows[:, None], out=out[:, :n])
            out[:, n:] = rows[:, None]
        else:
            np.subtract(self.data, np.zeros(1) if shift is None else shift, out=out[:, :n])
            out[:, n:] = 1
            if rows is not None:
                out *= rows[:, None]
        if columns is not None:
            out *= columns
        return type(self)(out)

    def row_squares(self) -> Array:
        return squared_norms(self.data.T)

    def column_squares(self) -> Array:
        return squared_norms(self.data)

    def peaks(self, axis: int) -> Array:
        peaks: Array = np.abs(self.data).max(axis=axis, initial=0).astype(FLOAT64)
        return peaks

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        out += sketch_matrix(targets, values, len(out)) @ self.data

    def add_gram(self, out: Array, dtype: DType) -> None:
        # Narrow matrices are the long ones: a sum for each block keeps rounding from building up.
        in_place = dtype == out.dtype and len(out) >= 256
        part = out if in_place else np.zeros(out.shape, dtype, order="F")
        copies = dtype != self.dtype or dtype.kind == "c"
        rows = max(512, _CACHE_BYTES // (1 + self.data[:1].nbytes)) if copies else self.shape[0]
        if self.by_columns:  # long runs of a column are read faster
            rows = max(rows, min(4096, (1 << 22) // (len(out) + 1)))
        for _, tile in self.runs(rows):
            blas.add_gram(part, tile.data)
        if not in_place:
            out += part

    def add_cross(self, out: Array, other: Block) -> None:
        if not isinstance(other, DenseBlock):
            other.add_cross(out.T, self)
        else:
            blas.add_product(out, self.data.T, other.dense(out.dtype))

    def _shifted(self, dtype: DType, shift: Array | None) -> Array:
        return self.dense(dtype) if shift is None else self.scaled(dtype, shift=shift).data

    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> Block:
        if upper and shift is None:
            return type(self)(blas.times_upper(self.data, matrix))
        return type(self)(blas.product(self._shifted(matrix.dtype, shift), matrix))

    def thin_product(self, thin: Array, *, transposed: bool = False) -> tuple[Array, Array]:
        """Return A·thin or Aᵀ·thin in double precision, and the `row_norms`."""
        a = self.dense(double(self.dtype))
        return blas.product(a.T if transposed else a, thin), self.row_norms()

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        product = pairwise_adjoint(self._shifted(vectors.dtype, shift), vectors)
        return product.astype(double(product.dtype), copy=False)

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        a = self.dense(x.dtype)
        r = blas.product(a, -x)
        if b:
            r += b.dense(x.dtype)
        return pairwise_adjoint(a, r), squared_norms(r)


@functools.singledispatch
def as_block(array: Array) -> Block:
    """Return a matrix that the library computed as a block, wherever it lives."""
    return DenseBlock(array)


def sketch_matrix(targets: Array, values: Array, d: int) -> sparse.csc_array:
    """Return the sparse matrix that has these entries in its columns."""
    nnz, m = targets.shape
    starts = np.arange(0, nnz * m + 1, nnz)
    return sparse.csc_array((values.T.ravel(), targets.T.ravel(), starts), shape=(d, m))


@functools.singledispatch
def spread_rows(y: Array, targets: Array, values: Array) -> Array:
    """Return the transpose of that matrix times y."""
    spread: Array = sketch_matrix(targets, values, len(y)).T @ y
    return spread


def _as_real(a: Array) -> Array:
    """View a matrix with contiguous rows as real, with twice the columns if it is complex."""
    return a.view(real(a.dtype))


@falls_back
class CompiledDenseBlock(DenseBlock):
    """A dense block whose memory-bound primitives run as compiled loops."""

    def __init__(self, data: Array) -> None:
        if 1 in data.shape and data.flags.forc:
            # NumPy leaves the stride along an axis of length 1 arbitrary.
            data = data.ravel().reshape(data.shape, order="F" if data.shape[1] == 1 else "C")
        if not (blas.has_contiguous_rows(data) or blas.has_contiguous_rows(data.T)):
            data = np.array(data, order="F" if abs(data.strides[0]) < abs(data.strides[1]) else "C")
        super().__init__(data)

    @property
    def by_columns(self) -> bool:
        return blas.has_contiguous_rows(self.data.T)

    def row_squares(self) -> Array:
        from sketchla.kernels.dense import loops

        m = self.shape[0]
        if not self.by_columns:
            out = np.empty(m)
            loops.row_squares(_as_real(self.data), out)
            return out
        at = _as_real(self.data.T)
        parts = np.zeros((1, at.shape[1]))
        loops.column_squares(at, parts)
        return parts[0] if at.shape[1] == m else parts[0, ::2] + parts[0, 1::2]

    def gather_into(self, out: Array, rows: Array, factors: Array, part: int, parts: int) -> None:
        """Fill one contiguous part of out = diag(factors)·A[rows], which is in A's memory order."""
        from sketchla.kernels.dense import loops

        length = out.shape[self.by_columns]
        own = slice(length * part // parts, length * (part + 1) // parts)
        if self.by_columns:
            loops.gather_columns(self.data.T[own], rows, factors, out.T[own])
        else:
            loops.gather_rows(_as_real(self.data), rows[own], factors[own], _as_real(out[own]))

    def column_squares(self) -> Array:
        return type(self)(self.data.T).row_squares()

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        from sketchla.kernels.dense import loops

        if out.dtype.kind != self.dtype.kind:
            self.scaled(out.dtype).add_sketch(out, targets, values)
            return
        (m, n), transposes = self.shape, self.by_columns and self.shape[1] > 1
        # A cached panel pays if each row of the output is added to several times.
        visits = m * len(targets) / len(out)
        if transposes and (self.dtype.kind == "c" or visits < 1):
            for span, tile in self.runs(1 + _PANEL_BYTES // (n * self.dtype.itemsize)):
                copy = np.empty(tile.shape, self.dtype)
                tile.copy_into(copy)
                type(self)(copy).add_sketch(out, targets[:, span], values[:, span])
        elif transposes:
            tiles.add_sketch(out, self.data, targets, values)
        elif n >= 64 and len(targets) > 1 and visits >= 8 and out.nbytes > 2 * _CACHE_BYTES:
            tiles.add_sketch(_as_real(out), _as_real(self.data), targets, values)
        else:
            loops.scatter_rows(_as_real(self.data), targets, values, _as_real(out))

    def _suits_tiles(self, dtype: DType, columns: range) -> bool:
        is_real = "c" not in (self.dtype.kind, dtype.kind)
        return is_real and self.shape[1] in columns and tiles.available()

    def add_gram(self, out: Array, dtype: DType) -> None:
        if not (out.dtype == FLOAT64 and self._suits_tiles(dtype, tiles.GRAM_COLUMNS)):
            super().add_gram(out, dtype)
            return
        part = np.zeros_like(out)
        tiles.add_gram(part, self.data, dtype)
        out += part

    def image_squares(self, matrix: Array, *, upper: bool = False) -> Array:
        if self._suits_tiles(matrix.dtype, tiles.IMAGE_COLUMNS):
            return tiles.image_squares(self.data, np.asfortranarray(matrix), upper)
        return super().image_squares(matrix, upper=upper)

    def thin_product(self, thin: Array, *, transposed: bool = False) -> tuple[Array, Array]:
        if "c" in (self.dtype.kind, thin.dtype.kind) or not tiles.available():
            return super().thin_product(thin, transposed=transposed)
        product, squares = tiles.thin_product(self.data, thin, transposed)
        return product, self._guarded_norms(squares)

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        k = vectors.shape[1]
        if k > _FUSED_UP_TO or shift is not None:
            return super().adjoint_times(vectors, shift)
        zeros = np.zeros((self.shape[1], k), double(vectors.dtype))
        return self.residual(DenseBlock(vectors), zeros)[0]

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        (m, n), k = self.shape, x.shape[1]
        is_complex = x.dtype.kind == "c"
        if k > _FUSED_UP_TO or (is_complex and (self.by_columns or self.dtype.kind != "c")):
            return super().residual(b, x)
        targets = b.dense(double(self.dtype)) if b else np.broadcast_to(x[:1] * 0, (m, k))
        if not is_complex:
            return self._real_residual(self.data, targets, x.T)
        # Seen as real, the rows give Re(Ax) against conj(x) and Im(Ax) against i·conj(x).
        pairs = np.stack([x.T.conj(), 1j * x.T.conj()], axis=1).reshape(2 * k, n)
        targets, pairs = (_as_real(np.ascontiguousarray(part)) for part in (targets, pairs))
        sums, squares = self._real_residual(_as_real(self.data), targets, pairs)
        conjugates = sums[::2] - 1j * sums[1::2]
        return conjugates[:, ::2] + 1j * conjugates[:, 1::2], squares[::2] + squares[1::2]

    def _real_residual(self, a: Array, b: Array, xt: Array) -> tuple[Array, Array]:
        from sketchla.kernels.dense import loops

        k, n = xt.shape
        run, high, low = np.zeros((3, k, n // 8 * 8 + 8))
        squares = np.zeros(k)
        b = b.view()
        b.flags.writeable = False  # one compiled version, with or without a right-hand side
        operands = b, np.ascontiguousarray(xt), run, high, low, squares
        if self.by_columns:
            tile = 256 if n < 8 else 512
            loops.residual_by_columns(a.T, *operands, np.zeros((1, tile + 8)))
        else:
            loops.residual_by_rows(a, *operands)
        return (high + low)[:, :n].T, squares
