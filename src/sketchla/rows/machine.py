"""The cost model: seconds that each route should take on a typical processor, or on a large GPU.

Only ratios matter, and a wrong guess costs time, never accuracy.
"""

import math
from dataclasses import dataclass

from sketchla._types import is_single
from sketchla.rows import Rows

#: Bytes a second from a disk or a cluster.
_DEAR_BANDWIDTH = 2e9
_PASS_OVERHEAD = 6e-5
_DIGITS = 11


@dataclass(slots=True)
class SketchPlan:
    """The rows of a sketch, whether its factor is then polished, and the time of the solve."""

    rows: int
    polished: bool
    seconds: float


class Costs:
    """Estimates for one tall matrix with k right-hand sides."""

    #: Per second: operations of BLAS in float64, and bytes from memory.
    flops, bandwidth = 1.9e11, 4.5e10

    def __init__(self, rows: Rows, k: int = 1) -> None:
        self.rows, self.k = rows, max(k, 1)
        self.m, self.n = rows.shape
        self.rate = self.flops / (4 if rows.dtype.kind == "c" else 1)

    def blas(self, flops: float, width: int, half_speed_at: int = 40) -> float:
        """Time a matrix product or factorization, which is slow while it is narrow."""
        return flops * (1 + half_speed_at / max(width, 1)) / self.rate

    @property
    def read(self) -> float:
        """One pass that does next to nothing."""
        rows = self.rows
        size = rows.entries * (rows.dtype.itemsize + 4 * rows.is_sparse)
        speed = (
            _DEAR_BANDWIDTH
            if rows.slow_to_read
            else self.bandwidth / (1 if rows.is_zero_copy else 4)
        )
        return size / speed + _PASS_OVERHEAD

    def multiply(self, columns: int) -> float:
        """One pass that multiplies by a dense matrix."""
        flops = 2.0 * self.rows.entries * columns
        return self.read + (
            16 * flops / self.rate if self.rows.is_sparse else self.blas(flops, columns)
        )

    @property
    def step(self) -> float:
        """One pass of refinement."""
        if self.rows.is_sparse:
            # Real right-hand sides go eight at a time.
            groups = self.k if self.rows.dtype.kind == "c" else min(self.k, 3 * -(-self.k // 8))
            return self.read + groups * self.rows.entries * 4e-10 + (self.k - 1) * self.n * 1e-8
        return self.read + self.blas(4.0 * self.rows.entries * (self.k - 1), self.k, 10)

    def gram(self, *, single: bool = False) -> float:
        """The Gram matrix and its Cholesky factor."""
        product = self.blas(self.m * self.n**2, self.n)
        if self.rows.is_sparse:
            product = min(product, self.rows.entries**2 / max(self.m, 1) * 1e-9)
        elif single:
            product = product / 2 + (0 if is_single(self.rows.dtype) else self.read)
        return self.read + product + self.cholesky

    @property
    def cholesky(self) -> float:
        """Scaling and factoring a Gram matrix, and estimating its condition."""
        return self.blas(self.n**3 / 3, self.n, 1000) + self.n**2 * 8e-9

    @property
    def whitening(self) -> float:
        """The triangular solves of one step."""
        return self.n**2 * 6e-10

    def qr(self, m: int) -> float:
        """The QR of m dense rows in memory."""
        return self.blas(2.0 * self.n**2 * max(m - self.n / 3, 0), self.n, 110) + (
            m * self.n * 6e-10
        )

    @property
    def direct(self) -> float:
        """A solve by QR."""
        return self.read + self.qr(self.m) + self.step

    def polish(self, *, single: bool) -> float:
        """The Gram pass over A·R⁻¹."""
        product = self.multiply(self.n if self.rows.is_sparse else self.n // 2)
        return product + self.blas(self.m * self.n**2, self.n) / (1.6 if single else 1)

    def scatter(self, d: int, nnz: int) -> float:
        """Adding each row to nnz of d rows."""
        cached = d * self.n < 1 << 17
        per_entry = 1.5e-9 if self.rows.is_sparse else 0.8e-10 if cached else 1.8e-10
        return nnz * (self.rows.entries * per_entry + self.m * 1e-9) + d * self.n * 4e-9

    def sketch(self, d: int, nnz: int, *, easy: bool) -> float:
        """Sketching, and factoring the sketch."""
        factoring = self.blas((d + self.n / 3) * self.n**2, self.n) if easy else self.qr(d)
        return self.read + self.scatter(d, nnz) + factoring + 4e-4

    def plan_sketch(self, *, easy: bool, exact: bool = False) -> SketchPlan:
        """Choose the sketch that makes a solve, or an exact factor, quickest."""
        least = max(4 * self.n + 40, min(self.m // 2000, (1 << 23) // self.n))
        polished = self.sketch(least, 4, easy=easy) + self.polish(single=not exact) + 3 * self.step
        best = SketchPlan(least, True, polished)
        d = least
        while not exact and d < max(self.m // 2, least + 1):
            steps = (_DIGITS + 5 * easy) / math.log10(math.sqrt(d / self.n)) + 3
            seconds = self.sketch(d, 4, easy=easy) + steps * (self.step + self.whitening)
            if seconds < best.seconds and (d == least or d * self.n <= 1 << 25):
                best = SketchPlan(d, False, seconds)
            d = d * 5 // 4
        return best


class GpuCosts(Costs):
    """The same for a tensor on a card with fast double precision."""

    flops, bandwidth = 5e13, 2e12

    @property
    def step(self) -> float:
        # Two products read the rows, which are first widened to double precision.
        return (5 if is_single(self.rows.dtype) else 1) * self.read + super().step + 3e-4

    @property
    def cholesky(self) -> float:
        return 2e-3 + self.n * 1.5e-6

    @property
    def whitening(self) -> float:
        return 2e-4 + self.n * 2e-7

    def qr(self, m: int) -> float:
        return self.blas(5.0 * m * self.n**2, self.n) + m * self.n * 3e-10 + self.n * 5e-6

    def scatter(self, d: int, nnz: int) -> float:
        return nnz * (self.rows.entries * 5e-12 + self.m * 3e-10) + d * self.n * 1e-10


def costs_of(rows: Rows, k: int = 1) -> Costs:
    """Return the estimates for the machine that holds the rows."""
    return (GpuCosts if rows.on_gpu else Costs)(rows, k)
