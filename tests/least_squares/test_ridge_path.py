"""`ridge_path` against refits, and against the same formulas in 400-digit arithmetic."""

import os
import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from reference import conditioned, relative_error
from scipy import sparse

import sketchla as sla
from sketchla.least_squares.ridge_path import high_leverage, krylov, leave_one_out, plan, validation

CASES = int(os.environ.get("SKETCHLA_CASES", 30))
RIDGES = [10.0, 0.0, 1e-3, 0.5]
TINY_RIDGES = [0.0, 1e-14, 1e-9, 1e-5, 1.0]


def problem(m, n, seed=0, dtype=float):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((m, n)) + 1
    A = A + 1j * rng.standard_normal((m, n)) if dtype is complex else A
    return A, A[:, :2] + rng.standard_normal((m, 2)) + 3, rng.uniform(0.5, 2, m)


def refit(A, b, w, ridge, intercept):
    """NumPy's fit of least norm."""
    means = [np.average(part, axis=0, weights=w) * intercept for part in (A, b)]
    left, right = (
        np.sqrt(w)[:, None] * (part - mean) for part, mean in zip((A, b), means, strict=True)
    )
    u, s, vh = np.linalg.svd(left, full_matrices=False)
    gains = np.where(s > 1e-12 * s[0], s / (s**2 + ridge + 1e-300), 0)
    x = vh.conj().T @ (gains[:, None] * (u.conj().T @ right))
    return x, means[1] - means[0] @ x


def refitted_scores(A, b, w, ridges, intercept, folds=None):
    folds, scores = (
        np.arange(len(A)) if folds is None else folds,
        np.zeros((len(ridges), b.shape[1])),
    )
    for index, ridge in enumerate(ridges):
        for fold in np.unique(folds):
            out = folds == fold
            x, constant = refit(A[~out], b[~out], w[~out], ridge, intercept)
            scores[index] += w[out] @ abs(b[out] - A[out] @ x - constant) ** 2
    return scores / w.sum()


def exact_path(A, b, w, ridges, intercept):
    """x and the scores of one real target. A ridge of 1e-120 stands for the limit at zero."""
    xs, scores = [], []
    with mpmath.workdps(400):
        exact = np.frompyfunc(mpmath.mpf, 1, 1)
        X, b, w = exact(np.hstack([A, np.ones((len(A), int(intercept)))])), exact(b), exact(w)
        for ridge in ridges:
            system, size = np.hstack([X.T * w @ X, X.T * w]), X.shape[1]
            system[np.diag_indices(A.shape[1])] += mpmath.mpf(ridge or 1e-120)
            for j in range(size):
                pivot = system[j] / system[j, j]
                system = system - np.outer(system[:, j], pivot)
                system[j] = pivot
            x = system[:, size:] @ b
            errors = (b - X @ x) / (1 - (X * system[:, size:].T).sum(axis=1))
            xs.append(x[: A.shape[1]].astype(float))
            scores.append(float(w @ errors**2 / w.sum()))
    return np.array(xs), np.array(scores)


def check_against_refits(path, A, b, w, intercept, rtol=1e-10):
    for index, ridge in enumerate(path.ridges):
        x, constant = refit(A, b, w, ridge, intercept)
        assert relative_error(path.x[index], x) < 1e-11
        np.testing.assert_allclose(path.intercept[index], constant, atol=1e-10)
    scores = refitted_scores(A, b, w, path.ridges, intercept, path.folds)
    np.testing.assert_allclose(path.target_scores, scores, rtol)
    np.testing.assert_allclose(path.scores, scores.mean(axis=1), rtol)
    assert path.best == path.ridges[path.best_index] == path.ridges[scores.mean(axis=1).argmin()]


@pytest.mark.parametrize("shape", [(25, 4), (9, 8), (8, 8), (9, 20)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kind", ["plain", "weighted", "sparse", "complex", "complex b"])
def test_scores_equal_refits(shape, intercept, kind):
    A, b, w = problem(*shape, dtype=complex if kind == "complex" else float)
    b = b + 1j * b[::-1] if kind == "complex b" else b
    w[2] *= kind != "weighted"
    given = sparse.csc_array(A) if kind == "sparse" else A
    path = sla.ridge_path(
        given, b, RIDGES, weights=None if kind == "plain" else w, intercept=intercept
    )
    assert (path.validation, path.folds) == ("leave-one-out", None)
    check_against_refits(path, A, b, np.ones_like(w) if kind == "plain" else w, intercept, 1e-9)


def hard_problem(name):
    A, b, w = problem(*((7, 9) if name.startswith("wide") else (14, 5)), seed=1)
    if "singleton" in name:
        A[:, 3:] = np.eye(14)[:, [2, 9]]
    if "categories" in name:
        A[:, 1:] = np.eye(4)[[0, 1, *[2, 3] * 6]]
    if "units" in name:
        A[:, :3] *= [1e-9, 1e12, 1e-3]
    if "outlier" in name:
        A[4] *= 1e5
    if "sentinel" in name:
        A[4, 0] = 1e20
    if "heavy" in name:
        w[[3, 5]] *= [1e9, 1e13]
    if "twins" in name:
        A[1] = A[0]
    if "offset" in name:
        A[:, 0] += 1e6
    return A, b[:, 0], w


HARD = ["singleton", "singleton units", "categories", "units", "outlier", "sentinel", "heavy"]
HARD += ["singleton offset", "wide units", "wide twins", "wide twins units", "wide heavy"]


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("intercept", [False, True])
def test_leverage_near_one_and_tiny_ridges(name, intercept):
    A, b, w = hard_problem(name)
    xs, scores = exact_path(A, b, w, TINY_RIDGES, intercept)
    for first in 0, 1:
        path = sla.ridge_path(A, b, TINY_RIDGES[first:], weights=w, intercept=intercept)
        np.testing.assert_allclose(path.scores, scores[first:], 1e-7)
        for ridge, x, exact in zip(path.ridges, path.x, xs[first:], strict=True):
            alone = sla.lstsq(A, b, weights=w, ridge=ridge, intercept=intercept).x
            units = abs(A).max(axis=0)
            errors = [relative_error(found * units, exact * units) for found in (x, alone)]
            assert errors[0] < max(100 * errors[1], 1e-9)


@pytest.mark.parametrize("seed", [1, 9, 133, 241, *range(1000, 1000 + CASES)])
def test_random_small_problems(seed):
    """Small integers make exact dependencies common, and powers of two keep them exact."""
    rng = np.random.default_rng(seed)
    m, n, intercept = rng.integers(2, 13), rng.integers(1, 9), bool(seed % 2)
    A = rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < rng.choice([0.3, 1])) * 1.0
    if rng.random() < 0.3:
        A += rng.standard_normal((m, n))
    if rng.random() < 0.3:
        A[:, -1] = A[:, 0]
    if rng.random() < 0.3:
        A[-1] = A[0]
    if rng.random() < 0.4:
        A *= 2.0 ** rng.integers(-25, 25, n)
    w = 4.0 ** rng.integers(-10, 10, m) if rng.random() < 0.3 else np.ones(m)
    if m > 3 and rng.random() < 0.3:
        w[1] = 0
    b, ridges = rng.standard_normal(m), [0, 1e-12, 1e-6, 1, 1e6][rng.integers(0, 3) :]
    path = sla.ridge_path(A, b, ridges, weights=w, intercept=intercept)
    np.testing.assert_allclose(path.scores, exact_path(A, b, w, ridges, intercept)[1], 1e-7)


def test_the_rows_of_small_categories_are_not_refitted(monkeypatch):
    rng = np.random.default_rng(0)
    codes = np.concatenate([np.arange(210), rng.integers(150, 210, 300)])
    A = sparse.hstack([sparse.eye_array(210).tocsr()[codes], rng.standard_normal((510, 2))]).tocsr()
    b = rng.standard_normal((510, 1))
    monkeypatch.setattr(high_leverage, "refitted_errors", None)
    path = sla.ridge_path(A, b, [0, 1e-12, 1e-7], intercept=True)
    np.testing.assert_allclose(path.scores, path.scores[0], 1e-6)
    # A row alone in its category is predicted by the mean effect of the other categories.
    A, b = A.toarray(), b[:, 0]
    X = np.linalg.pinv(A)
    x, complements = X @ b, 1 - np.einsum("ij,ji->i", A, X)
    alone = np.bincount(codes)[codes] == 1
    errors = (b - A @ x) / np.where(alone, 1, complements)
    errors[alone] = (x[:210] - (x[:210].sum() - x[:210]) / 209)[codes[alone]]
    assert path.scores[0] == pytest.approx((errors**2).mean(), 1e-10)


@pytest.mark.parametrize("cond", [1e1, 1e5, 1e11])
def test_large_problems_at_any_condition(cond):
    rng = np.random.default_rng(0)
    A, b = conditioned(3000, 30, cond, rng), rng.standard_normal(3000)
    b += A @ rng.standard_normal(30)
    ridges = np.array([1e-18, 1e-10, 1e-3, 1e4, 1e20])
    with large_paths(block_bytes=1 << 17):
        path = sla.ridge_path(A, b, ridges)
    u, s, vh = np.linalg.svd(A, full_matrices=False)
    for index, ridge in enumerate(ridges):
        shares, left = s**2 / (s**2 + ridge), s[0] / np.hypot(s[-1], ridge**0.5)
        errors = (b - u @ (shares * (b @ u))) / (1 - u**2 @ shares)
        assert path.scores[index] == pytest.approx((errors**2).mean(), 1e-11 + 1e-17 * left)
        assert relative_error(path.x[index], (shares / s * (b @ u)) @ vh) < 1e-13 * max(left, 1)
    assert path.backward_error < 1e-15
    assert (path.method == "gram") == (cond < 1e7)


@pytest.mark.parametrize(("cond", "scale"), [(3, 1), (30, 1), (1e4, 1), (3, 1e40)])
def test_single_precision_leaves_the_scores_exact(cond, scale, monkeypatch):
    rng = np.random.default_rng(0)
    A, b = conditioned(20_000, 40, cond, rng) * scale, rng.standard_normal(20_000)
    A[:3] *= 30
    ridges = np.multiply([0, 10, 1e4], scale**2)
    double = sla.ridge_path(A, b, ridges, intercept=True).scores
    monkeypatch.setattr(leave_one_out, "single_pays", lambda _: True)
    scores = sla.ridge_path(A, b, ridges, intercept=True).scores
    np.testing.assert_allclose(scores, double, 1e-10)
    assert (scores != double).any() == (cond < 100 and scale == 1)


@pytest.mark.parametrize("shape", [(20, 3), (6, 9)])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_does_not_matter(shape, scale):
    A, b, _ = problem(*shape)
    A[:, 0] = np.arange(len(A)) == 3
    plain = sla.ridge_path(A, b, RIDGES, intercept=True)
    scaled = sla.ridge_path(A, b * scale, RIDGES, intercept=True)
    assert scaled.best == plain.best
    np.testing.assert_allclose(scaled.x / scale, plain.x, 1e-9)
    scaled = sla.ridge_path(A * scale, b, [0], intercept=True)
    np.testing.assert_allclose(scaled.scores, plain.scores[1], 1e-10)
    np.testing.assert_allclose(scaled.x[0] * scale, plain.x[1], 1e-9)
    root = scale**0.75
    scaled = sla.ridge_path(A * root, b, np.multiply(RIDGES, root**2), intercept=True)
    np.testing.assert_allclose(scaled.scores, plain.scores, 1e-10)


@pytest.mark.parametrize("shape", [(60, 7), (12, 30)])
def test_every_kind_of_input(shape, tmp_path, both_paths):
    import dask.array as da
    import pandas as pd

    A, b, w = problem(*shape)
    A[:, 0] = np.arange(len(A)) == 3
    np.save(tmp_path / "A.npy", A)
    plain = sla.ridge_path(A, b, RIDGES, weights=w, intercept=True)
    for given in np.asfortranarray(A), pd.DataFrame(A), tmp_path / "A.npy", da.from_array(A, 25):
        path = sla.ridge_path(given, b, RIDGES, weights=w, intercept=True)
        np.testing.assert_allclose(path.scores, plain.scores, 1e-10)
        assert relative_error(path.x, plain.x) < 1e-12
    single = sla.ridge_path(A.astype("f"), b.astype("f"), RIDGES, weights=w, intercept=True)
    assert single.x.dtype == single.intercept.dtype == np.float32
    np.testing.assert_allclose(single.scores, plain.scores, 1e-4)


def test_integers_too_large_for_float64():
    k, b = np.arange(12), problem(12, 2)[1][:, 0]
    plain, path = (sla.ridge_path(k + at, b, RIDGES, intercept=True) for at in (0, 17 * 10**17))
    np.testing.assert_allclose(path.scores, plain.scores, 1e-12)
    np.testing.assert_allclose(path.intercept, plain.intercept - 17e17 * plain.x[:, 0], 1e-12)


@pytest.mark.parametrize("shape", [(40, 6), (16, 40)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("route", ["factor", "krylov", "complex krylov", "stalled krylov"])
def test_folds_equal_refits(shape, intercept, route, monkeypatch):
    A, b, w = problem(*shape, dtype=complex if "complex" in route else float)
    A[abs(A) < 1], w[2] = 0, 0
    if route != "factor":
        monkeypatch.setattr(validation, "factor_pays", lambda *_: False)
    if "stalled" in route:
        monkeypatch.setattr(krylov, "_MOST_STEPS", 3)
    ridges, folds = (RIDGES, 3) if route != "krylov" else ([0.1, 30, 2], None)
    if route == "krylov":
        monkeypatch.setattr(krylov, "fit_one_by_one", lambda *_: pytest.fail("it fell back"))
    path = sla.ridge_path(
        sparse.csr_array(A), b, ridges, weights=w, intercept=intercept, folds=folds, rng=0
    )
    assert path.validation == f"{folds or 5}-fold"
    assert (path.method == "krylov") == (route == "krylov")
    assert np.ptp(np.bincount(path.folds[w > 0])) <= 1
    check_against_refits(path, A, b, w, intercept, 1e-7)


def test_folds_by_label():
    (A, b, _), labels = problem(30, 3), np.repeat(["x", "a", "m"], 10)
    path = sla.ridge_path(A, b, RIDGES, folds=labels)
    assert path.folds.tolist() == np.repeat([2, 0, 1], 10).tolist()
    check_against_refits(path, A, b, np.ones(30), False)


def test_text_is_not_factored():
    def pays(m, n):
        A = sparse.random_array((m, n), density=5 / n, rng=0)
        return plan.factor_pays(sla.least_squares.factorization.read_model(A), 1, None)

    assert [pays(500, 60_000), pays(20_000, 500), pays(20_000, 60_000)] == [True, True, False]


@pytest.mark.parametrize("shape", [(5, 2), (3, 5)])
def test_zeros_and_repeats(shape):
    b = np.arange(shape[0]) ** 2.0
    path = pickle.loads(pickle.dumps(sla.ridge_path(np.zeros(shape), b, [1, 0, 1], intercept=True)))
    np.testing.assert_allclose(path.scores, b.var() * (len(b) / (len(b) - 1)) ** 2)
    assert not path.x.any()
    assert path.x.shape == (3, shape[1])
    assert "leave-one-out" in repr(path)
    np.testing.assert_allclose(sla.ridge_path(np.zeros(shape), b, [0, 1]).scores, (b**2).mean())
    assert not sla.ridge_path(problem(*shape)[0], 0 * b, [0, 1]).scores.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ridges": []}, "ridges has shape"),
        ({"ridges": [[1, 2]]}, "ridges has shape"),
        ({"ridges": [1, -1]}, "each of ridges must be finite and not negative"),
        ({"ridges": [np.nan]}, "each of ridges must be finite"),
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": 4}, "use fewer folds"),
        ({"folds": [0, 1]}, "folds has shape .* one label for each of 3 rows"),
        ({"folds": [0, 0, 0]}, "at least two labels"),
        ({"folds": [0, 1, np.nan]}, "folds has no label in row 2"),
        ({"weights": [0, 1, 0]}, "give at least two"),
        ({"weights": [1, 1, -1]}, "weights has a negative entry"),
        ({"A": [1, np.nan, 2]}, "A contains NaN or infinity in row 1"),
        ({"b": [1, 2, np.inf]}, "b contains NaN or infinity in row 2"),
        ({"A": np.eye(3, 5), "b": [1, 2, np.inf]}, "b contains NaN or infinity in row 2"),
        ({"A": np.zeros((3, 0))}, "A has no columns"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        sla.ridge_path(**{"A": [1, 2, 4], "b": [1, 2, 3], "ridges": [1]} | change)


def test_folds_must_carry_the_rows_labels():
    frame = pd.DataFrame({"x": [1.0, 2, 4, 3], "y": [1.0, 2, 3, 5], "site": [7, 7, "b", "b"]})
    path = sla.ridge_path(frame[["x"]], frame["y"], [1], folds=frame["site"])
    assert path.folds.tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match=r"folds\.reindex"):
        sla.ridge_path(frame[["x"]], frame["y"], [1], folds=frame["site"].iloc[[0, 2, 1, 3]])
