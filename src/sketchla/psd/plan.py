"""Which preconditioners a solve tries, and for how many steps.

The rank doubles while that is cheap next to a Cholesky factor of the whole matrix, which comes
last. Conjugate gradients leave a preconditioner once finishing would cost more than the next one.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from sketchla._checks import memory_limit, require_memory
from sketchla._types import EPS, EPS32, DType, double, single
from sketchla.operators import Operator, RowsOperator
from sketchla.operators.kernel import KernelOperator
from sketchla.psd.cholesky import cholesky_bytes
from sketchla.rows.costs import Costs
from sketchla.rows.kernel import KernelRows
from sketchla.rows.machine import Prices, processor_prices
from sketchla.rows.threads import thread_count

#: The first preconditioner may cost as much as this many products. The `kernel_ridge` benchmark
#: set it.
_FIRST_PRODUCTS = 6
#: A smaller factor is not worth making.
_LEAST_RANK = 64
#: The share of a Cholesky factor's time that one Nyström factor may take, and that the steps with
#: the last of them may.
_NYSTROM_SHARE, _STEPS_SHARE = 0.25, 0.5
#: Steps that even a good Nyström preconditioner takes, and that a Cholesky factor does.
_USUAL_STEPS, _CHOLESKY_STEPS = 10, 3
#: Products that are so cheap as to allow this many steps, as a sparse matrix's are, get a last
#: try without any factor. Such an iteration may show no progress for its first hundred steps.
_MANY_STEPS = 500
#: With more steps than this, a Cholesky factor is too inexact for the matrix.
_MOST_CHOLESKY_STEPS = {"single": 30, "double": 200}
#: float32 rounding moves the eigenvalues of a scaled matrix by less than this times √n.
_SINGLE_NOISE = 4 * EPS32
#: In double precision they move by less than n roundings and this many more.
_ROUNDINGS = 32
#: The factor of the first attempt, and a stored copy of a kernel, take at most this much.
_MODEST_BYTES = 1 << 30
#: Entries in each row of an operator, whose cost is unknown.
_GUESSED_ENTRIES = 40


@dataclass(frozen=True, slots=True)
class Method:
    """Conjugate gradients with one preconditioner. `name` is what the user sees."""

    name: Literal["nystrom", "cholesky"]
    #: The seconds that the preconditioner takes to make, and that each step takes.
    seconds: float
    step_seconds: float
    #: It is given up once it would need more steps than this; or, if it `is_last`, has taken them.
    steps: int = 0
    is_last: bool = False
    rank: int = 0
    #: Whether it is skipped if a look at the spectrum suggests that it would need too many steps.
    is_optional: bool = False
    #: For Cholesky: the type of the factor, and the share by which the diagonal is raised.
    dtype: DType | None = None
    shift: float = 0.0


def _prices() -> Prices:
    """The factors are on the host, wherever the matrix is."""
    return processor_prices(thread_count())


def _entry_seconds(rows: KernelRows) -> float:
    prices, features = _prices(), int(rows.x.size) / max(1, rows.shape[0])
    if rows.has_sparse_points:
        shared = features**2 / int(rows.x.shape[1])
        return prices.plain_kernel_entry + max(shared, features / 16) * prices.sparse_pair
    entry = prices.kernel_entry if rows.is_compiled else prices.plain_kernel_entry
    return entry + features * prices.kernel_feature


def product_seconds(matrix: Operator, k: int) -> float:
    """Estimate the time of a product with k vectors."""
    (m, n), prices = matrix.shape, _prices()
    if isinstance(matrix, KernelOperator):
        computed = m * n / (2 if matrix.rows.is_symmetric else 1)
        product = computed * _entry_seconds(matrix.rows) + 3.0 * m * n * k / prices.flops
    elif isinstance(matrix, RowsOperator):
        product = Costs(matrix.rows).read if k == 1 else Costs(matrix.rows).multiply(k)
    else:
        product = _GUESSED_ENTRIES * n * k * prices.sparse_entry
    return product + prices.pass_overhead


def stores_entries(matrix: Operator) -> bool:
    """Tell whether a kernel's entries are slow enough, and few enough, to be computed only once."""
    if not isinstance(matrix, KernelOperator):
        return False
    size = matrix.rows.entries * double(matrix.dtype).itemsize
    is_slow = _entry_seconds(matrix.rows) > _prices().plain_kernel_entry / 4
    return is_slow and size <= min(_MODEST_BYTES, memory_limit() / 4)


class _Estimates:
    """The time of each method, for k right-hand sides."""

    def __init__(self, matrix: Operator, k: int) -> None:
        self.matrix, self.n, self.k, self.prices = matrix, matrix.shape[0], k, _prices()
        self.dtype = double(matrix.dtype)
        self.rate = self.prices.flops / (4 if self.dtype.kind == "c" else 1)
        self.product = product_seconds(matrix, k) + 10 * self.n * k * self.prices.swept_entry

    def columns(self, count: int) -> float:
        """Getting this many columns of the matrix, or products with it."""
        matrix, entries = self.matrix, count * self.n
        written = entries * self.prices.swept_entry
        if isinstance(matrix, KernelOperator):
            return written + entries * _entry_seconds(matrix.rows)
        if not isinstance(matrix, RowsOperator):
            return written + product_seconds(matrix, count)
        return written + matrix.rows.slow_to_read * Costs(matrix.rows).read * count / _LEAST_RANK

    def step(self, entries: float, dtype: DType) -> float:
        """A product, and two sweeps over a factor."""
        sweep = entries * (dtype.itemsize / self.prices.bandwidth + 2 * self.k / self.rate)
        return self.product + 2 * sweep

    def nystrom(self, rank: int) -> Method:
        """The factor, and its Gram matrix."""
        seconds = self.columns(rank) + 2.5 * self.n * rank**2 / self.rate
        return Method("nystrom", seconds, self.step(self.n * rank, self.dtype), rank=rank)

    def cholesky(self, dtype: DType, least_share: float) -> Method:
        """The whole factor. Where the ridge is below its rounding, a shift makes up the rest."""
        n, is_double = self.n, dtype == self.dtype
        seconds = self.columns(n) + n**3 / 3 / self.rate * dtype.itemsize / self.dtype.itemsize
        steps = _MOST_CHOLESKY_STEPS["double" if is_double else "single"]
        noise = (n + _ROUNDINGS) * EPS if is_double else _SINGLE_NOISE * math.sqrt(n)
        shift = max(0.0, noise - least_share)
        method = Method("cholesky", seconds, self.step(n * n, dtype), steps, is_last=is_double)
        return replace(method, is_optional=shift > 0 and not is_double, dtype=dtype, shift=shift)

    def fits(self, dtype: DType) -> bool:
        """Whether the whole factor does, with the matrix if that must be stored first."""
        stored = 0 if isinstance(self.matrix, RowsOperator) else self.n**2 * self.dtype.itemsize
        return cholesky_bytes(self.n, dtype) + stored <= memory_limit() / 2

    def ranks(self, affordable: float) -> list[int]:
        """The ranks to try, if no factor may take more than `affordable` seconds."""
        column_bytes = self.n * self.dtype.itemsize
        most = min(self.n // 2, memory_limit() / 4 / column_bytes)
        first = min(most, _MODEST_BYTES / column_bytes)
        allowed = min(affordable, _FIRST_PRODUCTS * self.product)
        while first >= _LEAST_RANK and self.nystrom(int(first)).seconds > allowed:
            first *= 0.95
        ranks = [int(first) if first >= _LEAST_RANK else 0]
        while (rank := max(2 * ranks[-1], _LEAST_RANK)) <= most:
            if self.nystrom(rank).seconds > affordable:
                break
            ranks.append(rank)
        return ranks


def methods(
    matrix: Operator, k: int, least_share: float, name: str = "auto", rank: int | None = None
) -> list[Method]:
    """List the methods for k right-hand sides.

    `least_share` is the least share that the ridge has in an entry of the diagonal.
    """
    estimates = _Estimates(matrix, k)
    n, dtype = estimates.n, estimates.dtype
    rough, exact = (estimates.cholesky(kind, least_share) for kind in (single(dtype), dtype))
    factors = [rough, exact] if _usual_seconds(rough) < _usual_seconds(exact) else [exact]
    quickest = exact if rough.is_optional else factors[0]
    whole = [method for method in factors if estimates.fits(method.dtype or dtype)]
    if name == "cholesky":
        return whole if whole and whole[-1].is_last else [*whole, exact]
    if rank is None:
        ranks = estimates.ranks(_NYSTROM_SHARE * quickest.seconds)
    else:
        ranks = [min(rank, n)]
        require_memory(n * ranks[0] * dtype.itemsize, f"rank={rank:,}", "ask for less")
    low_rank = list(map(estimates.nystrom, ranks))
    if name == "nystrom" or rank is not None:
        whole = []
    elif whole and whole[-1].is_last and _usual_seconds(quickest) < _usual_seconds(low_rank[0]):
        return whole
    rivals = [method.seconds for method in low_rank[1:]]
    rivals.append(_STEPS_SHARE * quickest.seconds)
    plan = [
        replace(method, steps=max(_USUAL_STEPS, int(rival / method.step_seconds)))
        for method, rival in zip(low_rank, rivals, strict=True)
    ]
    # SciPy's limit is the same: ten steps for each row.
    patient = replace(low_rank[-1], steps=10 * n, is_last=True)
    if not whole:
        return [*plan[:-1], patient]
    plan[1:] = [replace(method, is_optional=True) for method in plan[1:]]
    plain = estimates.nystrom(0)
    if (steps := int(rivals[-1] / plain.step_seconds)) >= _MANY_STEPS and ranks[-1]:
        plan.append(replace(plain, steps=steps))
    return plan + whole + ([] if whole[-1].is_last else [patient])


def _usual_seconds(method: Method) -> float:
    steps = _USUAL_STEPS if method.name == "nystrom" else _CHOLESKY_STEPS * (2 - method.is_last)
    return method.seconds + steps * method.step_seconds
