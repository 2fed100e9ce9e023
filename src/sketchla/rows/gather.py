"""Reading chosen rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sketchla._checks import require_memory
from sketchla._types import Array, DType
from sketchla.kernels.block import Block
from sketchla.kernels.dense.compiled import CompiledDenseBlock
from sketchla.kernels.fallback import first_that_runs
from sketchla.kernels.hashing import hashes
from sketchla.rows import fold, threads
from sketchla.rows.passes import collect
from sketchla.rows.source import ArrayRows, Rows
from sketchla.rows.thread_pool import run_tasks

#: A factor for each chosen row, and the type of the result.
Scaling = tuple[Array, DType]


def _scaled(block: Block, scaling: Scaling | None, span: slice) -> Block:
    return block.scaled(scaling[1], rows=scaling[0][span]) if scaling else block


def _pick(
    rows: Array, scalings: Sequence[Scaling | None], start: int, *blocks: Block
) -> list[Block]:
    span = slice(*np.searchsorted(rows, [start, start + blocks[0].shape[0]]))
    return [
        _scaled(block.take(rows[span] - start), scaling, span)
        for block, scaling in zip(blocks, scalings, strict=True)
    ]


def _size(rows: Array, source: Rows) -> int:
    return len(rows) * source.entries * source.dtype.itemsize // max(1, source.shape[0])


def _from_memory(rows: Array, source: Rows, scaling: Scaling | None) -> Block:
    fused = isinstance(source, ArrayRows) and source.is_zero_copy
    whole = source.read(0, source.shape[0]) if fused else None

    def plain() -> Block:
        return _scaled(source.take(rows), scaling, slice(None))

    if isinstance(whole, CompiledDenseBlock):
        return first_that_runs(partial(_gather_compiled, rows, whole, scaling), plain)
    return plain()


def _gather_compiled(rows: Array, whole: CompiledDenseBlock, scaling: Scaling | None) -> Block:
    factors, dtype = scaling or (np.ones(len(rows)), whole.dtype)
    out = np.empty((len(rows), whole.shape[1]), dtype, order="F" if whole.by_columns else "C")
    # In Fortran order each entry may cost a whole cache line.
    effort = 64 * out.size if whole.by_columns else out.nbytes
    workers = max(1, min(threads.thread_count(), effort // fold.THREAD_BYTES))
    parts = max(1, min(8 * workers, effort // fold.THREAD_BYTES))

    def work(index: int, _: object) -> None:
        whole.gather_into(out, rows, factors, index, parts)

    run_tasks(work, parts, workers)
    return CompiledDenseBlock(out)


def spread_sample(m: int, count: int) -> Array:
    """Return a row from each of `count` equal stretches of m rows: the same in every call."""
    edges = np.arange(count + 1) * m // count
    jitter = hashes(0, np.arange(count)) % np.diff(edges).astype(np.uint64)
    rows: Array = edges[:-1] + jitter.astype(np.intp)
    return rows


def gather(rows: Array, *sources: Rows, scalings: Sequence[Scaling] | None = None) -> list[Block]:
    """Return the same sorted rows of each source; only one slow to read takes a pass."""
    m = min(source.shape[0] for source in sources)
    if len(rows) and not 0 <= rows.min() <= rows.max() < m:
        # The compiled loop that gathers rows checks no bounds.
        raise ValueError(f"{sources[0].name} has {m} rows; give indices from 0 to {m - 1}")
    size = sum(_size(rows, source) for source in sources)
    require_memory(2 * size, f"a sample of {len(rows):,} rows", "ask for fewer")
    each: Sequence[Scaling | None] = scalings or [None] * len(sources)
    if not any(source.slow_to_read for source in sources):
        return list(map(partial(_from_memory, rows), sources, each))
    parts = collect(partial(_pick, rows, each), *sources)
    return [pieces[0].join(pieces) for pieces in zip(*parts, strict=True)]
