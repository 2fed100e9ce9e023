"""From a solver's solution to the user's result, which can still compute its standard errors."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sketchla._cached import cached
from sketchla._checks import overflow
from sketchla._types import EPS32, Array, DType, is_single, real
from sketchla.design.model import Model
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factored
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.least_squares.inference import ErrorSource, refuse_ridge
from sketchla.least_squares.iterative import IterativeSolver
from sketchla.least_squares.problem import Problem, Solution, Solver, Targets
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.sandwich import Sandwich
from sketchla.least_squares.spread import Errors, Residuals, Spread, counted_rows
from sketchla.least_squares.tall import TallSolver
from sketchla.linalg.small import safe_norms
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
        on_demand = isinstance(self.solver, IterativeSolver) and self.solver.factors_on_demand
        if self.rank is None and not on_demand:
            raise ValueError(
                f"{purpose} need a factor, and the iterative route has none; use method='gram'"
            )
        return self._factored

    def sandwich(self) -> Sandwich:
        """Return what computes standard errors. It makes the factor exact only if it must."""
        exact = partial(self.factored, "standard errors")
        rough = self.solver.factored if isinstance(self.solver, TallSolver) else exact()
        return Sandwich(self.problem.model, rough, exact)


def present(values: Array, dtype: DType, a: Rows, b: Rows) -> Any:
    """Give an array whose last axis runs over the right-hand sides the form of the input."""
    values = values.astype(dtype, copy=False)
    if b.is_vector and values.ndim == 1:
        return values.item()
    return deliver(values[..., 0] if b.is_vector else values, a.device)


def fit_residuals(factored: Factored, targets: Targets, solution: Solution) -> Residuals:
    """Return the residuals of a solution for the rows of a factor's design."""
    design, centred = factored.design, solution.centred
    centred = TallSolver(factored).solve(targets).centred if centred is None else centred
    assert centred is not None
    x, norms = centred / design.units[:, None], targets.joined_norms(solution.residual_norms)
    fitted = targets.joined_norms(safe_norms(x * design.norms[:, None]))
    units = reciprocal_power_of_two(np.maximum(fitted, norms))
    x *= np.repeat(units, 1 + targets.is_split)
    return Residuals(targets.design.rows, x, units, targets.is_split, (norms * units) ** 2)


@dataclass(frozen=True)
class FitErrors(ErrorSource):
    """The errors of a least-squares fit, which come from reading its data again."""

    exact: ExactFactor
    targets: Targets
    solution: Solution

    @property
    def model(self) -> Model:
        return self.targets.model

    def spread(
        self, kind: str, clusters: list[Array], columns: Array, correlation: bool
    ) -> Spread | None:
        model = self.model
        refuse_ridge(model)
        if self.exact.rank == model.a.shape[0] or model.is_empty or not self.sides:
            return None
        sandwich = self.exact.sandwich()
        residuals = fit_residuals(sandwich.rough, self.targets, self.solution)
        assert residuals.squares is not None
        change = np.sqrt(residuals.measure(sandwich.rough.design.rows)) - np.sqrt(residuals.squares)
        if not (np.abs(change) <= 1e-9 * (model.a.shape[1] + model.intercept) ** 0.5).all():
            raise ValueError("A, b or weights has changed since the fit; solve again")
        errors = Errors(kind, counted_rows(model), clusters)
        return sandwich.spread(residuals, errors, columns, correlation=correlation)

    @property
    def sides(self) -> int:
        return self.targets.given.shape[1]

    def present(self, values: Array) -> Any:
        dtype = self.targets.dtype if values.ndim == 3 else real(self.targets.dtype)
        return present(values, dtype, self.model.a, self.targets.given)


def with_offsets(targets: Targets, x: Array, intercept: Array) -> Array:
    """Return the intercept for the integers as they were before their offsets were subtracted."""
    offsets, added = targets.model.offsets, 0 if targets.offsets is None else targets.offsets
    return intercept + (added if offsets is None else added - offsets @ x)


def fit_result(
    exact: ExactFactor, targets: Targets, solution: Solution | None, job: Job
) -> LstsqResult:
    """Return the result in the form of the input. Without right-hand sides there is no solution."""
    model, b, dtype, solver = targets.model, targets.given, targets.dtype, exact.solver
    if solution is None:
        solution = Solution(np.zeros((model.a.shape[1], 0)), np.zeros(0), np.zeros(0), [0.0])
    x = targets.joined(solution.x)
    intercept = with_offsets(targets, x, targets.joined(solution.intercept))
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
        FitErrors(exact, targets, solution),
    )
