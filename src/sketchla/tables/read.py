"""The one way from a frame or a file to a `Table`: choosing its reader."""

import importlib.util
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from sketchla._checks import memory_limit
from sketchla._types import Array
from sketchla.rows.scratch import Scratch
from sketchla.tables.cells import Header
from sketchla.tables.columns import Roles
from sketchla.tables.database import database, literal
from sketchla.tables.files import kind_of, unzipped
from sketchla.tables.load import load
from sketchla.tables.number_format import infer_format, needs_a_format
from sketchla.tables.plain_csv import may_be_plain, read_plain
from sketchla.tables.refusals import Refusal
from sketchla.tables.settings import Dialect, Selection
from sketchla.tables.sources import TextFile, parquet_source, text_file, text_source
from sketchla.tables.staged import StagedCells, rank_levels
from sketchla.tables.table import Table
from sketchla.tables.wording import quoted

#: Decides, from a table's header, which columns are read and how.
Choose: TypeAlias = Callable[[Header], tuple[Roles, Selection]]

#: A text file from this size on repays importing Arrow beside DuckDB.
PLAIN_FROM_BYTES = 1 << 20
#: The quick reader holds all cells in use. They may take 8 bytes for 2 of text, and are copied
#: once, so a file of this share of memory takes at most half of it.
_PLAIN_MEMORY_SHARE = 1 / 16


def _rank_spellings(path: Path, scratch: Scratch, spellings: list[str]) -> tuple[Array, Array]:
    with database(path, scratch.path) as db:
        listed = f"from_json({literal(json.dumps(spellings))}, '[\"VARCHAR\"]')"
        db.execute(f"CREATE TABLE spellings AS SELECT unnest({listed}) AS cell")
        return rank_levels(db, "spellings", "VARCHAR", Dialect())


def _read_quickly(
    text: TextFile, choose: Choose, dialect: Dialect, scratch: Scratch, progress: bool
) -> Table | None:
    """Read a plain text table that fits in memory. Whatever is amiss is left for later advice."""
    largest = _PLAIN_MEMORY_SHARE * memory_limit()
    is_worth_it = PLAIN_FROM_BYTES <= text.path.stat().st_size <= largest
    if not (is_worth_it and may_be_plain(text, dialect) and importlib.util.find_spec("pyarrow")):
        return None
    (roles, selection), file = choose(text.header), unzipped(text.path, scratch.path)
    rank = partial(_rank_spellings, text.path, scratch)
    cells = file.stat().st_size <= largest and read_plain(file, text, roles, dialect, rank)
    if file != text.path:
        file.unlink()
    table = load(cells, roles, selection, None, progress) if cells else None
    return table if isinstance(table, Table) else None


def _load_in_its_format(
    cells: StagedCells, roles: Roles, selection: Selection, scratch: Scratch, progress: bool
) -> Table | Refusal:
    """Most tables have plain numbers, so the cells are surveyed only once one is seen not to."""
    table, dialect, head = (
        load(cells, roles, selection, scratch, progress),
        cells.dialect,
        cells.source.head,
    )
    refusal = table if isinstance(table, Refusal) else Refusal("")
    if (
        dialect.decimal_comma
        or dialect.thousands
        or not any(map(needs_a_format, {*head, refusal.text}))
    ):
        return table
    inferred = infer_format(cells.shapes(roles.numbers), head, dialect)
    if inferred is None and needs_a_format(refusal.text):
        return Refusal(
            f"{cells.header.path} writes numbers in more than one way, such as "
            f"{quoted(refusal.text)} in row {refusal.row}; give them all the same decimal mark"
        )
    if inferred in (None, dialect):
        return table
    return load(cells.read_as(inferred), roles, selection, scratch, progress)


def _accepted(table: Table | Refusal) -> Table:
    """Return a table, or raise the error that stands in its place."""
    if isinstance(table, Refusal):
        raise ValueError(table.message)
    return table


def read_file(
    path: Path, is_parquet: bool, choose: Choose, dialect: Dialect, scratch: Scratch, progress: bool
) -> Table:
    """Read a CSV, TSV or Parquet file, which may be larger than memory."""
    with scratch.writing(str(path)):
        text = None if is_parquet else text_file(path, dialect)
        if text and (table := _read_quickly(text, choose, dialect, scratch, progress)):
            return table
        with database(path, scratch.path) as db:
            if text:
                source = text_source(text, dialect, scratch.path, progress)
            else:
                source = parquet_source(db, path, scratch.path)
            roles, selection = choose(source.header)
            cells = StagedCells(db, source, roles.numbers + roles.labels, dialect)
            return _accepted(_load_in_its_format(cells, roles, selection, scratch, progress))


def read_table(
    value: Any, name: str, choose: Choose, dialect: Dialect, progress: bool = False
) -> Table:
    """Read the frame, or the file at the path, that was passed as the argument `name`."""
    if not isinstance(value, str | os.PathLike):
        from sketchla.tables.frames import FrameCells, as_frame

        frame, header = as_frame(value, name)
        roles, selection = choose(header)
        return _accepted(load(FrameCells(frame, header, roles), roles, selection, None, progress))
    path = Path(value)
    path.stat()
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give one CSV or Parquet file, or a frame")
    if (kind := kind_of(path)) not in ("text", "parquet"):
        raise ValueError(f"{path} is a matrix, whose columns have no names; fit it with lstsq")
    return read_file(path, kind == "parquet", choose, dialect, Scratch(), progress)
