"""`solve_psd`: linear systems with a positive semidefinite matrix and a ridge."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import choice, count, flag, fraction, non_negative, overflow, read_rng
from sketchla._plans import Unsuitable, run_plan
from sketchla._stored import Stored
from sketchla._types import EPS, FLOAT64, Array, MatrixLike, Seed, double, is_single, real
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.operators import Operator, RowsOperator
from sketchla.operators.hermitian import require_hermitian
from sketchla.operators.kernel import KernelOperator
from sketchla.psd import plan
from sketchla.psd.approximation import read_square, start_approximation
from sketchla.psd.cholesky import PANEL, dense_cholesky
from sketchla.psd.growing import Approximation
from sketchla.psd.iteration import Iteration, not_definite
from sketchla.rows import Job, Rows, as_rows, deliver, in_memory, require_aligned
from sketchla.rows.spans import spans_of
from sketchla.rows.summaries import finite_column_peaks

_RTOL = 1e-8
#: A factor stops growing once it leaves this many ridges of the trace. The eigenvalues that are
#: left are then about as small as the ridge, which is all that a preconditioner needs.
_RIDGES_LEFT = 20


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
    methods = partial(plan.methods, name=method, rank=rank and count(rank, "rank", 0))
    rtol = None if rtol is None else fraction(rtol, "rtol")
    stored = [matrix.rows] if isinstance(matrix, RowsOperator) else []
    dtype = np.result_type(matrix.dtype, right.dtype)
    with Job(flag(progress, "progress"), "solve_psd"):
        ridges = _read_ridge(ridge, right, matrix.shape[0], stored)
        given = _read_column(right, matrix.shape[0], stored).astype(double(dtype), copy=False)
        if plan.stores_entries(matrix) and method != "nystrom" and rank is None:
            solver = _Solver(_checked(matrix, generator, store=True), ridges, generator)
        else:
            solver = _Solver(_checked(matrix, generator, store=False), ridges, generator)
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


class _Solver:
    """Makes the preconditioners of a plan. Each Nyström factor extends the one before."""

    def __init__(self, matrix: Operator, ridges: Array, rng: np.random.Generator) -> None:
        self.matrix, self.ridges, self.rng = matrix, ridges, rng
        self._approximation: Approximation | None = start_approximation(matrix, rng)
        diagonal = self._approximation.diagonal + ridges
        if not np.isfinite(diagonal.sum()):
            raise overflow(f"the trace of {matrix.name} plus the ridge")
        if diagonal.min() < -EPS * diagonal.max():
            raise not_definite(matrix.name)
        self.diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
        self.least_ridge_share = float((ridges / self.diagonal).min())

    def start(self, b: Array, rtol: float | None) -> tuple[Iteration, Array]:
        """Return the iteration, for columns of b in units that keep all its sums in range."""
        units = reciprocal_power_of_two(np.abs(b).max(axis=0))
        units *= reciprocal_power_of_two(np.abs(b * units / np.sqrt(self.diagonal)[:, None]).max(0))
        # A user's float32 code may stay in float32, whatever it is given.
        is_exact = isinstance(self.matrix, RowsOperator)
        rounding = EPS if is_exact else float(np.finfo(real(self.matrix.dtype)).eps)
        system = self.matrix, self.ridges, self.diagonal, b * units
        return Iteration(*system, rtol or _RTOL, strict=rtol is not None, rounding=rounding), units

    def attempt(self, iteration: Iteration, method: plan.Method) -> tuple[str, int]:
        """Finish the iteration by one method, and return its name and rank."""
        if method.dtype is None:
            found = self._approximation or start_approximation(self.matrix, self.rng)
            self._approximation, ridge = found, float(np.median(self.ridges))
            if not found.is_flat(ridge):
                found.extend(method.rank, _RIDGES_LEFT * ridge)
            low_rank = found.preconditioner(self.ridges)
            iteration.run(low_rank.form, method.steps, patient=method.is_last)
            return method.name, low_rank.factor.shape[1]
        self._approximation = None  # the factor needs its memory
        whole = dense_cholesky(self._entries(), self.ridges, method.dtype, method.shift)
        if whole is None:
            if method.is_last:
                raise not_definite(self.matrix.name)
            raise Unsuitable("its Cholesky factor does not exist in float32")
        iteration.run(whole.form, method.steps, patient=method.is_last)
        return method.name, self.matrix.shape[0]

    def _entries(self) -> Rows:
        matrix, n = self.matrix, self.matrix.shape[0]
        if isinstance(matrix, RowsOperator):
            return matrix.rows
        entries = np.empty((n, n), double(matrix.dtype))
        for span in spans_of(n, PANEL):
            identity = np.eye(n, span.stop - span.start, -span.start, entries.dtype)
            entries[:, span] = matrix.times(identity)
        return in_memory(entries, matrix.name)
