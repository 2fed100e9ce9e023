"""From a solver's solution to the user's result, which can still compute its standard errors."""

import math
from functools import partial
from typing import Any

import numpy as np

from sketchla._cached import cached
from sketchla._checks import overflow
from sketchla._types import EPS32, Array, DType, is_single, real
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factored
from sketchla.least_squares.problem import Problem, Solution, Solver, Targets
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.standard_errors import standard_errors
from sketchla.least_squares.tall import TallSolver
from sketchla.rows import Job, Rows, deliver


class ExactFactor:
    """A solver's factor, made exact when leverage scores or standard errors first need it."""

    def __init__(self, problem: Problem, solver: Solver) -> None:
        self.problem, self.solver, model = problem, solver, problem.model
        #: The rank that users are told.
        self.rank = solver.rank
        if model.ridge and self.rank is not None and not model.is_empty:
            self.rank = model.a.shape[1] + model.intercept

    @cached
    def _factored(self) -> Factored:
        own = self.solver.factored if isinstance(self.solver, TallSolver) else None
        # Under a ridge, a factor with a null space is not that of the penalised matrix.
        if own is None or (self.problem.model.ridge and own.factor.null):
            return exact_factor(self.problem.tall)
        return exact_factor(own.design, own._replace(start=None))

    def factored(self, purpose: str) -> Factored:
        """Return the exact factor, or tell the user that the iterative route has none."""
        if self.rank is None:
            raise ValueError(
                f"{purpose} need a factor, and the iterative route has none; use method='gram'"
            )
        return self._factored


def present(values: Array, dtype: DType, a: Rows, b: Rows) -> Any:
    """Give an array whose last axis runs over the right-hand sides the form of the input."""
    values = values.astype(dtype, copy=False)
    if b.is_vector and values.ndim == 1:
        return values.item()
    return deliver(values[:, 0] if b.is_vector else values, a.device)


def _standard_errors(
    exact: ExactFactor, targets: Targets, solution: Solution, kind: str, progress: bool
) -> tuple[Any, Any]:
    model, b = targets.model, targets.given
    if model.ridge:
        raise ValueError("a ridge biases x, so standard errors would mislead; fit with ridge=0")
    m, n = model.a.shape
    errors = np.full((n + 1, b.shape[1]), np.nan)
    if exact.rank != m and not model.is_empty and b.shape[1]:
        with Job(progress, "standard errors"):
            factored, centred = exact.factored("standard errors"), solution.centred
            centred = TallSolver(factored).solve(targets).centred if centred is None else centred
            assert centred is not None
            norms = targets.joined_norms(solution.residual_norms)
            errors[: len(centred)] = standard_errors(factored, targets, centred, norms, kind)
    dtype = real(targets.dtype)
    return present(errors[:n], dtype, model.a, b), present(errors[n], dtype, model.a, b)


def fit_result(
    exact: ExactFactor, targets: Targets, solution: Solution | None, job: Job
) -> LstsqResult:
    """Return the result in the form of the input. Without right-hand sides there is no solution."""
    model, b, dtype, solver = targets.model, targets.given, targets.dtype, exact.solver
    if solution is None:
        solution = Solution(np.zeros((model.a.shape[1], 0)), np.zeros(0), np.zeros(0), [0.0])
    x, intercept = targets.joined(solution.x), targets.joined(solution.intercept)
    if model.offsets is not None or targets.offsets is not None:
        added = 0 if targets.offsets is None else targets.offsets
        intercept = intercept + (added if model.offsets is None else added - model.offsets @ x)
    x, intercept = x.astype(dtype), intercept.astype(dtype)
    if not (np.isfinite(x).all() and (not model.intercept or np.isfinite(intercept).all())):
        raise overflow("the solution")
    norms = targets.joined_norms(solution.residual_norms)
    return LstsqResult(
        present(x, dtype, model.a, b),
        present(intercept, dtype, model.a, b),
        present(norms, norms.dtype if b.is_vector else real(dtype), model.a, b),
        exact.rank,
        solver.cond,
        math.hypot(solution.history[-1], EPS32 / 2 * is_single(dtype)),
        solver.method,
        job.passes.get(model.a.name, 0),
        tuple(solution.history),
        partial(_standard_errors, exact, targets, solution),
    )
