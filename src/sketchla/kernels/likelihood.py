"""The loss and the gradient of a logistic or Poisson model, from one read of a large block.

`generalized/families.py` has the same formulas in NumPy, and `generalized/objective.py` says what
the results mean.
"""

from typing import Any, NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.kernels.dense.compiled import CompiledDenseBlock
from sketchla.kernels.fused import aligned, frozen
from sketchla.kernels.sparse.compiled import CompiledSparseBlock

#: A row whose predictor stays beyond this has no curvature left, so its moves do not count.
SATURATED = 750.0
# A panel of rows stays in the first cache while the next arrives, and one of columns in the second.
_PANEL_BYTES = {False: 1 << 13, True: 1 << 19}
# The least and the most rows in each, as powers of two. Columns need long runs to stream.
_PANEL_EXPONENTS = {False: (3, 6), True: (7, 9)}


class Observed(NamedTuple):
    """What goes with each row of a block, in matrices of one row. Empty offsets are zeros."""

    logistic: bool
    y: Array
    weights: Array
    offsets: Array
    #: Multiplies every weight.
    unit: float
    #: 1, or 0 if the first few weights serve for all rows.
    weighted: int
    #: The coefficient of a column of ones that is not stored, and its change.
    constant: float = 0.0
    constant_change: float = 0.0


def observed(logistic: bool, y: Array, weights: Array, offsets: Array, unit: float) -> Observed:
    """Lay out vectors for the loops. Empty weights are ones."""
    vectors = y, weights if weights.size else np.ones(8), offsets
    y, filled, offsets = (frozen(vector[None], FLOAT64) for vector in vectors)
    return Observed(logistic, y, filled, offsets, float(unit), int(weights.size > 0))


def is_fused(a: Block) -> bool:
    """Tell whether `fused_likelihood` takes this block."""
    if isinstance(a, CompiledDenseBlock):
        return a.stored.size > 0 and a.adjustment.rows is None
    return isinstance(a, CompiledSparseBlock)


def fused_likelihood(a: Block, given: Observed, x: Array, change: Array) -> tuple[Any, ...]:
    """Return Aᵀr, the loss, the summed curvature, the largest move and the largest setback."""
    from sketchla.kernels import likelihood_loops as loops

    n, totals = a.shape[1], aligned(FLOAT64, 6, 8)
    if isinstance(a, CompiledDenseBlock):
        (shift, _, ones), n, by_columns = a.adjustment, a.stored.shape[1], a.by_columns
        if ones:
            given = given._replace(constant=float(x[n, 0]), constant_change=float(change[n, 0]))
        exponent = np.log2(_PANEL_BYTES[by_columns] / (n * a.stored.itemsize))
        images = aligned(FLOAT64, 3, 2 ** int(np.clip(exponent, *_PANEL_EXPONENTS[by_columns])))
        vectors, sums = aligned(FLOAT64, 2, 3, n // 8 * 8 + 8)
        vectors[:, :n] = x[:n, 0], change[:n, 0], np.zeros(n) if shift is None else shift
        loop, stored = (loops.by_columns, a.stored.T) if by_columns else (loops.by_rows, a.stored)
        loop(stored, given, vectors, images, sums, totals)
        product = np.append(sums[1, :n] + sums[2, :n], [totals[4:].sum()] * ones)
    else:
        table, arrays = aligned(FLOAT64, n, 4), (a.data.indptr, a.data.indices, a.data.data)
        table[:, :1], table[:, 1:2] = x, change
        loops.sparse_likelihood(arrays, given, table, aligned(FLOAT64, 3, 8), totals)
        product = table[:, 2] + table[:, 3]
    return product[:, None], *totals[:2].sum(axis=1), *totals[2:4].max(axis=1)
