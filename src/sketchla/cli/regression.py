"""What `sketchla lstsq` prints and writes for the regression of a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from sketchla._types import Array
from sketchla.cli import options, report
from sketchla.cli.outputs import MATRICES, TABLES, Outputs
from sketchla.regression.intervals import CONFIDENCE
from sketchla.regression.result import RegressionResult

if TYPE_CHECKING:
    from sketchla.regression.fitted import Fitted

_SPELLED_OUT = "name", "coefficient", "standard_error"
_FACTS = "r_squared", "within_r_squared", "degrees_of_freedom", "rank", "residual_norm", "rows_used"
_FACTS_OF_THE_SOLVE = "cond", "backward_error", "method"


@dataclass(frozen=True)
class Files:
    """The files that only a regression reads or writes."""

    residuals: Path | None
    influence: Path | None
    effects: Path | None
    predict: Path | None
    predictions: Path | None

    def claim(self, outputs: Outputs) -> None:
        """Refuse what cannot be written."""
        if (self.predict is None) != (self.predictions is None):
            raise click.UsageError("give --predict TABLE and --predictions FILE together")
        for path in (self.residuals, self.influence, self.predictions):
            outputs.claim(path, MATRICES)
        outputs.claim(self.effects, TABLES)


files = options.bundle(
    "files",
    Files,
    click.option("--residuals", type=options.OUTPUT, help="Write each row's fit and residual."),
    click.option(
        "--influence", type=options.OUTPUT, help="Write each row's leverage and Cook's distance."
    ),
    click.option("--effects", type=options.OUTPUT, help="Write the effects of --absorb."),
    click.option("--predict", type=options.INPUT, help="A second table, to predict for."),
    click.option("--predictions", type=options.OUTPUT, help="Write the predictions for it."),
)


def _write_by_row(outputs: Outputs, path: Path, columns: dict[str, Array]) -> None:
    arrays = list(columns.values())
    if path.suffix.lower() in TABLES:
        outputs.columns(path, {"row": np.arange(len(arrays[0])) + 1, **columns})
    else:
        outputs.matrix(path, np.column_stack(arrays) if arrays[1:] else arrays[0])


def _effects(fit: "Fitted") -> dict[str, Array]:
    names = np.array(fit.about.absorbed, object)
    levels, effects = zip(*map(fit.effects, range(len(names))), strict=True)
    categories = np.repeat(names, list(map(len, levels)))
    return {"category": categories, "level": np.hstack(levels), "effect": np.hstack(effects)}


def write_fit(
    fit: "Fitted", outputs: Outputs, output: Path | None, plot: Path | None, files: Files
) -> None:
    """Write every file that was asked for."""
    progress, solution = report.on_terminal(), fit.about.in_order(fit.estimates.solution)
    notes = list(fit.about.notes)
    if files.predict and files.predictions:
        values, told = fit.predict(files.predict, {}, progress)
        _write_by_row(outputs, files.predictions, {"prediction": values})
        notes += told
    if output and output.suffix.lower() in TABLES:
        columns = fit.coefficients(CONFIDENCE) | {"coefficient": solution}
        wanted = ["name", "coefficient"] if fit.about.errors == "none" else columns
        outputs.columns(output, {name: columns[name] for name in wanted})
    elif output:
        outputs.matrix(output, solution)
    if files.residuals:
        columns = {"fitted": fit.fitted_values(progress), "residual": fit.residuals(progress)}
        _write_by_row(outputs, files.residuals, columns)
    if files.influence:
        _write_by_row(outputs, files.influence, fit.influence(progress))
    if files.effects:
        outputs.columns(files.effects, _effects(fit))
    if plot:
        result = RegressionResult(fit)
        panels = [
            lambda module, ax: module.coefficients(result, ax=ax),
            lambda module, ax: module.residuals(result, ax=ax),
        ]
        outputs.picture(plot, *panels[not fit.about.names :])
    for note in notes:
        report.warn(note)


def _as_json(fit: "Fitted") -> dict[str, Any]:
    estimates, about, columns = fit.estimates, fit.about, fit.coefficients(CONFIDENCE)
    has_errors = about.errors != "none"
    tests = {name: values for name, values in columns.items() if name not in _SPELLED_OUT}
    return {
        "names": about.names,
        "coefficients": about.in_order(estimates.solution),
        "standard_errors": columns["standard_error"] if has_errors else None,
        **(tests if has_errors else dict.fromkeys(tests)),
        "errors": "clustered" if about.clusters and has_errors else about.errors,
        "clusters": dict(zip(about.clusters, estimates.cluster_counts, strict=False)),
        "absorbed": about.levels_absorbed(estimates),
        "baselines": about.baselines,
        "undetermined": about.named(estimates.undetermined),
        "nearly_undetermined": about.named(estimates.nearly_undetermined),
        "variance_replaced": about.named(estimates.variance_replaced),
        **{name: getattr(estimates, name) for name in (*_FACTS, *_FACTS_OF_THE_SOLVE)},
        "rows_dropped": about.rows - estimates.rows_used,
        "singletons": about.singletons,
        **{name: getattr(about, name) for name in ("family", "deviance", "uninformative")},
    }


def print_fit(fit: "Fitted", as_json: bool) -> None:
    """Print the summary, or one JSON object."""
    if as_json:
        report.print_json(_as_json(fit))
    else:
        click.echo(fit.summary().text(most_rows=None))
