"""Principal component analysis."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import choice, exactly_one, flag, fraction, read_rng
from sketchla._stored import Stored
from sketchla._types import Array, MatrixLike, Seed, double, real
from sketchla.lowrank import plan
from sketchla.lowrank.decompose import decompose
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.prepare import Adjusted, Columns, measure_columns, read_matrix
from sketchla.lowrank.svd import METHODS, relative_error, right_vectors
from sketchla.operators import Operator, RowsOperator, as_operator
from sketchla.rows import Job, Rows, View, as_rows, deliver_rows
from sketchla.rows.summaries import why_not_finite, with_exact_integers

#: A column whose deviation is within this many roundings of its mean is constant.
_CONSTANT_WITHIN = 2


@dataclass(frozen=True, eq=False, repr=False)
class PCAResult(Stored):
    """The principal components of the rows of a matrix.

    Attributes
    ----------
    components : (k, n) array
        Orthonormal directions, by falling variance. The largest entry of each is positive.
    variances : (k,) array
        The variance along each, over m − 1.
    explained : (k,) array
        Each variance as a share of the total.
    mean : (n,) array
        The column means.
    scale : (n,) array or None
        With ``scale=True``, the columns' standard deviations over m − 1; 1 for a constant column.
    singular_values, residuals, relative_error, method, passes
        As in `SVDResult`, for the centred and scaled matrix.
    total_variance : float
        The sum of the variances of its columns.

    Examples
    --------
    >>> import sketchla as sla
    >>> p = sla.pca([[1.0, 1.0], [2.0, 3.0], [3.0, 5.0]], k=1)
    >>> p.variances.round(6), p.mean
    (array([5.]), array([2., 3.]))
    >>> p.inverse_transform(p.transform([[4.0, 7.0]])).round(6)
    array([[4., 7.]])
    """

    components: Any
    variances: Any
    explained: Any
    mean: Any
    scale: Any
    singular_values: Any
    residuals: Any
    total_variance: float
    relative_error: float | None
    method: str
    passes: int
    #: The mean is offsets + shift, without the rounding of `mean`. The offsets are whole numbers.
    _offsets: Array
    _shift: Array
    #: The names of the columns, if they had any.
    _names: list[Any] | None

    def __repr__(self) -> str:
        return (
            f"PCAResult(k={len(self.components)}, explained={float(self.explained.sum()):.3g}, "
            f"method={self.method!r}, passes={self.passes})"
        )

    def transform(self, X: MatrixLike, *, progress: bool = False) -> Any:
        """Return the scores: the coordinates of the centred and scaled rows along the components.

        Sparse input stays sparse, and Dask input gives a Dask array that is not yet computed.
        """
        components = _on_host(self.components)
        matrix = as_operator(X, "X")
        self._require_same_columns(matrix)
        matrix, offsets = _without_large_offsets(matrix)
        shift = self._shift + (self._offsets - offsets)
        scales = None if self.scale is None else 1 / _on_host(self.scale).astype(float)
        dtype = np.promote_types(matrix.dtype, components.dtype)
        vectors = components.conj().T.astype(double(dtype))
        with Job(flag(progress, "progress"), "transform"):
            if not isinstance(matrix, RowsOperator):
                ones = np.ones(len(shift))
                adjusted = Adjusted(matrix, shift, ones if scales is None else scales)
                return adjusted.times(vectors).astype(dtype)
            rows = _as_type(matrix.rows, dtype)
            return _finite(RowsOperator(rows, shift, scales).image(vectors), dtype, "a score")

    def inverse_transform(self, Z: MatrixLike) -> Any:
        """Return the rows that have these scores and lie in the span of the components."""
        components, scores = _on_host(self.components), as_rows(Z, "Z")
        if scores.shape[1] != len(components):
            raise ValueError(
                f"Z has {scores.shape[1]} columns, but there are {len(components)} components; "
                "give one row of scores for each row"
            )
        dtype = np.promote_types(scores.dtype, components.dtype)
        weights = components.astype(double(dtype))
        if self.scale is not None:
            weights *= _on_host(self.scale)
        mean = self._shift + self._offsets
        with Job():
            centred = RowsOperator(scores).image(weights)
            rows = View(partial(_plus, mean), [centred], len(mean), centred.dtype)
            return _finite(rows, dtype, "a restored row")

    def _require_same_columns(self, matrix: Operator) -> None:
        n, names = len(self._shift), _column_names(matrix)
        if matrix.shape[1] != n:
            raise ValueError(
                f"X has {matrix.shape[1]} columns, but the components have {n}; "
                "give the same columns as before, and a single row as a 1×n matrix"
            )
        for given, known in zip(names or [], self._names or [], strict=False):
            if given != known:
                raise ValueError(
                    f"X has the column {given!r} where the components have {known!r}; "
                    "give the same columns in the same order"
                )


def _on_host(array: Any) -> Array:
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array)


def _plus(mean: Array, block: Any) -> Any:
    return block.scaled(block.dtype, shift=-mean)


def _cast(dtype: Any, block: Any) -> Any:
    return block.scaled(dtype)


def _as_type(rows: Rows, dtype: Any) -> Rows:
    """Make real rows complex where the mean is."""
    same_kind = rows.dtype.kind == dtype.kind
    return rows if same_kind else View(partial(_cast, dtype), [rows], rows.shape[1], dtype)


def _finite(rows: Rows, dtype: Any, what: str) -> Any:
    """Deliver a view, refusing NaN unless it is left to Dask."""
    result = deliver_rows(rows, dtype)
    if not hasattr(result, "dask") and not bool((result * 0 == 0).all()):
        raise why_not_finite(what, *rows.leaves())
    return result


def _column_names(matrix: Operator) -> list[Any] | None:
    names = matrix.rows.labels[1].values if isinstance(matrix, RowsOperator) else None
    return None if names is None else list(names)


def _without_large_offsets(matrix: Operator) -> tuple[Operator, Array]:
    if isinstance(matrix, RowsOperator):
        rows, offsets = matrix.rows.without_large_offsets()
        if offsets is not None:
            return RowsOperator(rows), offsets
    return matrix, np.zeros(matrix.shape[1])


def _deviations(columns: Columns) -> Array:
    """Return the standard deviations, or zero for a column that varies only by its rounding."""
    matrix = columns.matrix
    assert columns.means is not None
    deviations = columns.norms / math.sqrt(matrix.shape[0] - 1)
    if isinstance(matrix, RowsOperator):
        rounding = with_exact_integers(matrix.rows).rounding
    else:
        # The mean is a long sum in the user's own arithmetic.
        rounding = np.finfo(matrix.dtype).eps * math.sqrt(matrix.shape[0])
    return np.where(deviations > _CONSTANT_WITHIN * rounding * np.abs(columns.means), deviations, 0)


def standardized(rows: Rows) -> Rows:
    """Return a view of the columns as `pca` sees them with ``scale=True``."""
    if rows.shape[0] < 2:
        raise ValueError(f"{rows.name} has no spread to standardize; give at least 2 rows")
    columns = measure_columns(RowsOperator(rows.without_large_offsets()[0]), centre=True, each=True)
    deviations = _deviations(columns)
    scaled = columns.scaled(1 / np.where(deviations > 0, deviations, np.inf))
    assert isinstance(scaled, RowsOperator)
    return scaled.explicit()


def pca(
    X: MatrixLike,
    k: int | None = None,
    *,
    explained: float | None = None,
    scale: bool = False,
    rtol: float | None = None,
    method: str = "auto",
    rng: Seed = None,
    progress: bool = False,
) -> PCAResult:
    """Find the directions in which the rows of a matrix vary most.

    The columns are centred, and scaled if asked, as they are read: nothing is copied, and sparse
    input stays sparse.

    Parameters
    ----------
    X : (m, n) matrix or LinearOperator
        One row for each observation.
    k : int, optional
        How many components to find.
    explained : float, optional
        Instead of `k`: find the fewest components that explain this share of the variance.
    scale : bool
        Whether to divide each column by its standard deviation, so that its unit does not matter.
    rtol, method, rng, progress
        As for `svd`.

    Returns
    -------
    PCAResult

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> X = 100 + np.random.default_rng(0).normal(size=(5000, 200)) * 0.5 ** np.arange(200)
    >>> p = sla.pca(X, explained=0.99, rng=0)
    >>> p.explained.round(2)
    array([0.75, 0.18, 0.05, 0.01])
    >>> p.transform(X).shape
    (5000, 4)
    """
    exactly_one(k=k, explained=explained)
    matrix, generator = read_matrix(X, "X"), read_rng(rng)
    (m, n), dtype, names = matrix.shape, matrix.dtype, _column_names(matrix)
    if m < 2:
        raise ValueError("X has one row, which has no variance; give at least two")
    left_out = None if explained is None else 1 - fraction(explained, "explained")
    goal = Goal.read(matrix.shape, dtype, k, rtol, left_out)
    methods = partial(plan.methods, name=choice(method, "method", METHODS))
    plan.require_room(matrix, goal.k, long_side=m < n)
    with Job(flag(progress, "progress"), "pca") as job:
        matrix, offsets = _without_large_offsets(matrix)
        columns = measure_columns(matrix, centre=True, each=flag(scale, "scale"))
        deviations = _deviations(columns) if scale else None
        scales = None if deviations is None else np.where(deviations > 0, 1 / deviations, 0)
        problem = columns.problem(scales, wants_long_side=m < n)
        found = decompose(problem, goal, methods, generator, job)
        assert columns.means is not None and problem.total is not None
        values, unit = found.checked.values, problem.factor * math.sqrt(m - 1)

        def delivered(array: Array, kind: Any = real(dtype)) -> Any:  # noqa: B008
            return problem.deliver(array.astype(kind, copy=False))

        return PCAResult(
            components=delivered(right_vectors(problem, found)[0], dtype),
            variances=delivered((values / unit) ** 2),
            explained=delivered(values**2 / (problem.total or 1)),
            mean=delivered(columns.means + offsets, dtype),
            scale=None
            if deviations is None
            else delivered(np.where(deviations > 0, deviations, 1)),
            singular_values=delivered(problem.as_given(values)),
            residuals=delivered(problem.as_given(found.checked.residuals)),
            total_variance=float((np.sqrt(problem.total) / unit) ** 2),
            relative_error=relative_error(problem, found),
            method=found.method,
            passes=job.passes[matrix.name],
            _offsets=offsets,
            _shift=columns.means,
            _names=names,
        )
