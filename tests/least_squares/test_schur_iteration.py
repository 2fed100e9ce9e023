"""`lstsq` on the Schur complement, with no other method to fall back on."""

import numpy as np
import pytest
from large_sparse import Case, check, hot, panel_null
from numpy.testing import assert_allclose
from scipy import sparse

import sketchla as sla
from sketchla.least_squares import factorization, plan
from sketchla.linalg.laplacian import approximate_cholesky
from sketchla.rows import as_rows
from sketchla.rows.patterns import sparse_cross


@pytest.fixture
def schur_only(monkeypatch):
    def first_method(*arguments):
        method = plan_solve(*arguments)[0]
        assert method.schur
        return [method]

    plan_solve = factorization.plan_solve
    monkeypatch.setattr(factorization, "plan_solve", first_method)


@pytest.mark.parametrize("sets", [1, 50])
@pytest.mark.parametrize(
    ("covariates", "intercept", "decades", "ridge", "dtype"),
    [(0, False, 0, 0, "d"), (2, False, 2, 0, "d"), (1, True, 0, 0, "f"), (2, True, 1, 0.01, "d")],
)
def test_the_solution_has_the_least_norm(
    schur_only, sets, covariates, intercept, decades, ridge, dtype
):
    rng, workers = np.random.default_rng(0), np.arange(9000) % 1500
    firms = (workers * (400 // sets) // 1500 + rng.integers(0, 4, 9000)) * sets + workers % sets
    parts = [hot(workers), hot(firms)]
    A = sparse.hstack([*parts, sparse.csr_array(rng.standard_normal((9000, covariates)) + 3)])
    b = 10 + A @ rng.standard_normal(A.shape[1]) + rng.standard_normal(9000)
    weights = 10 ** rng.uniform(-decades, decades, 1500)[workers]
    null = panel_null(*parts, covariates)
    case = Case(A.tocsr().astype(dtype), b.astype(dtype), null, weights, ridge, intercept)
    options = {"weights": weights, "ridge": ridge, "intercept": intercept, "method": "iterative"}
    fit = sla.lstsq(case.A, case.b, **options)
    check(case, fit)
    assert fit.passes < 40


@pytest.mark.parametrize("unit", [1, 1e200, 1j])
def test_an_absorbed_column_and_a_missing_baseline(schur_only, unit):
    rng, workers = np.random.default_rng(1), np.arange(1200) % 300
    firms = rng.integers(0, 20, 1200) * 2 + workers % 2
    absorbed = rng.standard_normal(300)[workers] + rng.standard_normal(40)[firms]
    A = np.c_[
        absorbed,
        hot(firms).toarray()[:, 1:],
        hot(workers).toarray(),
        np.eye(3)[np.arange(1200) // 400],
    ]
    b = rng.standard_normal((1200, 2))
    fit = sla.lstsq(sparse.csr_array(A * unit), b, method="iterative")
    assert_allclose(fit.x * unit, np.linalg.lstsq(A, b, rcond=1e-10)[0], atol=1e-10)


@pytest.mark.parametrize("dtype", ["f", "D"])
@pytest.mark.parametrize(
    ("left", "right", "disjoint"), [(90, 30, True), (4, 3, True), (4, 3, False), (90, 30, False)]
)
def test_cross_products_of_chosen_columns(both_paths, dtype, left, right, disjoint):
    rng = np.random.default_rng(2)
    groups = np.eye(left + 1)[rng.integers(0, left + 1, 200)][:, 1:]
    mask = np.c_[rng.random((200, right)) < 0.3, groups + (not disjoint) * groups[::-1]]
    A = mask * rng.standard_normal(mask.shape) * (1 + 2j * (dtype == "D") * rng.random(mask.shape))
    A = A if dtype == "D" else A.real.astype("f")
    columns = np.arange(right, right + left), np.arange(1, right)
    got = sparse_cross(as_rows(sparse.csr_array(A), "A"), *columns, disjoint=disjoint)
    wide = A.astype("D")
    assert_allclose(got.toarray(), wide[:, columns[0]].conj().T @ wide[:, columns[1]], atol=1e-12)


def test_the_approximate_factor_is_near_the_laplacian():
    rng, n = np.random.default_rng(3), 300
    ends = np.repeat(np.arange(n), 3)
    links = 10 ** rng.uniform(-3, 3, 3 * n), (ends, (ends + rng.integers(1, 9, 3 * n)) % n)
    edges, grounded = sparse.coo_array(links, shape=(n, n)), np.eye(n)[0]
    both = (edges + edges.T).toarray()
    laplacian = np.diag(both.sum(axis=0) + grounded) - both
    values = np.linalg.eigvals(approximate_cholesky(edges, grounded).solve(laplacian)).real
    assert 0.1 < values.min() <= values.max() < 10 < np.linalg.cond(laplacian) / 1e5


def test_errors_make_the_factor_that_the_solve_did_without(monkeypatch):
    rng = np.random.default_rng(4)
    parts = [
        rng.standard_normal((4000, 2)),
        hot(np.arange(4000) % 800),
        hot(rng.integers(0, 40, 4000)),
    ]
    A, b = sparse.hstack(parts, format="csr"), rng.standard_normal(4000)
    truth = sla.lstsq(A, b, method="gram").standard_errors("HC1")
    monkeypatch.setattr(plan, "_WORTH_SECONDS_OVER_SCHUR", 0)
    monkeypatch.setattr(plan, "_WORTH_STEPS_OVER_SCHUR", 0)
    monkeypatch.setattr(plan, "ELIMINATION_PASSES", 1000)
    fit = sla.lstsq(A, b)
    assert fit.method == "iterative"
    assert_allclose(fit.standard_errors("HC1"), truth, rtol=1e-9)


def test_rounding_in_long_sums_hides_no_null_vector(schur_only):
    rng, m = np.random.default_rng(5), 200_000
    parts = [hot(np.arange(m) // 200), hot(rng.integers(0, 40, m)), hot(np.arange(m) % 2)]
    A, b = sparse.hstack(parts, format="csr"), 5 + rng.standard_normal(m)
    x = sla.lstsq(A, b, weights=np.full(m, 0.1), method="iterative").x
    # The solution of least norm gives each category the same sum.
    assert_allclose([x[1000:1040].sum(), x[1040:].sum()], x[:1000].sum(), rtol=1e-10)
