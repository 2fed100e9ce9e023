"""Ridge paths without a factor: every ridge from one Krylov space, and all folds in one pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sketchla._cached import cached
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import Array, double, is_single
from sketchla.design.design import FAINT_RIDGE
from sketchla.design.model import Model, all_weights_zero
from sketchla.design.tall import tall_design
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.least_squares.diagonal import Iterate, prepare_iteration
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.refinement import reference_norm, refine, target_errors
from sketchla.least_squares.ridge_path.fits import (
    FAILURE,
    Fits,
    fit_one_by_one,
    reweighted,
    row_weights,
)
from sketchla.least_squares.ridge_path.plan import kept_residuals
from sketchla.least_squares.ridge_path.weighted import WeightedCopies
from sketchla.least_squares.wide import WideSystem
from sketchla.linalg.shifted_cg import shifted_cg
from sketchla.linalg.small import safe_norms
from sketchla.operators import RowsOperator
from sketchla.rows.patterns import select_columns
from sketchla.rows.summaries import column_norms, column_squares, not_finite_in

# How near a fold's fitted values must be to the exact ones, relative to b; if x is single too.
_FOLD_TOLERANCE = {False: 1e-8, True: 1e-6}
# The fit to all rows goes on while the recurrence follows the true residual, and is then refined.
_FULL_TOLERANCE = 1e-13
# Beyond this many steps, the preconditioner that a single ridge allows is the better choice.
_MOST_STEPS = 3000


def _iteration(model: Model) -> Callable[..., Array]:
    return partial(shifted_cg, steps=_MOST_STEPS, kept=kept_residuals(model.a))


class _DualSystem(WideSystem):
    """The refinement of x = Aᴴy, for a weighted b and a ridge in each row."""

    # A correction is solved right down to the aim, so what it leaves is rounding.
    defect = 0.0

    def __init__(
        self, copies: WeightedCopies, targets: Targets, b: Array, y: Array, ridges: Array
    ) -> None:
        self.copies, self.b, self.y, self.ridges = copies, b, y, ridges[:, None]
        self.x, self.b_norms, model = copies.adjoint_times(y), safe_norms(b.T), targets.model
        squares = column_squares(tall_design(model._replace(intercept=False)).rows)
        means = copies.operator.adjoint_times(copies.shares[:1].T.astype(b.dtype))[:, 0]
        squares -= np.abs(means) ** 2 * (copies.roots[0] ** 2).sum()
        self.column_norms = np.sqrt(np.maximum(squares, 0))
        # The squared singular values of unit-norm columns add up to their number.
        self.norm = reference_norm((np.count_nonzero(squares) / b.shape[1]) ** 0.5, model.a)
        self.limit = target_errors(targets.dtype, self.norm, 1 / FAINT_RIDGE)[1]
        self.aim, self.iterate = self.limit / 2, _iteration(model)

    def measure(self) -> None:
        self.fitted = self.copies.operator.times(self.x.T).T
        self.residual = self.b - self.copies.weigh(self.fitted) - self.ridges * self.y
        self._set_errors(self.residual.T, (self.x * self.column_norms).T)

    def _times(self, vectors: Array, own: list[int]) -> Array:
        image: Array = self.copies.dual_times(vectors, own) + self.ridges[own] * vectors
        return image

    def correct(self, active: Array, *, plain: bool) -> None:
        if not (self.errors <= _FOLD_TOLERANCE[True]).all():
            raise Unsuitable("its Krylov space did not converge")
        limits = self.remaining * np.where(active, self.aim / 2 / self.errors, 2)
        step = self.iterate(self._times, self.residual, np.zeros(1), limits[:, None])
        self.y, self.x = self.y + step[:, 0], self.x + self.copies.adjoint_times(step[:, 0])

    def solution(self) -> tuple[Array, Array]:
        return self.x, self.fitted


def _refine_primal(targets: Targets, start: Fits, ridges: Array) -> Fits:
    """Check a tall path against A as `lstsq` checks an iteration, and refine it."""
    k, model = targets.rows.shape[1], targets.model._replace(ridge=float(ridges[0]))
    design, columns = Problem(model).measured, np.tile(np.arange(k), len(ridges))
    repeated = Targets(select_columns(targets.rows, columns), model, targets.dtype)
    x, b_shift = start.x, repeated.design.shift
    if design.shift is not None and b_shift is not None:
        x = np.vstack([x, start.intercept - b_shift + design.shift @ x])
    solver = prepare_iteration(Iterate("scaled", _MOST_STEPS), design)
    solver = replace(solver, design=design._replace(ridges=np.repeat(ridges, k)))
    return Fits.of(solver.solve(repeated, np.nan_to_num(x, posinf=0, neginf=0)), "krylov")


class KrylovPaths:
    """Fits a path to each of some training sets."""

    def __init__(self, targets: Targets, ridges: Array) -> None:
        self.targets, self.model, self.ridges = targets, targets.model, ridges
        self.operator = RowsOperator(self.model.a)
        self.b = targets.rows.dense(double(self.model.a.dtype))
        if not np.isfinite(self.b).all():
            raise not_finite_in(targets.given)

    @cached
    def _faint(self) -> int:
        """How many ridges are too faint to bound the error of an iteration."""
        longest = column_norms(self.model.a).max() * self.model.largest_weight**0.5
        return int(np.count_nonzero(np.sqrt(self.ridges) <= FAINT_RIDGE**0.5 * longest))

    def _presented(self, copies: WeightedCopies, scales: Array, x: Array, fitted: Array) -> Fits:
        """Undo the scaling of b, and find the intercepts."""
        b = np.tile(self.b.T, (len(x) // self.b.shape[1], 1))
        return Fits((x / scales).T, copies.means(b - fitted / scales), np.nan, "krylov")

    def _refine_dual(
        self, weights: Array, b: Array, scales: Array, y: Array, ridges: Array
    ) -> Fits:
        """Refine y, which is indexed by target, ridge and row."""
        y, repeats = y.swapaxes(0, 1).reshape(-1, y.shape[2]), (len(ridges), 1)
        copies = WeightedCopies(self.operator, np.tile(weights, (len(y), 1)), self.model.intercept)
        system = _DualSystem(copies, self.targets, np.tile(b, repeats), y, ridges.repeat(len(b)))
        error = refine(system)[-1]
        fits = self._presented(copies, np.tile(scales, repeats), *system.solution())
        return fits._replace(error=error)

    def _iterate(self, trainings: Sequence[Array | None], ridges: Array) -> Iterator[list[Fits]]:
        """Yield the parts of each training set's path."""
        k, tolerance = self.b.shape[1], _FOLD_TOLERANCE[is_single(self.targets.dtype)]
        weights = np.stack([row_weights(self.model) if w is None else w for w in trainings])
        if not weights.any(axis=1).all():
            raise all_weights_zero()
        copies = WeightedCopies(self.operator, weights.repeat(k, axis=0), self.model.intercept)
        b = copies.weigh(np.tile(self.b.T, (len(weights), 1)))
        b *= (scales := reciprocal_power_of_two(np.abs(b).max(axis=1, keepdims=True)))
        norms, dual = safe_norms(b.T), self.model.is_wide
        # The fitted values are off by at most the dual's residual, or the gradient over √ridge.
        gains = np.ones_like(ridges) if dual else np.sqrt(ridges)
        aims = np.repeat([_FULL_TOLERANCE if w is None else tolerance / 2 for w in trainings], k)
        system = (copies.dual_times, b) if dual else (copies.primal_times, copies.adjoint_times(b))
        solutions = _iteration(self.model)(*system, ridges, np.outer(aims * norms, gains))
        found = []
        for ridge, gain, solved in zip(ridges, gains, solutions.swapaxes(0, 1), strict=True):
            x = copies.adjoint_times(solved) if dual else solved
            left = b - copies.weigh(fitted := self.operator.times(x.T).T)
            left = (left if dual else copies.adjoint_times(left)) - ridge * solved
            errors = safe_norms(left.T) / gain / np.where(norms > 0, norms, 1)
            found.append((self._presented(copies, scales, x, fitted), errors))
        for index, training in enumerate(trainings):
            targets, own = reweighted(self.targets, training), slice(index * k, (index + 1) * k)
            one_by_one = partial(fit_one_by_one, targets.model, targets)
            parts = [
                Fits(fit.x[:, own], fit.intercept[own], float(errors[own].max()), fit.method)
                for fit, errors in found
            ]
            if training is not None:
                pairs = zip(parts, ridges[:, None], strict=True)
                yield [fit if fit.error <= tolerance else one_by_one(r) for fit, r in pairs]
                continue
            together = (
                partial(self._refine_dual, weights[index], b[own], scales[own], solutions[own])
                if dual
                else partial(_refine_primal, targets, Fits.join(parts))
            )
            yield [run_plan([together, one_by_one], lambda method: method(ridges), *FAILURE)]

    def fit(self, trainings: Sequence[Array | None]) -> Iterator[Fits]:
        """Fit under each of these weights; None stands for the model's, and for full accuracy."""
        faint, ridges = np.split(self.ridges, [self._faint])
        paths = self._iterate(trainings, ridges) if ridges.size else ([] for _ in trainings)
        for training, parts in zip(trainings, paths, strict=True):
            targets = reweighted(self.targets, training)
            first = [fit_one_by_one(targets.model, targets, faint)] if faint.size else []
            yield Fits.join([*first, *parts])
