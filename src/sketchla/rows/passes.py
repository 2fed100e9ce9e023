"""The kinds of pass that algorithms are written in.

Each maps a function over aligned blocks of some sources. The function must pickle, since it may
run on a cluster. Keyword arguments are the cost hints of `Fold`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from sketchla._checks import require_memory
from sketchla._types import Array, DType
from sketchla.kernels import blas
from sketchla.kernels.block import Block, shared_home, to_host_if_small
from sketchla.rows.fold import Fold, fold_locally
from sketchla.rows.job import current_job
from sketchla.rows.source import Rows, deliver

T = TypeVar("T")


def _run(fold: Fold, sources: Sequence[Rows]) -> Any:
    leaves = [leaf for source in sources for leaf in source.leaves()]
    if any(source.shape[0] != sources[0].shape[0] for source in sources[1:]):
        # Compiled loops trust that the blocks of one step are equally long.
        lengths = " and ".join(f"{source.name} has {source.shape[0]}" for source in sources)
        raise ValueError(f"the numbers of rows must be equal, but {lengths}")
    job = current_job()
    if job:
        job.begin_pass({leaf.name for leaf in leaves}, sources[0].shape[0])
    if any(leaf.is_distributed for leaf in leaves):
        from sketchla.rows.dask import fold_on_dask

        return fold_on_dask(fold, sources, job)
    return fold_locally(fold, sources, leaves, job)


class MergeTree(Generic[T]):
    """Values merged pairwise as they arrive, so that rounding grows with the log of their count."""

    def __init__(self, merge: Callable[[T, T], T]) -> None:
        self.merge = merge
        self.levels: list[tuple[int, T]] = []

    def add(self, value: T, weight: int = 1) -> None:
        """Append a value that stands for `weight` of the first kind."""
        while self.levels and self.levels[-1][0] <= weight:
            earlier_weight, earlier = self.levels.pop()
            weight, value = weight + earlier_weight, self.merge(earlier, value)
        self.levels.append((weight, value))

    def result(self) -> T:
        """Merge what is left. This uses the tree up."""
        value = self.levels.pop()[1]
        while self.levels:
            value = self.merge(self.levels.pop()[1], value)
        return value


def _grow_tree(
    function: Callable[..., T],
    merge: Callable[[T, T], T],
    tree: MergeTree[T] | None,
    _: int,
    *blocks: Block,
) -> MergeTree[T]:
    tree = tree or MergeTree(merge)
    tree.add(function(*blocks))
    return tree


def _merge_trees(first: MergeTree[T], second: MergeTree[T]) -> MergeTree[T]:
    weight = sum(level[0] for level in first.levels + second.levels)
    first.add(first.merge(first.result(), second.result()), weight)
    return first


def reduce(
    function: Callable[..., T], merge: Callable[[T, T], T], *sources: Rows, **hints: Any
) -> T:
    """Merge function(*blocks) over all blocks, pairwise and in order."""
    fold = Fold(partial(_grow_tree, function, merge), _merge_trees, **hints)
    tree: MergeTree[T] = _run(fold, sources)
    with np.errstate(all="ignore"):
        return tree.result()


def _add_each(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, first, second))


def total(
    function: Callable[..., tuple[Any, ...]], *sources: Rows, **hints: Any
) -> tuple[Any, ...]:
    """Add up, part by part, the tuples that function(*blocks) returns."""
    return reduce(function, _add_each, *sources, **hints)


def _add_into(
    function: Callable[..., None],
    layouts: Sequence[tuple[tuple[int, ...], DType]],
    order: Literal["C", "F"],
    for_blas: bool,
    sums: list[Array] | None,
    start: int,
    *blocks: Block,
) -> list[Array]:
    if not sums:
        home = shared_home(blocks)
        zeros: Any = blas.zeros if for_blas and home is None else partial(np.zeros, like=home)
        sums = [zeros(shape, dtype, order) for shape, dtype in layouts]
    function(sums, start, *blocks)
    return sums


def _add_in_place(first: list[Array], second: list[Array]) -> list[Array]:
    for kept, added in zip(first, second, strict=True):
        kept += added
    return first


def accumulate(
    function: Callable[..., None],
    layouts: Sequence[tuple[tuple[int, ...], DType]],
    *sources: Rows,
    order: Literal["C", "F"] = "C",
    **hints: Any,
) -> list[Array]:
    """Let function(sums, first row, *blocks) add to arrays of the given shapes and types.

    Large sums of blocks on a device stay there.
    """
    size = sum([math.prod(shape) * dtype.itemsize for shape, dtype in layouts])
    require_memory(size, f"a result of shape {layouts[0][0]}", "reduce its size")
    step = partial(_add_into, function, layouts, order, hints.get("uses_blas", False))
    fold = Fold(step, _add_in_place, size, **hints)
    return list(map(to_host_if_small, _run(fold, sources)))


def _append(function: Callable[..., T], parts: list[T] | None, *arguments: Any) -> list[T]:
    parts = parts or []
    parts.append(function(*arguments))
    return parts


def collect(function: Callable[..., T], *sources: Rows, **hints: Any) -> list[T]:
    """List function(first row, *blocks) for all blocks, in order."""
    fold = Fold(partial(_append, function), operator.add, apart=True, **hints)
    parts: list[T] = _run(fold, sources)
    return parts


def _without_start(function: Callable[..., T], _: int, *blocks: Block) -> T:
    return function(*blocks)


def per_row(
    function: Callable[..., Array],
    *sources: Rows,
    lazy: DType | None = None,
    columns: int | None = None,
    **hints: Any,
) -> Any:
    """Join function(*blocks), which has one entry for each row, or a row of `columns` entries.

    Given its type as `lazy`, a result made from Dask input stays a Dask array.
    """
    function = partial(_without_start, function)
    if lazy is not None and any(leaf.is_distributed for s in sources for leaf in s.leaves()):
        from sketchla.rows.dask import array_on_dask

        fold = Fold(partial(_append, function), operator.add, **hints)
        return array_on_dask(fold, sources, lazy, () if columns is None else (columns,))
    parts = collect(function, *sources, **hints)
    return to_host_if_small(parts[0] if len(parts) == 1 else np.concatenate(parts))


def _entries(dtype: DType, block: Block) -> Array:
    return block.entries_of(block, block.dtype).astype(dtype, copy=False)


def deliver_rows(rows: Rows, dtype: DType, **hints: Any) -> Any:
    """Return all of a view in the user's kind of array. For Dask input nothing is computed yet."""
    entries = partial(_entries, dtype)
    return deliver(per_row(entries, rows, lazy=dtype, columns=rows.shape[1], **hints), rows.device)
