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
from sketchla.sketches.plan import Hints, projects_row_by_row, sparse_hints

#: Enough that a sparse sketch embeds about as well as a Gaussian one; see docs/sketches.md.
DEFAULT_NNZ = 8


class SparseSketch(ColumnSketch):
    """A sketch with `nnz` entries of ±1/√nnz in each column."""

    #: True if a column has one entry in each of `nnz` bands of rows, rather than anywhere.
    _banded: bool

    def __init__(self, d: int, m: int, nnz: int | None = None, *, rng: Seed = None) -> None:
        self.nnz = min(DEFAULT_NNZ, count(d, "d")) if nnz is None else count(nnz, "nnz")
        if self.nnz > count(d, "d"):
            raise ValueError(f"nnz = {nnz} entries do not fit in a column of d = {d}; lower nnz")
        super().__init__(d, m, rng=rng)

    def _draw(
        self, start: int, count: int, compiled: bool, home: Any = None
    ) -> tuple[Array, Array]:
        """Return the rows and the values of the entries in `count` columns."""
        d, stop = self.shape[0], start + count
        return sparse_entries(
            self.key, start, stop, d, self.nnz, banded=self._banded, compiled=compiled, home=home
        )

    @property
    def _is_large(self) -> bool:
        return self.shape[1] * self.nnz >= source.COMPILE_FROM

    def _matrix(self) -> Any:
        return sketch_matrix(*self._draw(0, self.shape[1], self._is_large), self.shape[0])

    def _transpose_block_times(self, start: int, block: Block, y: Array) -> Array:
        return spread_rows(y, *self._draw(start, block.shape[0], self._is_large, block.home))

    def _entries(self) -> Array:
        entries: Array = self._matrix().toarray()
        return entries

    def _add_blocks(self, compiled: bool, sums: list[Array], start: int, *blocks: Block) -> None:
        targets, values = self._draw(start, blocks[0].shape[0], compiled, shared_home(blocks))
        for out, block in zip(sums, blocks, strict=True):
            block.add_sketch(out, targets, values)

    def _project_rows(self, rows: Rows) -> Any:
        d, n = self.shape
        if rows.shape[1] != n or not projects_row_by_row(rows):
            return super()._project_rows(rows)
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

    def _hints(self, width: int) -> Hints:
        return sparse_hints(self.shape[0], self.nnz, width)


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

    References
    ----------
    Nelson and Nguyễn, arXiv:1211.1002. It is also known as the sparse sign embedding.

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

    References
    ----------
    Kane and Nelson, arXiv:1012.1577; Camaño, Epperly, Meyer and Tropp, arXiv:2508.21189.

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

    References
    ----------
    Clarkson and Woodruff, arXiv:1207.6365.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> (sla.CountSketch(50, 10_000, rng=0) @ np.ones((10_000, 2))).shape
    (50, 2)
    """

    _banded = True

    def __init__(self, d: int, m: int, *, rng: Seed = None) -> None:
        super().__init__(d, m, 1, rng=rng)
