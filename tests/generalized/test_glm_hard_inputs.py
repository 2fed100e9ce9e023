"""Units, rank loss, separation, and samples that mislead."""

import contextlib
import os

import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from glm_reference import coefficients, draw, newton
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

import sketchla as sla
from sketchla.generalized import fit as fitting
from sketchla.generalized.plan import Iterated

CASES = int(os.environ.get("SKETCHLA_CASES", "15"))
families = pytest.mark.parametrize("family", ["logistic", "poisson"])


@pytest.fixture(params=["dense", "sparse", "stacked", "stacked sparse", "iterated"])
def glm(request, monkeypatch):
    """`glm` on each route. Stacking k copies of the rows under weights of 1/k changes nothing."""
    copies = 150 if "stacked" in request.param else 1
    if request.param == "iterated":
        monkeypatch.setattr(fitting, "plan_fit", lambda *_: [Iterated()])

    def fit(A, y, **options):
        A = np.asarray(A, float).reshape(len(y), -1)
        k = min(copies, 1 + 2000 // len(y))
        A, weights = np.repeat(A, k, axis=0), np.full(k * len(y), 1 / k)
        with large_paths(block_bytes=1 << 15) if k > 1 else contextlib.nullcontext():
            A = sparse.csr_array(A) if "sparse" in request.param else A
            return sla.glm(A, np.repeat(y, k), weights=weights, rng=0, **options)

    return fit


def test_units_do_not_stall_the_solver(glm):
    counts = glm([0, 5000], [2, 8], family="poisson", intercept=True)
    assert_allclose(coefficients(counts), [np.log(4) / 5000, np.log(2)], rtol=1e-13)
    labels = glm([0] * 4 + [1e5] * 4, [1, 0, 0, 0, 1, 1, 1, 0], intercept=True)
    assert_allclose(coefficients(labels), [np.log(9) / 1e5, -np.log(3)], rtol=1e-13)
    assert_allclose(labels.standard_errors(), (8 / 3) ** 0.5 / 1e5, rtol=1e-12)


@families
def test_columns_of_any_scale(glm, family):
    A, y = draw(family, 200, 3)
    scales = np.array([1e200, 1, 1e-200])
    fit, plain = (glm(A * s, y, family=family, intercept=True) for s in (scales, 1))
    assert_allclose(fit.x * scales, newton(A, y, family)[:-1], rtol=1e-11)
    assert_allclose(fit.standard_errors("HC0") * scales, plain.standard_errors("HC0"), rtol=1e-10)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_counts_and_weights_of_any_scale(scale):
    A, y = draw("poisson")
    expected, plain = newton(A, y, "poisson"), sla.glm(A, y, family="poisson", intercept=True)
    weighted = sla.glm(A, y, family="poisson", weights=np.full(600, scale), intercept=True)
    assert_allclose(coefficients(weighted), expected, rtol=1e-12)
    assert_allclose(weighted.standard_errors() * scale**0.5, plain.standard_errors())
    counted = sla.glm(np.column_stack([A, np.ones(600)]), y * scale, family="poisson")
    assert_allclose(counted.x, expected + np.eye(6)[-1] * np.log(scale), rtol=1e-11)
    assert_allclose(counted.standard_errors("HC1")[:-1], plain.standard_errors("HC1"))


@families
def test_large_offsets_that_a_column_undoes(family):
    A, y = draw(family)
    fit = sla.glm(A, y, family=family, offset=900 + 500 * A[:, 0], intercept=True)
    assert_allclose(
        np.add(coefficients(fit), [500, 0, 0, 0, 0, 900]), newton(A, y, family), atol=1e-10
    )


def test_large_means_and_large_integers(glm):
    y, k = draw("logistic", 100)[1], np.arange(100)
    expected = newton(k[:, None], y, "logistic")[0]
    assert_allclose(glm(1e14 + k, y, intercept=True).x, expected, rtol=1e-11)
    assert_allclose(sla.glm(17 * 10**17 + k, y, intercept=True).x, expected, rtol=1e-11)


@pytest.mark.parametrize("outlier", [1e6, 1e20])
def test_an_outlier_on_its_own_side_changes_nothing(glm, outlier):
    fit = glm([0, 1, 2, 3, outlier], [0, 1, 0, 1, 1], intercept=True)
    expected = newton(np.arange(4.0)[:, None], np.array([0, 1, 0, 1]), "logistic")
    assert_allclose(coefficients(fit), expected, rtol=1e-11)


def test_rows_without_weight_do_not_count():
    A, y = draw("poisson")
    weights = np.arange(600) % 3 == 0
    A[~weights] += 1e9
    with large_paths():
        fit = sla.glm(A, y, family="poisson", weights=weights, intercept=True, rng=0)
    assert_allclose(coefficients(fit), newton(A[weights], y[weights], "poisson"), atol=1e-12)


@families
def test_rank_loss_gives_the_least_norm(glm, family):
    A, y = draw(family, 200, 2)
    (u, v), (a, b, c) = A.T, newton(A, y, family)
    fit = glm(np.column_stack([u, 3 * u, v, 0 * v, 0 * v + 7]), y, family=family, intercept=True)
    assert_allclose(coefficients(fit), [a / 10, 3 * a / 10, b, 0, 0, c], atol=1e-11)
    assert fit.rank == 3
    assert np.isnan(fit.standard_errors()).tolist() == [True, True, False, True, True]


def test_stored_rounding_is_null(glm):
    A, y = draw("logistic", 500, 2)
    start, duration = 1.7e9 + 1e4 * A[:, 0], 30 + 10 * A[:, 1]
    fit = glm(np.column_stack([start, duration, start + duration]), y, intercept=True)
    a, b = newton(A, y, "logistic")[:2] / [1e4, 10]
    assert fit.rank == 3
    assert_allclose(fit.x, np.array([2 * a - b, 2 * b - a, a + b]) / 3, rtol=1e-6)


def test_float32_rounding_is_null():
    A, y = draw("logistic", 500, 1)
    celsius = (15 + 8 * A).astype(np.float32)
    fit = sla.glm(np.hstack([celsius, celsius + np.float32(273.15)]), y, intercept=True)
    assert fit.rank == 2
    assert_allclose(fit.x, newton(A, y, "logistic")[0] / 16, rtol=1e-4)


@families
@pytest.mark.parametrize("cond", [1e4, 1e10])
def test_ill_conditioned_columns_are_as_accurate_as_their_rounding_allows(family, cond):
    A, y = draw(family, 4000, 8)
    rotation = np.linalg.qr(np.random.default_rng(2).standard_normal((8, 8)))[0]
    mix = np.geomspace(1, 1 / cond, 8)[:, None] * rotation
    with large_paths(block_bytes=1 << 16):
        fit = sla.glm(A @ mix, y, family=family, intercept=True, rng=0)
    assert_allclose(mix @ fit.x, newton(A, y, family)[:-1], atol=1e-15 * cond)


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize(("family", "y"), [("logistic", [0, 1, 1, 1]), ("poisson", [1, 3, 0, 0])])
def test_separation_names_the_column_and_the_remedy(glm, family, y, flip):
    with pytest.raises(ValueError, match=r"column 0 predicts y perfectly.*use a ridge"):
        glm(np.abs(np.array([0, 0, 1, 1]) - flip), y, family=family, intercept=True)


@families
@pytest.mark.parametrize("level", ["a", "c"])
def test_separation_names_no_bystander(family, level):
    A, y = draw(family)
    groups = np.array(list("abc"))[np.arange(600) % 3]
    table = pd.concat([pd.DataFrame(A * 1e5), pd.get_dummies(groups)], axis=1)
    with pytest.raises(ValueError, match=f"column '{level}' predicts y perfectly in 200 "):
        sla.glm(table, y * (groups != level), family=family, intercept=True)


def test_separation_by_a_combination(glm):
    A, y = draw("poisson", 200, 3)
    A[:, 1] = A[:, 0] + (y == 0) * np.abs(A[:, 1])
    with pytest.raises(ValueError, match="columns 0, 1 predict"):
        glm(A, y, family="poisson", intercept=True)
    with pytest.raises(ValueError, match="separation"):
        glm(A, A[:, 0] > A[:, 2] + 0.1, intercept=True)


def test_one_outcome_is_refused_even_under_a_ridge():
    with pytest.raises(ValueError, match=r"intercept.*y is 1 in all rows"):
        sla.glm([0, 1, 2], [1, 1, 0], weights=[1, 1, 0], ridge=1.0, intercept=True)


def test_no_false_alarm(glm):
    assert_allclose(glm(np.eye(3), [2, 5, 9], family="poisson").x, np.log([2, 5, 9]), rtol=1e-13)
    # The classes overlap by 1e-9, and the slope solves exp(slope) ≈ 4e9.
    assert_allclose(
        glm([0, 1, 1 + 1e-9, 2], [0, 1, 0, 1], intercept=True).x, np.log(4e9), rtol=1e-6
    )
    A, y = np.arange(4.0)[:, None], np.array([0, 0, 1, 1])
    ridged = glm(A, y, ridge=1e-4, intercept=True)
    assert_allclose(coefficients(ridged), newton(A, y, "logistic", ridge=1e-4), rtol=1e-10)


def is_separated(A, y, family):
    """Look for a direction that lowers some row's loss and raises none, by linear programming."""
    X = np.column_stack([A, np.ones(len(A))])
    side = 1.0 * (y == 1) * (family == "logistic") - (y == 0)
    signed, inner = X * side[:, None], X[side == 0]
    limits = {"A_eq": inner, "b_eq": np.zeros(len(inner)), "bounds": (-1, 1)}
    return linprog(-signed.sum(axis=0), -signed, np.zeros(len(X)), **limits).fun < -1e-7


@families
@pytest.mark.parametrize("iterated", [False, True])
def test_separation_is_reported_just_when_a_linear_program_finds_it(family, iterated, monkeypatch):
    if iterated:
        monkeypatch.setattr(fitting, "plan_fit", lambda *_: [Iterated()])
    outcomes = set()
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        m, n = rng.integers(4, 40), rng.integers(1, 7)
        A = np.round(rng.standard_normal((m, n)) * rng.choice([0.4, 1, 30], n))
        A = A if seed % 3 else A @ rng.integers(-2, 3, (n, n))
        y = rng.poisson(rng.choice([0.2, 1]), m)
        y = np.minimum(y, 1) if family == "logistic" else y
        A_in_units = A * 10.0 ** rng.integers(-6, 7, n)
        outcomes.add(separated := is_separated(A, y, family))
        with (
            pytest.raises(ValueError, match="separation") if separated else contextlib.nullcontext()
        ):
            sla.glm(A_in_units, y, family=family, intercept=True)
    assert outcomes == {False, True}


@families
@pytest.mark.parametrize("case", ["rare events", "sorted", "rare indicator", "heavy tail"])
def test_a_sample_that_misleads_costs_no_accuracy(family, case):
    A, y = draw(family, 60_000, 3, level=-9.5 if case == "rare events" else -0.3)
    if case == "sorted":
        order = np.lexsort([A[:, 0], y])
        A, y = A[order], y[order]
    elif case == "rare indicator":
        A[:, 2], y[[5, 30_007, 59_003]] = 0, [0, 1, 1]
        A[[5, 30_007, 59_003], 2] = 1
    elif case == "heavy tail":
        A[:, 2] = np.random.default_rng(3).standard_cauchy(60_000)
    with large_paths(block_bytes=1 << 20):
        fit = sla.glm(A, y, family=family, intercept=True, rng=0)
    assert_allclose(coefficients(fit), newton(A, y, family), rtol=1e-10)


def test_separation_that_the_sample_misses():
    A, y = draw("logistic", 60_000, 3)
    A[:, 2] = np.arange(60_000) == 777
    with large_paths(block_bytes=1 << 20), pytest.raises(ValueError, match="column 2 predicts"):
        sla.glm(A, y, intercept=True, rng=0)


def test_empty_and_wide_shapes():
    assert sla.glm(np.zeros((4, 0)), [0, 1, 1, 1], intercept=True).intercept == pytest.approx(
        np.log(3)
    )
    assert sla.glm(np.zeros((4, 0)), [0, 1, 1, 1]).deviance == pytest.approx(8 * np.log(2))
    A = draw("poisson", 20, 50)[0]
    fit = sla.glm(A, np.arange(1, 21), family="poisson")
    assert_allclose(fit.x, np.linalg.pinv(A) @ np.log(np.arange(1, 21)), atol=1e-13)
    assert fit.rank == 20
