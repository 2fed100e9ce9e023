"""`lstsq` on an operator, or with a penalty, a starting point or a tolerance."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._checks import fraction, not_finite, read_rng
from sketchla._plans import run_plan
from sketchla._types import Array, MatrixLike, Seed, double
from sketchla.design.model import Model, read_model
from sketchla.design.tall import target_design
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.least_squares.fit import ExactFactor, fit_result
from sketchla.least_squares.iterative import IterativeSolver
from sketchla.least_squares.matrix_free import ProductProblem
from sketchla.least_squares.penalised import PenalisedProblem
from sketchla.least_squares.plan import Method, Store, can_stack, plan_products, plan_solve
from sketchla.least_squares.problem import Problem, Solution, Solver, Targets, read_targets
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.solve import prepare, prepare_first, solve
from sketchla.linalg.small import safe_norms
from sketchla.operators import as_operator, is_operator
from sketchla.operators.entries import OperatorRows
from sketchla.rows import Job, Rows, View, as_rows, in_memory
from sketchla.rows.labels import columns_of, require_aligned
from sketchla.rows.summaries import column_norms, finite_column_peaks, product_view


class Options(NamedTuple):
    """The checked arguments of `lstsq`."""

    model: Model
    b: Rows
    penalty: Rows | None
    #: x0, with a column for each of b's.
    start: Array | None
    rtol: float
    method: str

    def targets(self, problem: Problem, rtol: float = 0.0) -> Targets:
        """Return the right-hand sides, with zeros for the rows of a problem that lie below A."""
        targets = Targets(self.b, self.model)
        targets.rtol = max(self.rtol, rtol)
        targets.start = None if self.start is None else targets.split(self.start)
        if self.penalty:
            below = problem.tall.rows.shape[0] - self.b.shape[0]
            targets.below = np.zeros((below, targets.rows.shape[1]))
        return targets


def _source(value: MatrixLike, name: str) -> Rows:
    return OperatorRows(as_operator(value, name)) if is_operator(value) else as_rows(value, name)


def read_operator_model(A: MatrixLike, *options: MatrixLike) -> Model:
    """Do what `read_model` does, for a matrix or an operator. It takes no product."""
    a = _source(A, "A")
    if not isinstance(a, OperatorRows):
        return read_model(a, *options)
    if 0 in a.shape:
        return read_model(np.zeros(a.shape, a.dtype), *options)
    return read_model(np.empty((a.shape[0], 0), a.dtype), *options)._replace(a=a)


def _read_penalty(penalty: MatrixLike, model: Model) -> Rows | None:
    rows, n = _source(penalty, "penalty"), model.a.shape[1]
    if rows.shape[1] != n:
        remedy = "pass scipy.sparse.diags_array of it" if rows.is_vector else "give it as many"
        shown = "is a vector" if rows.is_vector else f"has {rows.shape[1]} columns"
        raise ValueError(f"penalty {shown}, and A has {n} columns; {remedy}")
    require_aligned(columns_of(model.a), columns_of(rows))
    if not model.ridge:
        raise ValueError("penalty is weighted by ridge, which is zero; give a positive ridge")
    if rows.dtype.kind == "c" and model.a.dtype.kind != "c":
        raise TypeError("penalty is complex, and A is real; give A a complex type")
    if not isinstance(rows, OperatorRows):
        finite_column_peaks(rows)
    if model.is_empty or not n:
        return None
    return rows if rows.shape[0] else in_memory(np.zeros((1, n)), "penalty")


def _read_start(x0: MatrixLike, model: Model, b: Rows) -> Array:
    rows, shape = as_rows(x0, "x0"), (model.a.shape[1], b.shape[1])
    if rows.shape != shape:
        raise ValueError(
            f"x0 has the shape {rows.shape[: 2 - rows.is_vector]}; give it that of x, which is "
            f"{shape[: 2 - b.is_vector]}"
        )
    require_aligned(columns_of(model.a), rows)
    dtype = double(np.promote_types(model.a.dtype, b.dtype))
    if rows.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError("x0 is complex, and A and b are real; pass its real part")
    if not np.isfinite(start := rows.dense(dtype)).all():
        raise not_finite("x0")
    return start


def read_options(
    model: Model,
    b: MatrixLike,
    penalty: MatrixLike,
    x0: MatrixLike,
    rtol: float | None,
    method: str,
) -> Options:
    """Check the user's arguments."""
    targets = read_targets(b, model)
    return Options(
        model,
        targets,
        None if penalty is None else _read_penalty(penalty, model),
        None if x0 is None else _read_start(x0, model, targets),
        0.0 if rtol is None else fraction(rtol, "rtol"),
        method,
    )


def _misfit(x: Array, a: Block, b: Block) -> Block:
    return as_block(b.dense(x.dtype) - a.times(x).dense(x.dtype))


def _nearest_to_start(
    options: Options, problem: Problem, plan: list[Method], solution: Solution, rng: Seed
) -> Solution:
    """Add x0's part in the null space, which is what the solution for A·x0 lacks of it."""
    targets = options.targets(problem)
    assert targets.start is not None
    start, model = targets.start, options.model
    images = Targets(product_view(model.a, start), model, targets.dtype)
    if isinstance(problem, PenalisedProblem):
        images.below = problem.below @ start
    visible = solve(plan, problem, images, options.method, rng)[1]
    x, intercept = solution.x + (start - visible.x), solution.intercept - visible.intercept
    return solution._replace(x=x, intercept=intercept, centred=None)


def _fit_stored(options: Options, rng: np.random.Generator, job: Job) -> LstsqResult:
    model, b, method = options.model, options.b, options.method
    problem = PenalisedProblem(model, options.penalty) if options.penalty else Problem(model)
    plan, targets = plan_solve(problem, method, b.shape[1]), options.targets(problem)
    if not b.shape[1]:
        solver = prepare_first(plan, problem, method, rng)[0]
        return fit_result(ExactFactor(problem, solver), targets, None, job)
    solver, solution = solve(plan, problem, targets, method, rng)
    exact = ExactFactor(problem, solver)
    if isinstance(problem, PenalisedProblem):
        sources = problem.unpenalised.rows, target_design(model, targets.rows).rows
        x = solution.centred
        assert x is not None
        misfit = View(partial(_misfit, x), sources, x.shape[1], x.dtype, dense=True)
        solution = solution._replace(residual_norms=column_norms(misfit))
    is_deficient = exact.rank is not None and exact.rank < model.a.shape[1] + model.intercept
    if options.start is not None and is_deficient and not problem.model.ridge:
        solution = _nearest_to_start(options, problem, plan, solution, rng)
    return fit_result(exact, targets, solution, job)


def _fit_by_products(
    options: Options, problem: ProductProblem, solver: Solver, job: Job
) -> LstsqResult:
    targets = options.targets(problem, problem.least_error)
    solution = solver.solve(targets) if options.b.shape[1] else None
    if solution and options.penalty:
        assert solution.centred is not None
        fitted = problem.stacked.fitted(solution.centred)
        misfit = target_design(options.model, targets.rows).rows.dense(fitted.dtype) - fitted
        solution = solution._replace(residual_norms=safe_norms(misfit))
    if solution:
        # No residual shows an error that is below that of the products themselves.
        solution.history[-1] = max(solution.history[-1], problem.least_error / 2)
    return fit_result(ExactFactor(problem, solver), targets, solution, job)


def fit_general(options: Options, rng: Seed, job: Job) -> LstsqResult:
    """Solve on the stored entries where there are any, and otherwise by products."""
    model, penalty, generator = options.model, options.penalty, read_rng(rng)
    if can_stack(model, penalty, options.method):
        return _fit_stored(options, generator, job)
    problem = ProductProblem(model, penalty, options.rtol, generator)

    def attempt(method: Method | Store) -> LstsqResult:
        if not isinstance(method, Store):
            solver = prepare(method, problem, options.targets(problem), generator)
            assert isinstance(solver, IterativeSolver)
            return _fit_by_products(options, problem, replace(solver, trusts_short_steps=True), job)
        stored = model._replace(a=problem.stored(model.a))
        held = options._replace(model=stored, penalty=penalty and problem.stored(penalty))
        return _fit_stored(held, generator, job)

    plan = plan_products(problem, options.method, options.b.shape[1])
    return run_plan(plan, attempt, "cannot solve with A", "raise ridge, or give an rtol")
