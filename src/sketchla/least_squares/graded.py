"""The last resort for a wide problem whose columns differ hugely in size."""

import numpy as np
from scipy import linalg

from sketchla._types import EPS, Array, DType
from sketchla.design.wide import WideDesign
from sketchla.factors.echelon import graded_echelon, in_user_units
from sketchla.factors.wide import ColumnSvd
from sketchla.kernels import blas
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.kernels.dense.block import as_block
from sketchla.least_squares.wide import WideSystem
from sketchla.linalg.small import adjoint_product, safe_norms


class GradedWideSystem(WideSystem):
    """A wide system whose columns differ hugely in size, solved on a dense copy.

    It picks independent columns, the largest that it can, and writes the others in terms of them.
    In the user's units those coefficients are then small, so the least norm is well-conditioned.
    """

    defect = 0.0

    def __init__(self, wide: WideDesign, svd: ColumnSvd, dtype: DType, b: Array) -> None:
        self.svd, self.n = svd, wide.model.a.shape[1]
        filled = int(svd.matrix.any(axis=1).sum())
        self._set_targets(wide, filled, len(svd.values), svd.cond, dtype)
        self.scale = reciprocal_power_of_two(np.abs(b).max(axis=0))
        self.b = b * self.scale
        self.b_norms = safe_norms(self.b)
        self.x = np.zeros((len(svd.matrix), b.shape[1]), svd.matrix.dtype)
        if not svd.values.size:
            return
        noise = min(max(16 * svd.dropped, 100 * EPS), svd.values[-1] / 4 / len(self.x) ** 0.5)
        rows = blas.product(svd.matrix, svd.right)
        self.basis, self.pivots = graded_echelon(rows, svd.norms, noise)
        self.user_basis, self.triangle = in_user_units(self.basis, self.pivots, svd.norms)
        self.q, self.r = linalg.qr(svd.matrix[self.pivots].conj().T, mode="economic")

    def truncation_error(self) -> float:
        return self.svd.dropped / max(float(self.svd.values.max(initial=0)), 1)

    def measure(self) -> None:
        matrix = self.svd.matrix
        self.residual = self.b - as_block(matrix).adjoint_times(self.x)
        projected = adjoint_product(self.svd.right, self.residual)
        self._set_errors(projected, self.x)

    def correct(self, active: Array, *, plain: bool) -> None:
        norms = self.svd.norms[:, None]
        projected = self.svd.right @ adjoint_product(self.svd.right, self.residual * active)
        basic = blas.solve_upper(self.r, adjoint_product(self.q, projected))
        inner = blas.solve_upper(self.triangle, basic / norms[self.pivots], adjoint=True)
        step = blas.product(self.user_basis, blas.solve_upper(self.triangle, inner)) * norms
        # The pivots take up what is left, so that rounding cannot spoil the fit.
        step[self.pivots] = 0
        step[self.pivots] = basic - adjoint_product(self.basis, step)
        self.x = self.x + step

    def solution(self) -> tuple[Array, Array]:
        n, matrix = self.n, self.svd.matrix
        residual = self.residual + adjoint_product(matrix[n:], self.x[n:])
        return self.x[:n] / self.svd.norms[:n, None] / self.scale, safe_norms(residual) / self.scale
