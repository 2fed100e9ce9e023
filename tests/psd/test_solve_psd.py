"""`solve_psd` against dense solves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.spatial.distance import cdist

import sketchla as sla
from sketchla.operators import as_operator
from sketchla.psd import cholesky, plan, solver
from sketchla.rows import as_rows

RNG = np.random.default_rng(0)
X, B = RNG.standard_normal((260, 3)), RNG.standard_normal((260, 3))
SQUARES = cdist(X, X, "sqeuclidean")
A, IDENTITY = np.exp(-0.2 * SQUARES), np.eye(260)
PHASES = np.exp(1j * X[:, 0])
COMPLEX = A * np.outer(PHASES, PHASES.conj())
ROUTES = [{}, {"method": "nystrom"}, {"method": "cholesky"}, {"rank": 100}]


@pytest.fixture(autouse=True)
def short_panels(monkeypatch):
    monkeypatch.setattr(cholesky, "PANEL", 100)
    monkeypatch.setattr(cholesky, "_TILE", 70)


def errors(M, x, b):
    return np.linalg.norm(b - M @ x, axis=0) / np.linalg.norm(b, axis=0)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("matrix", "entries"),
    [
        (sla.Kernel(X, gamma=0.2), A),
        (sla.Kernel(X, gamma=3), np.exp(-3 * SQUARES)),
        (sla.Kernel(X, gamma=1e4), np.exp(-1e4 * SQUARES)),
        (sla.Kernel(X, lambda x, y: (x @ y.T + 1) ** 2), (X @ X.T + 1) ** 2),
        (sparse.csr_array(A), A),
        (COMPLEX, COMPLEX),
        (aslinearoperator(COMPLEX), COMPLEX),
    ],
)
def test_it_agrees_with_a_dense_solve(matrix, entries, route):
    M = entries + 0.01 * IDENTITY
    found = sla.solve_psd(matrix, B, ridge=0.01, rtol=1e-9, rng=1, **route)
    assert found.relative_residual.max() <= 1e-9
    assert_allclose(found.relative_residual, errors(M, found.x, B), atol=1e-11)
    assert errors(IDENTITY, found.x, np.linalg.solve(M, B)).max() < 1e-8


def test_the_preconditioner_saves_steps(both_paths):
    K = sla.Kernel(X, gamma=0.2)
    plain, good = (sla.solve_psd(K, B[:, 0], ridge=1e-3, rank=r, rng=2) for r in (0, 150))
    assert 10 * good.steps < plain.steps
    assert errors(A + 1e-3 * IDENTITY, good.x, B[:, 0]) <= 1e-8


def test_a_narrow_kernel_soon_moves_on_to_a_float32_cholesky_factor(monkeypatch):
    large = plan.methods(as_operator(sla.Kernel(np.zeros((12_000, 9))), "A"), 1, 0.01)
    assert [method.dtype for method in large[-2:]] == [np.float32, np.float64]
    assert large[0].name == "nystrom"
    tried = [plan.Method("nystrom", 0, 0, steps=20, rank=rank) for rank in (20, 40)] + large[-2:-1]
    monkeypatch.setattr(plan, "methods", lambda *_, **__: tried)
    found = sla.solve_psd(sla.Kernel(X, gamma=2), B, ridge=1e-3, rng=3)
    assert found.method == "cholesky"
    assert found.steps < 20
    assert errors(np.exp(-2 * SQUARES) + 1e-3 * IDENTITY, found.x, B).max() <= 1e-8


@pytest.mark.parametrize(("gamma", "types"), [(30, ["float32"]), (0.2, ["float64"])])
def test_under_a_faint_ridge_the_spectrum_chooses_the_precision(monkeypatch, gamma, types):
    large = plan.methods(as_operator(sla.Kernel(np.zeros((12_000, 9))), "A"), 1, 1e-7, "cholesky")
    monkeypatch.setattr(plan, "methods", lambda *_, **__: large)
    made = []

    def recorded(rows, ridge, dtype, shift):
        made.append(dtype.name)
        return cholesky.dense_cholesky(rows, ridge, dtype, shift)

    monkeypatch.setattr(solver, "dense_cholesky", recorded)
    x = sla.solve_psd(sla.Kernel(X, gamma=gamma), B, ridge=1e-7, rtol=1e-6, rng=3).x
    assert made == types
    assert errors(np.exp(-gamma * SQUARES) + 1e-7 * IDENTITY, x, B).max() <= 1e-6


def test_a_sparse_matrix_with_a_flat_spectrum_is_not_made_dense():
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(100, 100))
    laplacian, b = sparse.kronsum(line, line), np.random.default_rng(1).random(10_000)
    found = sla.solve_psd(laplacian, b, rng=0)
    assert found.rank == 0
    assert errors(laplacian, found.x, b) <= 1e-8


def test_a_matrix_too_large_to_factor_keeps_to_low_rank():
    methods = plan.methods(as_operator(sla.Kernel(np.zeros(3_000_000)), "A"), 1, 0.01)
    assert {method.name for method in methods} == {"nystrom"}
    assert methods[-1].is_last


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_dense_factor_solves_and_gives_the_determinant(dtype):
    M = COMPLEX + np.diag(1 + X[:, 0] ** 2)
    factor = cholesky.dense_cholesky(as_rows(COMPLEX, "A"), 1 + X[:, 0] ** 2, np.dtype(dtype))
    tolerance = 300 * np.finfo(dtype).eps
    assert errors(M, factor.solve(B), B).max() < tolerance
    assert_allclose(factor.logdet, np.linalg.slogdet(M)[1], rtol=tolerance)


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize("wrap", [np.asarray, aslinearoperator])
def test_scale_does_not_matter(route, wrap):
    expected = np.linalg.solve(A + 0.1 * IDENTITY, B[:, 0])
    for of_a, of_b in (1e200, 1e200), (1e-200, 1e-200), (1e200, 1), (1, 1e-200), (1e-250, 1e30):
        x = sla.solve_psd(wrap(A * of_a), B[:, 0] * of_b, ridge=0.1 * of_a, rng=4, **route).x
        assert errors(IDENTITY, x * of_a / of_b, expected) < 1e-7


@pytest.mark.parametrize("route", ROUTES[1:])
def test_a_ridge_for_each_row_and_unusual_right_hand_sides(route):
    ridge, b = 0.01 * np.exp(2 * X[:, 0]), B * [1, 0, 1e-30j]
    x = sla.solve_psd(A, b, ridge=ridge, rng=5, **route).x
    assert errors(A + np.diag(ridge), x[:, ::2], b[:, ::2]).max() <= 1e-8
    assert_array_equal(x[:, 1], 0)
    assert sla.solve_psd(A, B[:, :0], ridge=1, **route).x.shape == (260, 0)


@pytest.mark.parametrize("route", ROUTES[1:])
def test_float32_stays_float32_and_its_residual_is_true(route):
    entries, b = A.astype(np.float32), B[:, 0].astype(np.float32)
    in_single = LinearOperator(A.shape, lambda v: entries @ v.astype("f"), dtype="f")
    M = entries + 0.1 * IDENTITY
    found = sla.solve_psd(entries, b, ridge=0.1, rng=6, **route)
    assert found.x.dtype == np.float32
    assert_allclose(found.relative_residual, errors(M, found.x, b), rtol=1e-4)
    assert errors(M, sla.solve_psd(in_single, b, ridge=0.1, rng=6, **route).x, b) < 1e-4


@pytest.mark.parametrize("route", [{}, {"rank": 260}])
def test_an_ill_conditioned_system_is_solved_as_well_as_rounding_allows(route):
    M, b = A + 1e-11 * IDENTITY, B[:, 0]
    found = sla.solve_psd(A, b, ridge=1e-11, rng=7, **route)
    assert 1e-8 < found.relative_residual < 5 * errors(M, np.linalg.solve(M, b), b)
    with pytest.raises(sla.ConvergenceError, match=r"rounding keeps .* raise ridge or rtol"):
        sla.solve_psd(A, b, ridge=1e-11, rtol=1e-8, rng=7, **route)


@pytest.mark.parametrize("route", ROUTES)
def test_a_singular_system_is_solved_only_if_it_has_a_solution(route):
    K = sla.Kernel(np.repeat(X[:3], 100, axis=0))
    b = np.repeat([1.0, 2.0, 3.0], 100)
    assert_allclose(K @ sla.solve_psd(K, b, rng=8, **route).x, b, rtol=1e-7)
    for size in 1, 1e-3:
        with pytest.raises(sla.ConvergenceError, match="raise ridge"):
            sla.solve_psd(K, b + size * np.sin(np.arange(300)), rng=8, **route)
    with pytest.raises(sla.ConvergenceError, match="singular"):
        sla.solve_psd(np.zeros((3, 3)), [1, 2, 3], **route)


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.triu(A), "not symmetric"),
        (aslinearoperator(np.triu(A)), "not symmetric"),
        (sla.Kernel(X, Y=X + 1), "not symmetric"),
        (-A, "not positive definite"),
        (A - 0.02 * IDENTITY, "not positive definite"),
        (aslinearoperator(A - 0.5), "not positive definite"),
        (sla.Kernel(X, "sigmoid"), "not positive definite"),
        (np.where(np.eye(260, k=7), np.nan, A), "A contains NaN"),
        (LinearOperator(A.shape, lambda v: v * np.nan, dtype=float), "returned NaN"),
        (LinearOperator(A.shape, lambda v: v[1:], dtype=float), "wrong shape"),
    ],
)
def test_bad_matrices(matrix, message, route):
    with pytest.raises(ValueError, match=message):
        sla.solve_psd(matrix, B[:, 0], ridge=0.01, rng=9, **route)


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (B[:9], {}, "b has length 9"),
        (B * np.nan, {}, "b contains NaN"),
        (B, {"ridge": -1}, "ridge must be finite and not negative"),
        (B, {"ridge": -np.ones(260)}, "ridge must be"),
        (B, {"rtol": 0}, "rtol must lie"),
        (B, {"rank": -1}, "rank must be at least 0"),
        (B, {"rank": 3, "method": "cholesky"}, "rank has no meaning"),
        (pd.Series(B[:, 0])[::-1], {}, "index"),
    ],
)
def test_bad_options(b, options, message):
    for matrix in pd.DataFrame(A), sla.Kernel(pd.DataFrame(X)):
        with pytest.raises(ValueError, match=message):
            sla.solve_psd(matrix, b, **options)


@pytest.mark.parametrize("route", ROUTES[1:3])
def test_progress(capsys, route):
    sla.solve_psd(sla.Kernel(X), B, ridge=1, progress=True, **route)
    assert "solve_psd" in capsys.readouterr().err


def test_many_right_hand_sides_take_one_step_with_an_exact_factor():
    rng = np.random.default_rng(0)
    X, B = rng.standard_normal((300, 300)), rng.standard_normal((300, 600))
    A = X @ X.T + np.eye(300)
    solved = sla.solve_psd(A, B, method="cholesky")
    assert solved.steps == 1
    np.testing.assert_allclose(solved.x, np.linalg.solve(A, B), atol=1e-11)
