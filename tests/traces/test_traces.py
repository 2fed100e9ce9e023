import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.metrics.pairwise import rbf_kernel
from trace_cases import Plain, sampled, with_spectrum

import sketchla as sla
from sketchla.traces import forms, plan
from sketchla.traces.trace import read_problem

VALUES = np.geomspace(0.05, 4, 60)
A = with_spectrum(VALUES)
REFERENCES = {
    None: np.positive,
    "log": np.log,
    "inverse": np.reciprocal,
    "sqrt": np.sqrt,
    "exp": np.exp,
    np.log1p: np.log1p,
    (lambda x: x**-2.0): lambda x: x**-2.0,
}


def laplacian(side, dimensions):
    """Return the matrix and its eigenvalues."""
    matrix = line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    values = own = 2 - 2 * np.cos(np.arange(1, side + 1) * np.pi / (side + 1))
    for _ in range(dimensions - 1):
        matrix, values = sparse.kronsum(matrix, line), np.add.outer(values, own)
    return sparse.csr_array(matrix), values.ravel()


def forward_only(matrix):
    return LinearOperator(matrix.shape, lambda x: matrix @ x, dtype=matrix.dtype)


def assert_covers(found, true, rtol):
    assert not found.exact
    assert abs(found.value - true) <= found.error <= rtol * abs(found.value) * 1.0001


@pytest.mark.parametrize("function", REFERENCES)
@pytest.mark.parametrize("kind", [np.array, sparse.csc_array, forward_only])
def test_a_small_matrix_gets_the_exact_value(function, kind):
    found = sla.trace(kind(A), function, ridge=0.5)
    assert (found.exact, found.error) == (True, 0)
    assert_allclose(found.value, REFERENCES[function](VALUES + 0.5).sum(), rtol=1e-12)


@pytest.mark.parametrize("function", REFERENCES)
@pytest.mark.parametrize(
    ("kind", "dtype"), [(np.array, float), (Plain, float), (np.array, complex)]
)
def test_every_function_by_probes(function, kind, dtype):
    found = sampled(kind(with_spectrum(VALUES, dtype)), function, ridge=0.25, rtol=0.05)
    assert_covers(found, REFERENCES[function](VALUES + 0.25).sum(), 0.05)


@pytest.mark.parametrize("function", ["log", "inverse", "sqrt"])
@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-6])
def test_the_bias_is_inside_the_error_bar(function, rtol):
    # Random signs have no noise on a diagonal matrix, so all of the error is that of quadrature.
    values = np.geomspace(1e-3, 1, 300)
    found = sampled(aslinearoperator(sparse.diags_array(values)), function, rtol=rtol)
    assert_covers(found, REFERENCES[function](values).sum(), rtol)


@pytest.mark.parametrize("function", ["inverse", lambda x: 1 / x])
def test_one_tiny_eigenvalue_is_not_missed(function):
    values = np.r_[1e-8, np.linspace(0.2, 1, 5000)]
    found = sampled(aslinearoperator(sparse.diags_array(values)), function)
    assert_covers(found, (1 / values).sum(), 0.01)


def test_a_narrow_peak_of_a_function_is_not_missed():
    values = np.linspace(0, 1, 400)

    def peak(x):
        return np.exp(-(((x - 0.37) / 0.01) ** 2))

    assert_covers(sampled(sparse.diags_array(values), peak), peak(values).sum(), 0.01)


def test_a_step_function_gives_a_count_or_soon_says_why_not(monkeypatch):
    values = np.linspace(0, 1, 3000)
    A, below = sparse.diags_array(values).tocsr(), lambda x: x < 0.4
    assert_covers(sampled(A, below, rtol=0.05), below(values).sum(), 0.05)
    monkeypatch.setattr(forms, "_MOST_DEGREE_AT_JUMP", 60)
    with pytest.raises(sla.ConvergenceError, match=r"jumps.*times the error.*smooth ramp"):
        sampled(A, below, rtol=1e-3)
    # A steep ramp is no jump, so it may take a higher degree.
    ramp = sampled(A, lambda x: 2 + np.tanh(60 * (x - 0.4)), rtol=1e-4)
    assert_covers(ramp, (2 + np.tanh(60 * (values - 0.4))).sum(), 1e-4)


@pytest.mark.parametrize(
    "find",
    [
        sla.trace,
        sla.diagonal,
        sla.logdet,
        lambda A: sla.eigh(A, k=1),
        lambda A: sla.nystrom(A, k=2),
        lambda A: sla.solve_psd(A, np.ones(3)),
    ],
)
def test_the_axes_of_a_frame_must_be_in_one_order(find):
    # Reversing its rows leaves it symmetric, so that only the labels show the mistake.
    entries, names = [[4.0, 1, 2], [1, 5, 1], [2, 1, 4]], list("abc")
    frame = pytest.importorskip("pandas").DataFrame(entries, names, names)
    with pytest.raises(ValueError, match=r"A\.index and A\.columns .* A\.loc\[A\.columns\]"):
        find(frame[::-1])
    find(frame[::-1].loc[frame.columns])
    find(frame.reset_index(drop=True))


def test_a_result_formats_as_its_value():
    for found in sla.trace(np.diag([1.0, 2.5])), sla.matmul([1, 1], [1, 2.5], rtol=0):
        assert f"{found:6.2f}" == "  3.50" and f"{found}" == repr(found)


@pytest.mark.parametrize("dtype", [float, complex])
def test_an_exact_inverse_of_several_panels(dtype):
    A, units = with_spectrum(np.linspace(1, 9, 530), dtype), np.geomspace(1, 1e3, 530)
    found = sla.trace(A * np.outer(units, units), "inverse", rtol=0)
    assert found.method == "cholesky"
    assert found.value == pytest.approx(np.linalg.inv(A).diagonal().real @ units**-2, rel=1e-12)


def test_a_sparse_determinant_by_default_settings(both_paths):
    matrix, values = laplacian(14, 3)
    true = np.log(values + 0.01).sum()
    found = sampled(matrix, "log", ridge=0.01, rtol=1e-3)
    assert_covers(found, true, 1e-3)
    assert abs(sla.logdet(matrix, 0.01, rng=0).value - true) < 1e-3 * true


def test_the_moments_of_a_stored_matrix_save_probes():
    matrix = laplacian(12, 3)[0]
    stored, unknown = (sampled(M, "log", rtol=2e-3) for M in (matrix, aslinearoperator(matrix)))
    assert stored.products < unknown.products / 2


def test_deflation_saves_probes():
    values = 1 / np.arange(1.0, 401) ** 2
    matrix = Plain(with_spectrum(values))
    deflated, plain = (sampled(matrix, method={"most_rank": k}, rtol=0.03) for k in (200, 0))
    assert_covers(deflated, values.sum(), 0.03)
    assert deflated.products < plain.products / 20


def test_a_banded_matrix_gets_the_exact_value_at_any_condition():
    n = 30_000
    order = np.random.default_rng(0).permutation(n)
    found = sla.logdet(laplacian(n, 1)[0][order][:, order])
    assert (found.exact, found.method) == (True, "cholesky")
    assert_allclose(found.value, np.log(n + 1), rtol=1e-7)


@pytest.mark.parametrize("gamma", [0.2, 30.0])
def test_a_kernel(gamma):
    X = np.random.default_rng(0).standard_normal((300, 3))
    K, values = sla.Kernel(X, gamma=gamma), np.linalg.eigvalsh(rbf_kernel(X, gamma=gamma)) + 0.1
    assert sla.trace(K).value == 300
    assert_allclose(sla.logdet(K, 0.1).value, np.log(values).sum())
    method = {"nystrom_rank": 100, "is_semidefinite": True}
    found = sampled(K, "log", ridge=0.1, rtol=0, atol=2.0, method=method)
    assert abs(found.value - np.log(values).sum()) <= found.error <= 2
    found = sampled(K, "inverse", ridge=0.1, rtol=0.05, method={"is_semidefinite": True})
    assert_covers(found, (1 / values).sum(), 0.05)


def test_the_plan_for_a_large_kernel_starts_with_nystrom():
    problem = read_problem(sla.Kernel(np.ones((30_000, 5))), "log", ridge=0.1)
    first, second, *_ = plan.methods(problem)
    assert first.nystrom_rank > 100
    assert first.is_semidefinite
    assert not second.nystrom_rank


@pytest.mark.parametrize("scale", [1e200, 1e-200])
@pytest.mark.parametrize("kind", [np.array, Plain])
@pytest.mark.parametrize("function", [None, "log", "inverse", "sqrt"])
def test_scale_does_not_matter(scale, kind, function):
    true = REFERENCES[function](VALUES * scale).sum()
    assert_covers(sampled(kind(A * scale), function, rtol=0.05), true, 0.05)
    assert_allclose(sla.trace(kind(A * scale), function).value, true, rtol=1e-10)


def test_units_do_not_matter_to_a_determinant():
    units = np.geomspace(1e-100, 1e100, 60)
    scaled, true = A * units * units[:, None], np.log(VALUES).sum()
    assert_allclose(sla.logdet(scaled).value, true, rtol=1e-10)
    assert_covers(sampled(scaled, "log", rtol=0.05), true, 0.05)


def test_a_plain_trace_needs_no_symmetry():
    rng = np.random.default_rng(0)
    M = (
        rng.standard_normal((200, 200))
        + 1j * rng.standard_normal((200, 200))
        + (4 + 3j) * np.eye(200)
    )
    assert_covers(sampled(forward_only(M), rtol=0.1), np.trace(M), 0.1)


def test_multiples_of_the_identity():
    identity = sparse.eye_array(500)
    assert abs(sampled(aslinearoperator(identity), "log").value) < 1e-12
    assert sampled(aslinearoperator(0 * identity)).value == 0
    assert sampled(0 * identity, "sqrt").value == 0
    assert_allclose(sampled(0 * identity, "inverse", ridge=4).value, 125)
    assert_allclose(sla.logdet([[2]]).value, np.log(2))


def shift_operator(n):
    return LinearOperator((n, n), lambda x: np.roll(x, 1), matmat=partial(np.roll, shift=1, axis=0))


def test_a_value_near_zero_ends_promptly():
    found = sla.trace(shift_operator(1500), rng=0)
    assert (found.value, found.exact) == (0, True)
    assert found.products < 2000
    with pytest.raises(sla.ConvergenceError, match=r"too near zero.*atol"):
        sla.trace(shift_operator(50_000), rng=0)
    found = sla.trace(shift_operator(50_000), atol=300, rng=0)
    assert abs(found.value) <= found.error <= 300


@pytest.mark.parametrize("find", [sla.trace, sampled])
@pytest.mark.parametrize("kind", [np.array, aslinearoperator])
def test_bad_matrices(find, kind):
    for function in "log", "inverse", "sqrt":
        with pytest.raises(ValueError, match=r"A is not positive (semi)?definite"):
            find(kind(with_spectrum(np.r_[-1e-5, VALUES])), function)
    with pytest.raises(ValueError, match="A is singular"):
        find(kind(with_spectrum(np.r_[0, VALUES])), "log")
    with pytest.raises(ValueError, match="A is not symmetric"):
        find(kind(np.triu(A)), "log")
    with pytest.raises(ValueError, match="A must be square"):
        find(kind(A[1:]))
    for call in sla.trace, sla.diagonal, partial(find, function="log"):
        with pytest.raises(ValueError, match=r"A (contains|returned) NaN or infinity"):
            call(kind(np.where(np.eye(60, k=3), np.nan, A)))
    with pytest.raises(ValueError, match="overflows"):
        find(kind(1e3 * A), "exp")


def test_a_singular_matrix_has_a_square_root():
    values = np.r_[np.zeros(20), VALUES]
    assert_covers(sampled(with_spectrum(values), "sqrt", rtol=0.05), np.sqrt(values).sum(), 0.05)


def test_bad_arguments():
    for name, value in {
        "rtol": 1,
        "atol": -1,
        "ridge": -1,
        "confidence": 1,
        "function": "ln",
    }.items():
        with pytest.raises(ValueError, match=name):
            sla.trace(A, **{name: value})
    with pytest.raises(TypeError, match="one real number for each"):
        sla.trace(A, np.sum)
    with pytest.raises(ValueError, match="function returned NaN"):
        sla.trace(A, np.arccos)
    with pytest.raises(ValueError, match="wrong shape"):
        sla.trace(LinearOperator((9, 9), lambda x: x[1:], dtype=float))
    with pytest.raises(MemoryError, match="exact value"):
        sla.logdet(shift_operator(10**7), rtol=0)


def test_progress_seeds_and_pickles(capsys):
    matrix = aslinearoperator(laplacian(20, 3)[0])
    found = sla.trace(matrix, rng=1, progress=True)
    assert "trace" in capsys.readouterr().err
    assert vars(pickle.loads(pickle.dumps(found))) == vars(sla.trace(matrix, rng=1))
    assert "±" in repr(found)


def test_exact_diagonals():
    for matrix in A, sparse.coo_array(A), forward_only(A), A.astype(np.float32):
        found = sla.diagonal(matrix)
        assert found.exact
        assert found.value.dtype == matrix.dtype
        assert_allclose(found, A.diagonal(), rtol=1e-7)


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200j])
@pytest.mark.parametrize("power", [0, 2])
def test_a_diagonal_lies_within_its_errors(scale, power):
    rng = np.random.default_rng(0)
    left = rng.standard_normal((500, 500))
    M = scale * ((left / np.arange(1.0, 501) ** power) @ left.T if power else left)
    found = sla.diagonal(aslinearoperator(M), products=90, rng=0)
    assert (found.exact, found.products) == (False, 90)
    # Of 500 entries, a binomial count leaves this range about once in 10,000 seeds.
    assert (abs(found.value - M.diagonal()) > found.error).sum() <= 46
    if power:
        assert np.median(found.error) < 0.1 * np.median(abs(M.diagonal()))


def test_deflation_does_not_spoil_a_diagonal_matrix():
    values = 1 / np.arange(1.0, 501) ** 2
    assert_allclose(sla.diagonal(aslinearoperator(np.diag(values)), 30, rng=0).value, values)
