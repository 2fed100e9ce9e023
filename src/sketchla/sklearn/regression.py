"""`LinearRegression` and `Ridge`."""

import copy
import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin

from sketchla._checks import non_negative
from sketchla._types import Array, MatrixLike
from sketchla.design.model import Model
from sketchla.least_squares.result import LstsqResult
from sketchla.rows import Rows
from sketchla.sklearn._inputs import RandomState, stored_rows, validated
from sketchla.sklearn._linear import LinearModel, less_offsets, target_penalties
from sketchla.streaming.lstsq import StreamingLstsq


class _LeastSquares(MultiOutputMixin, RegressorMixin, LinearModel, ABC):  # type: ignore[misc]
    """What the two regressors share. They differ in their penalties and their attributes."""

    positive: bool
    random_state: RandomState
    _stream: StreamingLstsq | None = None

    @abstractmethod
    def _penalties(self, targets: int) -> Array:
        """Return the ridge for each target."""

    @abstractmethod
    def _describe(self, fit: LstsqResult) -> None:
        """Set the attributes that only this estimator has."""

    def _rcond(self, X: MatrixLike) -> float | None:
        """Return the rank cutoff, or None for the default."""
        return None

    def _read(
        self, X: MatrixLike, y: MatrixLike, weights: MatrixLike, *, reset: bool
    ) -> tuple[Model, Rows]:
        self._refuse_positive(self.positive)
        checked = validated(self, X, y=y, reset=reset, multi_output=True, y_numeric=True)
        rows, targets = stored_rows(X, checked[0], "X"), stored_rows(y, checked[1], "y")
        return self._model(rows, targets, weights, self._rcond(checked[0]))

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
        model, y = self._read(X, y, sample_weight, reset=True)
        self._describe(self._solve(model, y, self._penalties(y.shape[1]), self.random_state))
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
        model, y = self._read(X, y, sample_weight, reset=not fitted)
        penalties = self._penalties(y.shape[1])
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
        offsets, dtype = model.offsets, model.a.dtype
        if self._stream is not None:
            offsets = self._origin[0] if self._origin else None
            dtype = np.promote_types(dtype, self.coef_.dtype)
        stream.update(less_offsets(model, offsets), y, model.weights)
        # The ridge enters only the final solve, so one stream serves every penalty.
        ridges, groups = np.unique(penalties, return_inverse=True)
        fits = [_with_options(stream, ridge, model.rcond).result() for ridge in ridges.tolist()]
        self._store_fits(fits, groups * len(groups) + np.arange(len(groups)), y, offsets, dtype)
        self._describe(fits[0])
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
        return self._linear(X)


def _with_options(stream: StreamingLstsq, ridge: float, rcond: float | None) -> StreamingLstsq:
    twin = copy.copy(stream)
    twin.ridge, twin.rcond = ridge, rcond
    return twin


class LinearRegression(_LeastSquares):
    """Ordinary least squares by `sketchla.lstsq`, in place of scikit-learn's class.

    Parameters
    ----------
    fit_intercept : bool
    tol : float, optional
        For dense X, the `rcond` of `lstsq`: singular values of the centred, unit-norm columns below
        this share of the largest count as zero. By default, only those at the level of rounding do.
        For sparse X it is ignored, since every fit reaches full accuracy.
    copy_X, n_jobs
        Accepted and ignored: X is never changed, and `threadpoolctl` limits the threads.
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
        tol: float | None = None,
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

    def _rcond(self, X: MatrixLike) -> float | None:
        if self.tol is not None and non_negative(self.tol, "tol") >= 1:
            raise ValueError(f"tol must be below 1, not {self.tol}")
        return None if sparse.issparse(X) else self.tol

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
        return target_penalties(self.alpha, targets)

    def _describe(self, fit: LstsqResult) -> None:
        self.solver_ = fit.method
        self.n_iter_ = np.full(len(np.atleast_2d(self.coef_)), len(fit.history))
        self._flatten_one_target()
