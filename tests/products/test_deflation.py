"""Products that are summed exactly along a few directions. Statistics are as in test_products."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from planned import always_deflate
from reference import relative_error
from test_products import assert_mean

import sketchla as sla
from sketchla.products import methods
from sketchla.products.deflation import deflate
from sketchla.products.terms import Terms
from sketchla.rows import Job, as_rows


def spiked(n=3000, m=40, p=30, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, 3)) * rng.lognormal(0, 0.5, (n, 1))
    return [
        signal @ rng.standard_normal((3, k)) + noise * rng.standard_normal((n, k)) for k in (m, p)
    ]


@pytest.fixture
def deflations(monkeypatch):
    """List what each deflating scan gave."""
    seen = []

    def record(*arguments):
        sizes, deflation = deflate(*arguments)
        seen.append(deflation is not None)
        return sizes, deflation

    monkeypatch.setattr(methods, "deflate", record)
    return seen


@settings(max_examples=60)
@given(
    st.sampled_from(["dd", "ff", "fd", "DD", "FF", "dD", "Df", "d", "f", "D", "F"]),
    st.lists(st.sampled_from("CF"), min_size=2, max_size=2),
    st.integers(1, 30),
    st.booleans(),
)
def test_the_known_terms_and_the_rest_add_up(both_paths, types, orders, k, last):
    rng = np.random.default_rng(k)

    def draw(shape, code):
        values = rng.standard_normal((*shape, 2)).view("D")[..., 0]
        return (values if code in "FD" else values.real).astype(code)

    arrays = [np.asarray(draw((150, 37), t), order=o) for t, o in zip(types, orders, strict=False)]
    arrays[0][7] = 0
    side = {"dD": 0, "Df": 1}.get(types, last * (len(arrays) - 1))
    basis = np.linalg.qr(draw((37, k), "D" if types[side] in "FD" else "d"))[0]
    terms = Terms(*[as_rows(a, "X") for a in arrays])
    whole, deflation = deflate(terms, side, basis)
    assert_allclose(whole.relative * 2.0**whole.exponent, terms.scan().left * terms.scan().right)

    with Job():
        sample = deflation.sample(np.arange(150), np.ones(150), np.result_type(terms.dtype, float))
    wide = [a.astype("D") for a in arrays]
    truth = wide[0].T @ wide[1] if wide[1:] else wide[0].conj().T @ wide[0]
    assert relative_error(sample.total() * 2.0**sample.exponent, truth) < 1e-12
    bounds = deflation.sizes.relative * 2.0 ** (whole.exponent - sample.exponent)
    assert (sample.sizes[:150] <= bounds).all() and bounds[7] == 0
    assert len(arrays) == 1 or np.allclose(sample.sizes[:150], bounds, rtol=1e-4)


def run(X, Y, seeds, library=always_deflate, **options):
    """Return products of XᵀY, or of XᵀX without Y; and the truth."""
    if Y is None:
        return [library.gram(X, rng=seed, **options) for seed in range(seeds)], X.conj().T @ X
    return [library.matmul(X.T, Y, rng=seed, **options) for seed in range(seeds)], X.T @ Y


@pytest.mark.parametrize("is_gram", [False, True])
def test_it_is_unbiased_with_calibrated_errors(deflations, is_gram):
    X, Y = spiked(m=32, p=6 if is_gram else 30, noise=1)
    products, truth = run(X, None if is_gram else Y, 150, rtol=0.2)
    assert deflations == [True] * 150
    errors = np.array([p.value - truth for p in products])
    assert_mean(np.einsum("sij,ij->s", errors, truth), 0)
    assert_mean(errors[:, :3, :3], 0)
    squares = (errors**2).mean(axis=0)
    assert np.mean([p.error**2 for p in products]) == pytest.approx(squares.sum(), rel=0.1)
    variances = np.mean([p.standard_errors() ** 2 for p in products], axis=0)
    assert_allclose(variances.sum(axis=1), squares.sum(axis=1), rtol=0.25)


def hard(kind):
    (X, Y), rng = spiked(8000, noise=0.01 if kind == "rare" else 0.3), np.random.default_rng(1)
    if kind == "rare":
        X[rng.choice(8000, 25), 0] += 30
    if kind == "heavy":
        X *= 1 + rng.pareto(1.5, (8000, 1))
    if kind == "cancelling":
        Y *= np.where(rng.random((8000, 1)) < 0.3, -1, 1)
    if kind == "huge and cancelling":
        X[:3], Y[:3] = 1e8 * X[0], Y[0] * [[1], [2.1], [-3.1]]
    if kind == "one direction left":
        X = np.column_stack([rng.standard_normal((8000, 24)), 0.5 * rng.choice([-1, 1], 8000)])
        Y = X[:, -1:] * [1, 0.01] + X[:, :1]
    return X, Y


@pytest.mark.parametrize(
    "kind", ["plain", "rare", "heavy", "cancelling", "huge and cancelling", "one direction left"]
)
@pytest.mark.parametrize("is_gram", [False, True])
def test_rtol_holds(deflations, kind, is_gram):
    X, Y = hard(kind)
    products, truth = run(X, None if is_gram else Y, 60, rtol=0.008)
    assert len(deflations) == 60 and not any(p.exact for p in products)
    assert np.mean([relative_error(p.value, truth) <= 0.008 for p in products]) >= 0.95


@pytest.mark.parametrize("dtype", "dD")
def test_a_gram_matrix_stays_positive_semidefinite(deflations, dtype):
    X = spiked(m=700 if dtype == "d" else 1400)[0].view(dtype)
    X[:, -1] = 0
    product = pickle.loads(pickle.dumps(always_deflate.gram(X, rtol=0.02, rng=0)))
    values = np.linalg.eigvalsh(product.value)
    assert deflations == [True] and relative_error(product.value, X.conj().T @ X) < 0.02
    assert (product.value == product.value.conj().T).all() and values[0] > -1e-6 * values[-1]
    assert not product.value[-1].any() and not product.standard_errors()[-1].any()


@pytest.mark.parametrize(
    "scales", [(1e200, 1e-200), (1e-200, 1), (1e140, 1e140), (1e-150,), (1e99,)]
)
def test_scale_does_not_matter(both_paths, deflations, scales):
    X, Y = spiked()
    (product,), _ = run(X * scales[0], Y * scales[1] if scales[1:] else None, 1, rtol=0.05)
    truth = X.T @ (Y if scales[1:] else X)
    assert deflations and not product.exact
    error = np.linalg.norm(product.value / scales[0] / scales[-1] - truth)
    assert error < min(0.05 * np.linalg.norm(truth), 3 * product.error / scales[0] / scales[-1])


@pytest.mark.parametrize("unit", [1e-9, 1e-30, 1e-100])
@pytest.mark.parametrize("is_gram", [False, True])
def test_small_columns_keep_their_entries(deflations, unit, is_gram):
    X, Y = spiked()
    X[:, 5] *= unit
    Y[:, 5] *= unit
    (product,), truth = run(X, None if is_gram else Y, 1, rtol=0.05)
    assert deflations == [True] and product.value[5, 5] == pytest.approx(truth[5, 5], 0.5, 0)
    assert relative_error(product.value[5] / unit, truth[5] / unit) < 0.3
    assert relative_error(product.value[:, 5] / unit, truth[:, 5] / unit) < 0.3


def test_data_of_low_rank_need_few_terms_at_any_tolerance():
    X, Y = spiked(noise=0)
    for other in Y, None:
        (product,), truth = run(X, other, 1, rtol=3e-4)
        assert product.samples < 600 and relative_error(product.value, truth) < 1e-6
        (product,), _ = run(X, other, 1, rtol=0.01)
        assert 0.05 < np.linalg.norm(product.value - truth) / product.error < 2


def test_the_error_includes_the_rounding_of_a_single_precision_result():
    X = spiked(noise=0)[0].astype("f")
    product, wide = always_deflate.gram(X, rtol=3e-4, rng=0), X.astype(float)
    assert 0.3 < np.linalg.norm(product.value - wide.T @ wide) / product.error < 2


def test_a_probe_of_vanishing_rows_is_no_error():
    X, Y = spiked()
    X[1:] *= 1e-310
    (product,), truth = run(X, Y, 1, rtol=0.05)
    assert relative_error(product.value, truth) < 0.05


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_deflating_scan_refuses_what_is_not_finite(both_paths, bad):
    for name, index in [("A", 0), ("B", 1)]:
        pair = spiked()
        pair[index][2999, 29] = bad
        with pytest.raises(ValueError, match=f"^{name} "):
            run(*pair, 1, rtol=0.05)


@pytest.mark.parametrize("filled", [0, 1, 600])
def test_rows_of_zeros(filled):
    X, Y = spiked()
    X[filled:] = 0
    for other in Y, None:
        (product,), truth = run(X, other, 1, rtol=0.05)
        assert np.linalg.norm(product.value - truth) <= 0.05 * np.linalg.norm(truth)


def test_photograph_patches_are_deflated_only_where_that_pays(deflations):
    from sklearn.datasets import load_sample_image

    windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg"), (20, 20, 3))
    patches = windows[::3, ::3].reshape(-1, 1200).astype(float)
    X, Y = patches[:-1], patches[1:]
    assert not run(X, Y, 1, sla, rtol=0.1)[0][0].exact and not deflations
    products, truth = run(X, Y, 5, sla, rtol=0.004)
    assert deflations == [True] * 5
    assert all(p.samples < 2000 and relative_error(p.value, truth) < 0.004 for p in products)
