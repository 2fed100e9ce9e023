"""More unknowns than rows: the solution of least norm is x = Aᴴy, and y is refined."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._types import EPS, Array, DType, double
from sketchla.design.plan import is_tiny_and_at_hand
from sketchla.design.wide import WideDesign
from sketchla.factors.factor import Factored
from sketchla.factors.null_space import NullSpace
from sketchla.kernels import blas
from sketchla.kernels.allocation import zeros_on
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms, times_power_of_two
from sketchla.least_squares.problem import Solution, Targets
from sketchla.least_squares.refinement import (
    PLAIN_DEFECT,
    System,
    reference_norm,
    refine,
    target_errors,
)
from sketchla.least_squares.tall import STEPS_IN_A_ROUND
from sketchla.linalg.conjugate_gradients import Progress, conjugate_gradients
from sketchla.linalg.small import adjoint_product, safe_norms, with_diagonal_below
from sketchla.operators import RowsOperator
from sketchla.rows import per_row
from sketchla.rows.summaries import not_finite_in


def _times(y: Array, block: Block) -> Array:
    return block.entries_of(block.times(y), y.dtype)


class WideSystem(System):
    """A system that is consistent once b is projected on A's range.

    Its backward error is at most the projected residual over √(‖A‖²‖x‖² + ‖b‖²), on unit-norm
    columns. A ridge appends the columns √ridge·I to A.
    """

    b_norms: Array

    def _set_targets(
        self, wide: WideDesign, filled: int, rank: int, cond: float, dtype: DType
    ) -> None:
        # The squared singular values of unit-norm columns add up to their number.
        self.norm = reference_norm((filled / max(rank, 1)) ** 0.5, wide.model.a)
        self.aim, self.limit = target_errors(dtype, self.norm, cond)

    def _set_errors(self, projected: Array, unit_x: Array) -> None:
        self.remaining = safe_norms(projected)
        scale = np.hypot(self.norm * safe_norms(unit_x), self.b_norms)
        self.errors = np.where(self.remaining == 0, 0, self.remaining / scale)

    @abstractmethod
    def solution(self) -> tuple[Array, Array]:
        """Return x and the residual norms in the user's units."""


class FactoredWideSystem(WideSystem):
    """A wide system with a factor of T = Aᴴ."""

    def __init__(self, wide: WideDesign, factored: Factored, dtype: DType, b: Array) -> None:
        self.design, self.factor, _ = design, factor, _ = factored
        self.defect, self.column_norms = factor.defect, wide.column_norms[:, None]
        filled, rank = int((wide.column_norms > 0).sum()), factor.preconditioner.rank
        self._set_targets(wide, filled, rank, factor.cond, dtype)
        self.units, self.norms = design.units[:, None], design.norms[:, None]
        # Scaled so that x is of order one, in two steps that each stay in range.
        self.first_scale = reciprocal_power_of_two(np.abs(b).max(axis=0))
        b = b * self.first_scale
        self.scale = reciprocal_power_of_two(np.abs(b * self.units / self.norms).max(axis=0))
        self.b = b * self.scale
        self.b_norms = safe_norms(self.b)
        self.x = zeros_on(wide.column_norms, (design.rows.shape[0], b.shape[1]), design.dtype)
        self._unit_x = zeros_on(self.x, self.x.shape, self.x.dtype)
        self._error_before = np.inf
        #: The coefficients of the columns that a ridge appends.
        self.ridge_x = np.zeros_like(self.b, design.dtype)
        if self._may_start_from_q():
            self._start_from_q()
        else:
            self._assess(self.b.astype(design.dtype), self.x[:0])
            self.correct(np.ones(b.shape[1], bool), plain=self.defect < PLAIN_DEFECT)

    def _may_start_from_q(self) -> bool:
        """Q's rounding is absolute in its first rows, so those and nearly all must be large."""
        (n, m), norms = self.design.rows.shape, self.column_norms
        plain = self.design.penalty is None and not isinstance(self.factor.null, NullSpace)
        if not (plain and is_tiny_and_at_hand(self.design.rows)):
            return False
        small = np.flatnonzero(norms <= 1e-3 * norms.max())
        return not small.size or bool(small[0] >= m and 50 * small.size < n)

    def _start_from_q(self) -> None:
        """Starting from Q rather than from Aᴴy saves two rounds, which cost more than a QR."""
        t, b = self.design.rows.dense(self.design.dtype), self.b * self.units
        if null := self.factor.null:
            kept = self.factor.preconditioner.basis / self.norms
            t, b = t @ kept, adjoint_product(kept, null.remove_from_user(b))
        self.x[: len(b)] = b
        mode = "C" if t.dtype.kind == "c" else "T"
        self.x = blas.lapack_routine("gels", t.dtype)(t, self.x, mode, overwrite_b=True)[1]

    def measure(self) -> None:
        residual = self.b - RowsOperator(self.design.rows).adjoint_times(self.x) / self.units
        self._assess(residual, np.multiply(self.x, self.column_norms, out=self._unit_x))

    def _assess(self, residual: Array, unit_x: Array) -> None:
        self.residual = residual
        if self.design.penalty is not None:
            residual = residual - self.design.penalty[:, None] / self.units * self.ridge_x
        null = self.factor.null
        self.projected = null.remove_from_user(residual) if null else residual
        self._set_errors(self.projected, unit_x)

    def _finished(self, progress: Progress) -> Array:
        left = safe_norms(progress.residual * self.norms / self.units)
        done: Array = left * self.errors <= self.remaining * self.aim / 4
        return done

    def _damped_product(self, damping: float, p: Array) -> tuple[Array, Array]:
        image, curvature = self.design.normal_times(p)
        return image + damping**2 * p, curvature + damping**2 * squared_norms(p)

    def correct(self, active: Array, *, plain: bool) -> None:
        factor, gradient = self.factor, self.projected * self.units / self.norms * active
        # The residual's rounding would enter y magnified by cond², and x with the rounding of that.
        # Damping leaves alone the weak directions in which the residual is only rounding.
        P, damping = factor.preconditioner, min(0.03 * EPS / self.errors.max(), 1e-7)
        stalled, self._error_before = self.errors.max() > self._error_before / 2, self.errors.max()
        if 10 * damping * factor.cond > 1 and not stalled:
            damping *= factor.largest
            P = replace(P, R=with_diagonal_below(P.R, damping))
        else:
            damping = 0.0
        if plain:
            y = P.times(P.adjoint_times(gradient))
        else:
            y = conjugate_gradients(
                partial(self._damped_product, damping),
                P,
                gradient,
                self._finished,
                reduction=min(EPS * factor.cond, 1e-3),
                steps=STEPS_IN_A_ROUND,
            )
        y = y / self.norms
        self.x += per_row(partial(_times, y), self.design.rows, row_bytes=y[0].nbytes)
        if self.design.penalty is not None:
            self.ridge_x = self.ridge_x + self.design.penalty[:, None] * y

    def solution(self) -> tuple[Array, Array]:
        exponents = np.frexp(self.scale)[1] + np.frexp(self.first_scale)[1] - 2
        norms = safe_norms(self.residual)
        return times_power_of_two(self.x, -exponents), times_power_of_two(norms, -exponents)


class WideSolver(NamedTuple):
    """Refines a wide system, which `system` makes for a type and for prepared right-hand sides."""

    wide: WideDesign
    system: Callable[[DType, Array], WideSystem]
    method: str
    rank: int
    cond: float

    def solve(self, targets: Targets) -> Solution:
        b, wide = targets.rows.dense(double(targets.rows.dtype)), self.wide
        if not np.isfinite(b).all():
            raise not_finite_in(targets.given)
        system = self.system(targets.dtype, wide.prepare(b))
        history = refine(system)
        x, residual_norms = system.solution()
        intercept = np.zeros(b.shape[1], x.dtype)
        if wide.centring:
            fitted = RowsOperator(wide.transposed).adjoint_times(x.conj()).conj()
            intercept = wide.centring.means((b - fitted).T)
        return Solution(x, intercept, residual_norms, history)
