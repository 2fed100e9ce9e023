"""The numbers of a linear regression, from arrays: with absorbed effects and any kind of errors.

The regressors and the target are first projected off the effects. What is left has the same slopes
and residuals as the whole model (Frisch and Waugh, 1933; Lovell, 1963), and few columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketchla._cached import cached
from sketchla._checks import choice, overflow
from sketchla._types import EPS, FLOAT64, Array, Seed
from sketchla.design.model import Model, all_weights_zero, read_model
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.least_squares.absorb import RTOL, Absorber, Categories, Projection
from sketchla.least_squares.plan import METHODS
from sketchla.least_squares.problem import read_targets
from sketchla.least_squares.spread import Errors, Spread, check_kind, weighted_rows
from sketchla.regression.estimates import Estimates
from sketchla.regression.slopes import Slopes
from sketchla.rows import Rows, in_memory, per_row
from sketchla.rows.columns import on_host, side_by_side, some_columns
from sketchla.rows.summaries import column_norms
from sketchla.subspace.leverage import exact_scores, tall_leverage

__all__ = ["Estimates", "estimate"]

# Above this condition, the error of a projection could pass for a weak direction of the slopes.
_MILD_COND = 1e3
# Up to this many coefficients, their covariance costs little more than their errors.
_EAGER_COVARIANCE = 200
# As for HC2 and HC3, a leverage this near to 1 counts as 1.
_SATURATED = 1e-9
# A null vector with terms of size 1 moves a determined prediction by less than this, and by this
# many times the rounding of the columns. It moves others by more, but for a chance of about 1e-6.
_NULL_TOLERANCE, _NULL_ROUNDINGS = 1e-6, 16


class _Columns(NamedTuple):
    """What is known of the columns before the other columns explain them."""

    centres: Array
    #: Weighted norms about those centres, and the root of the total weight.
    norms: Array
    root_weight: float

    @property
    def sizes(self) -> Array:
        """A typical deviation of each column; for a constant one, its value or else 1."""
        spreads, centres = self.norms / self.root_weight, np.abs(self.centres)
        return np.where(spreads > 64 * EPS * centres, spreads, np.where(centres > 0, centres, 1))


class _Fit:
    """A plain model, with its data."""

    #: How many coefficients there are.
    count: int
    slopes: Slopes
    #: The root of what the weights were multiplied by, to keep their sums in range.
    unit = 1.0

    def __init__(self, model: Model, y: Rows, x: Rows, errors: Errors) -> None:
        self.model, self.y, self.x, self.errors = model, y, x, errors
        self.singletons = np.zeros(0, np.intp)
        self.codes: Sequence[Array] = ()

    def solve(self, method: str, rng: Seed) -> None:
        factored = self.errors.kind != "none" and method != "iterative"
        self.slopes = Slopes(self.model, self.y, method, rng, factored=factored)
        self.count = len(self.slopes.coefficients)

    def columns(self) -> _Columns:
        design, weights = self.slopes.inference[0].rough.design, self.model.weights
        norms = design.norms / design.units * (True if design.zero is None else ~design.zero)
        centres = np.zeros(len(norms)) if design.shift is None else np.append(design.shift, 0)
        roots = in_memory(np.sqrt(on_host(weights))) if weights else None
        return _Columns(centres, norms, column_norms(roots)[0] if roots else self.errors.rows**0.5)

    def target_norms(self) -> tuple[float, float | None]:
        """Return the weighted norm of y about a fitted mean, and within the effects."""
        return column_norms(self.slopes.targets.design.rows)[0], None

    def effects(self, solution: Array, null: Array) -> tuple[list[Array], list[Array]]:
        """Return the effects that go with a solution, and those that go with a null vector."""
        return [], []

    @cached
    def absorbed_leverage(self) -> Array | None:
        return None

    def spread(self, *, correlation: bool) -> Spread:
        (sandwich, residuals), errors = self.slopes.inference, self.errors
        if errors.kind == "none":
            raise ValueError("this fit was made without errors; fit again with a kind of errors")
        if errors.kind in ("HC2", "HC3"):
            errors = errors._replace(absorbed_leverage=self.absorbed_leverage)
        if errors.dispersion:
            errors = errors._replace(
                dispersion=errors.dispersion * (self.unit * residuals.units) ** 2
            )
        return sandwich.spread(residuals, errors, correlation=correlation)

    def _weighted_residuals(self) -> Array:
        """Return them in the units of the sandwich's."""
        sandwich, residuals = self.slopes.inference
        return np.asarray(per_row(residuals.signed, sandwich.rough.design.rows, residuals.b))[:, 0]

    def residuals(self, estimates: Estimates) -> Array:
        weights, m = self.model.weights, self.y.shape[0]
        roots = np.sqrt(on_host(weights)[:, 0]) * self.unit if weights else np.ones(m)
        values = np.empty(m)
        if not (self.slopes.has_factor and roots.all()):
            values = on_host(self.y)[:, 0] - estimates.predict(self.x, self.codes)
        if self.slopes.has_factor:
            # These were computed from centred columns, so large means have not rounded them.
            weighted = self._weighted_residuals() / self.slopes.inference[1].units
            np.divide(weighted, roots, out=values, where=roots > 0)
        values[self.singletons] = np.nan
        return values

    def leverage(self) -> Array:
        exact, absorbed = self.slopes.inference[0].exact, self.absorbed_leverage
        scores: Array = np.asarray(
            tall_leverage(exact.design, exact_scores(exact), FLOAT64, lazy=False)
        )
        scores = np.minimum(scores + (0 if absorbed is None else absorbed), 1)
        scores[self.singletons] = np.nan
        return scores

    def cooks_distance(self) -> Array:
        leverage, squares = self.leverage(), self.slopes.inference[1].squares
        # The leverages add up to the true rank, which the count for the errors may exceed.
        rank = round(float(np.nansum(leverage)))
        room = np.where(leverage < 1 - _SATURATED, 1 - leverage, np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = self._weighted_residuals() ** 2 / squares
            return np.asarray(shares * (self.errors.rows - rank) * leverage / (rank * room**2))


class _AbsorbedFit(_Fit):
    """A model with absorbed effects, whose slopes are those of the projected columns."""

    projection: Projection

    def absorb(self, codes: Sequence[Array], *, drop_singletons: bool) -> None:
        categories, used, weights = Categories(codes), self.errors.used, None
        if drop_singletons and (lone := categories.singletons(used)).any():
            self.singletons, used = np.flatnonzero(lone), ~lone if used is None else used & ~lone
            if not used.any():
                raise ValueError(
                    "no rows are left, since each is alone in a level of an absorbed category; "
                    "absorb coarser categories"
                )
            weights = used * 1.0
        if self.model.weights:
            self.unit = float(reciprocal_power_of_two(np.sqrt(self.model.largest_weight)))
            given = on_host(self.model.weights)[:, 0] * self.unit * self.unit
            weights = given if weights is None else given * weights
        self.codes, self.absorber = codes, Absorber(categories, weights)
        self.errors = self.errors._replace(
            rows=self.errors.rows - len(self.singletons),
            used=used,
            absorbed=categories.parameters(used, self.errors.clusters),
        )

    def solve(self, method: str, rng: Seed) -> None:
        self.count = n = self.x.shape[1]
        y, offset = self.y.without_large_offsets(self.model.weights)
        self._y_offset, both, start = offset, side_by_side([self.model.a, y]), None
        for rtol in RTOL, EPS:
            self.projection = self.absorber.project(both, start, rtol)
            start, rows = self.projection.effects, self.projection.rows
            # A column of zeros stands in for no columns, so that nothing else needs a special case.
            x = some_columns(rows, slice(n)) if n else in_memory(np.zeros((y.shape[0], 1)))
            within = Model(x), some_columns(rows, slice(n, None))
            self.slopes = Slopes(
                *within, "auto" if method == "iterative" else method, rng, factored=True
            )
            factor = self.slopes.inference[0].rough.factor
            if len(self.codes) == 1 or factor.cond < _MILD_COND:
                break

    def columns(self) -> _Columns:
        projection, kept = self.projection, slice(max(self.count, 1))
        weight = self.absorber.categories.split(self.absorber.masses)[0].sum()
        return _Columns(projection.centres[kept], projection.centred_norms[kept], weight**0.5)

    def target_norms(self) -> tuple[float, float | None]:
        return self.projection.centred_norms[-1], self.projection.norms[-1]

    def effects(self, solution: Array, null: Array) -> tuple[list[Array], list[Array]]:
        of_columns, absorber = self.projection.effects, self.absorber
        effects = absorber.normalised(of_columns @ np.append(-solution, 1))
        moved = absorber.null_vector() - of_columns[:, :-1] @ null
        null_effects = absorber.categories.split(moved)
        effects[0] += 0 if self._y_offset is None else self._y_offset
        if self.model.offsets is not None:
            effects[0] -= self.model.offsets @ solution
            null_effects[0] -= self.model.offsets @ null
        return effects, null_effects

    @cached
    def absorbed_leverage(self) -> Array | None:
        return self.absorber.leverage()


def _explained(residual_norm: float, norm: float) -> float:
    return 1 - (residual_norm / norm) ** 2 if norm > 0 else np.nan


def _estimates(fit: _Fit) -> Estimates:
    slopes, errors, count, model = fit.slopes, fit.errors, fit.count, fit.model
    solution, n = slopes.coefficients[:count], model.a.shape[1]
    if not np.isfinite(solution).all():
        raise overflow("the solution")
    spread = Spread(np.full((count, 1), np.nan), None, np.zeros((count, 1), bool))
    unexplained, null, tolerance = np.full(count, np.nan), np.zeros(count), _NULL_TOLERANCE
    if slopes.has_factor:
        columns, rounding = fit.columns(), model.a.rounding
        null = slopes.null_vector(columns.sizes)[:count]
        offsets = 0 if model.offsets is None else model.offsets
        centres = columns.centres[:n] + offsets
        null[n:] -= centres @ null[:n]
        tolerance += _NULL_ROUNDINGS * rounding * (abs(centres) + columns.sizes[:n]) @ abs(null[:n])
        if errors.kind != "none":
            spread = fit.spread(correlation=len(slopes.coefficients) <= _EAGER_COVARIANCE)
            with np.errstate(divide="ignore", invalid="ignore"):
                unexplained[:n] = np.nan_to_num(slopes.norms_left()[:n] / columns.norms[:n])
    rank = None if slopes.solver.rank is None else slopes.solver.rank + errors.absorbed
    freedom = np.nan if rank is None or rank >= errors.rows else errors.rows - rank
    left, (total, within) = slopes.solution.residual_norms[0], fit.target_norms()
    effects, null_effects = fit.effects(solution, null)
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
        effects=effects,
        null_solution=null,
        null_effects=null_effects,
        null_tolerance=float(tolerance),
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
    fit = (_AbsorbedFit if absorbed else _Fit)(model, y, x, kind)
    if isinstance(fit, _AbsorbedFit):
        fit.absorb(absorbed, drop_singletons=drop_singletons)
    fit.solve(choice(method, "method", METHODS), rng)
    return _estimates(fit)
