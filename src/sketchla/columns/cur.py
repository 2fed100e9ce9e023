"""The CUR decomposition: real columns, real rows, and the small matrix that links them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketchla._checks import flag, overflow, read_rng
from sketchla._stored import Stored
from sketchla._types import Array, DType, MatrixLike, Seed, double
from sketchla.columns.householder import householder
from sketchla.columns.interpolation import (
    TIE,
    Fit,
    Problem,
    entrywise_hints,
    fit_columns,
    padded,
    read_goal,
)
from sketchla.columns.pivots import tournament_pivots
from sketchla.columns.select import labels_at, out_of_reach
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.linalg.small import robust_svd
from sketchla.rows import Job, Rows, as_rows, deliver, gather, total

#: Dividing by a small singular value of the rows magnifies rounding, and dropping it leaves it
#: unexplained. The cutoff is the best of these powers of ε.
_CUTOFF_POWERS = 1, 0.75, 0.6, 0.5, 0.4
#: The error is measured entry by entry if rounding may be more than this share of it.
_NOTICEABLE = 0.1
#: The rows add about as much to the squared error as the columns leave, or up to twice that.
_COLUMNS_SHARE = 1 / 3


@dataclass(frozen=True, eq=False, repr=False)
class CURResult(Stored):
    """A ≈ ``A[:, columns] @ core @ A[rows]``.

    Attributes
    ----------
    columns, rows : (k,) array of int
        The positions of the chosen columns and rows.
    column_labels, row_labels : list or None
        Their labels, if A is a frame that holds them in memory.
    core : (k, k) array
        The matrix that makes the error least.
    relative_error : float
        The Frobenius norm of what is left, over that of A. It is measured, not estimated.

    Examples
    --------
    >>> import sketchla as sla
    >>> d = sla.cur([[1.0, 2.0], [2.0, 4.0]], k=1)
    >>> d.columns, d.rows, d.core
    (array([1]), array([1]), array([[0.25]]))
    """

    columns: Array
    rows: Array
    column_labels: list[Any] | None
    row_labels: list[Any] | None
    core: Any
    relative_error: float

    def __repr__(self) -> str:
        return f"CURResult(k={len(self.columns)}, relative_error={self.relative_error:.3g})"


class _Skeleton(NamedTuple):
    """Columns, rows and core in the units of the problem, and the squared error that they leave."""

    columns: Array
    rows: Array
    core: Array
    square: float


def _choose_rows(rows: Rows, fit: Fit) -> tuple[Array, Array]:
    """Return as many rows as there are columns, chosen to span those, and the rows' entries."""
    places = tournament_pivots(rows, fit.indices)
    entries = gather(np.sort(places), rows)[0].dense(double(rows.dtype))
    return places, entries[np.argsort(np.argsort(places))]


def _rebuild(core: Array, entries: Array, columns: Array) -> Array:
    """Return columns·core·entries, rounded as the user's own product will be."""
    columns, entries = (part.astype(core.dtype, copy=False) for part in (columns, entries))
    return blas.product(blas.product(columns, core), entries)


def _left_over(skeleton: _Skeleton, entries: Array, block: Block) -> tuple[float]:
    a = block.dense(block.dtype)
    difference = _rebuild(skeleton.core, entries, a[:, skeleton.columns]) - a
    return (float(squared_norms(difference).sum()),)


def _skeleton(problem: Problem, fit: Fit, places: Array, entries: Array, dtype: DType) -> _Skeleton:
    """Find the core C⁺·A·R⁺, for a product in this type."""
    u, values, vh = robust_svd(entries)
    eps, weights = float(np.finfo(dtype).eps), blas.product(fit.coefficients(), vh.conj().T)
    candidates = []
    for rank in {np.count_nonzero(values > eps**power * values[0]) for power in _CUTOFF_POWERS}:
        core = (weights[:, :rank] / values[:rank] @ u[:, :rank].conj().T).astype(dtype)
        lost = squared_norms(_rebuild(core, entries, fit.triangle) - fit.projection).sum()
        candidates.append(_Skeleton(fit.indices, places, core, fit.errors[-1] + lost))
    best = min(candidates, key=lambda candidate: candidate.square)
    lengths = squared_norms(fit.triangle), squared_norms(entries.T)
    rounding = eps**2 * lengths[0] @ np.abs(best.core.astype(entries.dtype)) ** 2 @ lengths[1]
    if rounding <= _NOTICEABLE**2 * best.square:
        return best
    step = partial(_left_over, best, entries.astype(dtype))
    hints = entrywise_hints(problem.rows, len(places))
    return best._replace(square=total(step, problem.rows, **hints)[0])


def _errors_by_size(fit: Fit, entries: Array) -> Array:
    """Return the squared errors of the first 1, 2, … columns and rows, were there no rounding."""
    basis = householder(entries.conj().T.copy()).Q
    along = blas.product(fit.projection, basis)
    off = squared_norms((fit.projection - blas.product(along, basis.conj().T)).T)
    # Entry (i, j) is what the first j + 1 rows leave of row i of the projection.
    tails = np.column_stack([np.abs(along[:, 1:]) ** 2, off])[:, ::-1].cumsum(axis=1)[:, ::-1]
    errors: Array = fit.errors[1:] + np.triu(tails).sum(axis=0)
    return errors


def _to_error(problem: Problem, square: float, dtype: DType, rng: np.random.Generator) -> _Skeleton:
    """Return the smallest skeleton that is found to reach the squared error, or else the last."""
    aim = _COLUMNS_SHARE * square
    while True:
        fit = fit_columns(problem, None, aim, rng)
        places, entries = _choose_rows(problem.rows, fit)
        most = len(places)
        least = min(most, 1 + int(np.count_nonzero(_errors_by_size(fit, entries) > square * TIE)))
        for k in sorted({least, min(least + 1, most), most}):
            found = _skeleton(problem, fit.first(k), places[:k], entries[:k], dtype)
            if found.square <= square * TIE:
                return found
        if fit.is_complete:
            return found
        aim = _COLUMNS_SHARE * fit.errors[-1] * square / found.square


def cur(
    A: MatrixLike,
    k: int | None = None,
    *,
    error: float | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> CURResult:
    """Approximate a matrix by some of its own columns and as many of its rows.

    Parameters
    ----------
    A : (m, n) matrix
        Dense or sparse, in memory, on disk, on Dask or on a GPU.
    k : int, optional
        How many columns and rows to choose.
    error : float, optional
        Instead of `k`: choose them until the relative Frobenius error is at most this.
    rng : int or Generator, optional
        The source of the sketch on which the columns are chosen.
    progress : bool
        Whether to show a bar.

    Returns
    -------
    CURResult

    Raises
    ------
    ConvergenceError
        If `error` is below what rounding leaves. The core divides by the smallest singular value
        that it keeps, so that can be as much as the square root of the precision.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> rng = np.random.default_rng(0)
    >>> A = rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 300))
    >>> d = sla.cur(A, k=5, rng=0)
    >>> np.allclose(A[:, d.columns] @ d.core @ A[d.rows], A)
    True
    """
    rows, generator = as_rows(A, "A"), read_rng(rng)
    (m, n), (k, error) = rows.shape, read_goal(rows, k, error)
    with Job(flag(progress, "progress"), "cur"):
        problem = Problem.of(rows)
        if not problem.total:
            found = _Skeleton(np.arange(1), np.arange(1), np.zeros((1, 1)), 0.0)
        elif error is None:
            fit = fit_columns(problem, k, 0.0, generator)
            found = _skeleton(problem, fit, *_choose_rows(problem.rows, fit), rows.dtype)
        else:
            found = _to_error(problem, error**2 * problem.total, rows.dtype, generator)
        # Columns and rows beyond the rank get no weight.
        size = k or len(found.core)
        core = np.pad(found.core * np.float64(problem.unit), (0, size - len(found.core)))
        core, reached = core.astype(rows.dtype), problem.relative(found.square)
    if not np.isfinite(core).all():
        raise overflow("the core, which scales as the inverse of A,")
    if error is not None and reached > error * TIE:
        raise out_of_reach(error, reached, rows)
    columns, places = padded(found.columns, size, n), padded(found.rows, size, m)
    labels = labels_at(rows, 1, columns), labels_at(rows, 0, places)
    return CURResult(columns, places, *labels, deliver(core, rows.device), reached)
