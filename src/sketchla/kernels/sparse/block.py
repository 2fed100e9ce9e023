"""Sparse blocks whose primitives are SciPy's. `compiled.py` has those for large input."""

import copy
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array, DType, double
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.dense.block import DenseBlock, sketch_matrix

# Above this share of stored entries, BLAS on a dense tile beats sparse outer products.
_DENSE_ENOUGH = 0.15


@functools.lru_cache(256)
def _empty(m: int, n: int) -> sparse.csr_array:
    matrix = sparse.csr_array((m, n))
    matrix.indptr = None  # the cache keeps nothing of length m
    return matrix


def _csr(data: Array, columns: Array, starts: Array, n: int) -> sparse.csr_array:
    """Wrap three arrays. SciPy's constructor would copy views and scan the indices."""
    matrix = copy.copy(_empty(len(starts) - 1, n))
    matrix.data, matrix.indices, matrix.indptr = data, columns, starts
    return matrix


class SparseBlock(Block):
    """A block held in a CSR array with sorted indices and no duplicates."""

    data: sparse.csr_array
    _dense_kind: type[DenseBlock] = DenseBlock

    def __init__(self, data: sparse.csr_array) -> None:
        self.data = data
        self.dtype = data.dtype
        self.shape = data.shape

    def _with_values(self, values: Array) -> Self:
        return type(self)(_csr(values, self.data.indices, self.data.indptr, self.shape[1]))

    def _per_entry(self, per_row: Array) -> Array:
        return np.repeat(per_row, np.diff(self.data.indptr))

    def _dense_tiles(self, dtype: DType) -> list[tuple[slice, Self]]:
        return list(self.runs(max(256, (1 << 21) // (dtype.itemsize * self.shape[1] + 1))))

    def take(self, rows: Array | slice) -> Self:
        if not isinstance(rows, slice):
            return type(self)(self.data[rows])
        start, stop, _ = rows.indices(self.shape[0])
        starts = self.data.indptr[start : stop + 1]
        span = slice(starts[0], starts[-1])
        return type(self)(
            _csr(self.data.data[span], self.data.indices[span], starts - starts[0], self.shape[1])
        )

    def columns(self, columns: Array) -> Self:
        return type(self)(self.data[:, columns].sorted_indices())

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        return cls(sparse.vstack([block.data for block in blocks], format="csr"))

    def dense(self, dtype: DType) -> Array:
        entries: Array = self.data.toarray().astype(dtype, copy=False)
        return entries

    def conj(self) -> Self:
        return self._with_values(self.data.data.conj()) if self.dtype.kind == "c" else self

    def squared(self) -> Self:
        return self._with_values(np.square(np.abs(self.data.data, dtype=FLOAT64)))

    def scaled(
        self,
        dtype: DType,
        *,
        rows: Array | None = None,
        shift: Array | None = None,
        columns: Array | None = None,
        ones: bool = False,
    ) -> Self:
        (m, n), block = self.shape, self
        if shift is not None and shift.ndim == 2:
            across = sparse.csr_array(np.ones((1, n)))
            block, shift = type(self)(self.data - sparse.csr_array(shift) @ across), None
        if shift is not None and not ones:
            subtracted = shift.take(self.data.indices)
            # If the shifted columns are full, no entry is added and the indices can be shared.
            if np.count_nonzero(subtracted) == m * np.count_nonzero(shift):
                block, shift = self._with_values(self.data.data - subtracted), None
        if ones or shift is not None:
            offsets = np.append(np.zeros(n) if shift is None else -shift, np.ones(int(ones)))
            filled = np.flatnonzero(offsets).astype(self.data.indices.dtype)
            starts = np.arange(m + 1) * filled.size
            added = (np.tile(offsets[filled], m), np.tile(filled, m), starts)
            own = _csr(block.data.data, block.data.indices, block.data.indptr, n + ones)
            block = type(self)(own + sparse.csr_array(added, shape=own.shape))
        values = block.data.data
        if rows is not None:
            values = values * block._per_entry(rows)
        if columns is not None:
            values = values * columns[block.data.indices]
        return block._with_values(values.astype(dtype, copy=False))

    def row_squares(self) -> Array:
        squares: Array = self.squared().data @ np.ones(self.shape[1])
        return squares

    def column_squares(self) -> Array:
        return np.bincount(self.data.indices, self.squared().data.data, self.shape[1]).astype(float)

    def column_counts(self) -> Array:
        return np.bincount(self.data.indices, minlength=self.shape[1])

    def predecessors(self) -> Array:
        """Return for each column the highest one that comes just before it in a row, or −1."""
        columns, starts = self.data.indices, self.data.indptr
        before, highest = np.roll(columns, 1), np.full(self.shape[1], -1, columns.dtype)
        before[starts[starts < len(columns)]] = -1
        np.maximum.at(highest, columns, before)
        return highest

    def cross(self, left: Array, right: Array, *, disjoint: bool) -> sparse.csr_array:
        """Return A[:, left]ᴴ·A[:, right]; `disjoint` promises that no two of `left` share a row."""
        chosen = self.data[:, left].astype(double(self.dtype), copy=False)
        return (chosen.T.tocsr().conj(copy=False) @ self.data)[:, right].sorted_indices()

    def columns_as_rows(self) -> Self:
        """Return the transpose less its empty rows, in runs that rise in length and are alike.

        Threads then finish together, and the processor foresees where each short row ends.
        """
        (m, n), lengths = self.shape, self.column_counts()
        order = np.argsort(np.minimum(lengths, 255).astype(np.uint8), kind="stable")
        filled = order[n - np.count_nonzero(lengths) :]
        places = np.empty(n, self.data.indices.dtype)
        places[np.concatenate([filled[run::64] for run in range(64)])] = np.arange(len(filled))
        moved = _csr(self.data.data, places.take(self.data.indices), self.data.indptr, len(filled))
        by_column = moved.tocsc()
        return type(self)(_csr(by_column.data, by_column.indices, by_column.indptr, m))

    def peaks(self, axis: int) -> Array:
        places = self._per_entry(np.arange(self.shape[0])) if axis else self.data.indices
        peaks = np.zeros(self.shape[1 - axis])
        np.maximum.at(peaks, places, np.abs(self.data.data).astype(FLOAT64, copy=False))
        return peaks

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        out += (sketch_matrix(targets, values, len(out)) @ self.data).toarray()

    @property
    def _is_nearly_dense(self) -> bool:
        return bool(self.data.nnz > _DENSE_ENOUGH * self.shape[0] * self.shape[1])

    def add_gram(self, out: Array, dtype: DType) -> None:
        if self._is_nearly_dense:
            for _, tile in self._dense_tiles(dtype):
                DenseBlock(tile.dense(dtype)).add_gram(out, dtype)
        else:
            self._add_outer_products(out.T, self.conj(), lower=True)

    def add_cross(self, out: Array, other: Block) -> None:
        if isinstance(other, SparseBlock):
            self._add_outer_products(out, other, lower=False)
        else:
            out += self.data.T @ other.dense(out.dtype)

    def _add_outer_products(self, out: Array, other: "SparseBlock", *, lower: bool) -> None:
        product = self.data.T.astype(out.dtype) @ other.data
        out += (sparse.tril(product) if lower else product).toarray()

    def add_shifted_gram(self, out: Array, dtype: DType, shift: Array, owed: Array) -> None:
        if self._is_nearly_dense:
            for _, tile in self._dense_tiles(dtype):
                self._dense_kind(tile.dense(self.dtype)).add_shifted_gram(out, dtype, shift, owed)
        else:
            self.add_gram(out, dtype)
            owed += self.shifted_sums(np.zeros_like(shift))[0] - self.shape[0] / 2 * shift

    def shifted_sums(self, shift: Array) -> tuple[Array, Array]:
        stored = self._with_values(self.data.data - shift[self.data.indices])
        absent = self.shape[0] - self.column_counts()
        sums = np.ones(self.shape[0]) @ stored.data - absent * shift
        return sums, stored.column_squares() + absent * np.abs(shift) * np.abs(shift)

    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> Block:
        product = self.data @ matrix
        if shift is not None:
            product = product - (shift @ matrix if shift.ndim == 1 else shift * matrix.sum(axis=0))
        return self._dense_kind(product)

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        wide = vectors.astype(double(vectors.dtype), copy=False)
        product = self._unshifted_adjoint(wide)
        if shift is not None and shift.ndim == 1:
            product -= np.outer(shift.conj(), np.asfortranarray(wide).sum(axis=0))
        elif shift is not None:
            product -= shift.conj().T @ wide
        return product.astype(vectors.dtype, copy=False)

    def _unshifted_adjoint(self, vectors: Array) -> Array:
        by_column = self.data.tocsc()
        filled = np.flatnonzero(np.diff(by_column.indptr))
        product = np.zeros((self.shape[1], vectors.shape[1]), vectors.dtype)
        for c in range(vectors.shape[1] if filled.size else 0):
            # `reduceat` adds pairwise, which SciPy's product does not.
            terms = by_column.data.conj() * vectors[by_column.indices, c]
            product[filled, c] = np.add.reduceat(terms, by_column.indptr[filled])
        return product

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        r = self.data @ -x
        if b:
            r += b.dense(x.dtype)
        return self.adjoint_times(r), squared_norms(r)
