"""The choice of columns on a small dense matrix, such as a sketch, and that of rows in a pass."""

import math
from functools import partial

import numpy as np
from scipy import linalg

from sketchla._types import EPS, Array
from sketchla.columns.householder import householder
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.rows import Rows, collect

#: Squared norms that are updated by subtraction are measured again once they have fallen by this.
_STALE = 1e-8
#: A residual below this share of its column is rounding.
_ROUNDING = 4 * EPS
#: Two choices differ by a few times what the last pivot gained. Exchanges are tried if that was
#: this share of the squared error, and one is made if it gains the second share.
_WORTH_EXCHANGES, _LEAST_GAIN = 1e-2, 2e-3
#: A column may come in only with this share of the largest squared residual, so that the
#: coefficients stay small.
_THRESHOLD = 0.1
#: Later sweeps over the chosen columns gain next to nothing.
_SWEEPS = 3


class Pivots:
    """Chosen columns of a matrix, and the residual that they leave of it."""

    def __init__(self, a: Array) -> None:
        self.a, self.residual, self.chosen = a, a.copy(), list[int]()
        #: The squared norm of each column of the residual.
        self.squares = squared_norms(a)
        self._noise, self._floor = _ROUNDING**2 * self.squares, EPS**2 * self.squares.sum()
        self._last_gain = 0.0

    @property
    def is_exhausted(self) -> bool:
        """Whether only rounding is left."""
        return len(self.chosen) == min(self.a.shape) or bool(self.squares.sum() <= self._floor)

    def _add_to_residual(self, left: Array, right: Array) -> None:
        blas.add_product(self.residual, left, right)
        self.residual[:, self.chosen] = 0
        self.squares = squared_norms(self.residual)
        self.squares[self.squares <= self._noise] = 0

    def extend(self, most: int, enough: float) -> None:
        """Pivot on the longest residual until there are `most` columns, or `enough` is left.

        This is pivoted Gram–Schmidt. Its updates wait, so that a step reads the matrix only once.
        """

        def goes_on() -> bool:
            if len(self.chosen) == most or self.is_exhausted:
                return False
            return not self.chosen or self.squares.sum() > enough

        while goes_on():
            e, room = self.residual, most - len(self.chosen)
            basis, weights = (np.empty((room, size), e.dtype) for size in e.shape)
            stale, j = _STALE * self.squares.max(), 0
            while goes_on() and self.squares.max() > stale:
                self.chosen.append(pivot := int(self.squares.argmax()))
                q = e[:, pivot] - weights[:j, pivot] @ basis[:j]
                q -= (basis[:j] @ q.conj()).conj() @ basis[:j]
                basis[j] = q / np.linalg.norm(q)
                weights[j] = basis[j].conj() @ e
                gains = np.abs(weights[j]) ** 2
                self.squares, self._last_gain = np.maximum(self.squares - gains, 0), gains.sum()
                self.squares[pivot] = 0
                j += 1
            self._add_to_residual(-basis[:j].T, weights[:j])

    def _times_gram(self, row: Array) -> Array:
        """Return row·EᴴE for the residual E."""
        product: Array = (self.residual @ row.conj()).conj() @ self.residual
        return product

    def exchange(self) -> None:
        """Exchange chosen columns for others while that lowers the Frobenius error.

        Pivoting looks only at lengths. Where singular values fall fast, its error is therefore
        tens of percent above the best, and by an amount that any sketch changes at random.
        """
        if self.is_exhausted or self._last_gain < _WORTH_EXCHANGES * self.squares.sum():
            return
        for _ in range(_SWEEPS):
            e, before = self.residual, list(self.chosen)
            # The squared column norms of EᴴE, by way of the smaller of the two Gram matrices.
            if len(e) < e.shape[1]:
                overlaps = np.einsum("ij,ij->j", e.conj(), (e @ e.conj().T) @ e).real.copy()
            else:
                overlaps = squared_norms(e.conj().T @ e)
            Q, R, _ = householder(self.a[:, self.chosen])
            for place, unit in enumerate(np.eye(len(before))):
                # The direction in the span that only the column in this place supplies.
                own = Q @ blas.solve_upper(R, unit, adjoint=True)
                if self._exchange_one(place, own / np.linalg.norm(own), overlaps):
                    Q, R = linalg.qr_delete(Q, R, place, which="col")
                    Q, R = linalg.qr_insert(Q, R, self.a[:, self.chosen[place]], place, "col", 0.0)
            if self.chosen == before:
                break
        order = householder(self.a[:, self.chosen], pivoting=True, wants_q=False).order
        self.chosen = np.array(self.chosen)[order].tolist()

    def _exchange_one(self, place: int, own: Array, overlaps: Array) -> bool:
        """Put the best column in one place, and update the overlaps. Tell whether it is new."""
        # Without the column in this place, the residual would gain the row `lost` along `own`.
        lost, squares = own.conj() @ self.a, self.squares
        lengths = squares + np.abs(lost) ** 2
        cross = 2 * (lost.conj() * self._times_gram(lost)).real
        gains = (overlaps + cross - squares * np.vdot(lost, lost).real) / lengths
        gains[(lengths < _THRESHOLD * lengths.max()) | (squares == 0)] = 0
        if not gains[best := int(gains.argmax())] > _LEAST_GAIN * squares.sum():
            return False
        # In the plane of `own` and the new column's residual, one direction leaves E and one joins.
        size, length = math.sqrt(squares[best]), math.sqrt(lengths[best])
        leaving = self.residual[:, best] / size
        joining = (lost[best].conj() * leaving - size * own) / length
        removed = leaving.conj() @ self.residual
        added = (lost[best] * removed - size * lost) / length
        rows = np.stack([removed, added])
        signed = rows * np.array([[-1], [1]])
        pulls = 2 * np.stack([self._times_gram(row) for row in rows])
        overlaps += (signed.conj() * (pulls + rows @ rows.conj().T @ signed)).real.sum(axis=0)
        self.chosen[place] = best
        self._add_to_residual(np.column_stack([leaving, joining]), signed)
        return True


def _winners(places: Array, entries: Array) -> tuple[Array, Array]:
    """Return the rows that pivoted QR of the transpose takes first, with their places."""
    routine = blas.lapack_routine("geqp3", entries.dtype)
    first = routine(entries.T, 64 * (len(entries) + 1))[1][: entries.shape[1]] - 1
    return places[first], entries[first]


def _block_winners(columns: Array, start: int, block: Block) -> tuple[Array, Array]:
    return _winners(start + np.arange(block.shape[0]), block.columns(columns).dense(block.dtype))


def tournament_pivots(rows: Rows, columns: Array) -> Array:
    """Choose rows that span the others in these columns: in each block, and then among those."""
    k = len(columns)
    hints = {"least_rows": 32 * k, "row_flops": 32 * k * k, "row_bytes": 16 * k}
    rounds = collect(partial(_block_winners, columns), rows, **hints)
    return _winners(*map(np.concatenate, zip(*rounds, strict=True)))[0]
