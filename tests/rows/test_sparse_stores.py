"""Sparse matrices on disk give what memory gives, a bounded piece at a time."""

import gc
import os
import tempfile
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from conftest import large_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from test_storage import WEIGHTS, A, B, assert_agrees

import sketchla as sla
from sketchla.rows import as_rows, collect, deliver_rows, sparse_layouts, sparse_stores

SMALL = A[:60, :6] * (np.arange(60) % 7 > 1)[:, None]


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(sparse_stores, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(sparse_layouts, "PIECE_ENTRIES", 5000)


@pytest.fixture
def store(tmp_path):
    """Writes a matrix as `save_npz` or AnnData does, and returns what a user would pass."""
    with h5py.File(tmp_path / "cells.h5ad", "w") as file:

        def write(kind, matrix, label="X"):
            if kind.endswith("npz"):
                sparse.save_npz(tmp_path / f"{label}.npz", matrix, compressed=kind != "plain npz")
                return tmp_path / f"{label}.npz"
            group = (file if kind == "hdf5" else zarr.open_group(tmp_path / "z")).create_group(
                label
            )
            group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
            for key in "data", "indices", "indptr":
                create = group.create_dataset if kind == "hdf5" else group.create_array
                create(key, data=getattr(matrix, key), chunks=True if kind == "hdf5" else "auto")
            return group

        yield write


def assert_decomposes(stored, dense):
    U, s, Vh = sla.svd(stored, 2, rng=0)
    assert_allclose(s, np.linalg.svd(dense, compute_uv=False)[:2])
    assert_allclose(U * s, dense @ Vh.T, atol=1e-4)
    fit = sla.pca(stored, 2, rng=0)
    assert_allclose(fit.transform(stored).var(axis=0, ddof=1), fit.variances)
    centred = dense - dense.mean(axis=0)
    assert_allclose(fit.singular_values, np.linalg.svd(centred, compute_uv=False)[:2])


def entries(rows):
    return deliver_rows(rows, rows.dtype)


@pytest.mark.parametrize(
    ("kind", "format"), [("plain npz", "csr"), ("npz", "coo"), ("hdf5", "csc"), ("zarr", "csr")]
)
def test_every_function_reads_them(store, kind, format):
    a = store(kind, sparse.csr_array(A).asformat(format))
    assert as_rows(a, "A").slow_to_read
    assert_agrees(a, B, WEIGHTS)
    wide, S = store(kind, sparse.csr_array(A.T).asformat(format), "wide"), sla.OSNAP(9, 3000, rng=0)
    for call in [
        lambda X: sla.lstsq(X, np.arange(7)).x,
        lambda X: sla.lstsq(X, np.arange(7), ridge=0.1, intercept=True).x,
        lambda X: sla.matmul(X, B, samples=99, rng=0).value,
        lambda X: S.T.__rmatmul__(X),
        sla.leverage_scores,
    ]:
        assert_allclose(call(wide), call(A.T), rtol=1e-9, atol=1e-11)
    assert_allclose(sla.lstsq(a, da.from_array(B, 1300)).x, np.linalg.lstsq(A, B)[0])
    for stored, dense in (a, A), (wide, A.T):
        assert_decomposes(stored, dense)
    square = store(kind, sparse.csr_array(A.T @ A).asformat(format), "square")
    assert_allclose(sla.eigh(square, 2).values, np.linalg.eigvalsh(A.T @ A)[:-3:-1])
    assert_allclose(sla.lstsq(a, B, method="iterative").x, np.linalg.lstsq(A, B)[0])


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["npz", "plain npz"])
@pytest.mark.parametrize("in_memory_bytes", [0, 1 << 20])
def test_every_format_in_both_orientations(store, monkeypatch, kind, format, in_memory_bytes):
    monkeypatch.setattr(sparse_stores, "IN_MEMORY_BYTES", in_memory_bytes)
    monkeypatch.setattr(sparse_layouts, "PIECE_ENTRIES", 40)
    for dense in SMALL, (SMALL * 1j).astype("F"), (9 * SMALL).astype("i1"), 0 * SMALL:
        matrix = sparse.csr_array(dense)
        path = store(kind, matrix.tobsr((4, 3)) if format == "bsr" else matrix.asformat(format))
        rows = as_rows(path, "A")
        assert rows.slow_to_read == (not in_memory_bytes)
        with large_paths(block_bytes=400):
            assert_array_equal(entries(rows), dense)
            assert_array_equal(entries(rows.transposed()), dense.T)


@pytest.mark.parametrize("in_memory_bytes", [0, 1 << 20])
def test_duplicates_add_up_and_large_integers_stay_exact(store, monkeypatch, in_memory_bytes):
    monkeypatch.setattr(sparse_stores, "IN_MEMORY_BYTES", in_memory_bytes)
    twice = sparse.csr_array((np.int8([100, 5, 100, 4]), [1, 0, 1, 0], [0, 3, 4]), (2, 2))
    rows = as_rows(store("hdf5", twice), "A")
    assert_array_equal(entries(rows), [[5, 200], [4, 0]])
    assert_array_equal(entries(rows.transposed()), [[5, 4], [200, 0]])
    times = sparse.csc_array(17 * 10**17 + np.arange(50)[:, None])
    rows, _ = as_rows(store("npz", times), "A").without_large_offsets()
    assert_array_equal(np.diff(entries(rows)[:, 0]), 1)


@pytest.mark.parametrize(("kind", "format"), [("npz", "csr"), ("hdf5", "csc")])
def test_memory_is_bounded_though_the_entries_crowd_together(store, monkeypatch, kind, format):
    monkeypatch.setattr(sparse_layouts, "PIECE_ENTRIES", 20_000)
    crowded = sparse.vstack([sparse.csr_array(np.ones((2000, 500))), sparse.csr_array((9000, 500))])
    a = store(kind, crowded.asformat(format))  # 12 MB
    tracemalloc.start()
    counts = collect(lambda _, block: block.data.nnz, as_rows(a, "A"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(counts) == 1_000_000 and max(counts) <= 20_500 and peak < 3e6


def test_temporary_copies_are_removed(store, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    F = sla.factor(store("npz", sparse.csc_array(A)))
    assert os.listdir(tempfile.tempdir)
    del F
    gc.collect()
    assert not os.listdir(tempfile.tempdir)


@pytest.mark.parametrize("in_memory_bytes", [0, 1 << 20])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_damage_is_reported(store, monkeypatch, format, in_memory_bytes):
    monkeypatch.setattr(sparse_stores, "IN_MEMORY_BYTES", in_memory_bytes)
    for label, (key, value) in enumerate([("indices", 60), ("indices", -1), ("indptr", 999)]):
        matrix = sparse.csr_array(SMALL).asformat(format)
        getattr(matrix, key)[3] = value
        for kind in "npz", "hdf5":
            with pytest.raises(ValueError, match="A is a malformed sparse matrix"):
                sla.leverage_scores(store(kind, matrix, str(label)))
    path = store("npz", sparse.csr_array(SMALL))
    os.truncate(path, 900)
    with pytest.raises(ValueError, match=r"not a whole sparse \.npz file"):
        sla.leverage_scores(path)
    with pytest.raises(TypeError, match=r"such as A\['X'\]"):
        sla.leverage_scores(store("hdf5", sparse.csr_array(SMALL)).parent)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_anndata_in_backed_mode(tmp_path, format):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(sparse.csr_matrix(A).asformat(format))
    cells.write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    cells.write_zarr(tmp_path / "a.zarr")
    backed, group = (
        anndata.read_h5ad(tmp_path / "a.h5ad", backed="r"),
        zarr.open(tmp_path / "a.zarr"),
    )
    for a in backed.X, backed.file["X"], group["X"], anndata.io.sparse_dataset(group["X"]):
        assert as_rows(a, "A").slow_to_read
        assert_agrees(a, B, WEIGHTS)
        assert_decomposes(a, A)
    with pytest.raises(TypeError, match=r"pass its \.X"):
        sla.leverage_scores(backed)
    backed.file.close()
