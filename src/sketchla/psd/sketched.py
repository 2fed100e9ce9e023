"""The Nyström approximation of an operator, from its products with random blocks.

Each block is a step of Cholesky's method on A − F·Fᴴ, with random directions in place of pivots.
"""

import math

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.linalg.small import orthonormal, safe_norms
from sketchla.operators import Operator
from sketchla.psd.growing import Approximation
from sketchla.psd.pivoted import negligible_share
from sketchla.psd.preconditioner import forms
from sketchla.rows import blas_threads

#: Vectors in a block, at least. They estimate a trace to a quarter, and usually far better.
_LEAST_WIDTH = 32
#: A target counts as met if the estimate is this many standard errors below it.
_STANDARD_ERRORS = 3
#: Values below this many roundings of the largest are noise.
_ROUNDINGS = 16


class SketchedCholesky(Approximation):
    """The approximation whose traces are Hutchinson's estimates.

    With `refined`, each block takes a step of the power method. That doubles the products, and
    brings the error close to the least for its rank.
    """

    def __init__(self, matrix: Operator, rng: np.random.Generator, refined: bool = False) -> None:
        super().__init__(matrix, rng)
        self.refined, self._rounding = refined, float(np.finfo(matrix.dtype).eps)
        self._largest = 0.0
        self._draw()

    def _left_times(self, vectors: Array) -> Array:
        """Return (A − F·Fᴴ)·vectors."""
        product, factor = self.matrix.times(vectors), self.factor
        with blas_threads():
            product -= factor @ (vectors.conj().T @ factor).conj().T
        return product

    def _random(self, width: int) -> Array:
        return self.rng.standard_normal((self.n, width)).astype(self._held.dtype, copy=False)

    def _draw(self) -> None:
        """Multiply by a fresh block, which measures what is left and starts the next step."""
        is_whole = self.n <= _LEAST_WIDTH
        identity = math.sqrt(self.n) * np.eye(min(self.n, _LEAST_WIDTH), dtype=self._held.dtype)
        self._vectors = identity if is_whole else self._random(_LEAST_WIDTH)
        self._products = self._left_times(self._vectors)
        samples = forms(self._vectors, self._products)
        self.trace_left = abs(float(samples.mean()))
        spread = float(safe_norms((samples - samples.mean())[:, None])[0]) / (_LEAST_WIDTH - 1)
        self._margin = 0.0 if is_whole else _STANDARD_ERRORS * spread
        self.trace = float(self.squares.sum()) + self.trace_left
        self.diagonal = self.trace / self.n

    def _is_within(self, trace_left: float) -> bool:
        # An indefinite matrix can have a trace of zero, so the first block is always looked at.
        return self.rank > 0 and self.trace_left + self._margin <= trace_left

    def _add_block(self, most: int, trace_left: float) -> None:
        vectors, products = self._vectors, self._products
        # With no target, all that is wanted can come at once.
        width = min(most, max(self.rank, _LEAST_WIDTH) if trace_left else most)
        if width > vectors.shape[1]:
            more = self._random(width - vectors.shape[1])
            vectors = np.hstack([vectors, more])
            products = np.hstack([products, self._left_times(more)])
        # Random vectors are nearly orthogonal as they are, unless they fill half the space.
        if self.refined or 2 * vectors.shape[1] > self.n:
            spanning = products if self.refined else vectors
            with blas_threads():
                vectors = orthonormal(spanning * reciprocal_power_of_two(np.abs(spanning).max()))
            products = self._left_times(vectors)
        with blas_threads():
            self._eliminate(vectors, products, most)
        self._draw()

    def _eliminate(self, vectors: Array, products: Array, most: int) -> None:
        length = float(safe_norms(vectors[:, :1])[0])
        core = vectors.conj().T @ products / length**2
        values, rotation = linalg.eigh((core + core.conj().T) / 2, check_finite=False)
        self._largest = max(self._largest, float(safe_norms(products).max()) / length)
        if values[0] < -negligible_share(self._rounding) * self._largest:
            self.is_indefinite = True
            return
        noise = max(_ROUNDINGS * self._rounding * self._largest, -4 * values[0])
        kept = np.flatnonzero(values > noise)[::-1]
        self.is_exhausted = len(kept) < min(most, len(values))
        new = (rotation[:, kept] / (length * np.sqrt(values[kept]))).T @ products.T
        squares, new = principal_rows(new)
        self._room(len(squares[:most]))[:] = new[:most]
        self._keep(squares[:most])

    def truncate(self, rank: int, trace_left: float) -> None:
        """Keep the fewest leading directions, up to `rank`, that leave no more than this."""
        with blas_threads():
            squares, rows = principal_rows(self.factor.T)
        left = self.trace_left + np.append(np.cumsum(squares[::-1])[::-1], 0)
        self.rank = min(rank, int(np.count_nonzero(left[:-1] + self._margin > trace_left)))
        self._held[: self.rank], self.squares = rows[: self.rank], squares[: self.rank]
        self.trace_left = float(left[self.rank])


def principal_rows(rows: Array) -> tuple[Array, Array]:
    """Rotate rows until they are orthogonal; return their squared norms, falling, and the rows."""
    if not len(rows):
        return np.zeros(0), rows
    rotation = linalg.eigh(rows @ rows.conj().T, check_finite=False)[1]
    rotated = rotation[:, ::-1].conj().T @ rows
    return safe_norms(rotated.T) ** 2, rotated
