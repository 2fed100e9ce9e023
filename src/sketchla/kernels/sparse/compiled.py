"""Large sparse blocks, whose hot primitives run as compiled loops."""

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array, double
from sketchla.kernels import blas, fused
from sketchla.kernels.block import Block
from sketchla.kernels.dense.compiled import CompiledDenseBlock
from sketchla.kernels.fallback import falls_back
from sketchla.kernels.sparse.block import SparseBlock

#: Rows of A·V that are made before they are multiplied back, and cache lines in each.
_RUN_ROWS, _MOST_LINES = 32, 4
#: A larger group of vectors, with its sums, slows each thread more than another read of A would.
_GROUP_BYTES = 4_500_000
#: With fewer entries in a row and more vectors than this, writing A·V is most of the work, and
#: SciPy does that with less copying.
_SHORT_ROWS, _MOST_FOR_SHORT_ROWS = 32, 16


@falls_back
class CompiledSparseBlock(SparseBlock):
    """A sparse block whose hot primitives run as compiled loops."""

    _dense_kind = CompiledDenseBlock

    @property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.data.indptr, self.data.indices, self.data.data

    def row_squares(self) -> Array:
        from sketchla.kernels.sparse import loops

        out = np.empty(self.shape[0])
        loops.row_squares(self.data.indptr, self.data.data, out)
        return out

    def column_squares(self) -> Array:
        from sketchla.kernels.sparse import loops

        out = np.zeros(self.shape[1])
        loops.column_squares(self.data.indices, self.data.data, out)
        return out

    def predecessors(self) -> Array:
        from sketchla.kernels.sparse import loops

        highest = np.full(self.shape[1], -1, self.data.indices.dtype)
        loops.predecessors(self.data.indptr, self.data.indices, highest)
        return highest

    def cross(self, left: Array, right: Array, *, disjoint: bool) -> sparse.csr_array:
        from sketchla.kernels.sparse import cross_loops

        (m, n), dtype, shape = self.shape, double(self.dtype), (len(left), len(right))
        index = self.data.indptr.dtype
        places = np.full((2, n), -1, np.int32)
        places[0, left], places[1, right] = np.arange(shape[0]), np.arange(shape[1])
        if 8 * shape[0] * shape[1] <= self.data.nnz:
            dense = np.zeros(shape, dtype)
            cross_loops.add_dense(self._arrays, places, dense)
            return sparse.csr_array(dense)
        if not disjoint:
            return super().cross(left, right, disjoint=False)
        own, starts = np.empty(m, index), np.zeros(shape[0] + 2, index)
        size = cross_loops.count_terms(self._arrays, places, own, starts)
        out = np.empty(size, dtype), np.empty(size, index), starts
        size = cross_loops.sum_terms(self._arrays, places, own, out, np.full(shape[1], -1, index))
        product = sparse.csr_array((out[0][:size], out[1][:size], starts[:-1]), shape=shape)
        product.sort_indices()
        return product

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        from sketchla.kernels.sparse import loops

        loops.scatter_rows(*self._arrays, targets, values, out)

    def _add_outer_products(self, out: Array, other: SparseBlock, *, lower: bool) -> None:
        from sketchla.kernels.sparse import loops

        right = other.data.indptr, other.data.indices, other.data.data
        loops.add_outer_products(self._arrays, right, lower, out)

    def add_sparse_product(self, out: Array, matrix: sparse.csr_array) -> None:
        from sketchla.kernels.sparse import loops

        loops.add_product(self._arrays, (matrix.indptr, matrix.indices, matrix.data), out)

    def shifted_sums(self, shift: Array) -> tuple[Array, Array]:
        from sketchla.kernels.sparse import loops

        if self.dtype.kind == "c":
            return super().shifted_sums(shift)
        out = np.zeros((len(shift), 4))
        out[:, 3] = shift
        loops.shifted_column_sums(self.data.indices, self.data.data, out)
        absent = self.shape[0] - out[:, 2]
        return out[:, 0] - absent * shift, out[:, 1] + absent * shift * shift

    def _fuses(self, vectors: Array, shift: Array | None = None) -> bool:
        """A single vector would leave the lanes empty, so it has a loop of its own."""
        is_real = "c" not in (self.dtype.kind, vectors.dtype.kind)
        return is_real and vectors.shape[1] > (shift is None) and 0 not in self.shape

    def _fuses_image(self, matrix: Array, shift: Array | None) -> bool:
        has_short_rows = self.data.nnz < _SHORT_ROWS * self.shape[0]
        suits_scipy = has_short_rows and shift is None and matrix.dtype == FLOAT64
        most = _MOST_FOR_SHORT_ROWS if suits_scipy else fused.MOST_VECTORS
        return matrix.shape[1] <= most and self._fuses(matrix, shift)

    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> Block:
        if not self._fuses_image(matrix, shift):
            return super().times(matrix, upper=upper, shift=shift)
        out = np.empty((self.shape[0], matrix.shape[1]), matrix.dtype)
        self.store_image(out, matrix, shift)
        return self._dense_kind(out)

    def store_image(self, out: Array, vectors: Array, shift: Array | None = None) -> None:
        if self._fuses_image(vectors, shift):
            self._fused(shift, vectors, None, None, adjoint=False, images=out)
        else:
            super().store_image(out, vectors, shift)

    def normal_times_with_image(
        self, out: Array, vectors: Array, shift: Array | None = None, weights: Array | None = None
    ) -> Array:
        if not self._fuses(vectors, shift):
            return super().normal_times_with_image(out, vectors, shift, weights)
        return self._fused(shift, vectors, None, weights, adjoint=True, images=out)[0]

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        if not self._fuses(vectors, shift):
            return super().adjoint_times(vectors, shift)
        return self._fused(shift, None, vectors, None, adjoint=True)[0]

    def _unshifted_adjoint(self, vectors: Array) -> Array:
        return self._residual_one_by_one(vectors, np.empty((0, vectors.shape[1]), vectors.dtype))[0]

    def normal_times(
        self, vectors: Array, shift: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        if self._fuses(vectors, shift):
            return self._fused(shift, vectors, None, weights, adjoint=True)
        is_real = "c" not in (self.dtype.kind, vectors.dtype.kind)
        if shift is None and weights is not None and is_real and vectors.shape[1] == 1:
            from sketchla.kernels.sparse import loops

            pairs = np.zeros(2 * self.shape[1])
            pairs[::2] = vectors[:, 0]
            squares = loops.weighted_normal(self._arrays, fused.frozen(weights, FLOAT64), pairs)
            return pairs[1::2, None].astype(vectors.dtype), np.array([squares])
        if shift is not None or weights is not None:
            return super().normal_times(vectors, shift, weights)
        product, squares = self.residual(None, -vectors.astype(double(vectors.dtype), copy=False))
        return product.astype(vectors.dtype, copy=False), squares

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        targets = b.dense(double(x.dtype)) if b else None
        if self._fuses(x):
            return self._fused(None, -x, targets, None, adjoint=True)
        return self._residual_one_by_one(targets, x)

    def _residual_one_by_one(self, b: Array | None, x: Array) -> tuple[Array, Array]:
        """An x without rows stands for zeros."""
        from sketchla.kernels.sparse import loops

        n, k = self.shape[1], x.shape[1]
        # Without b the sums do not cancel, and short ones then need no compensation.
        plain = b is None and self.data.nnz < 512 * n
        targets = np.zeros((k, 0), x.dtype) if b is None else b.T
        sums, squares = np.zeros((k, n, 1 if plain else 2), x.dtype), np.empty(k)
        for c in range(k):
            vectors = np.ascontiguousarray(targets[c]), np.ascontiguousarray(x[:, c])
            squares[c] = loops.residual(*self._arrays, *vectors, sums[c])
        return (sums[:, :, 0] if plain else sums[:, :, 0] + sums[:, :, 1]).T, squares

    def _fused(
        self,
        shift: Array | None,
        vectors: Array | None,
        targets: Array | None,
        weights: Array | None,
        *,
        adjoint: bool,
        images: Array | None = None,
    ) -> tuple[Array, Array]:
        """Run the loop of `kernels/fused.py` on each group of columns that fits the registers.

        Y goes to `images`, if they are given. Without `adjoint` the sums have no rows.
        """
        from sketchla.kernels.sparse import fused_loop

        leading, n = fused.leading(vectors, targets), self.shape[1]
        dtype, k, lanes = leading.dtype, leading.shape[1], fused.LINE_BYTES // leading.itemsize
        most = min(max(_GROUP_BYTES // (n * fused.LINE_BYTES), 1), _MOST_LINES)
        # The shift is the outer product of these two, where an empty `left` stands for ones.
        left, right = np.empty(0), np.empty((1, 0), dtype)
        if shift is not None and shift.ndim == 1:
            right = shift[None].astype(dtype)
        elif shift is not None:
            left, right = shift[:, 0], np.ones((1, n), dtype)
        left, first = fused.frozen(left, FLOAT64), 0
        sums, squares = np.empty((n * adjoint, k), dtype), np.empty(k)
        while first < k:
            # LLVM makes slow code for a vector whose length is not a power of two.
            lines = 1 << (min(most, -(-(k - first) // lanes)).bit_length() - 1)
            width = lines * lanes
            span, first = slice(first, first + width), first + width
            own = [x if x is None else x[:, span] for x in (vectors, targets, images)]
            given = fused.operands(self.shape, width, own[0], own[1], weights, adjoint, own[2])
            offset = fused.aligned(dtype, int(shift is not None), width)
            if shift is not None and vectors is not None:
                blas.add_product(offset, -right, given.vectors)
            buffers = fused.aligned(dtype, 2, _RUN_ROWS, width)
            fused_loop.multiply(self._arrays, n, left, offset, given, (0,) * lines, *buffers)
            if shift is not None and adjoint:
                blas.add_product(
                    given.recent[:n], -right.T, (given.sums[n] + given.recent[n])[None]
                )
            squares[span] = fused.results(given, n, sums[:, span])[1]
        return sums, squares

    def quadratic_forms(self, matrix: Array) -> Array:
        from sketchla.kernels.sparse import loops

        out = np.empty(self.shape[0])
        loops.quadratic_forms(*self._arrays, matrix, out)
        return out
