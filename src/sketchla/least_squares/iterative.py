"""Least squares without a factor: conjugate gradients on the normal equations (CGLS), refined.

Any preconditioner will do, since the backward error is bounded from the iteration itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, Array, is_single
from sketchla.design.design import FAINT_RIDGE, Design, with_norms
from sketchla.factors.factor import Start
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.problem import Solution, Targets
from sketchla.least_squares.refinement import reference_norm, refine, target_errors
from sketchla.least_squares.tall import TINY, TallSystem
from sketchla.linalg.conjugate_gradients import Form, Progress, conjugate_gradients
from sketchla.linalg.small import projected_off
from sketchla.rows.summaries import scale_columns

# The recurrence follows the true gradient until it has shrunk by about this much.
_REDUCTION = 1e-15
# Two solutions that differ only in their rounding must agree to half the digits of their type.
_DRIFT = {False: EPS**0.5, True: EPS32**0.5}
# The most times that a solution is refined again after its null space has been removed.
_SHORTENINGS = 50


class NormalProduct:
    """AᴴA off some orthonormal vectors, which counts its steps and knows a null direction."""

    def __init__(self, design: Design, deflated: Array, steps: int) -> None:
        self.design, self.deflated, self.steps_left = design, deflated, steps
        #: A lower bound on the largest singular value, from the products so far.
        self.largest = 1.0
        #: The largest relative noise of a null direction that was met.
        self.null_level = 0.0
        self._magnification = None if design.noise is None else design.magnification(1)[:, None]

    def __call__(self, direction: Array) -> tuple[Array, Array]:
        if self.steps_left <= 0:
            raise Unsuitable("it is too ill-conditioned or badly scaled to solve without a factor")
        self.steps_left -= 1
        image, curvature = self.design.normal_times(direction)
        noise = lengths = squared_norms(direction) + TINY
        self.largest = max(self.largest, float((curvature / lengths).max()) ** 0.5)
        if self._magnification is not None:
            noise = squared_norms(direction * self._magnification)
        noise = noise * self.design.default_cutoff**2
        # A step along a null direction would only add rounding, hugely magnified.
        if (null := (curvature <= noise) & (lengths > TINY)).any():
            self.null_level = max(self.null_level, float((noise / lengths)[null].max()) ** 0.5)
        return projected_off(self.deflated, image), np.where(null, 0, curvature)


class IterativeSystem(TallSystem):
    """A tall system whose backward error is bounded without a factor.

    For any step s, the error of x is at most √(t²‖As‖² + ‖Aᴴ(r − As)‖²/‖r‖²)/‖A‖. That proves
    solutions which the two simple bounds cannot: those with a small residual that is not zero.
    """

    defect = 1.0

    def __init__(self, solver: "IterativeSolver", start: Start, targets: Targets) -> None:
        super().__init__(solver.design, start)
        self.solver, self.targets = solver, targets
        self.product = NormalProduct(solver.design, solver.deflated, solver.steps)
        #: Each column's best bound so far on its current solution.
        self.proven = self._best_before = np.full(self.x.shape[1], np.inf)

    def _assess(self) -> None:
        self.norm = reference_norm(self.product.largest, self.design.rows)
        # The condition is unknown, so it is taken to be the highest that the rank cutoff allows.
        limit = target_errors(self.targets.dtype, self.norm, 1 / self.design.default_cutoff)[1]
        self.limit = max(limit, self.targets.rtol)
        self.aim, self.floor = self.limit / 2, self.product.null_level
        self.gradient = projected_off(self.solver.deflated, self.gradient)
        self.remaining = np.sqrt(squared_norms(self.gradient))
        bound = self._bound(self.x, self.gradient, self.squares, self.squares)
        self.errors = np.minimum(bound, self.proven)

    def correct(self, active: Array, *, plain: bool) -> None:
        best, inverse_t = self.errors.copy(), self._solution_squares(self.x)
        ahead = np.full(len(best), np.inf)

        def finished(progress: Progress) -> Array:
            left, squares = squared_norms(progress.residual), self._predicted_squares(progress)
            norm = max(self.norm, self.product.largest)
            split = progress.energy / inverse_t + left / (self.squares + TINY)
            np.fmin(best, np.sqrt(split) / norm, out=best)
            # The norm of the new x is not trusted here: it grows if the iteration diverges.
            predicted = np.sqrt(np.minimum(left / (squares + TINY), squares / inverse_t)) / norm
            if self.solver.trusts_short_steps:
                # A step shorter than ‖r‖/‖A‖ adds less rounding than measuring again would.
                # `norm` is only a lower bound, so the Frobenius norm stands for ‖A‖.
                is_short = squared_norms(progress.x) * len(self.x) <= squares
                ahead[:] = np.where(is_short & (predicted <= self.aim), predicted, np.inf)
            done: Array = (predicted <= self.aim / 2) | (np.minimum(best, ahead) <= self.aim)
            return done

        step = conjugate_gradients(
            self.product,
            self.solver.preconditioner,
            self.gradient * active,
            finished,
            reduction=_REDUCTION,
            steps=self.product.steps_left + 1,
        )
        stalled = (best <= self.product.null_level) & (best > self._best_before / 8)
        stays, self._best_before = ~active | (best <= self.limit) | stalled, best
        self.proven = np.where(active, np.where(stays, best, ahead), self.errors)
        self.x = self.x + step * ~stays


@dataclass(frozen=True)
class IterativeSolver:
    """Iterates on a measured design."""

    design: Design
    preconditioner: Form
    steps: int
    #: Removes the null space from a solution, unless the preconditioner never enters it.
    shorten: Callable[[Array], Array] | None = None
    #: Orthonormal directions of stored rounding, which the preconditioner stays off.
    deflated: Array = field(default_factory=lambda: np.empty(0))
    #: Finds a first solution for measured right-hand sides.
    first_solution: Callable[[Design], Array] | None = None
    #: Whether rounding could carry x far along the null space, where no residual would show it.
    may_drift: bool = False
    #: Whether standard errors and leverage may make the factor that this solver did without.
    factors_on_demand: bool = False
    #: Whether the recurrence may vouch for a short last step, which saves a round of products.
    trusts_short_steps: bool = False

    method, rank, cond = "iterative", None, None

    def _refined(
        self, b: Design, targets: Targets, x: Array | None
    ) -> tuple[TallSystem, list[float]]:
        # Without a ridge, x keeps the part in the null space that it starts with.
        kept = x if x is not None and self.design.penalty is None else 0
        if x is None and self.first_solution:
            x = self.first_solution(b)
        elif x is None:
            x = np.zeros((len(self.design.norms), len(b.norms)), self.design.dtype)
        history: list[float] = []
        moved = np.inf
        for _ in range(_SHORTENINGS):
            system = IterativeSystem(self, Start(b, x), targets)
            history += refine(system)
            if not self.shorten:
                break
            x, before = self.shorten(system.x - kept) + kept, moved
            moved = float((squared_norms(x - system.x) / (squared_norms(x) + TINY)).max()) ** 0.5
            system.x, system.fit_squares = x, self.design.residual(x, b)[2]
            # Under a ridge that move has changed the gradient, so refine while the moves shrink.
            if self.design.penalty is None or not system.limit < moved < 0.9 * before:
                break
        else:
            raise Unsuitable("its weights or scales are too uneven to settle without a factor")
        return system, history

    def solve(self, targets: Targets, start: Array | None = None) -> Solution:
        """Solve, from the `centred` part of an earlier solution if one is given."""
        b, design = with_norms(targets.design), self.design
        # A faint ridge would not pull x0's part in the null space back to zero.
        if targets.start is not None and not 0 < design.ridge_share <= FAINT_RIDGE:
            start = np.vstack([targets.start, np.zeros((int(design.has_ones), len(b.norms)))])
        x = None if start is None else start * (design.norms / design.units)[:, None] * b.units
        system, history = self._refined(b, targets, x)
        if self.may_drift:
            third = b._replace(rows=scale_columns(b.rows, np.full(len(b.norms), 1 / 3)))
            x = None if x is None else x / 3
            again = 3 * self._refined(third._replace(norms=b.norms / 3), targets, x)[0].x
            weights = (design.user_weights / design.user_weights.max())[:, None]
            drift, size = (squared_norms(v * weights) for v in (again - system.x, system.x))
            if not (drift <= max(_DRIFT[is_single(targets.dtype)] ** 2, targets.rtol) * size).all():
                raise Unsuitable("it is too badly scaled to find the least norm without a factor")
        return system.solution(history)
