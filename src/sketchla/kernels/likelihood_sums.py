"""Aᵀr to about twice the working precision, for a gradient whose terms cancel.

Products are split as Dekker (1971) does, and summed as Rump, Ogita and Oishi (2008) do.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.kernels.sparse.block import SparseBlock

# Keeps 26 bits of a float64, so that the product of two such numbers is exact.
_UPPER_BITS = np.int64(-1 << 27)
# Entries whose temporary arrays stay in the second-level cache.
_RUN_ENTRIES = 1 << 14


def add_pairs(first: Array, second: Array) -> Array:
    """Add arrays of which each holds rounded values, and then what rounding has left out."""
    rounded = first[0] + second[0]
    taken = rounded - first[0]
    lost = (first[0] - (rounded - taken)) + (second[0] - taken)
    return np.stack([rounded, lost + first[1] + second[1]])


def _halves(values: Array) -> tuple[Array, Array]:
    upper = (values.view(np.int64) & _UPPER_BITS).view(FLOAT64)
    return upper, values - upper


def _sum_products(
    a: Array, r: Array, by_column: Callable[[Array], Array], columns: Array | slice
) -> Array:
    """`by_column` sums an array like `a`, and `columns` picks a sum for each of its entries."""
    terms, (a_high, a_low), (r_high, r_low) = a * r, _halves(a), _halves(r)
    lost = (a_high * r_high - terms) + a_high * r_low + a_low * r_high + a_low * r_low
    parts = []
    for _ in range(2):
        # Terms that are rounded to the last bit of a bound on their sum add up exactly.
        bound = (2 / reciprocal_power_of_two(by_column(np.abs(terms))))[columns]
        leading = (terms + bound) - bound
        terms -= leading
        parts.append(by_column(leading))
    rest = by_column(terms + lost)
    return add_pairs(np.stack([parts[0], 0 * rest]), np.stack([parts[1], rest]))


def _of_run(a: Block, residuals: Array) -> Array:
    if isinstance(a, SparseBlock):
        entries, columns = a.data.data.astype(FLOAT64), a.data.indices
        by_column = partial(np.bincount, columns, minlength=a.shape[1])
        each = [np.repeat(r, np.diff(a.data.indptr)) for r in residuals.T]
        return np.stack([_sum_products(entries, r, by_column, columns) for r in each], axis=-1)
    entries, by_row = a.dense(FLOAT64), partial(np.sum, axis=0)
    parts = [_sum_products(entries, r[:, None], by_row, slice(None)) for r in residuals.T]
    return np.stack(parts, axis=-1)


def doubled_adjoint_times(a: Block, residuals: Array) -> Array:
    """Return Aᵀ·residuals for a real block, in the form that `add_pairs` takes."""
    (m, n), entries = a.shape, int(a.column_counts().sum())
    # Each run also sweeps over its sums, so it must hold several entries for each.
    rows = max(_RUN_ENTRIES, 16 * n) * m // max(entries, 1) + 1
    return reduce(add_pairs, (_of_run(run, residuals[span]) for span, run in a.runs(rows)))
