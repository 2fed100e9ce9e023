"""Refinement of x itself, with a factor or without one."""

from abc import abstractmethod
from functools import partial

import numpy as np

from sketchla._types import EPS, Array
from sketchla.design.tall import Design, Ranged
from sketchla.factors.factor import Factor, Start
from sketchla.factors.null_space import PlainNullSpace
from sketchla.kernels.block import squared_norms, times_power_of_two
from sketchla.least_squares.refinement import Accuracy, System, conjugate_gradients
from sketchla.linalg.small import adjoint_product, with_diagonal_below

_TINY = 1e-300


class TallSystem(System):
    """min ‖Ax − b‖ on unit-norm columns.

    With t = 1/√(‖x‖² + ‖b‖²/‖A‖²), Karlson and Waldén's estimate of the backward error is
    t·‖(AᴴA + t²‖r‖²I)^(-1/2)·Aᴴr‖/‖A‖. Dropping either term under the root bounds it from above.
    """

    def __init__(self, design: Design, b: Ranged, norms: Array, start: Start, accuracy: Accuracy):
        self.design, self.b, self.norms, self.accuracy = design, b, norms, accuracy
        self.x, self.b_squares = start.x, start.b_squares
        filled = len(norms) if design.zero is None else len(norms) - int(design.zero.sum())
        self.a_squares = max(filled, 1)

    def measure(self) -> None:
        gradient, self.squares, self.fit_squares = self.design.residual(
            self.x / self.norms[:, None], self.b
        )
        self.gradient = gradient / self.norms[:, None]
        self._assess()

    @abstractmethod
    def _assess(self) -> None:
        """Set `errors` and `remaining` from the gradient."""

    def _solution_squares(self, x: Array) -> Array:
        """Return 1/t²."""
        squares: Array = squared_norms(x) + (self.b_squares / self.a_squares + _TINY)
        return squares

    def _bound(self, x: Array, gradient: Array, squares: Array, projected: Array) -> Array:
        """Bound the backward error, given the squared norm of r's part in the range of A."""
        by_gradient = squared_norms(gradient) / (squares + _TINY)
        bound: Array = np.sqrt(
            np.minimum(by_gradient, projected / self._solution_squares(x)) / self.a_squares
        )
        return bound

    def _predicted_squares(self, gain: Array) -> Array:
        """Return ‖r‖² after a step, as far as a difference can tell."""
        squares: Array = np.maximum(self.squares - gain, 1e-14 * self.squares)
        return squares

    def solution(self) -> tuple[Array, Array]:
        """Return x and the residual norms in the user's units."""
        x = self.x / self.norms[:, None]
        if self.design.zero is None and self.b.zero is None:
            return x, np.sqrt(self.fit_squares)
        exponents = np.frexp(self.design.units)[1][:, None] - np.frexp(self.b.units)[1]
        return times_power_of_two(x, exponents), np.sqrt(self.fit_squares) / self.b.units


class FactoredSystem(TallSystem):
    """A tall system whose factor stands in for A, in the steps and in the estimate."""

    def __init__(self, factor: Factor, b: Ranged, start: Start, accuracy: Accuracy) -> None:
        super().__init__(factor.design, b, factor.norms, start, accuracy)
        self.factor, self.whitener, self.defect = factor, factor.whitener, factor.defect
        # A rough factor may overstate A, and so understate the error, by this much when squared.
        self.slack = 1 + min(factor.defect, 1.5)
        self._damped: dict[int, Array] = {}
        if factor.null:
            self.x = factor.null.remove(self.x)

    def _assess(self) -> None:
        self.whitened = self.whitener.whiten(self.gradient)
        projected = squared_norms(self.whitened)
        self.remaining = np.sqrt(projected)
        self.errors = self._bound(self.x, self.gradient, self.squares, self.slack * projected)

    def truncation_error(self) -> float:
        null, harmless = self.factor.null, self.accuracy.limit * (self.a_squares / 4) ** 0.5
        if not null or (isinstance(null, PlainNullSpace) and null.level < harmless):
            return 0.0
        basis = null.basis
        along = (
            np.abs(adjoint_product(basis, self.gradient)) / np.sqrt(squared_norms(basis))[:, None]
        )
        largest = along.max(axis=0, keepdims=True)
        return float(self._bound(self.x, largest, self.squares, self.squares).max())

    def sharpen(self, active: Array) -> None:
        inverse_t = self._solution_squares(self.x)
        # Rounding the damping down to a power of two keeps a bound, and lets columns share it.
        exponents = np.frexp(np.sqrt(self.squares / inverse_t))[1] - 1
        for exponent in np.unique(exponents[active & (self.squares > 0)]).tolist():
            if exponent not in self._damped:
                self._damped = {exponent: with_diagonal_below(self.whitener.R, 2.0**exponent)}
            columns = active & (exponents == exponent)
            whitened = self.whitener.whiten(self.gradient[:, columns], self._damped[exponent])
            squares = self.slack * squared_norms(whitened) / inverse_t[columns] / self.a_squares
            self.errors[columns] = np.minimum(self.errors[columns], np.sqrt(squares))

    def _finished(self, step: Array, gradient: Array, size: Array, gain: Array) -> Array:
        squares = self._predicted_squares(gain)
        bound = self._bound(self.x + step, gradient, squares, self.slack * size)
        done: Array = bound <= self.accuracy.aim / 2
        return done

    def correct(self, active: Array, *, plain: bool) -> None:
        if plain:
            step = self.whitener.unwhiten(self.whitened * active)
        else:
            step = conjugate_gradients(
                partial(self.design.normal_product, self.norms),
                self.whitener,
                self.gradient * active,
                self._finished,
                reduction=min(EPS * self.factor.cond, 1e-3),
                steps=100,
            )
        self.x = self.x + (self.factor.null.remove(step) if self.factor.null else step)
