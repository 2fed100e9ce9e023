"""`select_columns` and `cur` against SciPy's pivoted QR and explicit products."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.linalg import interpolative

import sketchla as sla
from sketchla.columns import plan

pytestmark = pytest.mark.usefixtures("one_thread")

M, N = 700, 180
J = np.arange(1.0, N + 1)
SPECTRA = {"1/j": 1 / J, "1/j²": J**-2, "0.8ʲ": 0.8**J, "step": np.where(J <= 10, 1, 1e-3)}
KINDS = [*SPECTRA, "scaled", "cauchy", "coherent", "wide"]


def matrix(kind, dtype="d"):
    rng = np.random.default_rng(0)
    if kind == "cauchy":
        return 1 / (np.linspace(0, 1, M)[:, None] + np.linspace(0.01, 1, N))
    U, V = rng.standard_normal((M, N)) / M**0.5, rng.standard_normal((N, N))
    V = np.linalg.qr(V + 1j * V.T[::-1] if dtype in "DF" else V)[0]
    A = (np.eye(M, N) if kind == "coherent" else U) * SPECTRA.get(kind, 0.9**J) @ V
    A = A * rng.lognormal(size=N) if kind == "scaled" else A
    return (A.T if kind == "wide" else A).astype(dtype)


def relative(A, approximation):
    return np.linalg.norm((A - approximation).astype(complex)) / np.linalg.norm(A.astype(complex))


def selected(A, given=None, **options):
    """Check all that a selection says of itself."""
    c = sla.select_columns(A if given is None else given, rng=0, **options)
    X, k = np.asarray(c.coefficients), len(c.indices)
    assert X.dtype == A.dtype
    assert len(set(c.indices)) == k == options.get("k", k)
    assert_array_equal(X[:, c.indices], np.eye(k))
    error = relative(A, A[:, c.indices].astype(complex) @ X)
    assert c.relative_error == pytest.approx(error, rel=1e-3, abs=2e-15)
    assert error <= options.get("error", 1)
    return c


def skeleton(A, given=None, **options):
    d = sla.cur(A if given is None else given, rng=0, **options)
    core, k = np.asarray(d.core), len(d.columns)
    assert core.dtype == A.dtype
    assert len(set(d.columns)) == len(set(d.rows)) == k == options.get("k", k)
    error = relative(A, A[:, d.columns] @ core @ A[d.rows])
    assert d.relative_error == pytest.approx(error, rel=0.05, abs=10 * float(np.finfo(A.dtype).eps))
    assert error <= options.get("error", 1)
    return d


@pytest.mark.parametrize("kind", KINDS)
def test_the_error_is_no_more_than_5_percent_above_scipys(kind):
    A = matrix(kind)
    for k in 1, 4, 10, 20, 40:
        order, projection = interpolative.interp_decomp(A, k, rand=False)
        theirs = relative(
            A, interpolative.reconstruct_matrix_from_id(A[:, order[:k]], order, projection)
        )
        assert selected(A, k=k).relative_error <= 1.05 * theirs + 2e-15


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_takes_at_most_a_fifth_more_columns_than_pivoted_qr(kind):
    A = matrix(kind)
    squares = (linalg.qr(A, mode="r", pivoting=True)[0] ** 2).sum(axis=1)
    tails = np.sqrt(squares[::-1].cumsum() / squares.sum())
    for error in 0.5, 0.1, 0.01, 1e-9:
        c = selected(A, error=error)
        assert len(c.indices) <= 1.2 * np.count_nonzero(tails > error)
        assert (c.errors[:-1] > error).all()


@pytest.mark.parametrize("dtype", "dfDF")
def test_coefficients_errors_and_core_are_those_of_least_squares(dtype):
    A = matrix("0.8ʲ", dtype)
    c, d, wide = selected(A, k=12), skeleton(A, k=12), A.astype(complex)
    fits = [np.linalg.lstsq(wide[:, c.indices[:j]], wide)[0] for j in (1, 5, 12)]
    expected = [relative(wide, wide[:, c.indices[: len(X)]] @ X) for X in fits]
    assert_allclose(c.errors[[0, 4, 11]], expected, rtol=1e-9)
    assert_allclose(c.coefficients, fits[-1], atol=1e3 * np.finfo(dtype).eps)
    core = np.linalg.pinv(wide[:, d.columns]) @ wide @ np.linalg.pinv(wide[d.rows])
    assert relative(core, d.core) < 1e3 * np.finfo(dtype).eps
    pivots = [linalg.qr(a, mode="r", pivoting=True)[1][:12] for a in (wide, wide.T)]
    C, R = wide[:, pivots[0]], wide[pivots[1]]
    assert d.relative_error < 1.1 * relative(
        wide, C @ np.linalg.pinv(C) @ wide @ np.linalg.pinv(R) @ R
    )


@pytest.mark.parametrize("kind", ["1/j", "step", "cauchy", "coherent", "wide"])
def test_cur_reaches_an_error(kind):
    for error in 0.3, 1e-2, 1e-6:
        skeleton(matrix(kind), error=error)


def test_rounding_in_the_core_is_counted():
    A = matrix("cauchy")
    d = sla.cur(A, k=40, rng=0)
    assert 0.5 < d.relative_error / relative(A, A[:, d.columns] @ d.core @ A[d.rows]) < 2
    assert d.relative_error < 1e-7
    with pytest.raises(sla.ConvergenceError, match="rounding in float64 leaves"):
        sla.cur(A, error=1e-13, rng=0)
    with pytest.raises(sla.ConvergenceError, match="ask for a larger error"):
        sla.select_columns(A, error=1e-18, rng=0)
    # The square of this error is zero, which only all the columns reach.
    assert len(sla.select_columns(matrix("1/j"), error=1e-200, rng=0).indices) == N


@pytest.mark.parametrize("m", [9, M])
def test_k_above_the_rank(m):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((m, 3)) @ rng.standard_normal((3, N))
    for B in A, A[:, np.arange(N) % 3], np.ones((m, N)), np.eye(m, N) * (J < 4):
        assert selected(B, k=8).relative_error < 1e-14
        assert skeleton(B, k=8).relative_error < 1e-13
        assert len(selected(B, error=1e-10).indices) == np.linalg.matrix_rank(B)
    for options in {"k": 8}, {"error": 0.1}:
        c, d = sla.select_columns(0 * A, **options), sla.cur(0 * A, **options)
        assert c.relative_error == d.relative_error == 0
        assert len(set(c.indices)) == len(set(d.rows)) == len(d.core) == options.get("k", 1)
        assert np.isfinite(c.coefficients).all()
        assert not d.core.any()


def test_edge_shapes():
    for A in np.array([[2.0, 4, 6]]), np.array([[2.0], [4], [6]]), np.array([[5.0]]):
        for options in {"k": 1}, {"error": 1e-6}:
            assert selected(A, **options).relative_error < 1e-15
            assert skeleton(A, **options).relative_error < 1e-15
    for function in sla.select_columns, sla.cur:
        with pytest.raises(ValueError, match=r"k is 7, but a 5×3 matrix .* at most 3"):
            function(np.ones((5, 3)), k=7)
        with pytest.raises(ValueError, match="give exactly one of k, error"):
            function(np.ones((5, 3)))
        with pytest.raises(ValueError, match="at least one row and column"):
            function(np.ones((0, 3)), error=0.1)
        with pytest.raises(ValueError, match="NaN or infinity in column 'b', row 1"):
            function(pd.DataFrame({"a": [1, 2], "b": [3, np.nan]}), k=1)


@pytest.mark.parametrize(("scale", "dtype"), [(1e200, "d"), (1e-200, "d"), (2.0**70, "f")])
def test_scale_does_not_matter(scale, dtype):
    A = matrix("0.8ʲ", dtype)
    c, scaled = sla.select_columns(A, k=9, rng=0), sla.select_columns(A * scale, k=9, rng=0)
    assert_allclose(scaled.coefficients, c.coefficients, atol=1e-6)
    assert scaled.relative_error == pytest.approx(c.relative_error)
    d, scaled = sla.cur(A, k=9, rng=0), sla.cur(A * scale, k=9, rng=0)
    assert relative(d.core, scaled.core * scale) < 1e-5


@pytest.mark.parametrize("options", [{"k": 6}, {"error": 0.2}, {"k": 70}])
def test_every_storage(options, tmp_path):
    A = matrix("0.8ʲ" if options.get("k") != 70 else "1/j")
    A[abs(A) < abs(A).mean() / 4] = 0
    np.save(tmp_path / "A.npy", A)
    expected = selected(A, **options).indices
    for given in sparse.csc_array(A), tmp_path / "A.npy", da.from_array(A, (300, 100)):
        assert_array_equal(selected(A, given, **options).indices, expected)
        skeleton(A, given, progress=True, **options)
    with large_paths(block_bytes=1 << 17):
        for given in np.asfortranarray(A), sparse.csr_array(A):
            assert_array_equal(selected(A, given, **options).indices, expected)
            skeleton(A, given, **options)


@pytest.mark.parametrize("dtype", "fF")
def test_sparse_single_precision_is_measured_in_double(dtype):
    A = matrix("0.8ʲ", dtype)
    selected(A, sparse.csr_array(A), k=40)


def test_tensors():
    torch = pytest.importorskip("torch")
    from sketchla.rows.convert import tensor_rows

    for A in matrix("0.8ʲ", "f"), matrix("0.8ʲ", "D"), matrix("1/j")[:, :20]:
        for given in torch.from_numpy(A), tensor_rows(torch.from_numpy(A), "A"):
            assert torch.is_tensor(selected(A, given, k=5).coefficients)
            assert torch.is_tensor(skeleton(A, given, k=5).core)


def test_a_frames_labels():
    frame = pd.DataFrame({"x": [1, 0, 0], "y": [0, 0, 9], "z": [0, 5, 0]}, index=list("abc"))
    c, d = sla.select_columns(frame, k=2), sla.cur(frame, k=2)
    assert (c.indices.tolist(), c.labels) == ([1, 2], ["y", "z"])
    assert (d.column_labels, d.row_labels) == (["y", "z"], ["c", "b"])
    assert sla.select_columns(frame.values, k=2).labels is None
    polars = pytest.importorskip("polars")
    d = sla.cur(polars.DataFrame(frame.to_dict("list")), k=2)
    assert (d.column_labels, d.row_labels) == (["y", "z"], None)


def test_a_sketch_that_loses_directions_is_noticed(monkeypatch):
    A, blind = np.eye(M, N) * (J <= 30), plan.Sketched(40, 1)
    monkeypatch.setattr(plan, "plan_selection", lambda _: [blind, plan.Sketched(300, 8)])
    assert selected(A, k=30).relative_error < 1e-14
    monkeypatch.setattr(plan, "plan_selection", lambda _: [blind])
    with pytest.raises(sla.ConvergenceError, match="lost a direction"):
        sla.select_columns(A, k=30, rng=0)
