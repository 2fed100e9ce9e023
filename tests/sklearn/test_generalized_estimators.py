"""`LogisticRegression` and `PoissonRegressor` against scikit-learn's, run to convergence."""

import pickle

import numpy as np
import pytest
from glm_reference import draw
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn import datasets, linear_model
from sklearn.utils import estimator_checks

from sketchla.sklearn import LogisticRegression, PoissonRegressor

EXACT = {"solver": "newton-cholesky", "tol": 1e-13}
rng = np.random.default_rng(0)
X = rng.standard_normal((300, 4)) + 1
SCORES = X @ rng.standard_normal((4, 4)) / 2 + rng.gumbel(size=(300, 4))
WEIGHTS = rng.integers(0, 4, 300)


@estimator_checks.parametrize_with_checks([LogisticRegression(), PoissonRegressor()])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [LogisticRegression, PoissonRegressor])
def test_parameters_and_feature_names_are_the_peers(kind):
    assert (
        getattr(linear_model, kind.__name__)().get_params().items() <= kind().get_params().items()
    )
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"C": 0.05},
        {"C": np.inf},
        {"fit_intercept": False, "class_weight": {"a": 3}},
        {"class_weight": "balanced"},
    ],
)
def test_logistic_regression_is_the_peers(classes, store, options):
    y = np.array(list("abcd"))[SCORES[:, :classes].argmax(axis=1)]
    ours = LogisticRegression(**options).fit(store(X), y, WEIGHTS)
    theirs = linear_model.LogisticRegression(**options, **EXACT).fit(X, y, WEIGHTS)
    for name in "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, strict=True)
    for name in "decision_function", "predict_proba", "predict_log_proba":
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-9, strict=True)
    assert np.array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"alpha": 0.1, "fit_intercept": False}])
def test_poisson_regression_is_the_peers(options):
    A, y = draw("poisson", 300)
    ours = PoissonRegressor(**options).fit(A, y, WEIGHTS)
    theirs = linear_model.PoissonRegressor(**options, **EXACT).fit(A, y, WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-10, strict=True)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-10)
    assert ours.score(A, y, WEIGHTS) == pytest.approx(theirs.score(A, y, WEIGHTS), abs=1e-10)


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "iris"])
def test_unscaled_real_data(name):
    A, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    theirs = linear_model.LogisticRegression(**EXACT).fit(A, y)
    assert_allclose(LogisticRegression().fit(A, y).coef_, theirs.coef_, atol=1e-8)


def test_many_sparse_features_and_classes():
    A, y = sparse.random_array((200, 20_000), density=1e-3, rng=0, format="csr"), np.arange(200) % 3
    model = LogisticRegression(C=10).fit(A, y)
    residuals = np.eye(3)[y] - softmax(A @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose(A.T @ residuals, model.coef_.T / 10, atol=1e-11)
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-11)


def test_dependent_features_share_their_coefficients():
    y = SCORES.argmax(axis=1)
    once, twice = (LogisticRegression(penalty=None).fit(A, y) for A in (X, np.hstack([X, X])))
    assert_allclose(twice.coef_, np.hstack([once.coef_] * 2) / 2, atol=1e-11)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_separation_names_the_estimators_own_remedy(name):
    data = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    with pytest.raises(ValueError, match=r"columns? '.*separation.*a finite C") as caught:
        LogisticRegression(C=np.inf).fit(*data)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_large_integers_keep_their_digits():
    k, y = np.arange(300)[:, None], SCORES.argmax(axis=1)
    near, far = (LogisticRegression().fit(A, y).predict_proba(A) for A in (k, 17 * 10**17 + k))
    assert_allclose(far, near, rtol=1e-10)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (LogisticRegression(penalty="l1"), [0, 1, 0], "L1 penalty is not supported"),
        (LogisticRegression(l1_ratio=0.5), [0, 1, 0], "L1 penalty is not supported"),
        (LogisticRegression(penalty="elasticnet", l1_ratio=1), [0, 1, 0], "L1 penalty"),
        (LogisticRegression(C=0), [0, 1, 0], "C must be a positive number"),
        (LogisticRegression(), [1, 1, 1], "only one class"),
        (LogisticRegression(class_weight={2: 0}), [0, 1, 2], "lacks a class"),
        (PoissonRegressor(), [1, -1, 0], "y is -1 in row 1"),
        (PoissonRegressor(alpha=0), [0, 0, 5], "a positive alpha"),
    ],
)
def test_refusals(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit([[0], [1], [2]], y)
