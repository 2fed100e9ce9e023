"""The dense Gaussian sketch."""

from typing import Any

from sketchla._types import Array
from sketchla.kernels.block import Block, shared_home
from sketchla.kernels.dense.block import as_block
from sketchla.kernels.hashing import gaussian_entries
from sketchla.sketches.keyed import ColumnSketch
from sketchla.sketches.plan import Hints, gaussian_hints


class Gaussian(ColumnSketch):
    """The sketch with independent normal entries of variance 1/d.

    It needs the fewest rows, but costs O(d · entries of A): use it on small input, or after a
    sparse sketch.

    Parameters
    ----------
    d, m : int
        The shape: it maps m rows to d.
    rng : int, Generator or None
        The seed. The entries depend on it alone.

    References
    ----------
    Martinsson and Tropp, arXiv:2002.01387, on Gaussian embeddings.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> x = np.ones(400) / 20
    >>> bool(abs(np.linalg.norm(sla.Gaussian(500, 400, rng=0) @ x) - 1) < 0.15)
    True
    """

    def _columns(self, start: int, count: int, home: Any = None) -> Array:
        entries = gaussian_entries(self.key, start, start + count, self.shape[0], home)
        entries *= self.shape[0] ** -0.5
        return entries

    def _entries(self) -> Array:
        return self._columns(0, self.shape[1])

    def _transpose_block_times(self, start: int, block: Block, y: Array) -> Array:
        expanded: Array = self._columns(start, block.shape[0], block.home).T @ y
        return expanded

    def _add_blocks(self, compiled: bool, sums: list[Array], start: int, *blocks: Block) -> None:
        entries = as_block(self._columns(start, blocks[0].shape[0], shared_home(blocks)).T)
        for out, block in zip(sums, blocks, strict=True):
            block.add_cross(out.T, entries)

    def _hints(self, width: int) -> Hints:
        return gaussian_hints(self.shape[0], width)
