"""Dense blocks whose primitives are NumPy and BLAS. `compiled.py` has those for large input."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array, DType, double
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms

#: What the second-level cache holds with room to spare.
CACHE_BYTES = 1 << 19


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

    def _is_copied_for(self, dtype: DType) -> bool:
        return dtype != self.dtype

    def add_gram(self, out: Array, dtype: DType) -> None:
        # Narrow matrices are the long ones: a sum for each block keeps rounding from building up.
        in_place = dtype == out.dtype and len(out) >= 256
        part = out if in_place else np.zeros(out.shape, dtype, order="F")
        copies = self._is_copied_for(dtype) or dtype.kind == "c"
        rows = (
            max(512, CACHE_BYTES // (1 + len(out) * self.dtype.itemsize))
            if copies
            else self.shape[0]
        )
        if self.by_columns:  # long runs of a column are read faster
            rows = max(rows, min(4096, (1 << 22) // (len(out) + 1)))
        for _, tile in self.runs(rows):
            blas.add_gram(part, tile.dense(part.dtype))
        if not in_place:
            out += part

    def add_cross(self, out: Array, other: Block) -> None:
        if not isinstance(other, DenseBlock):
            other.add_cross(out.T, self)
        else:
            blas.add_product(out, self.data.T, other.dense(out.dtype))

    def _shifted_runs(self, dtype: DType, shift: Array | None) -> Iterator[tuple[slice, Array]]:
        """Yield A − shift in this type: whole if that takes no copy, and else run by run."""
        if shift is None and not self._is_copied_for(dtype):
            yield slice(None), self.data
            return
        for span, run in self.cached_runs():
            own = shift[span] if shift is not None and shift.ndim == 2 else shift
            yield span, run.dense(dtype) if own is None else run.scaled(dtype, shift=own).data

    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> Block:
        if upper and shift is None:
            return type(self)(blas.times_upper(self.data, matrix))
        parts = [blas.product(a, matrix) for _, a in self._shifted_runs(matrix.dtype, shift)]
        return type(self)(np.concatenate(parts) if parts[1:] else parts[0])

    def thin_product(
        self, thin: Array, *, transposed: bool = False, norms: bool = True
    ) -> tuple[Array, Any]:
        a = self.dense(double(self.dtype))
        return blas.product(a.T if transposed else a, thin), self.row_norms() if norms else None

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        product = np.zeros((self.shape[1], vectors.shape[1]), double(vectors.dtype))
        for span, a in self._shifted_runs(vectors.dtype, shift):
            product += pairwise_adjoint(a, vectors[span])
        return product.astype(vectors.dtype, copy=False)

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
