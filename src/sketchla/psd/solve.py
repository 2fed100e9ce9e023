"""`solve_psd`: linear systems with a positive semidefinite matrix and a ridge."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import choice, count, flag, fraction, non_negative, overflow, read_rng
from sketchla._plans import run_plan
from sketchla._stored import Stored
from sketchla._types import FLOAT64, Array, MatrixLike, Seed, double, is_single
from sketchla.operators import Operator, RowsOperator
from sketchla.operators.hermitian import require_hermitian
from sketchla.operators.kernel import KernelOperator
from sketchla.psd import plan
from sketchla.psd.approximation import read_square
from sketchla.psd.solver import Solver
from sketchla.rows import Job, Rows, as_rows, deliver, in_memory, require_aligned
from sketchla.rows.summaries import finite_column_peaks


@dataclass(frozen=True, eq=False, repr=False)
class PSDSolution(Stored):
    """The solution of (A + ridge·I)·x = b.

    Attributes
    ----------
    x : array of b's shape
    relative_residual : float or (k,) array
        ‖b − (A + ridge·I)·x‖/‖b‖, from a product with this x.
    method : {"nystrom", "cholesky"}
        The preconditioner that finished the solve.
    rank : int
        Its rank.
    steps : int
        The steps of conjugate gradients, each of which is a product with A.

    Examples
    --------
    >>> import sketchla as sla
    >>> sla.solve_psd([[3.0, 0.0], [0.0, 1.0]], [4.0, 1.0], ridge=1.0).x.round(6)
    array([1. , 0.5])
    """

    x: Any
    relative_residual: Any
    method: str
    rank: int
    steps: int

    def __repr__(self) -> str:
        return (
            f"PSDSolution(method={self.method!r}, rank={self.rank}, steps={self.steps}, "
            f"relative_residual={np.max(self.relative_residual, initial=0):.2g})"
        )


def solve_psd(
    A: MatrixLike,
    b: MatrixLike,
    *,
    ridge: MatrixLike = 0.0,
    rtol: float | None = None,
    method: str = "auto",
    rank: int | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> PSDSolution:
    """Solve (A + ridge·I)·x = b for a positive semidefinite A.

    Conjugate gradients are preconditioned by a Nyström approximation, whose rank grows if they
    are slow. Where the spectrum hardly decays, or A is small, a Cholesky factor takes its place.

    Parameters
    ----------
    A : (n, n) Kernel, matrix or LinearOperator
    b : (n,) or (n, k) array
    ridge : float or (n,) array
        What is added to the diagonal.
    rtol : float, optional
        The most that ‖b − (A + ridge·I)·x‖/‖b‖ may be, before a float32 x is rounded. The default
        is 1e-8, or what rounding allows if the system is too ill-conditioned for that.
    method : {"auto", "nystrom", "cholesky"}
        "nystrom" never holds a factor of the whole matrix, however long it then takes.
    rank : int, optional
        Use a Nyström approximation of at most this rank, which takes 8·n·rank bytes.
    rng : int, Generator or None
    progress : bool

    Returns
    -------
    PSDSolution

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> t = np.linspace(0, 6, 500)
    >>> K = sla.Kernel(t, "rbf", gamma=0.5)
    >>> x = sla.solve_psd(K, np.sin(t), ridge=1e-4, rng=0).x
    >>> bool(abs(K @ x - np.sin(t)).max() < 1e-3)
    True
    """
    matrix, right, generator = read_square(A, "A"), as_rows(b, "b"), read_rng(rng)
    choice(method, "method", ("auto", "nystrom", "cholesky"))
    if rank is not None and method == "cholesky":
        raise ValueError('rank has no meaning for method="cholesky"; leave one of them out')
    rank = None if rank is None else count(rank, "rank", 0)
    methods = partial(plan.methods, name=method, rank=rank)
    rtol = None if rtol is None else fraction(rtol, "rtol")
    stored = [matrix.rows] if isinstance(matrix, RowsOperator) else []
    dtype = np.result_type(matrix.dtype, right.dtype)
    with Job(flag(progress, "progress"), "solve_psd"):
        ridges = _read_ridge(ridge, right, matrix.shape[0], stored)
        given = _read_column(right, matrix.shape[0], stored).astype(double(dtype), copy=False)
        store = plan.stores_entries(matrix) and method != "nystrom" and rank is None
        solver = Solver(_checked(matrix, generator, store=store), ridges, generator)
        iteration, units = solver.start(given, rtol)
        chosen = methods(solver.matrix, max(1, given.shape[1]), solver.least_ridge_share)
        remedy = "raise ridge" + " or rtol" * (rtol is not None)
        name, used = run_plan(chosen, partial(solver.attempt, iteration), "solve_psd", remedy)
        x = (iteration.x / units).astype(dtype)
        if not np.isfinite(x).all():
            raise overflow("the solution")
        errors = iteration.errors_of(x * units) if is_single(dtype) else iteration.errors
    device = next((rows.device for rows in (*stored, right) if rows.device is not None), None)
    if right.is_vector:
        return PSDSolution(deliver(x[:, 0], device), float(errors[0]), name, used, iteration.steps)
    return PSDSolution(deliver(x, device), errors, name, used, iteration.steps)


def _read_column(rows: Rows, n: int, aligned_with: list[Rows]) -> Array:
    if rows.shape[0] != n:
        raise ValueError(
            f"{rows.name} has length {rows.shape[0]:,} and A has {n:,} rows; make them equal"
        )
    require_aligned(*aligned_with, rows)
    finite_column_peaks(rows)
    return rows.dense(double(rows.dtype))


def _read_ridge(ridge: MatrixLike, b: Rows, n: int, stored: list[Rows]) -> Array:
    if np.ndim(ridge) == 0:
        return np.full(n, non_negative(ridge.item() if hasattr(ridge, "item") else ridge, "ridge"))
    rows = as_rows(ridge, "ridge")
    values = _read_column(rows, n, [*stored, b])
    if not rows.is_vector or values.dtype != FLOAT64 or values.min() < 0:
        raise ValueError("ridge must be a number or a vector, real and not negative; check it")
    return values[:, 0]


def _checked(matrix: Operator, rng: np.random.Generator, *, store: bool) -> Operator:
    """Return the matrix, as a stored one if asked, having refused it if it is not Hermitian."""
    is_symmetric = isinstance(matrix, KernelOperator) and matrix.rows.is_symmetric
    if store and isinstance(matrix, RowsOperator):
        # A function's entries keep their own type, which tells how they were rounded.
        entries = matrix.rows.dense(double(matrix.dtype) if is_symmetric else matrix.dtype)
        matrix = RowsOperator(in_memory(entries, matrix.name))
    if not is_symmetric:
        require_hermitian(matrix, rng, "use lstsq")
    return matrix
