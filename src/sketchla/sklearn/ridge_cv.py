"""`RidgeCV`."""

from typing import Any, Self

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from sketchla._checks import choice
from sketchla._types import Array, MatrixLike
from sketchla.sklearn._inputs import stored_rows, validated
from sketchla.sklearn._ridge_search import RidgeSearch


class _Echo(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge predictions that have been made already."""

    def predict(self, predictions: Array) -> Array:
        return predictions


class RidgeCV(MultiOutputMixin, RegressorMixin, RidgeSearch):  # type: ignore[misc]
    """Ridge regression that picks `alpha` by `sketchla.ridge_path`, in place of scikit-learn's.

    Parameters
    ----------
    alphas : sequence of float
        The penalties to try, zero or more.
    fit_intercept : bool
    scoring : str or callable, optional
        The default is the negative mean squared error, or R² if `cv` is given.
    cv : int, splitter or iterable of splits, optional
        By default each row is left out in turn. If X is too large for that, as text is, the fit
        warns and uses five folds.
    gcv_mode : {"auto", "svd", "eigen"}, optional
        Accepted and ignored: the scores are accurate for any X.
    store_cv_results : bool
        Keep `cv_results_`. It needs ``cv=None``.
    alpha_per_target : bool
        Pick a penalty for each target. It needs ``cv=None``.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    alpha_, best_score_ : float or array of shape (n_targets,)
    cv_results_ : array of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each row's weighted squared error when held out, or its prediction if `scoring` is given.
    validation_ : str
        "leave-one-out", or for example "5-fold".
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sketchla.sklearn import RidgeCV
    >>> RidgeCV([0, 3, 30], fit_intercept=False).fit([[1], [2], [3], [4]], [2, 1, 4, 3]).alpha_
    3.0
    """

    def __init__(
        self,
        alphas: MatrixLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def _stand_in(self) -> _Echo:
        return _Echo()

    def fit(
        self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None, **params: Any
    ) -> Self:
        """Score every penalty, and keep the fit to all rows under the best.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : number or array of shape (n_samples,), optional
        **params
            Metadata such as `groups`, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import RidgeCV
        >>> RidgeCV([0, 1]).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
        array([2.])
        """
        if self.gcv_mode is not None:
            choice(self.gcv_mode, "gcv_mode", ("auto", "svd", "eigen"))
        checked, values = validated(self, X, y=y, multi_output=True, y_numeric=True)
        rows, targets = stored_rows(X, checked, "X"), stored_rows(y, values, "y")
        model, targets = self._model(rows, targets, sample_weight)
        routed = self._route(sample_weight, model, params)
        self._search((X, values), model, targets, routed, self.alpha_per_target)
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
        >>> from sketchla.sklearn import RidgeCV
        >>> RidgeCV([0, 1]).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6)
        array([7.])
        """
        return self._linear(X)
