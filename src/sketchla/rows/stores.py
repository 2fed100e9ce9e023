"""Dense sources on disk: `.npy` files, HDF5 datasets, Zarr arrays and xarray's lazy variables."""

from typing import Any

import numpy as np

from sketchla.kernels.block import Block
from sketchla.rows.npy import NpyFile
from sketchla.rows.source import Rows


def changed(name: str) -> ValueError:
    """Build the error for a store whose shape is no longer the one that a call started with."""
    return ValueError(f"{name} was resized while in use; start again once it is written")


class StoredRows(Rows):
    """Anything on disk with a shape, a type and NumPy's slicing."""

    slow_to_read = True

    def __init__(self, store: Any, name: str) -> None:
        self.store, self.name, self._stored_shape = store, name, tuple(store.shape)
        self.is_vector = len(store.shape) == 1
        self.shape = store.shape[0], 1 if self.is_vector else store.shape[1]
        self._stored_as(np.dtype(store.dtype))
        self._chunks = (*(store.chunks or (1, 1)), 1)
        self.chunk_rows = self._chunks[0]
        # The operating system reads ahead in a plain file by itself.
        self.reads_ahead = not isinstance(store, NpyFile)

    def read(self, start: int, stop: int) -> Block:
        if len(self._stored_shape) == 1:
            rows = np.asarray(self.store[:] if self.flipped else self.store[start:stop])[:, None]
        else:
            rows = np.asarray(self.store[:, start:stop] if self.flipped else self.store[start:stop])
        rows = rows.T if self.flipped else rows
        if rows.shape != (stop - start, self.shape[1]) or self.store.shape != self._stored_shape:
            raise changed(self.name)
        return self.block_of(rows)

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.chunk_rows = self._chunks[flipped.flipped]
        return flipped
