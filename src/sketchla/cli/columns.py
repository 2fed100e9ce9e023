"""`sketchla columns`."""

from pathlib import Path

import click

import sketchla as sla
from sketchla.cli import options, report
from sketchla.cli.lowrank import read_for_rank
from sketchla.cli.outputs import MATRICES, Outputs
from sketchla.lowrank.pca import standardized
from sketchla.rows import Job
from sketchla.tables.settings import Dialect, Selection


@click.command()
@click.argument("a", type=options.INPUT)
@click.option("-k", "--k", "k", type=options.COUNT, help="How many columns to choose.")
@click.option("--error", type=options.FRACTION, help="Or reach this relative Frobenius error.")
@click.option(
    "--standardize",
    is_flag=True,
    help="Centre each column and divide it by its standard deviation, so that all count alike.",
)
@options.features
@options.output("the coefficients, a row for each chosen column")
@options.seed
@options.as_json
@options.dialect
def columns(
    a: Path,
    k: int | None,
    error: float | None,
    standardize: bool,
    selection: Selection,
    output: Path | None,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """List the columns of A that explain the rest.

    Beside each is the relative error that it leaves, together with those above it.

    \b
    Examples:
      sketchla columns sensors.csv --standardize --error 0.1
      sketchla columns counts.npz -k 50 -o coefficients.npy
    """
    options.exactly_one(k=k, error=error)
    with Outputs(a) as outputs, Job(report.on_terminal(), "columns"):
        outputs.claim(output, MATRICES)
        data = read_for_rank(a, dialect, selection, k)
        if standardize and data.is_reduced:
            raise ValueError(
                f"{a} holds weighted rows, whose mean is not that of the data; "
                "use --standardize on the file that they came from"
            )
        rows = standardized(data.rows) if standardize else data.rows
        chosen = sla.select_columns(rows, k, error=error, rng=seed)
        if output:
            outputs.matrix(output, chosen.coefficients, data.names)
    numbers = (chosen.indices + 1).tolist()
    names = [data.names[number - 1] for number in numbers] if data.names else []
    facts = {"relative_error": chosen.relative_error, **data.counts()}
    if as_json:
        coefficients = {} if output else {"coefficients": chosen.coefficients}
        listed = {"columns": numbers, "chosen": names, "errors": chosen.errors}
        report.print_json({**listed, "names": data.names, **coefficients, **facts})
        return
    report.print_table(["column", "error"], zip(names or numbers, chosen.errors, strict=True))
    report.print_facts(facts)
