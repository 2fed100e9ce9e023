"""What `sketchla lstsq` prints and writes for matrices, samples, sketches and ridge fits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from sketchla._cached import cached
from sketchla._types import Array
from sketchla.cli import report
from sketchla.cli.outputs import TABLES, Outputs
from sketchla.least_squares.result import LstsqResult
from sketchla.operators import RowsOperator
from sketchla.regression.intervals import CONFIDENCE, tests
from sketchla.rows import Job
from sketchla.tables.data import Data
from sketchla.tables.settings import INTERCEPT


def _first(values: Array) -> Array:
    """Return the real parts that belong to the first right-hand side."""
    return np.asarray((values if values.ndim == 1 else values[:, 0]).real, float)


@dataclass(frozen=True)
class Solved:
    """A least-squares solution, with the kind of its standard errors."""

    data: Data
    fit: LstsqResult
    kind: str

    def _stacked(self, x: Array, constant: Any) -> Array:
        """Put the intercept's row first, if there is one."""
        first = np.asarray(constant, x.dtype)[None]
        return np.concatenate([first, x]) if self.data.intercept else x

    @cached
    def names(self) -> list[str]:
        numbers = map(str, range(1, len(self.fit.x) + 1))
        return [INTERCEPT] * bool(self.data.intercept) + list(self.data.names or numbers)

    @cached
    def x(self) -> Array:
        return self._stacked(self.fit.x, self.fit.intercept)

    @cached
    def errors(self) -> Array | None:
        if self.kind == "none":
            return None
        progress = report.on_terminal()
        return self._stacked(
            *self.fit.standard_errors(self.kind, intercept=True, progress=progress)
        )

    @cached
    def columns(self) -> dict[str, Array]:
        """The table of coefficients, with a pair of columns for each right-hand side."""
        columns, x = {"name": np.array(self.names, object)}, self.x
        for k in range(1 if x.ndim == 1 else x.shape[1]):
            for title, values in (("coefficient", x), ("standard_error", self.errors)):
                if values is not None:
                    key = title if x.ndim == 1 else f"{title}_{k + 1}"
                    columns[key] = values if x.ndim == 1 else values[:, k]
        return columns

    def write(self, outputs: Outputs, path: Path | None) -> None:
        """Write the coefficients."""
        # This computes the errors, whose failure must come before any file appears.
        columns = self.columns
        if path and self.data.names and path.suffix.lower() in TABLES:
            outputs.columns(path, columns)
        elif path:
            outputs.matrix(path, self.x)

    def draw(self, outputs: Outputs, path: Path) -> None:
        """Draw the coefficients and the residuals of the first right-hand side."""
        from sketchla.plot.regression import draw_intervals, draw_residuals

        data, fit, b = self.data, self.fit, self.data.target
        assert b is not None
        with Job(report.on_terminal(), "residuals"):
            first = fit.x[:, None] if fit.x.ndim == 1 else fit.x[:, :1]
            fitted = _first(RowsOperator(data.rows).times(first) + np.ravel(fit.intercept)[0])
        residuals, x = _first(b.dense(b.dtype)) - fitted, _first(self.x)
        errors = x * np.nan if self.errors is None else _first(self.errors)
        bounds = tests(x, errors, len(fitted) - (fit.rank or 0), CONFIDENCE)
        shown = slice(bool(data.intercept and len(x) > 1), None)
        intervals = x[shown], bounds["lower"][shown], bounds["upper"][shown]
        # A sample's or a sketch's rows were divided by their scale, and are drawn as in its file.
        scale = data.scale if data.intercept and data.scale is not None else 1
        outputs.picture(
            path,
            lambda _, ax: draw_intervals(self.names[shown], *intervals, ax),
            lambda _, ax: draw_residuals(fitted * scale, residuals * scale, ax),
        )

    def print(self, as_json: bool, *, with_table: bool) -> None:
        """Print the solution, or one JSON object."""
        data, fit, names = self.data, self.fit, self.names
        norms = np.asarray(fit.residual_norm).tolist()
        facts: dict[str, Any] = {"rank": fit.rank, "residual_norm": norms, **data.counts()}
        if as_json:
            model = {"names": names, "coefficients": self.x, "standard_errors": self.errors}
            route = {"cond": fit.cond, "backward_error": fit.backward_error, "method": fit.method}
            about = {"errors": self.kind, "baselines": data.baselines}
            report.print_json({**model, **about, **facts, **route})
            return
        if with_table:
            lines = zip(*(column.tolist() for column in self.columns.values()), strict=True)
            report.print_table([title.replace("_", " ") for title in self.columns], lines)
        report.print_facts(facts | ({"baselines": list(data.baselines)} if data.baselines else {}))
        if fit.rank is not None and fit.rank < len(names):
            click.echo(
                f"\nThe data determine only {fit.rank} combinations of the {len(names)} "
                "coefficients; this is the solution of least norm."
            )
