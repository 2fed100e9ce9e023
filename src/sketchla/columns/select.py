"""Column selection, or the interpolative decomposition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sketchla._checks import ConvergenceError, flag, read_rng
from sketchla._stored import Stored
from sketchla._types import EPS, Array, MatrixLike, Seed
from sketchla.columns.interpolation import TIE, Fit, Problem, fit_columns, padded, read_goal
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.rows import Job, Rows, as_rows, deliver


@dataclass(frozen=True, eq=False, repr=False)
class ColumnSelection(Stored):
    """A ≈ ``A[:, indices] @ coefficients``.

    Attributes
    ----------
    indices : (k,) array of int
        The positions of the columns, in the order in which they were chosen.
    labels : list or None
        Their labels, if A is a frame.
    coefficients : (k, n) array
        The least-squares coefficients of every column on the chosen ones.
    relative_error : float
        The Frobenius norm of what is left, over that of A. It is measured, not estimated.
    errors : (k,) array
        The relative errors of the best fits by the first 1, 2, …, k of the columns.

    Examples
    --------
    >>> import sketchla as sla
    >>> c = sla.select_columns([[2.0, 4.0, 8.0]], k=1)
    >>> c.indices, c.coefficients
    (array([2]), array([[0.25, 0.5 , 1.  ]]))
    """

    indices: Array
    labels: list[Any] | None
    coefficients: Any
    relative_error: float
    errors: Array

    def __repr__(self) -> str:
        return f"ColumnSelection(k={len(self.indices)}, relative_error={self.relative_error:.3g})"


def labels_at(rows: Rows, axis: int, positions: Array) -> list[Any] | None:
    """Return the labels of some rows or columns of a frame."""
    values = rows.labels[axis].values
    if values is None:
        return None
    return list(values[positions]) if hasattr(values, "take") else [values[i] for i in positions]


def out_of_reach(error: float, reached: float, rows: Rows) -> ConvergenceError:
    """Build the error for a tolerance that rounding forbids."""
    return ConvergenceError(
        f"error is {error:g}, but rounding in {rows.dtype} leaves {reached:.1e} of {rows.name}; "
        "ask for a larger error"
    )


def _selection(rows: Rows, problem: Problem, fit: Fit, k: int) -> ColumnSelection:
    """Round the coefficients to A's type. Columns beyond the rank explain only themselves."""
    n, rank = rows.shape[1], len(fit.indices)
    indices, exact = padded(fit.indices, k, n), fit.coefficients()
    coefficients = np.zeros((k, n), rows.dtype)
    coefficients[:rank] = exact
    # What rounding changes lies in the span of the columns, so it adds to the error in squares.
    rounding = squared_norms(blas.product(fit.triangle, coefficients[:rank] - exact))
    # Each term of the product rounds too, which shows once nothing else is left.
    rounding += EPS**2 * squared_norms(fit.triangle) @ np.abs(exact) ** 2
    coefficients[:, indices], rounding[indices] = np.eye(k), 0
    errors = np.array([problem.relative(fit.errors[min(j + 1, rank)]) for j in range(k)])
    error = problem.relative(fit.errors[-1] + rounding.sum()) if k < n else 0.0
    labels = labels_at(rows, 1, indices)
    return ColumnSelection(indices, labels, deliver(coefficients, rows.device), error, errors)


def select_columns(
    A: MatrixLike,
    k: int | None = None,
    *,
    error: float | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> ColumnSelection:
    """Choose the columns of a matrix that best explain the others.

    Parameters
    ----------
    A : (m, n) matrix
        Dense or sparse, in memory, on disk, on Dask or on a GPU. Long columns count for more, so
        standardize those whose units differ.
    k : int, optional
        How many columns to choose.
    error : float, optional
        Instead of `k`: choose columns until the relative Frobenius error is at most this.
    rng : int or Generator, optional
        The source of the sketch on which the columns are chosen.
    progress : bool
        Whether to show a bar.

    Returns
    -------
    ColumnSelection

    Raises
    ------
    ConvergenceError
        If `error` is below what rounding leaves.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> rng = np.random.default_rng(0)
    >>> A = rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 300))
    >>> c = sla.select_columns(A, error=1e-6, rng=0)
    >>> len(c.indices), np.allclose(A[:, c.indices] @ c.coefficients, A)
    (5, True)
    """
    rows, generator = as_rows(A, "A"), read_rng(rng)
    k, error = read_goal(rows, k, error)
    with Job(flag(progress, "progress"), "select_columns"):
        problem = Problem.of(rows)
        square = (error or 0) ** 2 * problem.total
        fit = fit_columns(problem, k, square, generator)
        if error is None:
            assert k is not None
            return _selection(rows, problem, fit, k)
        most = max(1, len(fit.indices))
        for size in range(np.clip(np.count_nonzero(fit.errors > square * TIE), 1, most), most + 1):
            found = _selection(rows, problem, fit.first(size), size)
            if found.relative_error <= error * TIE:
                return found
    raise out_of_reach(error, found.relative_error, rows)
