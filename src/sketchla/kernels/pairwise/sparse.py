"""The sums of a `Formula` for sparse points, at the cost of the features that pairs share."""

from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import Array
from sketchla.kernels.pairwise.formula import ABSOLUTE, DOT, SQUARED, terms

#: A distance below this share of the two points' own sums has lost four bits, and is redone.
_CANCELLED = 1 / 16
#: Stored entries in a temporary matrix.
_RUN_ENTRIES = 1 << 20


def _row_sums(matrix: Any) -> Array:
    return np.asarray(matrix.sum(axis=1))


def _runs(sizes: Array) -> list[Array]:
    """Cut positions into runs whose sizes add up to about `_RUN_ENTRIES`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _RUN_ENTRIES)) + 1
    return np.split(np.arange(len(sizes)), cuts)


def _shared(term: int, x: Any, y: Any) -> Array:
    """Return what the features that both points have add to the points' own sums."""
    if term == SQUARED:
        return np.asarray((-2 * x @ y.T).toarray(order="C"))
    (m, n), entries, by_feature = (x.shape[0], y.shape[0]), x.tocoo(), y.T.tocsr()
    sums = np.zeros(m * n)
    for run in _runs(np.diff(by_feature.indptr)[entries.col]):
        partners = by_feature[entries.col[run]]
        own = np.repeat(run, np.diff(partners.indptr))
        left, right = entries.data[own], partners.data
        places = entries.row[own].astype(np.intp) * n + partners.indices
        sums += np.bincount(places, terms(term, left, right) - abs(left) - abs(right), m * n)
    return sums.reshape(m, n)


def _paired(term: int, x: Any, y: Any) -> Array:
    """Return the distance of each row of x from the same row of y."""
    difference = abs(x - y)
    if term == ABSOLUTE:
        return _row_sums(difference)
    if term == SQUARED:
        return _row_sums(difference.multiply(difference))
    reciprocals = x + y
    reciprocals.data = 1 / np.maximum(reciprocals.data, np.finfo(float).tiny)
    return _row_sums(difference.multiply(reciprocals).multiply(difference))


def sparse_sums(term: int, x: Any, y: Any) -> Array:
    """Return the sum for each pair of a row of x and a row of y."""
    x, y = sparse.csr_array(x), sparse.csr_array(y)
    if term == DOT:
        return np.asarray((x @ y.T).toarray(order="C"))
    own_x, own_y = (_row_sums(z.multiply(z) if term == SQUARED else abs(z)) for z in (x, y))
    own, sums = own_x[:, None] + own_y, _shared(term, x, y)
    sums += own
    own *= _CANCELLED
    # Sums that overflowed are redone too.
    rows, columns = np.nonzero(~(sums >= own) | np.isinf(own))
    for run in _runs(np.diff(x.indptr)[rows] + np.diff(y.indptr)[columns]):
        sums[rows[run], columns[run]] = _paired(term, x[rows[run]], y[columns[run]])
    return sums
