"""`sketchla lstsq`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import sketchla as sla
from sketchla._types import Array
from sketchla.cli import options, report
from sketchla.cli.inputs import read
from sketchla.cli.outputs import MATRICES, PICTURES, TABLES, Outputs
from sketchla.cli.reduced import unscaled
from sketchla.least_squares.plan import METHODS
from sketchla.least_squares.spread import KINDS
from sketchla.rows import Rows, as_rows
from sketchla.tables.data import Data
from sketchla.tables.settings import INTERCEPT, Dialect, Selection


def _right_hand_sides(path: Path, dialect: Dialect, a: Data) -> Rows:
    b = read(path, "b", dialect, whole=True).rows
    # The rows of a sample or a sketch were divided by their scale, to give them an intercept.
    if a.intercept and a.scale is not None and len(a.scale) == b.shape[0]:
        b = as_rows(unscaled(b.dense(b.dtype), a.scale), "b")
    b.is_vector = b.shape[1] == 1
    return b


def _stacked(x: Array, constant: Any, intercept: bool) -> Array:
    """Put the intercept's row first, if there is one."""
    return np.concatenate([np.asarray(constant, x.dtype)[None], x]) if intercept else x


def _lines(names: list[str], x: Array, errors: Array | None) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of the table of coefficients."""
    header, columns = ["name"], [names]
    for k in range(1 if x.ndim == 1 else x.shape[1]):
        for title, values in (("coefficient", x), ("standard_error", errors)):
            if values is not None:
                header.append(title if x.ndim == 1 else f"{title}_{k + 1}")
                columns.append((values if x.ndim == 1 else values[:, k]).tolist())
    return header, [list(row) for row in zip(*columns, strict=True)]


@click.command()
@click.argument("a", type=options.INPUT)
@click.argument("b", type=options.INPUT, required=False)
@options.selection
@click.option("--ridge", type=click.FloatRange(0), default=0.0, help="The penalty on |x|^2.")
@click.option(
    "--errors",
    "kind",
    type=click.Choice([*KINDS, "none"]),
    help="The kind of standard error.  [default: classical with --target, unless --ridge]",
)
@click.option("--method", type=click.Choice(METHODS), default="auto", help="The preconditioner.")
@options.output("the coefficients")
@options.plot("the convergence")
@options.seed
@options.as_json
@options.dialect
def lstsq(
    a: Path,
    b: Path | None,
    selection: Selection,
    ridge: float,
    kind: str | None,
    method: str,
    output: Path | None,
    plot: Path | None,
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
    """
    if (b is None) == (selection.target is None):
        raise click.UsageError("give either a second file or a --target column")
    if b and selection.drop_missing:
        raise click.UsageError("--drop-missing needs --target: two files must keep the same rows")
    if ridge and kind in KINDS:
        raise click.UsageError("--ridge biases the fit, so --errors would mislead; give only one")
    progress = report.on_terminal()
    with Outputs(a, b) as outputs:
        outputs.claim(output, MATRICES)
        outputs.claim(plot, PICTURES)
        data = read(a, "A", dialect, replace(selection, drop_missing=None) if b else selection)
        target = _right_hand_sides(b, dialect, data) if b else data.target
        intercept = bool(data.intercept)
        fit = sla.lstsq(
            data.rows,
            target,
            weights=data.weights,
            ridge=ridge,
            intercept=intercept,
            method=method,
            rng=seed,
            progress=progress,
        )
        kind = kind or ("none" if b or ridge or fit.rank is None else "classical")
        x, errors = _stacked(fit.x, fit.intercept, intercept), None
        if kind != "none":
            of_x, of_constant = fit.standard_errors(kind, intercept=True, progress=progress)
            errors = _stacked(of_x, of_constant, intercept)
        names = [INTERCEPT] * intercept + list(data.names or map(str, range(1, len(fit.x) + 1)))
        header, lines = _lines(names, x, errors)
        if output and data.names and output.suffix.lower() in TABLES:
            outputs.table(output, header, lines)
        elif output:
            outputs.matrix(output, x)
        if plot:
            outputs.picture(plot, lambda module, ax: module.convergence(fit, ax=ax))

    facts: dict[str, Any] = {
        "rank": fit.rank,
        "residual_norm": np.asarray(fit.residual_norm).tolist(),
        **data.counts(),
    }
    if as_json:
        model = {"names": names, "coefficients": x, "standard_errors": errors, "errors": kind}
        route = {"cond": fit.cond, "backward_error": fit.backward_error, "method": fit.method}
        report.print_json({**model, "baselines": data.baselines, **facts, **route})
        return
    if data.names or not output:
        report.print_table([title.replace("_", " ") for title in header], lines)
    report.print_facts({**facts, "baselines": list(data.baselines)} if data.baselines else facts)
    if fit.rank is not None and fit.rank < len(names):
        click.echo(
            f"\nThe data determine only {fit.rank} combinations of the {len(names)} coefficients; "
            "this is the solution of least norm."
        )
