"""Inputs that have broken other libraries, under each method: dense, sparse, small and stacked."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sketchla as sla

T = np.array([[1.0, 0], [0, 1], [1, 1]])
B = np.array([1.0, 2, 4])
X = np.array([4 / 3, 7 / 3])


class Setting:
    def __init__(self, method, layout, stacked):
        self.method, self.layout, self.stacked = method, layout, stacked

    def copies(self, A):
        return max(1, 1_100_000 // np.size(A)) if self.stacked else 1

    def stack(self, A, values):
        return np.tile(values, (self.copies(A),) + (1,) * (np.ndim(values) - 1))

    def matrix(self, A):
        return self.layout(self.stack(A, A))

    def solve(self, A, b, weights=None, **options):
        weights = None if weights is None else self.stack(A, weights)
        try:
            return sla.lstsq(
                self.matrix(A),
                self.stack(A, b),
                weights=weights,
                method=self.method,
                rng=0,
                **options,
            )
        except sla.ConvergenceError:
            if self.method != "iterative":
                raise
            pytest.skip("the iterative route refuses, as a forced route may")

    def assert_rank(self, fit, rank):
        assert fit.rank == (None if self.method == "iterative" else rank)

    def leverage(self, A):
        if self.method in ("auto", "iterative"):
            scores = sla.leverage_scores(self.matrix(A))
        else:
            scores = sla.factor(self.matrix(A), method=self.method, rng=0).leverage_scores()
        return scores[: len(A)] * self.copies(A)


@pytest.fixture(params=["auto", "direct", "gram", "sketch", "iterative"])
def method(request):
    return request.param


@pytest.fixture(params=[np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def layout(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["once", "stacked"])
def case(request, method, layout):
    return Setting(method, layout, request.param)


def test_rank_cutoff_does_not_grow_with_the_rows(method, layout):
    u, v = np.tile([[1, 1, -1, -1], [1, -1, 1, -1]], 150_000).astype(np.float32)
    A = np.column_stack([u, u + v / 64])
    fit = Setting(method, layout, False).solve(A, A[:, 0] + 2 * A[:, 1])
    assert fit.rank in (2, None) and fit.x.dtype == np.float32
    assert_allclose(fit.x, [1, 2], rtol=1e-4)


def test_scale_is_not_taken_for_rank_loss(case):
    k = np.arange(10.0)
    assert_allclose(case.solve(np.column_stack([k**0, 1e14 + k * 1e13]), k).x, [-10, 1e-13], 1e-12)


def test_rank_loss_is_found(case):
    A = np.array([[1.0, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]])
    fit = case.solve(A, [1, 1, 3, 3])
    case.assert_rank(fit, 2)
    assert_allclose(fit.x, [4 / 3, -1 / 3, 5 / 3], rtol=1e-12)
    assert_allclose(case.leverage(A), 0.5, rtol=1e-9)


@pytest.mark.parametrize("rows", [3, 20])
def test_rank_loss_at_a_huge_scale(case, rows):
    u, v, w = np.random.default_rng(0).standard_normal((3, rows))
    try:
        fit = case.solve(np.column_stack([1e18 * u, 1e18 * u, v, w]), u + v + w)
    except sla.ConvergenceError:
        assert case.method != "auto" and rows == 3 and not case.stacked
        return
    case.assert_rank(fit, 3)
    assert_allclose(fit.x, [5e-19, 5e-19, 1, 1], rtol=1e-11)


def test_zero_column(case):
    fit = case.solve(np.array([[1.0, 0, 0]] * 3 + [[1, 0, 1]]), [1, 2, 3, 7])
    assert_allclose(fit.x, [2, 0, 5], rtol=1e-12)


def test_leverage_of_one(case):
    A = np.array([[1.0, 0]] * 3 + [[1, 1]])
    assert_allclose(case.leverage(A), [1 / 3, 1 / 3, 1 / 3, 1], rtol=1e-9)


def test_coherent_rows(case):
    b = np.random.default_rng(0).standard_normal(10_000)
    fit = case.solve(np.eye(10_000, 50), b)
    case.assert_rank(fit, 50)
    assert_allclose(fit.x, b[:50], atol=1e-13)


def test_no_absolute_tolerance_and_no_zero_shortcut(case):
    assert_allclose(case.solve(T, B * 1e-30).x, X * 1e-30, rtol=1e-13)
    fit = case.solve(T, B * 0)
    assert_array_equal(fit.x, 0)
    assert fit.residual_norm == fit.backward_error == 0


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_squares_do_not_overflow(case, scale):
    fit = case.solve(T * scale, B * scale)
    assert_allclose(fit.x, X, rtol=1e-13)
    assert_allclose(fit.residual_norm, scale * (case.copies(T) / 3) ** 0.5, rtol=1e-10)
    assert_allclose(case.solve(T * scale, B).x, X / scale, rtol=1e-13)
    assert_allclose(case.leverage(T * scale), 2 / 3, rtol=1e-9)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_scale_in_everything_else(layout, scale):
    A = np.tile(T, (40, 1))
    scaled, b = layout(A * scale), np.tile(B, 40)
    assert_allclose(
        sla.sampling_probabilities(scaled.T, b * scale), sla.sampling_probabilities(A.T, b)
    )
    plain, product = (
        sla.matmul(A.T, A, samples=20, rng=0),
        sla.matmul(scaled.T, A, samples=20, rng=0),
    )
    assert_allclose(product.value, plain.value * scale)
    assert_allclose(product.error, plain.error * scale)
    assert_allclose(product.standard_errors(), plain.standard_errors() * scale)
    assert_allclose(sla.matmul(scaled.T, A / scale, samples=20, rng=0).value, plain.value)
    assert_allclose(sla.lstsq(scaled.T, [scale, scale]).x, sla.lstsq(A.T, [1, 1]).x)
    assert_allclose(sla.StreamingLstsq().update(scaled, b * scale).result().x, X)
    assert_allclose(
        sla.sketch_and_solve(scaled, b, eps=0.5, rng=0).x * scale,
        sla.sketch_and_solve(layout(A), b, eps=0.5, rng=0).x,
    )
    for kind in ["classical", "HC3"]:
        errors = sla.lstsq(A, b).standard_errors(kind)
        assert_allclose(sla.lstsq(scaled, b * scale).standard_errors(kind), errors)
        assert_allclose(sla.lstsq(layout(A), b * scale).standard_errors(kind), errors * scale)
    mixed = sla.lstsq(layout(A * [scale, 1 / scale]), b, weights=np.full(120, 1e-9))
    assert_allclose(mixed.x, X / [scale, 1 / scale])


def test_results_out_of_range_are_refused():
    with pytest.raises(ValueError, match="product overflows"):
        sla.gram(T * 1e200, samples=2)
    with pytest.raises(ValueError, match="product overflows"):
        sla.gram(T * 1e200, rtol=0.1)
    with pytest.raises(ValueError, match="solution overflows"):
        sla.lstsq(T * 1e-200, B * 1e200)


def test_integers_do_not_wrap(layout):
    column = layout(np.array([[256], [256]], np.int16))
    assert sla.gram(column, rtol=0.1).value == 131072
    assert_allclose(sla.leverage_scores(column), 0.5)
    duplicates = sparse.coo_array((np.array([100, 100], np.int8), ([0, 0], [0, 0])))
    assert sla.gram(duplicates, samples=1).value == 40000


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("rule", ["optimal", "uniform", "approximate", "leverage"])
def test_probabilities_that_round(layout, rule, replace):
    ones = np.ones((3, 1), np.float32)
    options = {"samples": 2, "probabilities": rule, "replace": replace, "rng": 0}
    product = sla.matmul(layout(ones.T), ones, **options)
    assert product.value.dtype == np.float32
    assert_allclose(product.value, 3, rtol=1e-6)
    assert sla.matmul(layout(ones.T), 0 * ones, **options).value == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_values_in_a_solve(case, bad):
    A, b = case.stack(T, T).copy(), case.stack(T, B).copy()
    for name, spoilt in [("A", A), ("b", b), ("weights", np.ones(len(b)))]:
        arguments = {"A": A, "b": b, name: spoilt.copy()}
        arguments[name].flat[-2] = bad
        arguments["A"] = case.layout(arguments["A"])
        with pytest.raises(ValueError, match=f"^{name} contains NaN or infinity"):
            sla.lstsq(**arguments, method=case.method, intercept=name != "b")


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_values_everywhere_else(layout, bad, both_paths):
    A, other = np.ones((300, 3)), np.ones((300, 2))
    A[7, 1], other[7] = bad, 0  # a term that the optimal rule would never draw
    A = layout(A)
    calls = [
        lambda: sla.matmul(A.T, layout(other), samples=5),
        lambda: sla.matmul(A.T, layout(other), rtol=0.1),
        lambda: sla.matmul(A.T, other, samples=5, balanced=True),
        lambda: sla.matmul(A.T, other, samples=299, probabilities="uniform", rng=0),
        lambda: sla.matmul(A.T, other, sketch=sla.OSNAP(9, 300)),
        lambda: sla.matmul_mse(A.T, other, samples=5),
        lambda: sla.leverage_scores(A),
        lambda: sla.leverage_scores(A.T),
        lambda: sla.sample_rows(A, eps=0.5),
        lambda: sla.lstsq(A.T, np.ones(3)),
        lambda: sla.lstsq(A.T, np.ones(3), intercept=True),
        lambda: sla.factor(A),
        lambda: sla.sketch_and_solve(A, other, eps=0.5),
        lambda: sla.distortion(sla.OSNAP(9, 300), A),
        lambda: sla.SRTT(9, 300) @ A,
        lambda: sla.Gaussian(9, 300) @ A,
        lambda: sla.StreamingLstsq().update(A, other),
        lambda: sla.StreamingMatmul(5).update(A.T, other),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"^A contains NaN or infinity"):
            call()


def test_conjugate(case):
    assert_allclose(case.solve(np.array([[1], [1j]]), [1, 0]).x, 0.5, atol=1e-14)
    assert sla.gram(case.layout(np.array([[1], [1j]])), rtol=0.1).value == 2


def test_several_right_hand_sides(case):
    fit = case.solve(T, np.array([[1, 1, 0], [2, 2, 0], [4, 3, 0]]))
    assert_allclose(fit.residual_norm**2 / case.copies(T), [1 / 3, 0, 0], atol=1e-11)
    assert_allclose(fit.x, [[4 / 3, 1, 0], [7 / 3, 2, 0]], rtol=1e-13)


def test_wide(case):
    assert_allclose(case.solve(np.ones((1, 2)), [2]).x, 1, rtol=1e-13)
    if not case.stacked:
        assert_allclose(case.solve(np.ones((1, 1_000_000)), [2]).x, 2e-6, rtol=1e-13)


def test_weights_and_intercept(case):
    fit = case.solve(np.array([[0.0], [1], [2]]), [0, 0, 3], [1, 1, 2], intercept=True)
    assert_allclose([fit.intercept, *fit.x], [-6 / 11, 18 / 11], rtol=1e-12)


def test_timestamps_and_constants_with_an_intercept(case):
    k = np.arange(12.0)
    A = np.column_stack([1.7e15 + k, np.full(12, 0.1), k == 3])
    fit = case.solve(A, 2 * k + 5 * (k == 3), intercept=True)
    case.assert_rank(fit, 3)
    assert_allclose(fit.x, [2, 0, 5], atol=1e-10)


def test_duplicate_sparse_entries(method):
    A = sparse.csr_array(([1.0, 2, 4], [0, 0, 0], [0, 2, 3]), shape=(2, 1))
    assert_allclose(sla.lstsq(A, [3, 4], method=method).x, 1)
    assert_allclose(sla.leverage_scores(A), [9 / 25, 16 / 25])
    assert A.data.tolist() == [1, 2, 4] and A.indptr.tolist() == [0, 2, 3]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty(method, layout, shape):
    A, b = layout(np.zeros(shape)), np.ones(shape[0])
    fit = sla.lstsq(A, b, method=method)
    assert (fit.x.tolist(), fit.rank) == ([0] * shape[1], 0)
    assert fit.residual_norm == pytest.approx(shape[0] ** 0.5)
    assert sla.lstsq(A, b, intercept=True, method=method).intercept == pytest.approx(
        min(shape[0], 1)
    )
    assert sla.lstsq(layout(T), np.ones((3, 0)), method=method).x.shape == (2, 0)
    assert sla.leverage_scores(A).tolist() == [0] * shape[0]
    assert sla.gram(A, samples=3).value.tolist() == np.zeros((shape[1],) * 2).tolist()
    assert (sla.OSNAP(4, shape[0]) @ A).shape == (4, shape[1])
    assert sla.sample_rows(A, eps=0.5).shape == (0, shape[0])


def read_only(A):
    A = A.copy()
    A.flags.writeable = False
    return A


def wide_indices(A):
    A = sparse.csr_array(A)
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    return A


CONTAINERS = {
    "list": np.ndarray.tolist,
    "read-only": read_only,
    "big-endian": lambda A: A.astype(">f8"),
    "reversed": lambda A: A[::-1, ::-1].copy()[::-1, ::-1],
    "field": lambda A: np.rec.fromarrays([A.astype("i1"), A])["f1"],
    "bool": lambda A: A.astype(bool),
    "uint8": lambda A: A.astype(np.uint8),
    "longdouble": lambda A: A.astype(np.longdouble),
    "objects": lambda A: A.astype(object),
    "unmasked": np.ma.asarray,
    "frame": pd.DataFrame,
    "mixed frame": lambda A: pd.DataFrame(A).astype({0: bool, 1: "Int64"}),
    "sparse frame": lambda A: pd.DataFrame(A).astype(pd.SparseDtype(float, 0)),
    "mixed sparse frame": lambda A: pd.DataFrame(A).astype(
        {0: pd.SparseDtype(bool, False), 1: pd.SparseDtype(float, 0)}
    ),
    "int64 indices": wide_indices,
    **{name: getattr(sparse, f"{name}_matrix") for name in ["csc", "coo", "lil", "dok", "bsr"]},
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(container, both_paths):
    plain, b = np.tile(T, (100, 1)), np.tile(B, 100)
    A, S = CONTAINERS[container](plain), sla.OSNAP(10, 300, rng=0)
    assert_allclose(sla.lstsq(A, pd.Series(b)).x, X)
    assert_allclose(sla.leverage_scores(A), 2 / 300)
    assert_allclose(S @ A, S.toarray() @ plain, atol=1e-12)
    product = sla.gram(A, samples=30, rng=0).value
    assert product.dtype == np.float64
    assert_allclose(product, sla.gram(plain, samples=30, rng=0).value)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"A": np.ones((3, 2, 2))}, ValueError, "A must be a matrix or a vector"),
        ({"A": [[1, 2], [3]]}, ValueError, "A is not rectangular"),
        ({"A": [["1", "2"]] * 3}, TypeError, "A must hold numbers"),
        ({"A": [[1, None]] * 3}, ValueError, "A contains NaN"),
        ({"A": pd.DataFrame({"x": [1, 2, 3], "y": list("abc")})}, TypeError, "A must hold numbers"),
        ({"A": np.ma.masked_equal(T, 0)}, ValueError, "A has masked entries"),
        ({"b": [1, 2]}, ValueError, "b has 2 rows and A has 3"),
        ({"weights": [1, 2]}, ValueError, "one weight for each"),
        ({"weights": [1, -1, 1]}, ValueError, "weights has a negative entry"),
        ({"weights": [0, 0, 0], "intercept": True}, ValueError, "weights are all zero"),
        ({"ridge": -1}, ValueError, "ridge must be finite and not negative"),
        ({"ridge": "1"}, TypeError, "ridge must be a number"),
        ({"intercept": "no"}, TypeError, "intercept must be True or False"),
        ({"method": "qr"}, ValueError, "method must be one of"),
        ({"rng": "a"}, TypeError, "rng must be"),
        ({"b": None}, TypeError, "b must be a matrix or a vector"),
        ({"rcond": 2}, ValueError, "rcond must be below 1"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sla.lstsq(**{"A": T, "b": B, **arguments})


def test_jobs_that_cannot_fit_are_refused_at_once():
    A = sparse.eye_array(3_000_000, format="csr") + sparse.eye_array(3_000_000, k=1)
    calls = [
        lambda: sla.gram(A, samples=10),
        lambda: sla.leverage_scores(A),
        lambda: sla.lstsq(A, np.ones(3_000_000), method="gram"),
        lambda: sla.OSNAP(1_000_000, 3_000_000) @ A,
        lambda: sla.OSNAP(1_000_000, 3_000_000).toarray(),
    ]
    for call in calls:
        with pytest.raises(MemoryError, match=r"would need [\d,.]+ GB"):
            call()


def test_a_factorization_pickles(method):
    F = pickle.loads(pickle.dumps(sla.factor(T, method=method, weights=[1, 1, 1])))
    assert_allclose(F.solve(B).x, X)


def test_an_intercept_alone_is_the_mean():
    b = np.arange(200.0)
    fit = sla.lstsq(np.empty((200, 0)), b, intercept=True)
    assert fit.intercept == pytest.approx(99.5)
    assert fit.standard_errors(intercept=True)[1] == pytest.approx(b.std(ddof=1) / 200**0.5)


def test_weights_at_any_scale():
    for scale in (1e-300, 1e200):
        assert_allclose(sla.lstsq(T, B, weights=np.full(3, scale)).x, X)
    with pytest.raises(ValueError, match="A underflows once weighted"):
        sla.lstsq(T * 1e-200, B, weights=np.full(3, 1e-300))
