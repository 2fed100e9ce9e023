"""`glm` against a textbook method and statsmodels, on every kind of input."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from glm_reference import coefficients, draw, moments, newton, with_ones
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import xlogy

import sketchla as sla
from sketchla.generalized import fit as fitting
from sketchla.generalized.plan import Iterated

families = pytest.mark.parametrize("family", ["logistic", "poisson"])
rng = np.random.default_rng(1)
WEIGHTS, OFFSET = rng.integers(0, 4, 600) * 1.0, rng.standard_normal(600) / 2


def on_device(array, name):
    """Make PyTorch's primitives work on a tensor, as they would on a GPU."""
    tensor = pytest.importorskip("torch").tensor(array)
    from sketchla.rows.convert import tensor_rows

    return tensor_rows(tensor, name)


def deviance(family, y, eta, weights):
    mean = moments(family, eta)[0]
    rest = xlogy(1 - y, (1 - y) / (1 - mean)) if family == "logistic" else mean - y
    return 2 * np.sum(weights * (xlogy(y, y / mean) + rest))


@families
@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("ridge", [0.0, 7.0])
@pytest.mark.usefixtures("both_paths")
def test_all_options_at_once(family, store, ridge):
    A, y = draw(family, n=9)
    A[:, 0] += 3
    y[:50] = np.linspace(0, 1, 50)
    options = {"weights": WEIGHTS, "offset": OFFSET, "ridge": ridge}
    fit = sla.glm(store(A), y, family=family, intercept=True, rng=0, **options)
    expected = newton(A, y, family, **options)
    assert_allclose(coefficients(fit), expected, atol=1e-12)
    eta = with_ones(A) @ expected + OFFSET
    assert fit.deviance == pytest.approx(deviance(family, y, eta, WEIGHTS), rel=1e-12)
    assert fit.rank == 10


@families
@pytest.mark.parametrize(
    "kind", ["file", "dask", "frame", "tensor", "device", "csc", "big-endian", "list"]
)
def test_kinds_of_input(family, kind, tmp_path):
    A, y = draw(family)
    np.save(tmp_path / "A.npy", A)
    given = {
        "file": lambda: (tmp_path / "A.npy", y),
        "dask": lambda: (da.from_array(A, (300, 5)), da.from_array(y, 200)),
        "frame": lambda: (pd.DataFrame(A), pd.Series(y.astype(int))),
        "tensor": lambda: map(pytest.importorskip("torch").tensor, (A, y)),
        "device": lambda: map(on_device, (A, y), "Ay"),
        "csc": lambda: (sparse.csc_array(A), y),
        "big-endian": lambda: (A.astype(">f8"), y.astype(np.uint8)),
        "list": lambda: (A.tolist(), y.tolist()),
    }[kind]()
    fit, plain = (sla.glm(*data, family=family, intercept=True) for data in (given, (A, y)))
    assert_allclose(np.asarray(fit.x), newton(A, y, family)[:-1], atol=1e-12)
    assert_allclose(np.asarray(fit.standard_errors("HC1")), plain.standard_errors("HC1"))


@families
def test_float32_stays_float32_and_has_all_its_digits(family):
    A, y = draw(family)
    A = A.astype(np.float32)
    fit = sla.glm(A, y, family=family, intercept=True)
    assert fit.x.dtype == fit.standard_errors().dtype == np.float32
    assert_allclose(fit.x, newton(A.astype(float), y, family)[:-1], rtol=1.2e-7)


@pytest.mark.parametrize("kind", ["file", "dask"])
def test_slow_input_is_read_at_most_ten_times(kind, tmp_path):
    A, y = draw("logistic", 60_000, 10)
    A /= np.arange(1, 11)
    np.save(tmp_path / "A.npy", A)
    given = tmp_path / "A.npy" if kind == "file" else da.from_array(A, (30_000, 10))
    fit = sla.glm(given, y, intercept=True, rng=0)
    assert fit.passes <= 10
    assert_allclose(coefficients(fit), newton(A, y, "logistic"), rtol=1e-11)


@families
@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2", "HC3"])
def test_covariances_follow_their_formulas(family, kind):
    A, y = draw(family)
    fit = sla.glm(A + 2, y, family=family, weights=WEIGHTS, offset=OFFSET, intercept=True)
    X = with_ones(A + 2)
    mean, variance = moments(family, X @ coefficients(fit) + OFFSET)
    expected = bread = np.linalg.inv((X.T * (WEIGHTS * variance)) @ X)
    if kind != "classical":
        room, m = 1 - WEIGHTS * variance * ((X @ bread) * X).sum(axis=1), np.count_nonzero(WEIGHTS)
        factor = {"HC0": 1, "HC1": m / (m - 6), "HC2": 1 / room, "HC3": 1 / room**2}[kind]
        expected = bread @ (X.T * (factor * (WEIGHTS * (y - mean)) ** 2)) @ X @ bread
    assert_allclose(fit.covariance(kind, intercept=True), expected, rtol=1e-9)
    assert_allclose(fit.standard_errors(kind, columns=[3]), expected[3, 3] ** 0.5, rtol=1e-9)


def real_data(name):
    """Return A, y, the family, and a column to cluster by."""
    table = getattr(pytest.importorskip("statsmodels.api").datasets, name).load_pandas().data
    target, family, cluster = {
        "spector": ("GRADE", "logistic", "TUCE"),
        "fair": ("affairs", "logistic", "yrs_married"),
        "anes96": ("vote", "logistic", "income"),
        "modechoice": ("choice", "logistic", "individual"),
        "randhie": ("mdvis", "poisson", "disea"),
        "cpunish": ("EXECUTIONS", "poisson", "VC100k96"),
    }[name]
    y = table.pop(target)
    return (
        table,
        1.0 * (y > 0) if family == "logistic" else y,
        family,
        table[cluster].factorize()[0],
    )


@pytest.mark.parametrize("name", ["spector", "fair", "anes96", "modechoice", "randhie", "cpunish"])
def test_real_data_agree_with_statsmodels(name):
    sm = pytest.importorskip("statsmodels.api")
    A, y, family, groups = real_data(name)
    fit = sla.glm(A, y, family=family, intercept=True)
    kind = sm.families.Binomial() if family == "logistic" else sm.families.Poisson()
    model, start = sm.GLM(y.to_numpy(), with_ones(A), kind), None
    for ours, theirs in [
        ({}, {}),
        ({"kind": "HC0"}, {"cov_type": "HC0"}),
        ({"clusters": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}),
    ]:
        peer = model.fit(start, tol=1e-13, maxiter=12, **theirs)
        assert_allclose(coefficients(fit), start := peer.params, rtol=1e-8)
        assert_allclose(np.hstack(fit.standard_errors(intercept=True, **ours)), peer.bse, rtol=1e-6)
    assert fit.deviance == pytest.approx(peer.deviance, rel=1e-10)


@families
@pytest.mark.parametrize("ridge", [0.0, 1e-3, 5.0])
def test_conjugate_gradients_find_the_same_least_norm_estimate(family, ridge, monkeypatch):
    A, y = draw(family)
    A = sparse.csr_array(np.column_stack([A * [1e-3, 1, 1, 1, 1e3], np.eye(4)[np.arange(600) % 4]]))
    options = {"family": family, "weights": WEIGHTS, "ridge": ridge, "intercept": True}
    factored = sla.glm(A, y, **options)
    monkeypatch.setattr(fitting, "plan_fit", lambda *_: [Iterated()])
    fit = sla.glm(A, y, **options)
    assert (fit.method, factored.method) == ("newton-cg", "newton")
    assert_allclose(coefficients(fit), coefficients(factored), rtol=1e-8, atol=1e-9)


def test_too_many_columns_for_a_factor():
    A = sparse.random_array((500, 200_000), density=1e-4, rng=0, format="csr")
    y = np.arange(500) % 3 == 0
    fit = sla.glm(A, y, ridge=0.1, intercept=True)
    residuals = y - moments("logistic", A @ fit.x + fit.intercept)[0]
    assert fit.method == "newton-cg"
    assert_allclose(
        np.append(A.T @ residuals, residuals.sum()), np.append(0.1 * fit.x, 0), atol=1e-11
    )
    with pytest.raises(ValueError, match="separation"):
        sla.glm(A, y, intercept=True)


def test_a_method_that_runs_out_of_products_is_not_returned(monkeypatch):
    monkeypatch.setattr(fitting, "plan_fit", lambda *_: [Iterated(3)])
    with pytest.raises(sla.ConvergenceError, match="conjugate gradients; add a ridge"):
        sla.glm(*draw("logistic"))


def test_the_seed_and_the_threads_affect_only_rounding():
    A, y = draw("logistic", 3000, 3)
    with large_paths(3):
        fits = [sla.glm(A, y, intercept=True, rng=seed) for seed in (0, 0, 1)]
    assert np.array_equal(fits[0].x, fits[1].x)
    assert_allclose(fits[2].x, sla.glm(A, y, intercept=True).x, atol=1e-13)


def test_the_result(capsys):
    A, y = draw("poisson")
    before = A.copy(), y.copy()
    fit = sla.glm(A, y, family="poisson", progress=True)
    assert "glm" in capsys.readouterr().err
    assert "deviance" in repr(fit)
    assert all(map(np.array_equal, before, (A, y)))
    with pytest.raises(ValueError, match="before pickling"):
        pickle.loads(pickle.dumps(fit)).standard_errors()
    with pytest.raises(ValueError, match="ridge=0"):
        sla.glm(A, y, family="poisson", ridge=1.0).covariance()
    y[3] += 1
    with pytest.raises(ValueError, match="has changed"):
        fit.standard_errors()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1, 2, 1]}, "y is 2 in row 2, but a logistic model needs labels of 0 and 1"),
        ({"y": [-1, 1, -1, 1]}, "y is -1 in row 0"),
        ({"y": [3, 0, -1, 2], "family": "poisson"}, "y is -1 in row 2.*counts of zero or more"),
        ({"y": [0, np.nan, 0, 1]}, "y contains NaN or infinity in row 1"),
        ({"y": [0, np.inf, 0, 1], "family": "poisson"}, "y contains NaN or infinity in row 1"),
        ({"y": [0, np.nan, 0, 1], "weights": [1, 0, 1, 1]}, "y contains NaN"),
        ({"A": pd.DataFrame({"age": [1, 2, np.nan, 3]})}, "A contains NaN.*column 'age', row 2"),
        ({"offset": [0, 0, 0, -np.inf]}, "offset contains NaN or infinity in row 3"),
        ({"weights": [1, -1, 1, 1]}, "weights has a negative entry"),
        ({"weights": [0, 0, 0, 0]}, "weights are all zero"),
        ({"y": [0, 1, 1]}, "one value for each of A's 4 rows"),
        ({"y": np.eye(4, 2)}, r"y has shape \(4, 2\)"),
        ({"A": np.zeros((0, 2)), "y": []}, "A has no rows"),
        ({"A": [1j, 2, 3, 4]}, "A must be real"),
        ({"y": ["a", "b", "a", "b"]}, "y "),
        ({"family": "gamma"}, "family must be one of 'logistic', 'poisson'"),
        ({"A": pd.Series([0, 1, 2, 3]), "y": pd.Series([0, 1, 0, 1], [3, 2, 1, 0])}, "reindex"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sla.glm(**{"A": [0, 1, 2, 3], "y": [0, 1, 0, 1], "intercept": True} | change)


@pytest.mark.parametrize("row", [0, 1234])
@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_nan_is_found_in_and_out_of_the_sample(row, weight):
    A, y = draw("logistic", 3000, 3)
    A[row : row + 12 * (row == 0) + 1, 1], weights = np.nan, np.ones(3000)
    weights[row] = weight
    with large_paths(), pytest.raises(ValueError, match=f"A contains NaN.*column 1, row {row};"):
        sla.glm(A, y, weights=weights, intercept=True, rng=0)
