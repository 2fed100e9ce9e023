"""Dask arrays and frames as sources. No chunk is trusted to be what the collection declares."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np
from scipy import sparse

from sketchla._types import DType
from sketchla.kernels.block import Block
from sketchla.rows.casts import is_wide_integer
from sketchla.rows.convert import as_rows
from sketchla.rows.labels import Digest, Labels, digest, join_digests
from sketchla.rows.source import ArrayRows, Rows, SparseRows

#: Counting a sparse array's entries would take a pass, so plans assume this many in a row.
_ASSUMED_ROW_ENTRIES = 20


def task_of(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a task whose arguments are other tasks or plain values, which Dask must not search."""
    return dask.delayed(function, name=None, pure=False, traverse=False)(*arguments)


class DaskRows(Rows):
    """A grid of lazy chunks, each a NumPy array, a sparse array or a pandas frame."""

    slow_to_read = True
    is_distributed = True

    def __init__(self, tasks: Any, chunks: tuple[tuple[int, ...], ...], name: str) -> None:
        self.name, self.is_vector = name, len(chunks) == 1
        self.chunks = (*chunks, (1,))[:2]
        self.shape = int(sum(self.chunks[0])), int(sum(self.chunks[1]))
        self.grid = tasks.reshape(len(self.chunks[0]), -1)

    @classmethod
    def of_array(cls, array: Any, name: str) -> Rows:
        """Convert a Dask array."""
        if np.isnan(array.shape).any():
            raise ValueError(
                f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first"
            )
        rows = cls(array.to_delayed(), array.chunks, name)
        rows._stored_as(array.dtype)
        rows.is_sparse = not isinstance(array._meta, np.ndarray)
        return rows

    @classmethod
    def of_frame(cls, frame: Any, name: str) -> Rows:
        """Convert a Dask DataFrame or Series. Finding the partitions' lengths takes a pass."""
        empty, partitions = as_rows(frame._meta, name), frame.to_delayed()
        digests = dask.compute(*[task_of(_index_digest, partition) for partition in partitions])
        tasks = np.empty(len(partitions), object)
        for i, partition in enumerate(partitions):  # NumPy would try to iterate over each task
            tasks[i] = partition
        rows = cls(tasks, (tuple(each[0] for each in digests), (empty.shape[1],)), name)
        rows.dtype, rows.stored_eps = empty.dtype, empty.stored_eps
        rows.is_vector, rows.is_sparse = empty.is_vector, empty.is_sparse
        kinds = [frame.dtype] if empty.is_vector else frame.dtypes
        wide = np.array([is_wide_integer(getattr(kind, "subtype", kind)) for kind in kinds])
        rows.wide_integers = wide if wide.any() else False
        index = Labels(None, ".index", functools.reduce(join_digests, digests))
        rows.labels = index, empty.labels[1]
        return rows

    @property
    def entries(self) -> int:
        m, n = self.shape
        return m * min(n, _ASSUMED_ROW_ENTRIES) if self.is_sparse else m * n

    def read(self, start: int, stop: int) -> Block:
        rows: Rows = self.lazy_rows(start, stop).compute()
        return rows.read(0, stop - start)

    @property
    def transposed_share(self) -> float:
        return max(self.chunks[1]) / max(1, self.shape[1]) if len(self.chunks[0]) > 1 else 0.0

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.chunks, flipped.grid = self.chunks[::-1], self.grid.T
        return flipped

    def deliver_per_row(self, result: Any) -> Any:
        return dask.array.asarray(result)

    def lazy_rows(self, start: int, stop: int) -> Any:
        """Return a task that gives rows start to stop as a source in memory."""
        heights = np.array(self.chunks[0], int)
        ends = heights.cumsum()
        # A chunk that is declared empty is read with its neighbour, in case it is not.
        touching = (heights == 0) & (start <= ends) & (ends <= stop)
        needed = np.flatnonzero(((ends > start) & (ends - heights < stop)) | touching)
        needed = needed if len(needed) else np.array([0])
        bands = [
            (height, max(start - edge, 0), stop - edge)
            for height, edge in np.column_stack([heights, ends - heights])[needed].tolist()
        ]
        flags = self.is_sparse, self.flipped, self.reads_remainders
        assemble = _Assembler(self.name, self.dtype, bands, self.chunks[1], *flags)
        return task_of(assemble.rows, *self.grid[needed].ravel())


def _index_digest(partition: Any) -> Digest:
    return digest(partition.index)


@dataclass
class _Assembler:
    """Checks chunks on a worker, and joins them into one source."""

    name: str
    dtype: DType
    #: For each row of the grid: its declared height, and the start and stop of the wanted rows.
    bands: list[tuple[int, int, int]]
    widths: tuple[int, ...]
    is_sparse: bool
    flipped: bool
    reads_remainders: bool

    def _entries(self, chunk: Any, declared: tuple[int, int]) -> Any:
        """Return a chunk as a NumPy or SciPy matrix, in the orientation of the grid."""
        name, declared = self.name, declared[::-1] if self.flipped else declared
        if hasattr(chunk, "tocsr") and not sparse.issparse(chunk):  # the `sparse` package's
            chunk = (chunk.reshape((-1, 1)) if chunk.ndim == 1 else chunk).tocsr()
        rows: Any = as_rows(chunk, name) if np.ndim(chunk) in (1, 2) else None
        if rows is None or rows.shape != declared:
            raise ValueError(
                f"{name} has a chunk of shape {np.shape(chunk)} where Dask expects {declared}; "
                "give the real shapes as chunks= to map_blocks, or as shape= to from_delayed"
            )
        data = rows.matrix if rows.is_sparse else rows.array
        if data.dtype.kind in "fc" and not np.can_cast(rows.dtype, self.dtype):
            raise TypeError(
                f"{name} has a chunk of type {data.dtype}, which the type that Dask expects "
                "cannot hold; give the real type as dtype= or meta="
            )
        if self.reads_remainders:
            exact = rows.wide_integers is False
            data = 0 * data if exact else rows.remainders().read(0, declared[0]).data
        if rows.is_sparse != self.is_sparse:
            data = sparse.csr_array(data) if self.is_sparse else data.toarray()
        return data.T if self.flipped else data

    def rows(self, *chunks: Any) -> Rows:
        """Return the wanted rows of the chunks, which come row by row of the grid."""
        remaining, grid = iter(chunks), []
        for height, start, stop in self.bands:
            band = [self._entries(next(remaining), (height, width)) for width in self.widths]
            if start > 0 or stop < height:
                band = [(part.tocsr() if self.is_sparse else part)[start:stop] for part in band]
            grid.append(band)
        grid = [band for band in grid if band[0].shape[0]] or grid[:1]
        join = sparse.block_array if self.is_sparse else np.block
        whole = join(grid) if len(grid) * len(self.widths) > 1 else grid[0][0]
        rows = SparseRows(whole, self.name) if self.is_sparse else ArrayRows(whole, self.name)
        rows.is_zero_copy &= self.is_sparse or rows.dtype == self.dtype
        rows.dtype = self.dtype
        return rows
