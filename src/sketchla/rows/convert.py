"""The one conversion from whatever users hold to a source of rows."""

import numbers
import os
import sys
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._checks import not_finite
from sketchla._types import Array, MatrixLike
from sketchla.rows.source import ArrayRows, BlockRows, Rows, SparseRows
from sketchla.rows.stores import NpyFile, StoredRows


def as_rows(value: MatrixLike, name: str) -> Rows:
    """Return a matrix as a source of rows; a vector becomes one column. Nothing is read yet."""
    if type(value) is np.ndarray:
        return _from_array(value, name)
    if isinstance(value, Rows):
        return value
    if value is None or hasattr(value, "matvec") or hasattr(value, "aslinearoperator"):
        raise TypeError(f"{name} must be a matrix or a vector of stored numbers, not {value!r}")
    if isinstance(value, str | os.PathLike):
        value = NpyFile(value, name)
    if sparse.issparse(value):
        return _from_sparse(value, name)
    if _is_instance(value, "torch", "Tensor"):
        return _from_tensor(value, name)
    if _is_instance(value, "dask.array", "Array"):
        from sketchla.rows.dask import DaskRows

        _require_matrix(value.shape, name)
        return DaskRows(value, name)
    if (
        isinstance(value, NpyFile)
        or _is_instance(value, "h5py", "Dataset")
        or _is_instance(value, "zarr", "Array")
    ):
        _require_matrix(value.shape, name)
        return StoredRows(value, name)
    if _is_instance(value, "pandas", "DataFrame"):
        return _from_frame(value, name)
    try:
        # Going through `ma` finds the masks inside a list of masked rows too.
        array = np.ma.asarray(value) if isinstance(value, list | tuple) else np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular; give rows of one length") from error
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries; drop or fill them first")
    rows = _from_array(np.asarray(array), name)
    rows.slow_to_read = isinstance(value, np.memmap)
    return rows


def _is_instance(value: object, module: str, kind: str) -> bool:
    """Test for a type of an optional library without importing it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def _require_matrix(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(
            f"{name} must be a matrix or a vector, but has {len(shape)} dimensions; reshape it"
        )


def _from_array(array: Array, name: str) -> Rows:
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    _require_matrix(array.shape, name)
    rows = ArrayRows(array[:, None] if array.ndim == 1 else array, name)
    rows.is_vector = array.ndim == 1
    return rows


def _from_objects(array: Array, name: str) -> Array:
    kinds = set(map(type, array.flat))
    for kind in kinds:
        if kind.__name__ in ("NoneType", "NAType"):
            raise not_finite(name)
        if not issubclass(kind, numbers.Number | np.bool_):
            raise TypeError(
                f"{name} must hold numbers, not {kind.__name__}; convert or encode it first"
            )
    is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in kinds)
    return array.astype(complex if is_complex else float)


def _from_sparse(matrix: Any, name: str) -> Rows:
    _require_matrix(matrix.shape, name)
    rows = SparseRows(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix, name)
    rows.is_vector = matrix.ndim == 1
    return rows


def _from_frame(frame: Any, name: str) -> Rows:
    kinds = list(frame.dtypes)
    if kinds and all(getattr(kind, "fill_value", None) == 0 for kind in kinds):
        common = np.result_type(*[kind.subtype for kind in kinds])
        return _from_sparse(frame.astype(type(kinds[0])(common, 0)).sparse.to_coo(), name)
    for column, kind in zip(frame.columns, kinds, strict=True):
        if kind.kind not in "fiubc" and str(kind) != "object":
            raise TypeError(
                f"{name} must hold numbers, and its column {column!r} holds {kind}; "
                "convert, encode or drop it first"
            )
    if len(set(kinds)) > 1 and all(kind.kind in "fiub" for kind in kinds):
        # Left to itself, pandas makes objects of a mix with booleans or nullable types.
        dtype = np.result_type(*[getattr(kind, "type", kind) for kind in kinds], np.float32)
        has_floats = any(kind.kind == "f" for kind in kinds)
        return _from_array(frame.to_numpy(dtype if has_floats else float, na_value=np.nan), name)
    return _from_array(frame.to_numpy(), name)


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
    from sketchla.kernels.device.block import TensorBlock

    rows = BlockRows(TensorBlock(tensor[:, None] if tensor.ndim == 1 else tensor), name)
    rows.device, rows.is_vector = tensor.device, tensor.ndim == 1
    return rows
