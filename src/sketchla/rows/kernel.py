"""A kernel matrix as a source: each tile is computed when it is needed."""

import functools
import operator
import threading
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._checks import require_memory
from sketchla._types import Array, DType, double, real
from sketchla.kernels.block import Block
from sketchla.kernels.pairwise.formula import DOT, Formula
from sketchla.kernels.pairwise.tiles import (
    MOST_FUSED_VECTORS,
    CompiledPairwise,
    NamedPairwise,
    Pairwise,
)
from sketchla.rows import fold, threads
from sketchla.rows.job import current_job
from sketchla.rows.points import UserPairwise
from sketchla.rows.source import Rows
from sketchla.rows.spans import on_threads, spans_of
from sketchla.rows.thread_pool import run_tasks

#: The side of a tile. One that is stored should stay in cache; one that is not, or whose points
#: are sparse, should be long enough to hide Python's share of the work.
STORED_SIDE, LONG_SIDE = 512, 1024
#: A function gives the diagonal in tiles of this side, whose other entries are wasted.
_DIAGONAL_SIDE = 32
#: Threads share out whole bands of a product if each gets this many.
_LEAST_BANDS = 4
#: With more vectors the multiplications outweigh the entries that symmetry would spare.
_MOST_MIRRORED_VECTORS = 128


class KernelRows(Rows):
    """The entries k(xᵢ, yⱼ) for a `Formula` or a user's function. Without y, y is x."""

    def __init__(
        self, x: Any, y: Any, rule: Formula | UserPairwise, dtype: DType, name: str
    ) -> None:
        self.x, self.y, self.rule = x, x if y is None else y, rule
        self.name, self.shape, self.dtype = name, (x.shape[0], self.y.shape[0]), dtype
        self.formula = rule if isinstance(rule, Formula) else None
        #: What is known without looking. A user's function is not trusted to be symmetric.
        self.is_symmetric = y is None and self.formula is not None
        self.is_semidefinite = y is None and bool(self.formula and self.formula.is_semidefinite)
        self.has_sparse_points = sparse.issparse(self.x) or sparse.issparse(self.y)
        #: Whether the compiled loop computes whole entries.
        self.is_compiled = False
        self.pairwise: Pairwise
        if not isinstance(rule, Formula):
            self.pairwise = rule
        elif self.is_large and not self.has_sparse_points:
            self.pairwise, self.is_compiled = CompiledPairwise(rule), rule.is_elementary
        else:
            self.pairwise = NamedPairwise(rule)

    def tile(self, rows: Array | slice, columns: Array | slice) -> Array:
        """Return chosen entries in double precision, as a new array in C order."""
        x, y = self.x[rows], self.y[columns]
        if not x.shape[0] * y.shape[0]:
            return np.zeros((x.shape[0], y.shape[0]), double(self.dtype))
        return self._finite(self.pairwise.tile(x, y))

    def _finite(self, values: Array) -> Array:
        if self.formula and not self.formula.is_bounded and not np.isfinite(values).all():
            raise ValueError(
                f"{self.name} has entries that overflow, or fractional powers of negative numbers; "
                "rescale the points or change the kernel's parameters"
            )
        return values

    def _band(self, rows: Array | slice) -> Block:
        m, n = self.x[rows].shape[0], self.shape[1]
        require_memory(m * n * self.dtype.itemsize, f"{m:,} rows of {self.name}", "use fewer")
        out = np.empty((m, n), self.dtype)
        for span in spans_of(n, max(STORED_SIDE, STORED_SIDE**2 // max(m, STORED_SIDE // 16))):
            out[:, span] = self.tile(rows, span)
        return self.block_of(out)

    def read(self, start: int, stop: int) -> Block:
        return self._band(slice(start, stop))

    def take(self, rows: Array) -> Block:
        return self._band(rows)

    def dense(self, dtype: DType) -> Array:
        size = self.entries * dtype.itemsize
        require_memory(size, f"storing {self.name}", "multiply by it, or pass it on as it is")
        out = np.empty(self.shape, dtype)

        def fill(rows: slice) -> None:
            for columns in spans_of(self.shape[1], STORED_SIDE, rows.start * self.is_symmetric):
                out[rows, columns] = tile = self.tile(rows, columns)
                if self.is_symmetric:
                    out[columns, rows] = tile.T

        on_threads(fill, spans_of(self.shape[0], STORED_SIDE), self.name)
        return out

    def transposed(self) -> "KernelRows":
        flipped = self._flipped()
        flipped.x, flipped.y = self.y, self.x
        if isinstance(rule := self.rule, UserPairwise):
            flipped.pairwise = flipped.rule = rule.transposed()
        return flipped

    def diagonal(self) -> Array:
        """Return the diagonal in double precision, without the other entries."""
        n = min(self.shape)
        if not (self.formula and self.is_symmetric and n):
            spans = spans_of(n, _DIAGONAL_SIDE)
            parts = on_threads(lambda span: self.tile(span, span).diagonal().copy(), spans)
            return np.concatenate([np.zeros(0, double(self.dtype)), *parts])
        sums = np.zeros(n)
        if self.formula.term == DOT:
            for span in spans_of(n, LONG_SIDE):
                points = self.x[span].astype(np.float64) * self.formula.unit
                sums[span] = (points * points).sum(axis=1)
        return self._finite(self.formula.finish(sums))

    def times(self, vectors: Array, dtype: DType) -> Array:
        """Return the product with columns in this type, having computed it in double precision."""
        is_split = dtype.kind == "c" and self.dtype.kind != "c"
        if is_split:
            vectors, dtype = np.ascontiguousarray(vectors, dtype).view(real(dtype)), real(dtype)
        given = np.ascontiguousarray(vectors.T, double(self.dtype))
        is_fused = self.is_compiled and len(given) <= MOST_FUSED_VECTORS
        side = LONG_SIDE if is_fused or self.has_sparse_points else STORED_SIDE
        product = np.empty((self.shape[0], len(given)), dtype)
        is_short = self.shape[0] < _LEAST_BANDS * side * threads.thread_count()
        if is_short or (self.is_symmetric and len(given) <= _MOST_MIRRORED_VECTORS):
            product[:] = self._times_by_tiles(given, side).T
        else:
            work = partial(self._multiply_band, product, given, side)
            on_threads(work, spans_of(len(product), side), self.name)
        if self.formula and not self.formula.is_bounded and not np.isfinite(product).all():
            for rows in spans_of(self.shape[0], _DIAGONAL_SIDE):
                self._band(rows)  # raises if the entries are at fault
        return product.view(np.promote_types(dtype, "F")) if is_split else product

    def _multiply_band(self, product: Array, given: Array, side: int, rows: slice) -> None:
        sums, x = np.zeros((len(given), rows.stop - rows.start), given.dtype), self.x[rows]
        for columns in spans_of(self.shape[1], side):
            sums += self.pairwise.products(x, self.y[columns], given[:, columns], None)[0]
        product[rows] = sums.T

    def _times_by_tiles(self, given: Array, side: int) -> Array:
        """Give each thread a sum of its own, so that a symmetric tile can serve two bands."""
        (m, n), job = self.shape, current_job()
        bands = spans_of(m, side)
        affordable = max(2, fold.BUFFER_BYTES // max(1, len(given) * m * given.itemsize))
        workers = max(1, min(threads.thread_count(), affordable, len(bands) * -(-n // side)))

        def work(index: int, cancelled: threading.Event) -> Array:
            sums = np.zeros((len(given), m), given.dtype)
            for place, rows in enumerate(bands):
                # The tiles of each sum are fixed, so a repeated product rounds the same way.
                tiles = spans_of(n, side, rows.start * self.is_symmetric)
                for columns in tiles[(index + place * (place + 1) // 2) % workers :: workers]:
                    if cancelled.is_set():
                        return sums
                    self._add_products(sums, given, rows, columns)
                if job and index == 0:
                    job.advance(rows.stop - rows.start)
            return sums

        if job:
            job.begin_pass({self.name}, m)
        return functools.reduce(operator.iadd, run_tasks(work, workers, workers))

    @np.errstate(all="ignore")
    def _add_products(self, sums: Array, given: Array, rows: slice, columns: slice) -> None:
        mirrored = given[:, rows] if self.is_symmetric and rows != columns else None
        x, y = self.x[rows], self.y[columns]
        own, across = self.pairwise.products(x, y, given[:, columns], mirrored)
        sums[:, rows] += own
        if across is not None:
            sums[:, columns] += across
