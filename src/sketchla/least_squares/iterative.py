"""The route without a factor: conjugate gradients with a diagonal preconditioner, or none."""

import numpy as np

from sketchla._types import Array
from sketchla.design.tall import Design, Ranged
from sketchla.factors.factor import Start, Unsuitable
from sketchla.factors.null_space import NullSpace
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.dual import FAINT_RIDGE, Dual
from sketchla.least_squares.refinement import Accuracy, conjugate_gradients
from sketchla.least_squares.tall import TallSystem
from sketchla.rows.summaries import column_squares


class Diagonal:
    """A diagonal preconditioner, which also centres the columns if there is an intercept.

    Scaling changes which solution has the least norm. So without a ridge, or with a faint one, it
    undoes the unit norms unless it is told to be `scaled`; any null space must then be removed.
    """

    null: NullSpace | None = None

    def __init__(self, design: Design, *, scaled: bool = False) -> None:
        squares = column_squares(design.rows)
        self.design, self.norms = design, design.column_norms(squares)
        n = len(self.norms)
        filled = np.flatnonzero(squares[: n - design.has_ones])
        if design.penalty is not None and not scaled:
            shares = (design.penalty[filled] / self.norms[filled]) ** 2
            scaled = 2 * int((shares > FAINT_RIDGE).sum()) >= len(filled)
        self.scaled = scaled
        self.overlaps = None
        if design.has_ones:
            ones = np.zeros((n, 1), design.dtype)
            ones[-1] = 1
            self.overlaps = design.normal_product(self.norms, ones)[0][:-1].conj()
        if scaled:
            scales = np.ones(n)
            if self.overlaps is not None:
                scales[:-1] /= np.sqrt(np.maximum(1 - np.abs(self.overlaps[:, 0]) ** 2, 1e-4))
            if n > design.rows.shape[0] and filled.size:
                # Most singular values equal √ridge, and scaling would spread them: so scale only
                # the columns that are larger than a typical one of the others.
                sizes = (self.norms / design.units / scales)[: n - design.has_ones]
                typical = np.median(sizes[filled]) * 2 * (n / design.rows.shape[0]) ** 0.5
                scales[: len(sizes)] *= np.minimum(sizes / typical, 1)
        else:
            scales = self.norms / design.units
            if design.zero is not None:
                scales[design.zero] = 0
            scales[: n - design.has_ones] /= scales[: n - design.has_ones].max(initial=0) or 1
            scales[n - design.has_ones :] = 1
        self.scales = scales[:, None]

    def whiten(self, g: Array) -> Array:
        """Return Pᴴg."""
        if self.overlaps is not None:
            g = g.copy()
            g[:-1] -= self.overlaps.conj() * g[-1]
        scaled: Array = g * self.scales
        return scaled

    def unwhiten(self, y: Array) -> Array:
        """Return P·y."""
        x: Array = y * self.scales
        if self.overlaps is not None:
            x[-1] -= np.einsum("i,ij->j", self.overlaps[:, 0], x[:-1])
        return x


class IterativeSystem(TallSystem):
    """A tall system whose backward error is bounded from the iteration itself.

    For any step s, the error of x is at most √(t²‖As‖² + ‖Aᴴ(r − As)‖²/‖r‖²)/‖A‖. That proves
    solutions which the two simple bounds cannot: those with a small residual that is not zero.
    """

    defect = 1.0
    #: During a round: the best bound on the current x so far, and its 1/t².
    _best: Array
    _inverse_t: Array

    def __init__(
        self,
        diagonal: Diagonal,
        b: Ranged,
        accuracy: Accuracy,
        steps: int,
        dual: Dual | None = None,
    ) -> None:
        design, b_squares = diagonal.design, column_squares(b.rows)
        b.vet(b_squares)
        first = np.zeros((len(diagonal.norms), len(b_squares)), design.dtype)
        if dual:
            first = dual.start(b, steps)
        x = first * diagonal.norms[:, None]
        if design.has_ones:
            # A large mean in b would swamp the rest, and its rounding drift into the null space.
            x[-1] = design.residual(first, b)[0][-1] / diagonal.norms[-1]
        relaxed = Accuracy(accuracy.limit / 2, accuracy.limit, accuracy.rounding)
        super().__init__(design, b, diagonal.norms, Start(x, b_squares), relaxed)
        self.diagonal, self.steps_left = diagonal, steps
        self.proven = np.full(len(b_squares), np.inf)

    def _assess(self) -> None:
        self.remaining = np.sqrt(squared_norms(self.gradient))
        bound = self._bound(self.x, self.gradient, self.squares, self.squares)
        self.errors = np.minimum(bound, self.proven)

    def _product(self, direction: Array) -> tuple[Array, Array]:
        if self.steps_left <= 0:
            raise Unsuitable(
                "it is too ill-conditioned or badly scaled to converge without a factor"
            )
        self.steps_left -= 1
        image, curvature = self.design.normal_product(self.norms, direction)
        # A step along a null direction would only add rounding, hugely magnified.
        null = curvature <= self.design.default_cutoff**2 * squared_norms(direction)
        return image, np.where(null, 0, curvature)

    def _finished(self, step: Array, gradient: Array, _: Array, gain: Array) -> Array:
        left, squares = squared_norms(gradient), self._predicted_squares(gain) + 1e-300
        split = np.sqrt((gain / self._inverse_t + left / (self.squares + 1e-300)) / self.a_squares)
        self._best = np.fmin(self._best, split)
        # The norm of the new x is not trusted here: it grows if the iteration diverges.
        predicted = np.sqrt(np.minimum(left / squares, squares / self._inverse_t) / self.a_squares)
        done: Array = (predicted <= self.accuracy.aim / 2) | (self._best <= self.accuracy.aim)
        return done

    def correct(self, active: Array, *, plain: bool) -> None:
        self._best, self._inverse_t = self.errors.copy(), self._solution_squares(self.x)
        step = conjugate_gradients(
            self._product,
            self.diagonal,
            self.gradient * active,
            self._finished,
            reduction=1e-13,
            steps=self.steps_left + 1,
        )
        stays = ~active | (self._best <= self.accuracy.limit)
        self.proven = np.where(active, np.where(stays, self._best, np.inf), self.errors)
        null = self.diagonal.null
        self.x = self.x + (null.remove(step) if null else step) * ~stays
