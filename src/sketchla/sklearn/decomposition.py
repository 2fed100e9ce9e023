"""`PCA` and `TruncatedSVD`.

They inherit scikit-learn's parameters and the methods that only read the fitted attributes, and
replace all that reads the samples to fit or to transform them.
"""

import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import decomposition
from sklearn.utils.validation import check_is_fitted

from sketchla._stored import Stored
from sketchla._types import Array, MatrixLike, Seed
from sketchla.lowrank.pca import pca
from sketchla.lowrank.prepare import measure_columns
from sketchla.lowrank.svd import svd
from sketchla.operators import RowsOperator
from sketchla.rows import Job, Rows, in_memory
from sketchla.rows.summaries import column_squares, why_not_finite
from sketchla.sklearn._inputs import RandomState, seed, stored_rows, validated

#: `pca` stops at a share that reaches the one asked for, to nine digits; scikit-learn at one that
#: exceeds it. Leaving out this much less of the variance turns the first rule into the second.
_BEYOND_A_TIE = 1e-8
#: To name one of these solvers is to ask for nearly every digit. ARPACK's default is `tol=0`.
_EXACT_RTOL = dict.fromkeys(["full", "covariance_eigh", "arpack"], 1e-12)


def _repeatable_seed(random_state: RandomState) -> Seed:
    """scikit-learn's exact solvers give the same bits on every run, and programs rely on that."""
    return 0 if random_state is None else seed(random_state)


def _scores(rows: Rows, components: Array, mean: Array | None = None) -> Array:
    """Return (rows − mean)·componentsᵀ. Subtracting first keeps a large mean from cancelling."""
    vectors = components.T.astype(np.promote_types(rows.dtype, components.dtype))
    with Job():
        scores = RowsOperator(rows, mean).times(vectors)
        # The squares are quicker to test, but may overflow.
        if not (np.isfinite(column_squares(in_memory(scores))).all() or np.isfinite(scores).all()):
            raise why_not_finite("a score", rows)
    return scores


def _deviations(rows: Rows) -> Array:
    """Return the standard deviation of each column, over the number of rows."""
    with Job():
        return measure_columns(RowsOperator(rows), centre=True).norms / math.sqrt(rows.shape[0])


class _Decomposition(Stored):
    """Both take sparse input whatever the solver is called, and compute on NumPy arrays."""

    def _read(self, X: MatrixLike, **options: Any) -> Rows:
        return stored_rows(X, validated(self, X, **options), "X")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


class PCA(_Decomposition, decomposition.PCA):  # type: ignore[misc]
    """Principal component analysis by `sketchla.pca`, in place of scikit-learn's class.

    Parameters
    ----------
    n_components : int, float, "mle" or None
        A count; or the fewest components that explain more than this share of the variance; or
        Minka's estimate. None keeps min(n_samples, n_features), or, as in scikit-learn, one fewer
        where that would use ARPACK.
    whiten : bool
        Divide each score by its standard deviation.
    svd_solver : {"auto", "randomized", "full", "covariance_eigh", "arpack"}
        It sets only the accuracy: the default of `pca` for the first two, and ``rtol=1e-12`` for
        the others.
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted and ignored: X is never changed, and every fit reaches its accuracy.
    random_state : int, RandomState, Generator or None
        The seed. It changes the result only within that accuracy. None is a fixed seed.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_
        As in scikit-learn, with the same signs.
    noise_variance_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sketchla.sklearn import PCA
    >>> PCA(0.95).fit(load_iris().data).explained_variance_ratio_.round(3)
    array([0.925, 0.053])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.PCA._parameter_constraints,
        "random_state": "no_validation",
    }

    #: What rounding took from `mean_`. It matters where the mean is far larger than the spread.
    _mean_remainder: Array | float = 0.0

    def _goal(self, shape: tuple[int, int], is_sparse: bool) -> dict[str, Any]:
        """Return what to ask of `pca`."""
        wanted, most = self.n_components, min(shape)
        if wanted is None:
            by_arpack = self.svd_solver == "arpack" or (self.svd_solver == "auto" and is_sparse)
            return {"k": max(most - by_arpack, 1)}
        if wanted == "mle":
            if shape[0] < shape[1]:
                raise ValueError(
                    "n_components='mle' is only supported if n_samples >= n_features; "
                    "give a count, or a share of the variance"
                )
            return {"k": most}
        if wanted > most:
            raise ValueError(
                f"n_components={wanted} must be between 0 and min(n_samples, n_features)={most}"
            )
        if 0 < wanted < 1:
            return {"explained": 1 - (1 - float(wanted)) * (1 - _BEYOND_A_TIE)}
        # With no component, one is still found, for the mean and the total variance.
        return {"k": max(wanted, 1)}

    def _fit_samples(self, X: MatrixLike) -> Rows:
        self._validate_params()
        rows, rng = self._read(X, ensure_min_samples=2), _repeatable_seed(self.random_state)
        goal = self._goal(rows.shape, sparse.issparse(X))
        found = pca(rows, **goal, rtol=_EXACT_RTOL.get(self.svd_solver), rng=rng)
        k = 0 if self.n_components == 0 else len(found.components)
        if self.n_components == "mle":
            k = int(decomposition._pca._infer_dimension(found.variances, rows.shape[0]))
        self.n_samples_, self.n_components_, self.mean_ = rows.shape[0], k, found.mean
        self._mean_remainder = (found._offsets - self.mean_.astype(float)) + found._shift
        self.components_ = found.components[:k].copy()
        self.singular_values_ = found.singular_values[:k]
        self.explained_variance_ = found.variances[:k]
        self.explained_variance_ratio_ = found.explained[:k]
        # The total less the kept variances would be mostly rounding where they are nearly all.
        rest = found.total_variance * (found.relative_error or 0) ** 2 + found.variances[k:].sum()
        self.noise_variance_ = rest / (min(rows.shape) - k) if k < min(rows.shape) else 0.0
        return rows

    def _whitened_scores(self, rows: Rows) -> Array:
        rows, offsets = rows.without_large_offsets()
        mean = self.mean_.astype(float) - (0 if offsets is None else offsets)
        scores = _scores(rows, self.components_, mean + self._mean_remainder)
        if self.whiten and self.n_components_:
            deviations = self.singular_values_ / math.sqrt(self.n_samples_ - 1)
            # The scores along a direction without variance are the largest one's rounding.
            rounding = np.finfo(deviations.dtype).eps * (deviations[0] or 1)
            scores /= np.maximum(deviations, rounding)
        return scores

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(6)
        array([[0.6, 0.8]])
        """
        self._fit_samples(X)
        return self

    def transform(self, X: MatrixLike) -> Any:
        """Return the coordinates of the centred samples along the components.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_components_)

        Examples
        --------
        >>> from sketchla.sklearn import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]]).round(6)
        array([[10.]])
        """
        check_is_fitted(self, "components_")
        return self._whitened_scores(self._read(X, reset=False))

    def fit_transform(self, X: MatrixLike, y: object = None) -> Any:
        """Return ``fit(X).transform(X)``, converting X only once.

        Examples
        --------
        >>> from sketchla.sklearn import PCA
        >>> PCA(1, whiten=True).fit_transform([[0, 0], [6, 8]]).round(3).tolist()
        [[-0.707], [0.707]]
        """
        return self._whitened_scores(self._fit_samples(X))


class TruncatedSVD(_Decomposition, decomposition.TruncatedSVD):  # type: ignore[misc]
    """Reduce the features by `sketchla.svd`, without centring, in place of scikit-learn's class.

    Parameters
    ----------
    n_components : int
        At most n_features. With fewer samples than that, there is one component for each.
    algorithm : {"randomized", "arpack"}
        It sets only the accuracy: the default of `svd`, or ``rtol=1e-12``.
    n_iter, n_oversamples, power_iteration_normalizer, tol
        Accepted and ignored: every fit reaches its accuracy.
    random_state : int, RandomState, Generator or None
        The seed. It changes the result only within that accuracy. None is a fixed seed.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_
        As in scikit-learn, with the same signs.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from scipy import sparse
    >>> from sketchla.sklearn import TruncatedSVD
    >>> TruncatedSVD(2).fit(sparse.diags_array([1.0, 3.0, 2.0])).singular_values_.round(6)
    array([3., 2.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **decomposition.TruncatedSVD._parameter_constraints,
        "random_state": "no_validation",
    }

    def fit_transform(self, X: MatrixLike, y: object = None) -> Any:
        """Find the components, and return ``X @ components_.T``. `fit` calls this too.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        array of shape (n_samples, n_components)

        Examples
        --------
        >>> from sketchla.sklearn import TruncatedSVD
        >>> TruncatedSVD(1).fit_transform([[3, 4], [6, 8]]).round(6).tolist()
        [[5.0], [10.0]]
        """
        self._validate_params()
        rows = self._read(X)
        (m, n), rng = rows.shape, _repeatable_seed(self.random_state)
        if self.n_components > n:
            raise ValueError(f"n_components={self.n_components} must be at most n_features={n}")
        k, rtol = min(self.n_components, m), _EXACT_RTOL.get(self.algorithm)
        found = svd(rows, k, rtol=rtol, compute_u=False, rng=rng)
        scores = _scores(rows, found.Vh)
        deviations, whole = _deviations(in_memory(scores)), math.hypot(*_deviations(rows))
        self.components_, self.singular_values_ = found.Vh, found.s
        with np.errstate(over="ignore"):
            self.explained_variance_ = (deviations**2).astype(rows.dtype)
        self.explained_variance_ratio_ = ((deviations / (whole or 1)) ** 2).astype(rows.dtype)
        return scores

    def transform(self, X: MatrixLike) -> Any:
        """Return ``X @ components_.T``.

        Examples
        --------
        >>> from sketchla.sklearn import TruncatedSVD
        >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).transform([[5, 0]]).round(6)
        array([[3.]])
        """
        check_is_fitted(self, "components_")
        return _scores(self._read(X, reset=False), self.components_)
