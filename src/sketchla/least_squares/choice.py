"""The choice of solver for a model."""

from functools import partial

from sketchla._checks import memory_limit, read_rng
from sketchla._types import Seed, double
from sketchla.design.model import Model
from sketchla.design.tall import (
    tall_design,
)
from sketchla.design.wide import WideDesign
from sketchla.factors.plan import factor_bytes
from sketchla.least_squares.iterative_solver import IterativeSolver
from sketchla.least_squares.solvers import EmptySolver, Solver, TallSolver
from sketchla.least_squares.wide_solver import WideSolver
from sketchla.rows.costs import Costs

#: Seconds of factoring from which sparse input tries the iterative route first.
_SLOW_FACTOR = 3.0


def _factoring_solver(model: Model, method: str, k: int, rng: Seed) -> Solver:
    if model.is_wide:
        return WideSolver(model, method, k, rng)
    return TallSolver(model, tall_design(model), method, k, rng)


def choose_solver(model: Model, method: str, sides: int | None, rng: Seed) -> Solver:
    """Return the solver for one solve with this many right-hand sides, or for many solves."""
    # Planning for several sides favours a better factor over a cheaper one.
    once, k = sides is not None, 8 if sides is None else sides
    a, rng = model.a, None if rng is None else read_rng(rng)
    if a.shape[0] == 0 or a.shape[1] + model.intercept == 0:
        return EmptySolver(model)
    if method == "iterative":
        if model.rcond is not None:
            raise ValueError("method='iterative' has no factor to apply rcond to; drop one of them")
        return IterativeSolver(model, None, 0.0)
    if method == "auto" and a.is_sparse and model.rcond is None and min(a.shape) > 500:
        if factor_bytes(min(a.shape), double(a.dtype).itemsize) > memory_limit() / 2:
            return IterativeSolver(model, None, 0.0)
        seconds = Costs(WideDesign(model).rows if model.is_wide else a).gram()
        step = Costs(a, k).residual
        solver = IterativeSolver(model, partial(_factoring_solver, model, method, k, rng), seconds)
        # A single ridge fit has no rank to find and no standard errors, so it loses nothing.
        if seconds > (50 * step if model.ridge and once else max(_SLOW_FACTOR, 300 * step)):
            return solver
        # The attempt gives up early on most matrices that it would not settle in its time.
        may_prove = once and seconds > 45 * step and not (model.ridge or a.slow_to_read)
        if may_prove and solver.proves_rank(0.45 * seconds):
            return solver
    return _factoring_solver(model, method, k, rng)
