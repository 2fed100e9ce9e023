"""`sketchla pca` and `sketchla svd`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import sketchla as sla
from sketchla._types import Array
from sketchla.cli import options, report
from sketchla.cli.inputs import read
from sketchla.cli.outputs import MATRICES, PICTURES, Outputs
from sketchla.operators import RowsOperator
from sketchla.rows import Rows, in_memory
from sketchla.tables.data import Data
from sketchla.tables.settings import Dialect, Selection

#: The entries of A, and the scores, that are held at a time: 8 MB of doubles.
BLOCK_CELLS = 1 << 20

_K = click.option("-k", "--k", "k", type=options.COUNT, help="How many components to find.")
_RTOL = click.option(
    "--rtol", type=options.FRACTION, help="The residual allowed.  [default: 1e-6; 1e-4 in float32]"
)


@dataclass(frozen=True)
class _Files:
    """Where the results go."""

    output: Path | None
    scores: Path | None
    plot: Path | None

    def claim(self, outputs: Outputs) -> None:
        outputs.claim(self.output, MATRICES)
        outputs.claim(self.scores, MATRICES)
        outputs.claim(self.plot, PICTURES)


_files = options.bundle(
    "files",
    _Files,
    options.output("the components, one to a row"),
    click.option(
        "--scores", type=options.OUTPUT, help="Write each row's scores: .npy .mtx .csv .tsv."
    ),
    options.plot("the spectrum and the first two scores"),
)


def read_for_rank(path: Path, dialect: Dialect, selection: Selection, k: int | None) -> Data:
    """Read numeric columns, of which k must be within the rank that their shape allows."""
    data = read(path, "A", dialect, replace(selection, intercept=False, allows_categories=False))
    m, n = data.rows.shape
    if k and k > min(m, n) > 0:
        raise ValueError(
            f"{path} has {m:,} rows and {n:,} columns; give a -k of {min(m, n)} or less"
        )
    return data


def _score_blocks(rows: Rows, k: int, project: Callable[[Rows], Array]) -> Iterator[Array]:
    """Yield the scores of one run of rows after another."""
    from tqdm import tqdm

    m = rows.shape[0]
    step = BLOCK_CELLS // max(k, rows.entries // m) + 1
    is_hidden = not report.on_terminal()
    with tqdm(desc="scores", total=m, unit=" rows", leave=False, disable=is_hidden) as bar:
        for start in range(0, m, step):
            block = project(in_memory(rows.read(start, min(start + step, m)), rows.name))
            bar.update(len(block))
            yield block


def _aligned(blocks: Iterator[Array], data: Data) -> Iterator[Array]:
    """Put a row of NaN for each row that was dropped, so that scores match the file's rows."""
    read_so_far, written = 0, 0
    for block in blocks:
        places = data.row_numbers(np.arange(read_so_far, read_so_far + len(block))) - 1 - written
        read_so_far += len(block)
        is_last = read_so_far == data.rows.shape[0]
        length = read_so_far + data.dropped - written if is_last else places[-1] + 1
        spaced = np.full((length, block.shape[1]), np.nan, block.dtype)
        spaced[places] = block
        written += length
        yield spaced


def _write(
    outputs: Outputs,
    files: _Files,
    data: Data,
    result: Any,
    components: Array,
    blocks: Iterator[Array],
) -> None:
    """Write the components, then the scores and the plot from one pass over the rows."""
    k, first_two = len(components), []

    def noted(block: Array) -> Array:
        if files.plot:
            first_two.append(block[:, :2].copy())
        return block

    if files.output:
        outputs.matrix(files.output, components, data.names)
    if files.scores:
        names = [f"component_{j + 1}" for j in range(k)] if data.names else []
        total = data.rows.shape[0] + data.dropped
        outputs.row_blocks(files.scores, _aligned(map(noted, blocks), data), total, names)
    elif files.plot and k > 1:
        first_two = [block[:, :2].copy() for block in blocks]
    if files.plot:
        shares = getattr(result, "explained", None)
        panels: list[Callable[[Any, Any], object]] = [
            lambda plot, ax: plot.scree(result, ax=ax),
            lambda plot, ax: plot.scores(np.vstack(first_two), explained=shares, ax=ax),
        ]
        outputs.picture(files.plot, *panels[:k])


def _print(
    columns: dict[str, Array], components: Array, data: Data, files: _Files, facts: dict[str, Any]
) -> None:
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    report.print_table(["component", *columns], [(j, *row) for j, row in enumerate(values, 1)])
    if not files.output:
        # Printed with a line for each column of A, since there are usually few components.
        corner = components.T[: report.SHOWN_ROWS, : report.SHOWN_COLUMNS]
        names = data.names or range(1, len(corner) + 1)
        header = ["column", *(f"component {j + 1}" for j in range(corner.shape[1]))]
        lines = zip(names, corner.tolist(), strict=False)
        report.print_table(header, ([name, *row] for name, row in lines))
        if corner.size < components.size:
            click.echo("Those are the first entries; -o writes all the components.\n")
    report.print_facts(facts)


@click.command()
@click.argument("a", type=options.INPUT)
@_K
@click.option("--explained", type=options.FRACTION, help="Or explain this share of the variance.")
@click.option("--scale", is_flag=True, help="Divide each column by its standard deviation.")
@_RTOL
@options.features
@_files
@options.seed
@options.as_json
@options.dialect
def pca(
    a: Path,
    k: int | None,
    explained: float | None,
    scale: bool,
    rtol: float | None,
    selection: Selection,
    files: _Files,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """Find the principal components of the rows of A.

    \b
    Examples:
      sketchla pca A.npy -k 2 -o components.npy --scores scores.npy --plot pca.png
      sketchla pca wines.csv --features alcohol,acid,ash --scale --explained 0.9
    """
    options.exactly_one(k=k, explained=explained)
    with Outputs(a) as outputs:
        files.claim(outputs)
        data = read_for_rank(a, dialect, selection, k)
        if data.is_reduced:
            raise ValueError(
                f"{a} holds weighted rows, whose mean is not that of the data; "
                "run pca on the file that they came from"
            )
        # A block that is read on its own would lose the last digits of large integers.
        rows, offsets = data.rows.without_large_offsets()
        progress = report.on_terminal()
        p = sla.pca(
            rows, k, explained=explained, scale=scale, rtol=rtol, rng=seed, progress=progress
        )
        blocks = _score_blocks(rows, len(p.components), p.transform)
        _write(outputs, files, data, p, p.components, blocks)
    facts = {"method": p.method, "passes": p.passes, **data.counts()}
    if as_json:
        mean = p.mean if offsets is None else p.mean + offsets
        model = {"names": data.names, "mean": mean, "scale": p.scale}
        spectrum = {"variances": p.variances, "explained": p.explained, "residuals": p.residuals}
        vectors = {} if files.output else {"components": p.components}
        report.print_json({**spectrum, **model, **vectors, **facts})
        return
    columns = {
        "variance": p.variances,
        "explained": p.explained,
        "cumulative": p.explained.cumsum(),
    }
    _print(columns, p.components, data, files, facts)


@click.command()
@click.argument("a", type=options.INPUT)
@_K
@click.option("--error", type=options.FRACTION, help="Or reach this relative Frobenius error.")
@_RTOL
@options.features
@_files
@options.seed
@options.as_json
@options.dialect
def svd(
    a: Path,
    k: int | None,
    error: float | None,
    rtol: float | None,
    selection: Selection,
    files: _Files,
    seed: int | None,
    as_json: bool,
    dialect: Dialect,
) -> None:
    """Find the largest singular values of A, and their vectors.

    The components are Vh and the scores are U times s, so their product approximates A.

    \b
    Examples:
      sketchla svd counts.npz -k 50 -o Vh.npy --scores Us.npy
      sketchla svd A.npy --error 0.05 --plot spectrum.png
    """
    options.exactly_one(k=k, error=error)
    with Outputs(a) as outputs:
        files.claim(outputs)
        data = read_for_rank(a, dialect, selection, k)
        progress = report.on_terminal()
        r = sla.svd(
            data.rows, k, error=error, rtol=rtol, compute_u=False, rng=seed, progress=progress
        )
        V = r.Vh.conj().T
        blocks = _score_blocks(data.rows, len(r.s), lambda rows: RowsOperator(rows).times(V))
        _write(outputs, files, data, r, r.Vh, blocks)
    route = {"method": r.method, "passes": r.passes}
    facts = {"relative_error": r.relative_error, **route, **data.counts()}
    if as_json:
        vectors = {} if files.output else {"components": r.Vh}
        spectrum = {"singular_values": r.s, "residuals": r.residuals}
        report.print_json({**spectrum, "names": data.names, **vectors, **facts})
        return
    _print({"singular value": r.s}, r.Vh, data, files, facts)
