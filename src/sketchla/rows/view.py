"""Sources that are computed from other sources, a block at a time."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sketchla._types import Array, DType
from sketchla.kernels.block import Block
from sketchla.rows.source import Rows


class View(Rows):
    """Rows that `build` computes from the same rows of other sources. `build` must pickle.

    `adjusts` promises that it returns `Block.adjusted` of the first source's block.
    """

    def __init__(
        self,
        build: Callable[..., Block],
        parents: Sequence[Rows],
        columns: int,
        dtype: DType,
        *,
        dense: bool = False,
        adjusts: bool = False,
    ) -> None:
        first = parents[0]
        self.build, self.parents = build, tuple(parents)
        self.name, self.shape, self.dtype = first.name, (first.shape[0], columns), dtype
        self.device, self.on_device, self.on_gpu = first.device, first.on_device, first.on_gpu
        self.is_sparse = first.is_sparse and not dense
        plain = first.is_large and not (first.is_sparse or first.on_device or dtype.kind == "c")
        self.is_adjusted_on_load = adjusts and first.is_zero_copy and plain
        self.slow_to_read = any(parent.slow_to_read for parent in parents)
        self._entries = first.entries + first.shape[0] * max(0, columns - first.shape[1])

    @property
    def entries(self) -> int:
        return self._entries if self.is_sparse else super().entries

    @property
    def rounding(self) -> Array:
        if self.stored_eps is not None:
            return super().rounding
        inherited, n = self.parents[0].rounding, self.shape[1]
        return inherited if len(inherited) == n else np.full(n, inherited.max(initial=0))

    def deliver_per_row(self, result: Any) -> Any:
        return self.parents[0].deliver_per_row(result)

    def read(self, start: int, stop: int) -> Block:
        return self.build(*[parent.read(start, stop) for parent in self.parents])

    def take(self, rows: Array) -> Block:
        return self.build(*[parent.take(rows) for parent in self.parents])

    def leaves(self) -> tuple[Rows, ...]:
        return tuple(leaf for parent in self.parents for leaf in parent.leaves())

    def replacing(self, substitute: Callable[[Rows], Rows]) -> Rows:
        view = copy.copy(self)
        view.parents = tuple(parent.replacing(substitute) for parent in self.parents)
        view.shape = view.parents[0].shape[0], self.shape[1]
        view._entries = self._entries * view.shape[0] // max(1, self.shape[0])
        return view
