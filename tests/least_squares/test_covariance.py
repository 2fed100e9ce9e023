"""Covariances, chosen columns and clusters, against statsmodels and the textbook formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sketchla as sla
from sketchla.least_squares import fit as fits
from sketchla.least_squares import sandwich


def problem(m=300, n=4):
    rng = np.random.default_rng(0)
    A, groups = rng.standard_normal((m, n)) + 20, rng.integers(0, [25, 18], (m, 2))
    shocks = rng.standard_normal((25, 2))[groups[:, 0]] + rng.standard_normal((18, 2))[groups[:, 1]]
    b = shocks * (A[:, :2] - 19) + rng.standard_normal((m, 2))
    return A, b, rng.uniform(0.2, 3, m), groups


def statsmodels_covariance(A, b, w, kind, groups=None):
    options = {"cov_type": "nonrobust" if kind == "classical" else kind}
    if groups is not None:
        options = {
            "cov_type": "cluster",
            "cov_kwds": {"groups": groups, "use_correction": kind != "HC0"},
        }
    return sm.WLS(b, sm.add_constant(A, prepend=False), weights=w).fit(**options).cov_params()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "ways"),
    [
        ("classical", 0),
        ("HC1", 0),
        ("HC2", 0),
        ("HC3", 0),
        ("HC0", 1),
        ("classical", 1),
        ("HC1", 2),
    ],
)
def test_statsmodels_has_the_same_covariance(kind, ways, layout, both_paths):
    A, b, w, groups = problem(n=2)
    groups = groups[:, :ways].squeeze() if ways else None
    fit = sla.lstsq(layout(A), b, weights=w, intercept=True)
    truth = np.dstack([statsmodels_covariance(A, y, w, kind, groups) for y in b.T])
    assert_allclose(fit.covariance(kind, clusters=groups, intercept=True), truth, rtol=1e-8)
    assert_allclose(fit.covariance(kind, clusters=groups, columns=[1]), truth[1:2, 1:2], rtol=1e-8)
    errors = np.vstack(fit.standard_errors(kind, clusters=groups, intercept=True))
    assert_allclose(errors**2, np.diagonal(truth).T, rtol=1e-8)


@pytest.mark.parametrize(
    ("kind", "clustered"), [("classical", False), ("HC1", False), ("HC1", True)]
)
def test_a_few_columns_need_no_exact_factor(kind, clustered, monkeypatch):
    A, b, w, groups = problem(1500, 70)
    groups = groups[:, 0] if clustered else None
    fit = sla.lstsq(A, b[:, 0], weights=w, intercept=True, method="sketch", rng=0)
    monkeypatch.setattr(fits, "exact_factor", None)
    truth = statsmodels_covariance(A, b[:, 0], w, kind, groups)[np.ix_([3, 0, 70], [3, 0, 70])]
    got = fit.covariance(kind, clusters=groups, columns=[3, 0], intercept=True)
    assert_allclose(got, truth, rtol=1e-8)


def test_slopes_beside_redundant_indicators(both_paths, monkeypatch):
    A, b, _, groups = problem(1500, 2)
    levels = np.eye(250)[np.arange(1500) % 250]
    fit = sla.lstsq(sparse.csr_array(np.c_[A, levels]), b[:, 0], intercept=True)
    truth = statsmodels_covariance(np.c_[A, levels[:, 1:]], b[:, 0], 1.0, "HC1", groups[:, 0])
    got = fit.covariance(clusters=groups[:, 0], columns=[0, 1, 2])
    assert_allclose(got[:2, :2], truth[:2, :2], rtol=1e-8)
    assert np.isnan(got[2]).all() and np.isnan(got[:, 2]).all()
    monkeypatch.setattr(sandwich, "_MOST_SUMS", 5000)
    errors = fit.standard_errors(clusters=groups[:, 0])
    assert_allclose(errors, np.r_[truth.diagonal()[:2] ** 0.5, np.full(250, np.nan)], rtol=1e-8)


@pytest.mark.parametrize("imaginary", [0, 1j])
@pytest.mark.parametrize("columns", [slice(None), slice(1)])
def test_complex_covariances_are_hermitian_sandwiches(imaginary, columns):
    A, b, _, groups = problem(n=5)
    A, b, labels = A + imaginary * A[::-1], b @ [1, 1j], groups[:, 0]
    inverse, fit = np.linalg.pinv(A), sla.lstsq(A, b)
    scores = (inverse * (b - A @ (inverse @ b)))[columns]
    assert_allclose(fit.covariance("HC0", columns=columns), scores @ scores.conj().T, rtol=1e-8)
    sums = scores @ np.eye(25)[labels]
    got = fit.covariance("HC0", clusters=labels, columns=columns)
    assert_allclose(got, sums @ sums.conj().T, rtol=1e-8)


@pytest.mark.parametrize("kind", ["float32", "dask", "tensor", "tiny", "huge"])
def test_every_kind_of_input_gives_the_same_clustered_errors(kind):
    A, b, _, groups = problem(n=2)
    truth, scale = (
        sla.lstsq(A, b[:, 0]).covariance(clusters=groups),
        {"tiny": 1e-200, "huge": 1e200}.get(kind, 1),
    )
    A, b = A * scale, b[:, 0] * scale
    if kind == "float32":
        A, b = A.astype("f"), b.astype("f")
    elif kind == "dask":
        A = pytest.importorskip("dask.array").from_array(A, chunks=(100, 2))
    elif kind == "tensor":
        A, groups = map(pytest.importorskip("torch").as_tensor, (A, groups))
    got = np.asarray(sla.lstsq(A, b).covariance(clusters=groups))
    assert got.dtype == b.dtype
    assert_allclose(got, truth, rtol=1e-4 if kind == "float32" else 1e-9)


def test_labels_and_columns_come_in_many_forms():
    A, b, _, groups = problem()
    frame = pd.DataFrame(A, columns=list("abcd"))
    fit, (first, second) = sla.lstsq(frame, b[:, 0]), groups.T
    one, two = fit.standard_errors(clusters=first), fit.standard_errors(clusters=groups)
    texts = pd.Series(first.astype(str))
    for labels in (
        texts,
        list(texts),
        texts.astype("category"),
        first - 7.5,
        first * 10**15,
        first.astype("M8[D]"),
    ):
        assert_allclose(fit.standard_errors(clusters=labels), one, rtol=1e-12)
    for labels in (texts, second), [first, second], pd.DataFrame({"g": texts, "h": second}):
        assert_allclose(fit.standard_errors(clusters=labels), two, rtol=1e-12)
    for columns in [1, 3], [-3, -1], slice(1, None, 2), ["b", "d"], np.arange(4) % 2 == 1:
        assert_allclose(fit.standard_errors(clusters=first, columns=columns), one[[1, 3]], 1e-12)
    assert fit.covariance(columns=[]).shape == (0, 0)


def test_rows_without_weight_make_no_cluster():
    A, b, w, groups = problem()
    labels, kept = groups[:, 0], groups[:, 0] > 4
    got = sla.lstsq(A, b, weights=w * kept).covariance(clusters=labels)
    truth = sla.lstsq(A[kept], b[kept], weights=w[kept]).covariance(clusters=labels[kept])
    assert_allclose(got, truth, rtol=1e-9)


def test_no_two_way_variance_is_negative():
    rows, columns = [0, 0, 1, 1], [0, 1, 0, 1]
    with pytest.warns(RuntimeWarning, match="not positive"):
        errors = sla.lstsq(np.ones(4), [1, -1, -1, 1]).standard_errors(clusters=(rows, columns))
    assert_allclose(errors, [3**-0.5])
    # With few clusters the matrix is indefinite, though its diagonal is positive.
    A, b, w, groups = problem(n=12)
    truth = statsmodels_covariance(A, b[:, 0], w, "HC1", groups % 9)[:-1, :-1]
    kept = np.flatnonzero(truth.diagonal() > 0)
    assert np.linalg.eigvalsh(truth[np.ix_(kept, kept)])[0] < 0
    got = sla.lstsq(A, b[:, 0], weights=w, intercept=True).covariance(
        clusters=groups % 9, columns=kept
    )
    assert_allclose(got.diagonal(), truth.diagonal()[kept], rtol=1e-8)
    assert np.linalg.eigvalsh(got)[0] > -1e-15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": [7, 7, 7, 7]}, "one cluster"),
        ({"clusters": [1, 2, 3]}, "one label for each of 4 rows"),
        ({"clusters": [1, 2, np.nan, 1]}, "no label in row 2"),
        ({"clusters": ["a", np.nan, "b", "a"]}, "no label in row 1"),
        ({"clusters": pd.Series(["a", "b", "a", None], dtype="string")}, "no label in row 3"),
        ({"clusters": pd.Series([0, 0, 1, 1], [3, 2, 1, 0])}, "reindex"),
        ({"clusters": np.eye(4, 3)}, "one or two ways"),
        ({"clusters": [0, 0, 1, 1], "kind": "HC3"}, "no clustered form"),
        ({"columns": [1]}, "positions among A's 1 columns"),
        ({"columns": [0.5]}, "positions among A's 1 columns"),
        ({"columns": ["z"]}, "no such column"),
    ],
)
def test_bad_choices_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        sla.lstsq(pd.DataFrame({"x": [1, 2, 3, 5]}), [1, 0, 2, 2]).covariance(**options)


def test_a_covariance_out_of_range_is_refused():
    fit = sla.lstsq([1, 2, 3], [1e200, 0, 2e200])
    assert np.isfinite(fit.standard_errors()).all()
    with pytest.raises(ValueError, match="covariance overflows"):
        fit.covariance()


def test_a_stream_has_a_classical_covariance():
    A, b, w, _ = problem()
    stream = sla.StreamingLstsq(intercept=True).update(A[:99], b[:99, 0], w[:99])
    fit = stream.update(A[99:], b[99:, 0], w[99:]).result()
    truth = statsmodels_covariance(A, b[:, 0], w, "classical")
    assert_allclose(fit.covariance(intercept=True), truth, rtol=1e-8)
    with pytest.raises(ValueError, match="second pass"):
        fit.covariance(clusters=np.arange(300))


@pytest.mark.parametrize("shape", [(300, 4), (6, 9)])
def test_leverage_takes_weights_and_an_intercept(shape):
    A, _, w, _ = problem(*shape)
    w[0] = 0
    whole = np.c_[A, np.ones(len(A))] * np.sqrt(w)[:, None]
    got = sla.leverage_scores(A, weights=w, intercept=True)
    assert_allclose(got, np.diag(whole @ np.linalg.pinv(whole)), atol=1e-10)
    assert_array_equal(got.shape, shape[:1])
