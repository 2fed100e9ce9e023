"""`Kernel` against scikit-learn's stored matrices."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import DotProduct, Matern, WhiteKernel
from sklearn.metrics.pairwise import pairwise_kernels

import sketchla as sla
from sketchla.rows import kernel as kernel_rows

RNG = np.random.default_rng(0)
X, Y = (RNG.random((m, 6)) * (RNG.random((m, 6)) < 0.6) for m in (101, 45))
NAMED = [
    ("rbf", {}),
    ("laplacian", {"gamma": 0.7}),
    ("linear", {}),
    ("poly", {}),
    ("polynomial", {"degree": 2.5, "gamma": 3.0, "coef0": 0.5}),
    ("sigmoid", {"coef0": -0.3}),
    ("cosine", {}),
    ("chi2", {"gamma": 0.3}),
    ("additive_chi2", {}),
    *(("matern", {"nu": nu, "gamma": 0.6}) for nu in (0.5, 1.5, 2.5, 0.8, 4.0, np.inf)),
]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(kernel_rows, "STORED_SIDE", 70)
    monkeypatch.setattr(kernel_rows, "LONG_SIDE", 39)


def reference(x, y, name, options):
    if name == "matern":
        return Matern(1 / options["gamma"], nu=options["nu"])(x, y)
    return pairwise_kernels(x, y, metric=name, **options)


def rbf(x, y):
    return np.exp(-cdist(x, y, "sqeuclidean"))


def check(K, expected, tolerance=1e-13):
    close = {"rtol": tolerance, "atol": 30 * tolerance}
    assert K.shape == expected.shape
    assert_allclose(K.toarray(), expected, **close)
    assert_allclose(K.diagonal(), expected.diagonal(), **close)
    for k in 2, 33:
        V = np.random.default_rng(k).standard_normal((K.shape[1], k))
        assert_allclose(K @ V, expected @ V, **close)
    u = np.exp(1j * np.arange(K.shape[0]))
    assert_allclose(u @ K, u @ expected, **close)


@pytest.mark.parametrize(("name", "options"), NAMED)
def test_named_kernels_agree_with_scikit_learn(both_paths, name, options):
    # scikit-learn moves distances of zero by ε at general orders.
    tolerance = 1e-12 if name == "matern" else 1e-13
    check(sla.Kernel(X, name, **options), reference(X, X, name, options), tolerance)
    check(sla.Kernel(X, name, Y, **options), reference(X, Y, name, options), tolerance)


@pytest.mark.parametrize(("name", "options"), NAMED[:10])
def test_sparse_points(name, options):
    x = X[:50]
    check(sla.Kernel(sparse.coo_matrix(x), name, **options), reference(x, x, name, options))
    mixed = sla.Kernel(x, name, sparse.csc_array(Y), **options)
    assert_allclose(mixed.toarray(), reference(x, Y, name, options), atol=1e-13)


def test_many_features_and_long_tiles(monkeypatch):
    monkeypatch.setattr(kernel_rows, "LONG_SIDE", 290)
    monkeypatch.setattr(kernel_rows, "STORED_SIDE", 290)
    for features in 2, 300:
        x = np.random.default_rng(1).standard_normal((330, features)) / features**0.5
        with large_paths():
            check(sla.Kernel(x, gamma=1), rbf(x, x))


def test_the_exponential_is_right_to_rounding_over_its_range():
    t = np.append(np.linspace(0, 707, 4001), [709, 1e300])
    with large_paths():
        values = sla.Kernel([0.0], "laplacian", t, gamma=1).toarray()[0]
    assert_allclose(values, np.exp(-t), rtol=5e-16, atol=1e-307)


def test_matern_of_high_order_neither_overflows_nor_loses_digits():
    import mpmath

    r, nu = np.array([1e-9, 1e-3, 0.5, 3.0]), 150.3
    z = [mpmath.sqrt(2 * nu) * value for value in r]
    expected = [float(2 * (v / 2) ** nu * mpmath.besselk(nu, v) / special.gamma(nu)) for v in z]
    assert_allclose(sla.Kernel([0.0], "matern", r, nu=nu).toarray()[0], expected, rtol=1e-12)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "matern"])
def test_distances_do_not_cancel(both_paths, store, name):
    t = np.arange(120)[:, None] / 64
    expected = sla.Kernel(t, name, gamma=1).toarray()
    K = sla.Kernel(store((4096 + t).astype(np.float32)), name, gamma=1)
    assert K.dtype == np.float32
    assert_allclose(K.toarray(), expected, rtol=1e-7)
    # No single shift would serve two clusters that lie far apart.
    apart = sla.Kernel(store(np.vstack([t + 2.0**40, t - 2.0**40])), name, gamma=1).toarray()
    assert_allclose(apart, np.kron(np.eye(2), expected), rtol=1e-14)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_large_integers_keep_their_differences(store):
    t = np.arange(20)[:, None]
    K = sla.Kernel(store(17 * 10**17 + t), "rbf", store(17 * 10**17 + t[5:]), gamma=1)
    assert_allclose(K.toarray(), rbf(t, t[5:]), rtol=1e-14)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_scale_does_not_matter(both_paths, scale):
    for name in "matern", "laplacian", "chi2":
        expected = sla.Kernel(X, name, gamma=1).toarray()
        assert_allclose(sla.Kernel(X * scale, name, gamma=1 / scale).toarray(), expected, 1e-13)
    assert_allclose(sla.Kernel(X * scale, "cosine").toarray(), reference(X, X, "cosine", {}), 1e-13)
    far = sla.Kernel(np.arange(5) * 1e200, "matern")
    assert_array_equal(far.toarray(), np.eye(5))


def test_a_function_need_not_be_symmetric_or_real(both_paths):
    def function(x, y):
        x *= 2  # the blocks are the function's own
        return np.exp(1j * x @ y.T) + x[:, :1]

    check(sla.Kernel(X, function), function(X.copy(), X))
    check(sla.Kernel(X, function, Y).T, function(X.copy(), Y).T)


def test_a_function_runs_on_threads_with_the_users_settings():
    seen, both = set(), threading.Barrier(2, timeout=60)

    def function(x, y):
        if len(x) > 3 and (mark := (threading.get_ident(), np.geterr()["over"])) not in seen:
            seen.add(mark)
            both.wait()
        return x @ y.T

    with large_paths(), np.errstate(over="raise"):
        sla.Kernel(X, function) @ np.ones(len(X))
    assert [setting for _, setting in seen] == ["raise", "raise"]


def test_it_works_wherever_a_matrix_does(both_paths):
    K, A = sla.Kernel(X, gamma=1), rbf(X, X)
    tall, B = sla.Kernel(X, Y=Y[:9], gamma=1), rbf(X, Y[:9])
    for method in "krylov", "direct":
        found = sla.eigh(K, 3, method=method, rng=0)
        assert_allclose(found.values, np.linalg.eigvalsh(A)[:-4:-1])
    for matrix, entries in (K, A), (tall, B), (tall.T, B.T):
        assert_allclose(sla.svd(matrix, 3, rng=0).s, np.linalg.svd(entries)[1][:3])
    assert_allclose(sla.pca(tall, 2, rng=0).variances, np.linalg.eigvalsh(np.cov(B.T))[:-3:-1])
    assert_allclose(sla.lstsq(tall, X[:, 0]).x, np.linalg.lstsq(B, X[:, 0])[0])
    assert_allclose(sla.lstsq(tall.T, Y[:9, 0]).x, np.linalg.pinv(B.T) @ Y[:9, 0], atol=1e-11)
    assert_allclose(np.asarray(sla.matmul(K, tall, rtol=0)), A @ B)
    assert_allclose(np.asarray(sla.gram(tall, rtol=0)), B.T @ B)
    assert_allclose(sla.leverage_scores(tall), (np.linalg.qr(B)[0] ** 2).sum(axis=1))
    S = sla.OSNAP(12, len(X), rng=0)
    assert_allclose(S @ K, S.toarray() @ A, atol=1e-12)
    assert_allclose(K @ S.T, A @ S.toarray().T, atol=1e-12)
    assert_allclose(K @ tall, A @ B)
    assert_allclose(tall.aslinearoperator().H @ X, B.T @ X)


def test_types_shapes_pickles_and_progress(capsys):
    K = sla.Kernel(X.astype(np.float32), Y=Y.astype(np.float32)).T
    assert (K @ np.ones(len(X), np.float32)).dtype == np.float32
    assert_array_equal(np.asarray(pickle.loads(pickle.dumps(K))), K.toarray())
    assert sla.Kernel(X[:0], Y=Y).toarray().shape == (0, len(Y))
    assert_array_equal(sla.Kernel(X, Y=Y[:0]) @ np.ones(0), np.zeros(len(X)))
    assert (K @ np.ones((len(X), 0))).shape == (len(Y), 0)
    K.dot(X, progress=True)
    assert "kernel" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sla.Kernel(X, "gauss"), "kernel must be one of"),
        (lambda: sla.Kernel(X, degree=2), "no parameter degree"),
        (lambda: sla.Kernel(X, gamma=-1), "gamma must be finite and not negative"),
        (lambda: sla.Kernel(X, "matern", nu=0), "nu must be above 0"),
        (lambda: sla.Kernel(X, Y=Y[:, :2]), "6 features and Y has 2"),
        (lambda: sla.Kernel([[1.0], [np.nan]]), "X contains NaN or infinity in column 0, row 1"),
        (lambda: sla.Kernel(X - 1, "chi2"), "negative entries"),
        (lambda: sla.Kernel(X + 1j), "X is complex"),
        (lambda: sla.Kernel(pd.DataFrame(X), Y=pd.DataFrame(Y).iloc[:, ::-1]), "name their"),
        (lambda: sla.Kernel(X, lambda x, y: y @ x.T), r"returned the shape \(3, 2\)"),
        (lambda: sla.Kernel(X, lambda x, y: np.nan * x @ y.T), "kernel returned NaN"),
        (lambda: sla.Kernel(X * 1e200, "linear") @ X, "entries that overflow"),
        (lambda: sla.Kernel(X - 1 / 2, "poly", degree=0.5, coef0=0).toarray(), "fractional"),
        (lambda: sla.Kernel(X) @ Y, "V has length 45 where the kernel has 101"),
        (lambda: sla.Kernel(X) @ (X * np.nan), "V contains NaN"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_storing_a_huge_kernel_is_refused_at_once():
    with pytest.raises(MemoryError, match="storing K"):
        sla.Kernel(np.zeros(3_000_000)).toarray()


def test_long_products_are_shared_out_by_bands(both_paths):
    x, V = np.tile(X, (8, 1)), RNG.standard_normal((len(Y), 2)) * [1, 1j]
    assert_allclose(sla.Kernel(x, Y=Y, gamma=1) @ V, rbf(x, Y) @ V, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_white_noise_is_not_dropped_quietly(dtype):
    points, smooth = X.astype(dtype), Matern() + DotProduct()
    noisy = smooth + WhiteKernel(1e-3)
    with pytest.raises(ValueError, match="pass its level as ridge"):
        sla.Kernel(points, noisy)
    assert_allclose(sla.Kernel(points, smooth).toarray(), smooth(points), rtol=1e-5)
    assert_allclose(sla.Kernel(Y, noisy, Y=points).toarray(), noisy(Y, points), rtol=1e-5)
