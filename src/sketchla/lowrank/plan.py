"""Which methods to try, in which order, and at what size."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from sketchla._checks import memory_limit, require_memory
from sketchla._types import FLOAT32, DType, double, single
from sketchla.lowrank.candidate import most_rivals
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.problem import Problem
from sketchla.operators import Operator
from sketchla.rows.costs import Costs
from sketchla.rows.machine import Prices

#: Sixteen float32 numbers fill a cache line and an AVX-512 register.
_WIDTH = 16
#: From slow storage, blocks of this many vectors for each value converge in about eight passes.
_WIDTH_FROM_STORAGE = 3
#: Narrower blocks say too little about values that they may have missed.
_LEAST_WIDTH = 4
#: The basis restarts at this many vectors for each value, and this many blocks more. A larger one
#: saves few steps, and makes each one's orthogonalization longer.
_VECTORS_PER_VALUE, _SPARE_BLOCKS = 2, 10
#: Krylov typically multiplies this many vectors for each value, and takes this many steps more.
_PRODUCTS_PER_VALUE, _EXTRA_STEPS = 5, 8
#: Its tests of convergence together take as long as this many eigenproblems of the basis's size.
_RITZ_SOLUTIONS = 5
#: On A itself the values are twice as many, their gaps half as wide, and the vectors longer.
_AUGMENTED_SLOWDOWN = 8
#: Beyond this share of the eigenvectors, LAPACK is quicker at finding them all.
FEW_VECTORS = 1 / 8
#: Random vectors that check all the vectors of a float64 factorization: one cache line.
PROBES = 8
#: A job this quick gets the most accurate method.
_INSTANT = 0.01
#: From slow storage, a Gram matrix of up to this many columns is worth the passes that it saves.
_GRAM_FROM_STORAGE = 5000
#: Sparse entries in each row and column, where a product's cost is unknown.
_GUESSED_ENTRIES = 20


@dataclass(frozen=True, slots=True)
class Method:
    """One attempt. `name` is what the user sees."""

    name: Literal["direct", "gram", "krylov"]
    #: The type of its arithmetic.
    dtype: DType
    seconds: float
    bytes: float
    #: For Krylov: the vectors in a block, and the size of the basis at which it restarts.
    width: int = 0
    capacity: int = 0
    #: Whether it works on [0, A; Aᴴ, 0], which keeps the small values that AᴴA rounds away.
    augmented: bool = False
    #: How many steps take as long as finding the Ritz pairs of a full basis.
    ritz_steps: float = 0.0
    #: The passes that the call may have made before this method gives way to a factorization.
    most_passes: float = math.inf


class _Estimates:
    """The time and memory of each method."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self.problem, self.goal, (self.m, self.n) = problem, goal, problem.shape
        self.rows = problem.stored.rows if problem.stored else None
        self.costs = Costs(self.rows) if self.rows else None
        self.prices = self.costs.prices if self.costs else Prices()
        #: The small matrices are always on the host.
        self.host = Prices() if self.rows and self.rows.on_gpu else self.prices
        self.is_slow = bool(self.rows and self.rows.slow_to_read)
        self.size = problem.dtype.itemsize
        self.complexity = 4 if problem.dtype.kind == "c" else 1
        #: Whether a Gram matrix would have all its eigenvectors found, and be checked by probes.
        self.finds_all = goal.left_out is not None or goal.k > FEW_VECTORS * self.n
        self.is_probed = self.finds_all and probes_pay(problem, goal.k)

    def product(self, width: int, dtype: DType) -> float:
        """AᴴA·V, or A·V for an eigenproblem."""
        halves, lines = 1 if self.problem.order else 2, width * dtype.itemsize / 64
        if self.costs and self.rows and not self.rows.is_sparse:
            flops = 2.0 * halves * self.rows.entries * width
            return self.costs.read + flops / self.costs.rate * dtype.itemsize / self.size
        entries = self.rows.entries if self.rows else _GUESSED_ENTRIES * (self.m + self.n)
        read = self.costs.read if self.costs and self.is_slow else 0
        return read + entries * math.ceil(lines) * self.prices.sparse_block_entry * halves / 2

    def check(self, *, of_factorization: bool) -> float:
        """The products of the check."""
        width = PROBES if of_factorization and self.is_probed else self.goal.k
        return self.product(width, self.problem.dtype)

    def eigen(self, n: int) -> float:
        """A few eigenvectors of a dense matrix. Below a thousand columns LAPACK is slower."""
        return self.complexity * self.host.eigen_cube * n * n * (n + 1000)

    def krylov(self, dtype: DType, *, augmented: bool = False) -> Method | None:
        """Block Lanczos, if there is room for its basis."""
        k = self.goal.k * (1 + augmented)
        length = self.m + self.n if augmented else self.n
        width = min(self.width(dtype), (length - k - most_rivals(k)) // (_SPARE_BLOCKS - 1))
        if width < _LEAST_WIDTH:
            return None
        capacity = min(_VECTORS_PER_VALUE * k + _SPARE_BLOCKS * width, length - width)
        sweeps = 2.0 * length * capacity * width * self.complexity * dtype.itemsize / self.size
        step = (
            self.product(width, dtype) + 2 * sweeps / self.host.flops + self.host.lanczos_overhead
        )
        steps, ritz = _PRODUCTS_PER_VALUE * self.goal.k / width + _EXTRA_STEPS, self.eigen(capacity)
        seconds = step * steps + _RITZ_SOLUTIONS * ritz + self.check(of_factorization=False)
        return Method(
            "krylov",
            dtype,
            seconds * (_AUGMENTED_SLOWDOWN if augmented else 1),
            length * (capacity + 3 * width + k) * dtype.itemsize + 4 * capacity**2 * self.size,
            width,
            capacity,
            augmented,
            3 * ritz / step,
        )

    def width(self, dtype: DType) -> int:
        """The vectors in a block: the more a pass costs beside its arithmetic, the more."""
        if self.is_slow:
            return _WIDTH * math.ceil(_WIDTH_FROM_STORAGE * self.goal.k / _WIDTH + 2)
        waits_for_memory = self.rows and not self.rows.is_sparse and dtype == FLOAT32
        return 2 * _WIDTH if waits_for_memory and self.goal.k > _WIDTH else _WIDTH

    def gram(self, dtype: DType) -> Method:
        """The Gram matrix and its leading eigenvectors."""
        m, n, share = self.m, self.n, dtype.itemsize / self.size
        if self.costs and self.rows and self.problem.tall_rows:
            product = self.costs.blas(m * n * n, n) * share
            if self.rows.is_sparse and not self.problem.is_wide:
                product = min(product, self.rows.entries**2 / m * self.prices.sparse_pair / 2)
            product += self.costs.read
        else:
            product = self.product(_WIDTH, dtype) * n / _WIDTH
        rest = self.eigen(n) * (1 + self.finds_all) + self.check(of_factorization=True)
        return Method("gram", dtype, product + rest, 4 * n * n * self.size)

    def direct(self) -> Method:
        """LAPACK on the matrix, or on the R of its QR."""
        m, n = self.m, self.n
        is_read = self.costs and self.problem.tall_rows
        seconds = self.costs.read if self.costs and is_read else self.product(n, self.problem.dtype)
        if not self.problem.order:
            # A QR runs at about a third of the speed of a product.
            seconds += 6.0 * m * n * n * self.complexity / self.prices.flops + 2 * self.eigen(n)
        entries = 7 * n * n + (0 if is_read else 2 * m * n)
        seconds += 2 * self.eigen(n) + self.check(of_factorization=True)
        return Method("direct", self.problem.dtype, seconds, entries * self.size)


def methods(problem: Problem, goal: Goal, name: str = "auto") -> list[Method]:
    """List the methods, cheapest first, up to the direct one. `name` keeps those of one kind.

    Each comes first in float32, whose errors the check repairs, and then in float64.
    """
    estimates = _Estimates(problem, goal)
    types = [single(problem.dtype), problem.dtype] if problem.stored else [problem.dtype]
    direct, families = estimates.direct(), []
    if problem.order or not goal.cancels:
        families.append([m for m in map(estimates.krylov, types) if m])
    if not (problem.order or goal.cancels):
        # From slow storage, the pass that would repair a float32 Gram matrix is not worth risking.
        # And for many vectors, its check would take longer than float32 saves.
        only_double = estimates.is_slow or estimates.is_probed
        families.append(list(map(estimates.gram, types[-1:] if only_double else types)))
    if not problem.order and (augmented := estimates.krylov(problem.dtype, augmented=True)):
        families.append([augmented])

    def rank(family: list[Method]) -> float:
        first = family[0]
        is_narrow = estimates.is_slow and estimates.n <= _GRAM_FROM_STORAGE
        if first.name == "gram" and is_narrow and problem.tall_rows:
            return _INSTANT
        return 0 if first.name == "direct" and first.seconds < _INSTANT else first.seconds

    ordered = [
        m for family in sorted(filter(None, [*families, [direct]]), key=rank) for m in family
    ]
    # A matrix with no room for the method that was asked for gets the direct one.
    ordered = [m for m in ordered if m.name == name] or (ordered if name == "auto" else [direct])
    least = min(m.bytes for m in ordered)
    require_memory(least, f"the search for {goal.k:,} values", "ask for fewer")
    fitting = [m for m in ordered if m.bytes <= max(least, memory_limit())]
    if direct in fitting:
        del fitting[fitting.index(direct) + 1 :]
    return [_limited(method, fitting[place + 1 :]) for place, method in enumerate(fitting)]


def _limited(method: Method, later: list[Method]) -> Method:
    """Let Krylov give up once it has taken twice as long as a later factorization should."""
    rivals = [other.seconds for other in later if other.name != "krylov"]
    if method.name != "krylov" or not rivals:
        return method
    passes = _EXTRA_STEPS + method.capacity / method.width
    return replace(method, most_passes=2 * passes * max(1, min(rivals) / method.seconds))


def require_room(matrix: Operator, k: int, *, long_side: bool) -> None:
    """Refuse, before any pass, a rank whose vectors cannot fit."""
    m, n = max(matrix.shape), min(matrix.shape)
    is_lazy = _is_lazy(matrix) and matrix.shape[0] == m
    # The check holds the vectors, their products and their residuals.
    entries = (4 * n + m * (long_side and not is_lazy)) * k
    require_memory(entries * double(matrix.dtype).itemsize, f"{k:,} vectors", "ask for fewer")


def _is_lazy(matrix: Operator) -> bool:
    rows = getattr(matrix, "rows", None)
    return rows is not None and any(leaf.is_distributed for leaf in rows.leaves())


def probes_pay(problem: Problem, k: int) -> bool:
    """Tell whether probes would check k vectors of a factorization much sooner than products."""
    return k > 2 * PROBES and not (problem.wants_long_side or problem.order)


def holds_long_side(problem: Problem) -> bool:
    """Tell whether the longer side's vectors are made in the check, and not left to Dask."""
    return problem.wants_long_side and (problem.is_wide or not _is_lazy(problem.matrix))
