import copy
import functools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import backward_error, conditioned
from scipy import sparse, stats

import sketchla as sla


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 1, 5, 300]), min_size=1, max_size=6).filter(any),
    st.booleans(),
    st.sampled_from([0.0, 2.0]),
    st.sampled_from(["real", "complex", "complex b", "sparse"]),
)
def test_lstsq_agrees_however_it_is_cut_and_merged(sizes, intercept, ridge, kind):
    rng, m = np.random.default_rng(sizes), sum(sizes)
    A = rng.integers(-9, 9, (m, 4)) + (
        1j * rng.integers(-9, 9, (m, 4)) if kind == "complex" else 0.0
    )
    A = np.column_stack([A + 100, 2 * A[:, 0] + 200])
    b, w = rng.random((m, 2)) + (1j if "complex" in kind else 0), rng.uniform(0.5, 2, m)
    options = {"ridge": ridge, "intercept": intercept}
    whole, parts = sla.StreamingLstsq(**options), []
    for a, y, weights in zip(*(np.split(x, np.cumsum(sizes)[:-1]) for x in (A, b, w)), strict=True):
        whole.update(sparse.csr_array(a) if kind == "sparse" else a, y, weights)
        parts.append(
            pickle.loads(pickle.dumps(sla.StreamingLstsq(**options).update(a, y, weights)))
        )
    truth = sla.lstsq(A, b, weights=w, **options)
    for fit in (whole.result(), functools.reduce(sla.StreamingLstsq.merge, parts).result()):
        assert (fit.rank, fit.passes) == (truth.rank, 1)
        for name in ["x", "intercept", "residual_norm"]:
            assert_allclose(getattr(fit, name), getattr(truth, name), atol=1e-8)
        if not ridge and m > 10:
            assert_allclose(fit.standard_errors(), truth.standard_errors())


@pytest.mark.parametrize("cond", [1, 1e11])
@pytest.mark.parametrize("dtype", "df")
def test_lstsq_is_backward_stable(cond, dtype):
    rng = np.random.default_rng(0)
    A, b = conditioned(50_000, 12, cond, rng, dtype), rng.standard_normal(50_000).astype(dtype)
    stream = sla.StreamingLstsq()
    for start in range(0, 50_000, 100):
        stream.update(A[start : start + 100], b[start : start + 100])
    x = stream.result().x
    assert x.dtype == dtype and backward_error(A, b, x) <= (1e-15 if dtype == "d" else 5e-7)
    assert len(pickle.dumps(stream)) < 60_000


def test_a_rejected_block_changes_nothing():
    A, bad = np.random.default_rng(1).random((40, 3)), np.full((40, 3), np.nan)
    solver = sla.StreamingLstsq(intercept=True).update(A, A[:, 0])
    product = sla.StreamingMatmul(9, rng=0).update(A.T, A)
    for stream, blocks in [
        (solver, [(bad, A[:, 0]), (A, bad[:, 0]), (A[:, :2], A[:, 0]), (A, A[:, 0], -A[:, 0])]),
        (product, [(bad.T, A), (A.T, A[:, :2]), (A, A)]),
    ]:
        before = pickle.dumps(stream)
        for block in blocks:
            with pytest.raises(ValueError):
                stream.update(*block)
        stream.result()
        assert pickle.dumps(stream) == before
    with pytest.raises(ValueError, match="different ridge"):
        solver.merge(sla.StreamingLstsq())


@pytest.mark.parametrize("plan", ["one stream", "other seeds", "same seed", "same seed and data"])
def test_matmul_is_unbiased_and_knows_its_error(plan):
    rng = np.random.default_rng(2)
    blocks = list((1 + rng.standard_normal((3, 40, 2))) * rng.lognormal(0, 1, (3, 40, 1)))
    blocks = [blocks[0]] * 3 if plan == "same seed and data" else blocks
    truth, products = sum(X.T @ X for X in blocks), []
    for seed in range(1200):
        seeds = [[seed, i] if plan == "other seeds" else seed for i in range(3)]
        streams = [sla.StreamingMatmul(8, rng=s) for s in seeds]
        for i, X in enumerate(blocks):
            streams[i * (plan != "one stream")].update(X.T, X)
        products.append(functools.reduce(sla.StreamingMatmul.merge, streams).result())
    values = np.array([product.value for product in products])
    assert (abs(values.mean(axis=0) - truth) < 4.5 * stats.sem(values)).all()
    errors = [product.error**2 for product in products]
    assert np.mean(errors) == pytest.approx(values.var(axis=0).sum(), rel=0.25)


def test_matmul_does_not_depend_on_the_blocks_or_the_scale():
    X = np.random.default_rng(3).standard_normal((900, 6)).view(complex)
    whole, cut = sla.StreamingMatmul(50, rng=0).update(X.T, X), sla.StreamingMatmul(50, rng=0)
    for part in np.split(X, [0, 1, 20, 700]):
        cut = pickle.loads(pickle.dumps(cut.update(sparse.csr_array(part.T), part)))
    assert_allclose(cut.result().value, whole.result().value)
    assert np.linalg.norm(cut.result().standard_errors()) == pytest.approx(whole.result().error)
    tiny = sla.StreamingMatmul(50, rng=0).update(X.T * 1e-200, X * 1e200).result()
    assert tiny.error == pytest.approx(whole.result().error, rel=0.5)
    assert copy.deepcopy(whole).merge(whole).result().samples == 50


@pytest.mark.parametrize("cut", [*range(1, 50, 4), 300, 477])
def test_a_constant_column_stays_null_across_a_merge(cut):
    rng = np.random.default_rng(4)
    A, b = np.column_stack([rng.random((900, 2)), np.full(900, 0.1)]), rng.random(900)
    first, second = (sla.StreamingLstsq(intercept=True) for _ in range(2))
    fit = first.update(A[:cut], b[:cut]).merge(second.update(A[cut:], b[cut:])).result()
    assert fit.rank == 3
    assert_allclose(fit.x, sla.lstsq(A, b, intercept=True).x, rtol=1e-10)


def test_a_light_outlier_does_not_set_the_centre():
    u = np.random.default_rng(5).random(900)
    stream = sla.StreamingLstsq(intercept=True).update(
        np.full(300, 1e15), np.full(300, 2e15), np.full(300, 1e-40)
    )
    fit = stream.update(u, 2 * u + 1).result()
    assert_allclose([*fit.x, fit.intercept], [2, 1], rtol=1e-12)


def test_matmul_that_dropped_terms_is_not_exact():
    a = np.concatenate([np.full(10, 1e6), np.ones(1000)])
    product = sla.StreamingMatmul(10, rng=0).update(a, a**0).result()
    assert not product.exact and product.error > 100
