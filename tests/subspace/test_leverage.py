import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import conditioned, exact_solution, qr_leverage
from scipy import io, linalg, sparse

import sketchla as sla
from sketchla.design.model import read_model
from sketchla.design.tall import tall_design
from sketchla.subspace.plan import Projected, plan_leverage


@pytest.mark.parametrize("cond", [1, 1e2, 1e4, 1e7, 1e11])
@pytest.mark.parametrize("dtype", "dD")
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_exact_scores_match_qr(cond, dtype, layout, both_paths):
    rng = np.random.default_rng(0)
    A = conditioned(1500, 20, cond, rng, dtype) * rng.lognormal(0, 1, (1500, 1))
    routes = ["sketch", "direct"]
    factored = [sla.factor(layout(A), method=method).leverage_scores() for method in routes]
    for scores in [sla.leverage_scores(layout(A)), *factored]:
        assert_allclose(scores, qr_leverage(A), rtol=0, atol=1e-10 + 1e-14 * cond)
        assert (
            scores.min() >= 0 and scores.max() <= 1 and scores.sum() == pytest.approx(20, abs=1e-3)
        )


def test_short_sparse_rows_use_quadratic_forms(both_paths):
    rng = np.random.default_rng(1)
    entries = rng.standard_normal((4000, 300)).view(complex)
    A = sparse.csr_array(entries * (rng.random((4000, 150)) < 0.02))
    assert_allclose(sla.leverage_scores(A), qr_leverage(A), rtol=0, atol=1e-10)


def test_the_three_definitions_agree_and_only_the_column_space_matters():
    rng = np.random.default_rng(2)
    A = rng.standard_normal((30, 4))
    scores = sla.leverage_scores(A)
    assert_allclose(scores, [linalg.eigvalsh(np.outer(a, a), A.T @ A)[-1] for a in A])
    assert_allclose(scores, (linalg.svd(A, full_matrices=False)[0] ** 2).sum(axis=1))
    assert_allclose(scores, (linalg.lstsq(A.T, A.T)[0] ** 2).sum(axis=0))
    for columns in (9, 100):  # rank-deficient: tall, then wide
        assert_allclose(sla.leverage_scores(A @ rng.standard_normal((4, columns))), scores)


def test_flights(flights):
    small, large, _ = flights
    for A, rank, saturated in [(small, 130, 1), (large, 4153, 169)]:
        scores = sla.leverage_scores(A)
        assert scores.sum() == pytest.approx(rank, abs=1e-7)
        assert (scores > 1 - 1e-9).sum() == saturated == (scores > 0.999).sum()


@pytest.mark.parametrize(
    ("name", "saturated"), [("illc1033", 37), ("illc1850", 28), ("lp_e226_transposed", 4)]
)
def test_sparse_collection(data, name, saturated):
    A = io.mmread(data / "lsq" / f"{name}.mtx")
    scores = sla.leverage_scores(A)
    assert_allclose(scores, qr_leverage(A), rtol=0, atol=1e-10)
    assert (scores > 1 - 1e-8).sum() == saturated


@pytest.mark.parametrize("kind", ["gaussian", "coherent", "heavy", "deficient"])
@pytest.mark.parametrize("rtol", [0.5, 0.8])
def test_sketched_scores_meet_rtol_without_bias(kind, rtol):
    rng = np.random.default_rng(3)
    A = conditioned(
        20_000, 300, 1e8 if kind == "gaussian" else 10, rng, coherent=kind == "coherent"
    )
    A *= 1 + rng.pareto(1, (20_000, 1)) * (kind == "heavy")
    A[:, :3] = A[:, 3:6] if kind == "deficient" else A[:, :3]
    assert isinstance(plan_leverage(tall_design(read_model(A)), rtol)[0], Projected)
    ratios = sla.leverage_scores(A, rtol=rtol, rng=0) / sla.leverage_scores(A)
    assert np.mean(abs(ratios - 1) <= rtol) >= 0.99
    assert ratios.mean() == pytest.approx(1, abs=0.04) and ratios.std() > 0.01


def test_rtol_gives_exact_scores_where_they_are_cheaper():
    A = np.random.default_rng(4).standard_normal((500, 5)).astype(np.float32)
    scores = sla.leverage_scores(A, rtol=0.1)
    assert scores.dtype == np.float32
    assert_allclose(scores, qr_leverage(A.astype(float)), rtol=1e-6)


def test_two_nearly_collinear_pairs():
    for seed in range(20):
        u, e, v, f = np.random.default_rng(seed).standard_normal((4, 400))
        A = np.column_stack([u, u + 1e-9 * e, v, v + 1e-9 * f])
        assert_allclose(sla.leverage_scores(A), qr_leverage(A), rtol=0, atol=1e-14 * 2e9)


@pytest.mark.parametrize(("size", "ridge"), [(1.7e15, 1.0), (1.7e9, 1e-9), (1.0, 1.0)])
def test_wide_with_a_ridge_and_one_huge_column(size, ridge):
    A = np.random.default_rng(5).standard_normal((6, 9))
    A[:, 0] = size * (1 + 1e-3 * A[:, 0])
    expected = exact_solution(A, np.ones(6), ridge=ridge)[2]
    assert_allclose(sla.factor(A, ridge=ridge).leverage_scores(), expected, atol=1e-10)


def test_sketched_scores_of_tiny_rows():
    rng = np.random.default_rng(6)
    A = rng.standard_normal((20_000, 300)) * rng.choice([1, 1e-60], (20_000, 1))
    ratios = sla.leverage_scores(A, rtol=0.5, rng=0) / sla.leverage_scores(A)
    assert np.mean(abs(ratios - 1) <= 0.5) >= 0.99 and ratios.std() > 0.01


@pytest.mark.parametrize("cond", [30, 140, 1000])
def test_repeated_rows_do_not_build_up_rounding(cond):
    A = conditioned(16, 3, cond, np.random.default_rng(7))
    scores = sla.leverage_scores(np.tile(A, (100_000, 1)))[:16] * 100_000
    assert_allclose(scores, qr_leverage(A), rtol=0, atol=1e-10)
