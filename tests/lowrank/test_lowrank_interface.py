"""Storage, results, plans, memory and errors of `svd`, `pca` and `eigh`."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from lowrank_reference import (
    SPECTRA,
    STORAGES,
    assert_eigh,
    assert_pca,
    assert_svd,
    hermitian,
    planted,
    standardized,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import sketchla as sla
from sketchla.lowrank import plan
from sketchla.lowrank.candidate import Candidate
from sketchla.lowrank.check import check
from sketchla.lowrank.decompose import decompose
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.problem import Problem
from sketchla.operators import as_operator
from sketchla.rows import Job, sparse_stores
from sketchla.rows.convert import tensor_rows
from sketchla.rows.dask_source import _Assembler

pytestmark = pytest.mark.usefixtures("one_thread")
RNG = np.random.default_rng
TALL = planted(RNG(0), 240, 90, 0.8 ** np.arange(90))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("A", [TALL, TALL.T.copy()], ids=["tall", "wide"])
def test_every_storage_method_and_seed_gives_the_same_vectors(storage, A, tmp_path):
    A.flags.writeable = False
    source, expected = STORAGES[storage](A, tmp_path), sla.svd(A, 4, method="direct")
    for seed, method in enumerate(["gram", "krylov", "direct"]):
        result = sla.svd(source, 4, method=method, rng=seed)
        assert_svd(A, result)
        assert_allclose(result.Vh, expected.Vh, atol=1e-5)
        assert_allclose(result.U, expected.U, atol=1e-5)
        assert_pca(A, sla.pca(source, 4, scale=True, method=method, rng=seed), scale=True)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["gram", "krylov"])
def test_the_compiled_and_threaded_paths(stored, method):
    A, H = np.tile(TALL + 3, (5, 1)), hermitian(RNG(0), SPECTRA["slow"](90))
    with large_paths(block_bytes=1 << 16):
        assert_svd(A, sla.svd(stored(A), 3, method=method, rng=0))
        assert_pca(A, sla.pca(stored(A), 3, method=method, rng=0))
        assert_eigh(H, sla.eigh(stored(H), 3, method="krylov", rng=0))


@pytest.mark.parametrize("shape", [(240, 90), (90, 240)])
def test_a_sparse_file_that_stays_on_disk(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse_stores, "IN_MEMORY_BYTES", 0)
    A = sparse.random_array(shape, density=0.1, format="csr", random_state=0)
    sparse.save_npz(path := tmp_path / "A.npz", A)
    for method in ("auto", "krylov"):
        assert_pca(A.toarray(), sla.pca(path, 3, method=method, rng=0))
        assert_svd(A.toarray(), sla.svd(path, 3, method=method, rng=0))


@pytest.mark.parametrize("place", ["shared memory", "device primitives", "cuda"])
@pytest.mark.parametrize("dtype", "fD")
@pytest.mark.parametrize("method", ["gram", "krylov", "direct"])
def test_tensors_give_tensors(place, dtype, method):
    torch = pytest.importorskip("torch")
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")

    def put(array):
        tensor = torch.as_tensor(array, device="cuda" if place == "cuda" else "cpu")
        return tensor_rows(tensor, "A") if place == "device primitives" else tensor

    def on_host(result):
        fields = vars(result).items()
        assert not any(isinstance(v, np.ndarray) for name, v in fields if name[0] != "_")
        return SimpleNamespace(
            **{name: v.numpy(force=True) if torch.is_tensor(v) else v for name, v in fields}
        )

    for shape in [(200, 80), (80, 200)]:
        A = planted(RNG(0), *shape, SPECTRA["slow"](80), dtype) + np.dtype(dtype).type(0.1)
        assert_svd(A, on_host(sla.svd(put(A), 4, method=method, rng=0)))
        result = sla.pca(put(A), 4, scale=True, method=method, rng=0)
        assert_pca(A, on_host(result), scale=True)
        scores = result.transform(put(A))
        expected = standardized(A, True) @ on_host(result).components.conj().T
        assert_allclose(scores.numpy(force=True), expected, atol=1e-4)
        assert torch.is_tensor(result.inverse_transform(scores))
    H = hermitian(RNG(0), SPECTRA["slow"](80), dtype)
    assert_eigh(H, on_host(sla.eigh(put(H), 4, method=method.replace("gram", "auto"), rng=0)))


def test_a_wide_dask_array_that_would_not_fit_is_read_by_its_own_chunks(monkeypatch):
    rng = np.random.default_rng(0)
    A = (rng.standard_normal((400, 5)) * [9, 7, 5, 3, 1]) @ rng.standard_normal((5, 3000)) + 2
    assembled, assemble = [], _Assembler.rows
    monkeypatch.setattr("sketchla.operators.plan.memory_limit", lambda: A.nbytes)
    monkeypatch.setattr(
        _Assembler, "rows", lambda self, *c: assembled.append(len(c)) or assemble(self, *c)
    )
    p = sla.pca(da.from_array(A, chunks=(100, -1)), k=3, rng=0)
    truth = np.linalg.svd(A - A.mean(axis=0), compute_uv=False)[:3] ** 2 / 399
    np.testing.assert_allclose(p.variances, truth, rtol=1e-10)
    assert set(assembled) == {1} and p.passes < 20


def test_u_and_scores_of_a_dask_array_are_left_to_dask():
    reads = []
    A = da.from_array(TALL, (120, -1)).map_blocks(lambda x: reads.append(1) or x, meta=TALL[:0])
    result = sla.svd(A, 3)
    assert len(reads) == 2 * result.passes == 6
    components = sla.pca(TALL, 3)
    scores = components.transform(A)
    assert isinstance(result.U, da.Array)
    assert isinstance(scores, da.Array)
    assert len(reads) == 6
    assert_allclose(scores.compute(), components.transform(TALL), atol=1e-14)
    assert isinstance(sla.svd(A.T, 3).U, da.Array)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("dtype", "dfD")
def test_scores_and_their_inverse(stored, scale, dtype):
    X = planted(RNG(0), 50, 6, [9, 8, 7, 6, 5, 4], dtype) + np.arange(6, dtype=dtype)
    result = sla.pca(stored(X), 6, scale=scale)
    scores = result.transform(stored(X))
    assert scores.dtype == result.mean.dtype == X.dtype
    assert_allclose(scores, standardized(X, scale) @ result.components.conj().T, atol=1e-5)
    assert_allclose(scores.var(axis=0, ddof=1), result.variances, rtol=1e-4)
    assert_allclose(result.inverse_transform(scores), X, atol=1e-5)
    assert_allclose(result.total_variance, 6 if scale else X.var(axis=0, ddof=1).sum(), rtol=1e-5)
    assert_allclose(result.transform(X.real), result.transform(X.real + 0 * X), atol=1e-5)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["gram", "krylov", "direct"])
@pytest.mark.parametrize("A", [TALL + 1, TALL.T + 1], ids=["tall", "wide"])
def test_units_do_not_matter(stored, method, A):
    plain, scaled = sla.pca(A, 3), sla.pca(A, 3, scale=True)
    for size in (1e-200, 1e200):
        result = sla.pca(stored(A * size), 3, method=method, rng=0)
        assert_allclose(result.singular_values / size, plain.singular_values)
        assert_allclose(result.explained, plain.explained)
        assert_allclose(result.transform(stored(A * size)) / size, plain.transform(A), atol=1e-6)
    X = stored(A * np.geomspace(1e-200, 1e200, A.shape[1]))
    result = sla.pca(X, 3, scale=True, method=method, rng=0)
    assert_allclose(result.variances, scaled.variances)
    assert_allclose(result.transform(X), scaled.transform(A), atol=1e-4)


def test_rounding_is_not_scaled_up_to_a_component():
    price = RNG(0).uniform(1, 100, 500)
    X = np.column_stack([price, 0.1 * price / price, np.full(500, 1e300), np.zeros(500)])
    assert np.ptp(X[:, 1]) > 0
    result = sla.pca(X, 4, scale=True)
    assert_allclose(result.variances, [1, 0, 0, 0], atol=1e-14)
    assert_allclose(result.scale, [price.std(ddof=1), 1, 1, 1])


def test_large_integers_are_centred_before_they_are_rounded():
    X = 17 * 10**17 + np.arange(100)[:, None]
    result = sla.pca(X, 1)
    assert_allclose(result.variances, np.arange(100).var(ddof=1))
    assert_allclose(result.transform(X[90:])[:, 0], np.arange(90, 100) - 49.5)


def test_equally_large_entries_do_not_leave_the_sign_to_rounding():
    for seed in range(20):
        X = RNG(seed).normal(size=(30, 2)) @ [[1, 0.5], [0, 1]]
        assert (sla.pca(X, 2, scale=True).components[:, 0] > 0).all()


def test_edge_shapes_and_types():
    U, s, Vh = sla.svd([[2, 4, 6]], 1)
    assert_allclose(U * s @ Vh, [[2, 4, 6]])
    assert_allclose(sla.svd(np.int16([256, 256]), 1).s, 256 * 2**0.5)
    assert sla.svd(TALL, 2, compute_u=False).U is None
    assert sla.svd(TALL.T, 2, compute_u=False).U is None
    assert sla.svd(aslinearoperator(TALL), 2).relative_error is None
    assert_array_equal(sla.pca(np.ones((5, 3)), explained=0.9).explained, [0])


def test_a_seed_fixes_the_result_on_any_thread():
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: sla.svd(TALL, 5, method="krylov", rng=1), range(3)))
    for result in results:
        assert_array_equal(pickle.loads(pickle.dumps(result)).U, results[0].U)


def test_progress_counts_the_converged_values(capsys):
    sla.svd(TALL, 5, method="krylov", rng=0, progress=True)
    shown = capsys.readouterr().err
    assert "0 of 5 converged" in shown
    assert "5 of 5 converged" in shown


def problem_and_goal(A, k):
    return Problem(as_operator(A, "A"), 1.0), Goal.read(A.shape, A.dtype, k, None, None)


def test_a_method_that_runs_out_of_steps_hands_over():
    A = planted(RNG(0), 200, 200, SPECTRA["flat"](200))
    problem, goal = problem_and_goal(A, 3)
    hasty = replace(plan.methods(problem, goal, "krylov")[0], most_passes=2)
    strong = plan.methods(problem, goal, "direct")
    with Job() as job:
        assert decompose(problem, goal, lambda *_: [hasty, *strong], RNG(0), job).method == "direct"
    with Job() as job, pytest.raises(sla.ConvergenceError, match="had not converged after 3 steps"):
        decompose(problem, goal, lambda *_: [hasty], RNG(0), job)


def test_the_check_repairs_small_errors_and_refuses_large_ones():
    A = planted(RNG(0), 300, 300, np.append([3, 2], SPECTRA["slow"](298)))
    problem, goal = problem_and_goal(A, 2)
    _, values, Vh = np.linalg.svd(A)
    noise = RNG(1).normal(size=(300, 2))
    with Job() as job:
        found = check(problem, goal, Candidate(values, Vh[:2].T + 1e-5 * noise, 2, 3), RNG(0), job)
    assert_allclose(abs(found.vectors), abs(Vh[:2].T), atol=1e-6)
    problem, goal = problem_and_goal(planted(RNG(0), 300, 300, SPECTRA["flat"](300)), 2)
    with Job() as job, pytest.raises(Exception, match="a residual stayed"):
        check(problem, goal, Candidate(values, noise, 2, 1), RNG(0), job)


@pytest.mark.parametrize("dtype", "dD")
@pytest.mark.parametrize("error", [1e-9, 2e-6])
def test_probes_pass_only_vectors_that_are_clearly_good(dtype, error):
    A = planted(RNG(0), 300, 40, np.linspace(2, 1, 40), dtype)
    problem, goal = problem_and_goal(A, 40)
    _, values, Vh = np.linalg.svd(A)
    V = Vh.conj().T
    V[:, [0, -1]] = V[:, [0, -1]] @ [[1, error], [-error, 1]]
    with Job() as job:
        found = check(problem, goal, Candidate(values, V, 40, 2, is_final=True), RNG(0), job)
    V, s = found.vectors, found.values
    residuals = np.linalg.norm(A.conj().T @ (A @ V) - V * s**2, axis=0) / s
    assert residuals.max() == pytest.approx(3e-9 if error == 1e-9 else 0, rel=0.01, abs=1e-13)
    assert_allclose(found.residuals, residuals, rtol=0.7, atol=1e-13)


def test_the_plan_follows_shape_and_storage(tmp_path):
    def first(shape, k, lazy=False):
        A = da.zeros(shape) if lazy else np.broadcast_to(np.zeros(shape[1]), shape)
        problem, goal = problem_and_goal(A, k)
        problem.stored.rows.is_zero_copy = not lazy
        return plan.methods(problem, goal)[0].name

    assert first((100, 20), 5) == "direct"
    assert first((1_000_000, 100), 20) == "gram"
    assert first((20_000, 10_000), 20) == "krylov"
    assert first((20_000, 4000), 3000) == "gram"
    assert first((100_000, 4000), 20, lazy=True) == "gram"


def peak_bytes(function):
    function()  # imports and compiles
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_centred_sparse_input_needs_only_the_basis():
    m, n = 40_000, 3000
    columns = np.minimum(RNG(0).zipf(1.3, m), n) - 1
    A = sparse.csr_array((np.ones(m), (np.arange(m), columns)))
    # A few blocks of 16 vectors and the basis: under 3% of the dense matrix.
    assert peak_bytes(lambda: sla.pca(A, 5, rng=0)) < 8 * (4 * 16 * (m + n) + n * (2 * 5 + 160))


@pytest.mark.parametrize("smallest", [0.1, 1e-12])
def test_components_of_a_tall_matrix_need_nothing_of_its_length(smallest):
    X = RNG(0).normal(size=(400_000, 20)) * np.geomspace(1, smallest, 20)
    assert peak_bytes(lambda: sla.pca(X, 20)) < X.nbytes / 2


def test_a_rank_that_cannot_fit_is_refused_before_any_product():
    A = LinearOperator((10**8, 10**8), lambda _: pytest.fail("multiplied"), dtype=float)
    for function in (sla.svd, sla.pca, sla.eigh):
        with pytest.raises(MemoryError, match=r"100,000 vectors would need .* ask for fewer"):
            function(A, 100_000)


@pytest.mark.parametrize("function", [sla.svd, sla.pca, sla.eigh])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_entry_that_is_not_finite_is_named(function, stored, value):
    A = np.eye(50)
    A[7, 3] = value
    with pytest.raises(ValueError, match=r"[AX] contains NaN or infinity.*column 3, row 7"):
        function(stored(A), 2)


def one_entry_off():
    A = hermitian(RNG(0), SPECTRA["flat"](200))
    A[5, 9] += 1e-5
    return A


FRAME = pd.DataFrame(TALL[:, :3], columns=list("abc"))
NO_ADJOINT = LinearOperator(TALL.shape, TALL.dot)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: sla.svd(np.ones((5, 3)), 7), ValueError, "k is 7, but a 5×3 .* at most 3"),
        (lambda: sla.svd(TALL, 0), ValueError, "k must be at least 1"),
        (lambda: sla.pca(TALL, 0.9), TypeError, "k must be an integer"),
        (lambda: sla.svd(TALL), ValueError, "exactly one of k, error"),
        (lambda: sla.pca(TALL, 2, explained=0.5), ValueError, "exactly one of k, explained"),
        (lambda: sla.pca(TALL, explained=95), ValueError, "explained must lie"),
        (lambda: sla.svd(TALL, 2, rtol=1e-17), ValueError, "give 1e-13 or more"),
        (lambda: sla.svd(TALL, 2, method="arpack"), ValueError, "method must be one of"),
        (lambda: sla.svd(np.ones((0, 3)), 1), ValueError, "at least one row"),
        (lambda: sla.pca([[1, 2]], 1), ValueError, "one row, which has no variance"),
        (lambda: sla.svd(np.full((9, 9), 1e38, "f"), 1), ValueError, "norm of A overflows"),
        (lambda: sla.svd(np.full((9, 9), 1e308), 1), ValueError, "norm of A overflows"),
        (lambda: sla.svd(NO_ADJOINT, 2), TypeError, "no adjoint"),
        (lambda: sla.eigh(TALL, 2), ValueError, "must be square"),
        (lambda: sla.eigh(np.eye(3), 2, which="LA"), ValueError, "which must be one of"),
        (lambda: sla.eigh(one_entry_off(), 2), ValueError, "not symmetric"),
        (lambda: sla.eigh(np.triu(np.ones((9, 9))) * 1e-200, 2), ValueError, "not symmetric"),
        (lambda: sla.eigh([[1, 1j], [1j, 1]], 1), ValueError, "not Hermitian"),
        (lambda: sla.pca(TALL, 2).transform(TALL.T), ValueError, "X has 240 columns"),
        (lambda: sla.pca(TALL, 2).transform(TALL * np.nan), ValueError, "X contains NaN"),
        (lambda: sla.pca(TALL, 2).inverse_transform(TALL), ValueError, "Z has 90 columns"),
        (lambda: sla.pca(FRAME, 2).transform(FRAME[list("acb")]), ValueError, "same order"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
