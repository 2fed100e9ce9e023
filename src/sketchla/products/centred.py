"""The terms of a Gram matrix about the column means, which are never subtracted all at once."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sketchla._types import Array, DType, double
from sketchla.kernels.block import Block
from sketchla.operators import RowsOperator
from sketchla.operators.plan import early_shift
from sketchla.products.terms import Sizes, Terms
from sketchla.rows import View, per_row

# Below this share of ‖x‖² + ‖mean‖², the expanded ‖x − mean‖² has lost half its digits.
_CANCELLED = 1e-8
# Entries that are made dense at a time.
_DENSE_ENTRIES = 1 << 18


def _centre(entries: Array, means: Array, scales: Array) -> Array:
    centred = entries - means
    centred *= scales
    return centred


def _centred_block(means: Array, scales: Array, block: Block) -> Block:
    return block.mapped(double(block.dtype), _centre, means, scales)


def _centred_norms(means: Array, scales: Array, early: Array | None, block: Block) -> Array:
    """Return the centred rows' norms from the stored entries, so that sparse rows cost little."""
    near = block.scaled(double(block.dtype), shift=early, columns=scales)
    rest = (means if early is None else means - early) * scales
    outer = np.asarray(near.row_squares()) + np.vdot(rest, rest).real
    squares = outer - 2 * near.times(rest.conj()[:, None]).dense(near.dtype)[:, 0].real
    norms: Array = np.sqrt(squares)
    doubtful = np.flatnonzero(~(squares > _CANCELLED * outer + np.finfo(float).tiny ** 0.5))
    for span, run in block.take(doubtful).runs(1 + _DENSE_ENTRIES // (1 + len(means))):
        norms[doubtful[span]] = np.asarray(_centred_block(means, scales, run).row_norms())
    return norms


class CentredTerms(Terms):
    """The terms of a centred operator. Its rows are dense only a block or a sample at a time."""

    def __init__(self, centred: RowsOperator) -> None:
        rows, m = centred.rows, centred.shape[1]
        self._centred = centred
        scales = np.ones(m) if centred.scales is None else centred.scales
        self._adjustment = np.asarray(centred.shift), scales
        build = partial(_centred_block, *self._adjustment)
        super().__init__(View(build, [rows], m, double(rows.dtype), dense=True))
        self.stored, self.dtype = (rows,), rows.dtype

    def scan(self, *, rough: bool = False) -> Sizes:
        centred = self._centred
        early = early_shift(centred.rows, centred.shift, centred.column_squares)
        norms = per_row(partial(_centred_norms, *self._adjustment, early), centred.rows)
        return self.sizes_from([norms])

    def column_norms(self) -> list[Array]:
        return [np.sqrt(self._centred.column_squares())]

    def scaled(self, factors: Sequence[Array]) -> Terms:
        return CentredTerms(self._centred.scaled(factors[0]))

    def operator(self) -> RowsOperator:
        return self._centred

    def add_up(self, dtype: DType) -> Array:
        return self._centred.gram(dtype)
