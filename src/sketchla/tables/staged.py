"""The chosen cells of a table, copied into DuckDB so that they can be fetched in ranges."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sketchla._types import EPS, EPS32, Array
from sketchla.tables.cell_sql import integer_sql, level_sql, number_sql, value_sql
from sketchla.tables.cells import END, NO_LEVEL, SHORT, Cells
from sketchla.tables.database import Kind
from sketchla.tables.number_format import shape_sql
from sketchla.tables.settings import Dialect
from sketchla.tables.sources import Source

#: Rows from which a batch repays planning an expression for each column.
_LONG_BATCH = 20_000


def _between(start: int, stop: int) -> tuple[str, str]:
    """Return SQL for each row's place in a range, which DuckDB may reorder, and for the range."""
    return (
        f"(rowid - {start})::INTEGER AS i",
        f"FROM cells WHERE rowid >= {start} AND rowid < {stop}",
    )


def rank_levels(db: Any, spellings: str, kind: Kind, dialect: Dialect) -> tuple[Array, Array]:
    """Return the sorted levels that a table's column `cell` spells, and each spelling's code.

    Spellings that differ only in their padding share a level.
    """
    found = db.execute(
        f"""SELECT place, level FROM (SELECT rowid AS place, {level_sql("cell", kind, dialect)} AS
        level FROM {spellings}) ORDER BY {value_sql("level", kind, dialect)}, level"""
    ).fetchall()
    codes, levels = np.empty(len(found), np.int32), dict[str, int]()
    codes[[place for place, _ in found]] = [
        levels.setdefault(level, len(levels)) if level else NO_LEVEL for _, level in found
    ]
    return np.array(list(levels), object), codes


class StagedCells(Cells):
    """Columns of a source, as they are stored."""

    def __init__(self, db: Any, source: Source, columns: Sequence[int], dialect: Dialect) -> None:
        self.db, self.source, self.header, self.dialect = db, source, source.header, dialect
        self._codes: dict[int, Array] = {}
        cells = "".join(f"c{j}, " for j in sorted(set(columns)))
        query = f"CREATE TABLE cells AS SELECT {cells}{source.misfit or 0} AS misfit"
        count: int = db.execute(f"{query} FROM {source.relation}").fetchone()[0]
        if source.misfit is not None:
            last = db.execute(f"SELECT misfit FROM cells WHERE rowid = {count - 1}").fetchone()
            if last != (END,):
                raise ValueError(
                    f"{self.header.path}, row {count + (last != (SHORT,))} opens a quote and never "
                    "closes it; close it or remove it"
                )
            count -= 1
        self.count = count - (dialect.skip_footer or 0)
        if self.count <= 0:
            raise ValueError(f"{self.header.path} has no rows of data; export it again")
        self._all = _between(0, self.count)[1]

    def read_as(self, dialect: Dialect) -> Self:
        """Return the same cells, with their numbers in another format."""
        cells = copy.copy(self)
        cells.dialect = dialect
        return cells

    def rounding(self, j: int) -> float:
        return EPS32 if self.source.kind(j) == "FLOAT" else EPS

    def _number(self, j: int) -> str:
        kind = self.source.kind(j)
        return number_sql(f"c{j}::{kind}", kind, self.dialect)

    def text(self, row: int, j: int) -> str:
        query = f"SELECT c{j}::VARCHAR FROM cells WHERE rowid = {row}"
        return self.db.execute(query).fetchone()[0] or ""

    def shapes(self, columns: Sequence[int]) -> list[set[str]]:
        """Return the shapes of the cells in each column that is stored as text."""
        cells = ", ".join(f"c{j}" for j in columns if j not in self.source.typed)
        found = self.db.execute(
            f"""SELECT list(DISTINCT {shape_sql("cell")}) FROM (SELECT unnest(cells) AS cell,
            generate_subscripts(cells, 1) AS place FROM (SELECT [{cells}]::VARCHAR[] AS cells
            {self._all})) WHERE regexp_matches(cell, '^[^a-df-zA-DF-Z]+$') GROUP BY place"""
        ).fetchall()
        return [set(shapes) for (shapes,) in found]

    def is_empty(self, j: int) -> bool:
        query = f"SELECT 1 {self._all} AND NOT isnan({self._number(j)}) LIMIT 1"
        return self.db.execute(query).fetchone() is None

    def levels(self, j: int, ordered: bool) -> Array:
        self.db.execute(
            f"""CREATE OR REPLACE TABLE spellings AS
            SELECT DISTINCT coalesce(c{j}::VARCHAR, '') AS cell {self._all};
            CREATE OR REPLACE TYPE kind{j} AS ENUM (SELECT cell FROM spellings ORDER BY rowid)"""
        )
        found, self._codes[j] = rank_levels(self.db, "spellings", self.source.kind(j), self.dialect)
        return found

    def _fetch(self, expressions: Sequence[str], start: int, out: Array) -> None:
        """Fill each row of `out` with the values of one expression."""
        if not expressions:
            return
        index, rows = _between(start, start + out.shape[1])
        named = [f"{sql} AS v{i}" for i, sql in enumerate(expressions)]
        found = self.db.execute(f"SELECT {', '.join([index, *named])} {rows}").fetchnumpy()
        order, *columns = found.values()
        for row, column in zip(out, columns, strict=True):
            row[order] = column

    def fetch_numbers(self, columns: Sequence[int], start: int, out: Array) -> None:
        if out.shape[1] >= _LONG_BATCH:
            self._fetch([self._number(j) for j in columns], start, out)
            return
        # One expression serves all the columns of a type, since planning one for each is slow.
        index, rows = _between(start, start + out.shape[1])
        for kind in set(map(self.source.kind, columns)):
            places = [i for i, j in enumerate(columns) if self.source.kind(j) == kind]
            cells = ", ".join(f"c{columns[i]}::{kind}" for i in places)
            found = self.db.execute(
                f"""SELECT place, i, {number_sql("cell", kind, self.dialect)} AS value FROM (
                SELECT unnest({places}) AS place, {index}, unnest([{cells}]) AS cell {rows})"""
            ).fetchnumpy()
            out[found["place"], found["i"]] = found["value"]

    def fetch_remainders(self, columns: Sequence[int], start: int, out: Array) -> None:
        exact = [integer_sql(f"c{j}", self.dialect) for j in columns]
        rounded = [f"try_cast({self._number(j)} AS HUGEINT)" for j in columns]
        pairs = zip(exact, rounded, strict=True)
        self._fetch([f"coalesce({k} - {near}, 0)::DOUBLE" for k, near in pairs], start, out)

    def fetch_codes(self, columns: Sequence[int], start: int, out: Array) -> None:
        codes = [f"enum_code(coalesce(c{j}::VARCHAR, '')::kind{j})" for j in columns]
        self._fetch(codes, start, out)
        for j, row in zip(columns, out, strict=True):
            row[:] = self._codes[j][row]

    def misfits(self, start: int, stop: int) -> Array | None:
        found = np.zeros((1, stop - start), np.int8)
        if self.source.misfit is not None:
            self._fetch(["misfit"], start, found)
        return found[0] if found.any() else None
