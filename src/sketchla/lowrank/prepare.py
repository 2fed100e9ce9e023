"""The first pass: it refuses bad entries, and finds the means and sizes that make a `Problem`."""

from dataclasses import dataclass

import numpy as np

from sketchla._types import Array, MatrixLike, double
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.linalg.small import safe_norms
from sketchla.lowrank.problem import Order, Problem
from sketchla.operators import Operator, RowsOperator, as_operator
from sketchla.operators.entries import identity_blocks
from sketchla.operators.hermitian import probe, require_hermitian
from sketchla.rows.summaries import finite_column_peaks, why_not_finite

#: Between these Frobenius norms, float32 holds the squared norms of products with AᴴA.
_MODERATE_NORMS = 2.0**-10, 2.0**25
#: Outside these, a sum of squares may have overflowed, or lost entries to underflow.
_SAFE_SQUARES = 1e-280, 1e280


class Adjusted(Operator):
    """(A − 1·shiftᵀ)·diag(scales) for a user's operator."""

    def __init__(self, original: Operator, shift: Array | None, scales: Array) -> None:
        self.original, self.scales = original, scales[:, None]
        self.shift = np.zeros(len(scales)) if shift is None else shift
        self.name, self.shape, self.dtype = original.name, original.shape, original.dtype

    def times(self, vectors: Array) -> Array:
        scaled = vectors * self.scales
        product: Array = self.original.times(scaled) - self.shift @ scaled
        return product

    def adjoint_times(self, vectors: Array) -> Array:
        correction = np.outer(self.shift.conj(), vectors.sum(axis=0))
        product: Array = (self.original.adjoint_times(vectors) - correction) * self.scales
        return product


@dataclass(frozen=True, slots=True)
class Columns:
    """A matrix less its column means, if asked, and the norms of its columns."""

    matrix: Operator
    means: Array | None
    norms: Array

    def scaled(self, scales: Array) -> Operator:
        """Return the matrix with its columns multiplied."""
        if isinstance(self.matrix, RowsOperator):
            if self.matrix.scales is not None:
                return RowsOperator(self.matrix.rows, self.means, scales)
            return self.matrix.scaled(scales) if (scales != 1).any() else self.matrix
        return Adjusted(self.matrix, self.means, scales)

    def problem(self, scales: Array | None = None, *, wants_long_side: bool) -> Problem:
        """Return the SVD of the matrix with these column scales."""
        norms = self.norms if scales is None else self.norms * scales
        factor = _moderating_factor(float(safe_norms(norms[:, None])[0]))
        if scales is None:
            # A huge constant column must not overflow on the way to being centred.
            scales = np.where((norms > 0) | (factor == 1), 1.0, 0.0)
        total = float(((norms * factor) ** 2).sum())
        return Problem(self.scaled(scales * factor), factor, total, None, wants_long_side)


def read_matrix(value: MatrixLike, name: str) -> Operator:
    """Return a user's matrix as an operator. Nothing is read yet."""
    matrix = as_operator(value, name)
    if 0 in matrix.shape:
        raise ValueError(f"{name} has the shape {matrix.shape}; give at least one row and column")
    return matrix


def _moderating_factor(norm: float) -> float:
    is_moderate = _MODERATE_NORMS[0] < norm < _MODERATE_NORMS[1]
    return 1.0 if is_moderate else float(reciprocal_power_of_two(np.array(norm)))


def measure_columns(matrix: Operator, *, centre: bool = False, each: bool = False) -> Columns:
    """Find the means and norms. With `each`, a tiny column matters as much as the largest."""
    if not isinstance(matrix, RowsOperator):
        return _measure_by_products(matrix, centre)
    measured = matrix.centred() if centre else matrix
    squares, units = measured.column_squares(), np.ones(matrix.shape[1])
    least = squares.min() if each else squares.max()
    if not (least > _SAFE_SQUARES[0] and squares.max() < _SAFE_SQUARES[1]):
        units = reciprocal_power_of_two(finite_column_peaks(matrix.rows))
        measured = matrix.scaled(units).centred() if centre else matrix.scaled(units)
        squares = measured.column_squares()
    norms = np.sqrt(squares) / units
    if not np.isfinite(safe_norms(norms[:, None])[0]):
        raise why_not_finite(f"the norm of {matrix.name}")
    return Columns(measured, measured.shift, norms)


def _measure_by_products(matrix: Operator, centre: bool) -> Columns:
    """Multiply by the identity of the smaller side, which is the only way to be exact."""
    (m, n), dtype = matrix.shape, double(matrix.dtype)
    means = matrix.adjoint_times(np.full((m, 1), 1 / m, dtype))[:, 0].conj() if centre else None
    shifted, norms = Adjusted(matrix, means, np.ones(n)), np.zeros(n)
    if m >= n:
        norms = np.concatenate([safe_norms(shifted.times(e)) for e in identity_blocks(n, dtype)])
    else:
        for block in identity_blocks(m, dtype):
            norms = np.hypot(norms, safe_norms(shifted.adjoint_times(block).T))
    return Columns(matrix, means, norms)


def svd_problem(
    matrix: Operator, rng: np.random.Generator, *, needs_total: bool, wants_long_side: bool
) -> Problem:
    """Return the SVD of a matrix. A user's operator is measured exactly only if that is needed."""
    if needs_total or isinstance(matrix, RowsOperator):
        return measure_columns(matrix).problem(wants_long_side=wants_long_side)
    factor = _moderating_factor(probe(matrix, rng).norm)
    return Problem(_multiplied(matrix, factor), factor, None, None, wants_long_side)


def _multiplied(matrix: Operator, factor: float) -> Operator:
    if factor == 1:
        return matrix
    scales = np.full(matrix.shape[1], factor)
    is_stored = isinstance(matrix, RowsOperator)
    return matrix.scaled(scales) if is_stored else Adjusted(matrix, None, scales)  # type: ignore[attr-defined]


def eigenproblem(matrix: Operator, order: Order, rng: np.random.Generator) -> Problem:
    """Return the eigenproblem of a matrix, which must be Hermitian."""
    factor = _moderating_factor(require_hermitian(matrix, rng, "use svd").norm)
    return Problem(_multiplied(matrix, factor), factor, order=order)
