"""Sources on disk: `.npy` files, HDF5 datasets and Zarr arrays."""

import math
import os
from pathlib import Path
from typing import IO, Any

import numpy as np

from sketchla._types import Array, DType
from sketchla.kernels.block import Block
from sketchla.rows.casts import working_dtype
from sketchla.rows.source import Rows


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, DType]:
    """Return the shape, whether the order is Fortran's, and the type."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


class NpyFile:
    """A `.npy` file that is mapped afresh for each read, so that resident memory stays small."""

    chunks = None

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        self.path, self.name = Path(path).absolute(), name
        with self.path.open("rb") as file:
            try:
                header = read_npy_header(file)
            except ValueError as error:
                raise ValueError(
                    f"{name}: {path} is not a whole .npy file; save the array with numpy.save"
                ) from error
            self.offset = file.tell()
        self.shape, self.by_columns, self.dtype = header
        working_dtype(self.dtype, name)
        self._require_whole()

    def _require_whole(self) -> None:
        promised = math.prod(self.shape) * self.dtype.itemsize
        held = self.path.stat().st_size - self.offset
        if held < promised:
            raise ValueError(
                f"{self.name}: {self.path} is truncated: its header promises {promised:,} bytes "
                f"of data and it holds {max(held, 0):,}; write or copy the file again"
            )

    def __getitem__(self, index: Any) -> Array:
        self._require_whole()
        if 0 in self.shape:
            entries: Array = np.empty(self.shape, self.dtype)[index]
            return entries
        order: Any = "F" if self.by_columns else "C"
        return np.asarray(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[index]
        )


class StoredRows(Rows):
    """Anything on disk with a shape, a type and NumPy's slicing."""

    slow_to_read = True

    def __init__(self, store: Any, name: str) -> None:
        self.store, self.name = store, name
        self.is_vector = len(store.shape) == 1
        self.shape = store.shape[0], 1 if self.is_vector else store.shape[1]
        self._stored_as(np.dtype(store.dtype))
        self._chunks = (*(store.chunks or (1, 1)), 1)
        self.chunk_rows = self._chunks[0]
        # The operating system reads ahead in a mapped file by itself.
        self.reads_ahead = not isinstance(store, NpyFile)

    def read(self, start: int, stop: int) -> Block:
        if len(self.store.shape) == 1:
            rows = self.store[:][None] if self.flipped else self.store[start:stop][:, None]
        else:
            rows = self.store[:, start:stop].T if self.flipped else self.store[start:stop]
        return self.block_of(np.asarray(rows))

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.chunk_rows = self._chunks[flipped.flipped]
        return flipped
