"""`sketchla lstsq`."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

import sketchla as sla
from sketchla.cli import options, regression, report
from sketchla.cli.inputs import as_data, read, read_any
from sketchla.cli.outputs import MATRICES, PICTURES, Outputs
from sketchla.cli.reduced import unscaled
from sketchla.cli.solved import Solved
from sketchla.least_squares.plan import METHODS
from sketchla.least_squares.spread import KINDS
from sketchla.regression.regress import FAMILY_NAMES
from sketchla.rows import Rows, as_rows
from sketchla.rows.source import only_call
from sketchla.tables.data import Data
from sketchla.tables.settings import Dialect, Selection
from sketchla.tables.table import Table


def _right_hand_sides(path: Path, dialect: Dialect, a: Data) -> Rows:
    b = read(path, "b", dialect, whole=True).rows
    # The rows of a sample or a sketch were divided by their scale, to give them an intercept.
    if a.intercept and a.scale is not None and len(a.scale) == b.shape[0]:
        b = as_rows(unscaled(b.dense(b.dtype), a.scale), "b")
    b.is_vector = b.shape[1] == 1
    return b


def _regression_options(selection: Selection, family: str, files: regression.Files) -> list[str]:
    """List the options in use that need a table of observations and a fit without a ridge."""
    given = {
        "absorb": selection.absorb,
        "cluster": selection.cluster,
        "family": family != "gaussian",
        **vars(files),
    }
    return [f"--{name}" for name, value in given.items() if value]


@click.command()
@click.argument("a", type=options.INPUT)
@click.argument("b", type=options.INPUT, required=False)
@options.regression
@click.option(
    "--family",
    type=click.Choice(FAMILY_NAMES),
    default="gaussian",
    help="The model: linear, for labels of 0 and 1, or for counts.",
)
@click.option("--ridge", type=click.FloatRange(0), default=0.0, help="The penalty on |x|^2.")
@click.option(
    "--errors",
    "kind",
    type=click.Choice([*KINDS, "none"]),
    help="The kind of standard error.  [default: classical with --target, unless --ridge]",
)
@click.option("--method", type=click.Choice(METHODS), default="auto", help="The preconditioner.")
@options.output("the coefficients")
@options.plot("the coefficients and the residuals")
@regression.files
@options.seed
@options.as_json
@options.dialect
def lstsq(
    a: Path,
    b: Path | None,
    selection: Selection,
    family: str,
    ridge: float,
    kind: str | None,
    method: str,
    output: Path | None,
    plot: Path | None,
    files: regression.Files,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """Solve least squares, for a matrix A and right-hand sides B, or for a table.

    \b
    Examples:
      sketchla lstsq A.npy b.npy -o x.npy
      sketchla lstsq flights.csv.gz --target arr_delay --features dep_delay,distance \\
          --categorical carrier,origin --drop-missing
      sketchla lstsq panel.parquet --target wage --absorb worker,firm --cluster firm
    """
    if (b is None) == (selection.target is None):
        raise click.UsageError("give either a second file or a --target column")
    if b and selection.drop_missing:
        raise click.UsageError("--drop-missing needs --target: two files must keep the same rows")
    if ridge and kind in KINDS:
        raise click.UsageError("--ridge biases the fit, so --errors would mislead; give only one")
    if (needs := _regression_options(selection, family, files)) and (b or ridge):
        rival = "a second file; name a --target column" if b else "--ridge; give only one"
        raise click.UsageError(f"{needs[0]} does not go with {rival}")
    if files.effects and not selection.absorb:
        raise click.UsageError("--effects writes absorbed effects; name columns with --absorb")
    how: dict[str, Any] = {"method": method, "rng": seed, "progress": report.on_terminal()}
    # Levels make sparse matrices, for which the compiled loops are loaded anyway.
    has_levels = selection.absorb or selection.categorical
    with Outputs(a, b, files.predict) as outputs, nullcontext() if has_levels else only_call():
        outputs.claim(output, MATRICES)
        outputs.claim(plot, PICTURES)
        files.claim(outputs)
        found = read_any(a, "A", dialect, replace(selection, drop_missing=None) if b else selection)
        if isinstance(found, Table) and not (b or ridge):
            from sketchla.regression.fit import fit_table

            fitted = fit_table(found, kind or "classical", dialect, family=family, **how)
            regression.write_fit(fitted, outputs, output, plot, files)
            show = partial(regression.print_fit, fitted)
        elif needs:
            raise ValueError(
                f"{a} holds the weighted rows of a sample or a sketch; "
                f"use {needs[0]} on the table that it came from"
            )
        else:
            data = as_data(found, "A")
            data = replace(data, target=_right_hand_sides(b, dialect, data)) if b else data
            intercept = bool(data.intercept)
            fit = sla.lstsq(
                data.rows,
                data.target,
                weights=data.weights,
                ridge=ridge,
                intercept=intercept,
                **how,
            )
            usual = "none" if ridge or fit.rank is None else "classical"
            solved = Solved(data, fit, kind or ("none" if b else usual))
            solved.write(outputs, output)
            if plot:
                replace(solved, kind=kind or usual).draw(outputs, plot)
            show = partial(solved.print, with_table=bool(data.names or not output))
    show(as_json)
