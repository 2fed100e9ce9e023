"""`lstsq` and `factor`. For the methods that they try, and in what order, see `plan.py`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sketchla._cached import cached
from sketchla._checks import choice, read_rng
from sketchla._stored import State, Stored
from sketchla._types import DType, MatrixLike, Seed, real
from sketchla.design.model import Model, read_model
from sketchla.least_squares.fit import ExactFactor, fit_result
from sketchla.least_squares.general import fit_general, read_operator_model, read_options
from sketchla.least_squares.plan import METHODS, Method, plan_solve
from sketchla.least_squares.problem import Problem, Solver, Targets, read_targets
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.solve import prepare_first, solve
from sketchla.rows import Job, Rows
from sketchla.subspace.leverage import exact_scores, model_leverage, tall_leverage


class _Prepared(NamedTuple):
    """A solver, and the methods from its own on, in case a solve fails its check."""

    problem: Problem
    solver: Solver
    plan: Sequence[Method]
    exact: ExactFactor


def _prepare(arguments: State, rng: Seed, progress: bool = False) -> _Prepared:
    options = {name: value for name, value in arguments.items() if name != "method"}
    problem, method = Problem(read_model(**options)), choice(arguments["method"], "method", METHODS)
    with Job(progress, "factor"):
        solver, plan = prepare_first(
            plan_solve(problem, method, None), problem, method, read_rng(rng)
        )
    return _Prepared(problem, solver, plan, ExactFactor(problem, solver))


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

    def __init__(self, arguments: State, prepared: _Prepared) -> None:
        #: What `factor` was called with.
        self._arguments = arguments
        self.shape, self._prepared = prepared.problem.model.a.shape, prepared

    @cached
    def _prepared(self) -> _Prepared:
        # Only an object that was loaded from a pickle gets here.
        return _prepare(self._arguments, 0)

    @property
    def rank(self) -> int | None:
        """The rank, or None on the iterative route."""
        return self._prepared.exact.rank

    @property
    def cond(self) -> float | None:
        """The condition on unit-norm columns, or None on the iterative route."""
        return self._prepared.solver.cond

    @property
    def method(self) -> str:
        """The route that made the factorization."""
        return self._prepared.solver.method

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
        problem, solver, plan, exact = self._prepared
        with Job(progress, "solve") as job:
            targets = Targets(read_targets(b, problem.model), problem.model)
            if not targets.rows.shape[1]:
                return fit_result(exact, targets, None, job)
            used, solution = solve(plan, problem, targets, self._arguments["method"], 0, solver)
            exact = exact if used is solver else ExactFactor(problem, used)
            return fit_result(exact, targets, solution, job)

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
        model, exact = self._prepared.problem.model, self._prepared.exact
        with Job(progress, "leverage"):
            if self.rank is not None and (model.is_wide or model.is_empty):
                return model_leverage(model, for_user=True)
            factored, dtype = exact.factored("leverage scores"), real(model.a.dtype)
            scores = tall_leverage(factored.design, exact_scores(factored), dtype, lazy=True)
            return model.a.deliver_per_row(scores)

    def _state(self) -> State:
        return {"arguments": self._arguments, "shape": self.shape}

    def _restore(self, state: State) -> None:
        self._arguments, self.shape = state["arguments"], state["shape"]

    def __repr__(self) -> str:
        return f"Factorization(shape={self.shape}, rank={self.rank}, method={self.method!r})"


def lstsq(
    A: MatrixLike,
    b: MatrixLike,
    *,
    weights: MatrixLike = None,
    ridge: float = 0.0,
    penalty: MatrixLike = None,
    intercept: bool = False,
    method: str = "auto",
    rcond: float | None = None,
    rtol: float | None = None,
    x0: MatrixLike = None,
    rng: Seed = None,
    progress: bool = False,
) -> LstsqResult:
    """Minimise Σ wᵢ|aᵢᵀx + intercept − bᵢ|² + ridge·‖x‖², as accurately as LAPACK does.

    x is as accurate as Householder QR would make it in the input's precision. Where several x are
    optimal, the one of least norm is returned.

    Parameters
    ----------
    A : matrix or LinearOperator of shape (m, n)
        Dense, sparse, on disk, Dask or a tensor; tall or wide, of any rank. A vector is one column.
        An operator of SciPy or PyLops needs an adjoint, which is tested first.
    b : vector of length m, or matrix with m rows
        Several right-hand sides are solved together.
    weights : vector of length m, optional
        Weights of the squared residuals, zero or more.
    ridge : float
        The penalty on ‖x‖². It does not touch the intercept.
    penalty : matrix or LinearOperator of shape (p, n), optional
        A matrix L, which makes the penalty ridge·‖Lx‖².
    intercept : bool
        Fit a constant term. Sparse input stays sparse.
    method : {"auto", "direct", "gram", "sketch", "iterative"}
        The preconditioner. Every route reaches the same accuracy or raises.
    rcond : float, optional
        Singular values of the unit-norm columns below this share of the largest count as zero.
        For a wide matrix they are those of the unit-norm rows. The default is 3e-14, or 5e-7 if
        A is float32. A direction no larger than the rounding of the stored entries is zero too.
    rtol : float, optional
        A `backward_error` that will do, so that an iteration can stop early.
    x0 : array of x's shape, optional
        Where an iteration starts. Of several optimal x, the one nearest to it is returned.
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
    is_plain = penalty is None and rtol is None and x0 is None and not hasattr(A, "matvec")
    model = (read_model if is_plain else read_operator_model)(A, weights, ridge, intercept, rcond)
    method = choice(method, "method", METHODS)
    with Job(progress, "lstsq") as job:
        if is_plain:
            return fit_model(model, read_targets(b, model), method, rng, job)
        return fit_general(read_options(model, b, penalty, x0, rtol, method), rng, job)


def fit_model(
    model: Model, b: Rows, method: str, rng: Seed, job: Job, dtype: DType | None = None
) -> LstsqResult:
    """Do the work of `lstsq` on checked arguments, for a solution of the given type."""
    problem, targets = Problem(model), Targets(b, model, dtype)
    plan, rng = plan_solve(problem, method, b.shape[1]), None if rng is None else read_rng(rng)
    if b.shape[1]:
        solver, solution = solve(plan, problem, targets, method, rng)
    else:
        solver, solution = prepare_first(plan, problem, method, rng)[0], None
    return fit_result(ExactFactor(problem, solver), targets, solution, job)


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
    arguments = {"A": _lasting(A), "weights": _lasting(weights), "ridge": ridge}
    arguments |= {"intercept": intercept, "method": method, "rcond": rcond}
    return Factorization(arguments, _prepare(arguments, rng, progress))


def _lasting(matrix: MatrixLike) -> MatrixLike:
    """Return an argument in a form that does not depend on the working directory."""
    return str(Path(matrix).absolute()) if isinstance(matrix, str | os.PathLike) else matrix
