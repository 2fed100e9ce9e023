"""`RidgeCV` and the ridge classifiers, against scikit-learn's."""

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes, load_wine
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GroupKFold, LeaveOneOut, TimeSeriesSplit, cross_val_predict
from sklearn.utils import estimator_checks

from sketchla.least_squares.ridge_path import validation
from sketchla.sklearn import RidgeClassifier, RidgeClassifierCV, RidgeCV

KINDS = [RidgeCV, RidgeClassifier, RidgeClassifierCV]
ALPHAS = [1.0, 1e-3, 30.0, 0.05]
X, Y = (part[:120] for part in load_diabetes(return_X_y=True))
TARGETS = np.column_stack([Y, np.cos(np.arange(120)), X[:, 0]])
WINE, GRAPES = (part[::2] for part in load_wine(return_X_y=True))
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, 120)


def assert_same(kind, options, X, y, weights=None, rtol=1e-8, **params):
    peer = getattr(linear_model, kind.__name__)(**options)
    peer.fit(X.toarray() if sparse.issparse(X) else X, y, weights, **params)
    model = kind(**options).fit(X, y, weights, **params)
    for name in "coef_", "intercept_", "alpha_", "best_score_", "cv_results_":
        assert hasattr(model, name) == hasattr(peer, name)
        if hasattr(peer, name):
            ours, theirs = getattr(model, name), getattr(peer, name)
            assert np.shape(ours) == np.shape(theirs)
            np.testing.assert_allclose(
                ours, theirs, rtol, rtol * np.abs(theirs).max(), err_msg=name
            )
    if kind is RidgeCV:
        np.testing.assert_allclose(model.predict(X), peer.predict(X), rtol, rtol)
    else:
        np.testing.assert_array_equal(model.predict(X), peer.predict(X), strict=True)
    return model


@estimator_checks.parametrize_with_checks([kind() for kind in KINDS])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_and_feature_names(kind):
    assert kind().get_params() == getattr(linear_model, kind.__name__)().get_params()
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("y", [Y, Y[:, None], TARGETS], ids=["vector", "column", "targets"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {"store_cv_results": True},
        {"fit_intercept": False},
        {"alpha_per_target": True},
        {"scoring": "neg_mean_absolute_error", "store_cv_results": True},
        {"scoring": "r2", "alpha_per_target": True},
        {"cv": 2},
        {"cv": TimeSeriesSplit(2), "scoring": "neg_mean_squared_error"},
    ],
    ids=str,
)
def test_ridge_cv_equals_the_peer(y, weights, options):
    if y.ndim == 1 and options.get("scoring") == "r2":
        options = {"scoring": "r2"}  # The peer cannot index a vector by target.
    if y.shape[1:] == (1,) and options.get("alpha_per_target"):
        options = {**options, "alpha_per_target": False}  # There its score is an array.
    model = assert_same(RidgeCV, {"alphas": ALPHAS, **options}, X, y, weights)
    assert model.validation_ == ("2-fold" if "cv" in options else "leave-one-out")


@pytest.mark.parametrize("per_target", [False, True])
def test_a_wide_search_fits_the_chosen_alphas(per_target):
    rng = np.random.default_rng(0)
    wide = rng.standard_normal((30, 3)) @ rng.standard_normal((3, 80)) + rng.random((30, 80))
    y = wide[:, :5] + rng.standard_normal((30, 5)) * [30, 0, 1, 30, 0]
    options = {"alphas": np.logspace(5, -1, 7), "alpha_per_target": per_target}
    model = assert_same(RidgeCV, options, wide, y, WEIGHTS[:30])
    assert (np.unique(model.alpha_).size > 2) == per_target


@pytest.mark.parametrize("labels", ["two", "words", "multilabel"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (RidgeClassifier, {"alpha": 3.0}),
        (RidgeClassifier, {"class_weight": "balanced", "fit_intercept": False}),
        (RidgeClassifierCV, {"alphas": ALPHAS, "store_cv_results": True}),
        (RidgeClassifierCV, {"alphas": ALPHAS, "class_weight": "balanced", "cv": 3}),
    ],
)
def test_classifiers_equal_the_peer(labels, kind, options):
    several = np.column_stack([GRAPES > 0, WINE[:, 0] > 13, WINE[:, 1] > 2]).astype(int)
    y = {"two": GRAPES == 1, "words": np.array(list("zax"))[GRAPES], "multilabel": several}[labels]
    assert_same(kind, options, sparse.csr_array(WINE), y, WEIGHTS[: len(y)], 1e-6)


@pytest.mark.parametrize("y", [GRAPES[::3] == 1, GRAPES[::3] + 5])
def test_a_scorer_judges_the_held_out_labels(y):
    model = RidgeClassifierCV([1e4], scoring="accuracy").fit(WINE[::3], y)
    predicted = cross_val_predict(RidgeClassifier(1e4), WINE[::3], y, cv=LeaveOneOut())
    assert model.best_score_ == accuracy_score(y, predicted) < 1


def test_rows_of_weight_zero_have_predictions():
    weights = WEIGHTS * (np.arange(120) > 9)
    model = RidgeCV([1.0], scoring="r2", store_cv_results=True).fit(X, Y, weights)
    np.testing.assert_allclose(model.cv_results_[:10, 0], model.predict(X[:10]))


def test_groups_reach_the_splitter():
    options, groups = {"alphas": ALPHAS, "cv": GroupKFold(3)}, np.arange(120) // 7
    with sklearn.config_context(enable_metadata_routing=True):
        assert_same(RidgeCV, options, X, Y, WEIGHTS, groups=groups)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        RidgeCV(**options).fit(X, Y, groups=groups)


def test_without_a_factor(monkeypatch):
    monkeypatch.setattr(validation, "factor_pays", lambda *_: False)
    assert_same(RidgeCV, {"alphas": ALPHAS, "cv": 3}, sparse.coo_array(X), TARGETS, WEIGHTS, 1e-6)
    with pytest.warns(UserWarning, match="chosen by 5-fold validation") as caught:
        model = RidgeCV(ALPHAS, store_cv_results=True).fit(X, Y)
    assert (model.validation_, caught[0].filename) == ("5-fold", __file__)
    assert model.best_score_ == pytest.approx(-model.cv_results_.mean(axis=0).min())
    np.testing.assert_allclose(model.coef_, linear_model.Ridge(model.alpha_).fit(X, Y).coef_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RidgeCV([1, -1]), "each of alphas must be finite and not negative"),
        (RidgeCV(cv=3, store_cv_results=True), "store_cv_results=True are incompatible"),
        (RidgeCV(cv=3, alpha_per_target=True), "alpha_per_target=True are incompatible"),
        (RidgeCV(cv=[]), "cv has no splits"),
        (RidgeCV(gcv_mode="qr"), "gcv_mode must be one of"),
        (RidgeClassifier(positive=True), "use sklearn.linear_model.RidgeClassifier"),
    ],
)
def test_bad_options(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(WINE, GRAPES)
