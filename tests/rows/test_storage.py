"""Files and Dask arrays give what memory gives, in the promised number of passes."""

import os
import threading

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from reference import backward_error, conditioned, relative_error
from scipy import sparse

import sketchla as sla

RNG = np.random.default_rng(0)
A = RNG.standard_normal((3000, 7)) * (RNG.random((3000, 7)) < 0.6)
A[:, 6] = A[:, 0] + A[:, 1]
B, WEIGHTS = RNG.standard_normal(3000), RNG.random(3000)


def everything(a, b, w):
    S = sla.OSNAP(40, 3000, rng=0)
    fit = sla.lstsq(a, b, weights=w, intercept=True)
    return [
        sla.matmul(a.T, b, samples=200, rng=0).value if hasattr(a, "T") else None,
        sla.lstsq(a.T, [1, 2, 3, 4, 5, 6, 7]).x if hasattr(a, "T") else None,
        sla.gram(a, samples=200, balanced=True, rng=0).value,
        sla.gram(a, rtol=1e-6).value,
        S @ a,
        sla.Gaussian(5, 3000, rng=0) @ a,
        sla.leverage_scores(a),
        sla.sample_rows(a, samples=50, rng=0) @ a,
        fit.x,
        fit.rank,
        fit.standard_errors("HC3"),
        *[sla.factor(a, method=method, rng=0).solve(b).x for method in ["direct", "sketch"]],
        sla.sketch_and_solve(a, b, sketch=S).x,
        sla.StreamingLstsq().update(a, b, w).result().x,
    ]


def assert_agrees(a, b, w):
    for value, truth in zip(everything(a, b, w), everything(A, B, WEIGHTS), strict=True):
        if value is not None:
            assert_allclose(np.asarray(value), truth, rtol=1e-9, atol=1e-11)


def saved(folder, name, array):
    np.save(folder / name, array)
    return folder / f"{name}.npy"


@pytest.mark.parametrize("kind", ["npy", "fortran npy", "memmap", "hdf5", "zarr"])
def test_files(kind, tmp_path, both_paths):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        store = {
            "npy": lambda name, x: str(saved(tmp_path, name, x)),
            "fortran npy": lambda name, x: saved(tmp_path, name, np.asfortranarray(x, ">f8")),
            "memmap": lambda name, x: np.load(saved(tmp_path, name, x), mmap_mode="r"),
            "hdf5": lambda name, x: file.create_dataset(
                name, data=x, chunks=(min(len(x), 700), 4)[: x.ndim]
            ),
            "zarr": lambda name, x: zarr.create_array(
                tmp_path / name, data=x, chunks=(1100, 4)[: x.ndim]
            ),
        }[kind]
        assert_agrees(store("a", A), store("b", B), store("w", WEIGHTS))
        wide = store("wide", A.T)
        expected = sla.matmul(A.T, B, samples=99, rng=0).value
        assert_allclose(sla.matmul(wide, B, samples=99, rng=0).value, expected)


@pytest.mark.parametrize("chunks", [(3000, 7), (700, 3), ((1, 0, 2000, 999), 7)])
@pytest.mark.parametrize("chunk_type", [np.asarray, sparse.csr_array])
def test_dask_on_threads(chunks, chunk_type):
    a = da.from_array(A, chunks=chunks).map_blocks(chunk_type)
    assert_agrees(a, da.from_array(B, chunks=1300), WEIGHTS)
    assert isinstance(sla.leverage_scores(a), da.Array)
    assert_allclose(a.T @ sla.OSNAP(9, 3000, rng=0).T, A.T @ sla.OSNAP(9, 3000, rng=0).T)


def test_flights_agrees(flights, tmp_path):
    small, _, b = flights
    x = sla.lstsq(small, b).x
    indices = sla.sample_rows(small, samples=2000, rng=0).indices
    for a in [
        saved(tmp_path, "a", small),
        *[da.from_array(small, c, name=False) for c in [(50_000, 135), (99_999, 60)]],
    ]:
        fit = sla.lstsq(a, b)
        assert fit.rank == 130 and relative_error(fit.x, x) < 1e-8
        assert_array_equal(sla.sample_rows(a, samples=2000, rng=0).indices, indices)


class Counter:
    def __init__(self):
        self.rows, self.lock = 0, threading.Lock()

    def __call__(self, chunk):
        with self.lock:
            self.rows += len(chunk)
        return chunk


@pytest.mark.parametrize("kind", ["dask", "file"])
def test_passes(kind, tmp_path, monkeypatch):
    from sketchla.rows.npy import NpyFile

    rng, counter, read = np.random.default_rng(1), Counter(), NpyFile.__getitem__
    monkeypatch.setattr(NpyFile, "__getitem__", lambda *arguments: counter(read(*arguments)))
    for cond, most in [(1e2, 4), (1e10, 12)]:
        X = conditioned(40_000, 60, cond, rng)
        a = saved(tmp_path, "a", X)
        if kind == "dask":
            a = da.from_array(X, (9000, 60)).map_blocks(lambda chunk: counter(chunk), meta=X[:0])
        for b in [rng.standard_normal(40_000), X @ rng.standard_normal(60)]:
            counter.rows = 0
            fit = sla.lstsq(a, b, rng=0)
            assert counter.rows == fit.passes * 40_000 and fit.passes <= most
            assert backward_error(X, b, fit.x) <= 1e-15
        assert sla.lstsq(a, b, intercept=True, rng=0).passes <= most
    counter.rows = 0
    sla.matmul(X.T, a, samples=100)
    assert counter.rows == 2 * 40_000


def test_kernels_start_no_threads_inside_a_task(monkeypatch):
    from sketchla.rows import fold

    counts, run = [], fold.run_tasks
    monkeypatch.setattr(fold, "run_tasks", lambda *job: counts.append(job[2]) or run(*job))
    sla.OSNAP(9, 2_000_000) @ da.ones((2_000_000, 4), chunks=(1_000_000, 4))
    assert set(counts) == {1}


def die_on_third_read(chunk, folder, block_info=None):
    if block_info[0]["chunk-location"][0] == 2:
        reads = len(os.listdir(folder))
        (folder / str(reads)).touch()
        if reads == 2:
            os._exit(1)
    return chunk


def test_cluster_of_processes_and_a_killed_worker(tmp_path, monkeypatch):
    import cloudpickle
    from distributed import Client, LocalCluster

    monkeypatch.setattr("sketchla.rows.sparse_stores.IN_MEMORY_BYTES", 0)
    sparse.save_npz(path := tmp_path.with_suffix(".npz"), sparse.csc_array(A))
    cloudpickle.register_pickle_by_value(__import__(__name__))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(processes=True, **options) as cluster, Client(cluster):
        a = da.from_array(A, (700, 4))
        assert_agrees(a.persist(), da.from_array(B, 1300), da.from_array(WEIGHTS, 500))
        assert_allclose(
            sla.lstsq(path, da.from_array(B, 1300).to_dask_dataframe()).x, sla.lstsq(A, B).x
        )
        a = a.rechunk((700, 7))
        calm = sla.lstsq(a, B, method="sketch", rng=0)
        shaken = sla.lstsq(
            a.map_blocks(die_on_third_read, tmp_path, meta=A[:0]), B, method="sketch", rng=0
        )
    assert len(os.listdir(tmp_path)) > shaken.passes > 2
    assert_array_equal(shaken.x, calm.x)


def test_clear_errors(tmp_path):
    a = da.from_array(A, (700, 7))
    with pytest.raises(ValueError, match=r"compute_chunk_sizes\(\)"):
        sla.leverage_scores(a[a[:, 0] > 0])
    with pytest.raises(TypeError, match=r"SRTT\(d, k\) @ SparseStack\(k, m\)"):
        sla.SRTT(9, 3000) @ a
    with pytest.raises(ValueError, match="A has masked entries"), dask.config.set(scheduler="sync"):
        sla.lstsq(da.ma.masked_equal(a, 0), B)
    path = saved(tmp_path, "a", A)
    for size, message in [(9000, "is truncated"), (20, "not a whole .npy file")]:
        os.truncate(path, size)
        with pytest.raises(ValueError, match=message):
            sla.lstsq(path, B)
    with pytest.raises(TypeError, match="must hold numbers, not object"):
        sla.lstsq(saved(tmp_path, "objects", A.astype(object)), B)


def test_a_file_beside_a_dask_array_and_mixed_chunks(tmp_path):
    assert_agrees(saved(tmp_path, "a", A), da.from_array(B, 1300), WEIGHTS)
    mixed = da.from_array(A, (700, 4)).map_blocks(
        lambda chunk: sparse.csr_array(chunk) if chunk.shape == (700, 3) else chunk, meta=A[:0]
    )
    assert_allclose(sla.gram(mixed, samples=99, rng=0).value, sla.gram(A, samples=99, rng=0).value)
