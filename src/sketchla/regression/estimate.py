"""The numbers of a linear regression, from arrays: with absorbed effects and any errors."""

from collections.abc import Sequence

import numpy as np

from sketchla._checks import choice, overflow
from sketchla._types import Array, Seed
from sketchla.design.model import all_weights_zero, read_model
from sketchla.least_squares.plan import METHODS
from sketchla.least_squares.problem import read_targets
from sketchla.least_squares.spread import Errors, Spread, check_kind, weighted_rows
from sketchla.regression.estimates import Estimates
from sketchla.regression.linear_fit import AbsorbedFit, PlainFit
from sketchla.rows import Rows

__all__ = ["Estimates", "estimate"]

# Up to this many coefficients, their covariance costs little more than their errors.
_EAGER_COVARIANCE = 200


def _explained(residual_norm: float, norm: float) -> float:
    return 1 - (residual_norm / norm) ** 2 if norm > 0 else np.nan


def _estimates(fit: PlainFit) -> Estimates:
    slopes, errors, count, model = fit.slopes, fit.errors, fit.count, fit.model
    solution, n = slopes.coefficients[:count], model.a.shape[1]
    if not np.isfinite(solution).all():
        raise overflow("the solution")
    spread = Spread(np.full((count, 1), np.nan), None, np.zeros((count, 1), bool))
    unexplained = np.full(count, np.nan)
    if slopes.has_factor and errors.kind != "none":
        spread = fit.spread(correlation=len(slopes.coefficients) <= _EAGER_COVARIANCE)
        unexplained[:n] = np.nan_to_num(slopes.norms_left()[:n] / fit.columns().norms[:n])
    rank = None if slopes.solver.rank is None else slopes.solver.rank + errors.absorbed
    freedom = np.nan if rank is None or rank >= errors.rows else errors.rows - rank
    left, (total, within) = slopes.solution.residual_norms[0], fit.target_norms()
    return Estimates(
        solution=solution,
        standard_errors=spread.errors[:count, 0],
        undetermined=slopes.undetermined()[:count],
        unexplained=unexplained,
        variance_replaced=spread.replaced[:count, 0],
        correlation=None if spread.correlation is None else spread.correlation[:count, :count, 0],
        degrees_of_freedom=min(spread.cluster_counts) - 1 if spread.cluster_counts else freedom,
        rank=rank,
        rows_used=errors.rows,
        singletons=len(fit.singletons),
        cluster_counts=spread.cluster_counts,
        r_squared=float(_explained(left, total)),
        within_r_squared=None if within is None else float(_explained(left, within)),
        residual_norm=float(left / fit.unit),
        method=slopes.solver.method,
        cond=slopes.solver.cond,
        backward_error=slopes.solution.history[-1],
        data=fit,
    )


def estimate(
    x: Rows,
    y: Rows,
    *,
    weights: Rows | None = None,
    absorbed: Sequence[Array] = (),
    clusters: Sequence[Array] = (),
    errors: str = "classical",
    intercept: bool = True,
    method: str = "auto",
    rng: Seed = None,
    dispersion: float | None = None,
    drop_singletons: bool = True,
) -> Estimates:
    """Regress y on x and on the effects of some categories, given as codes that count from zero.

    `errors` may also be "none". `dispersion` is the variance of a weighted residual, for classical
    errors, where that is known. Absorbed effects include the intercept.
    """
    if errors != "none":
        check_kind(errors, "errors", clustered=bool(clusters))
    if "c" in (x.dtype.kind, y.dtype.kind):
        raise TypeError("a regression needs real numbers; use lstsq for complex ones")
    model = read_model(x, weights, intercept=intercept or bool(absorbed))
    if model.is_empty:
        raise ValueError("there is nothing to fit; give at least one row and one column")
    y, used = read_targets(y, model), weighted_rows(model)
    if not (rows := x.shape[0] if used is None else int(np.count_nonzero(used))):
        raise all_weights_zero()
    kind = Errors(errors, rows, clusters, used, dispersion=dispersion)
    fit = (AbsorbedFit if absorbed else PlainFit)(model, y, x, kind)
    if isinstance(fit, AbsorbedFit):
        fit.absorb(absorbed, drop_singletons=drop_singletons)
    fit.solve(choice(method, "method", METHODS), rng)
    return _estimates(fit)
