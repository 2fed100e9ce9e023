"""One source on top of another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import Array, double
from sketchla.kernels.block import Block
from sketchla.rows.source import Rows


class StackedRows(Rows):
    """[top; bottom] in double precision, and sparse if the top is. Neither is copied.

    The bottom is a matrix in memory, of the top's type or real.
    """

    def __init__(self, top: Rows, bottom: Any) -> None:
        self._top, self.name, self.dtype = top, top.name, double(top.dtype)
        self._bottom = sparse.csr_array(bottom) if top.is_sparse else bottom
        self.shape = top.shape[0] + bottom.shape[0], top.shape[1]
        self.is_sparse, self.slow_to_read = top.is_sparse, top.slow_to_read
        self.is_zero_copy = top.is_zero_copy and top.dtype == self.dtype
        self.labels = top.labels if top.leaves()[0] is top else self.labels

    @property
    def entries(self) -> int:
        return self._top.entries + int(self._bottom.nnz) if self.is_sparse else super().entries

    def cuts(self) -> Sequence[int]:
        return [self._top.shape[0], *(cut for leaf in self._top.leaves() for cut in leaf.cuts())]

    def _joined(self, top: Block | None, bottom: Any) -> Block:
        parts = [top.data if self.is_sparse else top.dense(self.dtype)] if top else []
        if bottom.shape[0] or not parts:
            is_filled = sparse.issparse(bottom) and not self.is_sparse
            parts.append(bottom.toarray() if is_filled else bottom)
        if len(parts) == 1:
            return self.block_of(parts[0])
        return self.block_of(sparse.vstack(parts, "csr") if self.is_sparse else np.vstack(parts))

    def read(self, start: int, stop: int) -> Block:
        m = self._top.shape[0]
        top = self._top.read(start, min(stop, m)) if start < m else None
        return self._joined(top, self._bottom[max(start - m, 0) : max(stop - m, 0)])

    def take(self, rows: Array) -> Block:
        m = self._top.shape[0]
        is_below = rows >= m
        top = None if is_below.all() else self._top.take(rows[~is_below])
        joined = self._joined(top, self._bottom[rows[is_below] - m])
        return joined.take(np.argsort(np.argsort(is_below, kind="stable")))


def scaled_entries(rows: Rows, factor: float) -> Any:
    """Return all of a source times a number: a CSR array if it is sparse, and else a dense one."""
    whole, dtype = rows.read(0, rows.shape[0]), double(rows.dtype)
    return factor * (whole.data.astype(dtype) if rows.is_sparse else whole.dense(dtype))


def with_zeros(matrix: Any, rows: int, columns: int) -> Any:
    """Return a CSR or dense array with this many rows and columns of zeros added."""
    if not (rows or sparse.issparse(matrix)):
        return np.pad(matrix, [(0, 0), (0, columns)])
    padded = sparse.csr_array(matrix, copy=True)
    padded.resize(matrix.shape[0] + rows, matrix.shape[1] + columns)
    return padded
