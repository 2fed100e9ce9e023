"""`RidgeClassifier` and `RidgeClassifierCV`: ridge regression on labels coded as ±1."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import column_or_1d

from sketchla._types import Array, MatrixLike
from sketchla.design.model import Model
from sketchla.least_squares.ridge_path.fits import row_weights
from sketchla.rows import Rows, as_rows
from sketchla.sklearn._inputs import RandomState, stored_rows, validated
from sketchla.sklearn._linear import LinearModel, target_penalties
from sketchla.sklearn._ridge_search import RidgeSearch


class _Decides(ClassifierMixin):  # type: ignore[misc]
    """Turns the output of `decision_function` into labels."""

    classes_: Array
    _multilabel = False

    def predict(self, X: MatrixLike) -> Any:
        """Return the class with the highest decision, or for multilabel y all those above zero.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_classes)

        Examples
        --------
        >>> from sketchla.sklearn import RidgeClassifier
        >>> RidgeClassifier().fit([[0], [1]], ["no", "yes"]).predict([[2]]).tolist()
        ['yes']
        """
        decisions = self.decision_function(X)
        if self._multilabel:
            return (decisions > 0).astype(np.int64)
        chosen = (
            (decisions > 0).astype(np.intp) if decisions.ndim == 1 else decisions.argmax(axis=1)
        )
        return self.classes_[chosen]


class _Echo(_Decides, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer judge decisions that have been made already."""

    def decision_function(self, decisions: Array) -> Array:
        return decisions


class _OnCodedLabels(_Decides, LinearModel):
    """What the two classifiers share."""

    class_weight: Any

    def _read(self, X: MatrixLike, y: MatrixLike, weights: MatrixLike) -> tuple[Model, Rows, Array]:
        """Return the model, the coded labels, and the labels themselves."""
        checked, labels = validated(self, X, y=y, multi_output=True)
        labels = labels.toarray() if sparse.issparse(labels) else labels
        coder, rows = LabelBinarizer(neg_label=-1), stored_rows(X, checked, "X")
        coded = as_rows(coder.fit_transform(labels).astype(rows.dtype), "y")
        self.classes_, self._multilabel = coder.classes_, coder.y_type_.startswith("multilabel")
        labels = labels if self._multilabel else column_or_1d(labels, warn=True)
        model, coded = self._model(rows, coded, weights)
        if self.class_weight:
            weights = row_weights(model) * compute_sample_weight(self.class_weight, labels)
            model, coded = self._model(rows, coded, weights)
        return model, coded, labels

    def decision_function(self, X: MatrixLike) -> Any:
        """Return ``X @ coef_.T + intercept_``. Of two classes, a positive value means the second.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_classes)

        Examples
        --------
        >>> from sketchla.sklearn import RidgeClassifier
        >>> RidgeClassifier(0).fit([[0], [1]], [0, 1]).decision_function([[2]]).round(6)
        array([3.])
        """
        return self._linear(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class RidgeClassifier(_OnCodedLabels):
    """A ridge regression for each class by `sketchla.lstsq`, in place of scikit-learn's class.

    Parameters
    ----------
    alpha, fit_intercept, copy_X, max_iter, tol, solver, positive, random_state
        As in `Ridge`.
    class_weight : dict or "balanced", optional
        A weight for each class, which multiplies the sample weights.

    Attributes
    ----------
    coef_ : array of shape (n_features,) for two classes, or (n_classes, n_features)
    intercept_ : float or array of shape (1,) or (n_classes,)
    classes_ : array of shape (n_classes,)
    solver_, n_iter_, n_features_in_, feature_names_in_
        As in `Ridge`.

    Examples
    --------
    >>> from sketchla.sklearn import RidgeClassifier
    >>> RidgeClassifier().fit([[0, 0], [0, 1], [1, 0]], [7, 8, 9]).predict([[0, 2]])
    array([8])
    """

    def __init__(
        self,
        alpha: MatrixLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.class_weight = class_weight
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> Self:
        """Fit the model to full accuracy.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : labels of shape (n_samples,), or indicators of shape (n_samples, n_classes)
        sample_weight : number or array of shape (n_samples,), optional

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import RidgeClassifier
        >>> RidgeClassifier(0).fit([[0], [1]], [0, 1]).coef_.round(6)
        array([2.])
        """
        self._refuse_positive(self.positive)
        model, coded, _ = self._read(X, y, sample_weight)
        penalties = target_penalties(self.alpha, coded.shape[1])
        fit = self._solve(model, coded, penalties, self.random_state)
        self.solver_, self.n_iter_ = fit.method, np.full(coded.shape[1], len(fit.history))
        self._flatten_one_target()
        return self


class RidgeClassifierCV(_OnCodedLabels, RidgeSearch):
    """A `RidgeClassifier` that picks `alpha` by `sketchla.ridge_path`, in place of scikit-learn's.

    Parameters
    ----------
    alphas, fit_intercept, cv, store_cv_results
        As in `RidgeCV`.
    scoring : str or callable, optional
        The default is the negative mean squared error of the codes, or accuracy if `cv` is given.
    class_weight : dict or "balanced", optional
        A weight for each class, which multiplies the sample weights.

    Attributes
    ----------
    coef_, intercept_, classes_
        As in `RidgeClassifier`.
    alpha_, best_score_, cv_results_, validation_, n_features_in_, feature_names_in_
        As in `RidgeCV`.

    Examples
    --------
    >>> from sketchla.sklearn import RidgeClassifierCV
    >>> RidgeClassifierCV().fit([[0], [1], [3], [4]], [0, 0, 1, 1]).predict([[0.5], [5]])
    array([0, 1])
    """

    def __init__(
        self,
        alphas: MatrixLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.class_weight = class_weight
        self.store_cv_results = store_cv_results

    def _stand_in(self) -> _Echo:
        echo = _Echo()
        echo.classes_, echo._multilabel = self.classes_, self._multilabel
        return echo

    def fit(
        self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None, **params: Any
    ) -> Self:
        """Score every penalty, and keep the fit to all rows under the best.

        Parameters
        ----------
        X, y, sample_weight
            As in `RidgeClassifier.fit`.
        **params
            Metadata such as `groups`, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import RidgeClassifierCV
        >>> RidgeClassifierCV(cv=2).fit([[0], [1], [3], [4]], [0, 0, 1, 1]).best_score_
        1.0
        """
        model, coded, labels = self._read(X, y, sample_weight)
        self._search((X, labels), model, coded, self._route(sample_weight, model, params), False)
        return self
