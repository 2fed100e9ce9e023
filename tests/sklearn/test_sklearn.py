import importlib
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import linear_model
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import sketchla as sla
from sketchla.sklearn import LinearRegression, RandomProjection, Ridge

rng = np.random.default_rng(0)
X = rng.standard_normal((300, 6)) + 3
Y = X @ rng.standard_normal((6, 4)) + rng.standard_normal((300, 4))
WEIGHTS = rng.integers(0, 4, 300)
ALPHAS = np.array([300.0, 0.0, 300.0, 10.0])
ESTIMATORS = [LinearRegression(), Ridge(), RandomProjection(2)]

# Several of scikit-learn's checks call partial_fit after fit.
restarts = pytest.mark.filterwarnings("ignore:partial_fit cannot add")


def peer(model):
    """scikit-learn's estimator of the same name, with the same parameters."""
    other = getattr(linear_model, type(model).__name__)()
    ours = {name: getattr(model, name) for name in other.get_params()}
    return other.set_params(**{name: value for name, value in ours.items() if value is not None})


def assert_same_fit(model, expected):
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), 1e-9, strict=True)
    assert getattr(model, "rank_", None) == getattr(expected, "rank_", None)


@restarts
@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_conventions(estimator, check):
    check(estimator)


@restarts
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_feature_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(repr(estimator), estimator)


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
def test_accepts_every_parameter_of_the_peer(kind):
    theirs = getattr(linear_model, kind.__name__)().get_params()
    if kind is LinearRegression:
        theirs["tol"] = None  # by default only rounding counts as zero
    assert theirs.items() <= kind().get_params().items()


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize("weights", [None, 2.5, WEIGHTS], ids=["none", "number", "array"])
def test_equals_the_peer(kind, intercept, y, weights):
    model = kind(fit_intercept=intercept)
    expected = peer(model).fit(X, y, weights)
    for data in X, sparse.coo_matrix(X):
        assert_same_fit(model.fit(data, y, weights), expected)
        np.testing.assert_allclose(model.predict(data), expected.predict(X), 1e-9, strict=True)
    assert_same_fit(kind(fit_intercept=intercept).partial_fit(X, y, weights), expected)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "data", [np.column_stack([X, X[:, 0], np.ones(300)]), X[:4]], ids=["deficient", "wide"]
)
def test_least_norm_and_rank(method, data):
    model, y = LinearRegression(), Y[: len(data), 0]
    expected = peer(model).fit(data, y)
    getattr(model, method)(data, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-12)
    assert model.rank_ == expected.rank_


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_float32_follows_x(method):
    model = getattr(Ridge(), method)(X.astype(np.float32), Y[:, 0])
    assert model.coef_.dtype == model.intercept_.dtype == np.float32


def test_one_alpha_for_each_target():
    assert_same_fit(Ridge(ALPHAS).fit(X, Y), linear_model.Ridge(ALPHAS).fit(X, Y))


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(ALPHAS)], ids=["plain", "ridge"])
def test_batches_equal_one_fit(model):
    weights = WEIGHTS + 1
    for rows in np.split(np.arange(300), [1, 3, 290]):
        model = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[rows], Y[rows], weights[rows])
        with pytest.raises(ValueError, match="X contains NaN"):
            model.partial_fit(X * np.nan, Y)
    assert_same_fit(model, peer(model).fit(X, Y, weights))


def test_options_between_batches():
    model = Ridge(1).partial_fit(X[:100], Y[:100]).set_params(fit_intercept=False)
    with pytest.raises(ValueError, match="fit_intercept has changed"):
        model.partial_fit(X, Y)
    model.set_params(alpha=50, fit_intercept=True).partial_fit(X[100:], Y[100:])
    assert_same_fit(model, linear_model.Ridge(50).fit(X, Y))


def test_partial_fit_after_fit_warns_and_starts_again():
    model = Ridge().partial_fit(X, -Y).fit(X, 2 * Y)
    with pytest.warns(UserWarning, match="starts again"):
        model.partial_fit(X[:100], Y[:100])
    assert_same_fit(model.partial_fit(X[100:], Y[100:]), linear_model.Ridge().fit(X, Y))


def test_a_refused_fit_leaves_no_model():
    model = Ridge()
    with pytest.raises(ValueError, match="X contains NaN"):
        model.fit(X * np.inf, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_x_is_neither_copied_nor_pickled():
    data = np.random.default_rng(0).standard_normal((100_000, 40))
    data.flags.writeable = False
    model = LinearRegression().fit(data, data[:, 0])
    tracemalloc.start()
    model.fit(data, data[:, 0]).predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    assert len(pickle.dumps(model)) < 2000


@pytest.mark.parametrize(
    ("which", "rank", "residual", "distance"),
    [(0, 130, 8478.90019, -0.16294104), (1, 4153, 8351.72106, -0.18090087)],
    ids=["small", "large"],
)
def test_flights_optimum(flights, which, rank, residual, distance):
    data, y = flights[which], flights[2]
    model = LinearRegression(random_state=0).fit(data, y)
    assert np.linalg.norm(model.predict(data) - y) == pytest.approx(residual, abs=1e-5)
    assert model.coef_[9] == pytest.approx(distance, abs=1e-8)
    assert model.rank_ == rank - 1

    # At the optimum the gradient vanishes, on the scale of its terms.
    model = Ridge(10, random_state=0).fit(data, y)
    predictions = model.predict(data)
    errors = y - predictions
    gradient = data.T @ errors - 10 * model.coef_
    assert (abs(gradient) <= 1e-9 * (abs(data).T @ (abs(y) + abs(predictions)))).all()
    assert abs(errors.sum()) <= 1e-9 * abs(y).sum()


def test_grid_search_over_a_pipeline():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    projection = RandomProjection(random_state=np.random.RandomState(0))
    pipeline = make_pipeline(projection, Ridge()).set_output(transform="pandas")
    grid = {"randomprojection__n_components": [1, 12], "ridge__alpha": [0.1, 1e6]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(frame, Y[:, 0])
    assert search.best_params_ == {"randomprojection__n_components": 12, "ridge__alpha": 0.1}
    assert search.best_estimator_[-1].feature_names_in_[-1] == "randomprojection11"


@pytest.mark.parametrize("sketch", [sla.OSNAP, sla.SparseStack])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array, sparse.lil_matrix])
def test_projection_is_the_sketch(sketch, hold):
    model = RandomProjection(4, nnz=2, kind=sketch.__name__.lower(), random_state=7)
    expected = X @ sketch(4, 6, 2, rng=7).toarray().T
    np.testing.assert_allclose(model.fit_transform(hold(X)), expected, atol=1e-13)
    np.testing.assert_allclose(model.transform(hold(X[:1])), expected[:1], atol=1e-13)


def test_projection_follows_the_global_seed_as_scikit_learn_does():
    keys = []
    for seed in (0, 0, 1):
        np.random.seed(seed)  # noqa: NPY002
        keys.append(RandomProjection(4).fit(X).sketch_.key)
    assert keys[0] == keys[1] != keys[2]


def test_automatic_size_keeps_distances_between_the_sparsest_samples():
    def worst_change(**options):
        points = RandomProjection(random_state=0, **options).fit_transform(sparse.eye(200, 5000))
        return abs(pdist(points, "sqeuclidean") / 2 - 1).max()

    assert worst_change() < 0.1 < worst_change(nnz=8)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearRegression(positive=True), "use sklearn.linear_model.LinearRegression"),
        (Ridge(positive=True), "positive=True is not supported"),
        (Ridge(-1), "alpha must be finite and not negative"),
        (Ridge("1"), "alpha must be a number"),
        (Ridge([1, 2]), "alpha has 2 values and y has 4 targets"),
        (Ridge(fit_intercept="no"), "fit_intercept must be True or False"),
        (Ridge(random_state=0.5), "random_state must be an integer"),
        (RandomProjection(), "raise eps or give n_components"),
        (RandomProjection("all"), "an integer or 'auto'"),
        (RandomProjection(0), "n_components must be at least 1"),
        (RandomProjection(2, kind="dense"), "kind must be one of"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (np.ma.masked_greater(X, 4), Y, "X has masked entries"),
        (X, np.ma.masked_greater(Y, 0), "y has masked entries"),
        (X.astype(np.float32), 1e60 * Y, "give X as float64"),
    ],
)
def test_bad_data(data, y, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression().fit(data, y)


def test_missing_scikit_learn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "sketchla.sklearn")
    with pytest.raises(ModuleNotFoundError, match=r'pip install "sketchla\[sklearn\]"'):
        importlib.import_module("sketchla.sklearn")
