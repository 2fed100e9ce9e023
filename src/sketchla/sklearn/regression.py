"""`LinearRegression` and `Ridge`."""

import copy
import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from sketchla._checks import flag, non_negative
from sketchla._stored import Stored
from sketchla._types import Array, MatrixLike
from sketchla.least_squares.factorization import lstsq
from sketchla.least_squares.result import LstsqResult
from sketchla.rows import Rows, as_rows
from sketchla.rows.summaries import why_not_finite
from sketchla.sklearn._inputs import RandomState, seed, validated
from sketchla.streaming.lstsq import StreamingLstsq


class _LeastSquares(Stored, MultiOutputMixin, RegressorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """What the two regressors share. They differ in their penalties and their attributes."""

    fit_intercept: bool
    positive: bool
    random_state: RandomState
    coef_: Array
    intercept_: Any
    _stream: StreamingLstsq | None = None

    @abstractmethod
    def _penalties(self, targets: int) -> Array:
        """Return the ridge for each target."""

    @abstractmethod
    def _describe(self, fit: LstsqResult) -> None:
        """Set the attributes that only this estimator has."""

    def _read(
        self, X: MatrixLike, y: MatrixLike, weights: MatrixLike, *, reset: bool
    ) -> tuple[Rows, Array, Rows | None]:
        flag(self.fit_intercept, "fit_intercept")
        if flag(self.positive, "positive"):
            raise ValueError(
                "positive=True is not supported, since sketchla solves without constraints; "
                f"use sklearn.linear_model.{type(self).__name__}"
            )
        X, y = validated(self, X, y=y, reset=reset, multi_output=True, y_numeric=True)
        rows = as_rows(X, "X")
        if weights is not None:
            weights = np.full(rows.shape[0], weights) if np.isscalar(weights) else weights
            weights = as_rows(weights, "sample_weight")
        # As in scikit-learn, X alone sets the precision.
        try:
            with np.errstate(over="raise"):
                return rows, y.astype(rows.dtype, copy=False), weights
        except FloatingPointError:
            raise ValueError("y is too large for X's float32; give X as float64") from None

    def _store(self, fits: list[LstsqResult], order: Array, y: Array) -> None:
        """Keep the solutions, of which target j's is column order[j] of the fits side by side."""
        coef = np.column_stack([fit.x for fit in fits]).T[order]
        intercept = np.hstack([fit.intercept for fit in fits])[order].astype(coef.dtype)
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if y.ndim == 1 else (coef, intercept)
        if not self.fit_intercept:
            self.intercept_ = 0.0
        self._describe(fits[0])

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> Self:
        """Fit the model to full accuracy, forgetting any earlier rows.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : number or array of shape (n_samples,), optional

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import LinearRegression
        >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
        array([2.])
        """
        rows, y, weights = self._read(X, y, sample_weight, reset=True)
        targets = y.reshape(y.shape[0], -1)
        ridges, groups = np.unique(self._penalties(targets.shape[1]), return_inverse=True)
        fits = [
            lstsq(
                rows,
                targets[:, groups == group] if len(ridges) > 1 else targets,
                weights=weights,
                ridge=ridge,
                intercept=self.fit_intercept,
                rng=seed(self.random_state),
            )
            for group, ridge in enumerate(ridges)
        ]
        self._store(fits, np.argsort(np.argsort(groups, kind="stable")), y)
        self._stream = None
        return self

    def partial_fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> Self:
        """Add a batch of rows, and fit all the batches so far as `fit` would.

        Memory does not grow with the batches. `fit` keeps nothing that could be added to, so the
        first call after it warns and starts again from this batch.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import LinearRegression
        >>> model = LinearRegression().partial_fit([[0]], [1]).partial_fit([[2]], [5])
        >>> model.predict([[1]]).round(6)
        array([3.])
        """
        fitted = self.__sklearn_is_fitted__()
        rows, y, weights = self._read(X, y, sample_weight, reset=not fitted)
        penalties = self._penalties(y.shape[1] if y.ndim == 2 else 1)
        if fitted and self._stream is None:
            warnings.warn(
                "partial_fit cannot add to what fit has learned, so it starts again from this "
                "batch; to keep all the rows, give every batch to partial_fit",
                stacklevel=2,
            )
        stream = self._stream or StreamingLstsq(intercept=self.fit_intercept)
        if stream.intercept != self.fit_intercept:
            raise ValueError(
                "fit_intercept has changed since the first batch; restore it, or start again "
                "with a clone"
            )
        stream.update(rows, y, weights)
        # The ridge enters only the final solve, so one stream serves every penalty.
        ridges, groups = np.unique(penalties, return_inverse=True)
        fits = [_with_ridge(stream, ridge).result() for ridge in ridges]
        self._store(fits, groups * len(groups) + np.arange(len(groups)), y)
        self._stream = stream
        return self

    def predict(self, X: MatrixLike) -> Any:
        """Return ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_targets)

        Examples
        --------
        >>> from sketchla.sklearn import LinearRegression
        >>> LinearRegression().fit([[0], [1]], [1, 3]).predict([[2]]).round(6)
        array([5.])
        """
        check_is_fitted(self)
        X = validated(self, X, reset=False)
        with np.errstate(all="ignore"):
            predictions = X @ self.coef_.T + self.intercept_
        if not np.isfinite(predictions).all():
            raise why_not_finite("the prediction", as_rows(X, "X"))
        return predictions

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _with_ridge(stream: StreamingLstsq, ridge: float) -> StreamingLstsq:
    twin = copy.copy(stream)
    twin.ridge = float(ridge)
    return twin


class LinearRegression(_LeastSquares):
    """Ordinary least squares by `sketchla.lstsq`, in place of scikit-learn's class.

    Parameters
    ----------
    fit_intercept : bool
    copy_X, tol, n_jobs
        Accepted and ignored: X is never changed, every fit reaches full accuracy, and
        `threadpoolctl` limits the threads.
    positive : bool
        Must be False.
    random_state : int, RandomState, Generator or None
        The seed of the sketch, if one is used. It affects only rounding.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
        Of all the optimal coefficients, those of least norm.
    intercept_ : float or array of shape (n_targets,)
    rank_ : int or None
        The rank of X, after centring if there is an intercept. The iterative route may give None.
    n_features_in_, feature_names_in_
        As in scikit-learn. There is no `singular_`, since no SVD of X is computed.

    Examples
    --------
    >>> from sketchla.sklearn import LinearRegression
    >>> model = LinearRegression().fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5])
    >>> model.coef_.round(6), model.rank_
    (array([1., 1.]), 1)
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state

    def _penalties(self, targets: int) -> Array:
        return np.zeros(targets)

    def _describe(self, fit: LstsqResult) -> None:
        # The library counts the intercept as a column, and scikit-learn does not.
        self.rank_ = None if fit.rank is None else fit.rank - int(self.fit_intercept)


class Ridge(_LeastSquares):
    """Least squares plus alpha·‖coef‖² by `sketchla.lstsq`, in place of scikit-learn's class.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The penalty, zero or more. Each distinct value costs a solve.
    fit_intercept : bool
    copy_X, max_iter, tol, solver
        Accepted and ignored: X is never changed, and every fit reaches full accuracy by the route
        that `lstsq` chooses.
    positive : bool
        Must be False.
    random_state : int, RandomState, Generator or None
        The seed of the sketch, if one is used. It affects only rounding.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
        As in scikit-learn, a y of one column counts as a vector here.
    intercept_ : float or array of shape (n_targets,)
    solver_ : str
        The route that `lstsq` took, for the smallest alpha.
    n_iter_ : array of shape (n_targets,)
        The rounds of refinement in that solve, counting the starting solution as one.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sketchla.sklearn import Ridge
    >>> Ridge(alpha=[0, 2]).fit([[0], [1], [2]], [[0, 0], [1, 1], [2, 2]]).coef_.round(6)
    array([[1. ],
           [0.5]])
    """

    def __init__(
        self,
        alpha: MatrixLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _penalties(self, targets: int) -> Array:
        alphas = [non_negative(value, "alpha") for value in np.ravel(self.alpha).tolist()]
        if len(alphas) not in (1, targets):
            raise ValueError(
                f"alpha has {len(alphas)} values and y has {targets} targets; "
                "give one value, or one for each target"
            )
        return np.broadcast_to(alphas, targets)

    def _describe(self, fit: LstsqResult) -> None:
        self.solver_ = fit.method
        self.n_iter_ = np.full(len(np.atleast_2d(self.coef_)), len(fit.history))
        if self.coef_.ndim == 2 and len(self.coef_) == 1:
            self.coef_ = self.coef_[0]
