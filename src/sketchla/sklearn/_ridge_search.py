"""The choice of `alpha` that `RidgeCV` and `RidgeClassifierCV` share."""

import copy
import inspect
import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from sketchla._checks import flag
from sketchla._types import FLOAT64, Array, MatrixLike
from sketchla.design.model import Model
from sketchla.least_squares.problem import Targets
from sketchla.least_squares.ridge_path import path as paths
from sketchla.least_squares.ridge_path.fits import errors_on, row_weights
from sketchla.least_squares.ridge_path.validation import ScoredPath, fit_paths, score_path
from sketchla.linalg.small import safe_norms
from sketchla.rows import Job, Rows
from sketchla.rows.job import user_settings
from sketchla.sklearn._linear import LinearModel

Params = dict[str, Any]


def _takes_weights(scorer: Any) -> bool:
    metric = getattr(scorer, "_score_func", scorer)
    return "sample_weight" in inspect.signature(metric).parameters


def _of_rows(params: Params, rows: Array, m: int) -> Params:
    """Select rows of those parameters that have an entry for each."""
    return {
        name: _safe_indexing(value, rows) if np.shape(value)[:1] == (m,) else value
        for name, value in params.items()
    }


def _first_best(scores: Array) -> Any:
    """Return the first index of the highest score along the first axis. NaN is the lowest."""
    return np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)


def _held_out_predictions(path: ScoredPath, targets: Targets) -> Array:
    """Return them by ridge, row and target."""
    assert path.held_out.errors is not None
    errors, ignored = path.held_out.errors, path.weights == 0
    if ignored.any():
        # No fit has seen a row of weight zero, so its plain residual is its held-out error.
        errors = errors + errors_on(1.0 * ignored, targets, path.fits.whole(), keep=True).errors
    errors = errors / np.sqrt(path.weights + ignored)[:, None]
    predictions: Array = targets.given.dense(FLOAT64) - paths.by_ridge(errors, targets)
    return predictions


class RidgeSearch(LinearModel, ABC):
    """A linear model that picks its penalty by validation."""

    alphas: MatrixLike
    scoring: Any
    cv: Any
    store_cv_results: bool
    alpha_: Any
    best_score_: Any
    cv_results_: Array

    @abstractmethod
    def _stand_in(self) -> Any:
        """Return an estimator that, given held-out outputs for X, answers with those."""

    def _route(self, weights: MatrixLike, model: Model, params: Params) -> tuple[Params, Params]:
        """Return the arguments of the splitter and of the scorer."""
        own = {"sample_weight": row_weights(model)} if model.weights else {}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params, **({} if weights is None else own))
            return routed.splitter.split, own if self.scoring is None else routed.scorer.score
        if params:
            raise ValueError(
                f"fit got {', '.join(params)}, which needs metadata routing; call "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        return {}, own if self.scoring is None or _takes_weights(
            check_scoring(self, self.scoring)
        ) else {}

    def _search(
        self,
        data: tuple[MatrixLike, MatrixLike],
        model: Model,
        y: Rows,
        routed: tuple[Params, Params],
        per_target: bool,
    ) -> None:
        """Set all fitted attributes. `data` is X as given and y as scorers want it."""
        alphas = paths.read_ridges(self.alphas, "alphas")
        options = {"store_cv_results": self.store_cv_results, "alpha_per_target": per_target}
        for name, value in options.items():
            if flag(value, name) and self.cv is not None:
                raise ValueError(f"cv!=None and {name}=True are incompatible; drop one of them")
        if hasattr(self, "cv_results_"):
            del self.cv_results_
        targets = Targets(y, model, model.a.dtype)
        with Job():
            if self.cv is None:
                self._by_leaving_out(data[1], targets, alphas, routed[1], per_target)
            else:
                X, labels = indexable(*data)
                self._by_splits(X, labels, targets, alphas, *routed)
        self._flatten_one_target()

    def _score(self, estimator: Any, X: MatrixLike, y: MatrixLike, params: Params) -> float:
        with user_settings():
            return float(check_scoring(self, self.scoring)(estimator, X, y, **params))

    def _by_leaving_out(
        self, y: Array, targets: Targets, alphas: Array, params: Params, per_target: bool
    ) -> None:
        (ridges, places), (m, k) = np.unique(alphas, return_inverse=True), targets.given.shape
        per_target, plain = per_target and k > 1, self.scoring is None
        path = score_path(targets, ridges, None, 0, keep=self.store_cv_results or not plain)
        self.validation_ = paths.validation_name(path)
        if path.folds is not None:
            warnings.warn(
                f"X is too large to leave out each row, so alpha is chosen by {self.validation_} "
                "validation; pass cv= to choose the folds",
                stacklevel=4,
            )
        if plain:
            roots = paths.by_ridge(path.held_out.norms, targets)[places] / m**0.5
            roots = roots if per_target else safe_norms(roots.T) / k**0.5
            scores, best = -(roots**2), roots.argmin(axis=0)
            errors = path.held_out.errors
            results = None if errors is None else paths.by_ridge(errors, targets)[places] ** 2
        else:
            results, stand_in = _held_out_predictions(path, targets)[places], self._stand_in()
            scores = np.array(
                [
                    [self._score(stand_in, each[:, j], y[:, j], params) for j in range(k)]
                    if per_target
                    else self._score(stand_in, each[:, 0] if k == 1 else each, y, params)
                    for each in results
                ]
            )
            best = _first_best(scores)
        each, dtype = np.arange(k), targets.dtype
        self.alpha_ = alphas[best] if per_target else float(alphas[best])
        self.best_score_ = scores[best, each] if per_target else float(scores[best])
        fits = path.fits.chosen(np.broadcast_to(places[best], k))
        (x,), (intercept,) = paths.coefficients(fits, targets)
        self._store(x.T, intercept, targets.given, targets.model.offsets, dtype)
        if self.store_cv_results and results is not None:
            results = np.moveaxis(results, 0, -1).astype(dtype, order="C")
            self.cv_results_ = results[:, 0] if targets.given.is_vector else results

    def _by_splits(
        self, X: MatrixLike, y: Array, targets: Targets, alphas: Array, *params: Params
    ) -> None:
        (ridges, places), model = np.unique(alphas, return_inverse=True), targets.model
        splitter, weights = check_cv(self.cv, y, classifier=is_classifier(self)), row_weights(model)
        every = np.arange(len(weights))
        splits = [(every[train], every[test]) for train, test in splitter.split(X, y, **params[0])]
        if not splits:
            raise ValueError("cv has no splits; give a count, a splitter or a list of splits")
        trainings = (weights * np.bincount(train, minlength=len(every)) for train, _ in splits)
        fitted, scores = copy.copy(self), np.zeros(len(ridges))
        for (_, test), fits in zip(
            splits, fit_paths(targets, ridges, trainings, len(splits)), strict=True
        ):
            held_out = _safe_indexing(X, test), y[test], _of_rows(params[1], test, len(every))
            for index, (x, intercept) in enumerate(
                zip(*paths.coefficients(fits, targets), strict=True)
            ):
                fitted._store(x.T, intercept, targets.given, model.offsets, targets.dtype)
                fitted._flatten_one_target()
                scores[index] += self._score(fitted, *held_out) / len(splits)
        best = _first_best(scores[places])
        self.alpha_, self.best_score_ = float(alphas[best]), float(scores[places[best]])
        self.validation_ = f"{len(splits)}-fold"
        self._solve(model, targets.given, np.full(targets.given.shape[1], self.alpha_), 0)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how `fit` passes metadata on to the scorer and the splitter.

        Examples
        --------
        >>> from sketchla.sklearn import RidgeCV
        >>> type(RidgeCV().get_metadata_routing()).__name__
        'MetadataRouter'
        """
        scorer = None if self.scoring is None else check_scoring(self, self.scoring)
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(scorer=scorer, method_mapping=MethodMapping().add(caller="fit", callee="score"))
        splits = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=self.cv, method_mapping=splits)
