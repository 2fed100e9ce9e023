"""Passes that run where the chunks of a Dask collection are."""

import copy
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array
import numpy as np
from dask.callbacks import Callback

from sketchla._types import Array, DType
from sketchla.kernels.block import Block
from sketchla.rows import threads
from sketchla.rows.dask_source import DaskRows, task_of
from sketchla.rows.fold import Fold, fold_locally
from sketchla.rows.job import Job
from sketchla.rows.source import ArrayRows, Rows, in_memory

#: States that one task merges: few enough to fit on a worker, enough to keep the tree shallow.
_FAN_IN = 4


class _Placeholder(Rows):
    """Stands for a leaf while a source travels to a worker without its data."""

    def __init__(self, index: int, leaf: Rows) -> None:
        self.index, self.shape = index, leaf.shape

    def read(self, start: int, stop: int) -> Block:
        raise NotImplementedError


def _fold_chunk(fold: Fold, templates: Sequence[Rows], start: int, *leaves: Rows) -> Any:
    def fill(placeholder: Rows) -> Rows:
        assert isinstance(placeholder, _Placeholder)
        return leaves[placeholder.index]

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
        self.name, self.dtype, self.is_sparse = leaf.name, leaf.dtype, leaf.is_sparse

    @property
    def entries(self) -> int:
        return self.leaf.entries * self.shape[0] // max(1, self.leaf.shape[0])

    def cuts(self) -> list[int]:
        return [
            cut - self.start for cut in self.leaf.cuts() if 0 < cut - self.start < self.shape[0]
        ]

    def read(self, start: int, stop: int) -> Block:
        return self.leaf.read(self.start + start, self.start + stop)


def _lazy_rows(leaf: Rows, start: int, stop: int) -> Any:
    if isinstance(leaf, DaskRows):
        return leaf.lazy_rows(start, stop)
    if leaf.slow_to_read and not isinstance(leaf, ArrayRows):
        return task_of(partial(_Window, leaf, start, stop))
    return task_of(partial(in_memory, leaf.read(start, stop), leaf.name))


def _chunk_tasks(fold: Fold, sources: Sequence[Rows]) -> list[tuple[int, Any]]:
    """Return the length and the task of each run of rows, cut as the widest Dask array is."""
    leaves = list({id(leaf): leaf for source in sources for leaf in source.leaves()}.values())
    templates = [
        source.replacing(lambda leaf: _Placeholder(leaves.index(leaf), leaf)) for source in sources
    ]
    widest = max((leaf for leaf in leaves if isinstance(leaf, DaskRows)), key=lambda r: r.shape[1])
    edges = [0, *itertools.accumulate(widest.chunks[0])]
    spans = [span for span in itertools.pairwise(edges) if span[0] < span[1]] or [(0, 0)]
    # One task carries the operands, so that they travel once to each worker.
    shared = task_of(partial(partial, _fold_chunk, fold, templates))
    return [
        (
            stop - start,
            task_of(_apply, shared, start, *[_lazy_rows(leaf, start, stop) for leaf in leaves]),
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
        tasks = [task_of(merge, *tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]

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


def array_on_dask(
    fold: Fold, sources: Sequence[Rows], dtype: DType, row_shape: tuple[int, ...]
) -> Any:
    """Return a Dask array whose chunks are the lists of arrays that the fold collects."""
    return dask.array.concatenate(
        [
            dask.array.from_delayed(task_of(_joined, task), (rows, *row_shape), dtype)
            for rows, task in _chunk_tasks(fold, sources)
        ]
    )
