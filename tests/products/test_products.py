"""Sampled products. Statistical tests allow 4.5 standard errors: one false alarm in 150,000."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from planned import always_sample
from reference import dense, relative_error
from scipy import sparse, stats

import sketchla as sla
from sketchla.kernels.hashing import hashes, random_order
from sketchla.products.sample import Sample
from sketchla.products.terms import Terms
from sketchla.sketches.sampling import CappedSampler

RULES = ["optimal", "uniform", "approximate", "leverage", "given"]


def operands(kind, n=200, m=3, p=2, seed=0):
    rng = np.random.default_rng(seed)
    A, B = rng.standard_normal((m, n)), rng.standard_normal((n, p))
    if kind == "aligned":
        return 3 + A, (3 + B) * rng.uniform(0.5, 1.5, (n, 1))
    if kind == "heavy":
        return (1 + A) * (1 + rng.pareto(1.5, n)), 1 + B
    if kind == "cancelling":
        return 3 + A, (3 + B) * np.where(rng.random((n, 1)) < 0.4, -1, 1)
    if kind == "rare opposite":
        return 1 + 0 * A, (1 + 0 * B) * np.where(rng.random((n, 1)) < 0.004, -1, 1)
    if kind == "one huge":
        A[:, n // 3] *= 1e4
    return 1 + A * rng.lognormal(0, 0.5, n), 1 + B


def estimates(A, B, seeds, library=sla, **options):
    products = [library.matmul(A, B, rng=seed, **options) for seed in range(seeds)]
    values = np.array([product.value for product in products])
    return values, (abs(values - A @ B) ** 2).reshape(seeds, -1).sum(axis=1), products


def assert_mean(draws, expected):
    assert (abs(draws.mean(axis=0) - expected) <= 4.5 * stats.sem(draws) + 1e-9).all()


def check_textbook(rule):
    A, B = operands("varied", m=40)
    rule = np.arange(100, 300) / 39_900 if rule == "given" else rule
    values, squares, _ = estimates(A, B, 600, samples=20, probabilities=rule, replace=True)
    p = sla.sampling_probabilities(A, B, rule)
    closed_form = (((A**2).sum(0) * (B**2).sum(1) / p).sum() - ((A @ B) ** 2).sum()) / 20
    assert sla.matmul_mse(A, B, samples=20, probabilities=rule) == pytest.approx(closed_form)
    assert_mean(values, A @ B)
    assert_mean(squares, closed_form)


@pytest.mark.parametrize("rule", RULES)
def test_textbook_is_unbiased_with_the_closed_form_error(rule):
    check_textbook(rule)


def test_that_check_fails_without_the_weight(monkeypatch):
    take = Sample.take

    def unweighted(terms, sizes, indices, expected, *rest):
        return take(terms, sizes, indices, np.full(len(indices), len(indices) / terms.count), *rest)

    monkeypatch.setattr(Sample, "take", unweighted)
    with pytest.raises(AssertionError):
        check_textbook("optimal")


def test_optimal_rule_is_best_and_error_falls_as_one_over_s():
    A, B = operands("heavy", m=40)
    errors = [sla.matmul_mse(A, B, samples=10, probabilities=rule) for rule in RULES[:4]]
    assert errors[0] < min(errors[1:])
    for s in (10, 160):
        assert_mean(estimates(A, B, 400, samples=s, replace=True)[1], errors[0] * 10 / s)


def test_worked_case():
    options = {"samples": 2, "probabilities": [0.5, 0.5]}
    A = np.array([[3.0, 5.0]])
    values, squares, _ = estimates(A, np.eye(2), 400, replace=True, **options)
    assert {tuple(v.ravel().round(12)) for v in values} == {(6, 0), (3, 5), (0, 10)}
    assert_mean(values, A)
    assert_mean(squares, 17)
    assert sla.matmul_mse(A, np.eye(2), **options) == pytest.approx(17)


@pytest.mark.parametrize("kind", ["aligned", "heavy", "cancelling"])
@pytest.mark.parametrize("replace", [False, True])
def test_default_beats_the_textbook_and_errors_are_calibrated(kind, replace):
    A, B = operands(kind)
    values, squares, products = estimates(A, B, 1000, samples=60, replace=replace)
    assert_mean(values, A @ B)
    assert replace or squares.mean() < sla.matmul_mse(A, B, samples=60)
    assert np.mean([p.error**2 for p in products]) == pytest.approx(squares.mean(), rel=0.25)
    variances = np.mean([p.standard_errors() ** 2 for p in products[:200]], axis=0)
    assert_allclose(variances, values.var(axis=0), rtol=0.25)


@pytest.mark.parametrize("rule", ["optimal", "uniform"])
def test_error_from_a_subsample_is_calibrated(rule):
    rng = np.random.default_rng(0)
    A = (0.5 + rng.standard_normal((300, 3000))) * rng.lognormal(0, 0.3, 3000)
    _, squares, products = estimates(A, A.T, 12, samples=1500, probabilities=rule)
    assert np.mean([p.error**2 for p in products]) == pytest.approx(squares.mean(), rel=0.1)


@given(
    st.lists(st.sampled_from([0, 1e-9, 1, 1, 2, 7, 1e9]), min_size=1, max_size=40),
    st.integers(1, 45),
)
def test_capped_design_has_a_fixed_size_and_keeps_large_terms(sizes, s):
    sizes = np.array(sizes, float)
    design = CappedSampler(sizes, np.random.default_rng(s))
    indices, probabilities = design.draw(s)
    assert len(set(indices)) == min(s, np.count_nonzero(sizes)) and sizes[indices].all()
    if s < design.available:
        every = np.minimum(1, sizes / design.threshold(s))
        assert every.sum() == pytest.approx(s)
        assert set(np.flatnonzero(every == 1)) <= set(indices)
        assert_allclose(probabilities, every[indices])
        variance = (sizes * np.maximum(design.threshold(s) - sizes, 0)).sum()
        rounding = 1e-13 * design.threshold(s) ** 2
        assert design.variance_bound(s) == pytest.approx(variance, abs=rounding)


def test_the_shuffle_favours_no_order():
    orders = [tuple(random_order(key, np.ones(4))) for key in hashes(0, np.arange(4800)).tolist()]
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(distinct) == np.arange(4)).all() and len(distinct) == 24
    assert stats.chisquare(counts).pvalue > 1e-5


@pytest.mark.parametrize("kind", ["aligned", "heavy", "cancelling", "rare opposite", "one huge"])
@pytest.mark.parametrize(("shape", "confidence"), [((1, 1), 0.95), ((8, 8), 0.95), ((1, 1), 0.6)])
def test_rtol_holds(kind, shape, confidence):
    A, B = operands(kind, 20_000, *shape)
    rtol = {"cancelling": 0.2, "rare opposite": 0.01}.get(kind, 0.05)
    _, squares, products = estimates(A, B, 120, always_sample, rtol=rtol, confidence=confidence)
    assert np.mean([p.exact for p in products]) < 0.5
    assert np.mean(squares <= (rtol * np.linalg.norm(A @ B)) ** 2) >= confidence


def test_exact_where_sampling_cannot_pay():
    rng = np.random.default_rng(0)
    A, B = rng.standard_normal((300, 30_000)), rng.standard_normal((30_000, 300))
    for left, right in [(A, B), (A, B[:, 0]), (A[0], B[:, 0])]:
        product = sla.matmul(left, right, rtol=0.05, rng=0)
        assert product.exact and product.error == 0 and not product.standard_errors().any()
        assert_allclose(product.value, left @ right, atol=1e-9)


def test_a_probe_decides_where_a_scan_in_vain_would_be_dear(monkeypatch):
    scan, counts = Terms.scan, []
    monkeypatch.setattr(
        Terms, "scan", lambda self, **options: counts.append(self.count) or scan(self, **options)
    )
    X, Y = np.random.default_rng(0).standard_normal((2, 20_000, 300))
    assert sla.matmul(X.T, Y, rtol=0.05, rng=0).exact and max(counts) < 100
    assert not sla.matmul(X.T + 3, Y + 3, rtol=0.05, rng=0).exact and max(counts) == 20_000


def check_rtol_on_real_data(X, rtol, library=sla, **options):
    truth = X.T @ X
    scales = np.sqrt(np.outer(*[truth.diagonal()] * 2)) if options else 1
    products = [library.gram(X, rtol=rtol, rng=seed, **options) for seed in range(20)]
    assert not any(p.exact for p in products)
    assert sum(relative_error(p.value / scales, truth / scales) <= rtol for p in products) >= 19


def test_rtol_on_photograph_patches():
    from sklearn.datasets import load_sample_image

    windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg"), (10, 10, 3))
    patches = windows[::2, ::2].reshape(-1, 300).astype(float)
    check_rtol_on_real_data(patches, 0.01)
    check_rtol_on_real_data(patches - patches.mean(axis=0), 0.05)


def test_rtol_on_flights(flights):
    check_rtol_on_real_data(flights[0], 0.01, always_sample)
    check_rtol_on_real_data(flights[0], 0.1, always_sample, balanced=True)


def test_balanced_does_not_depend_on_units():
    A, B = operands("varied")
    rows, columns = np.array([[1e-150], [1], [1e150]]), np.array([1e9, 1e-9])
    plain = sla.matmul(A, B, samples=30, balanced=True, rng=0)
    scaled = sla.matmul(A * rows, B * columns, samples=30, balanced=True, rng=0)
    assert_allclose(scaled.value, plain.value * rows * columns)
    assert_allclose(scaled.standard_errors(), plain.standard_errors() * rows * columns)
    assert scaled.error == pytest.approx(plain.error)


def test_tiny_columns_survive_a_sample_in_single_precision():
    X = np.random.default_rng(0).random((5000, 4)) * [1, 1e-60, 1, 1]
    assert_allclose(always_sample.gram(X, rtol=0.05, rng=0).value, X.T @ X, rtol=0.3)


LAYOUTS = st.sampled_from(
    [np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_array]
)


@settings(max_examples=80)
@given(LAYOUTS, LAYOUTS, st.sampled_from("fdFD"), st.sampled_from("fdFD"), st.booleans())
def test_layouts_and_types_agree(both_paths, left, right, a_type, b_type, replace):
    rng = np.random.default_rng(0)
    A, B = (
        rng.standard_normal((300, 2 * k)).view("D") * (rng.random((300, k)) < 0.4) for k in (9, 5)
    )
    A, B = ((M if t in "FD" else M.real).astype(t) for M, t in [(A.T, a_type), (B, b_type)])
    options = {"samples": 50, "replace": replace, "rng": 0}
    product, truth = (
        sla.matmul(left(A), right(B), **options),
        sla.matmul(A.astype("D"), B.astype("D"), **options),
    )
    assert product.value.dtype == np.result_type(A, B)
    assert relative_error(product.value, truth.value) < 1e-5
    assert relative_error(product.standard_errors(), truth.standard_errors()) < 1e-5
    assert product.error == pytest.approx(truth.error, rel=1e-5)
    assert relative_error(sla.matmul(left(A), right(B), samples=300).value, A @ B) < 1e-5
    gram, twin = sla.gram(right(B), **options), sla.matmul(B.conj().T, B, **options)
    assert relative_error(gram.value, twin.value) < 1e-5
    assert gram.error == pytest.approx(twin.error, rel=1e-5)
    assert relative_error(sla.gram(right(B), rtol=1e-9).value, B.conj().T @ B) < 1e-5


def test_vectors_follow_numpy():
    A, B = operands("aligned")
    for left, right in [(A[0], B), (A, B[:, 0]), (A[0], B[:, 0])]:
        product = pickle.loads(pickle.dumps(sla.matmul(left, right, samples=100, rng=0)))
        assert np.shape(product) == product.standard_errors().shape == (left @ right).shape
        assert relative_error(product, left @ right) < 0.1


@pytest.mark.parametrize("kind", [sla.OSNAP, sla.SRTT, sla.Gaussian])
def test_any_sketch(kind):
    A, B = operands("varied")
    S = kind(30, 200, rng=0)
    product = sla.matmul(sparse.csr_array(A), B, sketch=S, balanced=True)
    assert_allclose(dense(product.value), A @ S.toarray().T @ S.toarray() @ B)
    assert (product.error, product.samples) == (None, 30)
    with pytest.raises(ValueError, match="no error estimate"):
        product.standard_errors()


def test_a_zero_probability_is_allowed_only_on_a_zero_term():
    options = {"samples": 5, "probabilities": [1, 0], "replace": True}
    assert sla.matmul([2, 0], [3, 1], **options).value == pytest.approx(6)
    with pytest.raises(ValueError, match=r"term 1.*biased"):
        sla.matmul([2, 1e-300], [3, 1e-300], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of rtol, samples, sketch; got none"),
        ({"rtol": 0.1, "samples": 3}, "got rtol and samples"),
        ({"rtol": 0.1, "probabilities": "uniform"}, "rtol needs the optimal rule"),
        ({"rtol": 0.1, "replace": True}, "goes with samples"),
        ({"rtol": 1}, "less than 1"),
        ({"rtol": -0.1}, "not negative"),
        ({"rtol": 0.1, "confidence": 95}, "confidence must lie"),
        ({"samples": 0}, "at least 1"),
        ({"samples": 1, "probabilities": "best"}, "must be one of"),
        ({"samples": 1, "probabilities": [1, 1]}, "add up to 1"),
        ({"samples": 1, "probabilities": [2, -1]}, "not negative"),
        ({"samples": 1, "probabilities": [1]}, "each of the 2 terms"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        sla.matmul([1, 2], [3, 4], **options)


def test_rtol_holds_when_large_terms_cancel():
    a = np.concatenate([[1e8, 2.1e8, -3.1e8], np.random.default_rng(0).random(20_000)])
    _, squares, products = estimates(a, np.ones(len(a)), 20, always_sample, rtol=0.05)
    assert squares.max() <= (0.05 * a.sum()) ** 2 and not products[0].exact


def test_long_exact_products_in_single_precision():
    column = np.full((3_000_000, 2), 0.3, np.float32)
    truth = 3e6 * float(column[0, 0]) ** 2
    assert_allclose(sla.gram(sparse.csr_array(column), rtol=1e-6).value, truth, rtol=1e-6)
    assert_allclose(sla.matmul(column.T, column[:, 0], rtol=1e-4).value, truth, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "scale"), [("f", 1e12), ("d", 1e100)])
def test_small_columns_keep_their_entries_and_errors(dtype, scale):
    X, units = np.random.default_rng(0).uniform(1, 2, (900, 2)), np.array([scale, 1 / scale])
    options = {"samples": 99, "probabilities": "uniform", "rng": 0}
    scaled, plain = sla.gram((X * units).astype(dtype), **options), sla.gram(X, **options)
    assert_allclose(scaled.value, plain.value * np.outer(units, units), rtol=1e-5)
    assert_allclose(
        scaled.standard_errors(), plain.standard_errors() * np.outer(units, units), rtol=1e-4
    )
