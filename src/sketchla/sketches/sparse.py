"""Sketches with a few entries in each column."""

import math
from typing import Any

import numpy as np

from sketchla._checks import count, require_memory
from sketchla._types import Array, Seed, double
from sketchla.kernels.block import Block, shared_home
from sketchla.kernels.dense.block import sketch_matrix, spread_rows
from sketchla.kernels.hashing import sparse_entries
from sketchla.rows import Job, Rows, collect, source
from sketchla.rows.summaries import why_not_finite
from sketchla.sketches.keyed import ColumnSketch


class SparseSketch(ColumnSketch):
    """A sketch with `nnz` entries of ±1/√nnz in each column."""

    _banded: bool

    def __init__(self, d: int, m: int, nnz: int | None = None, *, rng: Seed = None) -> None:
        self.nnz = min(8, count(d, "d")) if nnz is None else count(nnz, "nnz")
        if self.nnz > count(d, "d"):
            raise ValueError(f"nnz = {nnz} entries do not fit in a column of d = {d}; lower nnz")
        super().__init__(d, m, rng=rng)

    def _draw(self, start: int, count: int, large: bool, home: Any = None) -> tuple[Array, Array]:
        d, stop = self.shape[0], start + count
        return sparse_entries(
            self.key, start, stop, d, self.nnz, banded=self._banded, compiled=large, home=home
        )

    @property
    def _is_large(self) -> bool:
        return self.shape[1] * self.nnz >= source.COMPILE_FROM

    def _matrix(self) -> Any:
        return sketch_matrix(*self._draw(0, self.shape[1], self._is_large), self.shape[0])

    def _expanded(self, start: int, block: Block, y: Array) -> Array:
        return spread_rows(y, *self._draw(start, block.shape[0], self._is_large, block.home))

    def _entries(self) -> Array:
        entries: Array = self._matrix().toarray()
        return entries

    def _add_blocks(self, large: bool, sums: list[Array], start: int, *blocks: Block) -> None:
        targets, values = self._draw(start, blocks[0].shape[0], large, shared_home(blocks))
        for out, block in zip(sums, blocks, strict=True):
            block.add_sketch(out, targets, values)

    def _project(self, rows: Rows) -> Any:
        d, n = self.shape
        by_rows = rows.is_sparse and rows.is_large and rows.shape[1] == n and not rows.slow_to_read
        if not (by_rows and n <= rows.entries and not rows.is_vector):
            return super()._project(rows)
        # Each row of the result then stays in cache, and the input is not transposed.
        matrix, shape = self._matrix().T, (rows.shape[0], d)
        require_memory(math.prod(shape) * rows.dtype.itemsize, f"A @ {self!r}.T", "lower d")
        out = np.empty(shape, rows.dtype)

        def fill(start: int, block: Block) -> bool:
            part = np.zeros((block.shape[0], d), double(rows.dtype))
            block.add_sparse_product(part, matrix)
            out[start : start + len(part)] = part
            return bool(np.isfinite(out[start : start + len(part)]).all())

        with Job(False, "sketch"):
            if not all(collect(fill, rows.for_sums(), row_bytes=32 * d)):
                raise why_not_finite(f"the sketch of {rows.name}", rows)
        return out

    def _cost_hints(self, width: int) -> dict[str, Any]:
        # Long blocks let a large result be updated one cached panel at a time.
        return {
            "row_bytes": 12 * self.nnz,
            "row_flops": 48 * self.nnz * width,
            "least_rows": 16 * self.shape[0] // self.nnz if width >= 128 else 1,
        }


class OSNAP(SparseSketch):
    """A sparse sketch whose columns each have `nnz` distinct, uniformly chosen rows.

    Applying it costs O(nnz · entries of A). It is the default choice of `embedding`.

    Parameters
    ----------
    d, m : int
        The shape: it maps m rows to d.
    nnz : int, optional
        Entries in each column, each ±1/√nnz. The default is 8, or d if that is less.
    rng : int, Generator or None
        The seed. The entries depend on it alone.

    Examples
    --------
    >>> import sketchla as sla
    >>> S = sla.OSNAP(100, 5, nnz=4, rng=0)
    >>> (S.toarray() != 0).sum(axis=0)
    array([4, 4, 4, 4, 4])
    """

    _banded = False


class SparseStack(SparseSketch):
    """A sparse sketch with one entry in each of `nnz` bands of rows.

    It embeds as well as `OSNAP` and is slightly cheaper to draw.

    Parameters
    ----------
    d, m : int
        The shape: it maps m rows to d.
    nnz : int, optional
        Entries in each column, each ±1/√nnz. The default is 8, or d if that is less.
    rng : int, Generator or None
        The seed. The entries depend on it alone.

    Examples
    --------
    >>> import sketchla as sla
    >>> S = sla.SparseStack(100, 5, nnz=2, rng=0)
    >>> (S.toarray()[:50] != 0).sum(axis=0)
    array([1, 1, 1, 1, 1])
    """

    _banded = True


class CountSketch(SparseSketch):
    """The sketch with a single ±1 in each column.

    It is the fastest to apply, but needs of the order of n² rows to embed n columns.

    Parameters
    ----------
    d, m : int
        The shape: it maps m rows to d.
    rng : int, Generator or None
        The seed. The entries depend on it alone.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> (sla.CountSketch(50, 10_000, rng=0) @ np.ones((10_000, 2))).shape
    (50, 2)
    """

    _banded = True

    def __init__(self, d: int, m: int, *, rng: Seed = None) -> None:
        super().__init__(d, m, 1, rng=rng)
