"""Designs with thousands of indicators, where one wrong column can hide among the right ones."""

from dataclasses import replace

import numpy as np
import pytest
from large_sparse import Case, check, hot, ones_null, panel_null, reference
from numpy.testing import assert_allclose
from reference import relative_error
from scipy import sparse

import sketchla as sla

METHODS = ["auto", "gram", "iterative"]


def fitted(case, method):
    options = {"weights": case.weights, "ridge": case.ridge, "intercept": case.intercept}
    return sla.lstsq(case.A, case.b, method=method, **options)


def trend(dtype, degree=2):
    rng = np.random.default_rng(0)
    groups, year = rng.permutation(100_000) % 12_000, rng.integers(1980, 2021, 100_000)
    b = (
        rng.standard_normal(12_000)[groups]
        + (year - 2000) ** 2 / 1000
        + rng.standard_normal(100_000)
    )
    powers = year[:, None] ** np.arange(1.0, degree + 1)
    A = sparse.hstack([hot(groups), powers], format="csr").astype(dtype)
    return Case(A, b.astype(dtype), ones_null(12_000, degree))


def panel(m, workers, firms, dtype="d", **options):
    rng = np.random.default_rng(0)
    parts = hot(np.arange(m) % workers), hot(rng.integers(0, firms, m))
    A = sparse.hstack(parts, format="csr")
    b = 10 + A @ rng.standard_normal(A.shape[1]) + rng.standard_normal(m)
    return Case(A.astype(dtype), b.astype(dtype), panel_null(*parts), **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("intercept", [False, True])
def test_a_weak_trend_is_found(method, dtype, intercept):
    case = trend(dtype)._replace(intercept=intercept)
    fit = fitted(case, method)
    assert_allclose(fit.x[-2:], [-4, 1e-3], rtol=0.1)
    assert_allclose(fit.x[-2:], reference(case).x[-2:].astype(float), rtol=1e-6)
    check(case, fit)


def test_the_check_rejects_the_fit_without_the_trend():
    case = trend("f")
    fit = fitted(case, "auto")
    flat = sla.lstsq(case.A[:, :-1], case.b).x
    with pytest.raises(AssertionError):
        check(case, replace(fit, x=np.append(flat, flat[:1] * 0)))


def test_a_trend_too_weak_for_a_gram_matrix():
    case = trend("d", 4)
    fit, centred = fitted(case, "auto"), case.A[:, -4].toarray() - 2000
    mild = sla.lstsq(sparse.hstack([case.A[:, :-4], centred[:, None] ** np.arange(1, 5)]), case.b)
    assert (fit.method, fit.rank) == ("direct", 12_004)
    assert fit.residual_norm == pytest.approx(mild.residual_norm, rel=1e-9)
    assert fit.x[-1] == pytest.approx(mild.x[-1], rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("ridge", [1e-20, 1e-11, 1e-6])
def test_a_faint_ridge(method, dtype, ridge):
    case = panel(6000, 1500, 100, dtype, ridge=ridge)
    fit, truth = fitted(case, method), reference(case)
    check(case, fit)
    # Along the null space the perturbation bound is eps over the ridge's share of a mean column.
    # For the faintest ridges that is above 1, and would allow any x.
    bound = 10 * 2.0**-52 * (case.A.nnz / 1600) / ridge if ridge == 1e-6 else 1e-10
    assert relative_error(fit.x, truth.x.astype(float)) < (1e-7 if dtype == "f" else bound)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("in_the_rows", [False, True])
def test_the_least_norm_under_uneven_weights(method, in_the_rows):
    weights = np.tile(10 ** np.random.default_rng(1).uniform(-9, 9, 30_000), 4)
    case = given = panel(120_000, 30_000, 300, weights=weights)
    if in_the_rows:
        roots = np.sqrt(weights)
        given = Case(sparse.csr_array(case.A * roots[:, None]), case.b * roots, case.null)
    x, null = fitted(given, method).x, np.repeat([1, -1], [30_000, 300]) / 30_300**0.5
    assert abs(null @ x) < 1e-10 * np.linalg.norm(x)
    assert relative_error(x, reference(case).x.astype(float)) < 1e-7


def test_indicators_need_not_stand_together():
    case = panel(90_000, 30_000, 50)
    order = np.random.default_rng(0).permutation(30_050)
    fit = sla.lstsq(case.A[:, order], case.b)
    assert (fit.method, fit.rank) == ("gram", 30_049)
    assert relative_error(fit.x, reference(case).x[order].astype(float)) < 1e-12


def test_levels_that_never_occur_get_zero_and_no_standard_error():
    case = panel(3000, 400, 5)
    A = sparse.hstack([sparse.csr_array((3000, 2)), case.A[:, :-1]], format="csr")
    fit, truth = sla.lstsq(A, case.b), sla.lstsq(A.toarray(), case.b, method="direct")
    assert fit.rank == truth.rank == 404
    assert_allclose(fit.x, truth.x, atol=1e-12)
    assert_allclose(fit.standard_errors("HC1"), truth.standard_errors("HC1"))
    assert np.isnan(fit.standard_errors()[:2]).all()


@pytest.mark.parametrize("method", ["auto", "iterative"])
@pytest.mark.parametrize(("workers", "firms"), [(70_017, 11_669), (700_001, 3)])
def test_long_sums_do_not_hide_the_null_vector_of_an_intercept(method, workers, firms):
    fit = fitted(panel(3 * workers, workers, firms, intercept=True), method)
    assert fit.rank in (None, workers + firms - 1)
    for part in fit.x[:workers], fit.x[workers:]:
        assert abs(part.mean()) < 1e-11


# `check` leaves the null space out of its bound, and so asks for more than backward stability. At
# ridge 1e-6 the iteration proves a backward error of 2e-16 with x still 4e-4 off, and stops.
@pytest.mark.parametrize(
    ("method", "ridge"), [("auto", 1e-10), ("auto", 1e-6), ("auto", 1e-2), ("iterative", 1e-10)]
)
def test_a_ridge_that_is_faint_for_heavy_levels_only(method, ridge):
    weights = np.tile(10 ** np.random.default_rng(1).uniform(-9, 9, 600), 4)
    case = panel(2400, 600, 10, weights=weights, ridge=ridge, intercept=True)
    check(case, fitted(case, method))
