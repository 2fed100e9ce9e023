"""No shape or index from outside reaches a kernel unchecked, and files may change under a call."""

import os

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

import sketchla as sla
from sketchla.rows import as_rows, collect, gather, npy

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((600, 6)), RNG.standard_normal(600)
CALLS = [
    lambda a: sla.lstsq(a, B),
    lambda a: np.asarray(sla.leverage_scores(a)),
    lambda a: sla.OSNAP(20, 600) @ a,
    lambda a: sla.gram(a, samples=50),
    lambda a: sla.matmul(a, np.ones(6), samples=3),
]


@pytest.mark.parametrize(
    "change",
    [
        lambda chunk: np.hstack([chunk, chunk[:, :1]]),
        lambda chunk: chunk[:, 1:],
        lambda chunk: chunk[1:],
        lambda chunk: np.vstack([chunk, chunk]),
        lambda chunk: chunk[None],
        lambda chunk: sparse.csr_array(chunk.T),
    ],
)
def test_a_chunk_of_another_shape(change, both_paths):
    lazy = da.from_array(A, (200, 6)).map_blocks(change, meta=A[:0])
    for call in CALLS:
        with pytest.raises(ValueError, match=r"has a chunk of shape .* chunks="):
            call(lazy)


def test_a_chunk_that_is_declared_empty_or_of_another_type():
    def declared(parts, lengths, dtype=float):
        return da.concatenate(
            [
                da.from_delayed(dask.delayed(part), (length, 6), dtype)
                for part, length in zip(parts, lengths, strict=True)
            ]
        )

    hidden = da.from_array(A, ((300, 100, 200), 6))
    hidden = hidden.map_blocks(lambda chunk: chunk, chunks=((300, 0, 200), (6,)))
    with pytest.raises(ValueError, match="chunks="):
        sla.gram(hidden, samples=9)
    for part, dtype in (A * 1j, float), (A, np.float32):
        with pytest.raises(TypeError, match="dtype="):
            sla.lstsq(declared([part], [600], dtype), B)
    single = A.astype(np.float32)
    expected = np.linalg.lstsq(single.astype(float), B)[0]
    assert_allclose(sla.lstsq(declared([single], [600]), B).x, expected)


def damaged(format, key, value):
    matrix = sparse.csr_array(A).asformat(format)
    if callable(value):
        setattr(matrix, key, value(getattr(matrix, key)))
    else:
        getattr(matrix, key)[2] = value
    return matrix


@pytest.mark.parametrize(
    "damage",
    [
        *[(format, "indices", bad) for format in ("csr", "csc", "bsr") for bad in (-1, 600)],
        *[(format, "indptr", bad) for format in ("csr", "csc") for bad in (-1, 10**6)],
        *[(format, "data", lambda data: data[:-9]) for format in ("csr", "coo", "lil")],
        ("csr", "indptr", lambda starts: starts[:-1]),
        ("csr", "indices", lambda indices: indices + 0.5),
        ("coo", "row", 600),
        ("coo", "col", -1),
        ("lil", "rows", [0, 1, 2, 3, 4, 99]),
    ],
    ids=lambda damage: "-".join(damage[:2]),
)
def test_malformed_sparse_indices(damage):
    matrix = damaged(*damage)
    lazy = da.from_delayed(dask.delayed(lambda: matrix)(), A.shape, meta=sparse.csr_array(A[:0]))
    for value in matrix, lazy:
        for call in CALLS:
            with pytest.raises(ValueError, match="is a malformed sparse matrix"):
                call(value)


def test_reshaping_the_input_later_does_not_reach_a_source(both_paths):
    dense, matrix = A.copy(), sparse.csr_array(A)
    sources = as_rows(dense, "A"), as_rows(matrix, "A")
    dense.resize((6, 600), refcheck=False)
    matrix.resize(600, 9)
    for rows in sources:
        assert_array_equal(rows.dense(rows.dtype), A)


def test_lengths_and_row_indices_are_checked(both_paths):
    rows = as_rows(A, "A")
    with pytest.raises(ValueError, match="A has 600 and b has 599"):
        collect(print, rows, as_rows(B[1:], "b"))
    for indices in [0, 600], [-1, 0]:
        with pytest.raises(ValueError, match="indices from 0 to 599"):
            gather(np.array(indices), rows)


@pytest.mark.parametrize("shape", [(500, 6), (700, 6), (600, 5), (600, 7)])
def test_a_store_that_is_resized(tmp_path, shape, both_paths):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", data=A, maxshape=(None, None))
        for store in dataset, zarr.create_array(tmp_path / "z", data=A):
            F = sla.factor(store)
            store.resize(shape)
            with pytest.raises(ValueError, match="A was resized while in use"):
                F.solve(B)


@pytest.mark.parametrize("order", "CF")
def test_a_file_that_shrinks_or_is_replaced(tmp_path, order, both_paths):
    path = tmp_path / "a.npy"
    np.save(path, np.asarray(A, order=order))
    rows = as_rows(path, "A")
    block = rows.read(0, 600)
    for size in 9000, 0:
        os.truncate(path, size)
        assert_array_equal(block.data, A)  # a mapped block would now kill the process
        with pytest.raises(ValueError, match="is truncated"):
            rows.read(300, 600)
    np.save(path, np.tile(A, 2))
    with pytest.raises(ValueError, match="has changed since it was opened"):
        rows.read(0, 9)


@pytest.mark.parametrize("call_bytes", [8, 1 << 14])
@pytest.mark.parametrize("order", "CF")
def test_slices_of_a_file(tmp_path, monkeypatch, order, call_bytes):
    monkeypatch.setattr(npy, "_CALL_BYTES", call_bytes)
    monkeypatch.setattr(npy, "_BUFFER_BYTES", 1000)
    if order == "F":
        monkeypatch.delattr(os, "preadv", raising=False)  # as on Windows
    for array in A, A.T.astype(">f4"), A > 0, B, A[:0], A[:, :0], A.reshape(-1, 4, 3):
        np.save(tmp_path / "a.npy", np.asarray(array, order=order))
        file = npy.NpyFile(tmp_path / "a.npy", "A")
        for index in np.s_[:], np.s_[2:5], np.s_[4:4], *[np.s_[:, 1:4]] * (array.ndim == 2):
            assert_array_equal(file[index], array[index], strict=True)


def test_other_files_are_named_for_what_they_are(tmp_path):
    import pandas as pd

    writers = {
        "a Parquet file; pass pandas.read_parquet": pd.DataFrame({"a": B}).to_parquet,
        "an HDF5 file": lambda path: h5py.File(path, "w").close(),
        "a Matrix Market file": lambda path: io.mmwrite(path, A),
        "neither a .npy nor a .npz file": pd.DataFrame(A).to_csv,
        "a folder": os.mkdir,
    }
    for i, (message, write) in enumerate(writers.items()):
        write(path := tmp_path / f"{i}.mtx")
        with pytest.raises((ValueError, TypeError), match=f"^A: .* is {message}"):
            sla.lstsq(path, B)
