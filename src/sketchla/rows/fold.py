"""One pass on this machine: the rows are cut into blocks, and the blocks shared among threads."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketchla._limits import physical_memory
from sketchla.kernels.block import Block
from sketchla.rows import threads
from sketchla.rows.job import Job
from sketchla.rows.source import Rows
from sketchla.rows.thread_pool import run_tasks

#: Bytes in a block that is a view of the input, in one that is computed, and in one on a device.
BLOCK_BYTES = 1 << 24
COPIED_BLOCK_BYTES = 1 << 22
DEVICE_BLOCK_BYTES = 1 << 29
#: Threads beyond the second are used only while all their buffers fit in this many bytes,
#: and in an eighth of the memory.
BUFFER_BYTES = 1 << 29
#: Bytes of input for which one more thread is worth starting, and one of BLAS's worth waking.
THREAD_BYTES = 1 << 21
BLAS_THREAD_BYTES = 1 << 26
#: Operations that take as long as reading a byte, so that all work can be counted in bytes.
_FLOPS_PER_BYTE = 8
#: Ctrl-C is heeded between blocks, so one does about a second's work at most, in operations,
#: unless that leaves it fewer rows than BLAS needs.
_BLOCK_FLOPS, _BLAS_ROWS = 1e11, 512
#: A block may grow to so many times `BLOCK_BYTES` for a step's speed, and for a store's chunks.
_GROWTH_FOR_SPEED, _GROWTH_FOR_CHUNKS = 8, 16
#: A thread must do this many times the work that its state costs to fill and to merge, and far
#: more where BLAS could share out the work without a second state.
_WORK_PER_STATE, _WORK_PER_STATE_WITH_BLAS = 4, 400


@dataclass(slots=True)
class Fold:
    """What a pass computes. All of it must pickle."""

    #: step(state or None, first row, *blocks) returns the state; it may reuse the old one.
    step: Callable[..., Any]
    #: Combines the states of two consecutive runs of rows; it may reuse the first.
    merge: Callable[[Any, Any], Any]
    #: The size of one state.
    state_bytes: int = 0
    #: Rows that a block needs for the step to run at full speed.
    least_rows: int = 1
    #: Scratch space that the step needs for each row.
    row_bytes: int = 0
    #: Floating-point operations for each row, where they outweigh reading it.
    row_flops: float = 0.0
    #: Whether the step is one BLAS call, which can use the threads itself.
    uses_blas: bool = False
    #: Whether to hand over all the rows as one block.
    whole: bool = False
    #: Whether a state for each block costs nothing and changes nothing, as when they are listed.
    apart: bool = False


def _block_rows(fold: Fold, sources: Sequence[Rows], stored_bytes: float) -> int:
    """Choose the length of a block, given the bytes that the sources store for each row."""
    if any(source.on_device for source in sources):
        # Each block costs some launches, and copies that must stay small next to the input.
        share = stored_bytes * sources[0].shape[0] / 16
        size = min(max(share, DEVICE_BLOCK_BYTES), 4 * DEVICE_BLOCK_BYTES)
        return max(fold.least_rows, int(size / (stored_bytes + fold.row_bytes)))
    views = sources[0].is_zero_copy or sources[0].is_adjusted_on_load
    rows = max(1, int((BLOCK_BYTES if views else COPIED_BLOCK_BYTES) / stored_bytes))
    if fold.row_bytes:
        rows = min(rows, max(1, COPIED_BLOCK_BYTES // fold.row_bytes))
    affordable = _GROWTH_FOR_SPEED * BLOCK_BYTES / (fold.row_bytes + (1 if views else stored_bytes))
    brief = max(_BLAS_ROWS, _BLOCK_FLOPS / (fold.row_flops + 1))
    return max(rows, int(min(fold.least_rows, affordable, brief)))


def _plan(
    fold: Fold,
    sources: Sequence[Rows],
    leaves: Sequence[Rows],
    size: int,
    effort: float,
    allowed: int,
) -> tuple[list[tuple[int, int]], int]:
    """Return the blocks and the number of threads. `effort` counts all work as bytes read."""
    m = sources[0].shape[0]
    stored_bytes = size / m + 8
    rows = _block_rows(fold, sources, stored_bytes)
    buffers = fold.state_bytes + rows * fold.row_bytes + 1
    buffers += 0 if sources[0].is_zero_copy else int(rows * stored_bytes)
    by_blas = fold.uses_blas and fold.state_bytes > THREAD_BYTES and not sources[0].slow_to_read
    least_work = _WORK_PER_STATE_WITH_BLAS if by_blas else _WORK_PER_STATE
    worthwhile = int(effort // max(THREAD_BYTES, least_work * fold.state_bytes))
    budget = min(BUFFER_BYTES, physical_memory() // 8)
    affordable = 1 if fold.state_bytes > 2 * budget else max(2, budget // buffers)
    workers = max(1, min(allowed, affordable, worthwhile))
    pieces = -(-m // (rows * workers)) * workers
    chunk = min(
        leaves[0].chunk_rows, max(rows, int(_GROWTH_FOR_CHUNKS * BLOCK_BYTES / stored_bytes))
    )
    rows = -(-m // (pieces * chunk)) * chunk
    starts: Sequence[int] = range(0, m, rows)
    if (
        pieces == workers > 1
        and sources[0].is_sparse
        and sources[0].is_zero_copy
        and not fold.row_bytes
    ):
        # Each thread has one block, so they finish together only if the blocks store equally much.
        before = sources[0].read(0, m).data.indptr
        starts = np.searchsorted(before, np.arange(workers) * (before[-1] / workers)).tolist()
    edges = {*starts, m, *(int(cut) for leaf in leaves for cut in leaf.cuts())}
    spans = list(itertools.pairwise(sorted(edges)))
    return spans, min(workers, len(spans))


def _blocks(
    sources: Sequence[Rows], spans: Sequence[tuple[int, int]], ahead: bool
) -> Iterator[list[Block]]:
    def read(span: tuple[int, int]) -> list[Block]:
        return [source.read(*span) for source in sources]

    if not ahead:
        yield from map(read, spans)
        return
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read, spans[0])
        for span in spans[1:]:
            blocks, coming = coming.result(), reader.submit(read, span)
            yield blocks
        yield coming.result()


def fold_locally(
    fold: Fold,
    sources: Sequence[Rows],
    leaves: Sequence[Rows],
    job: Job | None,
    *,
    offset: int = 0,
    threaded: bool = True,
) -> Any:
    """Run a pass. The runs of blocks are fixed, so a repeated call rounds the same way."""
    m = sources[0].shape[0]
    size = sum([source.entries * source.dtype.itemsize for source in sources])
    effort = size + m * (fold.row_bytes + fold.row_flops / _FLOPS_PER_BYTE)
    if effort < min(2 * THREAD_BYTES, COPIED_BLOCK_BYTES) or m == 0 or fold.whole:
        with np.errstate(all="ignore"):
            state = fold.step(None, offset, *[source.read(0, m) for source in sources])
        if job:
            job.advance(m)
        return state

    allowed = threads.thread_count() if threaded and not any(s.on_device for s in sources) else 1
    spans, workers = _plan(fold, sources, leaves, size, effort, allowed)
    ahead = any(leaf.reads_ahead for leaf in leaves)
    share = allowed // workers if effort > BLAS_THREAD_BYTES else 1
    runs = len(spans) if fold.apart and workers > 1 and not ahead else workers

    def work(index: int, cancelled: threading.Event) -> Any:
        own = spans[len(spans) * index // runs : len(spans) * (index + 1) // runs]
        state = None
        # NaN and overflow are found afterwards, from the sums.
        with np.errstate(all="ignore"), threads.blas_threads(share):
            for (start, stop), blocks in zip(own, _blocks(sources, own, ahead), strict=True):
                if cancelled.is_set():
                    break
                state = fold.step(state, offset + start, *blocks)
                if job:
                    job.advance(stop - start)
        return state

    states = run_tasks(work, runs, workers)
    with np.errstate(all="ignore"):
        return functools.reduce(fold.merge, states)
