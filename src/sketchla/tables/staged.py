"""The chosen cells of a table, copied into DuckDB so that they can be fetched in ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.tables.cells import integer_sql, level_sql, number_sql, value_sql
from sketchla.tables.number_format import shape_sql
from sketchla.tables.settings import Dialect
from sketchla.tables.sources import END, SHORT, Source

#: Rows from which a batch repays planning an expression for each column.
_LONG_BATCH = 20_000


def _between(start: int, stop: int) -> tuple[str, str]:
    """Return SQL for each row's place in a range, which DuckDB may reorder, and for the range."""
    return (
        f"(rowid - {start})::INTEGER AS i",
        f"FROM cells WHERE rowid >= {start} AND rowid < {stop}",
    )


class StagedCells:
    """Columns of a source, as they are stored. Methods take the source's column positions."""

    def __init__(self, db: Any, source: Source, columns: Sequence[int], footer: int) -> None:
        self.db, self.source = db, source
        cells = ", ".join(f"c{j}" for j in sorted(set(columns)))
        query = f"CREATE TABLE cells AS SELECT {cells}, {source.misfit or 0} AS misfit"
        count: int = db.execute(f"{query} FROM {source.relation}").fetchone()[0]
        if source.misfit is not None:
            last = db.execute(f"SELECT misfit FROM cells WHERE rowid = {count - 1}").fetchone()
            if last != (END,):
                raise ValueError(
                    f"{source.path}, row {count + (last != (SHORT,))} opens a quote and never "
                    "closes it; close it or remove it"
                )
            count -= 1
        self.count = count - footer
        if self.count <= 0:
            raise ValueError(f"{source.path} has no rows of data; export it again")
        self._all = _between(0, self.count)[1]

    def _number(self, j: int, dialect: Dialect) -> str:
        kind = self.source.kind(j)
        return number_sql(f"c{j}::{kind}", kind, dialect)

    def text(self, row: int, j: int) -> str | None:
        """Return one cell. Rows count from 1."""
        query = f"SELECT c{j}::VARCHAR FROM cells WHERE rowid = {row - 1}"
        text: str | None = self.db.execute(query).fetchone()[0]
        return text

    def shapes(self, columns: Sequence[int]) -> list[set[str]]:
        """Return the shapes of the cells in each column that is stored as text."""
        cells = ", ".join(f"c{j}" for j in columns if j not in self.source.typed)
        found = self.db.execute(
            f"""SELECT list(DISTINCT {shape_sql("cell")}) FROM (SELECT unnest(cells) AS cell,
            generate_subscripts(cells, 1) AS place FROM (SELECT [{cells}]::VARCHAR[] AS cells
            {self._all})) WHERE regexp_matches(cell, '^[^a-df-zA-DF-Z]+$') GROUP BY place"""
        ).fetchall()
        return [set(shapes) for (shapes,) in found]

    def is_empty(self, j: int, dialect: Dialect) -> bool:
        """Tell whether every value of a column is missing."""
        query = f"SELECT 1 {self._all} AND NOT isnan({self._number(j, dialect)}) LIMIT 1"
        return self.db.execute(query).fetchone() is None

    def levels(self, j: int, dialect: Dialect) -> Array:
        """Give a column's spellings codes, and return the level of each code; "" is missing."""
        kind = self.source.kind(j)
        self.db.execute(
            f"""CREATE OR REPLACE TABLE levels{j} AS
            SELECT cell, {level_sql("cell", kind, dialect)} AS level
            FROM (SELECT DISTINCT coalesce(c{j}::VARCHAR, '') AS cell FROM cells)
            ORDER BY {value_sql("level", kind, dialect)}, level;
            CREATE OR REPLACE TYPE kind{j} AS ENUM (SELECT cell FROM levels{j} ORDER BY rowid)"""
        )
        found = self.db.execute(f"SELECT level FROM levels{j} ORDER BY rowid").fetchall()
        return np.array([level or "" for (level,) in found], object)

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

    def fetch_numbers(
        self, columns: Sequence[int], dialect: Dialect, start: int, out: Array
    ) -> None:
        """Fill a row of `out` for each column: NaN where missing, and infinite where no number."""
        if out.shape[1] >= _LONG_BATCH:
            self._fetch([self._number(j, dialect) for j in columns], start, out)
            return
        # One expression serves all the columns of a type, since planning one for each is slow.
        index, rows = _between(start, start + out.shape[1])
        for kind in set(map(self.source.kind, columns)):
            places = [i for i, j in enumerate(columns) if self.source.kind(j) == kind]
            cells = ", ".join(f"c{columns[i]}::{kind}" for i in places)
            found = self.db.execute(
                f"""SELECT place, i, {number_sql("cell", kind, dialect)} AS value FROM (
                SELECT unnest({places}) AS place, {index}, unnest([{cells}]) AS cell {rows})"""
            ).fetchnumpy()
            out[found["place"], found["i"]] = found["value"]

    def fetch_remainders(
        self, columns: Sequence[int], dialect: Dialect, start: int, out: Array
    ) -> None:
        """Fill a row of `out` for each column with what rounding to a double took from integers."""
        exact = [integer_sql(f"c{j}", dialect) for j in columns]
        rounded = [f"try_cast({self._number(j, dialect)} AS HUGEINT)" for j in columns]
        pairs = zip(exact, rounded, strict=True)
        self._fetch([f"coalesce({k} - {near}, 0)::DOUBLE" for k, near in pairs], start, out)

    def fetch_codes(self, columns: Sequence[int], start: int, out: Array) -> None:
        """Fill a row of `out` with the codes of each column, and one more with the misfits."""
        codes = [f"enum_code(coalesce(c{j}::VARCHAR, '')::kind{j})" for j in columns]
        self._fetch([*codes, "misfit"], start, out)
