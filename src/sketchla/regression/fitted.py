"""A fitted table, and all that can be asked of it as named arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sketchla._stored import State
from sketchla._types import Array
from sketchla.generalized.families import FAMILIES
from sketchla.regression.description import Description
from sketchla.regression.estimates import Estimates
from sketchla.regression.intervals import CONFIDENCE, tests
from sketchla.regression.summary import Summary
from sketchla.regression.terms import Terms
from sketchla.rows import Job, Rows
from sketchla.rows.columns import on_host
from sketchla.tables.read import read_table
from sketchla.tables.settings import Dialect
from sketchla.tables.wording import counted


def _lined_up(values: Array, dropped: Array) -> Array:
    """Put NaN at the positions of dropped rows, so that values line up with their table."""
    return np.insert(values, dropped - np.arange(len(dropped)), np.nan)


@dataclass(frozen=True)
class FittedRows:
    """What a fit holds of its table's rows. A pickle leaves it behind."""

    x: Rows
    y: Rows
    absorbed: list[Array]
    #: The positions of the rows that the numerics never saw.
    dropped: Array
    #: A pandas frame's index.
    labels: Any


@dataclass(frozen=True)
class Fitted:
    """What stands behind `RegressionResult` and the command line's output."""

    estimates: Estimates
    terms: Terms
    about: Description
    rows: FittedRows | None = None

    def coefficients(self, confidence: float) -> dict[str, Any]:
        """Return the columns of the table of coefficients."""
        fit, about = self.estimates, self.about
        x, errors = map(about.in_order, (fit.coefficients, fit.standard_errors))
        given = {"name": np.array(about.names, object), "coefficient": x, "standard_error": errors}
        return given | tests(x, errors, fit.degrees_of_freedom, confidence)

    def summary(self) -> Summary:
        """Return the summary."""
        return self.about.summary(self.estimates, self.coefficients(CONFIDENCE))

    def effects(self, place: int) -> tuple[Array, Array]:
        """Return an absorbed category's levels in order, and their effects."""
        levels, effects = self.terms.absorbed[place][1], self.estimates.effects[place]
        fitted = np.flatnonzero(~np.isnan(effects))
        # A file's levels are in order already, which for numbers is not that of their text.
        order = fitted[np.argsort(levels[fitted])] if self.about.library else fitted
        return levels[order], effects[order]

    def own_rows(self, wanted: str) -> FittedRows:
        """Return the table's rows, or explain their absence."""
        if self.rows is None:
            raise ValueError(f"a pickled fit holds no rows; get {wanted} before pickling")
        return self.rows

    def _means(self, x: Rows, absorbed: list[Array]) -> Array:
        predictors, family = self.estimates.predict(x, absorbed), FAMILIES.get(self.about.family)
        return family.mean(predictors) if family else predictors

    def fitted_values(self, progress: bool) -> Array:
        """Return the prediction for each of the table's rows."""
        rows = self.own_rows("the fitted values")
        with Job(progress, "predict"):
            return _lined_up(self._means(rows.x, rows.absorbed), rows.dropped)

    def residuals(self, progress: bool) -> Array:
        """Return the residual of each of the table's rows."""
        rows = self.own_rows("the residuals")
        with Job(progress, "residuals"):
            if self.about.family not in FAMILIES:
                return _lined_up(self.estimates.residuals(), rows.dropped)
            return _lined_up(
                on_host(rows.y)[:, 0] - self._means(rows.x, rows.absorbed), rows.dropped
            )

    def influence(self, progress: bool) -> dict[str, Array]:
        """Return the leverage and Cook's distance of each of the table's rows."""
        rows, fit = self.own_rows("the influence"), self.estimates
        with Job(progress, "influence"):
            measures = {"leverage": fit.leverage(), "cooks_distance": fit.cooks_distance()}
            if self.about.family in FAMILIES:
                # The family fixes the variance, which a linear regression estimates.
                freedom = fit.rows_used - np.round(np.nansum(measures["leverage"]))
                measures["cooks_distance"] *= fit.residual_norm**2 / freedom
        return {name: _lined_up(values, rows.dropped) for name, values in measures.items()}

    def predict(self, new: Any, options: dict[str, Any], progress: bool) -> tuple[Array, list[str]]:
        """Return the predictions for another table, and what the user should be told of them."""
        dialect = Dialect.from_keywords({**self.about.dialect, **options})
        table = read_table(new, "new", self.terms.choose, dialect, progress)
        if not table.rows:
            return np.full(len(table.dropped), np.nan), list(table.header.notes)
        with Job(progress, "predict"):
            x, absorbed, is_known, notes = self.terms.rows_of(table, self.estimates.effects)
            values = self._means(x, absorbed)
        if (is_open := np.isnan(values) & is_known).any():
            first = table.positions()[is_open.argmax()] + table.header.is_file
            count = counted(int(is_open.sum()), "row")
            notes.append(
                f"{table.header.path}: the prediction is NaN in {count}, such as row {first}, "
                "since the fitted data do not determine that combination of values and levels"
            )
        values = _lined_up(np.where(is_known, values, np.nan), table.dropped)
        return values, [*table.header.notes, *notes]

    def state(self) -> State:
        """Return all but the rows as plain data."""
        parts = {"terms": vars(self.terms), "description": vars(self.about)}
        return {"estimates": self.estimates.state(), **parts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Undo `state`."""
        parts = Terms(**state["terms"]), Description(**state["description"])
        return cls(Estimates(**state["estimates"]), *parts)
