"""From a user's semidefinite matrix to the Nyström approximation that suits it."""

import numpy as np

from sketchla._types import MatrixLike
from sketchla.operators import Operator, RowsOperator, as_operator
from sketchla.operators.kernel import KernelOperator
from sketchla.psd.growing import Approximation
from sketchla.psd.pivoted import PivotedCholesky
from sketchla.psd.sketched import SketchedCholesky
from sketchla.rows.labels import require_one_order


def read_square(value: MatrixLike, name: str) -> Operator:
    """Return a square matrix as an operator. Nothing is read yet."""
    matrix = as_operator(value, name)
    m, n = matrix.shape
    if m != n or not n:
        has_two_sets = m != n and isinstance(matrix, KernelOperator)
        remedy = "leave out Y" if has_two_sets else "check its shape"
        raise ValueError(
            f"{matrix.name} must be square and not empty, but is {m:,}×{n:,}; {remedy}"
        )
    if isinstance(matrix, RowsOperator):
        require_one_order(matrix.rows)
    return matrix


def has_entries(matrix: Operator) -> bool:
    """Tell whether the matrix is just its `rows`."""
    return isinstance(matrix, RowsOperator) and matrix.shift is None and matrix.scales is None


def start_approximation(
    matrix: Operator, rng: np.random.Generator, *, refined: bool = False
) -> Approximation:
    """Return an approximation of rank 0: by pivots if entries can be read, and else by a sketch."""
    if isinstance(matrix, RowsOperator) and has_entries(matrix):
        return PivotedCholesky(matrix, rng)
    return SketchedCholesky(matrix, rng, refined)
