"""The choice of route: the cheapest that looks sound first, then ever stronger ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from sketchla._checks import ConvergenceError, read_rng, require_memory
from sketchla._types import EPS, Seed, single
from sketchla.kernels.hashing import hashes
from sketchla.sketches.sparse import SparseStack
from sketchla.subspace.costs import Costs, SketchPlan
from sketchla.subspace.design import Design, Ranged, in_range
from sketchla.subspace.factor import Factor, Start, Unsuitable, polish
from sketchla.subspace.gram_route import factor_by_gram, full_cholesky, pivoted_cholesky
from sketchla.subspace.qr_route import factor_by_sketch, factor_directly

T = TypeVar("T")
Route = Callable[[Design, Ranged | None], tuple[Factor, Start | None]]

# A float32 Gram matrix gains about two digits a pass up to this condition of the probe.
_SINGLE_UP_TO = 600.0
_GRAM_UP_TO = 3e7
# Leverage scores are as accurate as the factor's defect is small.
_EXACT_DEFECT = 5e-11


def factor_bytes(n: int, itemsize: int) -> int:
    """Return the memory that an n×n factor takes while it is being made."""
    return 4 * n * n * itemsize


def probe_condition(design: Design) -> float:
    """Estimate the condition from about 2n rows; a clear loss of rank counts as moderate."""
    m, n = design.rows.shape
    count = min(m, 3 * n // 2 + 30)
    edges = np.arange(count + 1) * m // count
    jitter = hashes(0, np.arange(count)) % np.diff(edges).astype(np.uint64)
    block = design.rows.take(edges[:-1] + jitter.astype(np.intp))
    gram = np.zeros((n, n), design.dtype, order="F")
    block.add_gram(gram, design.dtype)
    squares = gram.diagonal().real * 1.0
    if design.penalty is not None:
        squares += design.penalty**2 * count / m
    norms = np.sqrt(np.where(squares > 0, squares, 1.0))
    gram /= np.outer(norms, norms)
    np.fill_diagonal(gram, squares > 0)
    if not np.isfinite(gram.sum()):
        return 1e5
    whitener = full_cholesky(gram)
    largest, smallest = whitener.extremes() if whitener else (1.0, 0.0)
    if smallest * _GRAM_UP_TO > largest:
        return largest / smallest
    try:
        pivoted_cholesky(gram)
    except Unsuitable:
        return np.inf
    return 1e5


def _by_sketch(
    plan: SketchPlan,
    nnz: int,
    easy: bool,
    rng: np.random.Generator,
    design: Design,
    b: Ranged | None,
) -> tuple[Factor, Start | None]:
    sketch = SparseStack(plan.rows, design.rows.shape[0], nnz, rng=rng)
    factor, start = factor_by_sketch(design, b, sketch, looks_easy=easy)
    return polish(factor, single(design.dtype)) if plan.polished else factor, start


def routes(
    design: Design, method: str, k: int, rng: Seed, *, exact: bool = False
) -> Iterator[Route]:
    """Yield the routes to try in turn, for k right-hand sides or for an exact factor."""
    rows, auto = design.rows, method == "auto"
    m, n = rows.shape
    require_memory(
        factor_bytes(n, design.dtype.itemsize),
        f"the {n:,}×{n:,} factor of {rows.name}",
        "use fewer columns; lstsq on sparse input needs no factor",
    )
    if method == "direct" or (auto and m * n * (n + 30) < 400_000 and not rows.is_dear):
        yield factor_directly
        return
    costs = Costs(rows, k)
    worth_probing = m >= 12 * n and costs.gram() > 1e-3 and not (rows.is_dear or rows.is_sparse)
    cond = probe_condition(design) if worth_probing else 1e4
    easy = worth_probing and cond < 1e5
    if method == "gram" or (auto and cond < _GRAM_UP_TO):
        seconds = costs.gram() + 2 * costs.step
        in_single = costs.gram(single=True) + (2 if rows.dtype.itemsize == 4 else 5) * costs.step
        use_single = cond < _SINGLE_UP_TO and in_single < seconds and not exact
        seconds = in_single if use_single else seconds
        rival = auto and n > 1000 and not exact and not rows.is_sparse
        if not (rival and costs.plan_sketch(easy=easy).seconds < seconds):
            if use_single:
                yield partial(factor_by_gram, dtype=single(design.dtype))
            yield partial(factor_by_gram, dtype=design.dtype)
    if method == "gram":
        return
    plan = costs.plan_sketch(easy=easy, exact=exact)
    if method == "sketch" or plan.seconds < costs.direct:
        generator = read_rng(rng)
        plan.polished &= not exact
        yield partial(_by_sketch, plan, 4, easy, generator)
        stronger = SketchPlan(2 * plan.rows, plan.polished, plan.seconds)
        if not auto or 2 * plan.seconds < costs.direct:
            yield partial(_by_sketch, stronger, 16, False, generator)
    if auto:
        yield factor_directly


def first_success(
    candidates: Iterator[Route], attempt: Callable[[Route], T], method: str, name: str
) -> T:
    """Return what the first route that passes its checks gives, or raise `ConvergenceError`."""
    reason = "it did not converge"
    for route in candidates:
        try:
            return in_range(partial(attempt, route))
        except Unsuitable as failure:
            reason = str(failure)
    remedy = "raise rcond or add a ridge" if method == "auto" else "use method='auto'"
    raise ConvergenceError(f"method={method!r} cannot solve with {name}: {reason}; {remedy}")


def make_exact(factor: Factor) -> Factor:
    """Polish a factor until A·P is orthonormal to rounding."""
    for _ in range(3):
        if factor.defect <= _EXACT_DEFECT + 8 * EPS * factor.cond:
            return factor
        factor = polish(factor, factor.design.dtype)
    raise Unsuitable("its factor could not be made exact")


def exact_factor(design: Design) -> Factor:
    """Return a factor for which A·P is orthonormal to rounding. It depends on no seed."""

    def attempt(route: Route) -> Factor:
        return make_exact(route(design, None)[0])

    candidates = routes(design, "auto", 0, 0, exact=True)
    return first_success(candidates, attempt, "auto", design.rows.name)
