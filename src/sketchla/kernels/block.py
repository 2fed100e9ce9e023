"""What every kind of block can do.

A block holds some rows of a matrix wherever they live. Operands and results are NumPy arrays, or
stand in for them on a device, so the algorithms above never learn how or where the rows are stored.

Several primitives take a `shift`, and then work on A − shift as NumPy would broadcast it: a vector
has an entry for each column, and an m×1 matrix one for each row. It is in double precision.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np

from sketchla._types import LEAST_SAFE_NORM, MOST_SAFE_NORM, Array, DType, double, is_single, real
from sketchla.kernels import blas
from sketchla.kernels.fused import MOST_VECTORS

#: Entries from which a result that was made on a device stays there.
RESIDENT_FROM = 1 << 16
#: Entries of a copy that stays in the second-level cache.
_RUN_ENTRIES = 1 << 16
#: How much rounding to 16-bit integers typically changes a column, beside its norm. The most is
#: √3 times that.
QUANTIZED_EPS = 2e-4


def to_host_if_small(result: Array, order: Literal["F"] | None = None) -> Array:
    """Bring a small result to the host, which has no launch or transfer to wait for."""
    return result if result.size >= RESIDENT_FROM else np.asarray(result, order=order)


def shared_home(blocks: Sequence["Block"]) -> Any:
    """Return the first block's `home` if all are on a device, and otherwise the host's."""
    homes = [block.home for block in blocks]
    return None if any(home is None for home in homes) else homes[0]


@functools.singledispatch
def squared_norms(a: Array) -> Array:
    """Return the squared norm of each column of a small matrix."""
    if a.dtype.kind == "c":
        return squared_norms(a.real) + squared_norms(a.imag)
    squares: Array = np.einsum("ij,ij->j", a, a, dtype=np.float64)
    return squares


def reciprocal_power_of_two(sizes: Array) -> Array:
    """Return the factors that bring sizes near 1 without rounding; zero gets 1."""
    factors: Array = np.ldexp(1.0, np.minimum(-np.frexp(sizes)[1], 1023))
    return factors


def times_power_of_two(values: Array, exponents: Array | int) -> Array:
    """Return values·2^exponents in double precision, where the power itself may be out of range."""
    if values.dtype.kind == "c":
        out = np.empty(values.shape, np.complex128, like=values)
        out.real[...] = times_power_of_two(values.real, exponents)
        out.imag[...] = times_power_of_two(values.imag, exponents)
        return out
    # A product is quicker, where the powers are few and in range.
    if values.size > 1000 > np.size(exponents) and np.abs(exponents).max() < 1000:
        scaled: Array = values * np.ldexp(1.0, exponents)
        return scaled
    return np.ldexp(values, exponents, dtype=np.float64)


class Block(ABC):
    """Consecutive rows of a matrix. No primitive changes them."""

    data: Any
    dtype: DType
    shape: tuple[int, int]

    @property
    def home(self) -> Any:
        """The `like` with which NumPy makes an array where this block lives."""
        return None

    @abstractmethod
    def take(self, rows: Array | slice) -> Self:
        """Select rows."""

    @abstractmethod
    def columns(self, columns: Array) -> Self:
        """Select columns."""

    @classmethod
    @abstractmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """Stack blocks on top of each other."""

    @abstractmethod
    def dense(self, dtype: DType) -> Array:
        """Return the entries as a NumPy array, which may share memory with the input."""

    @abstractmethod
    def conj(self) -> Self:
        """Conjugate every entry."""

    @abstractmethod
    def squared(self) -> Self:
        """Replace every entry by its squared magnitude, in float64."""

    @abstractmethod
    def scaled(
        self,
        dtype: DType,
        *,
        rows: Array | None = None,
        shift: Array | None = None,
        columns: Array | None = None,
        ones: bool = False,
    ) -> Self:
        """Return diag(rows)·[A − shift, 1]·diag(columns), without the parts that are not given."""

    def adjusted(
        self, *, rows: Array | None = None, shift: Array | None = None, ones: bool = False
    ) -> "Block":
        """Return what `scaled` does in double precision, but perhaps as a view of this block."""
        return self.scaled(double(self.dtype), rows=rows, shift=shift, ones=ones)

    @abstractmethod
    def row_squares(self) -> Array:
        """Return each row's squared norm in float64, with no guard against overflow."""

    @abstractmethod
    def column_squares(self) -> Array:
        """Return each column's squared norm in float64, with no guard against overflow."""

    @abstractmethod
    def peaks(self, axis: int) -> Array:
        """Return the largest magnitude along an axis; NaN wins."""

    @abstractmethod
    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        """out[targets[e, i]] += values[e, i]·(row i), for every entry e of every row i."""

    @abstractmethod
    def add_gram(self, out: Array, dtype: DType) -> None:
        """Add AᴴA, computed in at least `dtype`, to the upper triangle of a Fortran-order array."""

    def add_normal_equations(
        self, sums: list[Array], b: "Block | None", dtype: DType, *, quantized: bool = False
    ) -> None:
        """Add AᴴA to sums[0] likewise; given b, add Aᴴb and b's squared norms to the other two.

        If `quantized`, the entries may first be rounded to 16-bit integers, where that is quicker.
        """
        self.add_gram(sums[0], dtype)
        if b:
            sums[1] += self.adjoint_times(self.entries_of(b, double(self.dtype)))
            sums[2] += b.column_squares()

    def add_shifted_gram(self, out: Array, dtype: DType, shift: Array, owed: Array) -> None:
        """Do the same for A − shift, except that shiftᴴ·owed + owedᴴ·shift is still to subtract.

        Sparse blocks add to the row `owed`, so that a pass makes their dense correction only once.
        """
        for _, run in self.cached_runs():
            run.scaled(dtype, shift=shift).add_gram(out, dtype)

    def shifted_sums(self, shift: Array) -> tuple[Array, Array]:
        """Return the sum and the squared norm of each column of A − shift, in double precision."""
        sums, squares = np.zeros(self.shape[1], double(self.dtype)), np.zeros(self.shape[1])
        for _, run in self.cached_runs():
            shifted = run.scaled(sums.dtype, shift=shift)
            sums += np.asarray(shifted.entries_of(shifted, sums.dtype).sum(axis=0))
            squares += shifted.column_squares()
        return sums, squares

    @abstractmethod
    def add_cross(self, out: Array, other: "Block") -> None:
        """out += Aᵀ·other, computed in out's type."""

    @abstractmethod
    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> "Block":
        """Return A·matrix in the matrix's type; `upper` promises that it is upper triangular."""

    @abstractmethod
    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        """Return Aᴴ·vectors in the vectors' type. Its rounding does not grow with the rows."""

    def normal_times(
        self, vectors: Array, shift: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Return AᴴWA·V in V's type, and the squared column norms of √W·A·V.

        W is the diagonal matrix of the weights, which are not negative.
        """
        image = self.entries_of(self.times(vectors, shift=shift), vectors.dtype)
        if weights is None:
            return self.adjoint_times(image, shift), np.asarray(squared_norms(image))
        roots = np.sqrt(weights)[:, None].astype(real(vectors.dtype))
        image = image * roots
        return self.adjoint_times(image * roots, shift), np.asarray(squared_norms(image))

    def store_image(self, out: Array, vectors: Array, shift: Array | None = None) -> None:
        """Store A·V in an array on the host, which has V's type and contiguous rows."""
        # Groups of columns keep the copies small, and each can go to the fused loop.
        for first in range(0, out.shape[1], MOST_VECTORS):
            group = slice(first, first + MOST_VECTORS)
            out[:, group] = self.times(vectors[:, group], shift=shift).dense(vectors.dtype)

    def normal_times_with_image(
        self, out: Array, vectors: Array, shift: Array | None = None, weights: Array | None = None
    ) -> Array:
        """Return the product of `normal_times`, and do what `store_image` does."""
        self.store_image(out, vectors, shift)
        weighted = out if weights is None else out * weights[:, None].astype(real(out.dtype))
        return self.adjoint_times(weighted, shift)

    @abstractmethod
    def residual(self, b: "Block | None", x: Array) -> tuple[Array, Array]:
        """Return Aᴴr and the squared column norms of r = b − Ax, in double precision.

        The rounding in Aᴴr does not grow with the number of rows: it limits a solve's accuracy.
        """

    def entries_of(self, other: "Block", dtype: DType) -> Array:
        """Return the entries of a block, which may be this one, where this one lives."""
        return other.dense(dtype)

    def mapped(self, dtype: DType, function: Callable[..., Any], *constants: Array) -> "Block":
        """Return function(dense entries, *constants), which may use only operators and indexing."""
        from sketchla.kernels.dense.block import DenseBlock

        return DenseBlock(function(self.dense(dtype), *constants))

    def qr_rows(self) -> int:
        """Return the rows in one QR: few enough to stay in cache and to round little."""
        return max(
            16384 if self.shape[1] < 8 else 8192 if self.shape[1] < 64 else 2048, 8 * self.shape[1]
        )

    def column_counts(self) -> Array:
        """Return how many entries each column stores."""
        return np.full(self.shape[1], self.shape[0])

    def columns_as_rows(self) -> "Block":
        """Return a block with the Gram matrix of the transpose, laid out for many passes."""
        return type(self)(self.data.T)  # type: ignore[call-arg]

    def thin_product(
        self, thin: Array, *, transposed: bool = False, norms: bool = True
    ) -> tuple[Array, Any]:
        """Return A·thin or Aᵀ·thin in double precision, and the `row_norms` if they are wanted."""
        thin = thin.astype(double(np.result_type(self.dtype, thin.dtype)), copy=False)
        if transposed:
            product = self.adjoint_times(thin.conj()).conj()
        else:
            product = self.entries_of(self.times(thin), thin.dtype)
        return product, self.row_norms() if norms else None

    def add_sparse_product(self, out: Array, matrix: Any) -> None:
        """out += A·matrix, for a CSR array."""
        out += self.dense(out.dtype) @ matrix

    def solved(self, upper: Array, out: Array | None = None) -> "Block":
        """Return the dense B with B·upper = A to rounding, which a product with the inverse is not.

        Given `out`, which is in C order and may be this block's own entries, B is stored there.
        """
        from sketchla.kernels.dense.block import DenseBlock

        solution = blas.over_upper(self.dense(self.dtype), upper)
        if out is not None:
            out[...] = solution
        return DenseBlock(solution if out is None else out)

    def times_into(self, out: Array, matrix: Array, *, upper: bool = False) -> None:
        """Store the product with a square matrix in `out`, which is as for `solved`."""
        out[...] = self.times(matrix, upper=upper).dense(matrix.dtype)

    def image_squares(self, matrix: Array, *, upper: bool = False) -> Array:
        """Return the squared row norms of `times`, in float64."""
        return self.times(matrix, upper=upper).row_squares()

    def quadratic_forms(self, matrix: Array) -> Array:
        """Return aᵢ·matrix·aᵢᴴ for each row, given a Hermitian matrix."""
        image = self.times(matrix).dense(matrix.dtype)
        forms: Array = np.einsum("ij,ij->i", image, self.dense(matrix.dtype).conj()).real
        return forms

    def runs(self, rows: int) -> Iterator[tuple[slice, Self]]:
        """Cut the block into runs of at most `rows` rows."""
        if self.shape[0] <= rows:
            yield slice(None), self
            return
        for start in range(0, self.shape[0], rows):
            span = slice(start, start + rows)
            yield span, self.take(span)

    def cached_runs(self) -> Iterator[tuple[slice, Self]]:
        """Cut the block into runs that are long enough for BLAS, and small enough to copy."""
        return self.runs(max(512, _RUN_ENTRIES // (1 + self.shape[1])))

    def row_norms(self) -> Array:
        """Return each row's norm at any scale; it is not finite where the row is not."""
        return self._guarded_norms(self.row_squares())

    def _guarded_norms(self, squares: Array) -> Array:
        """Take the roots of `row_squares` in place, and measure again what left the range."""
        norms: Array = np.sqrt(squares, out=squares)
        ordinary = norms.min(initial=1) > LEAST_SAFE_NORM and norms.max(initial=1) < MOST_SAFE_NORM
        if not (ordinary or is_single(self.dtype)):
            doubtful = np.flatnonzero(~((norms > LEAST_SAFE_NORM) & (norms < MOST_SAFE_NORM)))
            if doubtful.size:
                rows = self.take(doubtful)
                peaks = rows.peaks(1)
                if peaks.any():
                    factors = reciprocal_power_of_two(peaks)
                    squares = rows.scaled(self.dtype, rows=factors).row_squares()
                    norms[doubtful] = np.sqrt(squares) / factors
        return norms

    def rough_row_norms(self) -> Array:
        """Return `row_norms`, or norms that are good to the entries' own precision if quicker."""
        return self.row_norms()

    def triangle(self, b: "Block | None") -> Array:
        """Return [R, Qᴴb] from the QR of A: n rows, in double precision and Fortran order."""
        (m, n), dtype = self.shape, double(self.dtype)
        both = np.empty((m, n + (b.shape[1] if b else 0)), dtype, order="F")
        self.copy_into(both[:, :n])
        if b:
            both[:, n:] = b.dense(dtype)
        return blas.triangle(both, n)

    def copy_into(self, out: Array) -> None:
        """Write the entries to an array."""
        # A change of order is quick only while both sides are in cache.
        for span, run in self.runs(max(256, (1 << 15) // (1 + self.shape[1]))):
            out[span] = run.dense(run.dtype)
