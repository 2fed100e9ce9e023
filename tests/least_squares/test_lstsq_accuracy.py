"""Backward error, checked in extended precision, and real data with known answers."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import backward_error, conditioned, dense, relative_error
from scipy import io, linalg, sparse

import sketchla as sla

FACTORED = ["auto", "direct", "gram", "sketch"]


def problem(m, n, cond, residual, coherent, scaled, rng, dtype=float):
    """b has norm about 1, of which `residual` is out of A's range."""
    A = conditioned(max(m, n), min(m, n), cond, rng, dtype, coherent)
    A = A if m >= n else A.T.copy()
    fitted = A @ rng.standard_normal(n)
    noise = rng.standard_normal(m)
    if m > n:
        q = np.linalg.qr(A)[0]
        noise = noise - q @ (q.conj().T @ noise)
    b = (1 - residual**2) ** 0.5 * fitted / linalg.norm(fitted) + residual * noise / linalg.norm(
        noise
    )
    if scaled:
        A = A * rng.permutation(np.geomspace(1e-12, 1e12, n))
    return A.astype(dtype), b.astype(dtype)


def check_accuracy(A, b, method, limit=1e-15, **options):
    fit = sla.lstsq(A, b, method=method, rng=0, **options)
    true = backward_error(A, b, fit.x)
    assert true <= limit
    assert fit.backward_error <= limit
    return fit


@pytest.mark.parametrize("method", FACTORED)
@pytest.mark.parametrize("cond", [1, 1e3, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("shape", [(1500, 24), (24, 300)])
def test_backward_error(method, cond, shape, both_paths):
    rng = np.random.default_rng(1)
    for case in itertools.product([0, 1e-10, 1e-3, 1], [False, True], [False, True]):
        A, b = problem(*shape, cond, *case, rng)
        try:
            fit = check_accuracy(A, b, method)
        except sla.ConvergenceError:
            graded_wide = shape[0] < shape[1] and case[2]
            assert (method == "gram" and cond > 1e6) or (graded_wide and method != "auto")
        else:
            assert fit.rank == 24


@pytest.mark.parametrize("method", FACTORED)
@pytest.mark.parametrize("dtype", ["f", "F", "D"])
@pytest.mark.parametrize("cond", [1, 1e3, 1e5, 1e12])
def test_backward_error_in_other_types(method, dtype, cond, both_paths):
    rng = np.random.default_rng(2)
    for case in itertools.product([0, 1e-3, 1], [False, True], [False, True]):
        A, b = problem(900, 20, cond, *case, rng, dtype)
        try:
            fit = check_accuracy(A, b, method, 1e-15 if dtype == "D" else 5e-7)
        except sla.ConvergenceError:
            assert method == "gram" and cond >= 1e5
        else:
            assert fit.x.dtype == dtype


@pytest.mark.parametrize("residual", [0, 1e-10, 1e-6, 1])
@pytest.mark.parametrize("cond", [1, 1e2])
def test_iterative_route_reports_an_upper_bound(cond, residual):
    A, b = problem(2000, 30, cond, residual, False, False, np.random.default_rng(3))
    fit = check_accuracy(sparse.csr_array(A), b, "iterative")
    # Below one rounding, the residual that the bound is computed from is itself noise.
    assert backward_error(A, b, fit.x) <= max(fit.backward_error, 1.1e-16)
    assert (fit.rank, fit.cond, fit.method) == (None, None, "iterative")


def test_the_measure_rejects_unstable_solutions():
    A, b = problem(1500, 24, 1e6, 1e-10, False, False, np.random.default_rng(4))
    assert backward_error(A, b, linalg.solve(A.T @ A, A.T @ b, assume_a="pos")) > 1e-13


@pytest.mark.parametrize("m", [20_000, 3_000_000])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_sorted_data_does_not_build_up_rounding(m, layout):
    A = np.full((m, 2), 0.1)
    A[::3, 1] = 0.7
    b = np.where(np.arange(m) < m // 2, 0.3, -0.3) + 1e-3
    for method in FACTORED:
        check_accuracy(layout(A), b, method)


@pytest.mark.parametrize("cond", [1e2, 1e10])
@pytest.mark.parametrize("shape", [(60_000, 40), (14_000, 600)])
def test_large_problems_take_the_cheap_routes(shape, cond):
    rng = np.random.default_rng(5)
    A = conditioned(*shape, cond, rng)
    fit = check_accuracy(
        A, A @ rng.standard_normal(shape[1]) + rng.standard_normal(shape[0]), "auto"
    )
    assert (fit.method == "gram") == (cond == 1e2)
    assert 0.2 < fit.cond / np.linalg.cond(A / linalg.norm(A, axis=0)) < 5


def test_ill_conditioned_and_rank_deficient_with_wild_units():
    rng = np.random.default_rng(6)
    core, b = conditioned(3000, 8, 1e8, rng), rng.standard_normal(3000)
    scales = 2.0 ** np.array([-40, 40, 0, 10, -20, 30, 5, -35])
    A = np.column_stack([core * scales, core[:, 1] * scales[1]])
    expected = linalg.lstsq(core, b)[0] / scales
    expected = np.append(expected, expected[1] / 2)
    expected[1] /= 2
    for method in ["auto", "direct", "sketch"]:
        fit = check_accuracy(A, b, method)
        assert fit.rank == 8
        assert_allclose(fit.x, expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(4000, 12), (12, 12)])
def test_rcond_truncates_the_svd_of_unit_columns(shape):
    rng = np.random.default_rng(7)
    A, b = conditioned(*shape, 1e6, rng), rng.standard_normal(shape[0])
    A /= linalg.norm(A, axis=0)
    x, _, rank, _ = np.linalg.lstsq(A, b, rcond=1e-3)
    fit = sla.lstsq(A, b, rcond=1e-3)
    assert fit.rank == rank < 12
    assert relative_error(fit.x, x) < 1e-10
    assert 0.1 < fit.backward_error / backward_error(A, b, fit.x) < 10


NIST_QR_DIGITS = {
    "Filip": 7.5, "Longley": 10.9, "NoInt1": 14.7, "NoInt2": 15.0, "Norris": 12.1, "Pontius": 12.2,
    "Wampler1": 9.2, "Wampler2": 13.7, "Wampler3": 9.2, "Wampler4": 7.8, "Wampler5": 5.9,
}  # fmt: skip


def read_nist(path):
    """Return the design, y, and the certified coefficients and standard errors."""
    lines = path.read_text().splitlines()
    rows = [line.split() for line in lines[30:60]]
    certified = np.array([row[1:3] for row in rows if row and row[0][:1] == "B"], float)
    table = np.loadtxt(lines[60:])
    if table.shape[1] > 2:
        A = np.column_stack([np.ones(len(table)), table[:, 1:]])
    else:
        A = table[:, 1:] ** (np.arange(len(certified)) + path.stem.startswith("NoInt"))
    return A, table[:, 0], *certified.T


@pytest.mark.parametrize("name", NIST_QR_DIGITS)
def test_nist(data, name):
    A, y, certified, errors = read_nist(data / "nist" / f"{name}.dat")
    tolerance = 10 ** (1.5 - NIST_QR_DIGITS[name])
    fit = sla.lstsq(A, y)
    assert_allclose(fit.x, certified, rtol=tolerance)
    assert_allclose(sla.StreamingLstsq().update(A, y).result().x, certified, rtol=tolerance)
    # The exact fits are certified with errors of zero.
    assert_allclose(fit.standard_errors(), errors, rtol=1e-6, atol=1e-8 * (not errors.any()))


COLLECTION = {
    "illc1033": (320, "_rhs1", 0.7521578687),
    "illc1850": (712, "_rhs1", 1.278139346),
    "well1850": (712, "_rhs1", 1.278139346),
    "ash958": (292, None, None),
    "lp_e226_transposed": (223, None, None),
    "lp_share1b": (117, None, None),
    "Maragal_1": (10, "_b", None),
    "relat4": (5, None, None),
}


@pytest.mark.parametrize("name", COLLECTION)
@pytest.mark.parametrize("method", FACTORED)
def test_sparse_collection(data, name, method):
    rank, suffix, residual = COLLECTION[name]
    A = io.mmread(data / "lsq" / f"{name}.mtx")
    b = np.random.default_rng(8).standard_normal(A.shape[0])
    if suffix:
        b = dense(io.mmread(data / "lsq" / f"{name}{suffix}.mtx")).ravel()
    expected = np.linalg.lstsq(A.toarray(), b, rcond=1e-10)[0]
    for matrix in (A, A.toarray()):
        fit = check_accuracy(matrix, b, method)
        assert fit.rank == rank
        assert relative_error(fit.x, expected) < 1e-9
        assert residual is None or fit.residual_norm == pytest.approx(residual, rel=1e-9)


def test_franz6(data):
    A = sparse.csr_array(io.mmread(data / "lsq" / "Franz6.mtx"), dtype=float)
    b = np.random.default_rng(9).standard_normal(A.shape[0])
    # From a zero start LSQR finds the solution of least norm, and the condition is only 8.
    expected = sparse.linalg.lsqr(A, b, atol=1e-14, btol=1e-14)[0]
    fit = sla.lstsq(A, b)
    assert fit.rank == 2327
    assert relative_error(fit.x, expected) < 1e-10
    assert relative_error(sla.lstsq(A, b, method="iterative").x, expected) < 1e-10


def test_flights(flights):
    small, large, b = flights
    for A, rank, residual, distance in [
        (small, 130, 8478.90019, -0.16294104),
        (large, 4153, 8351.72106, -0.18090087),
    ]:
        fit = sla.lstsq(A, b)
        assert fit.rank == rank
        assert fit.residual_norm == pytest.approx(residual, rel=1e-9)
        assert fit.x[9] == pytest.approx(distance, rel=1e-7)
        # Least norm: orthogonal to the null vectors that the model is known to have.
        assert fit.x[1] == pytest.approx(2013 * fit.x[0], rel=1e-6)
        assert fit.x[5] == pytest.approx(100 * fit.x[10] + fit.x[11], rel=1e-6)
        assert fit.x[12:28].sum() == pytest.approx(fit.x[0], abs=1e-8)


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", "CF")
def test_no_call_copies_the_matrix(order):
    """A is 320 MB. A few blocks for each thread are allowed, and some numbers for each row."""
    from threadpoolctl import threadpool_limits

    rng = np.random.default_rng(11)
    A, b = np.asarray(rng.random((400_000, 100)), order=order), rng.random(400_000)
    calls = [lambda method=method: sla.lstsq(A, b, method=method) for method in FACTORED]
    calls += [
        lambda: sla.lstsq(A, b, weights=b, intercept=True).standard_errors("HC3"),
        lambda: sla.leverage_scores(A),
        lambda: sla.leverage_scores(A, rtol=0.9),
        lambda: sla.sample_rows(A, eps=0.5),
        lambda: sla.matmul(A.T, A, samples=1000),
        lambda: sla.gram(A, rtol=0.1),
        lambda: sla.OSNAP(800, len(A)) @ A,
    ]
    with threadpool_limits(2):
        for call in calls:
            assert peak_bytes(call) < 40e6 + 12 * b.nbytes


@pytest.mark.parametrize("m", [200, 20_000])
def test_float32_polynomials(m):
    for seed in range(10):
        t = np.random.default_rng(seed).uniform(0, 10, m)
        check_accuracy(np.vander(t, 10).astype("f"), np.sin(t).astype("f"), "auto", 5e-7)


def test_wide_and_ill_conditioned_with_repeated_columns_in_wild_units():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        core = conditioned(3, 3, 10 ** rng.uniform(1, 8), rng) * rng.permutation([1e12, 1, 1e-12])
        check_accuracy(np.hstack([core, 4 * core[:, :2]]), rng.standard_normal(3), "auto")


@pytest.mark.parametrize("power", range(7))
def test_repeated_columns_share_their_coefficient_in_any_units(power):
    rng = np.random.default_rng(power)
    A = rng.standard_normal((60, 6))
    A[:, 1] = A[:, 0]
    x = sla.lstsq(A * 2.0 ** (power * np.array([-1, 1, -1, -1, 0, 0])), rng.standard_normal(60)).x
    assert x[0] * 4**power == pytest.approx(x[1], rel=1e-12, abs=0)


@pytest.mark.parametrize("power", range(6))
def test_repeated_rows_of_any_size_keep_their_route(power):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        A = rng.standard_normal((30, 1000))
        A[15:] = A[0]
        A *= 2.0 ** rng.integers(-power, power + 1, (30, 1))
        assert sla.lstsq(A, np.ones(30), method="sketch", rng=0).rank == 15
