"""Accelerated randomly pivoted Cholesky (Epperly, Tropp and Webber, arXiv:2410.03969).

Each pivot is drawn in proportion to the diagonal of A − F·Fᴴ. A block of pivots is proposed at
once, and rejection sampling thins it to just that distribution, so that the columns can be
eliminated by matrix products.
"""

import math

import numpy as np

from sketchla._checks import overflow
from sketchla._types import Array
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.operators import RowsOperator
from sketchla.psd.growing import Approximation
from sketchla.rows import entries
from sketchla.rows.spans import even_spans, on_threads

#: Pivots proposed at once: at least, and at most. Between these it is half of the rank so far.
_LEAST_PROPOSALS, _MOST_PROPOSALS = 120, 256
#: Columns of A that one task eliminates. Its tile then stays in the second cache.
_SPAN = 1024
#: A diagonal entry that has fallen to this many roundings of its first value is not a pivot.
_ROUNDINGS = 32
_EVERY = slice(None)


def negligible_share(rounding: float) -> float:
    """Return the share of A's size up to which a negative value may be amplified rounding."""
    return math.cbrt(rounding)


class PivotedCholesky(Approximation):
    """The approximation that matches A on the rows and columns of its pivots."""

    diagonal: Array

    def __init__(self, matrix: RowsOperator, rng: np.random.Generator) -> None:
        super().__init__(matrix, rng)
        self.rows, self.pivots = matrix.rows, np.zeros(0, np.intp)
        self.diagonal = entries.diagonal(self.rows).real
        self._rounding, self._left = entries.entry_rounding(self.rows), self.diagonal.copy()
        self.trace = self.trace_left = float(np.abs(self.diagonal).sum())
        if not math.isfinite(self.trace):
            raise overflow(f"the trace of {matrix.name}")
        self.is_indefinite = self._is_negative(self._left)

    def _is_negative(self, left: Array) -> bool:
        return not left.min() >= -negligible_share(self._rounding) * self.diagonal.max()

    def _floors(self) -> Array:
        """Return the level of the noise in each entry of the diagonal that is left."""
        # Entries below zero show how much noise there is, if the matrix has more than rounding.
        shares = self._left / np.where(self.diagonal > 0, self.diagonal, np.inf)
        return max(_ROUNDINGS * self._rounding, -4 * float(shares.min())) * np.abs(self.diagonal)

    def _add_block(self, most: int, trace_left: float) -> None:
        floors = self._floors()
        weights = np.where(self._left > floors, self._left, 0)
        if not weights.any():
            self.is_exhausted = True
            return
        size = min(max(_LEAST_PROPOSALS, self.rank // 2), _MOST_PROPOSALS, 2 * most + 8)
        totals = np.cumsum(weights / weights.max())
        proposed = np.searchsorted(totals, (1 - self.rng.random(size)) * totals[-1])
        band, known = entries.band(self.rows, proposed), self._held[: self.rank, proposed]
        core = band(_EVERY, proposed)
        blas.add_product(core, -known.T, known.conj())
        # The first proposal is always accepted, since nothing has been taken from its entry.
        bars = self.rng.random(size) * weights[proposed]
        bars[0] = 0
        accepted, lower = _thin(core, np.maximum(bars, floors[proposed]), proposed, most)
        if accepted.size:
            self._eliminate(band, accepted, proposed[accepted], lower, trace_left)
        else:  # these entries were rounding after all
            self._left[proposed] = np.minimum(core.diagonal().real, floors[proposed])

    def _eliminate(
        self, band: entries.Band, accepted: Array, pivots: Array, lower: Array, trace_left: float
    ) -> None:
        new = self._room(len(pivots))
        old = self._held[: self.rank]
        weights, lower = -old[:, pivots].T.conj(), lower.conj()

        def work(span: slice) -> tuple[Array, Array]:
            tile = band(accepted, span)
            tile = np.conjugate(tile, out=tile) if tile.dtype.kind == "c" else tile
            blas.add_product(tile, weights, old[:, span])
            blas.divide_by_lower(tile, lower)
            new[:, span] = tile
            return squared_norms(tile), squared_norms(tile.T)

        by_row, by_column = zip(
            *on_threads(work, even_spans(0, self.n, _SPAN), self.rows.name), strict=True
        )
        taken, squares = np.concatenate(by_row), np.sum(by_column, axis=0)
        count = 1 + np.count_nonzero(self.trace_left - np.cumsum(squares[:-1]) > trace_left)
        left = self._left - (taken if count == len(pivots) else squared_norms(new[:count]))
        if self._is_negative(left):
            self.is_indefinite = True
            return
        # Elimination leaves rounding where the factor has zeros.
        new[:, self.pivots], new[:, pivots] = 0, lower.conj().T
        left[pivots[:count]] = 0
        self._left, self.trace_left = left, float(np.abs(left).sum())
        self.pivots = np.append(self.pivots, pivots[:count])
        self._keep(squares[:count])


def _thin(core: Array, bars: Array, proposed: Array, most: int) -> tuple[Array, Array]:
    """Accept in turn each proposal whose entry is still above its bar.

    Returns their positions, and the lower Cholesky factor of their part of the core.
    """
    left, rows, accepted = core.diagonal().real.copy(), np.empty_like(core), list[int]()
    for place in range(len(core)):
        if left[place] > bars[place]:
            earlier = rows[: len(accepted)]
            row = (core[place] - earlier[:, place].conj() @ earlier) / math.sqrt(left[place])
            row[place] = math.sqrt(left[place])
            rows[len(accepted)] = row
            left -= (row * row.conj()).real
            left[proposed == proposed[place]] = 0
            accepted.append(place)
            if len(accepted) == most:
                break
    return np.array(accepted, np.intp), np.triu(rows[: len(accepted), accepted]).conj().T
