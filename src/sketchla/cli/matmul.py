"""`sketchla matmul`."""

from pathlib import Path

import click
import numpy as np

import sketchla as sla
from sketchla.cli import options, report
from sketchla.cli.inputs import read
from sketchla.cli.outputs import MATRICES, PICTURES, Outputs
from sketchla.tables.settings import Dialect


@click.command()
@click.argument("a", type=options.INPUT)
@click.argument("b", type=options.INPUT)
@click.option(
    "--rtol",
    type=click.FloatRange(0, 1, max_open=True),
    help="The relative Frobenius error allowed; 0 is exact.",
)
@click.option("--samples", type=options.COUNT, help="Use this many terms instead.")
@click.option(
    "--confidence",
    type=options.FRACTION,
    default=0.95,
    show_default=True,
    help="The share of seeds in which --rtol holds.",
)
@click.option("--balanced", is_flag=True, help="Give A's rows and B's columns equal weight.")
@click.option("--transpose-a", is_flag=True, help="Multiply the transpose of A by B.")
@options.output("the product")
@options.plot("the error against the sample size")
@options.seed
@options.as_json
@options.dialect
def matmul(
    a: Path,
    b: Path,
    rtol: float | None,
    samples: int | None,
    confidence: float,
    balanced: bool,
    transpose_a: bool,
    output: Path | None,
    plot: Path | None,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """Estimate the product of A and B from a sample of its terms.

    \b
    Examples:
      sketchla matmul A.npy B.npy --rtol 0.05 -o C.npy
      sketchla matmul X.csv X.csv --transpose-a --samples 500
    """
    options.exactly_one(rtol=rtol, samples=samples)
    with Outputs(a, b) as outputs:
        outputs.claim(output, MATRICES)
        outputs.claim(plot, PICTURES)
        first = read(a, "A", dialect, whole=True)
        second = first if a.samefile(b) else read(b, "B", dialect, whole=True)
        left = first.rows.transposed() if transpose_a and not first.rows.is_vector else first.rows
        inner, length = left.shape[0 if left.is_vector else 1], second.rows.shape[0]
        if inner != length and left.shape[0] == length and not transpose_a:
            raise ValueError(
                f"{a} has {inner} columns and {b} has {length} rows; did you mean --transpose-a?"
            )
        product = sla.matmul(
            left,
            second.rows,
            rtol=rtol,
            samples=samples,
            confidence=confidence,
            balanced=balanced,
            rng=seed,
            progress=report.on_terminal(),
        )
        value = np.asarray(product)
        if output:
            outputs.matrix(output, value)
        if plot:
            outputs.picture(plot, lambda m, ax: m.error_curve(left, second.rows, rng=seed, ax=ax))
    facts = {
        "shape": list(value.shape) or [1],
        "terms": length,
        "samples": product.samples,
        "exact": product.exact,
        "estimated_error": product.error,
    }
    if as_json:
        report.print_json(facts if output else {**facts, "value": value})
        return
    if not output:
        report.print_matrix(value)
    report.print_facts(facts)
