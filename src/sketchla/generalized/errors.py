"""The standard errors of a fit: those of the weighted least squares that its last step solves."""

from dataclasses import dataclass
from typing import Any

from sketchla._cached import cached
from sketchla._types import Array
from sketchla.design.model import Model
from sketchla.factors.exact import exact_factor
from sketchla.generalized.fit import Estimate
from sketchla.least_squares.inference import ErrorSource, refuse_ridge
from sketchla.least_squares.sandwich import Sandwich
from sketchla.least_squares.spread import Errors, Residuals, Spread, counted_rows
from sketchla.rows import deliver

# The same data give the same loss, but for the order of its sums.
_SAME_LOSS = 1e-9


@dataclass
class GLMErrors(ErrorSource):
    """Reads the data of an estimate again."""

    estimate: Estimate
    #: As the user gave it.
    given: Model

    @property
    def model(self) -> Model:
        return self.given

    @cached
    def _sandwich(self) -> Sandwich:
        design = self.estimate.objective.weighted_design(self.estimate.centred)
        return Sandwich(self.given, exact_factor(design))

    def spread(
        self, kind: str, clusters: list[Array], columns: Array, correlation: bool
    ) -> Spread | None:
        objective, last = self.estimate.objective, self.estimate.last
        refuse_ridge(self.given)
        if self.given.is_empty:
            return None
        change = objective.evaluate(last.x).loss - last.loss
        if not abs(change) <= _SAME_LOSS * (last.loss + last.curvature):
            raise ValueError("A, y, weights or offset has changed since the fit; fit again")
        residuals = Residuals(objective.pearson_residuals(self.estimate.centred))
        # The family fixes the variance of a residual. It is 1 before the weights take their unit.
        unit = objective.responses.layout.unit
        errors = Errors(kind, counted_rows(self.given), clusters, dispersion=unit)
        return self._sandwich.spread(residuals, errors, columns, correlation=correlation)

    def present(self, values: Array) -> Any:
        a = self.given.a
        return (
            values.item() if values.ndim == 1 else deliver(values[..., 0].astype(a.dtype), a.device)
        )
