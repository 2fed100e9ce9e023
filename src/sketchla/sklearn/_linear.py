"""What the linear estimators share: reading their input, and keeping and applying `coef_`."""

import operator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sketchla._checks import flag, non_negative
from sketchla._stored import Stored
from sketchla._types import FLOAT64, Array, DType, MatrixLike, is_single
from sketchla.design.model import Model, read_model
from sketchla.least_squares.factorization import fit_model
from sketchla.least_squares.problem import read_targets
from sketchla.least_squares.result import LstsqResult
from sketchla.rows import Job, Rows, View, as_rows
from sketchla.rows.patterns import select_columns
from sketchla.rows.summaries import column_peaks, why_not_finite
from sketchla.sklearn._inputs import RandomState, by_position, seed, stored_rows, validated


def target_penalties(alpha: MatrixLike, targets: int) -> Array:
    """Return the ridge for each target."""
    alphas = [non_negative(value, "alpha") for value in np.ravel(alpha).tolist()]
    if len(alphas) not in (1, targets):
        raise ValueError(
            f"alpha has {len(alphas)} values and y has {targets} targets; "
            "give one value, or one for each target"
        )
    return np.broadcast_to(alphas, targets)


def less_offsets(model: Model, offsets: Array | None) -> Rows:
    """Return the user's matrix less these offsets, in place of the model's own."""
    change = (0 if offsets is None else offsets) - (0 if model.offsets is None else model.offsets)
    if not np.any(change):
        return model.a
    build = operator.methodcaller("scaled", FLOAT64, shift=change)
    return View(build, [model.a], model.a.shape[1], FLOAT64)


class LinearModel(Stored, BaseEstimator):  # type: ignore[misc]
    """An estimator whose output is X·coef_ᵀ + intercept_."""

    fit_intercept: bool
    coef_: Array
    intercept_: Any
    #: For integers too large for float64: a point among the rows, and the prediction there.
    _origin: tuple[Array, Any] | None = None

    def _refuse_positive(self, positive: bool) -> None:
        if flag(positive, "positive"):
            raise ValueError(
                "positive=True is not supported, since sketchla solves without constraints; "
                f"use sklearn.linear_model.{type(self).__name__}"
            )

    def _model(
        self, rows: Rows, targets: Rows, weights: MatrixLike, rcond: float | None = None
    ) -> tuple[Model, Rows]:
        """Describe the fit of some targets to the rows of X."""
        if weights is not None:
            weights = np.full(rows.shape[0], weights) if np.isscalar(weights) else weights
            weights = by_position(as_rows(weights, "sample_weight"))
        # As in scikit-learn, X alone sets the precision.
        narrowed = is_single(rows.dtype) and not is_single(targets.dtype)
        if narrowed and np.finfo(np.float32).max < column_peaks(targets).max() < np.inf:
            raise ValueError("y is too large for X's float32; give X as float64")
        model = read_model(rows, weights, 0.0, flag(self.fit_intercept, "fit_intercept"), rcond)
        return model, read_targets(targets, model)

    def _store(
        self, coef: Array, intercept: Array, y: Rows, offsets: Array | None, dtype: DType
    ) -> None:
        """Keep a row of coefficients for each target, and the intercepts for X less its offsets."""
        coef, intercept = coef.astype(dtype), intercept.astype(dtype)
        self.coef_, self.intercept_ = (coef[0], intercept[0]) if y.is_vector else (coef, intercept)
        self._origin = None
        if offsets is not None:
            self._origin = offsets, self.intercept_
            self.intercept_ = self.intercept_ - self.coef_ @ offsets
        if not self.fit_intercept:
            self.intercept_ = 0.0

    def _store_fits(
        self, fits: list[LstsqResult], order: Array, y: Rows, offsets: Array | None, dtype: DType
    ) -> None:
        """Keep the solutions, of which target j's is column order[j] of the fits side by side."""
        coef = np.column_stack([fit.x for fit in fits]).T[order]
        self._store(coef, np.hstack([fit.intercept for fit in fits])[order], y, offsets, dtype)

    def _flatten_one_target(self) -> None:
        """Make a single row of coefficients a vector, as scikit-learn's ridge estimators do."""
        if self.coef_.ndim == 2 and len(self.coef_) == 1:
            self.coef_ = self.coef_[0]

    def _solve(
        self, model: Model, y: Rows, penalties: Array, random_state: RandomState
    ) -> LstsqResult:
        """Fit each target under its penalty, keep the solutions, and return the first fit."""
        ridges, groups = np.unique(penalties, return_inverse=True)
        fits = []
        for group, ridge in enumerate(ridges.tolist()):
            b = select_columns(y, np.flatnonzero(groups == group)) if len(ridges) > 1 else y
            own, rng = model._replace(ridge=ridge, offsets=None), seed(random_state)
            with Job() as job:
                fits.append(fit_model(own, b, "auto", rng, job, model.a.dtype))
        order = np.argsort(np.argsort(groups, kind="stable"))
        self._store_fits(fits, order, y, model.offsets, model.a.dtype)
        return fits[0]

    def _linear(self, X: MatrixLike) -> Any:
        """Return X·coef_ᵀ + intercept_."""
        check_is_fitted(self)
        checked, intercept = validated(self, X, reset=False), self.intercept_
        if self._origin:
            (offsets, intercept), rows = self._origin, stored_rows(X, checked, "X")
            checked = less_offsets(read_model(rows, intercept=True), offsets)
            checked = checked.read(0, rows.shape[0]).data
        with np.errstate(all="ignore"):
            predictions = checked @ self.coef_.T + intercept
        if not np.isfinite(predictions).all():
            raise why_not_finite("the prediction", as_rows(checked, "X"))
        return predictions

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
