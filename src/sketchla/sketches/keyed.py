"""Sketches that are drawn without looking at the data."""

from abc import abstractmethod
from functools import partial

from sketchla._checks import count
from sketchla._types import Array, Seed, double
from sketchla.kernels.allocation import in_c_order, zeros_on
from sketchla.kernels.block import Block
from sketchla.kernels.hashing import draw_key
from sketchla.rows import Rows, accumulate, collect, in_memory
from sketchla.sketches.base import Sketch
from sketchla.sketches.plan import Hints


class KeyedSketch(Sketch):
    """A sketch that is drawn without looking at the data, and stores only a 64-bit key."""

    def __init__(self, d: int, m: int, *, rng: Seed = None) -> None:
        self.shape = count(d, "d"), count(m, "m", 0)
        if self.shape[0] >= 2**31:  # The rows of a sparse sketch's entries are 32-bit integers.
            raise ValueError(f"d must be below 2**31, not {d}")
        self.key = draw_key(rng)


class ColumnSketch(KeyedSketch):
    """A sketch whose columns are independent, so that any block of rows can be sketched alone."""

    @abstractmethod
    def _transpose_block_times(self, start: int, block: Block, y: Array) -> Array:
        """Return the rows of Sᵀy that belong in this block."""

    @abstractmethod
    def _add_blocks(self, compiled: bool, sums: list[Array], start: int, *blocks: Block) -> None:
        """Add the sketch of each block to its sum."""

    @abstractmethod
    def _hints(self, width: int) -> Hints:
        """Return the hints for a pass over rows with this many entries."""

    def sketch_rows(self, *sources: Rows) -> list[Array]:
        layouts = [((self.shape[0], rows.shape[1]), double(rows.dtype)) for rows in sources]
        hints = self._hints(sources[0].entries // max(1, self.shape[1]))
        sources = tuple(rows.for_sums() for rows in sources)
        return accumulate(
            partial(self._add_blocks, sources[0].is_large), layouts, *sources, **hints
        )

    def transpose_times(self, y: Array) -> Array:
        y = in_c_order(y)
        out = zeros_on(y, (self.shape[1], y.shape[1]), y.dtype)

        def fill(start: int, block: Block) -> None:
            out[start : start + block.shape[0]] = self._transpose_block_times(start, block, y)

        hints = self._hints(y.shape[1])
        collect(fill, in_memory(out), row_bytes=hints["row_bytes"], row_flops=hints["row_flops"])
        return out
