"""The contract on hard spectra, under every method."""

import numpy as np
import pytest
from lowrank_reference import (
    SPECTRA,
    assert_eigh,
    assert_least_rank,
    assert_pca,
    assert_svd,
    basis,
    hermitian,
    planted,
)
from numpy.testing import assert_allclose
from scipy import sparse

import sketchla as sla
from sketchla.lowrank import krylov

pytestmark = pytest.mark.usefixtures("one_thread")
each_method = pytest.mark.parametrize("method", ["auto", "gram", "krylov", "direct"])
each_storage = pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
RNG = np.random.default_rng


@each_method
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("dtype", "df")
def test_svd_and_pca(spectrum, method, dtype):
    A = planted(RNG(0), 300, 170, SPECTRA[spectrum](170), dtype)
    if method == "gram" and dtype == "d" and spectrum in ("steep", "spike", "deficient"):
        with pytest.raises(sla.ConvergenceError, match="lost in the rounding"):
            sla.svd(A, 40, method=method, rng=0)
        return
    result = sla.svd(A, 40, method=method, rng=0)
    assert method in ("auto", result.method)
    assert_svd(A, result)
    assert_pca(A, sla.pca(A, 40, method=method, rng=0))


@pytest.mark.parametrize("method", ["krylov", "direct"])
@pytest.mark.parametrize("which", ["largest", "magnitude"])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_eigh(spectrum, which, method):
    A = hermitian(RNG(0), SPECTRA[spectrum](200) * RNG(1).choice([1, 1, -1], 200))
    result = sla.eigh(A, 30, which=which, method=method, rng=0)
    assert result.method == method
    assert_eigh(A, result, which)


def many_copies():
    return sparse.diags_array(np.concatenate([np.full(50, 5.0), [4, 3], np.linspace(1, 0, 1500)]))


def hidden_outlier():
    """A random vector is an eigenvector to within 1e-6 here, and misses the largest value."""
    return sparse.diags_array(np.append(np.ones(20_000), 1 + 1e-5))


@pytest.mark.parametrize("function", [sla.svd, sla.eigh])
@pytest.mark.parametrize(("make", "k"), [(many_copies, 51), (hidden_outlier, 1)])
def test_no_larger_value_is_missed(function, make, k):
    A = make()
    result = function(A, k, method="krylov", rng=0)
    values = result.s if function is sla.svd else result.values
    assert_allclose(values, np.sort(A.diagonal())[::-1][:k], rtol=1e-6)


@pytest.mark.parametrize(("A", "k"), [(many_copies(), 17), (hidden_outlier(), 1)])
def test_those_matrices_need_the_search_from_a_fresh_block(A, k, monkeypatch):
    monkeypatch.setattr(krylov._Search, "_may_have_missed", lambda *_: False)
    values = sla.eigh(A, k, method="krylov", rng=0).values
    assert values[-1] < np.sort(A.diagonal())[-k] * (1 - 2e-6)


def test_small_tables_of_zeros_and_ones():
    # Their rounding can lie exactly along another vector, where random entries' never does.
    assert_allclose(sla.pca([[0, 1, 0], [1, 0, 0]], 2).variances, [1, 0], atol=1e-15)
    rng = RNG(0)
    for _ in range(100):
        X = (rng.random(rng.integers(2, 7, 2)) < 0.3).astype(float).repeat(2, axis=0)
        assert_pca(X, sla.pca(X, min(X.shape), rng=0), False, None)
        assert_svd(X, sla.svd(X, min(X.shape), rng=0))


@each_method
def test_float32_steps_do_not_reorder_values_that_they_cannot_tell_apart(method):
    # Products with a diagonal matrix leave no residual that would show the wrong choice.
    values = np.concatenate([[300], 1 + 1e-5 * RNG(0).permutation(60), np.full(200, 0.1)])
    A = np.diag(values)
    assert_svd(A, sla.svd(A, 5, method=method, rng=0))


@pytest.mark.parametrize("method", ["auto", "gram", "krylov"])
def test_a_flat_spectrum_is_iterated_to_the_end(method):
    left, right = basis(RNG(0), 2000, 600), basis(RNG(1), 600, 600)
    Vh = sla.svd((left * np.linspace(1, 0.9, 600)) @ right.T, 1, method=method, rng=0).Vh
    # The residual over the gap bounds the angle.
    assert 1 - abs(Vh[0] @ right[:, 0]) < (1e-6 / (0.1 / 600)) ** 2


@each_method
@each_storage
@pytest.mark.parametrize("copies", [1, 20_000])
def test_a_large_offset_does_not_cancel_the_covariance(method, stored, copies):
    X = np.tile(np.float32(1e4) + np.float32([[2, 0], [-2, 0], [0, 1], [0, -1]]), (copies, 1))
    result = sla.pca(stored(X), 2, method=method)
    assert_allclose(result.variances * (len(X) - 1) / len(X), [2, 0.5], rtol=1e-6)


@each_method
@each_storage
def test_a_large_offset_among_many_columns(method, stored):
    X = 1e4 + 50 * planted(RNG(0), 400, 120, SPECTRA["slow"](120), "f")
    assert_pca(X, sla.pca(stored(X), 5, method=method, rng=0))


@each_storage
@pytest.mark.parametrize("method", ["auto", "krylov", "direct"])
@pytest.mark.parametrize("n", [10, 150])
def test_small_values_are_kept_and_whiten(method, stored, n):
    left = basis(RNG(0), 500, 10)
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    X = (left * 0.1 ** np.arange(10)) @ basis(RNG(1), n, 10).T
    result = sla.pca(stored(X), 10, method=method, rng=0)
    assert_allclose(result.singular_values, 0.1 ** np.arange(10), rtol=1e-6)
    white = result.transform(stored(X)) / np.sqrt(result.variances)
    assert_allclose(np.cov(white.T), np.eye(10), atol=1e-5)


@each_method
@each_storage
def test_a_value_that_occurs_three_times(method, stored):
    values = np.concatenate([[5, 5, 5, 4, 3], np.linspace(0.99, 0, 295)])
    result = sla.svd(stored(planted(RNG(0), 300, 300, values)), 4, method=method, rng=0)
    assert_allclose(result.s, [5, 5, 5, 4], rtol=1e-6)


@each_storage
@pytest.mark.parametrize("method", ["auto", "krylov", "direct"])
@pytest.mark.parametrize("shape", [(9, 8), (400, 150), (150, 400)])
@pytest.mark.parametrize("values", [[3, 2, 1], [0]])
def test_k_above_the_rank_gives_zeros_with_orthonormal_vectors(method, stored, shape, values):
    A = planted(RNG(0), *shape, values)
    assert_svd(A, sla.svd(stored(A), 8, method=method, rng=0))


@each_storage
@pytest.mark.parametrize("method", ["auto", "krylov", "direct"])
@pytest.mark.parametrize("levels", [4, 100])
def test_indicators_are_centred_and_scaled(method, stored, levels):
    X = np.repeat(np.eye(levels), 25, axis=0)
    expected = [5, 5, 5, 0 if levels == 4 else 5]
    assert_allclose(sla.pca(stored(X), 4, method=method).singular_values, expected, atol=5e-6)
    assert_pca(X, sla.pca(stored(X), 4, scale=True, method=method, rng=0), scale=True)


@each_method
@each_storage
@pytest.mark.parametrize("n", [2, 100])
def test_the_adjoint_conjugates(method, stored, n):
    u = np.pad([1, 1j], (0, n - 2))
    A = np.outer(u, u)
    result = sla.svd(stored(A), 1, method=method, rng=0)
    assert_allclose(result.s, [2])
    assert_svd(A, result)


@each_method
@each_storage
@pytest.mark.parametrize("shape", [(3, 3), (200, 100), (100, 200)])
def test_powers_of_large_float32_values_do_not_overflow(method, stored, shape):
    A = planted(RNG(0), *shape, [1e20, 1e19, 1e18], "f")
    assert_allclose(sla.svd(stored(A), 3, method=method, rng=0).s, [1e20, 1e19, 1e18], rtol=1e-4)


@each_storage
@pytest.mark.parametrize("method", ["auto", "krylov", "direct"])
def test_size_is_not_taken_for_value(method, stored):
    A = stored(np.diag(np.pad([-9.0, 5, 3], (0, 200))))
    assert_allclose(sla.eigh(A, 2, method=method, rng=0).values, [5, 3])
    assert_allclose(sla.eigh(A, 2, which="magnitude", method=method, rng=0).values, [-9, 5])


def test_the_zero_eigenvalues_of_a_negated_laplacian_count_its_components():
    edges = sparse.block_diag([np.ones((size, size)) for size in range(3, 28)])
    A = (edges - sparse.diags(np.ravel(edges.sum(axis=1)))).toarray()
    result = sla.eigh(sparse.csr_array(A), 26, method="krylov", rng=0)
    assert_eigh(A, result)
    assert_allclose(result.values, [0] * 25 + [-3], atol=1e-9)


@each_method
@pytest.mark.parametrize("error", [0.9, 0.5, 0.3, 1e-3])
def test_the_least_rank_for_an_error(method, error):
    A = planted(RNG(0), 300, 200, SPECTRA["slow"](200))
    result = sla.svd(A, error=error, method=method, rng=0)
    assert_svd(A, result)
    assert_least_rank(A, len(result.s), error)


@pytest.mark.parametrize("method", ["auto", "krylov", "direct"])
def test_an_error_too_small_for_a_difference_of_squares(method):
    A = planted(RNG(0), 400, 300, 0.5 ** np.arange(300))
    result = sla.svd(A, error=1.5 * 0.5**40, method=method, rng=0)
    assert len(result.s) == 40
    assert_allclose(result.relative_error, 0.5**40, rtol=0.01)


@each_method
def test_a_share_that_is_reached_exactly(method):
    X = np.vstack([np.eye(100), -np.eye(100)])
    assert len(sla.pca(X, explained=0.2, method=method, rng=0).components) == 20


def test_an_error_that_needs_every_value_ends_the_search():
    A = planted(RNG(0), 250, 20, np.linspace(1, 0.5, 20))
    assert len(sla.svd(A, error=1e-3, method="krylov", rng=0).s) == 20
