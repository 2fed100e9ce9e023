import pickle

import numpy as np
import pytest
from conftest import large_paths
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, sparse, stats

import sketchla as sla

KINDS = [sla.OSNAP, sla.SparseStack, sla.CountSketch, sla.Gaussian, sla.SRTT]
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_array]
MASK = 2**64 - 1
STEP = 0x9E3779B97F4A7C15


def mix(z):
    z = ((z & MASK) ^ (z & MASK) >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return z ^ z >> 31


def documented_matrix(kind, d, m, nnz, seed):
    """The format in docs/architecture.md, written out in Python integers."""
    high, low = map(int, np.random.PCG64(seed).random_raw(2))
    key, S = (high << 32) + (high >> 32) + low, np.zeros((d, m))
    if kind is sla.SRTT:
        length = fft.next_fast_len(m, real=True)
        kept = sorted(sorted(range(length), key=lambda i: mix(key + (m + i) * STEP))[:d])
        signs = [1 - 2 * (mix(key + j * STEP) & 1) for j in range(m)]
        return fft.dct(np.eye(length), axis=0, norm="ortho")[kept, :m] * signs * (length / d) ** 0.5
    for j in range(m):
        for e in range(d if kind is sla.Gaussian else nnz):
            bits = mix(mix(key + j * STEP) + (e + 1) * STEP)
            if kind is sla.Gaussian:
                S[e, j] = stats.norm.ppf(((bits >> 12) + 0.5) / 2**52) / d**0.5
                continue
            low, high = (
                (0, d - nnz + e + 1) if kind is sla.OSNAP else (e * d // nnz, (e + 1) * d // nnz)
            )
            row = low + ((bits >> 32) * (high - low) >> 32)
            S[high - 1 if S[row, j] else row, j] = (1 - 2 * (bits & 1)) / nnz**0.5
    return S


@pytest.mark.parametrize("kind", KINDS)
def test_entries_follow_the_documented_format(kind, both_paths):
    S = kind(11, 43, rng=5)
    assert_allclose(
        S.toarray(), documented_matrix(kind, 11, 43, getattr(S, "nnz", 0), 5), atol=1e-14
    )


def test_known_answers():
    assert mix(STEP) == 0xE220A8397B1DCDAF  # SplitMix64's first output from state zero
    x = np.arange(1.0, 1001)
    answers = [
        [-8540.082149781, 1692.106527379, -2774.333455985],
        [2045.659917973, -5181.324939144, -3776.303764927],
        [-1834.0, 3379.0, -14.0],
        [-9559.083016208, -27.382607805, 4852.840054109],
        [-4023.087246009, -3211.128138403, 1420.606784448],
    ]
    for kind, answer in zip(KINDS, answers, strict=True):
        assert_allclose((kind(20, 1000, rng=2027) @ x)[[0, 7, 19]], answer, rtol=0, atol=1e-9)


@settings(max_examples=150)
@given(
    st.sampled_from(KINDS),
    st.sampled_from(LAYOUTS),
    st.sampled_from("fdFD"),
    st.tuples(st.integers(1, 30), st.integers(30, 400), st.integers(1, 21)),
    st.sampled_from([None, (1, 512), (3, 2048)]),
)
def test_operators_equal_their_explicit_matrices(kind, layout, dtype, sizes, threading):
    (d, m, n), rng = sizes, np.random.default_rng(sizes)
    S = kind(d, m, rng=rng)
    explicit = S.toarray()
    A, Y = (
        (rng.standard_normal((k, 2 * n)).view("D") * (rng.random((k, n)) < 0.5)) for k in (m, d)
    )
    A, Y = ((M if dtype in "FD" else M.real).astype(dtype) for M in (A, Y))
    with large_paths(*threading) if threading else pytest.MonkeyPatch.context():
        pairs = [
            (S @ layout(A), explicit @ A),
            (S @ A[:, 0], explicit @ A[:, 0]),
            (S.T @ layout(Y), explicit.T @ Y),
            (layout(A.T) @ S.T, A.T @ explicit.T),
            (layout(Y.T) @ S, Y.T @ explicit),
        ]
    for value, truth in pairs:
        assert type(value) is np.ndarray and value.dtype == dtype
        assert_allclose(value, truth, atol=1e-5 if dtype in "fF" else 1e-12)
    assert np.vdot(pairs[0][0], Y) == pytest.approx(np.vdot(A, pairs[2][0]), abs=1e-3)


@pytest.mark.parametrize("order", "CF")
def test_a_result_larger_than_the_cache_is_made_in_panels(order):
    A = np.asarray(np.random.default_rng(0).random((6000, 301)), order=order)
    S = sla.OSNAP(4000, 6000, rng=0)
    assert_allclose(S @ A, sparse.csr_array(S.toarray()) @ A, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_the_mean_of_sts_is_the_identity(kind):
    grams = np.array([(S := kind(9, 14, rng=seed).toarray()).T @ S for seed in range(1500)])
    # 105 entries at 5 standard errors: a false alarm once in 10,000.
    assert (abs(grams.mean(0) - np.eye(14)) <= 5 * grams.std(0) / 1500**0.5 + 1e-12).all()


def test_osnap_rows_are_a_uniform_subset_and_signs_are_fair():
    S = sla.OSNAP(7, 70_000, nnz=3, rng=0).toarray()
    counts = np.unique(2 ** np.arange(7) @ (S != 0), return_counts=True)[1]
    assert len(counts) == 35 and stats.chisquare(counts).pvalue > 1e-4
    assert stats.binomtest(int((S > 0).sum()), 210_000).pvalue > 1e-4


def test_gaussian_entries_are_normal():
    entries = sla.Gaussian(100, 1000, rng=0).toarray().ravel() * 10
    assert stats.kstest(entries, "norm").pvalue > 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_randomness_is_not_reused(kind):
    rng = np.random.default_rng(0)
    first, second = (kind(20, 2048, rng=rng).toarray() for _ in range(2))
    assert not np.allclose(first, second)
    assert not np.allclose(first[:, :1024], first[:, 1024:])


def test_composition_pickling_and_linear_operator():
    inner, outer = sla.SparseStack(40, 300, rng=0), sla.SRTT(10, 40, rng=1)
    S, explicit = pickle.loads(pickle.dumps(outer @ inner)), outer.toarray() @ inner.toarray()
    x, operator = np.arange(300.0), S.aslinearoperator()
    assert_allclose(S.toarray(), explicit, atol=1e-14)
    assert_allclose(operator @ x, explicit @ x)
    assert_allclose(operator.T @ x[:10], explicit.T @ x[:10], atol=1e-13)
    assert_array_equal(S.T.toarray(), S.toarray().T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sla.OSNAP(4, 9, nnz=5), ValueError, "lower nnz"),
        (lambda: sla.OSNAP(0, 9), ValueError, "d must be at least 1"),
        (lambda: sla.Gaussian(2.5, 9), TypeError, "d must be an integer"),
        (lambda: sla.SRTT(10, 9), ValueError, "must not exceed"),
        (lambda: sla.OSNAP(4, 9) @ np.ones(8), ValueError, "length 8 where OSNAP"),
        (lambda: sla.OSNAP(4, 9) @ sla.OSNAP(4, 9), ValueError, "cannot compose"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", "fdDi")
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_rows_are_projected_one_by_one(dtype, layout):
    rng, S = np.random.default_rng(0), sla.OSNAP(7, 40, 3, rng=0)
    A = (rng.integers(-5, 6, (300, 40)) * (rng.random((300, 40)) < 0.1)).astype(dtype)
    with large_paths():
        projected = sparse.csr_array(A).asformat(layout) @ S.T
        assert projected.dtype == (S @ A.T).dtype
        np.testing.assert_allclose(projected, A @ S.toarray().T, atol=1e-5)
        with pytest.raises(ValueError, match="NaN"):
            sparse.csr_array(np.where(A == 5, np.nan, A)) @ S.T
