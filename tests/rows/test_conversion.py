"""Every container gives its numbers, their rounding and their labels, or a clear error."""

import pickle
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sketchla as sla
from sketchla._types import EPS, EPS32, FLOAT32, FLOAT64
from sketchla.rows import as_rows, deliver_rows, require_aligned
from sketchla.rows.convert import tensor_rows
from sketchla.rows.summaries import product_view

K = np.arange(100)
X = np.random.default_rng(0).standard_normal((100, 3))
FRAME = pd.DataFrame(X, index=K + 1000, columns=list("abc"))


@pytest.fixture(autouse=True)
def dask_in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


def entries(rows):
    return np.asarray(deliver_rows(rows, rows.dtype))


def in_dask(frame):
    return dd.from_pandas(frame, npartitions=3, sort=False)


def test_rounding_is_that_of_the_stored_type():
    for dtype, eps in [("e", 2.0**-10), (">f4", EPS32), ("F", EPS32), ("g", EPS), ("i1", EPS)]:
        for value in X.astype(dtype), da.from_array(X.astype(dtype)):
            assert as_rows(value, "A").rounding.tolist() == [eps] * 3
    assert as_rows(sparse.csc_array(X, dtype="f"), "A").transposed().rounding[99] == EPS32
    mixed = FRAME.astype({"a": "f4", "b": "Float32"}).assign(d=K, e=K > 3)
    for frame in mixed, pl.from_pandas(mixed), pa.table(mixed.reset_index(drop=True)):
        assert as_rows(frame, "A").rounding.tolist() == [EPS32, EPS32, EPS, EPS, EPS]
    rows = as_rows(in_dask(mixed), "A")
    assert rows.rounding.tolist() == [EPS32, EPS32, EPS, EPS, EPS] and rows.dtype == FLOAT64
    assert set(rows.transposed().rounding) == {EPS32}


@pytest.mark.parametrize(
    "kind",
    [
        "array",
        "list",
        "mixed-list",
        "frame",
        "nullable",
        "polars",
        "npy",
        "hdf5",
        "dask",
        "dask-frame",
        "csc",
        "dask-csr",
    ],
)
@pytest.mark.parametrize("base", [17 * 10**17, -(2**63), 2**63 - 100, 2**64 - 100])
def test_large_integers_lose_nothing(kind, base, tmp_path):
    dtype = np.uint64 if base > 2**63 else np.int64
    exact = [[base + k, k % 3] for k in range(100)]
    array = np.array(exact, dtype)
    mixed = pd.DataFrame({"t": array[:, 0], "x": K % 3.0})
    np.save(tmp_path / "a.npy", array)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        value = {
            "array": lambda: array,
            "list": lambda: exact,
            "mixed-list": lambda: [[t, float(x)] for t, x in exact],
            "frame": lambda: mixed,
            "nullable": mixed.convert_dtypes,
            "polars": lambda: pl.from_pandas(mixed),
            "npy": lambda: tmp_path / "a.npy",
            "hdf5": lambda: file.create_dataset("a", data=array),
            "dask": lambda: da.from_array(array, (40, 1)),
            "dask-frame": lambda: in_dask(mixed),
            "csc": lambda: sparse.csc_array(array),
            "dask-csr": lambda: da.from_array(array, 40).map_blocks(sparse.csr_array),
        }[kind]()
        rows, offsets = as_rows(value, "A").without_large_offsets()
        expected = [[t - int(offsets[0]), x] for t, x in exact]
        assert offsets[1] == 0 and abs(expected[0][0]) < 4096
        assert_array_equal(entries(rows), expected)
        assert_array_equal(entries(rows.transposed()).T, expected)
        assert_array_equal(entries(rows.transposed().transposed()), expected)


def test_offsets_ignore_outliers_and_rows_without_weight(both_paths):
    times = 17 * 10**17 + K
    times[0] = -(2**63)
    rows, offsets = as_rows(times, "b").without_large_offsets()
    assert rows.is_vector and entries(rows)[:, 0].tolist() == [
        float(int(t) - int(offsets[0])) for t in times
    ]
    assert abs(entries(rows)[1:]).max() < 4096
    times[:70] = 0
    rows, _ = as_rows(times, "b").without_large_offsets(as_rows(K >= 70, "weights"))
    assert_array_equal(np.diff(entries(rows)[70:, 0]), 1)
    for value in X * 1e18, K, FRAME.assign(k=K), K[:0]:
        rows = as_rows(value, "A")
        assert rows.without_large_offsets() == (rows, None)


def test_tensors_keep_their_rounding_and_their_integers():
    torch = pytest.importorskip("torch")
    assert as_rows(torch.ones(4, 1, dtype=torch.bfloat16), "A").rounding == [2.0**-7]
    for convert in as_rows, tensor_rows:
        rows, offsets = convert(torch.tensor(17 * 10**17 + K), "A").without_large_offsets()
        assert_array_equal(entries(rows)[:, 0], 17 * 10**17 - int(offsets[0]) + K)
        assert isinstance(deliver_rows(rows.transposed(), FLOAT64), torch.Tensor)

    class OnApple(torch.Tensor):
        device = torch.device("mps")

    with pytest.raises(TypeError, match=r"no float64; pass A\.cpu\(\)"):
        sla.leverage_scores(torch.ones(4, 2).as_subclass(OnApple))


@pytest.mark.parametrize("left", [pd.DataFrame, xr.DataArray, in_dask])
@pytest.mark.parametrize("right", [pd.Series, xr.DataArray, in_dask])
def test_labels_must_agree(left, right):
    a, b = as_rows(left(FRAME), "A"), FRAME["a"]
    require_aligned(as_rows(K, "weights"), None, a, as_rows(right(b), "b"))
    for other in b.iloc[[1, 0, *K[2:]]], b.reset_index(drop=True):
        with pytest.raises(ValueError, match=r"differ in their labels.*to align them"):
            require_aligned(a, as_rows(right(other), "b"))


def test_the_advice_aligns_and_labels_stay_out_of_pickles():
    A, B = FRAME, pd.Series([1, 2, 3], list("cab"))
    with pytest.raises(ValueError, match=r"pass B\.reindex\(index=A\.columns\)"):
        require_aligned(as_rows(A, "A").transposed(), as_rows(B, "B"))
    require_aligned(as_rows(A, "A").transposed(), as_rows(B.reindex(index=A.columns), "B"))
    assert b"pandas" not in pickle.dumps(as_rows(A, "A"))


def test_a_tall_result_stays_on_dask():
    reads = []
    lazy = da.from_array(X, (30, 2)).map_blocks(lambda c: reads.append(1) or c, meta=X[:0])
    result = deliver_rows(product_view(as_rows(lazy, "A"), X[:3, :2]), FLOAT32)
    assert not reads and result.chunks == ((30, 30, 30, 10), (2,))
    assert result.compute().dtype == FLOAT32
    assert_allclose(result, X @ X[:3, :2], rtol=1e-6)


def test_lazy_frames_and_xarrays_are_read_in_chunks(tmp_path):
    xr.DataArray(X, name="x").to_zarr(tmp_path / "x", consolidated=False)
    in_file = xr.open_dataarray(tmp_path / "x", engine="zarr", consolidated=False)
    for value in in_dask(FRAME), xr.DataArray(da.from_array(X, 30)), in_file:
        assert as_rows(value, "A").slow_to_read
        assert_allclose(sla.lstsq(value, X @ [1, 2, 3]).x, [1, 2, 3])
    assert not in_file.variable._in_memory
    frame = in_dask(FRAME)
    frame = frame[frame.a > 0]
    assert_allclose(sla.lstsq(frame, frame.b).x, [0, 1, 0], atol=1e-14)
    assert isinstance(sla.leverage_scores(frame), da.Array)


@pytest.mark.parametrize("kind", ["Float32", "float32[pyarrow]", "Int64", "double[pyarrow]"])
def test_nullable_types_make_no_objects(kind):
    frame = pd.DataFrame(np.arange(100_000).reshape(-1, 2)).astype(kind)
    for value in frame, frame[0]:
        tracemalloc.start()
        rows = as_rows(value, "A")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 26 * value.size and rows.dtype == (FLOAT32 if "32" in kind else FLOAT64)
        assert_array_equal(entries(rows)[:, 0], np.arange(0, 100_000, 2))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table, in_dask])
def test_dates_and_text_are_refused_by_name(make):
    days = pd.date_range("2020", periods=100)
    for column in days, days - days[0], ["one"] * 100:
        with pytest.raises(TypeError, match="its column 'when' holds"):
            sla.leverage_scores(make(FRAME.reset_index(drop=True).assign(when=column)))


@pytest.mark.parametrize(
    "value", [{"a": [1]}, {1, 2}, iter([1]), pl.LazyFrame({"a": [1]}), xr.Dataset({"a": 1})]
)
def test_an_unsupported_container_is_named(value):
    with pytest.raises(TypeError, match=f"A is of type {type(value).__name__}, which"):
        sla.leverage_scores(value)
