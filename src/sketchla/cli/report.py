"""What a command prints: text for a terminal, or JSON."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import numpy as np

from sketchla._types import Array
from sketchla.tables.wording import aligned, printable

#: The most rows and columns of a matrix that are printed.
SHOWN_ROWS, SHOWN_COLUMNS = 20, 8


def warn(message: str) -> None:
    """Print one line on standard error."""
    click.echo(f"sketchla: {printable(message)}", err=True)


def on_terminal() -> bool:
    """Tell whether someone could see a progress bar."""
    return sys.stderr.isatty()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None or value != value:
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return str(value) if isinstance(value, int) else f"{value + 0:.8g}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns, text to the left and numbers to the right, then an empty line."""
    rows = list(rows)
    lines = [[_cell(value) for value in row] for row in ([header] if header else []) + rows]
    for line in aligned(lines, [isinstance(value, str) for value in (rows or [header])[0]]):
        click.echo(line)
    click.echo()


def print_matrix(matrix: Array, names: Sequence[str] = ()) -> None:
    """Print a matrix, or its corner if it is large."""
    matrix = matrix.reshape(-1, 1) if matrix.ndim < 2 else matrix
    corner = matrix[:SHOWN_ROWS, :SHOWN_COLUMNS]
    print_table(names[:SHOWN_COLUMNS], corner.tolist())
    if corner.shape != matrix.shape:
        click.echo("That is the top left corner; -o writes the whole matrix.\n")


def print_facts(facts: Mapping[str, Any]) -> None:
    """Print one named value a line."""
    width = max(map(len, facts))
    for name, value in facts.items():
        click.echo(f"{name.replace('_', ' '):<{width}}  {_cell(value)}")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, complex):
        return {"real": _plain(value.real), "imag": _plain(value.imag)}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(facts: Mapping[str, Any]) -> None:
    """Print one object of strict JSON, which has no NaN and no complex numbers."""
    click.echo(json.dumps(_plain(facts)))
