"""The seconds that common passes and factorizations of a tall matrix should take."""

from sketchla._types import is_single
from sketchla.kernels.speeds import quantizes_gram
from sketchla.rows.fold import BUFFER_BYTES
from sketchla.rows.machine import prices_for
from sketchla.rows.source import Rows
from sketchla.rows.threads import thread_count

# BLAS reaches half its speed at about these widths. The `routes` benchmark set them.
_HALF_SPEED_PRODUCT = 40
_HALF_SPEED_THIN_PRODUCT = 10
_HALF_SPEED_QR = 110
_HALF_SPEED_CHOLESKY = 1000
# How much longer than BLAS a sparse product takes for each operation.
_SPARSE_SLOWDOWN = 16
# How much longer a read takes when each block must first be converted or weighted.
_COPY_SLOWDOWN = 4
# The same where the kernels do that as they load the entries.
_ADJUSTED_SLOWDOWN = 1.1
# Rounding an entry to a 16-bit integer takes as long as this many products of such integers.
_ROUNDING = 100
# A sketch of this many float64 entries stays in a core's cache.
_CACHED_ENTRIES = 1 << 17


class Costs:
    """Estimates for one tall matrix, and for solves with k right-hand sides."""

    def __init__(self, rows: Rows, k: int = 1) -> None:
        self.rows, self.k, self.prices = rows, max(k, 1), prices_for(rows)
        self.m, self.n = rows.shape
        #: Operations a second. A complex one takes four real ones.
        self.rate = self.prices.flops / (4 if rows.dtype.kind == "c" else 1)

    def blas(self, flops: float, width: int, half_speed_at: int = _HALF_SPEED_PRODUCT) -> float:
        """A matrix product or factorization, which is slow while it is narrow."""
        return flops * (1 + half_speed_at / max(width, 1)) / self.rate

    @property
    def read(self) -> float:
        """One pass that does next to nothing."""
        rows, prices = self.rows, self.prices
        size = rows.entries * (rows.dtype.itemsize + 4 * rows.is_sparse)
        in_memory = prices.bandwidth / (1 if rows.is_zero_copy else _COPY_SLOWDOWN)
        if rows.is_adjusted_on_load:
            size = rows.entries * rows.leaves()[0].dtype.itemsize
            in_memory = prices.bandwidth / _ADJUSTED_SLOWDOWN
        return (
            size / (prices.slow_bandwidth if rows.slow_to_read else in_memory)
            + prices.pass_overhead
        )

    def multiply(self, columns: int) -> float:
        """One pass that multiplies by a dense matrix."""
        flops = 2.0 * self.rows.entries * columns
        if self.rows.is_sparse:
            return self.read + _SPARSE_SLOWDOWN * flops / self.rate
        return self.read + self.blas(flops, columns)

    @property
    def residual(self) -> float:
        """One pass that computes Aᴴ(b − Ax)."""
        rows, k, prices = self.rows, self.k, self.prices
        if rows.is_sparse:
            # Eight real right-hand sides take as long as three single ones.
            sweeps = k if rows.dtype.kind == "c" else min(k, 3 * -(-k // 8))
            sums = 2.5 * (k - 1) * self.n * prices.new_entry
            return self.read + sweeps * rows.entries * prices.sparse_entry + sums
        # A GPU reads the rows for each of two products, after widening them to double precision.
        reads = 1 + rows.on_gpu * (5 if is_single(rows.dtype) else 1)
        products = self.blas(4.0 * rows.entries * (k - 1), k, _HALF_SPEED_THIN_PRODUCT)
        return reads * self.read + products + prices.launch

    @property
    def quantizes(self) -> bool:
        """Whether a quantized Gram matrix is to be had."""
        rows = self.rows
        is_dense = rows.is_large and not (rows.is_sparse or rows.on_device)
        # Each thread needs a result of its own, and all but the first two must fit in the buffers.
        fits = (thread_count() - 2) * 8 * self.n**2 <= BUFFER_BYTES
        return is_dense and fits and quantizes_gram(self.n, rows.dtype)

    def gram(self, *, single: bool = False, quantized: bool = False) -> float:
        """The Gram matrix and its Cholesky factor."""
        product = self.blas(self.m * self.n**2, self.n)
        if self.rows.is_sparse:
            product = min(product, self.rows.entries**2 / max(self.m, 1) * self.prices.sparse_pair)
        elif single:
            # Integers speed up the products alone, and not the copies that prepare them.
            saved = quantized * self.m * self.n * (self.n - _ROUNDING) / 4 / self.rate
            product = product / 2 - saved
        return self.read + product + self.cholesky

    @property
    def cholesky(self) -> float:
        """Scaling and factoring a Gram matrix, and estimating its condition."""
        n, prices = self.n, self.prices
        if self.rows.on_gpu:
            return 7 * prices.launch + n * prices.column_launch
        return self.blas(n**3 / 3, n, _HALF_SPEED_CHOLESKY) + 2 * n * n * prices.new_entry

    @property
    def triangular_solves(self) -> float:
        """Applying R⁻¹ and its adjoint once."""
        if self.rows.on_gpu:
            return (5 * self.prices.launch + self.n * self.prices.column_launch) / 7.5
        return self.n**2 * self.prices.swept_entry

    def qr(self, m: int) -> float:
        """The QR of m dense rows in memory."""
        n, prices = self.n, self.prices
        copy = m * n * prices.swept_entry
        if self.rows.on_gpu:
            return self.blas(5.0 * m * n * n, n) + copy + 3.3 * n * prices.column_launch
        return self.blas(2.0 * n * n * max(m - n / 3, 0), n, _HALF_SPEED_QR) + copy

    @property
    def direct(self) -> float:
        """A solve by QR."""
        return self.read + self.qr(self.m) + self.residual

    def cholesky_qr_step(self, *, single: bool) -> float:
        """The pass that forms A·R⁻¹ and its Gram matrix."""
        product = self.multiply(self.n if self.rows.is_sparse else self.n // 2)
        return product + self.blas(self.m * self.n**2, self.n) / (1.6 if single else 1)

    def sketch(self, d: int, nnz: int, *, by_cholesky: bool) -> float:
        """A sparse sketch of d rows with nnz entries a column, and its factorization."""
        n, prices = self.n, self.prices
        dense_entry = prices.scatter_cached if d * n < _CACHED_ENTRIES else prices.scatter_dense
        entry = prices.scatter_sparse if self.rows.is_sparse else dense_entry
        scatter = nnz * (self.rows.entries * entry + self.m * prices.hashed_entry)
        factoring = self.blas((d + n / 3) * n * n, n) if by_cholesky else self.qr(d)
        return self.read + scatter + d * n * prices.new_entry + factoring + prices.sketch_overhead
