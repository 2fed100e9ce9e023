"""The one way from a path to a matrix."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from sketchla._types import FLOAT64
from sketchla.cli import report
from sketchla.cli.matrix_market import read_matrix_market
from sketchla.cli.reduced import Reduced, read_note
from sketchla.rows import as_rows
from sketchla.rows.scratch import Scratch
from sketchla.tables.columns import Roles, assign_roles
from sketchla.tables.data import Data
from sketchla.tables.database import database
from sketchla.tables.files import Kind, kind_of, unzipped
from sketchla.tables.load import load_table
from sketchla.tables.settings import MARKS, Dialect, Selection
from sketchla.tables.sources import parquet_source, text_source


def _read_table(
    path: Path,
    kind: Kind,
    name: str,
    dialect: Dialect,
    selection: Selection,
    whole: bool,
    scratch: Path,
) -> Data:
    progress = report.on_terminal()
    how: dict[str, Any] = {"name": name, "scratch": scratch, "progress": progress}
    with database(path, scratch) as db:
        if kind == "parquet":
            source = parquet_source(db, path, scratch)
        else:
            source = text_source(path, dialect, scratch, progress)
        is_marked = source.names[0] in MARKS
        if not is_marked and read_note(path, kind) is None:
            roles = assign_roles(source, selection)
            return load_table(db, source, roles, dialect, selection, whole=whole, **how)
        roles = Roles(list(range(len(source.names))), [], [], [])
        bare = Selection(drop_missing=selection.drop_missing)
        table = load_table(db, source, roles, dialect, bare, whole=True, **how)
    matrix = table.rows.dense(FLOAT64)
    reduced = (
        Reduced.from_table(matrix, table.names) if is_marked else Reduced(matrix, (), None, False)
    )
    data = reduced.data(path, name, selection, whole)
    return replace(data, kept=table.kept, dropped=table.dropped, notes=table.notes)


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


def read(
    path: Path,
    name: str,
    dialect: Dialect,
    selection: Selection | None = None,
    *,
    whole: bool = False,
) -> Data:
    """Read the matrix that messages call `name`; see `Data` for `whole`."""
    kind = kind_of(path)
    reader = _read_table if kind in ("text", "parquet") else _read_matrix
    scratch = Scratch()
    # Rows may be read from the folder until the command ends.
    click.get_current_context().call_on_close(lambda: shutil.rmtree(scratch.path, True))
    with scratch.writing(str(path)):
        data = reader(path, kind, name, dialect, selection or Selection(), whole, scratch.path)
    for note in data.notes:
        report.warn(note)
    return data
