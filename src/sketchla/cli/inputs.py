"""The one way from a path to a matrix."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np

from sketchla._types import EPS32, FLOAT32, FLOAT64
from sketchla.cli import report
from sketchla.cli.matrix_market import read_matrix_market
from sketchla.cli.reduced import Reduced, read_note
from sketchla.rows import as_rows
from sketchla.rows.scratch import Scratch
from sketchla.tables.cells import Header
from sketchla.tables.columns import Roles, assign_roles
from sketchla.tables.data import Data
from sketchla.tables.files import Kind, kind_of, unzipped
from sketchla.tables.read import read_file
from sketchla.tables.settings import MARKS, Dialect, Selection
from sketchla.tables.table import Table


def _is_reduced(header: Header, kind: Kind) -> bool:
    return header.names[0] in MARKS or read_note(Path(header.path), kind) is not None


def _choose(kind: Kind, selection: Selection, header: Header) -> tuple[Roles, Selection]:
    """A sample or a sketch is read whole, as a bare matrix."""
    if _is_reduced(header, kind):
        return Roles(list(range(len(header.names)))), Selection(drop_missing=selection.drop_missing)
    return assign_roles(header, selection), selection


def _as_reduced(table: Table, name: str, selection: Selection, whole: bool) -> Data:
    stored = table.data(name, whole=True)
    matrix = stored.rows.dense(FLOAT32 if (stored.rows.rounding >= EPS32).all() else FLOAT64)
    if table.header.names[0] in MARKS:
        reduced = Reduced.from_table(matrix, stored.names)
    else:
        reduced = Reduced(matrix, (), None, False)
    data = reduced.data(Path(table.header.path), name, selection, whole)
    return replace(data, kept=stored.kept, dropped=stored.dropped, notes=stored.notes)


def _read_matrix(
    path: Path,
    kind: Kind,
    name: str,
    dialect: Dialect,
    selection: Selection,
    whole: bool,
    scratch: Path,
) -> Data:
    plain = unzipped(path, scratch)
    matrix = read_matrix_market(path, plain, dialect.encoding) if kind == "mtx" else plain
    rows = as_rows(matrix, name)
    if kind != "npz" and (note := read_note(plain, kind)) is not None:
        entries = np.array(rows.dense(rows.dtype))
        reduced = Reduced.from_note(path, entries[:, 0] if rows.is_vector else entries, note)
        return reduced.data(path, name, selection, whole)
    if selection.names_columns or selection.drop_missing or (whole and selection.intercept):
        raise ValueError(
            f"{path} is a matrix, not a table; options that choose, add or drop columns and rows "
            "need CSV, TSV or Parquet"
        )
    return Data(rows, intercept=bool(selection.intercept))


def read_any(
    path: Path, name: str, dialect: Dialect, selection: Selection, *, whole: bool = False
) -> Table | Data:
    """Read a table of observations as such, and any other file as the matrix called `name`."""
    kind, scratch = kind_of(path), Scratch()
    # Rows may be read from the folder until the command ends.
    click.get_current_context().call_on_close(lambda: shutil.rmtree(scratch.path, True))
    if kind not in ("text", "parquet"):
        with scratch.writing(str(path)):
            return _read_matrix(path, kind, name, dialect, selection, whole, scratch.path)
    choose = partial(_choose, kind, selection)
    table = read_file(path, kind == "parquet", choose, dialect, scratch, report.on_terminal())
    return _as_reduced(table, name, selection, whole) if _is_reduced(table.header, kind) else table


def as_data(found: Table | Data, name: str, *, whole: bool = False) -> Data:
    """Return what `read_any` found as a matrix, and tell the user how it was read."""
    data = found.data(name, whole) if isinstance(found, Table) else found
    for note in data.notes:
        report.warn(note)
    return data


def read(
    path: Path,
    name: str,
    dialect: Dialect,
    selection: Selection | None = None,
    *,
    whole: bool = False,
) -> Data:
    """Read the matrix that messages call `name`; see `Data` for `whole`."""
    found = read_any(path, name, dialect, selection or Selection(), whole=whole)
    return as_data(found, name, whole=whole)
