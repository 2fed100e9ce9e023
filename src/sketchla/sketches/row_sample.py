"""The sketch that keeps some rows and rescales them."""

from sketchla._types import Array, double
from sketchla.kernels.allocation import zeros_on
from sketchla.kernels.block import to_host_if_small
from sketchla.rows import Rows, gather
from sketchla.sketches.base import Sketch


class RowSample(Sketch):
    """A weighted choice of rows, as `sample_rows` returns it.

    ``S @ A`` is ``S.weights[:, None] * A[S.indices]``. As observation weights for a fit, use
    ``S.weights**2``.

    Attributes
    ----------
    indices : ndarray of int
        The rows that are kept, distinct and in increasing order.
    weights : ndarray
        The factor for each: one over the square root of its inclusion probability.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> A = np.random.default_rng(0).standard_normal((500, 3))
    >>> S = sla.sample_rows(A, samples=40, rng=0)
    >>> np.allclose(S @ A, S.weights[:, None] * A[S.indices])
    True
    """

    def __init__(self, indices: Array, weights: Array, m: int) -> None:
        self.indices, self.weights = indices, weights
        self.shape = len(indices), m

    def sketch_rows(self, *sources: Rows) -> list[Array]:
        blocks = gather(self.indices, *sources)
        return [
            to_host_if_small(b.entries_of(b, double(b.dtype)) * self.weights[:, None])
            for b in blocks
        ]

    def transpose_times(self, y: Array) -> Array:
        out = zeros_on(y, (self.shape[1], y.shape[1]), y.dtype)
        out[self.indices] = y * self.weights[:, None]
        return out
