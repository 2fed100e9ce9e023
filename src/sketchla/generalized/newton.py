"""Newton's method with exact gradients, a Hessian that is kept while it serves, and a line search.

Progress is measured by the Newton decrement λ² = gᵀH⁻¹g, which no change of units affects. Divided
by the summed curvature, it is the mean square of the change that the step makes in the predictors.

The third derivative of a row's loss is at most its second. So if no predictor has moved by more
than d since a Hessian was computed, the true one is within a factor exp(d) of it, and it can tell
when to stop. And if a Newton step moves no predictor by 1, a finite estimate exists.

That mean hides faint rows (see `faint.py`), so the largest move of any predictor must settle too.
Where rounding would hide their part of the gradient, the last steps are careful: the gradient is
summed in twice the precision, and conjugate gradients go on until they have seen those rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, Array, is_single
from sketchla.generalized.faint import (
    ALWAYS_SEEN,
    FULL_REDUCTION,
    ROW_LIMIT,
    TOO_UNEVEN,
    require_iteration_sees,
    require_true_null_space,
    weakest_move,
)
from sketchla.generalized.hessian import Hessian, centred_classes, hessian_at
from sketchla.generalized.objective import Objective, Point
from sketchla.generalized.plan import Factorized, Method, most_products
from sketchla.generalized.separation import LENIENT, NEARLY_SEPARATED, ROUNDING, refuse_separation

# Where the loss is exponential a step changes η by only 1, so an outlier can take many.
_MOST_STEPS, _MOST_TRIALS = 1000, 60
# The relative error of the predictors to stop at. Computing them leaves a few eps.
_AIM = 1e-14
# The share of the predicted gain that a step must bring (Armijo's rule).
_SUFFICIENT = 1e-4
# A relative rise of the loss that may be the rounding of its sum.
_LOSS_ROUNDING = 1e-12
# A step that moves no predictor further is harmless, even if rounding hides its gain.
_SMALL_MOVE = 1e-2
# A step that moves one further is still far from the solution.
_LARGE_MOVE = 0.1
# Newton's step lowers the loss if its move m is cut to log(1 + m). It still does with this more.
_SAFE_MOVE = 0.5
# How far predictors may move before a Hessian is unfit to stop with.
_TRUSTED_DRIFT = 1.0
# A preconditioner may drift this far while the moves are large, unless a step takes many products.
_USEFUL_DRIFT, _MANY_PRODUCTS = 20.0, 20
# A Hessian is replaced if a step leaves more of the decrement. Under separation a step leaves 1/e.
_SLOW = 0.25
# A factor from within this relative error of the solution finishes in about this many steps.
_NEAR, _STEPS_FROM_NEAR = 2e-3, 3
# Conjugate gradients reduce a residual by this power of the point's error. With 0.5 or 1, text and
# several classes take about 5% longer.
_FORCING = 0.75
# A step is tested for separation if its setbacks are at most this share of its moves.
_SUSPECT = 1e-3
# A step that still moves rows by 1 with a decrement this near its rounding is tested leniently.
_FADED = 1e-12
# Within this factor of the aim, rounding may decide a step.
_NOISY = 200.0
# The relative error to stop at in the worst predictor, and the same for float32 input.
_ROW_AIM = {False: 1e-12, True: EPS32 / 8}
# After this many steps that leave it as it was, only rounding is left.
_STALLS = 3
# Rounding that moves a predictor further than this could keep the steps from converging at all.
_DISTURBING = 1e-3
# Rows with less of the mean curvature would lose over four digits to conjugate gradients.
_FAINT = 1e-4
# A row that is set back further may have lost its curvature, while the other rows' gain hides it.
_OVERSHOOT = 20.0
# A move beyond this comes from curvature that has vanished, and not from an outlier.
_FURTHEST_OUTLIER = 1e6


class Step(NamedTuple):
    """A direction, and its Newton decrement λ."""

    direction: Array
    decrement: float


class Newton:
    """One minimisation in progress. It may start with the Hessian of a sample of the rows."""

    def __init__(
        self, objective: Objective, method: Method, point: Point, sampled: Hessian | None = None
    ) -> None:
        self.objective, self.method, self.point = objective, method, point
        self.hessian = sampled or hessian_at(objective, point.x, method, None)
        #: How far any predictor may have moved since the Hessian of all rows was computed.
        self.drift = math.inf if sampled else 0.0
        #: The decrement of the last step, and how far it would have moved a predictor undamped.
        self.last_decrement = self.last_move = math.inf
        self.steps, self.last_products, self.sampled = 0, 0, sampled
        self.iterates = not isinstance(method, Factorized) or point.x.shape[1] > 1
        #: The gradient's size before the last iterated step, and whether its part along the last
        #: large step was near its rounding.
        self.last_residual, self.moved_in_noise = math.inf, False
        #: Whether a step has taken so many products that a dearer preconditioner would pay.
        self.is_slow = False
        self.products_left = getattr(method, "products", most_products(point.x.size))
        #: The last step's undamped move, with any Hessian, and its ratio to the one before.
        self.reach, self.shrinkage = math.inf, 1.0
        #: How far the gradient's rounding moves a predictor, once measured for this Hessian.
        self.row_noise: float | None = None
        self.is_careful, self.stalls = False, 0

    def run(self) -> Array:
        """Return the minimiser."""
        while self.steps < _MOST_STEPS:
            step = self.next_step()
            is_near = self._is_near_on_average(step)
            if not self.is_careful and self._needs_care(is_near):
                self._become_careful()
                continue
            if is_near and self._rows_have_settled():
                self._check_the_end()
                return self.point.x + step.direction
            self.line_search(step)
            self.stalls += is_near and self.drift <= _SMALL_MOVE and self.shrinkage > _SLOW
            self.test_for_separation(step)
        raise Unsuitable(f"Newton's method did not converge in {_MOST_STEPS} steps")

    def approach(self, error: float, steps: int) -> Array:
        """Return a point within this relative error, which a few steps must reach."""
        while self.steps < steps:
            step = self.next_step()
            if self._relative(step) <= error:
                return self.point.x + step.direction
            self.line_search(step)
        raise Unsuitable("it converges slowly")

    def next_step(self) -> Step:
        """Solve for a step, with a new Hessian if the old one no longer pays."""
        if self.iterates:
            serves = self.last_move > _LARGE_MOVE and self.last_products <= _MANY_PRODUCTS
            upgrades = not self.is_slow and self.last_products > 2 * _MANY_PRODUCTS
            if upgrades or self.drift > (_USEFUL_DRIFT if serves else _TRUSTED_DRIFT):
                self._renew_hessian()
            return self._iterated_step()
        step = self._step(*self.hessian.solve(self.point.descent))
        if not self._needs_new_hessian(step):
            return step
        self._renew_hessian()
        return self._step(*self.hessian.solve(self.point.descent))

    def _is_near_on_average(self, step: Step) -> bool:
        """Tell whether the decrement after this step is as small as the input's type allows."""
        if self.iterates:
            return self.last_residual <= self._aim()
        left = step.decrement * min(1, 4 * self._rate(step))
        return self.drift <= _TRUSTED_DRIFT and (left <= self._aim() or self._is_rounding(step))

    def _rows_have_settled(self) -> bool:
        """Tell whether the next step leaves every predictor accurate, or no step can."""
        if self.last_move > _SMALL_MOVE:
            return False
        if self.is_careful:
            return self.last_move <= self._row_aim() or self.stalls >= _STALLS
        # Newton's method leaves about the square of a move, and an old Hessian a steady share.
        rate = min(1, 2 * max(self.shrinkage, self.last_move))
        return self.iterates or self.last_move * rate**2 <= self._row_aim()

    def _needs_care(self, is_near: bool) -> bool:
        """Tell whether faint rows may be lost in the rounding, or below the iteration's aim."""
        point, factor = self.point, self.hessian.factor
        if self.iterates or not factor:
            if is_near:
                return self._faintness() < _FAINT
            # A rough solve may send rows that it cannot see anywhere.
            return _OVERSHOOT < self.reach < math.inf and self._faintness() < ALWAYS_SEEN
        if self.hessian is self.sampled or not point.curvature:
            return False
        allowed = max(self._row_aim(), 0 if is_near else _DISTURBING)
        # Faint rows magnify rounding by no more than the condition, so most fits need no pass.
        at_most = self._rounding() / factor.largest * factor.cond / point.curvature**0.5
        if self.row_noise is None and at_most > 10 * allowed:
            self.row_noise = self._rounding() * weakest_move(self.objective, point.x, self.hessian)
        return (self.row_noise or 0) > allowed or self.stalls >= _STALLS

    def _become_careful(self) -> None:
        self.is_careful, self.stalls, self.moved_in_noise = True, 0, False
        self.point = self.objective.evaluate(self.point.x, doubled=True)
        self.last_move = self.reach = math.inf

    def _check_the_end(self) -> None:
        """Give up unless the steps have ended because nothing is left to gain."""
        if self.moved_in_noise:
            # The gradient has faded, as it does under separation.
            raise Unsuitable(NEARLY_SEPARATED)
        x, factor, error = self.point.x, self.hessian.factor, self.last_move
        if self.is_careful and factor:
            # The factor's rounding turns that of x into a move of the faint rows.
            decrement = EPS**2 * factor.cond * self._terms()
            error = max(error, decrement * weakest_move(self.objective, x, self.hessian))
        if self.is_careful and error > max(ROW_LIMIT, self._row_aim()):
            raise Unsuitable(TOO_UNEVEN)
        if factor and factor.null and self.objective.faintness(x) < ALWAYS_SEEN:
            require_true_null_space(self.objective, x, self.hessian)
        if self.iterates and self.is_careful and self._faintness() < ALWAYS_SEEN:
            times = self._counted(self.objective.hessian_product(x))
            require_iteration_sees(self.objective, x, self.hessian, times)

    def line_search(self, step: Step) -> None:
        """Move along a step, as far as lowers the loss."""
        start, length = self.point, 1.0
        for _ in range(_MOST_TRIALS):
            trial = self._trial(step, length)
            if trial.is_finite and self._accepts(trial, step, length):
                break
            # Shortening the move to its logarithm is enough for an exact Newton step.
            length *= min(0.5, math.log1p(trial.move) / trial.move) if trial.move > 1 else 0.5
        else:
            raise Unsuitable("no step lowers its deviance")
        # Where exponentials dwarf the responses, a full step only divides them by e.
        before, responses = start, self.objective.responses
        while length >= 1 and responses.total < trial.loss < before.loss / 2:
            further = self._trial(step, 2 * length)
            if not (further.is_finite and further.loss < trial.loss):
                break
            before, trial, length = trial, further, 2 * length
        self.point, self.steps, self.drift = trial, self.steps + 1, self.drift + trial.move
        self.last_decrement = step.decrement
        reach = trial.move / length
        self.shrinkage, self.reach = reach / self.reach if self.reach else 1.0, reach
        # A sample may lack a direction, so its steps prove nothing.
        self.last_move = math.inf if self.hessian is self.sampled else reach

    def _accepts(self, trial: Point, step: Step, length: float) -> bool:
        gain, predicted = self.point.loss - trial.loss, length * step.decrement**2
        # An outlier that really belongs far out asks for about the same move again.
        is_repeated = self.reach / 2 < trial.move < min(2 * self.reach, _FURTHEST_OUTLIER)
        is_bold = length == 1 and trial.setback > _OVERSHOOT and not self.objective.model.ridge
        if is_bold and not is_repeated:
            return False
        if gain >= _SUFFICIENT * predicted:
            return True
        if gain < -(rounding := _LOSS_ROUNDING * self.point.loss):
            return trial.move <= _SMALL_MOVE
        # Where the loss cannot show the gain, accept what is safe for an exact Newton step.
        is_safe = trial.move <= _SAFE_MOVE + math.log1p(trial.move / length)
        return trial.setback <= _SMALL_MOVE or (predicted <= rounding and is_safe)

    def test_for_separation(self, step: Step) -> None:
        """Raise if the step that was just taken shows that no finite estimate exists."""
        point, responses = self.point, self.objective.responses
        if point.move <= _LARGE_MOVE or self.objective.model.ridge:
            return
        noise = _NOISY * self._aim() * self.hessian.length(step.direction)
        self.moved_in_noise = self.iterates and not self.is_careful and step.decrement**2 <= noise
        m, test = (
            self.objective.rows.shape[0],
            partial(refuse_separation, self.objective, self.hessian),
        )
        if point.setback <= _SUSPECT * point.move:
            faded = step.decrement**2 <= _FADED * responses.total / m**0.5 or self.moved_in_noise
            test(step.direction, LENIENT if faded else ROUNDING)
        if point.loss < _SUSPECT * responses.total / m:  # every row may be on its own side
            test(point.x, ROUNDING)

    def _trial(self, step: Step, length: float) -> Point:
        change = length * step.direction
        return self.objective.evaluate(self.point.x + change, change, doubled=self.is_careful)

    def _step(self, direction: Array, squares: float) -> Step:
        # A solve magnifies the rounding of the classes' sum.
        x, direction = self.point.x, centred_classes(direction)
        if self.hessian.design.zero is not None or (
            self.hessian.factor and self.hessian.factor.null
        ):
            direction = self.hessian.shortest(x + direction) - x
        return Step(direction, max(squares, 0) ** 0.5)

    def _iterated_step(self) -> Step:
        descent, aim = self.point.descent, self._aim()
        first = self._step(*self.hessian.solve(descent))
        self.last_residual = self.hessian.residual_norm(descent, first.decrement**2)
        if self.last_residual <= aim and self._rows_have_settled():
            # This step is too rough for faint rows.
            return Step(0 * first.direction, 0.0) if self.is_careful else first
        # Solving as accurately as the point is near keeps the convergence fast.
        reduction = min(0.1, self._relative(first) ** _FORCING)
        if reduction * self.last_residual < _NOISY * aim:
            reduction /= 2 * _NOISY  # a few more products spare a whole step
        if self.is_careful:
            reduction, aim = FULL_REDUCTION, aim * self._faintness()
        times = self._counted(self.objective.hessian_product(self.point.x))
        return self._step(*self.hessian.iterate(times, descent, reduction, aim / 2))

    def _counted(self, times: Callable[[Array], Array]) -> Callable[[Array], Array]:
        self.last_products = 0

        def counted(v: Array) -> Array:
            self.products_left, self.last_products = self.products_left - 1, self.last_products + 1
            if self.products_left < 0:
                raise Unsuitable("it is too ill-conditioned to solve by conjugate gradients")
            return times(v)

        return counted

    def _renew_hessian(self) -> None:
        old, had_all_rows = self.hessian, self.hessian is not self.sampled
        self.is_slow |= self.last_products > 2 * _MANY_PRODUCTS
        self.hessian = hessian_at(
            self.objective, self.point.x, self.method, old.factor, slow=self.is_slow
        )
        self.drift, self.row_noise = 0.0, None
        if had_all_rows and self.hessian.most_rank < old.most_rank:
            raise Unsuitable("its fitted means are too extreme to determine all coefficients")

    def _needs_new_hessian(self, step: Step) -> bool:
        if self.drift == 0:
            return False
        if self._is_near_on_average(step):
            is_slow = self.drift > _SMALL_MOVE and max(self.shrinkage, self.reach) > _LARGE_MOVE
            return is_slow and not self._rows_have_settled()
        rate, aim = self._rate(step), self._aim()
        if rate > _SLOW:
            return True
        if self._relative(step) > _NEAR:
            return False
        assert isinstance(self.method, Factorized)
        affordable = self.method.passes + _STEPS_FROM_NEAR
        return self.drift > _TRUSTED_DRIFT or step.decrement * rate**affordable > aim

    def _rate(self, step: Step) -> float:
        """Return what the last step has left of the decrement."""
        return step.decrement / self.last_decrement if self.last_decrement else 0.0

    def _relative(self, step: Step) -> float:
        """Return about the root mean square of the change in the predictors."""
        return step.decrement / self.point.curvature**0.5 if self.point.curvature else math.inf

    def _rounding(self) -> float:
        """Estimate the decrement that the rounding of the gradient's sums leaves."""
        point, factor = self.point, self.hessian.factor
        squares = (point.loss + point.curvature) / self.objective.rows.shape[0] * point.x.size
        return 4 * EPS * (factor.cond if factor else 1.0) * math.sqrt(squares)

    def _aim(self) -> float:
        """Return the decrement to stop at."""
        point, aim, m = self.point, _AIM, self.objective.rows.shape[0]
        if is_single(self.objective.model.a.dtype) and self.hessian.factor:
            # A coefficient that is weak, or rests on one row, must still have all of its digits.
            aim = max(aim, EPS32 / (self.hessian.factor.cond * m**0.5))
        return math.hypot(
            aim * (point.curvature + point.loss) ** 0.5, _AIM * self._terms(), self._rounding()
        )

    def _terms(self) -> float:
        """Return the norm of the terms that add up to the predictors, weighted as a decrement."""
        return float(np.linalg.norm(self.point.x * self.hessian.norms))

    def _row_aim(self) -> float:
        """Return the error to stop at in any one predictor."""
        size = self._terms() / self.point.curvature**0.5 if self.point.curvature else 0.0
        return max(_ROW_AIM[is_single(self.objective.model.a.dtype)], _ROW_AIM[False] * size)

    def _faintness(self) -> float:
        """Return how far the curvature along some direction may be below its usual size."""
        design, floor = self.hessian.design, 0.0
        # A ridge holds up every direction but that of a rare class's intercept.
        if design.penalty is not None:
            shares = (design.penalty / design.norms)[design.features] ** 2
            floor = shares.min(initial=self.objective.responses.rarest)
        return floor if floor > _FAINT else max(floor, self.objective.faintness(self.point.x))

    def _is_rounding(self, step: Step) -> bool:
        """Tell whether a Hessian that is nearly exact has stopped gaining, near the aim."""
        stalled = self.drift <= _LARGE_MOVE and self._rate(step) > _SLOW
        return stalled and step.decrement <= _NOISY * self._aim()
