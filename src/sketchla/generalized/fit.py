"""From a model to its estimate: a start from a sample of the rows, and then Newton on all."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._checks import overflow, read_rng
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import FLOAT64, Array, Seed
from sketchla.design.design import Design
from sketchla.design.model import Model
from sketchla.design.tall import column_shift, tall_design
from sketchla.generalized.families import Family
from sketchla.generalized.hessian import Hessian
from sketchla.generalized.newton import Newton
from sketchla.generalized.objective import Objective, Point
from sketchla.generalized.plan import Factorized, Method, plan_fit, sample_size
from sketchla.generalized.responses import Layout, Responses, read_responses
from sketchla.generalized.separation import (
    LENIENT,
    NEARLY_SEPARATED,
    refuse_one_outcome,
    refuse_separation,
)
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.least_squares.plan import plan_solve
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.solve import solve
from sketchla.rows import Rows, View, gather, in_memory
from sketchla.rows.gather import spread_sample
from sketchla.rows.summaries import product_view, why_not_finite

# A sample's own estimate is off by more than this, so it need not be found more accurately.
_SAMPLE_ERROR, _SAMPLE_STEPS = 0.05, 10
# From predictors that are further off than this, a least-squares fit is the quicker start.
_FAR = 10.0
# Outliers have dragged a mean that lies this many median deviations out, among this many rows.
_DRAGGED, _MEDIAN_ROWS = 16, 63


class Estimate(NamedTuple):
    """The minimiser of an objective."""

    objective: Objective
    #: In the objective's coordinates.
    centred: Array
    #: The last point at which a pass was taken, one step before.
    last: Point
    rank: int | None
    method: str
    steps: int

    @property
    def deviance(self) -> float:
        """The last step changed its sum with the penalty by less than the rounding of that."""
        loss = max(self.last.loss - self.objective.penalty(self.centred)[1], 0)
        return float(2 * loss / self.objective.responses.layout.unit)

    def coefficients(self) -> tuple[Array, Array]:
        """Return the slopes, and the intercept for the model's own A, which lacks its offsets."""
        x, shift = self.centred, self.objective.shift
        return (x, np.zeros(x.shape[1])) if shift is None else (x[:-1], x[-1] - shift @ x[:-1])


def _objective(model: Model, a: Rows, shift: Array | None, responses: Responses) -> Objective:
    rows = tall_design(Model(a, intercept=model.intercept), shift).rows
    scaled = model._replace(ridge=model.ridge * responses.layout.unit)
    return Objective(scaled, rows, shift, responses)


def _is_far(model: Model, responses: Responses) -> bool:
    """Tell whether slopes of zero leave the predictors too far off to start from."""
    gap = 0 if model.intercept else np.abs(responses.level - responses.mean_offset).max()
    return bool(gap + responses.offset_variance**0.5 > _FAR)


def _shift(model: Model) -> Array | None:
    """Return the column means, or the medians of a few rows where outliers have dragged the means.

    An outlier may end up with no weight, and subtracting its share would round the other rows.
    An indicator keeps its zeros, so that a group with little curvature has a column of its own.
    """
    means, m = column_shift(model, model.a), model.a.shape[0]
    if means is None or not (columns := np.flatnonzero(means)).size:
        return means
    chosen = spread_sample(m, min(m, _MEDIAN_ROWS))
    few = gather(chosen, model.a)[0].columns(columns).dense(FLOAT64)
    medians, own = np.sort(few, axis=0)[len(few) // 2], means[columns]
    reach = _DRAGGED * np.median(np.abs(few - medians), axis=0)
    own = np.where(((few == 0) | (few == 1)).all(axis=0), own.round(), own)
    means[columns] = np.where(np.abs(own) > 2 * np.abs(medians) + reach, medians, own)
    return means


def _sample(model: Model, responses: Responses, rng: Seed) -> Objective | None:
    """Return the objective of one row from each equal stretch, so that sorting does no harm."""
    m, size, layout = model.a.shape[0], sample_size(model.a), responses.layout
    if not size or layout.family.width > 1 or _is_far(model, responses):
        return None
    edges = np.arange(size + 1) * m // size
    chosen = read_rng(rng).integers(edges[:-1], edges[1:])
    blocks = gather(chosen, model.a, *responses.sources)
    a, *sources = (in_memory(block, "a sample") for block in blocks)
    if model.weights and not blocks[2].peaks(0).any():
        return None
    shift = _shift(model._replace(a=a, weights=model.weights and sources[1]))
    layout = layout._replace(unit=layout.unit * m / size)
    sample = _objective(model, a, shift, responses._replace(sources=(*sources,), layout=layout))
    # The weights now stand for all rows, so the ridge stays as it is for those.
    return sample._replace(model=model._replace(ridge=model.ridge * responses.layout.unit))


def _least_squares(objective: Objective, target: Rows, rng: Seed) -> tuple[Array, int | None]:
    """Return the least coefficients whose predictors are nearest to a target, and the rank."""
    model = objective.model
    problem, targets = Problem(model), Targets(target, model, FLOAT64)
    plan = plan_solve(problem, "auto", target.shape[1])
    solver, found = solve(plan, problem, targets, "auto", rng)
    if objective.shift is None:
        return found.x, solver.rank
    return np.vstack([found.x, found.intercept + objective.shift @ found.x]), solver.rank


def _less_offsets(layout: Layout, level: Array, *blocks: Block) -> Block:
    return as_block(level - layout.filled(*blocks)[2][:, None])


def _constant_model(objective: Objective, rng: Seed) -> Point:
    """Return a point that gives each row about the mean response."""
    model, responses = objective.model, objective.responses
    level = responses.level
    x = np.zeros((objective.rows.shape[1], len(level)))
    if model.intercept:
        x[-1] = level - responses.mean_offset
    if x.size and _is_far(model, responses):
        build = partial(_less_offsets, responses.layout, level)
        target = View(build, responses.sources, len(level), FLOAT64, dense=True)
        x = _least_squares(objective, target, rng)[0]
    point = objective.evaluate(x)
    if not point.is_finite:
        raise why_not_finite("the deviance or its gradient", model.a)
    return point


def _start(
    objective: Objective, sample: Objective | None, rng: Seed
) -> tuple[Point, Hessian | None]:
    """Return the sample's estimate and Hessian, unless the constant model is better on all rows."""

    def from_sample() -> tuple[Point, Hessian]:
        assert sample
        constant = _constant_model(sample, rng)
        newton = Newton(sample, Factorized(), constant)
        point = objective.evaluate(newton.approach(_SAMPLE_ERROR, _SAMPLE_STEPS))
        # The constant's loss on the sample estimates its loss on all rows, to a few percent.
        if not (point.is_finite and point.loss < 1.1 * constant.loss):
            raise Unsuitable("the sample misleads")
        return point, newton.hessian

    plan = [from_sample] * bool(sample) + [lambda: (_constant_model(objective, rng), None)]
    return run_plan(plan, lambda start: start(), "cannot start", "add a ridge")


def _after_iterating(
    newton: Newton, x: Array, rng: Seed, least_norm: bool
) -> tuple[Array, int | None]:
    """Remove the null space, which no factor has shown, and return the rank if it is found.

    Conjugate gradients cannot see a direction that rests only on rows that are fitted perfectly.
    Leaving those rows out shows whether there is one.
    """
    objective = newton.objective
    weights, any_faded = objective.informative_rows(x)
    if not (least_norm or any_faded):
        return x, None
    model = objective.model._replace(weights=weights, largest_weight=1.0)
    weighted = objective._replace(model=model)
    shortest, rank = _least_squares(weighted, product_view(objective.rows, x), rng)
    if any_faded and objective.evaluate(shortest, shortest - x).move > 1:
        refuse_separation(objective, newton.hessian, x - shortest, LENIENT)
        raise Unsuitable(NEARLY_SEPARATED)
    return shortest, rank


def _estimate(newton: Newton, rng: Seed, least_norm: bool) -> Estimate:
    objective, x = newton.objective, newton.run()
    rank = newton.hessian.factor.preconditioner.rank if newton.hessian.factor else None
    if objective.model.ridge:
        rank = len(x)
    elif rank is None:
        x, rank = _after_iterating(newton, x, rng, least_norm)
    if not np.isfinite(x).all():
        raise overflow("the estimate")
    method = "newton-cg" if newton.iterates else "newton"
    return Estimate(objective, x, newton.point, rank, method, newton.steps + 1)


def fit_glm(
    model: Model,
    family: Family,
    y: Rows,
    offsets: Rows | None,
    rng: Seed,
    *,
    least_norm: bool = True,
) -> Estimate:
    """Do the work of `glm` on converted arguments. Without `least_norm`, any minimiser will do."""
    if model.a.dtype.kind == "c":
        raise TypeError(f"{model.a.name} must be real for a {family.name} model, not complex")
    responses = read_responses(model, family, y, offsets)
    if model.intercept:
        refuse_one_outcome(responses)
    sample = _sample(model, responses, rng)
    shift = sample.shift if sample else _shift(model)
    objective = _objective(model, model.a, shift, responses)
    point, sampled = _start(objective, sample, rng)
    if model.is_empty:
        return Estimate(objective, point.x, point, 0, "newton", 0)

    def attempt(method: Method) -> Estimate:
        return _estimate(Newton(objective, method, point, sampled), rng, least_norm)

    plan = plan_fit(Design.of(objective.rows, model, shift), least_norm and not model.ridge)
    return run_plan(plan, attempt, f"cannot fit {y.name}", "add a ridge, or a larger one")
