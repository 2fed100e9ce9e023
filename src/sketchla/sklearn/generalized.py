"""`LogisticRegression` and `PoissonRegressor`."""

import math
import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from sketchla._checks import non_negative, overflow
from sketchla._types import Array, MatrixLike
from sketchla.design.model import Model
from sketchla.generalized.families import Family, Logistic, Multinomial, Poisson
from sketchla.generalized.fit import fit_glm
from sketchla.generalized.separation import Separation
from sketchla.least_squares.ridge_path.fits import row_weights
from sketchla.rows import Job, Rows, as_rows
from sketchla.sklearn._inputs import RandomState, seed, stored_rows, validated
from sketchla.sklearn._linear import LinearModel

# Checking the classes spares a sort of all labels. Given more, it would warn that few repeat.
_FEW_CLASSES = 20


class _Generalized(LinearModel):
    """What the two estimators share."""

    random_state: RandomState

    def _fit(self, model: Model, family: Family, y: Rows, penalty: str) -> int:
        """Keep the estimate, and return its steps. `penalty` says how to ask for a ridge."""
        # Every seed gives the same estimate but for rounding, and a fixed one gives the same bits.
        rng = 0 if self.random_state is None else seed(self.random_state)
        try:
            with Job():
                estimate = fit_glm(model, family, y, None, rng)
        except Separation as error:
            known = getattr(self, "feature_names_in_", None)
            names = error.names if known is None else list(map(repr, known[error.columns]))
            raise replace(error, names=names, penalty=penalty) from None
        x, intercept = estimate.coefficients()
        with np.errstate(over="ignore"):
            self._store(x.T, intercept, y, model.offsets, model.a.dtype)
        if not np.isfinite(self.coef_).all():
            raise overflow("the estimate")
        return estimate.steps


class LogisticRegression(ClassifierMixin, _Generalized):  # type: ignore[misc]
    """Binary or multinomial logistic regression, in place of scikit-learn's class.

    It minimises C·(the weighted log loss) + ‖coef‖²/2, to full accuracy.

    Parameters
    ----------
    penalty : {"l2", None, "deprecated"}
        None is the same as ``C=np.inf``. An L1 penalty is refused.
    C : float
        The inverse of the penalty. Without one, classes that can be separated raise an error.
    l1_ratio : float
        Must be zero.
    fit_intercept : bool
        The intercept is never penalised.
    class_weight : dict, "balanced" or None
    random_state : int, RandomState, Generator or None
        The seed of the sample that the first steps use. It affects only rounding.
    dual, tol, intercept_scaling, solver, max_iter, verbose, warm_start, n_jobs
        Accepted and ignored.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (1, n_features) for two classes, or (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,)
    n_iter_ : array of shape (1,)
        The Newton steps.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sketchla.sklearn import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [4]]).tolist(), model.predict_proba([[1.5]]).round(6)
    (['no', 'yes'], array([[0.5, 0.5]]))
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: RandomState = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _ridge(self) -> float:
        if self.penalty not in ("deprecated", "l1", "l2", "elasticnet", None):
            raise ValueError(f"penalty must be 'l2' or None, not {self.penalty!r}")
        if not (isinstance(self.C, numbers.Real) and float(self.C) > 0):
            raise ValueError(f"C must be a positive number, not {self.C!r}")
        if self.penalty is None or math.inf == self.C:
            return 0.0
        if self.penalty == "l1" or (self.l1_ratio and self.penalty != "l2"):
            raise ValueError(
                "an L1 penalty is not supported, since Newton's method needs a smooth objective; "
                "leave out penalty and l1_ratio, or use sklearn.linear_model.LogisticRegression"
            )
        return 1 / float(self.C)

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : number or array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        ridge, (checked, labels) = self._ridge(), validated(self, X, y=y)
        classes = np.unique(labels)
        check_classification_targets(classes if len(classes) <= _FEW_CLASSES else labels)
        codes = np.searchsorted(classes, labels)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}; give at least two classes")
        rows, coded = stored_rows(X, checked, "X"), as_rows(codes[:, None] * 1.0, "y")
        model = self._model(rows, coded, sample_weight)[0]
        if self.class_weight is not None:
            weights = row_weights(model)
            by_class = compute_class_weight(
                self.class_weight, classes=classes, y=labels, sample_weight=weights
            )
            # A class without weight gets an infinite "balanced" one.
            model = self._model(rows, coded, weights * np.nan_to_num(by_class)[codes])[0]
        family = Logistic() if len(classes) == 2 else Multinomial(len(classes))
        self.n_iter_ = np.array(
            [self._fit(model._replace(ridge=ridge), family, coded, "a finite C")]
        )
        self.classes_ = classes
        if not self.fit_intercept:
            self.intercept_ = np.zeros(family.width, self.coef_.dtype)
        return self

    def decision_function(self, X: MatrixLike) -> Any:
        """Return ``X @ coef_.T + intercept_``; for two classes, the log odds of the second."""
        scores = self._linear(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _scores_by_class(self, X: MatrixLike) -> Array:
        scores = self._linear(X)
        return np.hstack([np.zeros_like(scores), scores][scores.shape[1] > 1 :])

    def predict(self, X: MatrixLike) -> Any:
        """Return the likeliest class of each row."""
        chosen = self._scores_by_class(X).argmax(axis=1)
        return self.classes_[chosen]

    def predict_proba(self, X: MatrixLike) -> Any:
        """Return each row's probabilities, in the order of `classes_`."""
        return softmax(self._scores_by_class(X), axis=1)

    def predict_log_proba(self, X: MatrixLike) -> Any:
        """Return their logarithms, which stay finite where a probability underflows."""
        return log_softmax(self._scores_by_class(X), axis=1)


class PoissonRegressor(RegressorMixin, _Generalized):  # type: ignore[misc]
    """Poisson regression with a logarithmic link, in place of scikit-learn's class.

    It minimises half of the weighted mean deviance plus alpha·‖coef‖²/2, to full accuracy.

    Parameters
    ----------
    alpha : float
        The penalty, zero or more.
    fit_intercept : bool
    random_state : int, RandomState, Generator or None
        The seed of the sample that the first steps use. It affects only rounding.
    solver, max_iter, tol, warm_start, verbose
        Accepted and ignored.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : float
    n_iter_ : int
        The Newton steps.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sketchla.sklearn import PoissonRegressor
    >>> PoissonRegressor(alpha=0).fit([[0], [1]], [2, 6]).predict([[2]]).round(6)
    array([18.])
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: RandomState = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,), not negative
        sample_weight : number or array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        alpha, checked = non_negative(self.alpha, "alpha"), validated(self, X, y=y, y_numeric=True)
        model, y = self._model(
            stored_rows(X, checked[0], "X"), as_rows(checked[1], "y"), sample_weight
        )
        ridge = alpha * float(row_weights(model).sum())
        self.n_iter_ = self._fit(model._replace(ridge=ridge), Poisson(), y, "a positive alpha")
        return self

    def predict(self, X: MatrixLike) -> Any:
        """Return the mean of each row, ``exp(X @ coef_ + intercept_)``."""
        return np.exp(self._linear(X))

    def score(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> float:
        """Return D², the share of the Poisson deviance about the mean that the model explains."""
        return float(d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
