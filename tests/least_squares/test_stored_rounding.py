"""With an intercept, the rounding of large offsets is no signal, and a real spread still is."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sketchla as sla
from sketchla.sklearn import LinearRegression, Ridge

M = 3000


def times(rng):
    start, duration = 1.7e9 + 86_400 * rng.random(M), 60 * rng.random(M)
    return np.column_stack([start, start + duration, duration]), 3 * duration, [-1, 1, 2], 2


def temperatures(rng, spread=10, dtype="f"):
    celsius = (15 + spread * rng.standard_normal(M)).astype(dtype)
    return np.column_stack([celsius, celsius + 273.15]), 2 * celsius, [1, 1], 1


def constant(rng):
    price = rng.uniform(1, 100, M)
    return np.column_stack([0.1 * price / price, price]), 2 * price, [0, 2], 1


def shares(rng):
    """A total that is 1 but for rounding, beside two columns that are nearly the same."""
    parts, u, v = rng.dirichlet(np.ones(7), M), *rng.standard_normal((2, M))
    return np.column_stack([u, 1e6 * parts.sum(axis=1), u + v / 50]), u, [1, 0, 0], 2


def real_spread(rng):
    k, u = rng.integers(0, 100, M), rng.standard_normal(M)
    return np.column_stack([2.0**52 + k, u]), 2 * k + u, [2, 1], 2


def with_a_real_weak_direction(rng):
    A, b, _, _ = times(rng)
    other = A[:, 0] + 1e-3 * rng.standard_normal(M)
    return (
        np.column_stack([A, other]),
        b + 1e3 * (other - A[:, 0]),
        [-667.67, -332.33, 335.33, 1e3],
        3,
    )


CASES = {
    "times": times,
    "float32 temperatures": temperatures,
    "float32 temperatures that barely vary": lambda rng: temperatures(rng, 0.01),
    "float64 temperatures that barely vary": lambda rng: temperatures(rng, 0.01, "d"),
    "constant": constant,
    "shares": shares,
    "real spread": real_spread,
    "real weak direction": with_a_real_weak_direction,
}


@pytest.fixture(params=CASES)
def case(request):
    rng = np.random.default_rng(0)
    A, signal, x, rank = CASES[request.param](rng)
    b = signal + 1e-4 * signal.std() * rng.standard_normal(M)
    return A, b.astype(A.dtype), x, rank + 1


def assert_slopes(found, x):
    assert_allclose(found, x, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("method", ["auto", "direct", "gram", "sketch", "iterative"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_route(case, method, layout, weighted, both_paths):
    A, b, x, rank = case
    weights = np.random.default_rng(1).lognormal(10, 1, M) if weighted else None
    try:
        fit = sla.lstsq(layout(A), b, weights=weights, intercept=True, method=method, rng=0)
    except sla.ConvergenceError:
        # Its condition is 1e8.
        assert method in ("gram", "iterative") and len(x) == 4
        return
    assert_slopes(fit.x, x)
    assert fit.rank == (None if method == "iterative" else rank)


def test_large_input_and_its_standard_errors(case):
    A, b, x, rank = case
    fit = sla.lstsq(np.tile(A, (200, 1)), np.tile(b, 200), intercept=True)
    assert_slopes(fit.x, x)
    assert fit.rank == rank and fit.backward_error < (5e-7 if A.dtype == "f" else 1e-15)
    unknown = np.isnan(fit.standard_errors())
    assert unknown.any() == (rank <= len(x))
    assert np.array_equal(unknown, np.isnan(fit.standard_errors("HC3")))


def test_a_constant_has_slope_zero_and_no_standard_error():
    A, b, _, _ = constant(np.random.default_rng(0))
    fit = sla.lstsq(A, b + np.cos(np.arange(M)), intercept=True)
    alone = sla.lstsq(A[:, 1], b + np.cos(np.arange(M)), intercept=True)
    assert fit.x[0] == 0
    assert_allclose(fit.standard_errors(), [np.nan, *alone.standard_errors()])


def test_streams_leverage_and_estimators(case):
    A, b, x, rank = case
    stream, batched = sla.StreamingLstsq(intercept=True), LinearRegression()
    for rows in np.split(np.arange(M), [7, 100, 2000]):
        stream.update(A[rows], b[rows])
        batched.partial_fit(A[rows], b[rows])
    assert_slopes(stream.result().x, x)
    assert stream.result().rank == rank
    for model in batched, LinearRegression().fit(A, b), Ridge(0).fit(A, b):
        assert_slopes(model.coef_, x)
    assert sla.factor(A, intercept=True).leverage_scores().sum() == pytest.approx(rank, abs=1e-3)


@pytest.mark.parametrize("dtype", "fd")
def test_wide_input(dtype):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((12, 3)), rng.standard_normal((3, 40))
    A, b = (left @ right + rng.uniform(1e3, 1e4, 40)).astype(dtype), rng.standard_normal(12)
    x = np.linalg.pinv((left - left.mean(axis=0)) @ right, 1e-10) @ (b - b.mean())
    fit = sla.lstsq(A, b, intercept=True)
    assert fit.rank == 4
    assert_allclose(fit.x, x, atol=(1e-3 if dtype == "f" else 1e-10) * abs(x).max())
    assert sla.factor(A, intercept=True).leverage_scores().sum() == pytest.approx(4, abs=1e-3)


def test_beside_many_indicators():
    rng = np.random.default_rng(0)
    A, b, x, _ = times(rng)
    levels = np.arange(M) % 600
    A = sparse.hstack([sparse.eye_array(600, format="csr")[levels], A])
    fit = sla.lstsq(A, b + rng.standard_normal(600)[levels], intercept=True)
    assert (fit.method, fit.rank) == ("gram", 602)
    assert_slopes(fit.x[600:], x)


@pytest.mark.parametrize("intercept", [False, True])
def test_float32_columns_in_a_float64_frame(intercept):
    rng = np.random.default_rng(0)
    u, v, w = rng.standard_normal((3, M))
    frame = pd.DataFrame(
        {"u": u.astype("f"), "v": v.astype("f"), "sum": (u + v).astype("f"), "w": w}
    )
    b = 3 * u + w + 1e-3 * rng.standard_normal(M)
    assert_slopes(sla.lstsq(frame, b, intercept=intercept).x, [2, -1, 1, 1])
    assert_slopes(LinearRegression(fit_intercept=intercept).fit(frame, b).coef_, [2, -1, 1, 1])


@pytest.mark.parametrize("offset", [17 * 10**17, -(2**63) + 5])
@pytest.mark.parametrize("method", ["auto", "gram", "sketch", "iterative"])
def test_large_integers_are_centred_before_they_are_rounded(offset, method):
    k = np.arange(100)
    fit = sla.lstsq(offset + k, 2 * k, intercept=True, method=method)
    assert_allclose([fit.x[0], fit.intercept], [2, -2.0 * offset], rtol=1e-12)
    assert_allclose(sla.lstsq(k, offset + 3 * k, intercept=True, method=method).x, 3, rtol=1e-12)


def test_large_integers_in_wide_fits_streams_and_estimators():
    k, u = np.arange(100), np.cos(np.arange(100))
    frame, b = pd.DataFrame({"ns": 17 * 10**17 + 7 * k, "u": u}), 14 * k + u
    wide = 17 * 10**17 + np.array([[0, 0, 0], [3, 0, 4]])
    assert_allclose(sla.lstsq(wide, [0, 25], intercept=True).x, [3, 0, 4], atol=1e-12)
    noisy = b + np.sin(k**2)
    errors = sla.lstsq(np.column_stack([7 * k, u]), noisy, intercept=True).standard_errors()
    assert_allclose(sla.lstsq(frame, noisy, intercept=True).standard_errors(), errors)
    stream, batched = sla.StreamingLstsq(intercept=True), LinearRegression()
    for rows in np.split(k, [1, 60]):
        stream.merge(sla.StreamingLstsq(intercept=True).update(frame.iloc[rows], b[rows]))
        batched.partial_fit(frame.iloc[rows], b[rows])
    assert_allclose(stream.result().x, [2, 1], rtol=1e-10)
    for model in batched, LinearRegression().fit(frame, b):
        assert_allclose(model.coef_, [2, 1], rtol=1e-10)
        assert_allclose(model.predict(frame[50:]), b[50:], rtol=1e-10)


@pytest.mark.parametrize("method", ["auto", "sketch", "iterative"])
def test_an_offset_in_b_costs_no_digit(method):
    rng = np.random.default_rng(0)
    A, b = rng.standard_normal((M, 5)), rng.integers(-99, 99, M)
    x = np.linalg.lstsq(A - A.mean(axis=0), b - b.mean())[0]
    assert_allclose(sla.lstsq(A, 2.0**50 + b, intercept=True, method=method).x, x, rtol=1e-12)


def test_tol_sets_the_rank_cutoff_as_in_scikit_learn():
    from sklearn import linear_model

    u, v, w = np.random.default_rng(0).standard_normal((3, M))
    X, y = np.column_stack([u, u + 1e-7 * v]), u + w
    assert LinearRegression().fit(X, y).rank_ == 2
    for tol, rank in (1e-6, 1), (1e-9, 2):
        theirs = linear_model.LinearRegression(tol=tol).fit(X, y)
        for ours in (
            LinearRegression(tol=tol).fit(X, y),
            LinearRegression(tol=tol).partial_fit(X, y),
        ):
            assert ours.rank_ == rank
            if theirs.rank_ == rank:  # before 1.9, scikit-learn used tol for sparse X only
                assert_allclose(ours.coef_, theirs.coef_, rtol=1e-5)
    with pytest.raises(ValueError, match="tol must be below 1"):
        LinearRegression(tol=1).fit(X, y)


@pytest.mark.parametrize(("kind", "first"), [("float16", 2000), ("bfloat16", 200)])
def test_exact_integers_of_half_precision_keep_their_rank(kind, first):
    torch = pytest.importorskip("torch")
    steps = np.random.default_rng(0).integers(0, 3, (400, 2))
    A = torch.tensor(first + steps).to(getattr(torch, kind))
    b = torch.tensor(steps @ [1.0, 2.0])
    stream = sla.StreamingLstsq(intercept=True).update(A, b)
    for fit in sla.lstsq(A, b, intercept=True), sla.lstsq(A, b + 3 * first), stream.result():
        np.testing.assert_allclose(fit.x, [1, 2], rtol=1e-4)
    assert float(sla.leverage_scores(A, intercept=True).sum()) == pytest.approx(3, abs=1e-4)
    assert float(sla.pca(A, k=2, scale=True).variances.sum()) == pytest.approx(2, abs=1e-2)
    # The same type does round these sums, and integers beyond its range.
    parts = torch.tensor(np.random.default_rng(1).random((400, 2))).to(A.dtype)
    for columns in parts, parts * 30_000:
        assert sla.lstsq(torch.column_stack([columns, columns.sum(1)]), b).rank == 2


@pytest.mark.parametrize("method", ["auto", "sketch", "iterative", "stream", "path"])
@pytest.mark.parametrize("kind", ["times", "kelvin", "sums"])
def test_a_faint_ridge_does_not_let_rounding_in(kind, method):
    u, v, noise = np.random.default_rng(0).standard_normal((3, 300))
    if kind == "times":
        start = 1.7e9 + 1e4 * u
        A, b, x = [start, v, start + v], 3 * v, [-1, 2, 1]
    else:
        u, v = np.float32([u, v])
        A, b, x = [u, u + np.float32(273.15)], 2 * u, [1, 1]
        if kind == "sums":
            A, b, x = [u, v, u + v], 3 * v, [-1, 2, 1]
    A, b, options = np.column_stack(A), b + noise / 10, {"ridge": 1e-8, "intercept": kind != "sums"}
    if method == "stream":
        found = sla.StreamingLstsq(**options).update(A, b).result().x
    elif method == "path":
        found = sla.ridge_path(A, b, [1e-8, 1e-7, 1e-5], intercept=options["intercept"]).x
    else:
        found = sla.lstsq(A, b, method=method, rng=0, **options).x
    assert np.abs(found - x).max() < 0.02


@pytest.mark.parametrize("method", ["auto", "direct", "sketch"])
@pytest.mark.parametrize("ridge", [1e-20, 1e-12, 1e-9])
def test_a_faint_ridge_shares_a_repeated_column_equally(method, ridge):
    table = np.random.default_rng(0).standard_normal((300, 4))
    A, b = table[:, [0, 1, 2, 2]], table[:, 3]
    x = np.linalg.lstsq(table[:, :3], b)[0][[0, 1, 2, 2]] * [1, 1, 0.5, 0.5]
    np.testing.assert_allclose(sla.lstsq(A, b, ridge=ridge, method=method, rng=0).x, x, rtol=1e-10)
    np.testing.assert_allclose(sla.ridge_path(A, b, [ridge]).x[0], x, rtol=1e-10)


@pytest.mark.parametrize("ridge", [1e-20, 1e-12])
def test_a_faint_ridge_averages_a_repeated_row_of_a_wide_matrix(ridge):
    rows = np.random.default_rng(0).standard_normal((3, 20))
    x = np.linalg.pinv(rows) @ [1, 2, 4]
    fit = sla.lstsq(rows[[0, 1, 2, 2]], [1, 2, 3, 5], ridge=ridge)
    np.testing.assert_allclose(fit.x, x, atol=1e-12)
    assert fit.residual_norm == pytest.approx(2**0.5)
