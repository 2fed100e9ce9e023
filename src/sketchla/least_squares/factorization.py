"""`lstsq` and `factor`."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sketchla._checks import choice, overflow
from sketchla._stored import State, Stored
from sketchla._types import Array, DType, MatrixLike, Seed, real
from sketchla.design.model import Model, read_model
from sketchla.design.tall import tall_design
from sketchla.factors.factor import Factor, Unsuitable
from sketchla.factors.plan import exact_factor, make_exact
from sketchla.least_squares.choice import choose_solver
from sketchla.least_squares.refinement import accuracy_for
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.solvers import EmptySolver, Solution, Solver, TallSolver
from sketchla.least_squares.standard_errors import standard_errors
from sketchla.least_squares.targets import join_complex, needs_split, read_targets, weighted_targets
from sketchla.rows import Job, Rows, deliver
from sketchla.subspace.leverage import exact_scores, model_leverage, tall_leverage

METHODS = ("auto", "direct", "gram", "sketch", "iterative")


def present(values: Array, dtype: DType, a: Rows, b: Rows) -> Any:
    """Give an array whose last axis runs over the right-hand sides the form of the input."""
    values = values.astype(dtype, copy=False)
    if b.is_vector and values.ndim == 1:
        return values.item()
    return deliver(values[:, 0] if b.is_vector else values, a.device)


class Factorization(Stored):
    """A matrix that has been factored once, for many solves. `factor` makes one.

    It refers to A, which must not change while it is in use. A pickle holds the arguments of
    `factor`, and the loaded object factors again when it is first used.

    Attributes
    ----------
    shape : tuple of int
    rank, cond, method
        As in `LstsqResult`.

    Examples
    --------
    >>> import sketchla as sla
    >>> F = sla.factor([[1, 0], [0, 1], [1, 1]])
    >>> F.rank, F.solve([1, 2, 3]).x.round(6)
    (2, array([1., 2.]))
    """

    #: What `factor` was called with.
    _arguments: State

    def __init__(self, model: Model, solver: Solver) -> None:
        self._model, self._solver = model, solver
        self._exact: Factor | None = None
        self.shape = model.a.shape

    @property
    def rank(self) -> int | None:
        """The rank, or None on the iterative route."""
        return self._solver.rank

    @property
    def cond(self) -> float | None:
        """The condition on unit-norm columns, or None on the iterative route."""
        return self._solver.cond

    @property
    def method(self) -> str:
        """The route in use."""
        return self._solver.method

    def solve(self, b: MatrixLike, *, progress: bool = False) -> LstsqResult:
        """Solve for new right-hand sides, as accurately as `lstsq` does.

        Parameters
        ----------
        b : vector of length m, or matrix with m rows
        progress : bool
            Show a progress bar.

        Returns
        -------
        LstsqResult

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.factor([[2.0], [0.0]]).solve([4.0, 1.0]).x
        array([2.])
        """
        with Job(progress, "solve") as job:
            return self._solve(read_targets(b, self._model), job)

    def _solve(self, b: Rows, job: Job) -> LstsqResult:
        model, solver = self._model, self._solver
        a, dtype = model.a, np.promote_types(model.a.dtype, b.dtype)
        accuracy = accuracy_for(dtype, min(a.shape))
        if b.shape[1]:
            solution = solver.solve(b, accuracy)
        else:
            solver.prepare()
            solution = Solution(np.zeros((a.shape[1], 0)), np.zeros(0), np.zeros(0), [0.0])
        x, intercept, norms = solution.x, solution.intercept, solution.residual_norms
        if needs_split(model, b):
            x, intercept = join_complex(x), join_complex(intercept)
            norms = np.hypot(norms[::2], norms[1::2])
        x, intercept = x.astype(dtype), intercept.astype(dtype)
        if not (np.isfinite(x).all() and (not model.intercept or np.isfinite(intercept).all())):
            raise overflow("the solution")
        return LstsqResult(
            present(x, dtype, a, b),
            present(intercept, dtype, a, b),
            present(norms, norms.dtype if b.is_vector else real(dtype), a, b),
            solver.rank,
            solver.cond,
            math.hypot(solution.history[-1], accuracy.rounding),
            solver.method,
            job.passes.get(a.name, 0),
            tuple(solution.history),
            partial(self._standard_errors, b, solution, norms),
        )

    def _exact_factor(self, purpose: str) -> Factor:
        solver = self._solver
        if solver.rank is None:
            raise ValueError(
                f"{purpose} need a factor, and the iterative route has none; use method='gram'"
            )
        if self._exact is None:
            own = solver.factor if isinstance(solver, TallSolver) else None
            try:
                self._exact = make_exact(own) if own else None
            except Unsuitable:
                self._exact = None
            self._exact = self._exact or exact_factor(
                own.design if own else tall_design(self._model)
            )
        return self._exact

    def leverage_scores(self, *, progress: bool = False) -> Any:
        """Return the diagonal of the hat matrix, with the weights, intercept and ridge.

        Parameters
        ----------
        progress : bool
            Show a progress bar.

        Returns
        -------
        array of shape (m,)

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.factor([0, 0, 0, 1], intercept=True).leverage_scores().round(3)
        array([0.333, 0.333, 0.333, 1.   ])
        """
        model = self._model
        with Job(progress, "leverage"):
            if self.rank is not None and (model.is_wide or isinstance(self._solver, EmptySolver)):
                return model_leverage(model, for_user=True)
            factor = self._exact_factor("leverage scores")
            scores = tall_leverage(
                factor.design, exact_scores(factor), real(model.a.dtype), lazy=True
            )
            return model.a.deliver_per_row(scores)

    def _standard_errors(
        self, b: Rows, solution: Solution, norms: Array, kind: str, progress: bool
    ) -> tuple[Any, Any]:
        model, (m, n) = self._model, self.shape
        if model.ridge:
            raise ValueError("a ridge biases x, so standard errors would mislead; fit with ridge=0")
        errors = np.full((n + 1, b.shape[1]), np.nan)
        if self.rank != m and not isinstance(self._solver, EmptySolver) and b.shape[1]:
            with Job(progress, "standard errors"):
                factor = self._exact_factor("standard errors")
                x = np.vstack([solution.x, solution.intercept])[: n + model.intercept]
                targets, split = weighted_targets(model, b), needs_split(model, b)
                errors[: len(x)] = standard_errors(model, factor, targets, x, norms, split, kind)
        dtype = real(np.promote_types(model.a.dtype, b.dtype))
        return present(errors[:n], dtype, model.a, b), present(errors[n], dtype, model.a, b)

    def _state(self) -> State:
        return {"arguments": self._arguments, "shape": self.shape}

    def _restore(self, state: State) -> None:
        self._arguments, self.shape = state["arguments"], state["shape"]

    def __getattr__(self, name: str) -> Any:
        # Only an object that was loaded and not yet used lacks these.
        if name not in ("_model", "_solver", "_exact"):
            raise AttributeError(f"'Factorization' object has no attribute {name!r}")
        vars(self).update(vars(factor(**self._arguments, rng=0)))
        return vars(self)[name]

    def __repr__(self) -> str:
        return f"Factorization(shape={self.shape}, rank={self.rank}, method={self.method!r})"


def lstsq(
    A: MatrixLike,
    b: MatrixLike,
    *,
    weights: MatrixLike = None,
    ridge: float = 0.0,
    intercept: bool = False,
    method: str = "auto",
    rcond: float | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> LstsqResult:
    """Minimise Σ wᵢ|aᵢᵀx + intercept − bᵢ|² + ridge·‖x‖², as accurately as LAPACK does.

    The backward error on unit-norm columns is at most 1e-15, or 5e-7 in float32. Where several x
    are optimal, the one of least norm is returned.

    Parameters
    ----------
    A : matrix of shape (m, n)
        Dense, sparse, on disk, Dask or a tensor; tall or wide, of any rank. A vector is one column.
    b : vector of length m, or matrix with m rows
        Several right-hand sides are solved together.
    weights : vector of length m, optional
        Weights of the squared residuals, zero or more.
    ridge : float
        The penalty on ‖x‖². It does not touch the intercept.
    intercept : bool
        Fit a constant term. Sparse input stays sparse.
    method : {"auto", "direct", "gram", "sketch", "iterative"}
        The preconditioner. Every route reaches the same accuracy or raises.
    rcond : float, optional
        Singular values of the unit-norm columns below this share of the largest count as zero.
        For a wide matrix they are those of the unit-norm rows. The default is 3e-14, or 5e-7 if
        A is float32.
    rng : int, Generator or None
        The seed of the sketch, if one is used. It affects only rounding.
    progress : bool
        Show a progress bar.

    Returns
    -------
    LstsqResult

    Raises
    ------
    ConvergenceError
        If no allowed route reaches the accuracy.

    References
    ----------
    Epperly, Meier and Nakatsukasa, arXiv:2406.03468, for refinement that is backward stable.

    Examples
    --------
    >>> import sketchla as sla
    >>> fit = sla.lstsq([0, 1, 2], [1, 3, 5], intercept=True)
    >>> fit.x.round(6), round(fit.intercept, 6)
    (array([2.]), 1.0)
    """
    model = read_model(A, weights, ridge, intercept, rcond)
    targets = read_targets(b, model)
    with Job(progress, "lstsq") as job:
        solver = choose_solver(model, choice(method, "method", METHODS), targets.shape[1], rng)
        return Factorization(model, solver)._solve(targets, job)


def factor(
    A: MatrixLike,
    *,
    weights: MatrixLike = None,
    ridge: float = 0.0,
    intercept: bool = False,
    method: str = "auto",
    rcond: float | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> Factorization:
    """Factor a matrix once, to solve for right-hand sides that come later.

    Parameters
    ----------
    A, weights, ridge, intercept, method, rcond, rng, progress
        As in `lstsq`.

    Returns
    -------
    Factorization

    Examples
    --------
    >>> import sketchla as sla
    >>> F = sla.factor([[1, 0], [0, 1], [1, 1]])
    >>> F.solve([1, 2, 4]).x.round(4), F.leverage_scores().round(4)
    (array([1.3333, 2.3333]), array([0.6667, 0.6667, 0.6667]))
    """
    model = read_model(A, weights, ridge, intercept, rcond)
    with Job(progress, "factor"):
        solver = choose_solver(model, choice(method, "method", METHODS), None, rng)
        solver.prepare()
    factorization = Factorization(model, solver)
    factorization._arguments = {
        "A": _lasting(A),
        "weights": _lasting(weights),
        "ridge": model.ridge,
        "intercept": model.intercept,
        "method": method,
        "rcond": rcond,
    }
    return factorization


def _lasting(matrix: MatrixLike) -> MatrixLike:
    """Return an argument in a form that does not depend on the working directory."""
    return str(Path(matrix).absolute()) if isinstance(matrix, str | os.PathLike) else matrix
