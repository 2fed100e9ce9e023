"""Solutions under several ridges, and their errors on rows that they have not seen.

Throughout this package the ridges ascend, and an array with a column for each ridge and target
holds all the targets of the first ridge, then those of the second, and so on.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from sketchla._checks import require_memory
from sketchla._types import FLOAT64, Array, double
from sketchla.design.model import Model, root_weights
from sketchla.kernels.block import Block
from sketchla.kernels.fused import MOST_VECTORS
from sketchla.least_squares.plan import plan_solve
from sketchla.least_squares.problem import Problem, Solution, Targets
from sketchla.least_squares.solve import solve
from sketchla.linalg.small import safe_norms
from sketchla.rows import collect, in_memory, per_row

#: What `run_plan` tells the user if every method fails.
FAILURE = "cannot fit the ridge path of A", "rescale its columns or raise the smallest ridge"
#: The most that an estimate of its rounding may be of one row's held-out error.
ROW_TOLERANCE = 1e-8


class Fits(NamedTuple):
    """Solutions in double precision, with a column for each ridge and target."""

    x: Array
    intercept: Array
    #: The largest backward error.
    error: float
    #: The public name of the method, for the smallest ridge.
    method: str
    #: As in `Solution`.
    centred: Array | None = None

    @classmethod
    def of(cls, solution: Solution, method: str) -> Self:
        """Keep what a path needs of a solution."""
        x, intercept = np.asarray(solution.x), np.asarray(solution.intercept)
        return cls(x, intercept, solution.history[-1], method, solution.centred)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the fits of consecutive ridges side by side."""
        x, intercept, errors, methods, centred = zip(*parts, strict=True)
        whole = None if any(part is None for part in centred) else np.hstack(centred)
        return cls(np.hstack(x), np.hstack(intercept), max(errors), methods[0], whole)

    def whole(self) -> Self:
        """Return every fit. A `WidePath` has this method and the next too."""
        return self

    def chosen(self, places: Array) -> "Fits":
        """Return one fit for each target, given the place of its ridge."""
        columns = places * len(places) + np.arange(len(places))
        return Fits(self.x[:, columns], self.intercept[columns], self.error, self.method)


class HeldOut(NamedTuple):
    """The errors on held-out rows, times the roots of the weights, for each ridge and target."""

    norms: Array
    #: The error of each row, if it was asked for.
    errors: Array | None = None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the errors of consecutive ridges side by side."""
        norms, errors = zip(*parts, strict=True)
        return cls(np.hstack(norms), None if errors[0] is None else np.hstack(errors))


def batches(count: int, columns_each: int = 1) -> list[slice]:
    """Cut items, of which each takes some columns, into batches that suit one fused product."""
    size = max(1, MOST_VECTORS // columns_each)
    return [slice(first, first + size) for first in range(0, count, size)]


def fit_one_by_one(model: Model, targets: Targets, ridges: Array) -> Fits:
    """Solve for each ridge as `lstsq` does. This is the last resort of every method."""
    parts = []
    for ridge in ridges.tolist():
        problem = Problem(model._replace(ridge=ridge))
        plan = plan_solve(problem, "auto", targets.rows.shape[1])
        solver, solution = solve(plan, problem, targets, "auto", 0)
        parts.append(Fits.of(solution, solver.method))
    return Fits.join(parts)


def _squared_roots(weights: Block) -> Array:
    return root_weights(weights) ** 2


def row_weights(model: Model) -> Array:
    """Return the weight of each row."""
    m = model.a.shape[0]
    require_memory(4 * m * FLOAT64.itemsize, "a weight for each row of A", "use fewer rows")
    return np.asarray(per_row(_squared_roots, model.weights)) if model.weights else np.ones(m)


def reweighted(targets: Targets, weights: Array | None) -> Targets:
    """Return the same targets, for a model with other weights if any are given."""
    if weights is None:
        return targets
    rows = in_memory(weights[:, None], "weights")
    model = targets.model._replace(weights=rows, largest_weight=float(weights.max()))
    return Targets(targets.rows, model, targets.dtype)


def residuals(x: Array, a: Block, b: Block) -> Array:
    """Return b − Ax for each ridge and target."""
    fitted = a.times(x).dense(x.dtype)
    r: Array = np.tile(b.dense(x.dtype), x.shape[1] // b.shape[1]) - fitted
    return r


def _block_errors(fits: Fits, keep: bool, _: int, a: Block, b: Block, weights: Block) -> HeldOut:
    errors = (residuals(fits.x, a, b) - fits.intercept) * root_weights(weights)[:, None]
    return HeldOut(safe_norms(errors), errors if keep else None)


def errors_on(weights: Array, targets: Targets, fits: Fits, *, keep: bool) -> HeldOut:
    """Measure fits on the rows to which these weights are not zero."""
    a = targets.model.a
    fits = fits._replace(x=fits.x.astype(double(a.dtype), copy=False), centred=None)
    sources, hints = (a, targets.rows, in_memory(weights[:, None])), {"row_bytes": fits.x[0].nbytes}
    norms, errors = zip(
        *collect(partial(_block_errors, fits, keep), *sources, **hints), strict=True
    )
    return HeldOut(np.hypot.reduce(norms), np.concatenate(errors) if keep else None)


def refitted_errors(targets: Targets, rows: Array, ridges: Array) -> Array:
    """Leave out each row under its ridge and fit again. Return its error for each target."""
    weights, found = row_weights(targets.model), []
    for row, ridge in zip(rows, ridges, strict=True):
        is_out = np.arange(len(weights)) == row
        others = reweighted(targets, weights * ~is_out)
        fits = fit_one_by_one(others.model, others, ridge[None])
        errors = errors_on(weights * is_out, targets, fits, keep=True).errors
        assert errors is not None
        found.append(errors[row])
    return np.array(found)
