"""Refinement of x itself, and the solver that does it with a factor of A."""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketchla._types import EPS, Array, DType
from sketchla.design.design import Design, with_norms
from sketchla.factors.factor import Factored, Start
from sketchla.factors.null_space import PlainNullSpace
from sketchla.kernels.block import squared_norms, times_power_of_two
from sketchla.least_squares.combinations import (
    LEAST_COMBINED,
    largest_projected_gradient,
    residual_squares,
)
from sketchla.least_squares.problem import Solution, Targets
from sketchla.least_squares.refinement import System, reference_norm, refine, target_errors
from sketchla.linalg.conjugate_gradients import Progress, conjugate_gradients
from sketchla.linalg.small import adjoint_product, with_diagonal_below

#: Keeps a quotient of squares finite when both are zero.
TINY = 1e-300
# With a factor each step gains a third of a digit or more, so a round needs far fewer than this.
STEPS_IN_A_ROUND = 100


class TallSystem(System):
    """min ‖Ax − b‖ on unit-norm columns.

    With t = 1/√(‖x‖² + ‖b‖²/‖A‖²), the estimate of Karlson and Waldén (1997) for the backward error
    is t·‖(AᴴA + t²‖r‖²I)^(-1/2)·Aᴴr‖/‖A‖. Dropping either term under the root bounds it from above.
    """

    #: The ‖A‖ of that formula.
    norm: float

    def __init__(self, design: Design, start: Start) -> None:
        self.design, (self.b, self.x) = design, start

    def measure(self) -> None:
        self.gradient, self.squares, self.fit_squares = self.design.residual(self.x, self.b)
        self._assess()

    @abstractmethod
    def _assess(self) -> None:
        """Set `errors` and `remaining` from the gradient."""

    def _solution_squares(self, x: Array) -> Array:
        """Return 1/t²."""
        squares: Array = squared_norms(x) + ((self.b.norms / self.norm) ** 2 + TINY)
        return squares

    def _bound(self, x: Array, gradient: Array, squares: Array, projected: Array) -> Array:
        """Bound the backward error, given the squared norm of r's part in the range of A."""
        by_gradient = squared_norms(gradient) / (squares + TINY)
        bound: Array = np.sqrt(np.minimum(by_gradient, projected / self._solution_squares(x)))
        return bound / self.norm

    def _predicted_squares(self, progress: Progress) -> Array:
        """Return ‖r‖² after a step, as far as a difference can tell."""
        squares: Array = np.maximum(self.squares - progress.energy, 1e-14 * self.squares)
        return squares

    def solution(self, history: list[float]) -> Solution:
        """Return the current solution in the user's units."""
        design, b = self.design, self.b
        x, residual_norms = self.x / design.norms[:, None], np.sqrt(self.fit_squares)
        if design.zero is not None or b.zero is not None:
            x = times_power_of_two(x, np.frexp(design.units)[1][:, None] - np.frexp(b.units)[1])
            residual_norms /= b.units
        if design.shift is None or b.shift is None:
            return Solution(x, np.zeros(x.shape[1], x.dtype), residual_norms, history, x)
        intercept = x[-1] + (b.shift - design.shift @ x[:-1])
        return Solution(x[:-1], intercept, residual_norms, history, x)


class FactoredSystem(TallSystem):
    """A tall system whose factor stands in for A, in the steps and in the estimate."""

    def __init__(self, factored: Factored, start: Start, dtype: DType) -> None:
        super().__init__(factored.design, start)
        self.factor = factor = factored.factor
        self.P, self.defect = factor.preconditioner, factor.defect
        self.norm = reference_norm(factor.largest, self.design.rows)
        self.aim, self.limit = target_errors(dtype, self.norm, factor.cond)
        # A rough factor may overstate A, and so understate the error, by this much when squared.
        self.margin = 1 + min(factor.defect, 1.5)
        self._damped: dict[int, Array] = {}
        if factor.null:
            self.x = factor.null.remove(self.x)
            # Cleaning may have made the null vectors sixteen times less null.
            level = min(16 * factor.null.level / self.norm, self.design.default_cutoff)
            basis, noisy = factor.null.basis, self.design.magnification(factor.largest)[:, None]
            self.floor = level * (squared_norms(basis * noisy) / squared_norms(basis)).max() ** 0.5

    def _assess(self) -> None:
        self.projected = self.P.adjoint_times(self.gradient)
        squares = squared_norms(self.projected)
        self.remaining = np.sqrt(squares)
        self.errors = self._bound(self.x, self.gradient, self.squares, self.margin * squares)

    def check_together(self) -> list[float] | None:
        """Return what `refine` would, if random combinations show that every column is done."""
        start, sizes = Start(self.b, self.x), np.sqrt(self._solution_squares(self.x))
        if len(sizes) < LEAST_COMBINED or self.defect > self.aim or self.factor.null:
            return None
        squares = residual_squares(self.design, self.P, start, (self.norm * sizes) ** 2)
        if squares is None:
            return None
        error = largest_projected_gradient(self.design, self.P, start, sizes) / self.norm
        self.fit_squares = squares
        return [error] if error <= self.aim else None

    def truncation_error(self) -> float:
        null = self.factor.null
        if not null or (isinstance(null, PlainNullSpace) and null.level < self.limit * self.norm):
            return 0.0
        # A change within the rounding of the stored entries is small relative to those entries.
        sizes, noise = np.abs(null.basis), self.design.noise
        if noise is not None and self.design.rounding is not None and self.design.rounding.any():
            sizes *= np.maximum(1, noise / self.design.rounding.max())[:, None]
        along = adjoint_product(null.basis, self.gradient) / np.sqrt(squared_norms(sizes))[:, None]
        largest = np.abs(along).max(axis=0, keepdims=True)
        return float(self._bound(self.x, largest, self.squares, self.squares).max())

    def sharpen(self, active: Array) -> None:
        inverse_t = self._solution_squares(self.x)
        # Rounding the damping down to a power of two keeps a bound, and lets columns share it.
        exponents = np.frexp(np.sqrt(self.squares / inverse_t))[1] - 1
        for exponent in np.unique(exponents[active & (self.squares > 0)]).tolist():
            if exponent not in self._damped:
                self._damped = {exponent: with_diagonal_below(self.P.R, 2.0**exponent)}
            columns, P = active & (exponents == exponent), replace(self.P, R=self._damped[exponent])
            squares = self.margin * squared_norms(P.adjoint_times(self.gradient[:, columns]))
            errors = np.sqrt(squares / inverse_t[columns]) / self.norm
            self.errors[columns] = np.minimum(self.errors[columns], errors)

    def _finished(self, progress: Progress) -> Array:
        x, squares = self.x + progress.x, self._predicted_squares(progress)
        bound = self._bound(x, progress.residual, squares, self.margin * progress.size)
        return bound <= self.aim / 2

    def _precondition(self, g: Array) -> tuple[Array, Array]:
        step, size = self.P(g)
        # Under a ridge, moving along the null space changes the gradient, so it cannot wait.
        null = None if self.design.penalty is None else self.factor.null
        return null.remove(step) if null else step, size

    def correct(self, active: Array, *, plain: bool) -> None:
        if plain:
            step = self.P.times(self.projected * active)
        else:
            step = conjugate_gradients(
                self.design.normal_times,
                self._precondition,
                self.gradient * active,
                self._finished,
                reduction=min(EPS * self.factor.cond, 1e-3),
                steps=STEPS_IN_A_ROUND,
            )
        self.x = self.x + (self.factor.null.remove(step) if self.factor.null else step)


class TallSolver(NamedTuple):
    """Refines with a factor of the design itself."""

    factored: Factored

    @property
    def method(self) -> str:
        return self.factored.factor.method

    @property
    def rank(self) -> int:
        return self.factored.factor.preconditioner.rank

    @property
    def cond(self) -> float:
        return self.factored.factor.cond

    def solve(self, targets: Targets) -> Solution:
        design, factor, start = self.factored
        if start is None:
            b = with_norms(targets.design)
            zero = np.zeros((len(design.norms), len(b.norms)), design.dtype)
            start = Start(b, factor.preconditioner(design.residual(zero, b)[0])[0])
        system = FactoredSystem(self.factored, start, targets.dtype)
        return system.solution(system.check_together() or refine(system))
