"""The three-term Lanczos recurrence, run on each column of a block by itself.

It keeps no basis and does not reorthogonalize. Rounding then delays a quadrature, but does not make
it wrong (Knizhnerman, 1996).
"""

from functools import partial

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import squared_norms
from sketchla.operators import Operator
from sketchla.rows.spans import on_threads, spans_of
from sketchla.traces.tridiagonal import Tridiagonals

#: Vectors are left unnormalized, which saves a sweep, while their lengths are within this of 1.
_LENGTH_RANGE = 2.0**24
#: A run of this many entries stays in cache, and is long enough for threads to share the GIL.
_RUN_ENTRIES = 1 << 16
#: The results are inspected each time that the degree has grown by this factor.
GROWTH = 1.15


def _subtract(block: Array, other: Array, weights: Array, against: Array, span: slice) -> Array:
    """block −= other·diag(weights); return the real inner products with `against`'s columns."""
    parts = block.itemsize // FLOAT64.itemsize
    run = block[span].view(FLOAT64)
    run -= other[span].view(FLOAT64) * np.repeat(weights, parts)
    products = np.einsum("ij,ij->j", run, against[span].view(FLOAT64))
    return np.asarray(products.reshape(-1, parts).sum(axis=1))


def _sweep(block: Array, other: Array, weights: Array, against: Array) -> Array:
    work = partial(_subtract, block, other, weights, against)
    spans = spans_of(len(block), _RUN_ENTRIES // block.shape[1])
    products: Array = np.sum(on_threads(work, spans), axis=0)
    return products


def _reciprocals(lengths: Array) -> Array:
    return np.where(lengths > 0, 1 / lengths, 0)


class Recurrence:
    """Lanczos on matrix + shift·I, from a block in C order, which it does not change."""

    def __init__(self, matrix: Operator, shift: float, start: Array) -> None:
        self._matrix, self._shift = matrix, shift
        self._previous = self._current = start
        #: The squared norms of the starting vectors.
        self.squares = squared_norms(start)
        self._lengths, self._backward = np.sqrt(self.squares), np.zeros(start.shape[1])
        self._diagonal: list[Array] = []
        self._beside: list[Array] = []

    def _step(self) -> None:
        current, reciprocals = self._current, _reciprocals(self._lengths)
        following = np.ascontiguousarray(self._matrix.times(current))
        quotients = _sweep(following, self._previous, self._backward, current) * reciprocals**2
        lengths = np.sqrt(_sweep(following, current, quotients, following))
        # A run that has ended repeats a value inside the spectrum, to which it gives no weight.
        if not reciprocals.all():
            inside = self._diagonal[0] if self._diagonal else quotients[reciprocals.argmax()]
            quotients = np.where(reciprocals > 0, quotients, inside)
        self._diagonal.append(quotients)
        self._beside.append(lengths * reciprocals)
        if not 1 / _LENGTH_RANGE < lengths.min() <= lengths.max() < _LENGTH_RANGE:
            following *= _reciprocals(lengths)
            lengths = 1.0 * (lengths > 0)
        self._backward = self._beside[-1] * lengths * reciprocals
        self._previous, self._current, self._lengths = current, following, lengths

    def advance(self, degree: int = 0) -> Tridiagonals:
        """Go on to this degree, and at least to the next one that is worth inspecting."""
        done = len(self._diagonal)
        for _ in range(done, max(degree, done + 1, round(GROWTH * done))):
            self._step()
        return Tridiagonals(np.array(self._diagonal).T + self._shift, np.array(self._beside).T)

    def combination(self, coefficients: Array) -> Array:
        """Add up the Lanczos vectors of a new run, with a row of coefficients for each column."""
        total: Array = self._current * (coefficients[:, 0] * _reciprocals(self._lengths))
        for weights in coefficients.T[1:]:
            self._step()
            total += self._current * (weights * _reciprocals(self._lengths))
        return total
