"""The arrays of a sparse matrix on disk in any of SciPy's formats, and their regrouping by rows."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import Array, DType
from sketchla.rows.csr import malformed, require_indices, require_starts
from sketchla.rows.scratch import Scratch, ScratchVector
from sketchla.rows.stores import changed

#: Entries that are in memory at once. With their indices and a sort they take about 100 MB.
PIECE_ENTRIES = 1 << 20

#: The rows, the columns and the values of some entries.
Piece = tuple[Array, Array, Array]


def _run(vector: Any, start: int, stop: int, name: str) -> Array:
    """Read part of a stored array, in the processor's byte order."""
    values = np.asarray(vector[int(start) : int(stop)])
    if len(values) != stop - start:
        raise changed(name)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _pieces_of(count: int, size: int = 1) -> Iterator[tuple[int, int]]:
    """Cut so many items, of `size` entries each, into runs."""
    return itertools.pairwise([*range(0, count, max(1, PIECE_ENTRIES // size)), count])


@dataclass
class Compressed:
    """CSR on disk, or CSC seen as its transpose. Only `starts` is in memory."""

    starts: Array
    indices: Any
    values: Any
    width: int
    name: str

    def entries(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return the checked indices and the values of a run of entries."""
        indices = _run(self.indices, start, stop, self.name)
        require_indices(indices, stop - start, self.width, self.name)
        return indices, _run(self.values, start, stop, self.name)


def piece_edges(starts: Array) -> Array:
    """Cut the rows so that each run holds at most one piece of entries, and one row more."""
    inner = np.searchsorted(starts, np.arange(PIECE_ENTRIES, starts[-1], PIECE_ENTRIES))
    return np.unique([0, *inner, len(starts) - 1])


class Layout:
    """A matrix's format and shape, and its arrays under the names that `save_npz` gives them."""

    def __init__(
        self, format: str, shape: tuple[int, int], arrays: Mapping[str, Any], name: str
    ) -> None:
        self.format, self.shape, self.arrays, self.name = format, shape, arrays, name
        self.values = arrays["data"]
        self.entries = math.prod(self.values.shape)
        if len(self.values.shape) != {"bsr": 3, "dia": 2}.get(format, 1):
            raise malformed(name, f"its data has shape {self.values.shape}")
        for key in {"coo": ["row", "col"], "dia": ["offsets"]}.get(format, ["indices"]):
            if arrays[key].shape != self.values.shape[:1] or arrays[key].dtype.kind not in "iu":
                raise malformed(name, "it does not have one integer index for each entry")
        if format in ("csr", "csc", "bsr"):
            self.block = self.values.shape[1:] or (1, 1)
            if 0 in self.block or shape[0] % self.block[0] or shape[1] % self.block[1]:
                raise malformed(name, f"blocks of shape {self.block} do not fill it")
            blocks = shape[0] // self.block[0], shape[1] // self.block[1]
            lines, width = blocks[::-1] if format == "csc" else blocks
            starts = np.asarray(arrays["indptr"][:])
            require_starts(starts, lines, self.values.shape[0], name)
            starts = starts.astype(np.int64, copy=False)
            self.compressed = Compressed(starts, arrays["indices"], self.values, width, name)

    def pieces(self, flipped: bool) -> Iterator[Piece]:
        """Yield all entries of the matrix or of its transpose, with indices that are in range."""
        read = {"coo": self._coordinates, "dia": self._diagonals}.get(self.format, self._lines)
        for rows, columns, values in read():
            swap = flipped != (self.format == "csc")
            yield (columns, rows, values) if swap else (rows, columns, values)

    def _lines(self) -> Iterator[Piece]:
        (height, width), starts = self.block, self.compressed.starts
        for start, stop in _pieces_of(int(starts[-1]), height * width):
            indices, values = self.compressed.entries(start, stop)
            first, last = np.searchsorted(starts, [start + 1, stop])
            lengths = np.diff(starts[first - 1 : last + 1].clip(start, stop))
            lines = np.repeat(np.arange(first - 1, last), lengths)
            if self.format == "bsr":
                down, across = np.indices(self.block).reshape(2, -1)
                lines = lines[:, None] * height + down
                indices = indices[:, None].astype(np.int64) * width + across
            yield lines.ravel(), indices.ravel(), values.ravel()

    def _coordinates(self) -> Iterator[Piece]:
        for run in _pieces_of(self.entries):
            rows, columns, values = (
                _run(self.arrays[key], *run, self.name) for key in ("row", "col", "data")
            )
            require_indices(rows, len(values), self.shape[0], self.name)
            require_indices(columns, len(values), self.shape[1], self.name)
            yield rows, columns, values

    def _diagonals(self) -> Iterator[Piece]:
        count, length = self.values.shape
        columns = np.arange(length)
        for run in _pieces_of(count, max(1, length)):
            values = _run(self.values, *run, self.name)
            rows = columns - _run(self.arrays["offsets"], *run, self.name).astype(int)[:, None]
            kept = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1]) & (values != 0)
            yield rows[kept], np.nonzero(kept)[1], values[kept]

    def by_rows(self, flipped: bool, dtype: DType) -> Compressed:
        """Return the matrix or its transpose as CSR: as stored, or else in temporary files."""
        if self.format == ("csc" if flipped else "csr"):
            return self.compressed
        scratch = Scratch()
        with scratch.writing(self.name):
            return self._regrouped(flipped, dtype, scratch)

    def _regrouped(self, flipped: bool, dtype: DType, scratch: Scratch) -> Compressed:
        """An external bucket sort: deal the entries into bands of rows, then order each band."""
        m, n = self.shape[::-1] if flipped else self.shape
        index = np.dtype(np.int32 if max(m, n) < 2**31 else np.int64)
        starts = np.zeros(m + 1, np.int64)
        for rows, _, _ in self.pieces(flipped):
            np.add.at(starts[1:], rows, 1)
        edges = piece_edges(starts.cumsum(out=starts))
        bounds, band_count = starts[edges], len(edges) - 1
        band_of = np.repeat(
            np.arange(band_count, dtype=np.min_scalar_type(band_count)), np.diff(edges)
        )
        types = {"rows": index, "columns": index, "values": dtype}
        vectors = [ScratchVector(scratch, label, kind) for label, kind in types.items()]

        ends = bounds[:-1].copy()
        for piece in self.pieces(flipped):
            bands = band_of[piece[0]]
            order, counts = np.argsort(bands, kind="stable"), np.bincount(bands, None, band_count)
            filled = np.flatnonzero(counts)
            for vector, part in zip(vectors, piece, strict=True):
                runs = np.split(part[order], counts[filled].cumsum())[:-1]
                vector.write(zip(ends[filled].tolist(), runs, strict=True))
            ends += counts
        if (ends != bounds[1:]).any():
            raise changed(self.name)

        # Adding up duplicates can only shrink a band, so the result may overwrite the buckets.
        held = 0
        for band, (first, last) in enumerate(itertools.pairwise(edges)):
            rows, columns, values = (vector[slice(*bounds[band : band + 2])] for vector in vectors)
            csr = sparse.csr_array((values, (rows - index.type(first), columns)), (last - first, n))
            vectors[1].write([(held, csr.indices)])
            vectors[2].write([(held, csr.data)])
            starts[first : last + 1] = csr.indptr.astype(np.int64) + held
            held += csr.nnz
        vectors[0].path.unlink()
        return Compressed(starts, vectors[1], vectors[2], n, self.name)
