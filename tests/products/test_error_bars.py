"""Error bars on data whose errors a sample does not show, and semidefinite Gram matrices."""

import functools
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planned import always_deflate, always_sample
from scipy import sparse

import sketchla as sla
from sketchla.kernels.power_sums import log_power_sums
from sketchla.products import estimate
from sketchla.rows import as_rows


def table(n=8000, even=40, zipf=60):
    """Two categories, one with rare levels, and three columns near 20."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, zipf + 1) ** 1.5
    levels = rng.integers(even, size=n), rng.choice(zipf, n, p=shares / shares.sum())
    numbers = rng.lognormal(3, 0.3, (n, 3))
    return np.hstack([np.eye(even)[levels[0]], np.eye(zipf)[levels[1]], numbers])


def faint_outliers(n=8000):
    """Rows near a plane, and a few groups that leave it without being any longer."""
    rng = np.random.default_rng(1)
    X = (3 + rng.standard_normal((n, 2))) @ rng.uniform(1, 2, (2, 40))
    X += 1e-3 * rng.standard_normal(X.shape)
    for column, rows in enumerate([1, 3, 10, 30]):
        X[rng.choice(n, rows), 2 * column : 2 * column + 2] += 0.5
    return X


def streamed(X, rng, parts=1):
    streams = [sla.StreamingMatmul(200, rng=rng).update(x.T, x) for x in np.split(X, parts)]
    return functools.reduce(sla.StreamingMatmul.merge, streams).result()


ROUTES = {
    "rtol": functools.partial(always_sample.gram, rtol=0.05),
    "deflated gram": functools.partial(always_deflate.gram, rtol=0.01),
    "deflated matmul": lambda X, rng: always_deflate.matmul(X.T, X, rtol=0.01, rng=rng),
    **{
        rule: functools.partial(sla.gram, samples=200, probabilities=rule)
        for rule in ["optimal", "uniform", "approximate", "leverage"]
    },
    "given": lambda X, rng: sla.gram(
        X, samples=200, probabilities=np.linspace(0.5, 1.5, len(X)) / len(X), rng=rng
    ),
    "replace": functools.partial(sla.gram, samples=200, replace=True),
    "balanced": functools.partial(sla.gram, samples=200, balanced=True),
    "sparse": lambda X, rng: sla.matmul(sparse.csc_array(X.T), X, samples=200, rng=rng),
    "float32": lambda X, rng: sla.gram(X.astype("f"), samples=200, rng=rng),
    "complex": lambda X, rng: sla.gram(1j * X, samples=200, rng=rng),
    "stream": streamed,
    "merged streams": functools.partial(streamed, parts=4),
}


def coverage(route, X, seeds=4):
    """Return the share of nonzero entries within four standard errors."""
    truth, products = X.T @ X, [route(X, rng=seed) for seed in range(seeds)]
    assert not any(p.exact for p in products)
    return np.mean(
        [(abs(p.value - truth) <= 4 * p.standard_errors())[truth != 0] for p in products]
    )


@pytest.mark.parametrize("data", [table, faint_outliers])
@pytest.mark.parametrize("route", ROUTES)
def test_standard_errors_cover_what_was_not_drawn(route, data):
    assert coverage(ROUTES[route], data()) >= 0.99


def test_that_check_fails_on_the_sample_alone(monkeypatch):
    monkeypatch.setattr(estimate, "ENTRY_SHARE", 0)
    assert coverage(ROUTES["optimal"], table()) < 0.8


def test_tensors_are_covered_too():
    torch, X = pytest.importorskip("torch"), table()
    ours, theirs = (sla.gram(x, samples=200, rng=0) for x in (torch.tensor(X), X))
    assert_allclose(ours.standard_errors().numpy(), theirs.standard_errors())


def test_the_false_error_bar():
    X = np.pad(table(40_000, 200, 295), [(0, 0), (0, 502)])
    counts = sparse.csr_array(X)
    product, truth = sla.gram(X, rtol=0.01, rng=0), (counts.T @ counts).toarray()
    errors = product.standard_errors()
    assert not product.exact and not errors[498:].any()
    assert (abs(product.value - truth) <= 4 * errors)[truth != 0].mean() >= 0.99


@pytest.mark.parametrize("route", ROUTES)
def test_they_are_no_wider_than_the_errors_of_ordinary_data(route):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((8000, 60)) * np.geomspace(1, 0.1, 60)
    products = [ROUTES[route](X, rng=seed) for seed in range(3)]
    scores = [abs(p.value - X.T @ X) / p.standard_errors() for p in products if not p.exact]
    # The median size of a standard normal number is 0.67.
    assert 0.55 < np.median(scores) < 0.8


def rare_turns():
    """Equal rows, but for ten that point elsewhere."""
    X = np.tile([1.0, 0], (2000, 1))
    X[::200] = 0, 1
    return X


def just_under_the_cap():
    """A sample of 200 takes each of the first two rows with probability 0.8."""
    X = np.tile([1.0, 0, 0], (2000, 1))
    X[:2] = np.sqrt(8) * np.eye(3)[1:]
    return X


def one_huge_row():
    X = 1 + np.random.default_rng(3).random((2000, 2))
    X[77] *= 100
    return X


@pytest.mark.parametrize("data", [rare_turns, just_under_the_cap, one_huge_row])
@pytest.mark.parametrize("route", ["rtol", "optimal", "uniform", "given", "replace", "stream"])
def test_error_does_not_run_low(route, data):
    X = data()
    products = [ROUTES[route](X, rng=seed) for seed in range(25)]
    assert all(np.linalg.norm(p.value - X.T @ X) <= 3 * p.error for p in products)


@pytest.mark.parametrize("route", ["deflated gram", "deflated matmul"])
def test_error_sees_faint_outliers_that_deflation_leaves(route):
    rng = np.random.default_rng(4)
    X = rng.standard_normal((8000, 2)) @ rng.standard_normal((2, 40))
    X[::2000] += 3e-3 * rng.standard_normal((4, 40))
    products = [ROUTES[route](X, rng=seed) for seed in range(15)]
    assert all(np.linalg.norm(p.value - X.T @ X) <= 3 * p.error for p in products)


def test_error_of_many_streams_with_one_seed_and_the_same_data():
    X = np.tile(np.random.default_rng(5).standard_normal((500, 12)), (16, 1))
    products = [streamed(X, seed, parts=16) for seed in range(12)]
    ratios = [np.linalg.norm(p.value - X.T @ X) / p.error for p in products]
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_error_bars_stay_honest_if_the_operands_are_overwritten():
    X = table()
    truth, product = X.T @ X, sla.gram(X, samples=200, rng=0)
    X[:] = 1
    assert (abs(product.value - truth) <= 4 * product.standard_errors()).all()


@pytest.mark.parametrize("loss", ["deleted", "closed", "unmapped", "shrunk", "NaN"])
@pytest.mark.parametrize("options", [{"samples": 200}, {"samples": 200, "replace": True}])
def test_error_bars_stay_honest_if_the_file_is_gone(loss, options, tmp_path):
    if loss == "shrunk" and sys.platform == "win32":
        pytest.skip("Windows keeps a mapped file from shrinking")
    X, path = table(), tmp_path / "X.npy"
    np.save(path, X)
    if loss == "deleted":
        source, lose = path, path.unlink
    elif loss == "closed":
        file = pytest.importorskip("h5py").File(tmp_path / "X.h5", "w")
        source, lose = file.create_dataset("X", data=X), file.close
    else:
        mapped = np.load(path, mmap_mode="r+")
        source = mapped[:, :]
        lose = {
            "unmapped": mapped.base.close,
            "shrunk": lambda: np.save(path, X[:1]),
            "NaN": lambda: mapped.fill(np.nan),
        }[loss]
    product = sla.gram(source, rng=0, **options)
    lose()
    del source
    for result in pickle.loads(pickle.dumps(product)), product:
        assert (abs(result.value - X.T @ X) <= 4 * result.standard_errors()).all()


def test_the_operands_are_let_go_and_never_pickled():
    X = table()
    product, held = sla.gram(X, samples=200, rng=0), weakref.ref(X)
    stored = pickle.dumps(product)
    del X
    gc.collect()
    assert held() is None and len(stored) < 200_000
    assert (pickle.loads(stored).standard_errors() == product.standard_errors()).all()


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", "fdD")
def test_power_sums(both_paths, layout, dtype):
    rng = np.random.default_rng(6)
    entries, (scales, weights) = rng.uniform(-1, 1, (37, 11)).astype(dtype), rng.random((2, 37))
    units = np.where(np.arange(11) == 3, 2.0 ** (-100 if dtype == "f" else -800), 1)
    block = as_rows(layout((entries * units).astype(dtype)), "A").read(0, 37)
    with np.errstate(all="ignore"):
        found = log_power_sums(block, scales, weights)
    for logs, power in zip(found, [2, 4, 8], strict=True):
        sums = weights @ abs(entries * scales[:, None]) ** power
        assert_allclose(logs, np.log(sums) + power * np.log(units), atol=1e-12)


def dependent(kind):
    rng = np.random.default_rng(7)
    if kind == "repeated columns":
        a, b = 1 + rng.random((2, 4000))
        return np.repeat(np.column_stack([a, b, a + b]), 100, axis=1)
    if kind == "indicators":
        return np.column_stack([np.eye(3)[rng.integers(3, size=4000)], np.ones(4000)])
    return rng.standard_normal((4000, 5)) @ rng.standard_normal((5, 80))


@pytest.mark.parametrize("kind", ["repeated columns", "indicators", "low rank"])
@pytest.mark.parametrize("dtype", "fdF")
def test_a_sampled_gram_matrix_has_a_cholesky_factor(kind, dtype):
    X = dependent(kind).astype(dtype)
    for product in [
        always_sample.gram(X, rtol=0.1, rng=0),
        always_deflate.gram(X, rtol=0.01, rng=0),
        sla.gram(X, samples=600, rng=0),
        sla.gram(X, samples=600, balanced=True, replace=True, rng=0),
        sla.gram(X, sketch=sla.OSNAP(50, len(X), rng=0)),
    ]:
        value = product.value
        assert not product.exact and value.dtype == dtype and (value == value.conj().T).all()
        np.linalg.cholesky(value)


def test_the_gram_matrix_of_photograph_patches_has_full_rank():
    from sklearn.datasets import load_sample_image

    grey = load_sample_image("china.jpg").mean(axis=2)
    X = np.lib.stride_tricks.sliding_window_view(grey, (32, 32))[::4, ::4].reshape(-1, 1024)
    product = always_deflate.gram(X - X.mean(axis=0), rtol=0.01, rng=0)
    assert 1024 <= len(product.indices) < product.samples < 2000
    np.linalg.cholesky(product.value)
