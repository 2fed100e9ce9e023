"""Dask arrays as sources, and passes that run where the chunks are."""

import copy
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np
from dask.callbacks import Callback
from scipy import sparse

from sketchla._types import Array, DType
from sketchla.kernels.block import Block
from sketchla.rows import threads
from sketchla.rows.fold import Fold, fold_locally
from sketchla.rows.job import Job
from sketchla.rows.source import ArrayRows, Rows, SparseRows, in_memory, working_dtype
from sketchla.rows.stores import StoredRows

_FAN_IN = 4


class DaskRows(Rows):
    """A Dask array with NumPy or sparse chunks."""

    slow_to_read = True
    is_distributed = True

    def __init__(self, array: Any, name: str) -> None:
        if np.isnan(array.shape).any():
            raise ValueError(
                f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first"
            )
        self.name, self.is_vector, self.flipped = name, array.ndim == 1, False
        self.shape = int(array.shape[0]), 1 if self.is_vector else int(array.shape[1])
        self.dtype = working_dtype(array.dtype, name)
        self.is_sparse = not isinstance(array._meta, np.ndarray)
        self.chunks = (*array.chunks, (1,))[:2]
        self.grid = array.to_delayed().reshape(len(self.chunks[0]), -1)

    @property
    def entries(self) -> int:
        # Counting would take a pass; tasks see the true number.
        m, n = self.shape
        return m * min(n, 20) if self.is_sparse else m * n

    def read(self, start: int, stop: int) -> Block:
        rows: Rows = self.lazy_rows(start, stop).compute()
        return rows.read(0, stop - start)

    def transposed(self) -> Rows:
        flipped = self._flipped()
        flipped.flipped, flipped.chunks, flipped.grid = (
            not self.flipped,
            self.chunks[::-1],
            self.grid.T,
        )
        return flipped

    def deliver_per_row(self, result: Any) -> Any:
        return dask.array.asarray(result)

    def lazy_rows(self, start: int, stop: int) -> Any:
        """Return a task that gives rows start to stop as a source in memory."""
        edges = np.cumsum((0, *self.chunks[0]))
        first = min(int(np.searchsorted(edges, start, "right")) - 1, len(self.grid) - 1)
        last = max(first + 1, int(np.searchsorted(edges, stop)))
        spans = [(max(start - int(edge), 0), stop - int(edge)) for edge in edges[first:last]]
        assemble = partial(_assemble, self.name, self.dtype, self.is_sparse, self.flipped, spans)
        return _task(assemble, *self.grid[first:last].ravel())


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, name=None, pure=False, traverse=False)(*arguments)


def _assemble(
    name: str,
    dtype: DType,
    is_sparse: bool,
    flipped: bool,
    spans: list[tuple[int, int]],
    *chunks: Any,
) -> Rows:
    def oriented(chunk: Any, span: tuple[int, int]) -> Any:
        if np.ma.is_masked(chunk):
            raise ValueError(f"{name} has masked entries; drop or fill them first")
        chunk = chunk.reshape(-1, 1) if chunk.ndim == 1 else chunk
        chunk = chunk.tocsr() if hasattr(chunk, "tocsr") else np.asarray(chunk)
        if sparse.issparse(chunk) != is_sparse:
            chunk = sparse.csr_array(chunk) if is_sparse else chunk.toarray()
        chunk = chunk.T if flipped else chunk
        return chunk if span[0] == 0 and span[1] >= chunk.shape[0] else chunk[slice(*span)]

    across = len(chunks) // len(spans)
    grid = [
        [oriented(chunk, span) for chunk in chunks[i * across : (i + 1) * across]]
        for i, span in enumerate(spans)
    ]
    if is_sparse:
        rows: Rows = SparseRows(sparse.block_array(grid) if chunks[1:] else grid[0][0], name)
    else:
        rows = ArrayRows(np.block(grid) if chunks[1:] else grid[0][0], name)
    rows.dtype = dtype
    return rows


class _Slot(Rows):
    """Stands for a leaf while a source travels to a worker without its data."""

    def __init__(self, index: int, leaf: Rows) -> None:
        self.index, self.shape = index, leaf.shape

    def read(self, start: int, stop: int) -> Block:
        raise NotImplementedError


def _fold_chunk(fold: Fold, templates: Sequence[Rows], start: int, *leaves: Rows) -> Any:
    def fill(slot: Rows) -> Rows:
        assert isinstance(slot, _Slot)
        return leaves[slot.index]

    sources = [template.replacing(fill) for template in templates]
    with threads.blas_threads(1):
        return fold_locally(fold, sources, leaves, None, offset=start, threaded=False)


def _merge_states(merge: Callable[[Any, Any], Any], *states: Any) -> Any:
    # A task may run again after a worker dies, so it must not change its inputs.
    with np.errstate(all="ignore"), threads.blas_threads(1):
        merged = copy.deepcopy(states[0])
        for state in states[1:]:
            merged = merge(merged, copy.deepcopy(state))
    return merged


class _Window(Rows):
    """Some rows of a file, which the task that needs them reads."""

    slow_to_read = True

    def __init__(self, leaf: Rows, start: int, stop: int) -> None:
        self.leaf, self.start, self.shape = leaf, start, (stop - start, leaf.shape[1])
        self.name, self.dtype = leaf.name, leaf.dtype

    def read(self, start: int, stop: int) -> Block:
        return self.leaf.read(self.start + start, self.start + stop)


def _lazy_rows(leaf: Rows, start: int, stop: int) -> Any:
    if isinstance(leaf, DaskRows):
        return leaf.lazy_rows(start, stop)
    if isinstance(leaf, StoredRows):
        return _task(partial(_Window, leaf, start, stop))
    return _task(partial(in_memory, leaf.read(start, stop), leaf.name))


def _chunk_tasks(fold: Fold, sources: Sequence[Rows]) -> list[tuple[int, Any]]:
    """Return the length and the task of each run of rows, cut as the widest Dask array is."""
    leaves = list({id(leaf): leaf for source in sources for leaf in source.leaves()}.values())
    templates = [
        source.replacing(lambda leaf: _Slot(leaves.index(leaf), leaf)) for source in sources
    ]
    widest = max((leaf for leaf in leaves if isinstance(leaf, DaskRows)), key=lambda r: r.shape[1])
    edges = [0, *itertools.accumulate(widest.chunks[0])]
    spans = [span for span in itertools.pairwise(edges) if span[0] < span[1]] or [(0, 0)]
    # One task carries the operands, so that they travel once to each worker.
    shared = _task(partial(partial, _fold_chunk, fold, templates))
    return [
        (
            stop - start,
            _task(_apply, shared, start, *[_lazy_rows(leaf, start, stop) for leaf in leaves]),
        )
        for start, stop in spans
    ]


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def fold_on_dask(fold: Fold, sources: Sequence[Rows], job: Job | None) -> Any:
    """Run a pass with one task for each chunk of rows, and merge their states in a tree."""
    chunks = _chunk_tasks(fold, sources)
    pending = {task.key: rows for rows, task in chunks}
    tasks = [task for _, task in chunks]
    merge = partial(_merge_states, fold.merge)
    while len(tasks) > 1:
        tasks = [_task(merge, *tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]

    def finished(key: Any, *_: Any) -> None:
        if job and key in pending:
            job.advance(pending.pop(key))

    # Only Dask's local schedulers report each task; on a cluster the bar moves once a pass.
    state = tasks[0].compute(callbacks=[*Callback.active, (None, None, None, finished, None)])
    if job:
        job.advance(sum(pending.values()))
    return state


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts)


def vector_on_dask(fold: Fold, sources: Sequence[Rows], dtype: DType) -> Any:
    """Return a Dask vector whose chunks are the lists of arrays that the fold collects."""
    return dask.array.concatenate(
        [
            dask.array.from_delayed(_task(_joined, task), (rows,), dtype)
            for rows, task in _chunk_tasks(fold, sources)
        ]
    )
