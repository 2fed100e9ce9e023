"""The loop behind `svd`, `pca` and `eigh`: run the plan, check against A, and settle the rank."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sketchla._plans import run_plan
from sketchla._types import EPS, Array
from sketchla.linalg.orthogonalize import gaussian_block, orthogonalize
from sketchla.lowrank.candidate import Candidate, TooFew
from sketchla.lowrank.check import Checked, check
from sketchla.lowrank.factorizations import by_gram, direct_eigenpairs, direct_svd
from sketchla.lowrank.goal import CANCELS_BELOW, Goal
from sketchla.lowrank.krylov import by_krylov
from sketchla.lowrank.plan import Method
from sketchla.lowrank.problem import Problem
from sketchla.lowrank.threads import TALL
from sketchla.rows import Job

Plan = Callable[[Problem, Goal], Sequence[Method]]

#: Random vectors that measure a tiny error. At worst they are off by 9%, one standard deviation.
_ERROR_PROBES = 64
#: The standard errors of that measure by which a rank must clear the error asked for.
_SAFETY = 5


@dataclass(frozen=True, slots=True)
class Decomposition:
    """What passed the check, in the units of the problem."""

    checked: Checked
    method: str
    #: The squared Frobenius norm of what is left out, where it is known, and an upper bound.
    rest: float | None
    most_rest: float | None


def _measure_rest(
    problem: Problem, vectors: Array, rng: np.random.Generator
) -> tuple[float, float]:
    """Estimate ‖A(I − VVᴴ)‖² and bound it. With few directions left, that is exact."""
    free = problem.shape[1] - vectors.shape[1]
    width = min(free, _ERROR_PROBES)
    if not width:
        return 0.0, 0.0
    probes = gaussian_block(rng, len(vectors), width, problem.dtype)
    orthogonalize(probes, vectors, rng, TALL)
    samples = free * problem.tall.normal_times(probes)[1]
    error = samples.std() * math.sqrt(1 / width - 1 / free)
    return float(samples.mean()), float(samples.mean() + _SAFETY * error)


def _attempt(
    problem: Problem, goal: Goal, rng: np.random.Generator, job: Job, method: Method
) -> Decomposition | TooFew:
    found: Candidate | TooFew
    if method.name == "krylov":
        found = by_krylov(problem, goal, method, rng, job)
    elif method.name == "gram":
        found = by_gram(problem, goal, method.dtype)
    else:
        found = (direct_eigenpairs if problem.order else direct_svd)(problem, goal)
    if isinstance(found, TooFew):
        return found
    checked = check(problem, goal, found, rng, job)
    if problem.total is None:
        return Decomposition(checked, method.name, None, None)
    rest = most = problem.total - float((checked.values**2).sum())
    if found.is_complete:
        rest = most = float((found.values[found.wanted :] ** 2).sum())
    elif rest < problem.total * CANCELS_BELOW * float(np.finfo(problem.product_dtype).eps / EPS):
        rest, most = _measure_rest(problem, checked.vectors, rng)
    return Decomposition(checked, method.name, rest, most)


def decompose(
    problem: Problem, goal: Goal, plan: Plan, rng: np.random.Generator, job: Job
) -> Decomposition:
    """Return the values that the goal asks for."""
    task = f"the leading values of {problem.matrix.name} could not be found"
    remedy = "ask for fewer or for a larger rtol, with method='auto'"
    while True:
        found = run_plan(
            plan(problem, goal), partial(_attempt, problem, goal, rng, job), task, remedy
        )
        if goal.left_out is None:
            assert isinstance(found, Decomposition)
            return found
        assert problem.total is not None
        if isinstance(found, TooFew):
            goal = goal.widened(found.values**2, problem.total, problem.shape[1])
            continue
        assert found.rest is not None and found.most_rest is not None
        squares = found.checked.values**2
        if rank := goal.rank(squares, found.most_rest):
            rest = found.rest + float(squares[rank:].sum())
            return Decomposition(found.checked.first(rank), found.method, rest, None)
        least = len(squares) + 1
        goal = replace(goal.widened(squares, problem.total, problem.shape[1]), least=least)
