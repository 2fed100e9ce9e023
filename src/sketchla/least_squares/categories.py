"""Categories that a model absorbs: their indicators, their singletons and their parameters."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from sketchla._cached import cached
from sketchla._types import Array
from sketchla.rows import Rows
from sketchla.rows.patterns import canonical_rows


def is_nested(inner: Array, outer: Array) -> bool:
    """Tell whether the rows that share a code of `inner` always share one of `outer`."""
    seen = np.empty(int(inner.max(initial=0)) + 1, outer.dtype)
    seen[inner] = outer
    return bool(np.array_equal(seen.take(inner), outer))


class Categories:
    """One or more vectors of level codes, which count from zero.

    Their effects stand in one array, with a row for each level of one category after another.
    """

    def __init__(self, codes: Sequence[Array]) -> None:
        self.codes = [np.asarray(own) for own in codes]
        self.rows = len(self.codes[0])
        if any(own.shape != (self.rows,) or own.min(initial=0) < 0 for own in self.codes):
            raise ValueError("each absorbed category needs a code, zero or more, for every row")
        #: Where each category's levels start, and last how many there are.
        self.starts = np.cumsum([0, *(int(own.max(initial=0)) + 1 for own in self.codes)])

    def split(self, effects: Array) -> list[Array]:
        """Return a view of each category's part."""
        return np.split(effects, self.starts[1:-1])

    @cached
    def _columns(self) -> Array:
        size = max(self.starts[-1], self.rows * len(self.codes))
        columns = np.empty((self.rows, len(self.codes)), np.int32 if size < 2**31 else np.int64)
        for k, own in enumerate(self.codes):
            np.add(own, columns.dtype.type(self.starts[k]), out=columns[:, k], casting="unsafe")
        return columns

    def indicators(self, values: Array | None = None) -> Rows:
        """Return the matrix with a column for each level, and each row's value in place of 1."""
        columns, count = self._columns.ravel(), len(self.codes)
        data = np.ones(columns.size) if values is None else np.repeat(values, count)
        starts = np.arange(0, columns.size + 1, count, dtype=columns.dtype)
        matrix = sparse.csr_array((data, columns, starts), shape=(self.rows, self.starts[-1]))
        return canonical_rows(matrix, "absorb")

    def times(self, effects: Array) -> Array:
        """Return the sum of each row's effects."""
        parts = zip(self.split(effects), self.codes, strict=True)
        return np.asarray(sum(part.take(own, axis=0) for part, own in parts))

    def sums(self, values: Array | None = None) -> Array:
        """Add up a value of each row, by default 1, for each level."""
        if values is None:
            return self._counts
        return np.concatenate([np.bincount(own, values, 1) for own in self.codes])

    @cached
    def _counts(self) -> Array:
        return np.concatenate([np.bincount(own, minlength=1) for own in self.codes])

    def singletons(self, used: Array | None = None) -> Array:
        """Mark the used rows that are alone in a level, or become so once others have gone."""
        dropped, counts = np.zeros(self.rows, bool), self.sums(used).astype(np.int64)
        lone = np.flatnonzero(counts == 1)
        if not lone.size:
            return dropped
        # Where a level has one row left, the sum of its row numbers names that row.
        numbers, totals = np.arange(self.rows) * (1 if used is None else used), counts * 0
        for part, own in zip(self.split(totals), self.codes, strict=True):
            np.add.at(part, own, numbers)
        while lone.size:
            rows = np.unique(totals[lone])
            dropped[rows], levels = True, self._columns[rows].ravel()
            np.subtract.at(counts, levels, 1)
            np.subtract.at(totals, levels, np.repeat(rows, len(self.codes)))
            lone = levels[counts[levels] == 1]
        return dropped

    def parameters(self, used: Array | None = None, clusters: Sequence[Array] = ()) -> int:
        """Count the absorbed parameters for degrees of freedom, as fixest and pyfixest do.

        That is one, and for each category that is not nested in clusters, its levels less one.
        """
        count, rows = 1, slice(None) if used is None else used
        for own, counts in zip(self.codes, self.split(self.sums(used)), strict=True):
            if not any(is_nested(own[rows], cluster[rows]) for cluster in clusters):
                count += int(np.count_nonzero(counts)) - 1
        return count
