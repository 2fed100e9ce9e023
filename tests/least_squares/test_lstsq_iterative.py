"""Sparse least squares without a factor: ridges and null spaces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import relative_error
from scipy import sparse

import sketchla as sla


@pytest.mark.parametrize("intercept", [False, True])
def test_ridge_on_text_sized_input_needs_no_factor(intercept):
    rng = np.random.default_rng(10)
    m, n = 30_000, 120_000
    words = (n * rng.random(20 * m) ** 4).astype(int)
    A = sparse.csr_array((rng.random(20 * m), (np.repeat(np.arange(m), 20), words)), shape=(m, n))
    b = rng.standard_normal(m) + 3
    fit = sla.lstsq(A, b, ridge=2.0, intercept=intercept)
    r = b - A @ fit.x - fit.intercept
    assert fit.method == "iterative"
    assert relative_error(A.T @ r, 2 * fit.x) < 1e-10
    assert not intercept or abs(r.mean()) < 1e-12
    with pytest.raises(ValueError, match="iterative route has none"):
        sla.factor(A).leverage_scores()


@pytest.mark.parametrize("redundant", [0, 1, 5])
@pytest.mark.parametrize("intercept", [False, True])
def test_iterative_route_on_badly_scaled_columns(redundant, intercept):
    rng = np.random.default_rng(12)
    A = rng.integers(-9, 9, (3000, 150)) * (rng.random((3000, 150)) < 0.05)
    A = np.hstack([A, A[:, :redundant] + A[:, 9 : 9 + redundant], np.zeros((3000, 1))])
    A, b = sparse.csr_array(A * 2.0 ** rng.integers(-12, 12, A.shape[1])), rng.random(3000)
    fit, truth = (sla.lstsq(A, b, intercept=intercept, method=m) for m in ("iterative", "direct"))
    assert_allclose(fit.x, truth.x, rtol=1e-7)


def test_iterative_route_with_a_large_mean():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        u, v, noise = rng.integers(-9, 9, (3, 60))
        A = np.column_stack([u, v, u + v, np.eye(4)[np.arange(60) % 4], np.full(60, 0.1)])
        fit = sla.lstsq(A, 2.0**20 + noise / 2**27, intercept=True, method="iterative")
        # Rounding in b's own size allows 2⁻³² here.
        assert_allclose(fit.x, sla.lstsq(A, noise / 2**27, intercept=True).x, rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", "dD")
@pytest.mark.parametrize("intercept", [False, True])
def test_wide_sparse_ridge_takes_few_steps(both_paths, dtype, intercept):
    rng = np.random.default_rng(0)
    A = sparse.random_array((150, 4000), density=0.02, dtype=dtype, format="csr", random_state=rng)
    b, w = 5 + rng.standard_normal((150, 4)).view(dtype), rng.uniform(0.01, 1, 150)
    options = {"ridge": 1e-3, "weights": w, "intercept": intercept}
    fit = sla.lstsq(A, b, method="iterative", **options)
    a_mean, b_mean = (intercept * w @ part / w.sum() for part in (A.toarray(), b))
    C = A.toarray() - a_mean
    x = C.conj().T @ np.linalg.solve(C @ C.conj().T + np.diag(1e-3 / w), b - b_mean)
    assert relative_error(fit.x, x) < 1e-11 and fit.passes < 80
    np.testing.assert_allclose(fit.intercept, b_mean - a_mean @ x, atol=1e-10)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_a_faint_ridge_leaves_nothing_in_the_null_space(scale):
    rng = np.random.default_rng(0)
    A, b = rng.standard_normal((30, 120)) * (rng.random((30, 120)) < 0.08), rng.standard_normal(30)
    A[10:20] = A[:10]
    options = {"ridge": 1e-20 * scale**2, "intercept": True, "method": "iterative"}
    x = sla.lstsq(sparse.csr_array(A * scale), b, **options).x * scale
    assert relative_error(x, np.linalg.pinv(A - A.mean(axis=0), 1e-12) @ (b - b.mean())) < 1e-12


@pytest.mark.parametrize("ridge", [1e-12, 1e-8, 1e-5])
@pytest.mark.parametrize(("dtype", "error"), [("d", 1e-11), ("f", 1e-4)])
def test_a_small_ridge_with_mostly_empty_columns(ridge, dtype, error):
    rng = np.random.default_rng(0)
    A = rng.uniform(0.2, 1, (200, 2000)) * (rng.random((200, 2000)) < 0.003)
    A = A[A.any(axis=1)].astype(dtype)
    b, exact = rng.standard_normal(len(A)).astype(dtype), A.astype(float)
    x = exact.T @ np.linalg.solve(exact @ exact.T + ridge * np.eye(len(A)), b)
    fit = sla.lstsq(sparse.csr_array(A), b, ridge=ridge, method="iterative")
    assert relative_error(fit.x, x) < error


@pytest.mark.parametrize("shape", [(1600, 505), (505, 1600)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("flaw", "dtype"),
    [(None, "D"), ("empty", "d"), ("repeat", "d"), ("repeat", "D"), ("many repeats", "d")]
    + [("chain", "d"), ("whole chain", "d"), ("whole chain", "D"), ("faint link", "d")]
    + [(gap, "d") for gap in (1e-6, 1e-9, 1e-12)],
)
@pytest.mark.usefixtures("one_thread")
def test_dependent_and_nearly_dependent_columns(shape, intercept, flaw, dtype):
    rng, is_wide = np.random.default_rng(0), shape[0] < shape[1]
    T = sparse.random_array(sorted(shape), density=0.015, dtype=dtype, random_state=rng).toarray()
    if isinstance(flaw, float):
        T[7] = T[8] + flaw * T[7]
    elif flaw == "many repeats":
        T[:20] = 2 * T[20:40] - T[40:60]
    elif flaw in ("chain", "whole chain"):
        T[7] = rng.choice([-1, 2] if flaw == "whole chain" else [-1, 2, 1 + 1e-7], 400) @ T[100:500]
    elif flaw == "faint link":
        T[7], T[9] = T[8], T[10] + 1e-9 * T[11]
    elif flaw:
        T[7] = T[8] if flaw == "repeat" else 0
    A, b = T if is_wide else T.T * rng.lognormal(0, 3, len(T)), rng.standard_normal(shape[0])
    options = {"intercept": intercept, "weights": rng.uniform(0.5, 1, len(b))}
    truth = sla.lstsq(A, b, method="direct", **options)
    assert sla.lstsq(sparse.csr_array(A), b, **options).rank == truth.rank
    if not (isinstance(flaw, float) or flaw == "faint link"):
        fit = sla.lstsq(sparse.csr_array(A), b, method="iterative", **options)
        assert relative_error(fit.x, truth.x) < 1e-11


@pytest.mark.parametrize("kind", ["repeats", "indicators", "both"])
@pytest.mark.parametrize("method", ["auto", "iterative"])
@pytest.mark.usefixtures("one_thread")
def test_common_null_spaces(kind, method):
    rng = np.random.default_rng(0)
    parts = [np.eye(200)[rng.permutation(3000) % 200] for _ in range(3)]
    if kind == "repeats":
        parts = [part * rng.standard_normal((3000, 1)) for part in parts]
    if kind != "indicators":
        parts.append(0.3 * parts[0][:, :40])
    A, b = sparse.csr_array(np.hstack(parts)), rng.standard_normal(3000)
    fit = sla.lstsq(A, b, method=method)
    x, _, rank, _ = np.linalg.lstsq(A.toarray(), b, rcond=1e-12)
    assert fit.rank == (rank if method == "auto" else None) and relative_error(fit.x, x) < 1e-13


@pytest.mark.parametrize("method", ["auto", "iterative"])
def test_a_heavy_row_does_not_hide_the_others(method):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((600, 4000)) * (rng.random((600, 4000)) < 0.005)
    A[0], b, w = 1, rng.standard_normal(600), np.append(1e12, np.ones(599))
    fit = sla.lstsq(sparse.csr_array(A), b, weights=w, method=method)
    assert relative_error(fit.x, A.T @ np.linalg.solve(A @ A.T, b)) < 1e-13


def test_iteration_keeps_every_digit_of_single_precision():
    rng = np.random.default_rng(0)
    A = (rng.standard_normal((2500, 505)) * (rng.random((2500, 505)) < 0.01)).astype("f")
    b = rng.standard_normal(2500).astype("f")
    fit = sla.lstsq(sparse.csr_array(A), b, method="iterative")
    x = np.linalg.lstsq(A.astype(float), b)[0]
    assert fit.method == "iterative" and relative_error(fit.x, x) < 1e-7
