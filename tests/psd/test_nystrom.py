"""`nystrom` and its preconditioner against dense linear algebra."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.spatial.distance import cdist

import sketchla as sla
from sketchla.psd import pivoted
from sketchla.psd.preconditioner import NystromPreconditioner

X = np.random.default_rng(0).standard_normal((300, 3))
A = np.exp(-0.2 * cdist(X, X, "sqeuclidean"))
PHASES = np.exp(1j * X[:, 0])
COMPLEX = A * np.outer(PHASES, PHASES.conj())


def function(x, y):
    return np.exp(-0.2 * cdist(x, y, "sqeuclidean"))


def left_of(entries, factor, tolerance=1e-11):
    """Return the share of the trace that is left, which must be of a semidefinite matrix."""
    factor = factor.astype(np.promote_types(factor.dtype, float))
    values = np.linalg.eigvalsh(entries - factor @ factor.conj().T)
    assert values[0] > -tolerance
    return values.sum() / entries.trace().real


@pytest.mark.parametrize(
    ("matrix", "entries"),
    [
        (sla.Kernel(X, gamma=0.2), A),
        (sla.Kernel(X, function), A),
        (A, A),
        (sparse.csc_array(A), A),
        (COMPLEX, COMPLEX),
    ],
)
def test_the_factor_is_that_of_its_pivots(both_paths, monkeypatch, matrix, entries):
    monkeypatch.setattr(pivoted, "_SPAN", 128)
    found = sla.nystrom(matrix, 90, rng=1)
    F, pivots = found.factor, found.pivots
    assert F.shape == (300, 90)
    assert len(set(pivots)) == 90
    assert_allclose(F[pivots] @ F.conj().T, entries[pivots], atol=1e-13)
    assert_array_equal(F[pivots], np.tril(F[pivots]))
    assert_allclose(found.relative_error, left_of(entries, F), rtol=1e-6)


@pytest.mark.parametrize("error", [0.5, 1e-3, 1e-10])
def test_an_error_gets_the_least_rank_that_reaches_it(error):
    F = sla.nystrom(sla.Kernel(X, gamma=0.2), error=error, rng=2).factor
    assert left_of(A, F) <= error < left_of(A, F[:, :-1])


def test_pivots_have_the_distribution_of_one_at_a_time():
    B = np.array([[2.0, 1.3, 0.2], [1.3, 1.0, 0.1], [0.2, 0.1, 0.5]])
    pairs, rng = list(itertools.permutations(range(3), 2)), np.random.default_rng(3)
    left = [B.diagonal() - B[i] ** 2 / B[i, i] for i in range(3)]
    right = np.array([B[i, i] / B.trace() * left[i][j] / left[i].sum() for i, j in pairs])
    unthinned = np.array([B[i, i] / B.trace() * B[j, j] / (B.trace() - B[i, i]) for i, j in pairs])
    drawn = [tuple(sla.nystrom(B, 2, rng=rng).pivots) for _ in range(400)]
    counts = [drawn.count(pair) for pair in pairs]
    # A right sampler fails with probability 1e-4.
    assert stats.chisquare(counts, 400 * right).pvalue > 1e-4
    assert stats.chisquare(counts, 400 * unthinned).pvalue < 1e-4


@pytest.mark.parametrize("wrap", [lambda K: K, sla.Kernel.toarray, sla.Kernel.aslinearoperator])
@pytest.mark.parametrize("goal", [{"k": 50}, {"error": 1e-12}])
def test_three_points_repeated_have_rank_three(both_paths, wrap, goal):
    K = sla.Kernel(np.repeat(X[:3], 100, axis=0))
    F = sla.nystrom(wrap(K), **goal, rng=4).factor
    assert F.shape == (300, 3)
    assert_allclose(F @ F.T, K.toarray(), atol=1e-12)


@pytest.mark.parametrize("entries", [A, COMPLEX])
def test_an_operator_comes_close_to_the_best_of_its_rank(entries):
    tails = np.cumsum(np.linalg.eigvalsh(entries))[::-1] / 300
    found = sla.nystrom(aslinearoperator(entries), 40, rng=5)
    assert found.factor.shape == (300, 40)
    assert found.pivots is None
    assert left_of(entries, found.factor) < 1.2 * tails[40]
    assert_allclose(found.relative_error, left_of(entries, found.factor), rtol=0.1)
    F = sla.nystrom(aslinearoperator(entries), error=1e-5, rng=5).factor
    assert left_of(entries, F) <= 1e-5 < tails[F.shape[1] - 8]


@pytest.mark.parametrize("wrap", [np.asarray, aslinearoperator])
def test_scales_types_and_edge_shapes(wrap):
    for scale in 1e200, 1e-200:
        F = sla.nystrom(wrap(A * scale), error=1e-3, rng=6).factor
        assert 1e-4 < left_of(A, F / scale**0.5) <= 1e-3
    F = sla.nystrom(wrap(A.astype(np.float32)), 300, rng=6).factor
    assert F.dtype == np.float32
    assert_allclose(F @ F.T, A, atol=2e-4)
    assert sla.nystrom(wrap(np.zeros((40, 40))), 2).factor.shape == (40, 0)
    assert_allclose(abs(sla.nystrom(wrap(np.array([[4.0]])), 1).factor), [[2]])
    F = sla.nystrom(wrap(np.eye(50)), 50, rng=6).factor
    assert_allclose(F @ F.T, np.eye(50), atol=1e-12)


HOLLOW = np.ones((60, 60)) - np.eye(60)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.triu(A), "not symmetric"),
        (sla.Kernel(X, lambda x, y: function(x, y + 1)), "not symmetric"),
        (sla.Kernel(X, Y=X + 1), "not symmetric"),
        (-A, "not positive semidefinite"),
        (A - 0.5, "not positive semidefinite"),
        (HOLLOW, "not positive semidefinite"),
        (aslinearoperator(HOLLOW), "not positive semidefinite"),
        (aslinearoperator(A - 0.5), "not positive semidefinite"),
        (sla.Kernel(X, "sigmoid"), "not positive semidefinite"),
        (sla.Kernel(X, cdist), "not positive semidefinite"),
        (np.where(np.eye(300, k=7), np.nan, A), "A contains NaN"),
        (LinearOperator(A.shape, lambda v: v * np.nan, dtype=float), "returned NaN"),
        (LinearOperator(A.shape, lambda v: v[1:], dtype=float), "wrong shape"),
        (sla.Kernel(X, Y=X[:5]), "must be square"),
        (np.eye(3), "only 3 rows"),
    ],
)
def test_bad_matrices(matrix, message):
    with pytest.raises(ValueError, match=message):
        sla.nystrom(matrix, 20, rng=7)


def test_an_error_below_rounding_is_refused():
    with pytest.raises(sla.ConvergenceError, match="is rounding"):
        sla.nystrom(A.astype(np.float32), error=1e-10, rng=8)


@pytest.mark.parametrize("rank", [0, 7])
def test_the_preconditioner_inverts_and_whitens(rank):
    F, diagonal = COMPLEX[:, :rank], 0.1 + X[:, 1] ** 2
    P, preconditioner = F @ F.conj().T + np.diag(diagonal), NystromPreconditioner(F, diagonal)
    assert_allclose(preconditioner.solve(P @ X), X, atol=1e-10)
    W = preconditioner.whiten(np.eye(300, dtype=complex))
    assert_allclose(preconditioner.whiten(P @ W, adjoint=True), np.eye(300), atol=1e-11)
    assert_allclose(preconditioner.logdet, np.linalg.slogdet(P)[1])
