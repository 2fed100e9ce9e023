"""Refinement of x = Aᴴy, the solution of least norm of a wide problem."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from sketchla._types import EPS, Array
from sketchla.factors.echelon import graded_echelon, in_user_units
from sketchla.factors.factor import Factor
from sketchla.factors.null_space import NullSpace
from sketchla.factors.wide_range import UnitColumns
from sketchla.kernels import blas
from sketchla.kernels.blas import solve_upper
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms, times_power_of_two
from sketchla.kernels.dense.block import DenseBlock
from sketchla.least_squares.refinement import PLAIN_DEFECT, System, conjugate_gradients
from sketchla.linalg.small import adjoint_product, safe_norms, with_diagonal_below
from sketchla.operators import RowsOperator
from sketchla.rows import per_row


def _times(y: Array, block: Block) -> Array:
    return block.entries_of(block.times(y), y.dtype)


class WideSystem(System):
    """A system that is consistent once b is projected on A's range.

    Its backward error is at most the projected residual over √(‖A‖²‖x‖² + ‖b‖²), on unit-norm
    columns. A ridge appends the columns √ridge·I to A.
    """

    b_norms: Array

    def _set_errors(self, projected: Array, unit_x: Array, columns: int) -> None:
        self.remaining = safe_norms(projected)
        scale = np.hypot(columns**0.5 * safe_norms(unit_x), self.b_norms)
        self.errors = np.where(self.remaining == 0, 0, self.remaining / scale)

    @abstractmethod
    def solution(self) -> tuple[Array, Array]:
        """Return x and the residual norms in the user's units."""


class FactoredWideSystem(WideSystem):
    """A wide system with a factor of T = Aᴴ. `column_norms` are those of A."""

    def __init__(self, factor: Factor, column_norms: Array, b: Array, aim: float) -> None:
        self.factor, self.design, self.defect, self.aim = factor, factor.design, factor.defect, aim
        self.column_norms, self.filled = column_norms[:, None], int((column_norms > 0).sum())
        self.units, self.norms = self.design.units[:, None], factor.norms[:, None]
        # Scaled so that x is of order one, in two steps that each stay in range.
        self.first_scale = reciprocal_power_of_two(np.abs(b).max(axis=0))
        b = b * self.first_scale
        self.scale = reciprocal_power_of_two(np.abs(b * self.units / self.norms).max(axis=0))
        self.b = b * self.scale
        self.b_norms = safe_norms(self.b)
        self.x = np.zeros((len(column_norms), b.shape[1]), self.design.dtype, like=column_norms)
        self._unit_x = np.empty(self.x.shape, self.x.dtype, like=self.x)
        self._error_before = np.inf
        self.slack = np.zeros_like(self.b, self.design.dtype)
        if self._is_tiny_and_plain():
            self._start_from_q()
        else:
            self._assess(self.b.astype(self.design.dtype), self.x[:0])
            self.correct(np.ones(b.shape[1], bool), plain=self.defect < PLAIN_DEFECT)

    def _is_tiny_and_plain(self) -> bool:
        """Q's rounding is absolute in its first rows, so those and nearly all must be large."""
        (n, m), rows, norms = self.design.rows.shape, self.design.rows, self.column_norms
        tiny = n * m * m < 1 << 18 and not (rows.slow_to_read or rows.on_device)
        if not tiny or self.design.penalty is not None or isinstance(self.factor.null, NullSpace):
            return False
        small = np.flatnonzero(norms <= 1e-3 * norms.max())
        return not small.size or bool(small[0] >= m and 50 * small.size < n)

    def _start_from_q(self) -> None:
        """Starting from Q rather than from Aᴴy saves two rounds, which cost more than a QR."""
        t, b = self.design.rows.dense(self.design.dtype), self.b * self.units
        if null := self.factor.null:
            kept = self.factor.whitener.basis / self.norms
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
            residual = residual - self.design.penalty[:, None] / self.units * self.slack
        null = self.factor.null
        self.projected = null.remove_from_user(residual) if null else residual
        self._set_errors(self.projected, unit_x, self.filled)

    def _finished(self, _: Array, gradient: Array, __: Array, ___: Array) -> Array:
        left = safe_norms(gradient * self.norms / self.units)
        done: Array = left * self.errors <= self.remaining * self.aim / 4
        return done

    def _damped_product(self, damping: float, p: Array) -> tuple[Array, Array]:
        image, curvature = self.design.normal_product(self.factor.norms, p)
        return image + damping**2 * p, curvature + damping**2 * squared_norms(p)

    def correct(self, active: Array, *, plain: bool) -> None:
        factor, gradient = self.factor, self.projected * self.units / self.norms * active
        # The residual's rounding would enter y magnified by cond², and x with the rounding of that.
        # Damping leaves alone the weak directions in which the residual is only rounding.
        whitener, damping = factor.whitener, min(0.03 * EPS / self.errors.max(), 1e-7)
        stalled, self._error_before = self.errors.max() > self._error_before / 2, self.errors.max()
        if 10 * damping * factor.cond > 1 and not (whitener.lead or stalled):
            damping *= factor.largest
            whitener = replace(whitener, R=with_diagonal_below(whitener.R, damping))
        else:
            damping = 0.0
        if plain:
            y = whitener.unwhiten(whitener.whiten(gradient))
        else:
            product, reduction = (
                partial(self._damped_product, damping),
                min(EPS * factor.cond, 1e-3),
            )
            y = conjugate_gradients(
                product, whitener, gradient, self._finished, reduction=reduction, steps=100
            )
        y = y / self.norms
        self.x += per_row(partial(_times, y), self.design.rows, row_bytes=y[0].nbytes)
        if self.design.penalty is not None:
            self.slack = self.slack + self.design.penalty[:, None] * y

    def solution(self) -> tuple[Array, Array]:
        exponents = np.frexp(self.scale)[1] + np.frexp(self.first_scale)[1] - 2
        norms = safe_norms(self.residual)
        return times_power_of_two(self.x, -exponents), times_power_of_two(norms, -exponents)


class GradedWideSystem(WideSystem):
    """A wide system whose columns differ hugely in size, solved on a dense copy.

    It picks independent columns, the largest that it can, and writes the others in terms of them.
    In the user's units those coefficients are then small, so the least norm is well-conditioned.
    """

    defect = 0.0

    def __init__(self, parts: UnitColumns, n: int, b: Array) -> None:
        self.parts, self.n = parts, n
        self.scale = reciprocal_power_of_two(np.abs(b).max(axis=0))
        self.b = b * self.scale
        self.b_norms = safe_norms(self.b)
        self.x = np.zeros((len(parts.matrix), b.shape[1]), parts.matrix.dtype)
        if not parts.values.size:
            return
        noise = min(max(16 * parts.dropped, 100 * EPS), parts.values[-1] / 4 / len(self.x) ** 0.5)
        rows = blas.product(parts.matrix, parts.right)
        self.basis, self.pivots = graded_echelon(rows, parts.norms, noise)
        self.user_basis, self.triangle = in_user_units(self.basis, self.pivots, parts.norms)
        self.q, self.r = linalg.qr(parts.matrix[self.pivots].conj().T, mode="economic")

    def truncation_error(self) -> float:
        return self.parts.dropped / (float(np.linalg.norm(self.parts.values)) or 1)

    def measure(self) -> None:
        matrix = self.parts.matrix
        self.residual = self.b - DenseBlock(matrix).adjoint_times(self.x)
        projected = adjoint_product(self.parts.right, self.residual)
        self._set_errors(projected, self.x, int(matrix.any(axis=1).sum()))

    def correct(self, active: Array, *, plain: bool) -> None:
        norms = self.parts.norms[:, None]
        projected = self.parts.right @ adjoint_product(self.parts.right, self.residual * active)
        basic = solve_upper(self.r, adjoint_product(self.q, projected))
        inner = solve_upper(self.triangle, basic / norms[self.pivots], adjoint=True)
        step = blas.product(self.user_basis, solve_upper(self.triangle, inner)) * norms
        # The pivots take up what is left, so that rounding cannot spoil the fit.
        step[self.pivots] = 0
        step[self.pivots] = basic - adjoint_product(self.basis, step)
        self.x = self.x + step

    def solution(self) -> tuple[Array, Array]:
        n, matrix = self.n, self.parts.matrix
        residual = self.residual + adjoint_product(matrix[n:], self.x[n:])
        return self.x[:n] / self.parts.norms[:n, None] / self.scale, safe_norms(
            residual
        ) / self.scale
