"""`qr` against LAPACK's Householder QR."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from conftest import large_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

import sketchla as sla
from sketchla.columns import plan
from sketchla.kernels.dense.block import DenseBlock
from sketchla.kernels.dense.compiled import CompiledDenseBlock

pytestmark = pytest.mark.usefixtures("one_thread")

M, N = 1600, 30


def gaussian(rng, shape, dtype=float):
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else real


def matrix(kind, dtype=float, m=M, n=N):
    """`kind` is a condition, or the name of another difficulty."""
    rng, cond = np.random.default_rng(0), 1e3 if isinstance(kind, str) else kind
    U, V = (np.linalg.qr(gaussian(rng, (size, n), dtype))[0] for size in (m, n))
    A = U * np.geomspace(1, 1 / cond, n) @ V
    match kind:
        case "coherent":
            A[n:] *= 1e-12
        case "identity":
            A = np.eye(m, n)
        case "scaled":
            A *= 10.0 ** rng.choice([-12, 0, 12], n)
        case "repeated":
            A[:, 5] = A[:, 3]
        case "zero column":
            A[:, 2] = 0
        case "indicators":
            A = np.column_stack([np.eye(n - 1)[rng.integers(n - 1, size=m)], np.ones(m)])
    return A.astype(dtype)


def errors(A, Q, R):
    """The loss of orthogonality, and the worst residual of a column, in extended precision."""
    A, Q, R = (
        np.asarray(x, np.clongdouble if A.dtype.kind == "c" else np.longdouble) for x in (A, Q, R)
    )
    peaks = np.where(A.any(axis=0), abs(A).max(axis=0), 1)
    lengths = np.maximum(np.linalg.norm(A / peaks, axis=0), 1)
    residual = np.linalg.norm((A - Q @ R) / peaks, axis=0) / lengths
    return np.array([np.linalg.norm(Q.conj().T @ Q - np.eye(len(R))), residual.max()])


def check(A, given=None, pivoting=False):
    found = sla.qr(A if given is None else given, pivoting=pivoting)
    Q, R = map(np.asarray, found[:2])
    assert Q.dtype == R.dtype == A.dtype
    assert Q.shape == (len(A), min(A.shape))
    assert_array_equal(R, np.triu(R))
    assert_array_equal(R.diagonal(), abs(R.diagonal()))
    A = A[:, found[2]] if pivoting else A
    allowed = np.maximum(errors(A, *linalg.qr(A, mode="economic")), np.finfo(A.dtype).eps)
    assert (errors(A, Q, R) <= 10 * allowed).all()
    return found


@pytest.fixture
def no_fallback(monkeypatch):
    whole = plan.plan_qr

    def only_the_sketch(*arguments):
        first = whole(*arguments)[0]
        assert isinstance(first, plan.Sketched)
        return [first]

    monkeypatch.setattr(plan, "plan_qr", only_the_sketch)


@pytest.mark.parametrize("dtype", "dfDF")
@pytest.mark.parametrize("kind", [1, 5, 1e4, 1e8, 1e12, 1e16, "coherent", "identity", "scaled"])
def test_cholesky_qr_is_as_accurate_as_householder(kind, dtype, no_fallback):
    for pivoting in False, True:
        check(matrix(kind, dtype), pivoting=pivoting)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("kind", "dtype"), [(1, "d"), (1e9, "d"), (1e16, "d"), (1e6, "f")])
def test_compiled(kind, dtype, order, no_fallback):
    A = np.array(matrix(kind, dtype), order=order)
    before = A.copy()
    with large_paths(block_bytes=1 << 15):
        check(A)
        check(A, pivoting=True)
    assert_array_equal(A, before)


@pytest.mark.parametrize("n", [2, 7, 8, 9, 16, 23, 24, 25, 41, 75])
def test_the_loops_at_every_ragged_edge(n):
    rng = np.random.default_rng(n)
    A, square = rng.standard_normal((45, n)), rng.standard_normal((n, n))
    upper = np.asfortranarray(np.triu(square) + 9 * np.eye(n))
    for kind in DenseBlock, CompiledDenseBlock:
        guarded = np.full((46, n), 7.0)
        block = kind(A).solved(upper, guarded[:45])
        assert_allclose(guarded[:45] @ upper, A, atol=1e-13)
        block.times_into(guarded[:45], upper, upper=True)
        block.times_into(guarded[:45], square)
        assert_allclose(guarded[:45], A @ square, atol=1e-12)
        assert (guarded[45] == 7).all()


@pytest.mark.parametrize("kind", ["repeated", "zero column", "indicators"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda A: da.from_array(A, 700)])
def test_deficient(kind, convert):
    A = matrix(kind)
    check(A, convert(A))
    diagonal = check(A, convert(A), pivoting=True)[1].diagonal()
    assert np.count_nonzero(diagonal > 1e-13 * diagonal[0]) == N - 1
    R = sla.qr(convert(A), mode="r")
    assert_allclose(R.T @ R, A.T @ A, atol=1e-14 * (A**2).sum())


@pytest.mark.parametrize("dtype", "dfD")
@pytest.mark.parametrize("kind", ["repeated", "zero column", "coherent", 1e16])
def test_householder_by_blocks(kind, dtype, monkeypatch):
    monkeypatch.setattr(plan, "plan_qr", lambda *_: [plan.Householder(by_blocks=True)])
    # The last run then has fewer rows than there are columns.
    monkeypatch.setattr(DenseBlock, "qr_rows", lambda _: (M - 7) // 3)
    for pivoting in False, True:
        check(matrix(kind, dtype), pivoting=pivoting)


@pytest.mark.parametrize("nnz", [1, 2])
def test_a_poor_sketch_costs_no_accuracy(nnz, monkeypatch):
    methods = [plan.Sketched(N + 2, nnz), plan.Householder(by_blocks=False)]
    monkeypatch.setattr(plan, "plan_qr", lambda *_: methods)
    for size in 1e-3, 1e-6, 1e-12:
        A = matrix(1e3)
        A[N:] *= size
        check(A)


@pytest.mark.parametrize("kind", [10, 1e10, "scaled"])
def test_the_pivots_are_lapacks(kind):
    A = matrix(kind)
    expected, order = linalg.qr(A, mode="r", pivoting=True)
    for *_, R, found in sla.qr(A, pivoting=True), sla.qr(A, pivoting=True, mode="r"):
        assert_array_equal(found, order)
        assert_allclose(R.diagonal(), abs(expected.diagonal()), rtol=1e-5)


@pytest.mark.parametrize("m", [60, 1200])
@pytest.mark.parametrize("nudge", [0, 1e-13, 1e-7])
def test_the_rank_of_kahans_matrix_is_revealed(m, nudge):
    n, c = 60, 0.4
    K = (1 - c * c) ** (np.arange(n)[:, None] / 2) * (np.eye(n) - c * np.tri(n, k=-1).T)
    K *= (1 - nudge) ** np.arange(n)
    A = K if m == n else np.linalg.qr(gaussian(np.random.default_rng(0), (m, n)))[0] @ K
    least = linalg.svdvals(K)[-1]
    ours = check(A, pivoting=True)[1].diagonal()
    lapacks = abs(linalg.qr(A, mode="r", pivoting=True)[0].diagonal())
    assert ours[-1] < min(n * least, 1.05 * lapacks[-1])
    assert (ours[1:] <= 1.05 * ours[:-1]).all()


@pytest.mark.parametrize("m", [40, M])
@pytest.mark.parametrize("scales", [1e200, 1e-200, 10.0 ** np.resize([200, -200, 0], N)])
def test_scale_does_not_matter(m, scales):
    A = matrix(1e3, m=m)
    Q, R = check(A * scales)
    assert_allclose(R / scales, sla.qr(A)[1], atol=1e-12)
    assert_allclose(Q, sla.qr(A)[0], atol=1e-11)
    assert_allclose(sla.qr(A * scales, mode="r") / scales, R / scales, atol=1e-12)
    check(A * scales, pivoting=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (3, 5), (5, 5), (40, 300), (7, 3)])
@pytest.mark.parametrize("dtype", "dF")
def test_small_and_wide(shape, dtype):
    A = np.asfortranarray(gaussian(np.random.default_rng(0), shape, dtype), dtype)
    before, R = A.copy(), check(A)[1]
    check(A, pivoting=True)
    check(A, da.from_array(A, 2 + max(shape) // 3))
    check(0 * A, pivoting=True)
    assert_allclose(sla.qr(A, mode="r"), R, atol=1e-4)
    assert_array_equal(A, before)


@pytest.mark.parametrize(("m", "n"), [(0, 0), (0, 3), (3, 0)])
def test_empty(m, n):
    Q, R, order = sla.qr(np.zeros((m, n)), pivoting=True)
    assert (Q.shape, R.shape, order.tolist()) == ((m, 0), (0, n), list(range(n)))
    assert sla.qr(np.zeros((m, n)), mode="r").shape == (0, n)


@pytest.mark.parametrize("kind", [1, 1e14])
def test_every_storage(kind, tmp_path, no_fallback):
    A = matrix(kind)
    np.save(tmp_path / "A.npy", A)
    lazy = da.from_array(A, (500, 20))
    for given in sparse.csc_array(A), tmp_path / "A.npy", lazy, np.repeat(A, 2, axis=1)[:, ::2]:
        Q, R = check(A, given)
        assert isinstance(Q, da.Array if given is lazy else np.ndarray)
        check(A, given, pivoting=True)
        alone = sla.qr(given, mode="r", progress=True)
        assert_allclose(linalg.svdvals(alone), linalg.svdvals(R), atol=1e-14)


def test_tensors():
    torch = pytest.importorskip("torch")
    from sketchla.rows.convert import tensor_rows

    for A in matrix(1e12), matrix("zero column"), matrix(1e5, "F"):
        for given in torch.from_numpy(A), tensor_rows(torch.from_numpy(A), "A"):
            assert all(map(torch.is_tensor, check(A, given, pivoting=True)[:2]))


def test_r_alone_makes_nothing_as_large_as_a():
    A = sparse.random_array((100_000, 40), density=0.02, format="csr", rng=0)
    A = sparse.hstack([A, A[:, [0]] + 1e-9 * A[:, [1]].power(2)], format="csr")
    with large_paths(block_bytes=1 << 18):
        sla.qr(A[:5000], mode="r")  # compiles
        tracemalloc.start()
        R = sla.qr(A, mode="r")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * 100_000 * 41 / 4
    assert_allclose(R.T @ R, (A.T @ A).toarray(), atol=1e-11)


@pytest.mark.parametrize("m", [20, 40, M])
@pytest.mark.parametrize("mode", ["economic", "r"])
def test_nan_is_located(m, mode):
    A = np.ones((m, N))
    A[7, 3] = np.nan
    for given in A, da.from_array(A):
        with pytest.raises(ValueError, match="A contains NaN or infinity in column 3, row 7"):
            sla.qr(given, mode=mode)


def test_refusals():
    with pytest.raises(ValueError, match="mode must be one of 'economic', 'r'"):
        sla.qr(np.eye(2), mode="full")
    with pytest.raises(TypeError, match="pivoting must be True or False"):
        sla.qr(np.eye(2), pivoting="yes")
    with pytest.raises(ValueError, match="overflows"):
        sla.qr(np.full((9, 2), 3e38, np.float32))
    with pytest.raises(MemoryError, match='mode="r"'):
        sla.qr(sparse.coo_array((10**11, 1000)))
