"""The Nyström preconditioner (Frangella, Tropp and Udell, arXiv:2110.02820)."""

import numpy as np
from scipy import linalg

from sketchla._cached import cached
from sketchla._types import EPS, Array
from sketchla.kernels import blas
from sketchla.rows import threads
from sketchla.rows.spans import even_spans, on_threads, spans_of

#: Rows of the factor that are scaled at once, and that one task multiplies.
_SCALED_RUN, _RUN = 512, 4096
#: Threads beyond the second help with the Gram matrix only while their sums fit in this.
_SUMS_BYTES = 1 << 27
#: Woodbury's formula errs by ε·‖F‖²/D, so D is kept above this many times ε·‖F‖².
_LEAST_DIAGONAL = 100 * EPS


def forms(vectors: Array, products: Array) -> Array:
    """Return vᴴMv for each column v, given the products with a Hermitian M."""
    values: Array = np.einsum("ij,ij->j", vectors.conj(), products).real
    return values


class NystromPreconditioner:
    """P = F·Fᴴ + D for a tall F and a positive diagonal D. It holds F without a copy.

    With B = D^(−½)·F, everything follows from the small matrix BᴴB.
    """

    def __init__(self, factor: Array, diagonal: Array) -> None:
        self.factor, self._spans = factor, even_spans(0, len(factor), _RUN)
        self._scales = diagonal[:, None] ** -0.5
        self._gram = self._scaled_gram()
        growth = max(1.0, _LEAST_DIAGONAL * float(self._gram.diagonal().real.sum()))
        self._gram /= growth
        self._scales /= np.sqrt(growth)
        self._triangle = blas.cholesky(self._gram + np.eye(len(self._gram)))[0]

    def _scaled_gram(self) -> Array:
        (n, k), dtype = self.factor.shape, self.factor.dtype

        def part(share: slice) -> Array:
            gram = blas.zeros((k, k), dtype, "F")
            for run in spans_of(share.stop, _SCALED_RUN, share.start):
                blas.add_gram(gram, self.factor[run] * self._scales[run])
            return gram

        gram = np.zeros((k, k), dtype, "F")
        workers = min(threads.thread_count(), max(2, _SUMS_BYTES // max(1, gram.nbytes)))
        # Each share is long enough to repay its own sum, and short enough to heed Ctrl-C.
        shares = even_spans(0, n, max(_RUN, 8 * k))
        for start in range(0, len(shares), workers):
            for added in on_threads(part, shares[start : start + workers]):
                gram += added
        return gram

    def _coordinates(self, vectors: Array) -> Array:
        """Return Bᴴ·vectors."""
        scaled = (vectors * self._scales).conj()
        parts = on_threads(lambda span: scaled[span].T @ self.factor[span], self._spans)
        return np.conj(sum(parts[1:], parts[0])).T

    def _expanded(self, coordinates: Array) -> Array:
        """Return B·coordinates."""
        parts = on_threads(lambda span: coordinates.T @ self.factor[span].T, self._spans)
        return np.asarray(np.hstack(parts).T * self._scales)

    def solve(self, vectors: Array) -> Array:
        """Return P⁻¹·vectors."""
        scaled: Array = vectors * self._scales
        if self.factor.size:
            half = blas.solve_upper(self._triangle, self._coordinates(scaled), adjoint=True)
            scaled = scaled - self._expanded(blas.solve_upper(self._triangle, half))
        return scaled * self._scales

    def form(self, vectors: Array) -> tuple[Array, Array]:
        """Return P⁻¹·vectors and their forms, as conjugate gradients take them."""
        solved = self.solve(vectors)
        return solved, forms(vectors, solved)

    @property
    def logdet(self) -> float:
        """The logarithm of P's determinant."""
        return 2 * float(np.log(self._triangle.diagonal().real).sum() - np.log(self._scales).sum())

    @cached
    def _root_correction(self) -> Array:
        """C with (I + B·Bᴴ)^(−½) = I − B·C·Bᴴ."""
        values, vectors = linalg.eigh(self._gram, lower=False, check_finite=False)
        roots = np.sqrt(1 + np.maximum(values, 0))
        return np.asarray((vectors / (roots * (1 + roots))) @ vectors.conj().T)

    def whiten(self, vectors: Array, *, adjoint: bool = False) -> Array:
        """Return W·vectors, or Wᴴ·vectors, for a W with Wᴴ·P·W = I."""
        result: Array = vectors * self._scales if adjoint else vectors
        if self.factor.size:
            result = result - self._expanded(self._root_correction @ self._coordinates(result))
        return result if adjoint else result * self._scales
