"""The leading eigenpairs of a Hermitian matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from sketchla._checks import choice, flag, read_rng
from sketchla._stored import Stored
from sketchla._types import MatrixLike, Seed
from sketchla.lowrank import plan
from sketchla.lowrank.decompose import decompose
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.prepare import eigenproblem, read_matrix
from sketchla.lowrank.problem import Order
from sketchla.lowrank.signs import with_positive_peaks
from sketchla.rows import Job


@dataclass(frozen=True, eq=False, repr=False)
class EighResult(Stored):
    """A·vectors ≈ vectors·diag(values). It unpacks as ``values, vectors``.

    Attributes
    ----------
    values : (k,) array
        The eigenvalues, the largest (or the largest in magnitude) first.
    vectors : (n, k) array
        Orthonormal columns. The largest entry of each is positive.
    residuals : (k,) array
        ‖Avᵢ − λᵢvᵢ‖.
    method : {"krylov", "direct"}
        The method whose vectors passed the check.
    passes : int
        How many times A was read, or multiplied by a block of vectors.

    Examples
    --------
    >>> import sketchla as sla
    >>> values, vectors = sla.eigh([[2.0, 1.0], [1.0, 2.0]], k=1)
    >>> values.round(6), vectors.round(3).tolist()
    (array([3.]), [[0.707], [0.707]])
    """

    values: Any
    vectors: Any
    residuals: Any
    method: str
    passes: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.values, self.vectors))

    def __repr__(self) -> str:
        return f"EighResult(k={len(self.values)}, method={self.method!r}, passes={self.passes})"


def eigh(
    A: MatrixLike,
    k: int,
    *,
    which: Order = "largest",
    rtol: float | None = None,
    method: str = "auto",
    rng: Seed = None,
    progress: bool = False,
) -> EighResult:
    """Find the largest eigenvalues of a symmetric or Hermitian matrix, and their vectors.

    Parameters
    ----------
    A : (n, n) matrix or LinearOperator
        Both triangles are read, and must agree.
    k : int
        How many values to find.
    which : {"largest", "magnitude"}
        Whether a large negative value counts as small or as large.
    rtol : float, optional
        Each residual is at most rtol·abs(λᵢ) + 20ε·‖A‖₂. The default is 1e-6, or 1e-4 for float32.
    method : {"auto", "krylov", "direct"}
        By default the quickest that passes the check against A.
    rng, progress
        As for `svd`.

    Returns
    -------
    EighResult

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> A = np.diag([-9.0, 5.0, 3.0, 0.0])
    >>> sla.eigh(A, k=2).values.round(6)
    array([5., 3.])
    >>> sla.eigh(A, k=2, which="magnitude").values.round(6)
    array([-9.,  5.])
    """
    matrix, generator = read_matrix(A, "A"), read_rng(rng)
    m, n = matrix.shape
    if m != n:
        raise ValueError(f"A must be square, not {m:,}×{n:,}; use svd for such a matrix")
    choice(which, "which", ("largest", "magnitude"))
    goal = Goal.read(matrix.shape, matrix.dtype, k, rtol, None)
    methods = partial(plan.methods, name=choice(method, "method", ("auto", "krylov", "direct")))
    plan.require_room(matrix, goal.k, long_side=False)
    with Job(flag(progress, "progress"), "eigh") as job:
        problem = eigenproblem(matrix, which, generator)
        found = decompose(problem, goal, methods, generator, job)
        checked = found.checked
        values, residuals = problem.as_given(checked.values), problem.as_given(checked.residuals)
        vectors = with_positive_peaks(checked.vectors, checked.leeway, matrix.dtype)[0]
    values, vectors, residuals = map(problem.deliver, (values, vectors, residuals))
    return EighResult(values, vectors, residuals, found.method, job.passes[matrix.name])
