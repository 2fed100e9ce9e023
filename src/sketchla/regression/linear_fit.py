"""A linear model together with its data, without and with absorbed effects.

The regressors and the target are first projected off the effects. What is left has the same slopes
and residuals as the whole model (Frisch and Waugh, 1933; Lovell, 1963), and few columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketchla._cached import cached
from sketchla._types import EPS, FLOAT64, Array, Seed
from sketchla.design.model import Model
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.least_squares.absorb import RTOL, Absorber, Categories, Projection
from sketchla.least_squares.spread import Errors, Spread
from sketchla.regression.predictor import Predictor
from sketchla.regression.slopes import Slopes
from sketchla.rows import Rows, in_memory, per_row
from sketchla.rows.columns import on_host, side_by_side, some_columns
from sketchla.rows.summaries import column_norms
from sketchla.subspace.leverage import exact_scores, tall_leverage

# Above this condition, the error of a projection could pass for a weak direction of the slopes.
_MILD_COND = 1e3
# As for HC2 and HC3, a leverage this near to 1 counts as 1.
_SATURATED = 1e-9
# A null vector with terms of size 1 moves a determined prediction by less than this, and by this
# many times the rounding of the columns. It moves others by more, but for a chance of about 1e-6.
_NULL_TOLERANCE, _NULL_ROUNDINGS = 1e-6, 16


class Columns(NamedTuple):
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


class PlainFit:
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

    def columns(self) -> Columns:
        design, weights = self.slopes.inference[0].rough.design, self.model.weights
        norms = design.norms / design.units * (True if design.zero is None else ~design.zero)
        centres = np.zeros(len(norms)) if design.shift is None else np.append(design.shift, 0)
        roots = in_memory(np.sqrt(on_host(weights))) if weights else None
        return Columns(centres, norms, column_norms(roots)[0] if roots else self.errors.rows**0.5)

    def target_norms(self) -> tuple[float, float | None]:
        """Return the weighted norm of y about a fitted mean, and within the effects."""
        return column_norms(self.slopes.targets.design.rows)[0], None

    def _predicting(self, slopes: Array, null: Array) -> tuple[Array, Array, list[Array]]:
        """Return the centres, the constants and the levels of a `Predictor`."""
        centred, targets = self.slopes.solution.centred, self.slopes.targets
        if not self.model.intercept:
            return np.zeros(len(slopes)), np.zeros(2), []
        centres, constant = np.zeros(len(slopes)), self.slopes.solution.intercept[0]
        if centred is not None and self.slopes.has_factor and targets.design.shift is not None:
            centres, constant = (
                self.columns().centres[:-1],
                centred[-1, 0] + targets.design.shift[0],
            )
        offset = 0 if targets.offsets is None else targets.offsets[0]
        return centres, np.array([constant + offset, null[-1]]), []

    @cached
    def predictor(self) -> Predictor:
        model, n, tolerance = self.model, self.x.shape[1], _NULL_TOLERANCE
        null = np.zeros(len(self.slopes.coefficients))
        if self.slopes.has_factor:
            columns = self.columns()
            null, stored = (
                self.slopes.null_vector(columns.sizes),
                abs(columns.centres) + columns.sizes,
            )
            tolerance += _NULL_ROUNDINGS * model.a.rounding @ np.abs(stored * null)[:n]
        slopes = np.column_stack([self.slopes.coefficients, null])[:n]
        centres, constants, levels = self._predicting(slopes, null)
        offsets = np.zeros(n) if model.offsets is None else model.offsets
        return Predictor(offsets, centres, slopes, constants, levels, float(tolerance))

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

    def residuals(self) -> Array:
        weights, m = self.model.weights, self.y.shape[0]
        roots = np.sqrt(on_host(weights)[:, 0]) * self.unit if weights else np.ones(m)
        values = np.empty(m)
        if not (self.slopes.has_factor and roots.all()):
            values = on_host(self.y)[:, 0] - self.predictor(self.x, self.codes)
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


class AbsorbedFit(PlainFit):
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

    def columns(self) -> Columns:
        projection, kept = self.projection, slice(max(self.count, 1))
        weight = self.absorber.categories.split(self.absorber.masses)[0].sum()
        return Columns(projection.centres[kept], projection.centred_norms[kept], weight**0.5)

    def target_norms(self) -> tuple[float, float | None]:
        return self.projection.centred_norms[-1], self.projection.norms[-1]

    def _predicting(self, slopes: Array, null: Array) -> tuple[Array, Array, list[Array]]:
        absorber, projection = self.absorber, self.projection
        moved = projection.effects[:, :-1] @ slopes
        effects = absorber.normalised(projection.effects[:, -1] - moved[:, 0])
        null_effects = absorber.categories.split(absorber.null_vector() - moved[:, 1])
        constant = projection.centres[-1] + (0 if self._y_offset is None else self._y_offset[0])
        levels = list(map(np.column_stack, zip(effects, null_effects, strict=True)))
        return projection.centres[:-1], np.array([constant, 0]), levels

    @cached
    def absorbed_leverage(self) -> Array | None:
        return self.absorber.leverage()
