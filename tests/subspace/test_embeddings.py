"""Guarantees that must hold in 95% of seeds, and failures that the theory predicts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import sketchla as sla

M, N, SEEDS = 4000, 8, 60


def matrix(kind, m=M, n=N):
    rng = np.random.default_rng(0)
    if kind == "identity above zeros":
        return np.eye(m, n)
    if kind == "stacked identities":
        return np.tile(np.eye(n), (m // n, 1))
    return rng.standard_normal((m, n)) * (1 + rng.pareto(1, (m, 1)) * (kind == "heavy tails"))


@pytest.fixture(params=["gaussian", "identity above zeros", "stacked identities", "heavy tails"])
def A(request):
    return matrix(request.param)


def true_distortion(S, U):
    values = linalg.svdvals(S @ U)
    return max(values[0] - 1, 1 - values[-1])


@pytest.mark.parametrize(
    "kind", [sla.OSNAP, sla.SparseStack, sla.Gaussian, sla.SRTT, sla.CountSketch]
)
def test_embedding_meets_eps(A, kind):
    U = linalg.orth(A)
    for eps in [0.5] if kind in (sla.CountSketch, sla.Gaussian) else [0.15, 0.5, 0.9]:
        sketches = [sla.embedding(A, eps, kind, rng=seed) for seed in range(SEEDS)]
        assert np.mean([true_distortion(S, U) <= eps for S in sketches]) >= 0.95


@pytest.mark.parametrize("eps", [0.2, 0.5, 0.9])
def test_sample_rows_meets_eps(A, eps):
    sketches, U = [sla.sample_rows(A, eps=eps, rng=seed) for seed in range(SEEDS)], linalg.orth(A)
    assert np.mean([true_distortion(S, U) <= eps for S in sketches]) >= 0.95
    assert max(S.shape[0] for S in sketches) <= 2 * N * np.log(20 * N) / eps**2


@pytest.mark.parametrize("eps", [0.02, 0.5])
def test_sketch_and_solve_meets_eps(A, eps):
    b = A.sum(axis=1) + np.random.default_rng(1).standard_t(2, M)
    best = np.linalg.norm(A @ linalg.lstsq(A, b)[0] - b)
    fits = [sla.sketch_and_solve(A, b, eps=eps, rng=seed) for seed in range(SEEDS)]
    assert fits[0].residual_norm == pytest.approx(np.linalg.norm(A @ fits[0].x - b))
    assert not fits[0].exact and fits[0].rows <= 2 * (N + 10) / eps
    assert np.mean([fit.residual_norm <= (1 + eps) * best for fit in fits]) >= 0.95


def test_guarantees_on_flights(flights):
    A, _, b = flights
    values, vectors = linalg.eigh((A / linalg.norm(A, axis=0)).T @ (A / linalg.norm(A, axis=0)))
    U = A @ (vectors[:, 5:] / np.sqrt(values[5:]) / linalg.norm(A, axis=0)[:, None])
    for seed in range(4):
        assert true_distortion(sla.embedding(A, 0.5, rng=seed), U) <= 0.5
        assert true_distortion(sla.sample_rows(A, eps=0.5, rng=seed), U) <= 0.5
        assert sla.sketch_and_solve(A, b, eps=0.1, rng=seed).residual_norm <= 1.1 * 8478.90019


@pytest.mark.parametrize("n", [1, 7, 30, 500])
@pytest.mark.parametrize("eps", [0.05, 0.3, 0.99])
def test_sizes_are_not_padded(n, eps):
    from sketchla.least_squares.sketch_and_solve import rows_for

    assert sla.embedding(np.broadcast_to(1.0, (10**7, n)), eps).shape[0] <= 2 * (n + 10) / eps**2
    assert n < rows_for(n, eps) <= 2 * (n + 10) / eps


def test_embedding_names_a_kind_that_would_serve():
    with pytest.raises(ValueError, match=r"CountSketch needs .* use kind=OSNAP"):
        sla.embedding(np.ones((10_000, 50)), 0.25, sla.CountSketch)
    with pytest.raises(ValueError, match="no kind needs fewer"):
        sla.embedding(np.ones((100, 50)))


@pytest.mark.parametrize("shape", [(300, 6), (300, 12), (30, 100)])
def test_distortion_matches_the_definition(shape):
    rng = np.random.default_rng(2)
    A = rng.standard_normal((shape[0], 12)).view(complex) @ rng.standard_normal((6, shape[1]))
    S = sla.OSNAP(20, shape[0], rng=0)
    expected = true_distortion(S.toarray(), linalg.orth(A))
    assert sla.distortion(S, A * np.geomspace(1e-9, 1e9, shape[1])) == pytest.approx(expected)


def test_any_embedding_of_a_and_b_bounds_the_residual():
    A, b = matrix("heavy tails"), np.random.default_rng(3).standard_normal(M)
    both = np.column_stack([A, b])
    for S in [sla.sample_rows(both, samples=150, rng=0), sla.SRTT(100, M, rng=0)]:
        eps, fit = sla.distortion(S, both), sla.sketch_and_solve(A, b, sketch=S)
        assert_allclose(fit.x, linalg.lstsq(S.toarray() @ A, S.toarray() @ b)[0])
        assert fit.residual_norm <= (1 + eps) / (1 - eps) * sla.lstsq(A, b).residual_norm


def test_uniform_sampling_and_a_small_countsketch_lose_rank_on_coherent_input():
    A, rng = matrix("identity above zeros", M, 50), np.random.default_rng(4)
    uniform = sla.RowSample(np.sort(rng.choice(M, 400, replace=False)), np.full(400, 10**0.5), M)
    assert sla.distortion(uniform, A) >= 1 - 1e-12
    # Some two of 50 rows share one of 400 buckets with probability 0.96.
    lost = [sla.distortion(sla.CountSketch(400, M, rng=seed), A) > 1 - 1e-12 for seed in range(40)]
    assert np.mean(lost) > 0.8
    assert all(sla.distortion(sla.OSNAP(400, M, rng=seed), A) < 0.6 for seed in range(10))
    assert sla.distortion(sla.sample_rows(A, samples=50), A) < 1e-12


def test_stacked_identities_need_n_log_n_draws():
    n = 40
    A = matrix("stacked identities", 8000, n)

    def covered(draws):
        samples = (sla.sample_rows(A, samples=int(draws), rng=seed) for seed in range(30))
        return np.mean([len(set(S.indices % n)) == n for S in samples])

    # The chance of covering all with n(ln n + c) draws is about exp(−exp(−c)).
    assert covered(n * (np.log(n) - 1.8)) < 0.1 < 0.9 < covered(n * (np.log(n) + 5))


def test_a_seed_keeps_its_sample_of_rows():
    S = sla.sample_rows(np.vander(np.linspace(0, 1, 200), 3), samples=8, rng=0)
    assert S.indices.tolist() == [3, 10, 118, 121, 142, 178, 181, 195]
