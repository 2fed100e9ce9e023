"""Traces from all entries of a matrix, where that is cheaper than probes."""

import math
from typing import Protocol

import numpy as np
from scipy import linalg, sparse

from sketchla._types import Array, double
from sketchla.linalg.small import fixed_probes, safe_norms
from sketchla.operators import Operator, RowsOperator
from sketchla.operators.entries import OperatorRows, identity_blocks
from sketchla.operators.kernel import KernelOperator
from sketchla.psd.cholesky import DenseCholesky, dense_cholesky
from sketchla.rows import Rows, blas_threads, entries, in_memory
from sketchla.rows.summaries import finite_column_peaks
from sketchla.traces.forms import not_finite_on_spectrum
from sketchla.traces.functions import LOG
from sketchla.traces.plan import Exact
from sketchla.traces.problem import SINGULAR, Problem


def exact_diagonal(matrix: Operator) -> Array:
    """Read the diagonal, or find it by a product with each column of the identity."""
    if isinstance(matrix, RowsOperator):
        # A kernel has checked its points, and a pass would compute all its entries.
        if not isinstance(matrix, KernelOperator):
            finite_column_peaks(matrix.rows)
        return entries.diagonal(matrix.rows)
    blocks = identity_blocks(matrix.shape[0], double(matrix.dtype))
    return np.concatenate([np.einsum("ij,ij->j", block, matrix.times(block)) for block in blocks])


class _Factor(Protocol):
    @property
    def logdet(self) -> float: ...

    def solve(self, vectors: Array) -> Array: ...


class _BandedCholesky:
    """The factor of a sparse matrix whose rows and columns are taken in some order."""

    def __init__(self, band: Array, order: Array) -> None:
        self._band, self._order = band, order
        self.logdet = 2 * float(np.log(band[0].real).sum())

    def solve(self, vectors: Array) -> Array:
        solved = np.empty(vectors.shape, self._band.dtype)
        solved[self._order] = linalg.cho_solve_banded(
            (self._band, True), vectors[self._order], check_finite=False
        )
        return solved


def _cholesky(rows: Rows, ridge: float, order: Array | None, shift: float) -> _Factor | None:
    """Factor A + ridge·I with its diagonal raised by a share, unless it is not definite."""
    if order is None:
        return dense_cholesky(rows, ridge, double(rows.dtype), shift)
    lower = sparse.tril(rows.read(0, len(order)).data[order][:, order], format="coo")
    below = lower.row - lower.col
    band = np.zeros((below.max(initial=0) + 1, len(order)), double(rows.dtype), "F")
    band[below, lower.col] = lower.data
    band[0] = (band[0] + ridge) * (1 + shift)
    try:
        return _BandedCholesky(linalg.cholesky_banded(band, True, True, False), order)
    except linalg.LinAlgError:
        return None


def _definite_factor(problem: Problem, rows: Rows, order: Array | None) -> _Factor:
    """Return the Cholesky factor, refusing a matrix that only rounding has let through."""
    n, scales = rows.shape[0], problem.unit_scales(entries.diagonal(rows).real + problem.ridge)
    factor = _cholesky(rows, problem.ridge, order, 0.0)
    if factor is None:
        raised = _cholesky(rows, problem.ridge, order, problem.negative_rounding * math.sqrt(n))
        raise problem.outside_domain(singular=raised is not None)
    # Two steps of inverse iteration find the least eigenvalue, on a unit diagonal, if it is tiny.
    vector, scales = fixed_probes(n, 1), scales[:, None]
    for _ in range(2):
        vector = factor.solve(vector / safe_norms(vector) / scales) / scales
    if not safe_norms(vector)[0] * SINGULAR * (1 if order is not None else math.sqrt(n)) < 1:
        raise problem.outside_domain(singular=True)
    return factor


def exact_trace(problem: Problem, method: Exact) -> complex:
    """Return the trace, by the planned method."""
    function, n, dtype = problem.function, problem.matrix.shape[0], double(problem.matrix.dtype)
    if function is None:
        known = problem.matrix if problem.rows else problem.counted
        return exact_diagonal(known).sum() + n * problem.ridge  # type: ignore[no-any-return]
    rows = problem.rows or in_memory(OperatorRows(problem.counted).dense(dtype), "A")
    if method.name == "eigenvalues":
        whole = rows.dense(dtype)
        with blas_threads():
            values = linalg.eigvalsh(whole, check_finite=False) + problem.ridge
        if function.name or function.domain == "not negative":
            problem.require_domain(values[0], max(abs(values).max(), problem.ridge))
        if not np.isfinite(value := float(function(values).sum())):
            raise not_finite_on_spectrum(function)
        return value
    factor = _definite_factor(problem, rows, method.order)
    if function is LOG:
        return factor.logdet
    assert isinstance(factor, DenseCholesky)
    return factor.inverse_trace()
