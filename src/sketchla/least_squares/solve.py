"""Running a plan: each method prepares a solver, and the first whose solution passes is kept."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._checks import read_rng
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import Seed, double
from sketchla.design.model import Model
from sketchla.factors.methods import factor_for_solving
from sketchla.factors.wide import column_svd, rank_of_columns
from sketchla.least_squares.diagonal import Iterate, prepare_iteration
from sketchla.least_squares.graded import GradedWideSystem
from sketchla.least_squares.low_rank import LowRank, prepare_low_rank
from sketchla.least_squares.plan import Graded, Method, Trivial
from sketchla.least_squares.problem import Problem, Solution, Solver, Targets
from sketchla.least_squares.tall import TallSolver
from sketchla.least_squares.wide import FactoredWideSystem, WideSolver
from sketchla.linalg.small import fixed_probes
from sketchla.rows import in_memory
from sketchla.rows.summaries import column_norms, finite_column_peaks


class TrivialSolver(NamedTuple):
    """Serves a matrix with no rows or no unknowns, or one row that the intercept fits."""

    model: Model
    rank: int
    method: str = "direct"
    cond: float = 1.0

    def solve(self, targets: Targets) -> Solution:
        b = targets.design
        zeros = np.zeros((self.model.a.shape[1] + 1, b.rows.shape[1]), double(self.model.a.dtype))
        intercept = zeros[0] if b.shift is None else b.shift
        return Solution(zeros[1:], intercept, column_norms(b.rows), [0.0])


def prepare(method: Method, problem: Problem, targets: Targets | None, rng: Seed) -> Solver:
    """Do a method's work on the matrix. A solver that was given targets serves only those."""
    model = problem.model
    if isinstance(method, Trivial):
        finite_column_peaks(model.a)
        return TrivialSolver(model, int(not model.is_empty))
    if isinstance(method, Iterate):
        return prepare_iteration(method, problem.measured)
    if isinstance(method, LowRank):
        rtol = targets.rtol if targets else 0.0
        return prepare_low_rank(method, problem.measured, rtol, read_rng(rng))
    if isinstance(method, Graded):
        svd = column_svd(problem.wide)
        system, rank = partial(GradedWideSystem, problem.wide, svd), len(svd.values)
        return WideSolver(problem.wide, system, "direct", rank + model.intercept, svd.cond)
    if not model.is_wide:
        return TallSolver(
            factor_for_solving(method, problem.tall, targets.design if targets else None, rng)
        )
    factored = rank_of_columns(
        problem.wide, factor_for_solving(method, problem.wide.design, None, rng)
    )
    if factored is None:
        raise Unsuitable("the rank that its rows show does not hold on unit-norm columns")
    factor = factored.factor
    return WideSolver(
        problem.wide,
        partial(FactoredWideSystem, problem.wide, factored),
        factor.method,
        factor.preconditioner.rank + model.intercept,
        factor.cond,
    )


def _failure(method: str) -> tuple[str, str]:
    if method == "auto":
        return "cannot solve with A", "add a ridge or rescale its columns"
    return f"method={method!r} cannot solve with A", "use method='auto'"


def solve(
    plan: Sequence[Method],
    problem: Problem,
    targets: Targets,
    method: str,
    rng: Seed,
    prepared: Solver | None = None,
) -> tuple[Solver, Solution]:
    """Solve by the first method that works. The plan's first may have been `prepared` already."""

    def attempt(step: Method) -> tuple[Solver, Solution]:
        solver = prepared if prepared and step is plan[0] else prepare(step, problem, targets, rng)
        return solver, solver.solve(targets)

    return run_plan(plan, attempt, *_failure(method))


def prepare_first(
    plan: Sequence[Method], problem: Problem, method: str, rng: Seed
) -> tuple[Solver, Sequence[Method]]:
    """Return the first solver that can be prepared, and the plan from its method on."""

    def attempt(index: int) -> tuple[Solver, Sequence[Method]]:
        solver, model = prepare(plan[index], problem, None, rng), problem.model
        if isinstance(plan[index], Iterate) and not all(
            isinstance(m, Iterate) for m in plan[index:]
        ):
            # If the iteration is too slow, each later solve would otherwise have to factor anew.
            b = fixed_probes(model.a.shape[0], 1).astype(model.a.dtype)
            solver.solve(Targets(in_memory(b), model))
        return solver, plan[index:]

    return run_plan(range(len(plan)), attempt, *_failure(method))
