"""The choice of route: the cheapest that looks sound first, then ever stronger ones."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from sketchla._checks import ConvergenceError, read_rng, require_memory
from sketchla._types import EPS, Seed, is_single, single
from sketchla.design.tall import Design, Ranged, in_range
from sketchla.factors.factor import Factor, Start, Unsuitable, polish
from sketchla.factors.gram import factor_by_gram
from sketchla.factors.probe import MODERATE, probe_condition
from sketchla.factors.qr import factor_by_sketch, factor_directly
from sketchla.rows import blas_threads
from sketchla.rows.costs import Costs
from sketchla.sketches.sparse import SparseStack

T = TypeVar("T")
Route = Callable[[Design, Ranged | None], tuple[Factor, Start | None]]

# A float32 Gram matrix gains about two digits a pass up to this condition of the probe.
_SINGLE_UP_TO = 600.0
# Leverage scores are as accurate as the factor's defect is small.
_EXACT_DEFECT = 1e-11


@dataclass(slots=True)
class SketchPlan:
    rows: int
    polished: bool
    seconds: float


def plan_sketch(costs: Costs, *, easy: bool, exact: bool = False) -> SketchPlan:
    """Choose the sketch that makes a solve, or an exact factor, quickest."""
    m, n = costs.m, costs.n
    d = least = max(4 * n + 40, min(m // 2000, (1 << 23) // n))
    seconds = costs.sketch(d, 4, by_cholesky=easy) + costs.cholesky_qr_step(single=not exact)
    best = SketchPlan(d, True, seconds + 3 * costs.residual)
    while not exact and d < max(m // 2, least + 1):
        steps = (11 + 5 * easy) / math.log10(math.sqrt(d / n)) + 3
        seconds = costs.sketch(d, 4, by_cholesky=easy)
        seconds += steps * (costs.residual + costs.triangular_solves)
        if seconds < best.seconds and (d == least or d * n <= 1 << 25):
            best = SketchPlan(d, False, seconds)
        d = d * 5 // 4
    return best


def factor_bytes(n: int, itemsize: int) -> int:
    """Return the memory that an n×n factor takes while it is being made."""
    return 4 * n * n * itemsize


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
    small = m * n * (n + 30) < 2_500_000 or (n < 6 and not rows.is_large)
    if method == "direct" or (auto and small and not rows.slow_to_read):
        yield factor_directly
        return
    costs = Costs(rows, k)
    direct = costs.read + costs.qr(m) + costs.residual
    in_double = costs.gram() + 2 * costs.residual
    # At large n only a float32 Gram matrix beats a sketch, so a float32 probe tells enough.
    sketch_wins = (
        auto
        and n > 1000
        and not (exact or rows.is_sparse)
        and plan_sketch(costs, easy=False).seconds < in_double
    )
    cond = MODERATE
    if m >= 12 * n and costs.gram() > 3e-4 and not (rows.slow_to_read or rows.is_sparse):
        cond = probe_condition(design, single(design.dtype) if sketch_wins else design.dtype)
        if auto and cond == MODERATE and n < 8:
            # Confirming a null vector would take longer than the QR of so few columns.
            yield factor_directly
            return
    if method == "gram" or (auto and cond < math.inf):
        digits = -math.log10(min(1e-9 * cond**2 + 1e-7, 0.5))
        steps = max(2, (7 if is_single(rows.dtype) else 15) / digits)
        in_single = costs.gram(single=True) + steps * costs.residual
        if cond < _SINGLE_UP_TO and in_single < in_double and not exact:
            yield partial(factor_by_gram, dtype=single(design.dtype))
        if not (sketch_wins and cond < MODERATE):
            yield partial(factor_by_gram, dtype=design.dtype)
    if method == "gram":
        return
    easy = cond < MODERATE
    plan = plan_sketch(costs, easy=easy, exact=exact)
    if method == "sketch" or plan.seconds < direct:
        generator = read_rng(rng)
        plan.polished &= not exact
        yield partial(_by_sketch, plan, 4, easy, generator)
        stronger = SketchPlan(2 * plan.rows, plan.polished, plan.seconds)
        if not auto or 2 * plan.seconds < direct:
            yield partial(_by_sketch, stronger, 16, False, generator)
    if auto:
        yield factor_directly


def run_route(route: Route, design: Design, b: Ranged | None) -> tuple[Factor, Start | None]:
    """Run a route, with BLAS's own threads if the n×n work outweighs the passes that follow."""
    n = design.rows.shape[1]
    if n < 150 or (n < 2000 and n**3 < 100 * design.rows.entries):
        return route(design, b)
    with blas_threads():
        return route(design, b)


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
        return make_exact(run_route(route, design, None)[0])

    candidates = routes(design, "auto", 0, 0, exact=True)
    return first_success(candidates, attempt, "auto", design.rows.name)
