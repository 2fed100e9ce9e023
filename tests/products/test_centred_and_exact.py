"""`center=True`, `rtol=0`, the drawn terms of a result, labels, and the plan."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planned import always_deflate, always_sample
from reference import relative_error
from scipy import sparse

import sketchla as sla
from sketchla.products.plan import plan_product, term_flops
from sketchla.rows import as_rows


def spread(dtype="d", n=3000):
    """Small whole numbers, mostly zero, to which an offset can be added exactly."""
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (n, 6)) * (rng.random((n, 6)) < [1, 1, 0.3, 0.3, 0.05, 0])
    return (X + 1j * X[::-1] if dtype in "FD" else X).astype(dtype)


def centred(X):
    X = X.astype(np.result_type(X, float))
    return X - X.mean(axis=0)


def lazy(X):
    return pytest.importorskip("dask.array").from_array(X, (700, 4))


def tensor(X):
    return pytest.importorskip("torch").tensor(X)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array, lazy, tensor])
@pytest.mark.parametrize(("dtype", "offset"), [("d", 1e9), ("f", 1e5), ("D", 1e9j)])
def test_centring_is_as_if_the_means_were_subtracted_first(both_paths, layout, dtype, offset):
    X, tolerance = spread(dtype), 1e-5 if dtype == "f" else 1e-7
    given, C = layout(X + np.array([offset, 0, 0, 0, 0, offset], dtype)), centred(X)
    for options in [
        {"rtol": 0},
        {"rtol": 1e-4},
        {"samples": 300},
        {"samples": 300, "balanced": True},
        {"samples": 300, "probabilities": "uniform"},
        {"sketch": sla.OSNAP(50, len(X), rng=0)},
    ]:
        ours = sla.gram(given, center=True, rng=0, **options)
        truth = sla.gram(C.astype(dtype), rng=0, **options)
        value = np.asarray(ours)
        assert value.dtype == dtype and not value[-1].any()
        assert relative_error(value, truth.value) < tolerance
        if "samples" in options:
            assert (
                relative_error(np.asarray(ours.standard_errors()), truth.standard_errors()) < 1e-4
            )
    assert relative_error(sla.gram(C, rtol=0).value, C.conj().T @ C) < 1e-14


@pytest.mark.parametrize("library", [always_sample, always_deflate])
def test_rtol_refers_to_the_centred_product(library):
    X, C = spread(n=20_000) + 1e6, centred(spread(n=20_000))
    product = library.gram(X, center=True, rtol=0.05, rng=0)
    assert not product.exact and relative_error(product.value, C.T @ C) < 0.05


def test_large_integers_are_centred_before_they_are_rounded():
    X = 17 * 10**17 + np.arange(100)
    assert sla.gram(X, center=True, rtol=0).value == pytest.approx(83_325)


def test_centring_leaves_sparse_input_sparse():
    X = sparse.random_array((100_000, 400), density=0.002, format="csr", rng=0)
    sla.gram(X[:1000], center=True, samples=9)
    tracemalloc.start()
    exact, sampled = (sla.gram(X, center=True, **o) for o in ({"rtol": 0}, {"samples": 500}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    means = X.mean(axis=0)
    assert_allclose(exact.value, X.T @ X - 100_000 * np.outer(means, means), atol=1e-9)
    assert peak < 32e6 and not sampled.exact


@pytest.mark.parametrize("options", [{"rtol": 0}, {"samples": 9}, {"rtol": 0.1, "balanced": True}])
def test_centring_refuses_nan_and_takes_no_rows(options):
    X = spread()
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"X .*NaN"):
        sla.gram(X, center=True, **options)
    assert not sla.gram(X[:0], center=True, **options).value.any()


def test_rtol_zero_is_exact_where_sampling_would_pay():
    X = np.random.default_rng(1).random((30_000, 400))
    assert not sla.gram(X, rtol=0.1, rng=0).exact
    for product in sla.gram(X, rtol=0), sla.matmul(X.T, X, rtol=0):
        assert product.exact and product.error == 0
        assert_allclose(product.value, X.T @ X)


def streamed(A, B):
    first, second = (sla.StreamingMatmul(40, rng=0) for _ in range(2))
    first.update(A[:, :90], B[:90]).update(A[:, 90:99], B[90:99])
    return first.merge(second.update(A[:, 99:], B[99:])).result()


@pytest.mark.parametrize(
    "multiply",
    [
        lambda A, B: sla.matmul(A, B, rtol=0),
        lambda A, B: sla.matmul(A, B, samples=40, balanced=True, rng=0),
        lambda A, B: sla.matmul(A, B, samples=900, replace=True, probabilities="uniform", rng=0),
        lambda A, B: always_sample.matmul(A, B, rtol=0.1, rng=0),
        streamed,
    ],
)
def test_the_drawn_terms_and_their_weights_give_the_value(multiply):
    A, B = spread().T, spread()[::-1]
    p = pickle.loads(pickle.dumps(multiply(A, B)))
    assert len(p.indices) == p.samples
    assert_allclose((A[:, p.indices] * p.weights) @ B[p.indices], p.value, rtol=1e-5)


def test_a_sketch_draws_no_terms():
    product = sla.gram(spread(), sketch=sla.OSNAP(50, 3000, rng=0))
    assert product.indices is None and product.weights is None


@pytest.mark.parametrize(
    "multiply",
    [
        lambda A, B: sla.matmul(A, B, rtol=0),
        lambda A, B: sla.matmul_mse(A, B, samples=3),
        sla.sampling_probabilities,
        lambda A, B: sla.StreamingMatmul(5).update(A, B),
    ],
)
def test_labels_of_the_shared_axis_must_agree(multiply):
    frame = pytest.importorskip("pandas").DataFrame(spread(n=9))
    multiply(frame.T, frame)
    for other in frame[::-1], frame[0][::-1]:
        with pytest.raises(ValueError, match=r"A\.columns and B\.index differ.*reindex"):
            multiply(frame.T, other)


def test_labels_of_given_probabilities_must_agree():
    frame = pytest.importorskip("pandas").DataFrame(spread(n=9))
    with pytest.raises(ValueError, match=r"probabilities\.index differ"):
        sla.gram(frame, samples=3, probabilities=(frame[0] / frame[0].sum())[::-1])


@pytest.mark.parametrize(
    ("shape", "methods"),
    [((100, 5), ("exact",)), ((100_000, 4000), ("probed", "scanned", "rounded", "exact"))],
)
def test_the_plan_follows_from_the_shape_alone(one_thread, shape, methods):
    sources = [as_rows(np.broadcast_to(np.nan, shape), "X")] * 2
    assert plan_product(sources, np.dtype(float), term_flops(sources), 0.05).methods == methods
