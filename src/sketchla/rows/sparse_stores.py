"""Sparse sources on disk: `save_npz` files, and the groups of AnnData's HDF5 and Zarr files."""

import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._checks import memory_limit, require_memory
from sketchla._types import Array
from sketchla.kernels.block import Block
from sketchla.rows.casts import cast_remainders
from sketchla.rows.csr import canonical_csr, malformed
from sketchla.rows.npy import NpyFile, read_npy_header
from sketchla.rows.scratch import Scratch
from sketchla.rows.source import Rows
from sketchla.rows.sparse_layouts import Compressed, Layout, piece_edges

#: A matrix of up to this many bytes is read once and kept, since passes are then much faster.
IN_MEMORY_BYTES = 1 << 27
#: A zip member's header is this long, and ends in the lengths of two more fields.
_ZIP_HEADER_BYTES = 30


class StoredSparseRows(Rows):
    """A sparse matrix that stays on disk. If it is not stored by rows, a temporary copy is."""

    is_sparse = slow_to_read = reads_ahead = True

    def __init__(self, layout: Layout, scratch: Scratch | None = None) -> None:
        self.layout, self.name, self.shape = layout, layout.name, layout.shape
        self._stored_as(np.dtype(layout.values.dtype))
        self._scratch = scratch  # holds the layout's files, if they had to be unpacked
        #: By `flipped`. Transposes share this, so that each copy is made once.
        self._prepared: dict[bool, Compressed] = {}
        # A store decompresses whole chunks, so a block should span a few.
        self._chunk_entries = 2 * (layout.values.chunks or (0,))[0]

    @property
    def entries(self) -> int:
        return self.layout.entries

    def _by_rows(self) -> Compressed:
        if self.flipped not in self._prepared:
            exact = np.dtype(self.layout.values.dtype.char) if self.wide_integers else self.dtype
            self._prepared[self.flipped] = self.layout.by_rows(self.flipped, exact)
        return self._prepared[self.flipped]

    def leaves(self) -> tuple[Rows, ...]:
        # Every pass asks for the leaves first, so threads find the copy made.
        self._by_rows()
        self.chunk_rows = max(1, self._chunk_entries * self.shape[0] // max(1, self.entries))
        return (self,)

    def cuts(self) -> Array:
        return piece_edges(self._by_rows().starts)

    def read(self, start: int, stop: int) -> Block:
        stored = self._by_rows()
        starts = stored.starts[start : stop + 1]
        indices, values = stored.entries(starts[0], starts[-1])
        index = np.int32 if max(len(values), self.shape[1]) < 2**31 else np.int64
        values = cast_remainders(values) if self.reads_remainders else values
        arrays = values.astype(self.dtype, copy=False), indices.astype(index, copy=False)
        shape = stop - start, self.shape[1]
        matrix = sparse.csr_array((*arrays, (starts - starts[0]).astype(index)), shape)
        return self._wrapped(canonical_csr(matrix, self.dtype))

    def transposed(self) -> Rows:
        return self._flipped()


def _is_small(size: int) -> bool:
    return size <= min(IN_MEMORY_BYTES, memory_limit() / 16)


def _checked_shape(stored: Any, name: str) -> tuple[int, ...]:
    shape = np.asarray(stored)
    if shape.ndim != 1 or shape.dtype.kind not in "iu" or (shape < 0).any():
        raise malformed(name, f"its shape is {stored}")
    lengths = tuple(shape.tolist())
    require_memory(8 * sum(lengths), f"the shape {lengths} of {name}", "check the file")
    return lengths


def _text(value: Any) -> str:
    return value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)


def open_group(group: Any, name: str) -> Any:
    """Return a CSR or CSC group of HDF5 or Zarr as a source, or as a SciPy array if it is small."""
    # AnnData before 0.7 wrote the h5sparse attributes.
    kind = _text(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))[:3]
    stored_shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
    keys = "data", "indices", "indptr"
    if kind not in ("csr", "csc") or not all(key in group for key in keys):
        raise TypeError(
            f"{name} is a group that is not a CSR or CSC matrix; pass the matrix inside it, "
            f"such as {name}['X']"
        )
    shape: Any = _checked_shape(stored_shape, name)
    if len(shape) != 2:
        raise malformed(name, f"its shape is {shape}")
    arrays = {key: group[key] for key in keys}
    rows = StoredSparseRows(Layout(kind, shape, arrays, name))
    size = sum(array.size * array.dtype.itemsize for array in arrays.values())
    if not _is_small(size) or arrays["data"].dtype.char == "e":  # SciPy has no float16
        return rows
    stored = rows.layout.compressed
    indices, values = stored.entries(0, stored.starts[-1])
    starts = stored.starts.astype(np.promote_types(indices.dtype, np.int32))
    return getattr(sparse, f"{kind}_array")((values, indices, starts), shape)


def _promised_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    with archive.open(member) as file:
        shape, _, dtype = read_npy_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    size = math.prod(shape) * dtype.itemsize
    if size > member.file_size:
        raise ValueError(f"a header promises {size:,} bytes where there are {member.file_size:,}")
    return size


def _member(archive: zipfile.ZipFile, path: Path, key: str, name: str, scratch: Scratch) -> NpyFile:
    """Return an array where it lies in the archive, or else unpacked into the scratch folder."""
    member = archive.getinfo(f"{key}.npy")
    if member.compress_type != zipfile.ZIP_STORED:
        with scratch.writing(name):
            return NpyFile(archive.extract(member, scratch.path), name)
    with path.open("rb") as file:
        file.seek(member.header_offset + _ZIP_HEADER_BYTES - 4)
        fields = sum(struct.unpack("<HH", file.read(4)))
    return NpyFile(path, name, member.header_offset + _ZIP_HEADER_BYTES + fields)


def _open_archive(archive: zipfile.ZipFile, path: Path, name: str) -> Any:
    size = sum(_promised_bytes(archive, member) for member in archive.infolist())
    with np.load(path) as arrays:
        kind, shape = _text(arrays["format"].item()), _checked_shape(arrays["shape"], name)
    if _is_small(size) or len(shape) != 2 or "coords.npy" in archive.namelist():
        require_memory(2 * size, f"reading {path}", "save it as CSR")
        return sparse.load_npz(path)
    compressed = ["indices", "indptr"]
    keys = {"coo": ["row", "col"], "dia": ["offsets"]}
    keys |= dict.fromkeys(["csr", "csc", "bsr"], compressed)
    scratch = Scratch()
    files = {key: _member(archive, path, key, name, scratch) for key in ["data", *keys[kind]]}
    return StoredSparseRows(Layout(kind, (shape[0], shape[1]), files, name), scratch)


def open_npz(path: Path, name: str) -> Any:
    """Return what `save_npz` wrote as a source, or as a SciPy array if it is small."""
    try:
        with zipfile.ZipFile(path) as archive:
            if "[Content_Types].xml" in archive.namelist():
                raise TypeError(f"{name}: {path} is a spreadsheet; save the sheet as CSV")
            if "format.npy" not in archive.namelist():
                raise ValueError("it is some other zip archive")
            return _open_archive(archive, path, name)
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{name}: {path} is not a whole sparse .npz file ({error}); "
            "write it with scipy.sparse.save_npz, or a dense array with numpy.save"
        ) from error
