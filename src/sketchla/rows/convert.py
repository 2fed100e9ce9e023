"""The one conversion from whatever users hold to a source of rows."""

import numbers
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import Array, MatrixLike
from sketchla.rows import frames
from sketchla.rows.casts import EXACT_INTEGERS, dropped_from, numbers_in
from sketchla.rows.csr import checked
from sketchla.rows.labels import Labels
from sketchla.rows.npy import NpyFile
from sketchla.rows.source import ArrayRows, BlockRows, Rows, SparseRows
from sketchla.rows.stores import StoredRows

#: Types that hold a matrix without being one, and how to get at it.
_CONTAINERS = {
    "AnnData": "pass its .X",
    "Dataset": "pass one of its variables",
    "LazyFrame": "call its .collect() first",
    "NpzFile": "pass one of its arrays or, for a sparse matrix, the path of the file",
}


def as_rows(value: MatrixLike, name: str) -> Rows:
    """Return a matrix as a source of rows; a vector becomes one column. Lazy input stays lazy."""
    if type(value) is np.ndarray:
        return _from_array(value, name)
    if isinstance(value, Rows):
        return value
    if hasattr(value, "_as_rows"):  # a matrix of the library's own that is computed, not stored
        computed: Rows = value._as_rows(name)
        return computed
    if value is None or hasattr(value, "matvec") or hasattr(value, "aslinearoperator"):
        raise TypeError(f"{name} must be a matrix or a vector of stored numbers, not {value!r}")
    if isinstance(value, str | os.PathLike):
        return _from_path(Path(value), name)
    if sparse.issparse(value):
        return _from_sparse(value, name)
    for module, kind, convert in _CONVERTERS:
        # An optional library that is not imported yet cannot have made the value.
        if isinstance(value, getattr(sys.modules.get(module), kind, ())):
            return convert(value, name)
    return _from_array_like(value, name)


def _require_matrix(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(
            f"{name} must be a matrix or a vector, but has {len(shape)} dimensions; reshape it"
        )


def _from_array(array: Array, name: str) -> Rows:
    _require_matrix(array.shape, name)
    # A view keeps its shape, whatever the user later does to their own object.
    stored = array[:, None] if array.ndim == 1 else array[:]
    rows = ArrayRows(numbers_in(stored, name) if array.dtype.kind == "O" else stored, name)
    if array.dtype.kind == "O" and (dropped := dropped_from(stored, rows.array)) is not None:
        rows.dropped, rows.wide_integers = dropped, True
    rows.is_vector = array.ndim == 1
    return rows


def _from_array_like(value: Any, name: str) -> Rows:
    if type(value).__name__ in _CONTAINERS:
        raise _unsupported(value, name)
    is_list = isinstance(value, list | tuple)
    try:
        # Going through `ma` finds the masks inside a list of masked rows too.
        array = np.ma.asarray(value) if is_list else np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular; give rows of one length") from error
    except (RuntimeError, TypeError) as error:  # the container refuses to become a NumPy array
        raise _unsupported(value, name) from error
    if array.ndim == 0 and array.dtype.kind == "O" and not isinstance(value, numbers.Number):
        raise _unsupported(value, name)
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries; drop or fill them first")
    array = np.asarray(array)
    if is_list and array.dtype.char in "dD":
        sizes = np.abs(array)
        if ((sizes >= EXACT_INTEGERS) & (sizes <= 2.0**64)).any():
            array = np.array(value, object)  # NumPy may have rounded integers that stood by floats
    rows = _from_array(array, name)
    rows.slow_to_read = isinstance(value, np.memmap)
    return rows


def _unsupported(value: object, name: str) -> TypeError:
    kind = type(value).__name__
    remedy = _CONTAINERS.get(kind, "convert it to a NumPy array or a SciPy sparse array")
    return TypeError(f"{name} is of type {kind}, which sketchla cannot read as a matrix; {remedy}")


def _from_sparse(matrix: Any, name: str) -> Rows:
    _require_matrix(matrix.shape, name)
    matrix = checked(matrix, name)
    rows = SparseRows(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix, name)
    rows.is_vector = matrix.ndim == 1
    return rows


def _from_store(store: Any, name: str) -> Rows:
    _require_matrix(store.shape, name)
    return StoredRows(store, name)


def _from_path(path: Path, name: str) -> Rows:
    if path.is_dir():
        raise TypeError(f"{name}: {path} is a folder; if it is a Zarr store, pass zarr.open(path)")
    with path.open("rb") as file:
        magic = file.read(4)
    if b"\x93NUM".startswith(magic):
        return _from_store(NpyFile(path, name), name)
    if magic.startswith(b"PK"):
        from sketchla.rows.sparse_stores import open_npz

        return as_rows(open_npz(path, name), name)
    kind, remedy = {
        b"PAR1": ("a Parquet file", "pass pandas.read_parquet(path)"),
        b"\x89HDF": ("an HDF5 file", "pass a matrix inside it, such as h5py.File(path)['X']"),
        b"%%Ma": ("a Matrix Market file", "pass scipy.io.mmread(path)"),
    }.get(magic, ("neither a .npy nor a .npz file", "load it first, as with pandas.read_csv(path)"))
    raise ValueError(f"{name}: {path} is {kind}; {remedy}")


def _from_group(group: Any, name: str) -> Rows:
    from sketchla.rows.sparse_stores import open_group

    # AnnData's backed matrices wrap the group.
    return as_rows(open_group(group if hasattr(group, "attrs") else group.group, name), name)


def _from_series(series: Any, name: str) -> Rows:
    is_masked = hasattr(series.dtype, "numpy_dtype") and series.dtype.kind in "fiub"
    if is_masked:
        rows = frames.from_pandas(series.to_frame(), name)
    else:
        rows = _from_array(np.asarray(series), name)
    rows.is_vector, rows.labels = True, (Labels(series.index, ".index"), Labels())
    return rows


def _from_xarray(array: Any, name: str) -> Rows:
    # `data` would load a variable that xarray has left in its file.
    in_file = array.chunks is None and not getattr(array.variable, "_in_memory", True)
    rows = _from_store(array.variable, name) if in_file else as_rows(array.data, name)
    labels = [
        Labels(array.indexes[dim], f"[{dim!r}]") if dim in array.indexes else Labels()
        for dim in array.dims
    ]
    rows.labels = labels[0], (*labels, Labels())[1]
    return rows


def _from_dask_array(array: Any, name: str) -> Rows:
    from sketchla.rows.dask_source import DaskRows

    _require_matrix(array.shape, name)
    return DaskRows.of_array(array, name)


def _from_dask_frame(frame: Any, name: str) -> Rows:
    from sketchla.rows.dask_source import DaskRows

    return DaskRows.of_frame(frame, name)


def _from_tensor(tensor: Any, name: str) -> Rows:
    import torch

    if tensor.requires_grad:
        raise ValueError(
            f"{name} requires gradients, which sketchla cannot give; pass {name}.detach()"
        )
    if tensor.layout != torch.strided:
        raise TypeError(
            f"{name} is a sparse tensor; pass {name}.to_dense() or a SciPy sparse array"
        )
    if tensor.device.type == "mps":
        raise TypeError(f"{name} is on an MPS device, which has no float64; pass {name}.cpu()")
    _require_matrix(tensor.shape, name)
    numpy_lacks_type = tensor.dtype in (torch.bfloat16, torch.complex32) or (
        tensor.is_floating_point() and tensor.itemsize == 1
    )
    if tensor.device.type != "cpu" or numpy_lacks_type:
        return tensor_rows(tensor, name)
    rows = _from_array(tensor.numpy(force=True), name)
    rows.device = tensor.device
    return rows


def tensor_rows(tensor: Any, name: str) -> Rows:
    """Return a source whose primitives are PyTorch operations on the tensor's own device."""
    import torch

    from sketchla.kernels.device.block import TensorBlock

    rows = BlockRows(TensorBlock(tensor[:, None] if tensor.ndim == 1 else tensor[:]), name)
    if tensor.is_floating_point() or tensor.is_complex():
        rows.stored_eps = torch.finfo(tensor.dtype).eps
    else:
        rows.wide_integers = tensor.itemsize == 8
    rows.device, rows.is_vector = tensor.device, tensor.ndim == 1
    return rows


_CONVERTERS: list[tuple[str, str, Callable[[Any, str], Rows]]] = [
    ("torch", "Tensor", _from_tensor),
    ("pandas", "DataFrame", frames.from_pandas),
    ("pandas", "Series", _from_series),
    ("polars", "DataFrame", frames.from_polars),
    ("pyarrow", "Table", frames.from_arrow),
    ("pyarrow", "RecordBatch", frames.from_arrow),
    ("xarray", "DataArray", _from_xarray),
    ("dask.array", "Array", _from_dask_array),
    ("dask.dataframe", "DataFrame", _from_dask_frame),
    ("dask.dataframe", "Series", _from_dask_frame),
    ("h5py", "Dataset", _from_store),
    ("zarr", "Array", _from_store),
    ("h5py", "Group", _from_group),
    ("zarr", "Group", _from_group),
    ("anndata.abc", "CSRDataset", _from_group),
    ("anndata.abc", "CSCDataset", _from_group),
]
