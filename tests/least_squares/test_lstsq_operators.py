import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import sketchla as sla
from sketchla.least_squares import general, plan
from sketchla.least_squares.low_rank import LowRank
from sketchla.least_squares.matrix_free import ProductProblem


def normal(rng, dtype, *shape):
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype is complex else 0)


def problem(m=90, n=30, dtype=float, values=None):
    rng = np.random.default_rng(0)
    A = normal(rng, dtype, m, n)
    if values is not None:
        U, _, Vh = np.linalg.svd(A, full_matrices=False)
        A = (U * values) @ Vh
    return A, normal(rng, dtype, m), rng.uniform(0.2, 3, m)


def differences(n):
    return sparse.csr_array(np.diff(np.eye(n), axis=0))


def by_vectors(A, adjoint=None):
    adjoint = A.conj().T if adjoint is None else adjoint
    return LinearOperator(A.shape, lambda x: A @ x, lambda y: adjoint @ y, dtype=A.dtype)


def expected(A, b, weights=None, ridge=0.0, penalty=None, intercept=False, x0=None):
    """Return x, the intercept and the residual norm, by LAPACK on the stacked problem."""
    (m, n), B = A.shape, b.reshape(len(b), -1)
    w = np.ones(m) if weights is None else weights
    means, b_means = (w @ M / w.sum() * intercept for M in (A, B))
    L = ridge**0.5 * (np.eye(n) if penalty is None else penalty @ np.eye(n))
    top, targets = np.sqrt(w)[:, None] * (A - means), np.sqrt(w)[:, None] * (B - b_means)
    stack, start = np.vstack([top, L]), np.zeros((n, 1)) if x0 is None else x0.reshape(n, -1)
    sides = np.vstack([targets, np.zeros((len(L), B.shape[1]))]) - stack @ start
    x = start + np.linalg.lstsq(stack, sides, rcond=1e-12)[0]
    parts = x, b_means - means @ x, np.linalg.norm(targets - top @ x, axis=0)
    return [part[..., 0] if b.ndim == 1 else part for part in parts]


def assert_solves(fit, A, b, tolerance=1e-11, **options):
    x, intercept, residual = expected(A, b, **options)
    assert np.linalg.norm(fit.x - x) <= tolerance * np.linalg.norm(x)
    assert_allclose(fit.intercept, intercept, atol=10 * tolerance)
    assert_allclose(fit.residual_norm, residual, atol=10 * tolerance * np.linalg.norm(b))


@pytest.mark.parametrize("method", ["auto", "iterative"])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(90, 30), (20, 50)])
@pytest.mark.parametrize("given", ["", "r", "w", "i", "wi", "rwi", "rp", "rpwi"])
def test_an_operator_agrees_with_lapack(method, dtype, shape, given):
    A, b, w = problem(*shape, dtype)
    options = {"weights": w if "w" in given else None, "intercept": "i" in given}
    options |= {"ridge": 0.3 * ("r" in given)}
    options |= {"penalty": aslinearoperator(differences(shape[1])) if "p" in given else None}
    fit = sla.lstsq(by_vectors(A + 1), b, method=method, rng=0, **options)
    assert (fit.method == "iterative") == (method == "iterative")
    assert_solves(fit, A + 1, b, **options)


@pytest.mark.parametrize("method", plan.METHODS)
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("shape", [(400, 12), (8, 20)])
def test_a_penalty_on_stored_input(method, kind, shape, both_paths):
    A, b, w = problem(*shape)
    B, L = np.column_stack([b + 1j * b[::-1], b]), differences(shape[1])
    for options in {"penalty": L}, {"penalty": L.toarray(), "weights": w, "intercept": True}:
        fit = sla.lstsq(kind(A), B, ridge=2.0, method=method, rng=0, **options)
        assert_solves(fit, A, B, ridge=2.0, **options)


def test_a_penalty_that_leaves_a_null_space():
    A, b, _ = problem(6, 20)
    options = {"ridge": 2.0, "penalty": differences(20)[:5], "intercept": True}
    for x0 in None, np.arange(20.0):
        fit = sla.lstsq(A, b, x0=x0, **options)
        assert fit.rank == 11
        assert_solves(fit, A, b, x0=x0, **options)


def test_a_heavy_penalty_on_float32_keeps_the_data():
    A, b, _ = (part.astype(np.float32) for part in problem())
    fit, sums = sla.lstsq(A, b, ridge=1e17, penalty=differences(30)), A.sum(axis=1, dtype=float)
    assert fit.x.dtype == np.float32
    assert_allclose(fit.x, sums @ b / (sums @ sums), rtol=1e-5)


def test_a_penalty_on_dask():
    import dask.array

    A, b, w = problem()
    options = {"ridge": 2.0, "penalty": differences(30), "weights": w, "intercept": True}
    assert_solves(sla.lstsq(dask.array.from_array(A, (40, 30)), b, **options), A, b, **options)


def test_a_long_sparse_penalty_is_not_made_dense_below_a_wide_matrix():
    A, b, _ = problem(10, 1200)
    L = sparse.eye_array(1200) * 2
    fit = sla.lstsq(A, b, ridge=25.0, penalty=L, rng=0)
    assert fit.method == "iterative"
    assert_allclose(fit.x, A.T @ np.linalg.solve(A @ A.T + 100 * np.eye(10), b), atol=1e-14)


def planned(operator, **options):
    model = general.read_operator_model(operator, None, options.get("ridge", 0.0))
    with np.errstate(all="ignore"):
        found = ProductProblem(model, None, 0.0, np.random.default_rng(0))
    return [type(method).__name__ for method in plan.plan_products(found, "auto", 1)]


def test_the_order_of_methods():
    flat, decaying = problem(900, 300)[0], problem(900, 300, values=1 / np.arange(1, 301))[0]
    assert planned(aslinearoperator(flat[:50, :20])) == ["Store"]
    assert planned(aslinearoperator(flat), ridge=1e-3) == ["Iterate", "Store"]
    assert planned(aslinearoperator(decaying), ridge=1e-4) == [LowRank.__name__, "Store"]
    assert planned(by_vectors(decaying), ridge=1e-4) == ["Iterate", "LowRank", "Store"]
    assert planned(aslinearoperator(decaying), ridge=1.0) == ["Iterate", "Store"]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("ridge", "rank"), [(1e-4, 200), (0.0, 200), (0.0, 90)])
def test_a_low_rank_preconditioner_saves_steps_and_keeps_the_least_norm(dtype, ridge, rank):
    values = (np.arange(200) < rank) / np.arange(1, 201)
    A, b, _ = problem(300, 200, dtype, values)
    fit = sla.lstsq(aslinearoperator(A), b, ridge=ridge, method="iterative", rng=0)
    assert_solves(fit, A, b, 1e-10, ridge=ridge)
    assert fit.passes < 250


def test_a_large_residual_costs_no_more_accuracy_than_it_does_in_qr():
    A, b, _ = problem(900, 400, values=1 / np.arange(1, 401))
    b = A @ np.ones(400) + 0.1 * b
    fit = sla.lstsq(aslinearoperator(A), b, ridge=1e-4, method="iterative", rng=0)
    assert_solves(fit, A, b, 2e-13, ridge=1e-4)


def test_an_ill_conditioned_operator_is_stored():
    A, _, _ = problem(700, 200, values=np.geomspace(1, 1e-10, 200))
    x = np.ones(200)
    fit = sla.lstsq(aslinearoperator(A), A @ x, rng=0)
    assert fit.rank == 200
    assert abs(fit.x - x).max() < 1e-4


def test_rtol_and_x0_save_products():
    A, b, _ = problem(200, 100)
    solve = lambda **more: sla.lstsq(by_vectors(A), b, method="iterative", rng=0, **more)  # noqa: E731
    full, rough = solve(), solve(rtol=1e-5)
    assert full.backward_error < 2e-15 < rough.backward_error <= 1e-5
    assert rough.passes < full.passes / 2
    assert_solves(rough, A, b, 1e-3)
    again = solve(x0=full.x)
    assert again.passes < full.passes / 5
    assert_solves(again, A, b)
    assert_solves(solve(x0=np.full(100, 1e12)), A, b)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, by_vectors])
@pytest.mark.parametrize("method", ["auto", "iterative"])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_x0_only_chooses_among_optimal_solutions(kind, method, ridge):
    A, b, w = problem(40, 8)
    for M in np.column_stack([A, 100 * A[:, 0], np.zeros(40)]), problem(40, 60)[0]:
        options = {
            "ridge": ridge,
            "weights": w,
            "intercept": True,
            "x0": np.cos(np.arange(M.shape[1])),
        }
        assert_solves(sla.lstsq(kind(M), b, method=method, rng=0, **options), M, b, 1e-9, **options)


@pytest.mark.parametrize("method", ["auto", "iterative"])
def test_scale_and_units_do_not_matter(method):
    A, b, _ = problem()
    x = expected(A, b)[0]
    for units in np.full(30, 1e200), np.full(30, 1e-200), np.geomspace(1e-9, 1e9, 30):
        fit = sla.lstsq(by_vectors(A * units), b * units[0], method=method, rng=0)
        assert_allclose(fit.x * (units / units[0]), x, rtol=1e-9)


@pytest.mark.parametrize("method", ["auto", "iterative"])
def test_columns_of_mere_rounding_are_zero(method):
    n, mask = 64, np.arange(64) % 4 > 0

    def masked(x):
        return np.fft.ifft(np.fft.fft(mask * x)).real

    # The adjoint leaves rounding where the mask is zero.
    operator = LinearOperator((n, n), masked, lambda y: masked(y) + 0 * y, dtype=float)
    b = np.cos(np.arange(n))
    assert_allclose(sla.lstsq(operator, b, method=method, rng=0).x, mask * b, atol=1e-13)
    A, b, _ = problem()
    A[:, 3] = 0.1
    fit = sla.lstsq(by_vectors(A), b, intercept=True, method=method, rng=0)
    assert_solves(fit, A, b, intercept=True)


@pytest.mark.parametrize("method", ["auto", "iterative"])
@pytest.mark.parametrize("declared", [np.float32, np.float64])
def test_an_operator_that_computes_in_float32(method, declared):
    A, b, _ = (part.astype(np.float32) for part in problem())
    forward, back = (lambda v, M=M: M @ v.astype(np.float32) for M in (A, A.T))
    fit = sla.lstsq(LinearOperator(A.shape, forward, back, dtype=declared), b, method=method, rng=0)
    assert fit.x.dtype == declared
    assert_allclose(fit.x, expected(A.astype(float), b)[0], atol=1e-6)


def test_pylops():
    import pylops

    blur = pylops.signalprocessing.Convolve1D(400, np.array([0.2, 0.5, 0.3]), offset=1)
    slope, b = pylops.FirstDerivative(400), np.sin(np.arange(400) / 9)
    fit = sla.lstsq(blur, b, ridge=0.1, penalty=slope, rng=0)
    assert_solves(fit, blur.todense(), b, ridge=0.1, penalty=slope.todense())
    S = sla.OSNAP(30, 400, rng=0)
    assert_allclose(S @ blur, S.toarray() @ blur.todense(), atol=1e-14)


def test_small_shapes_and_several_sides(capsys):
    A, b, _ = problem()
    B = np.column_stack([b, 0 * b, 1j * b])
    assert_solves(sla.lstsq(by_vectors(A), B, method="iterative", progress=True), A, B)
    assert "lstsq" in capsys.readouterr().err
    for method in "auto", "iterative":
        assert sla.lstsq(by_vectors(A), B[:, :0], method=method).x.shape == (30, 0)
        assert not sla.lstsq(by_vectors(0 * A), b, method=method).x.any()
        assert not sla.lstsq(by_vectors(A[:0]), b[:0], method=method).x.any()
        assert_allclose(sla.lstsq(by_vectors(np.full((1, 1), 2.0)), [3], method=method).x, 1.5)


def test_a_factor_gives_standard_errors():
    A, b, _ = problem()
    errors = sla.lstsq(by_vectors(A), b, method="gram").standard_errors()
    assert_allclose(errors, sla.lstsq(A, b).standard_errors())


def test_bad_operators():
    A, b, _ = problem(dtype=complex)
    wrong = A.conj().T.copy()
    wrong[3, 4] *= 1.001
    for adjoint in A.T, wrong, 0 * wrong:
        with pytest.raises(ValueError, match=r"A\.rmatvec is not the adjoint of A\.matvec"):
            sla.lstsq(by_vectors(A, adjoint), b, rng=0)
    with pytest.raises(ValueError, match=r"penalty\.rmatvec is not the adjoint"):
        sla.lstsq(A, b, ridge=1, penalty=by_vectors(A, wrong), rng=0)
    with pytest.raises(ValueError, match="not the adjoint"):
        sla.OSNAP(9, 90, rng=0) @ by_vectors(A, wrong)
    with pytest.raises(TypeError, match="A has no adjoint"):
        sla.lstsq(LinearOperator(A.shape, lambda x: A @ x), b)
    with pytest.raises(ValueError, match="A is not linear"):
        sla.lstsq(LinearOperator((90, 90), lambda x: x + 1, lambda y: y + 1, dtype=float), b)
    with pytest.raises(ValueError, match="A returned NaN"):
        sla.lstsq(by_vectors(A * np.nan), b)
    with pytest.raises(ValueError, match="wrong shape"):
        sla.lstsq(by_vectors(A, A.T[1:]), b)


def test_bad_options():
    A, b, _ = problem()
    for error, words, options in [
        (ValueError, "penalty has 29 columns", {"penalty": np.eye(29), "ridge": 1}),
        (ValueError, "give a positive ridge", {"penalty": np.eye(30)}),
        (ValueError, "penalty contains NaN", {"penalty": np.full((2, 30), np.nan), "ridge": 1}),
        (TypeError, "penalty is complex", {"penalty": 1j * np.eye(30), "ridge": 1}),
        (ValueError, "x0 has the shape", {"x0": np.ones(29)}),
        (ValueError, "x0 contains NaN", {"x0": np.full(30, np.nan)}),
        (ValueError, "rtol", {"rtol": 1.0}),
        (ValueError, "drop one", {"rcond": 0.1, "method": "iterative"}),
    ]:
        for matrix in A, by_vectors(A):
            with pytest.raises(error, match=words):
                sla.lstsq(matrix, b, **options)
    huge = aslinearoperator(sparse.eye_array(300_000))
    with pytest.raises(MemoryError, match="method='direct' needs the operator's entries"):
        sla.lstsq(huge, np.ones(300_000), method="direct")


@pytest.mark.parametrize("family", [sla.OSNAP, sla.Gaussian, sla.SRTT])
@pytest.mark.parametrize("d", [10, 40])
def test_the_sketch_of_an_operator(family, d):
    A, S = problem(dtype=complex)[0], family(d, 90, rng=0)
    assert_allclose(S @ by_vectors(A), S.toarray() @ A, atol=1e-13)
    with pytest.raises(ValueError, match="needs 90"):
        S @ by_vectors(A[1:])
