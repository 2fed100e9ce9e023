"""The approximate Cholesky factor of a graph Laplacian, a preconditioner for any graph.

Kyng and Sachdeva, arXiv:1605.02353, with the sampling of Gao, Kyng and Spielman, arXiv:2303.00709.
"""

from typing import Any, NamedTuple

import numpy as np

from sketchla._types import Array
from sketchla.kernels.fallback import first_that_runs

# The factor of a graph with a thousand vertices or a million has fewer entries than this for each
# edge, as a rule. Pages that are never written cost nothing.
_FILL = 16
# Draws are reused with this period, which is prime so as to match no pattern of the graph.
_DRAWS = 65521


class LaplacianFactor(NamedTuple):
    """L·D·Lᵀ, with the vertices in the order of their elimination and the ground last."""

    #: Each vertex's place in that order.
    places: Array
    #: The columns of I − L, as starts, rows and entries; and D.
    arrays: tuple[Array, Array, Array, Array]

    def solve(self, b: Array) -> Array:
        """Approximate the solution for real columns that lie in the Laplacian's range."""
        from sketchla.kernels import laplacian_loops

        x = np.zeros((len(b) + 1, b.shape[1]))
        x[self.places] = b
        laplacian_loops.solve(self.arrays, x)
        return x.take(self.places, axis=0)


def _factor(edges: Any, grounded: Array) -> LaplacianFactor:
    from sketchla.kernels import laplacian_loops

    n, rng = len(grounded), np.random.default_rng(0)
    degrees = np.bincount(edges.row, minlength=n) + np.bincount(edges.col, minlength=n)
    places, earthed = np.empty(n, np.int64), np.flatnonzero(grounded)
    places[np.argsort(degrees + rng.random(n))] = np.arange(n)
    one = places[np.concatenate([edges.row, earthed])]
    other = np.concatenate([places[edges.col], np.full(len(earthed), n)])
    lower, size = np.minimum(one, other), _FILL * len(one) + 1
    order, counts = np.argsort(lower), np.bincount(lower, minlength=n + 1)
    while True:
        heads = np.where(counts > 0, np.cumsum(counts) - counts, -1)
        following = np.arange(1, len(one) + 1)
        following[np.cumsum(counts)[counts > 0] - 1] = -1
        conductances = np.concatenate([edges.data, grounded[earthed]])[order]
        lists = heads, following, np.maximum(one, other)[order], conductances
        arrays = (
            np.zeros(n + 2, np.int64),
            np.empty(size, np.int32),
            np.empty(size),
            np.zeros(n + 1),
        )
        scratch = np.full(n + 1, -1), np.empty(n + 1), rng.random(_DRAWS)
        if laplacian_loops.eliminate(lists, arrays, *scratch):
            factor = LaplacianFactor(places, arrays)
            factor.solve(np.zeros((n, 1)))  # so that a failure to compile shows here
            return factor
        size *= 4


def approximate_cholesky(edges: Any, grounded: Array) -> LaplacianFactor | None:
    """Factor a Laplacian plus diag(grounded); or return None if Numba cannot compile.

    `edges` is a COO array that holds each edge's positive weight once. The draws are the same in
    every call: they affect the speed of a solve, and not its answer.
    """
    return first_that_runs(_factor, lambda *_: None, edges, grounded)
