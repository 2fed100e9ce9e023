"""`sketchla leverage`, `sketchla sample` and `sketchla sketch`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import sketchla as sla
from sketchla._types import EPS, Array
from sketchla.cli import options, report
from sketchla.cli.inputs import read
from sketchla.cli.outputs import MATRICES, PICTURES, TABLES, Outputs
from sketchla.cli.reduced import Reduced
from sketchla.design.model import read_model
from sketchla.rows import Job
from sketchla.rows.offsets import faint_column, faint_spread
from sketchla.subspace.leverage import model_leverage
from sketchla.tables.data import Data
from sketchla.tables.settings import Dialect, Selection

KINDS: dict[str, Any] = {
    "osnap": sla.OSNAP,
    "sparsestack": sla.SparseStack,
    "countsketch": sla.CountSketch,
    "gaussian": sla.Gaussian,
}
#: A longer legend would cover the plot.
_MOST_NAMED = 15
#: An entry of a sketch sums a panel of BLAS, or its share of this many copies of each row. Its
#: rounding grows with the root of those terms.
_LEAST_TERMS, _TERMS_PER_ROW = 300, 8


class _RowLabels:
    """A label for each row, made only when it is drawn."""

    def __init__(self, numbers: Array) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> str:
        return f"row {self.numbers[index]}"


def _reduced(operator: sla.Sketch, value: Array, data: Data) -> Reduced:
    """Join a sketch of some data, `value`, to what the same sketch makes of a column of ones."""
    if data.intercept:
        return Reduced(value[:, 1:], data.names[1:], value[:, 0].real, True)
    if data.is_reduced and data.scale is None:
        return Reduced(value, data.names, None, False)
    ones = np.broadcast_to(1.0, data.rows.shape[0]) if data.scale is None else data.scale
    return Reduced(value, data.names, operator.apply(ones), data.intercept)


def _write(
    outputs: Outputs, path: Path, operator: sla.Sketch, value: Array, data: Data, added: float
) -> None:
    """Write a sketch of some data, whose sums have added this much relative rounding."""
    rounding = data.rows.rounding[int(bool(data.intercept)) :]
    _reduced(operator, value, data).write(outputs, path, np.maximum(rounding, added))


def _read_whole(path: Path, dialect: Dialect, selection: Selection) -> Data:
    """Read what is to be reduced, refusing a matrix whose spread a later intercept would lack."""
    data = read(path, "A", dialect, selection, whole=True)
    if selection.intercept is not False and (faint := faint_column(data.rows)):
        raise ValueError(f"{path}: {faint_spread(str(faint[0] + 1), faint[1])}")
    return data


@click.command()
@click.argument("a", type=options.INPUT)
@click.option("--top", type=options.COUNT, default=10, show_default=True, help="Rows to list.")
@click.option("--rtol", type=options.FRACTION, help="Allow this relative error, for speed.")
@options.selection
@options.output("every row's score")
@options.plot("the scores")
@options.seed
@options.as_json
@options.dialect
def leverage(
    a: Path,
    top: int,
    rtol: float | None,
    selection: Selection,
    output: Path | None,
    plot: Path | None,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """List the rows of A with the highest leverage, counted from 1 below any header.

    A --target column is left out, so the options of a fit give that fit's hat values. These say
    how much a row could move the fit; lstsq --influence says how much it does.

    \b
    Examples:
      sketchla leverage A.npy -o scores.npy
      sketchla leverage flights.csv.gz --features distance --categorical dest --drop-missing
    """
    progress = report.on_terminal()
    with Outputs(a) as outputs:
        outputs.claim(output, MATRICES)
        outputs.claim(plot, PICTURES)
        data = read(a, "A", dialect, selection)
        # No public function takes both an intercept and rtol.
        with Job(progress, "leverage"):
            model = read_model(data.rows, data.weights, intercept=bool(data.intercept))
            scores = model_leverage(model, rtol, seed, for_user=True)
        # Scores that differ only by rounding are listed in the order of the file.
        rounded = scores.round(12)
        numbers = data.row_numbers(np.arange(len(scores)))
        if output and output.suffix.lower() in TABLES:
            outputs.columns(output, {"row": numbers, "leverage": scores})
        elif output:
            # An array has no row numbers, so dropped rows keep their places.
            aligned = np.full(len(scores) + data.dropped, np.nan, scores.dtype)
            aligned[numbers - 1] = scores
            outputs.matrix(output, aligned)
        if plot:
            legend = {"top": min(top, _MOST_NAMED), "labels": _RowLabels(numbers)}
            outputs.picture(plot, lambda m, ax: m.leverage_profile(rounded, ax=ax, **legend))
    order = np.argsort(-rounded, kind="stable")[:top]
    facts = {"sum": float(scores.sum()), "intercept": bool(data.intercept), **data.counts()}
    if as_json:
        report.print_json({"rows": numbers[order], "leverage": scores[order], **facts})
        return
    listed = zip(numbers[order].tolist(), scores[order].tolist(), strict=True)
    report.print_table(["row", "leverage"], listed)
    report.print_facts(facts)


@click.command()
@click.argument("a", type=options.INPUT)
@click.option("--eps", type=options.FRACTION, help="Keep every |Ax| within 1 +/- eps.")
@click.option("--samples", type=options.COUNT, help="Keep this many rows instead.")
@options.selection
@options.output("the rows, times their weights")
@click.option(
    "--indices", type=options.OUTPUT, help="Write row numbers and weights: .csv .tsv .parquet."
)
@options.seed
@options.as_json
@options.dialect
def sample(
    a: Path,
    eps: float | None,
    samples: int | None,
    selection: Selection,
    output: Path | None,
    indices: Path | None,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """Choose a few weighted rows that stand in for all of A.

    Rows are counted from 1 below any header. A --target becomes the last column.

    \b
    Example:
      sketchla sample A.npy --eps 0.5 -o small.npy --indices rows.csv
    """
    options.exactly_one(eps=eps, samples=samples)
    progress = report.on_terminal()
    with Outputs(a) as outputs:
        outputs.claim(output, MATRICES)
        outputs.claim(indices, TABLES)
        data = _read_whole(a, dialect, selection)
        chosen = sla.sample_rows(data.rows, eps=eps, samples=samples, rng=seed, progress=progress)
        numbers = data.row_numbers(chosen.indices)
        listed = list(zip(numbers.tolist(), chosen.weights.tolist(), strict=True))
        if output:
            value = chosen.apply(data.rows, progress=progress)
            _write(outputs, output, chosen, value, data, 0.0)
        if indices:
            outputs.columns(indices, {"row": numbers, "weight": chosen.weights})
    facts = {"samples": len(listed), **data.counts()}
    if as_json:
        report.print_json({"rows": numbers, "weights": chosen.weights, **facts})
        return
    if not (output or indices):
        report.print_table(["row", "weight"], listed)
    report.print_facts(facts)


@click.command()
@click.argument("a", type=options.INPUT)
@click.option("--rows", type=options.COUNT, help="The rows of the sketch.")
@click.option("--eps", type=options.FRACTION, help="Choose them to keep |Ax| in 1 +/- eps.")
@click.option("--kind", type=click.Choice(list(KINDS)), default="osnap", help="[default: osnap]")
@options.selection
@options.output("the sketch")
@options.seed
@options.as_json
@options.dialect
def sketch(
    a: Path,
    rows: int | None,
    eps: float | None,
    kind: str,
    selection: Selection,
    output: Path | None,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """Compress A to a few random combinations of its rows.

    Files of equal length get the same combinations from the same --seed, --rows and --kind.
    A --target becomes the last column.

    \b
    Example:
      sketchla sketch A.npy --rows 2000 --seed 0 -o SA.npy
    """
    options.exactly_one(rows=rows, eps=eps)
    with Outputs(a) as outputs:
        outputs.claim(output, MATRICES)
        data = _read_whole(a, dialect, selection)
        if eps is None:
            operator = KINDS[kind](rows, data.rows.shape[0], rng=seed)
        else:
            operator = sla.embedding(data.rows, eps, KINDS[kind], rng=seed)
        value = operator.apply(data.rows, progress=report.on_terminal())
        if output:
            terms = _LEAST_TERMS + _TERMS_PER_ROW * operator.shape[1] / operator.shape[0]
            _write(outputs, output, operator, value, data, EPS * terms**0.5 / 2)
    facts = {"kind": kind, "shape": list(value.shape), **data.counts()}
    if as_json:
        report.print_json({**facts, "names": data.names, **({} if output else {"value": value})})
        return
    if not output:
        report.print_matrix(value, data.names)
    report.print_facts(facts)
