"""The truncated singular value decomposition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from sketchla._checks import choice, exactly_one, flag, fraction, read_rng
from sketchla._stored import Stored
from sketchla._types import Array, MatrixLike, Seed
from sketchla.lowrank import plan
from sketchla.lowrank.decompose import Decomposition, decompose
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.prepare import read_matrix, svd_problem
from sketchla.lowrank.problem import Problem
from sketchla.lowrank.signs import rotated, with_positive_peaks
from sketchla.rows import Job, deliver_rows

METHODS = ("auto", "gram", "krylov", "direct")


@dataclass(frozen=True, eq=False, repr=False)
class SVDResult(Stored):
    """A ≈ U·diag(s)·Vh. It unpacks as ``U, s, Vh``.

    Attributes
    ----------
    U : (m, k) array or None
        The left singular vectors: a Dask array for Dask input, None with ``compute_u=False``.
    s : (k,) array
        The singular values, largest first.
    Vh : (k, n) array
        The adjoints of the right singular vectors. The largest entry of each is positive.
    residuals : (k,) array
        The larger of ‖Avᵢ − σᵢuᵢ‖ and ‖Aᴴuᵢ − σᵢvᵢ‖; the other one is rounding.
    relative_error : float or None
        ‖A − U·diag(s)·Vh‖ / ‖A‖ in the Frobenius norm. It is None for a `LinearOperator` with a
        given `k`, whose norm would take min(m, n) products.
    method : {"gram", "krylov", "direct"}
        The method whose vectors passed the check.
    passes : int
        How many times A was read, or multiplied by a block of vectors.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> U, s, Vh = sla.svd(np.diag([3.0, 4.0, 0.0]), k=2)
    >>> s.round(6)
    array([4., 3.])
    """

    U: Any
    s: Any
    Vh: Any
    residuals: Any
    relative_error: float | None
    method: str
    passes: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.U, self.s, self.Vh))

    def __repr__(self) -> str:
        error = "" if self.relative_error is None else f"relative_error={self.relative_error:.3g}, "
        return f"SVDResult(k={len(self.s)}, {error}method={self.method!r}, passes={self.passes})"


def right_vectors(problem: Problem, found: Decomposition) -> tuple[Array, Array]:
    """Return Vh with its signs fixed, and the phases by which U must follow."""
    checked = found.checked
    vectors = checked.long_vectors if problem.is_wide else checked.vectors
    assert vectors is not None
    vectors, phases = with_positive_peaks(vectors, checked.leeway, problem.matrix.dtype)
    return (vectors.conj() if vectors.dtype.kind == "c" else vectors).T, phases


def relative_error(problem: Problem, found: Decomposition) -> float | None:
    """Return the share of the Frobenius norm that is left out, where that is known."""
    if problem.total is None or found.rest is None:
        return None
    return math.sqrt(found.rest / problem.total) if problem.total else 0.0


def svd(
    A: MatrixLike,
    k: int | None = None,
    *,
    error: float | None = None,
    rtol: float | None = None,
    compute_u: bool = True,
    method: str = "auto",
    rng: Seed = None,
    progress: bool = False,
) -> SVDResult:
    """Find the largest singular values of a matrix, and their vectors.

    Parameters
    ----------
    A : (m, n) matrix or LinearOperator
        Dense or sparse, in memory, on disk, on Dask or on a GPU.
    k : int, optional
        How many values to find.
    error : float, optional
        Instead of `k`: find the least rank whose relative Frobenius error is at most this.
    rtol : float, optional
        Both residuals of each triplet are at most rtol·σᵢ + 20ε·σ₁. The default is 1e-6, or 1e-4
        for float32 input.
    compute_u : bool
        Whether to return U. Without it a tall matrix needs little memory.
    method : {"auto", "gram", "krylov", "direct"}
        By default the quickest that passes the check against A.
    rng : int or Generator, optional
        The source of randomness. It changes the result only within `rtol`.
    progress : bool
        Whether to show a bar, and how many values have converged.

    Returns
    -------
    SVDResult

    Raises
    ------
    ConvergenceError
        If no method reaches the accuracy.
    MemoryError
        At once, if the vectors cannot fit.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> A = np.random.default_rng(0).normal(size=(2000, 300)) * 0.5 ** np.arange(300)
    >>> U, s, Vh = sla.svd(A, k=5, rng=0)
    >>> np.allclose(s, np.linalg.svd(A, compute_uv=False)[:5])
    True
    >>> len(sla.svd(A, error=0.01, rng=0).s)
    7
    """
    exactly_one(k=k, error=error)
    matrix, generator = read_matrix(A, "A"), read_rng(rng)
    left_out = None if error is None else fraction(error, "error") ** 2
    goal = Goal.read(matrix.shape, matrix.dtype, k, rtol, left_out)
    methods = partial(plan.methods, name=choice(method, "method", METHODS))
    long_side = flag(compute_u, "compute_u") or matrix.shape[0] < matrix.shape[1]
    plan.require_room(matrix, goal.k, long_side=long_side)
    with Job(flag(progress, "progress"), "svd") as job:
        problem = svd_problem(
            matrix, generator, needs_total=error is not None, wants_long_side=long_side
        )
        found = decompose(problem, goal, methods, generator, job)
        checked = found.checked
        s, residuals = problem.as_given(checked.values), problem.as_given(checked.residuals)
        U, left = None, checked.vectors if problem.is_wide else checked.long_vectors
        weights = checked.vectors / checked.values if compute_u and left is None else None
        Vh, phases = right_vectors(problem, found)
        if weights is not None and problem.stored:
            U = deliver_rows(problem.stored.image(weights * phases), matrix.dtype)
        elif compute_u and left is not None:
            U = problem.deliver(rotated(left, phases, matrix.dtype), per_row=True)
    s, Vh, residuals = map(problem.deliver, (s, Vh, residuals))
    passes = job.passes[matrix.name]
    return SVDResult(U, s, Vh, residuals, relative_error(problem, found), found.method, passes)
