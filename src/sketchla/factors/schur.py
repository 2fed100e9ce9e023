"""The Schur complement of a sparse design, which conjugate gradients solve without forming it.

A step costs one product with the coupling, which is much smaller than A where groups repeat their
levels. With two categories the complement is a graph Laplacian, whose vertices are the levels of
the second and whose edges are the groups that move between them.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from sketchla._cached import cached
from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array
from sketchla.design.design import Design
from sketchla.factors.cholesky import DOUBLE_LIMITS
from sketchla.factors.elimination import eliminate, unit_cross
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.linalg.conjugate_gradients import Form, conjugate_gradients
from sketchla.linalg.laplacian import approximate_cholesky
from sketchla.operators import RowsOperator
from sketchla.rows.patterns import canonical_rows, sparse_cross
from sketchla.rows.summaries import column_squares, gram_matrix

# The complement is a difference of terms of size 1, so curvature below this is rounding.
_FLAT = 16 * EPS
# A diagonal entry, or a row sum, below this is the rounding of a long sum.
_NULL_ENTRY = 1e-12
# The recurrence follows the true residual until that has shrunk by about this much.
_REDUCTION = 1e-13
# Forming this many columns of the complement takes about as long as that many steps.
_FEW_OTHERS = 32
# Sorted rows are dealt into this many runs, so that threads get equal work.
_RUNS = 16


class Stage(NamedTuple):
    """A preconditioner, and the steps that it may take before the next one is built."""

    kind: Literal["diagonal", "laplacian", "cholesky"]
    steps: int


def _inner(a: Array, b: Array) -> Array:
    products: Array = np.einsum("ij,ij->j", a.conj(), b).real
    return products


class SchurComplement:
    """G − CᴴC, where C couples the eliminated columns to the rest, whose Gram matrix is G.

    `second` lists more columns of which no two share a row, such as the next category's.
    """

    def __init__(self, design: Design, disjoint: Array, second: Array) -> None:
        self.design, self.split = design, eliminate(design, disjoint)
        rest = self.split.rest
        is_second = np.zeros(len(design.norms), bool)
        is_second[second] = True
        #: Positions among the rest.
        self.second, others = np.flatnonzero(is_second[rest]), np.flatnonzero(~is_second[rest])
        self.size = len(self.second) + len(others)
        self.coupling = canonical_rows(self.split.coupling, "the coupling")
        noise = design.default_cutoff * design.magnification(1)[rest]
        self._flat = np.maximum(noise**2, _FLAT)
        #: G less its diagonal of ones.
        self.overlaps = self._overlaps(others)
        self._prepare_product(others)

    def _prepare_product(self, others: Array) -> None:
        """Form the parts of CᴴC that are smaller than their part of C, to save each step work."""
        formed, coupling = self.overlaps, self.split.coupling
        self._unformed: Array | slice = slice(None)
        if 0 < len(others) <= _FEW_OTHERS < len(self.second):
            # Years and regressors fill most of C, but only a few columns of the complement.
            part = sparse_cross(self.coupling, np.arange(self.size), others, disjoint=False).tocoo()
            entries = np.where(np.isin(part.row, others), 0.5, 1) * part.data
            half = sparse.csr_array((entries, (part.row, others[part.col])), formed.shape)
            formed = formed - half - half.T.conj()
            coupling, self._unformed = self.second_coupling, self.second
        # A group that never moves adds only to the diagonal.
        lengths, diagonal = np.diff(coupling.indptr), np.ones(self.size)
        lone = coupling.indptr[:-1][lengths == 1]
        squares = np.abs(coupling.data[lone]) ** 2
        diagonal[self._unformed] -= np.bincount(coupling.indices[lone], squares, coupling.shape[1])
        self._formed = formed + sparse.diags_array(diagonal)
        # Among rows of equal length, the processor foresees where each ends.
        order = np.argsort(np.minimum(lengths, 255).astype(np.uint8), kind="stable")
        order = order[np.count_nonzero(lengths < 2) :]
        movers = coupling[np.concatenate([order[run::_RUNS] for run in range(_RUNS)])]
        #: The part of C that each step multiplies by.
        self.multiplied = canonical_rows(movers, "the coupling")
        self._operator = RowsOperator(self.multiplied)

    def _overlaps(self, others: Array) -> Any:
        columns, shape = np.arange(self.split.size)[self.split.rest], (self.size, self.size)
        upper = sparse.csr_array(shape, dtype=self.design.dtype)
        for part, disjoint in (self.second, True), (others, False):
            if len(part) and len(others) > (not disjoint):
                cross = unit_cross(self.design, columns[part], columns[others], disjoint=disjoint)
                cross = (cross if disjoint else sparse.triu(cross, 1)).tocoo()
                upper += sparse.csr_array((cross.data, (part[cross.row], others[cross.col])), shape)
        return upper + upper.T.conj()

    def __call__(self, v: Array) -> tuple[Array, Array]:
        """Return Sv and vᴴSv, which is zero along a direction that rounding hides."""
        image = self._formed @ v
        image[self._unformed] -= self._operator.normal_times(v[self._unformed])[0]
        curvature = _inner(v, image)
        return image, np.where(curvature > self._flat @ np.abs(v) ** 2, curvature, 0)

    @cached
    def second_coupling(self) -> Any:
        """The columns of C that belong to `second`."""
        coupling = self.split.coupling
        return coupling if len(self.second) == self.size else coupling[:, self.second]

    @cached
    def _inverse_diagonal(self) -> Array:
        left = 1 - column_squares(self.coupling)
        noise = np.maximum(
            _NULL_ENTRY, EPS * np.bincount(self.split.coupling.indices, None, self.size)
        )
        return np.where(left > noise, 1 / np.maximum(left, noise), 0)[:, None]

    def _diagonal(self, g: Array) -> tuple[Array, Array]:
        step = g * self._inverse_diagonal
        return step, _inner(g, step)

    @cached
    def _laplacian(self) -> Form:
        """The approximate Cholesky factor of the block of `second`, and the diagonal elsewhere."""
        coupling, design = self.second_coupling, self.design
        sizes = (design.norms / design.units)[self.split.rest][self.second]
        if design.dtype.kind == "c" or not coupling.nnz or coupling.data.min() < 0:
            return self._diagonal
        # Indicators have equal entries, so on their own scale the rows of the block add up to zero.
        sizes = sizes / sizes.max()
        excess = sizes * (sizes - coupling.T @ (coupling @ sizes))
        movers = coupling[np.flatnonzero(np.diff(coupling.indptr) > 1)]
        edges = sparse.triu(movers.T.tocsr() @ movers, 1)
        edges.data *= sizes[edges.row] * sizes[edges.col]
        edges.eliminate_zeros()
        noise = _NULL_ENTRY * sizes**2
        if (excess < -noise).any():
            return self._diagonal
        factor = approximate_cholesky(edges, np.where(excess > noise, excess, 0))
        if factor is None:
            return self._diagonal

        def precondition(g: Array) -> tuple[Array, Array]:
            step, own = g * self._inverse_diagonal, g.take(self.second, axis=0) * sizes[:, None]
            step[self.second] = factor.solve(own) * sizes[:, None]
            return step, _inner(g, step)

        return precondition

    @cached
    def factor(self) -> tuple[Array, Array]:
        """A Cholesky factor of independent columns of the complement, and their positions."""
        dense = gram_matrix(self.coupling)[0]
        np.negative(dense, out=dense)
        overlaps = self.overlaps.tocoo()
        dense[overlaps.row, overlaps.col] += overlaps.data
        np.fill_diagonal(dense, dense.diagonal() + 1)
        least = max(DOUBLE_LIMITS.null_pivot, self.split.rounding)
        pivoted = blas.lapack_routine("pstrf", dense.dtype)
        is_null = dense.diagonal().real.max() <= least
        upper, order, rank, _ = pivoted(dense, tol=least, overwrite_a=True)
        rank = 0 if is_null else rank
        return np.tril(upper[:rank, :rank].T).T, order[:rank].astype(np.intp) - 1

    def _cholesky(self, g: Array) -> tuple[Array, Array]:
        (R, kept), step = self.factor, np.zeros_like(g)
        y = blas.solve_upper(R, g[kept], adjoint=True)
        step[kept] = blas.solve_upper(R, y)
        return step, squared_norms(y)

    def preconditioner(self, kind: str) -> Form:
        """Return an approximate inverse, which is built when it is first used."""
        if kind == "laplacian":
            return self._laplacian
        return self._cholesky if kind == "cholesky" else self._diagonal


class SchurSolver:
    """Solves normal equations through the Schur complement, moving on through a plan's stages."""

    def __init__(self, schur: SchurComplement, stages: Sequence[Stage]) -> None:
        self.schur, self.split = schur, schur.split
        # A stage that has proved too slow once would be so again.
        self._stages = stages

    def solve_rest(
        self, b: Array, errors: Array | float = 0.0, reduction: float = _REDUCTION
    ) -> Array:
        """Solve Sx = b until the error in the norm of S is about `errors`, or is so reduced."""
        x, used = np.zeros_like(b), 0

        def counted(v: Array) -> tuple[Array, Array]:
            nonlocal used
            used += 1
            return self.schur(v)

        goals, residual = None, b
        while True:
            stages, used = self._stages, 0
            P, steps = self.schur.preconditioner(stages[0].kind), stages[0].steps
            if goals is None:
                goals = np.maximum(np.square(errors), reduction**2 * P(b)[1])
            x += conjugate_gradients(
                counted,
                P,
                residual,
                lambda progress, goals=goals: progress.size <= goals,  # type: ignore[misc]
                reduction=_REDUCTION,
                steps=steps,
            )
            if used < steps:
                return x
            if len(stages) == 1:
                raise Unsuitable("its categories are too weakly connected for an iteration")
            self._stages, residual = stages[1:], b - self.schur(x)[0]

    def solve(self, gradient: Array, errors: Array | float) -> Array:
        """Return a solution of AᴴAx = gradient for which Ax is off by about `errors`."""
        split, rest = self.split, self.solve_rest(self.split.reduced(gradient), errors)
        return split.scatter(gradient[split.columns] - split.coupling @ rest, rest)


def connected_sets(coupling: Any) -> tuple[Array, Array]:
    """Label the connected sets of a CSR array's rows and columns; an empty row gets −1."""
    from scipy.sparse.csgraph import connected_components

    starts, columns, n = coupling.indptr, coupling.indices, coupling.shape[1]
    lengths = np.diff(starts)
    filled = lengths > 0
    firsts = columns[starts[:-1][filled]]
    labels = np.zeros(n, np.intp)
    if lengths.max(initial=0) < n:
        links = np.ones(len(columns), bool), (np.repeat(firsts, lengths[filled]), columns)
        labels = connected_components(sparse.coo_array(links, shape=(n, n)), directed=False)[1]
    of_rows = np.full(len(lengths), -1)
    of_rows[filled] = labels[firsts]
    return of_rows, labels
