"""The order in which `trace` and `logdet` try their methods.

1. `Sample` on what a Nyström approximation leaves, for the logarithm of a dense A plus a ridge.
2. `Sample`, for as long as the exact value would take. Both are left out if it is quicker anyway.
3. `Exact`, if it fits in memory.
"""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from sketchla._checks import ConvergenceError, memory_limit, require_memory
from sketchla._plans import Unsuitable
from sketchla._types import Array, double
from sketchla.psd.cholesky import cholesky_bytes
from sketchla.psd.plan import product_seconds
from sketchla.rows import threads
from sketchla.rows.kernel import KernelRows
from sketchla.rows.machine import processor_prices
from sketchla.traces.functions import LOG
from sketchla.traces.problem import Problem

#: Probes in a block. Fewer would say too little about their own noise.
WIDTH = 16
#: Blocks that an estimate typically multiplies: without a function, and with one.
_USUAL_BLOCKS, _USUAL_BLOCKS_WITH_FUNCTION = 4, 100
#: The sweeps over a vector that go with each product.
_SWEEPS = 8
#: An exact value this quick is always taken. One within the second limit counts as prompt.
_INSTANT, _PROMPT = 0.05, 20.0
#: Where no exact value is in reach, sampling ends after this many products.
_MOST_PRODUCTS = 10_000_000
#: Quadrature is good to about 1e-8, so a tolerance below this needs the exact value.
_LEAST_RTOL = 1e-7
#: A Nyström factor may cost as much as this many blocks of products.
_NYSTROM_BLOCKS = 4
#: It takes at most this much memory, and so does a deflating basis.
_BASIS_BYTES = 1 << 30
#: LAPACK's banded Cholesky runs at about this share of the speed of a product.
_BANDED_SPEED = 0.1


class Sample(NamedTuple):
    """Hutchinson's estimator, on Lanczos quadratures if there is a function."""

    most_products: float = _MOST_PRODUCTS
    #: The most vectors to deflate.
    most_rank: int = 0
    #: The rank of the Nyström approximation to split off.
    nystrom_rank: int = 0
    #: Gaussian vectors that bound the spectrum. More of them take fewer steps.
    bounding_width: int = 1
    #: Whether a pass over the entries is cheap enough to spend on scales and moments.
    reads_entries: bool = False
    is_semidefinite: bool = False
    #: Whether a value that probes cannot reach should go on to the exact method.
    exact_is_quick: bool = False

    def giving_up(self, reason: str, remedy: str) -> Exception:
        """Build the error that leads to the exact method if that is quick, and else to the user."""
        return (
            Unsuitable(reason) if self.exact_is_quick else ConvergenceError(f"{reason}; {remedy}")
        )


class Exact(NamedTuple):
    """The value from all entries. `name` is what the user sees."""

    name: Literal["diagonal", "cholesky", "eigenvalues"]
    seconds: float = 0.0
    size: float = 0.0
    #: An order of a sparse matrix's rows and columns that keeps its entries in a narrow band.
    order: Array | None = None


Method: TypeAlias = Sample | Exact


def _banded(matrix: Any, rate: float) -> Exact:
    """Price the Cholesky factor of a CSR matrix in the order of Cuthill and McKee."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    places, n = np.empty_like(order), len(order)
    places[order] = np.arange(n)
    gaps = places[matrix.indices] - np.repeat(places, np.diff(matrix.indptr))
    width = 1.0 + int(np.abs(gaps).max(initial=0))
    size = n * width * double(matrix.dtype).itemsize
    return Exact("cholesky", n * width**2 / (_BANDED_SPEED * rate), size, order)


def _exact(problem: Problem, block_seconds: float) -> Exact:
    """Return the quickest exact method."""
    rows, function, n = problem.rows, problem.function, problem.matrix.shape[0]
    prices, dtype = processor_prices(threads.thread_count()), double(problem.matrix.dtype)
    reading = 0.0 if rows else block_seconds * n / WIDTH
    if function is None:
        return Exact("diagonal", reading)
    complexity, whole = 4 if dtype.kind == "c" else 1, n * n * dtype.itemsize
    rate, reading = prices.flops / complexity, reading + n * n * prices.swept_entry
    if function.name not in ("log", "inverse"):
        return Exact("eigenvalues", reading + complexity * prices.eigen_cube * n**3, 2 * whole)
    flops = n**3 * (1 / 3 if function is LOG else 2 / 3)
    size = cholesky_bytes(n, dtype) + (0 if rows else whole)
    dense = Exact("cholesky", reading + flops / rate, size)
    is_quick = function is not LOG or dense.seconds < _INSTANT
    if is_quick or not (rows and rows.is_sparse and not rows.slow_to_read):
        return dense
    return min(dense, _banded(rows.read(0, n).data, rate), key=lambda way: way.seconds)


def methods(problem: Problem) -> list[Method]:
    """List the methods for a trace."""
    rows, n, dtype = problem.rows, problem.matrix.shape[0], double(problem.matrix.dtype)
    prices = processor_prices(threads.thread_count())
    block = product_seconds(problem.matrix, WIDTH) + _SWEEPS * n * WIDTH * prices.swept_entry
    exact = _exact(problem, block)
    usual = block * (_USUAL_BLOCKS_WITH_FUNCTION if problem.function else _USUAL_BLOCKS)
    is_dense = bool(rows and not rows.is_sparse)
    nystrom_rank = 0
    if problem.function is LOG and problem.ridge and is_dense:
        usual /= 4
        affordable = math.sqrt(_NYSTROM_BLOCKS * block * prices.flops / (2.5 * n))
        nystrom_rank = int(min(affordable, _BASIS_BYTES / (n * dtype.itemsize), n / 2))
    fits = exact.size <= memory_limit() / 2
    if problem.rtol < _LEAST_RTOL and not problem.atol:
        require_memory(exact.size, "the exact value", f"ask for an rtol of {_LEAST_RTOL} or more")
        return [exact]
    if fits and exact.seconds < max(usual, _INSTANT):
        return [exact]
    require_memory(6 * n * WIDTH * dtype.itemsize, "the probes", "use a machine with more")
    is_kernel = isinstance(rows, KernelRows)
    sample = Sample(
        min(WIDTH * exact.seconds / block, _MOST_PRODUCTS) if fits else _MOST_PRODUCTS,
        int(min(n / 2, min(_BASIS_BYTES, memory_limit() / 4) / (n * dtype.itemsize))),
        bounding_width=WIDTH if is_dense or (rows and rows.slow_to_read) else 1,
        reads_entries=bool(rows) and not is_kernel,
        is_semidefinite=isinstance(rows, KernelRows) and rows.is_semidefinite,
        exact_is_quick=fits and exact.seconds < _PROMPT,
    )
    plan: list[Method] = [sample._replace(nystrom_rank=nystrom_rank)] if nystrom_rank else []
    return [*plan, sample, exact] if fits else [*plan, sample]
