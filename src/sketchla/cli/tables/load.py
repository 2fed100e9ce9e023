"""Check a table's cells, one batch at a time, and turn them into a matrix."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.cli.files import scratch_folder
from sketchla.cli.report import on_terminal, quoted, warn
from sketchla.cli.tables import spool as spooling
from sketchla.cli.tables.cells import (
    level_sql,
    missing_advice,
    number_advice,
    number_sql,
    value_sql,
)
from sketchla.cli.tables.columns import assign_roles
from sketchla.cli.tables.database import database
from sketchla.cli.tables.settings import Dialect, Selection
from sketchla.cli.tables.sources import END, SHORT, Source, parquet_source, summary_row, text_source
from sketchla.cli.tables.spool import Indicators, Spool, SpooledRows
from sketchla.rows import Job, Rows

INTERCEPT = "(intercept)"
#: Rows from which a batch repays planning an expression for each column.
_LONG_BATCH = 20_000


def _warn_of_twins(column: str, levels: list[str]) -> None:
    """Name two levels that may be one label spelled twice. They may also be distinct codes."""
    spellings: dict[str, str] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        if (twin := spellings.setdefault(plain, level)) != level:
            warn(
                f"column {quoted(column)} has both {quoted(twin)} and {quoted(level)}, which count "
                "as two levels; if they are one, spell them alike"
            )
            return


@dataclass(frozen=True)
class Data:
    """A matrix from a file, with what a table says about its rows and columns."""

    rows: Rows
    #: The columns' names; a matrix file has none.
    names: tuple[str, ...] = ()
    target: Rows | None = None
    weights: Rows | None = None
    #: Each row's number in the file, if rows were dropped.
    kept: Array | None = None
    dropped: int = 0
    #: The level that each category leaves out.
    baselines: tuple[str, ...] = ()

    def row_numbers(self, indices: Array) -> Array:
        """Return the places of some rows among the file's data rows, counted from 1."""
        return indices + 1 if self.kept is None else self.kept[indices].astype(np.int64)

    def counts(self) -> dict[str, int]:
        """Return the facts that every command reports about the rows."""
        return {"rows_used": self.rows.shape[0], "rows_dropped": self.dropped}


class _Loader:
    """Copies the chosen columns to the spool: the row's number, the numbers, then the codes."""

    def __init__(self, db: Any, source: Source, dialect: Dialect, selection: Selection) -> None:
        self.db, self.source, self.dialect, self.selection = db, source, dialect, selection
        self.roles = assign_roles(source, selection)
        self.columns = self.roles.numbers + self.roles.categories
        self.count = self._stage() - (dialect.skip_footer or 0)
        if self.count <= 0:
            raise ValueError(f"{source.path} has no rows of data")
        self.levels = [self._levels(j) for j in self.roles.categories]
        self.seen = [np.zeros(len(levels), bool) for levels in self.levels]
        self.spool = Spool(scratch_folder() / "spool", 1 + len(self.columns))

    def _stage(self) -> int:
        """Copy the chosen cells to a table, which can be fetched in ranges, and count its rows."""
        source, cells = self.source, ", ".join(f"c{j}" for j in sorted(set(self.columns)))
        query = f"CREATE TABLE cells AS SELECT {cells}, {source.fit or 0} AS fit"
        count: int = self.db.execute(f"{query} FROM {source.relation}").fetchone()[0]
        if source.fit is None:
            return count
        last = self.db.execute(f"SELECT fit FROM cells WHERE rowid = {count - 1}").fetchone()
        if last != (END,):
            raise ValueError(
                f"{source.path}, row {count + (last != (SHORT,))} opens a quote and never closes "
                "it; close it or remove it"
            )
        return count - 1

    def _levels(self, j: int) -> Array:
        """Define a type for a column's spellings, and return each one's level in order."""
        kind, dialect = self.source.kind(j), self.dialect
        self.db.execute(
            f"""CREATE TABLE levels{j} AS SELECT cell, {level_sql("cell", kind, dialect)} AS level
            FROM (SELECT DISTINCT coalesce(c{j}::VARCHAR, '') AS cell FROM cells)
            ORDER BY {value_sql("level", kind, dialect)}, level;
            CREATE TYPE kind{j} AS ENUM (SELECT cell FROM levels{j} ORDER BY rowid)"""
        )
        found = self.db.execute(f"SELECT level FROM levels{j} ORDER BY rowid").fetchall()
        return np.array([level or "" for (level,) in found], object)

    def _fetch_wide(self, batch: Array, index: str, rows: str) -> None:
        """Fill in the numbers with one expression for all columns: planning one each is slow."""
        numbers = self.roles.numbers
        for kind in set(map(self.source.kind, numbers)):
            places = [i for i, j in enumerate(numbers, 1) if self.source.kind(j) == kind]
            cells = ", ".join(f"c{numbers[i - 1]}::{kind}" for i in places)
            found = self.db.execute(
                f"""SELECT place, i, {number_sql("cell", kind, self.dialect)} AS value FROM (
                SELECT unnest({places}) AS place, {index}, unnest([{cells}]) AS cell {rows})"""
            ).fetchnumpy()
            batch[found["place"], found["i"]] = found["value"]

    def _fetch(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return some rows' values, transposed and with NaN where they are missing, and fits."""
        rows, numbers = f"FROM cells WHERE rowid >= {start} AND rowid < {stop}", self.roles.numbers
        # Each value comes with its position, since DuckDB may return them in any order.
        index = f"(rowid - {start})::INTEGER AS i"
        batch = np.empty((self.spool.width, stop - start))
        batch[0] = np.arange(start, stop) + 1
        values = []
        if stop - start < _LONG_BATCH:
            self._fetch_wide(batch, index, rows)
        else:
            kinds = zip(numbers, map(self.source.kind, numbers), strict=True)
            values = [number_sql(f"c{j}::{kind}", kind, self.dialect) for j, kind in kinds]
        select = [f"enum_code(coalesce(c{j}::VARCHAR, '')::kind{j})" for j in self.roles.categories]
        named = [f"{sql} AS v{i}" for i, sql in enumerate(values + select)]
        query = f"SELECT {', '.join([index, 'fit', *named])} {rows}"
        order, fits, *found = self.db.execute(query).fetchnumpy().values()
        categories = found[len(values) :]
        for place, column in enumerate(found[: len(values)], 1):
            batch[place][order] = column
        fit = np.empty_like(fits)
        fit[order] = fits
        for place, (levels, codes) in enumerate(zip(self.levels, categories, strict=True), 1):
            batch[len(numbers) + place, order] = np.where((levels == "")[codes], np.nan, codes)
        return batch, fit

    def copy_rows(self) -> None:
        """Fill the spool, refusing the first row that cannot be used."""
        first_code = 1 + len(self.roles.numbers)
        step, sums = spooling.BATCH_CELLS // self.spool.width + 1, np.zeros(first_code - 1)
        with Job(on_terminal(), "check") as job:
            job.begin_pass(set(), self.count)
            for start in range(0, self.count, step):
                batch, fit = self._fetch(start, min(start + step, self.count))
                last = batch[1:first_code, -1]
                sums += np.nansum(batch[1:first_code], axis=1)
                batch = self._usable(batch, fit)
                for place, seen in enumerate(self.seen, first_code):
                    seen[batch[place].astype(np.intp)] = True
                self.spool.append(batch.T)
                job.advance(len(fit))
        if not self.spool.rows:
            raise ValueError(
                f"{self.source.path}: every row lacks a value; choose fewer columns with --features"
            )
        # A bare matrix, or a very short table, may add up like this by design or by chance.
        suspect = self.selection.names_columns and self.count > 4 and np.count_nonzero(last) > 1
        if suspect and self.dialect.skip_footer is None and np.allclose(sums / 2, last, 1e-9, 0):
            raise summary_row(self.source.path, "is the sum of the others")

    def _usable(self, batch: Array, fit: Array) -> Array:
        """Return the complete rows of a batch, which has one table column in each of its rows."""
        finite = np.isfinite(batch)
        if finite.all() and not fit.any():
            return batch
        wrong = np.isinf(batch) if self.selection.drop_missing else ~finite
        refused = wrong.any(axis=0) | (fit != 0)
        if not refused.any():
            return batch.compress(~np.isnan(batch).any(axis=0), axis=1)
        i = int(refused.argmax())
        row, names = int(batch[0, i]), self.source.names
        where = f"{self.source.path}, row {row}"
        if fit[i]:
            amount = "fewer" if fit[i] == SHORT else "more"
            advice = "complete it" if fit[i] == SHORT else "quote cells that hold the separator"
            raise ValueError(
                f"{where} has {amount} cells than the table's {len(names)} columns; {advice}, "
                "or pass over notes with --skip-rows or --skip-footer"
            )
        # Text is named first, since --drop-missing would not cure it.
        places = np.flatnonzero(wrong[:, i]).tolist()
        place = min(places, key=lambda p: (np.isnan(batch[p, i]), self.columns[p - 1]))
        j = self.columns[place - 1]
        query = f"SELECT c{j}::VARCHAR FROM cells WHERE rowid = {row - 1}"
        (text,) = self.db.execute(query).fetchone()
        if np.isnan(batch[place, i]):
            advice = missing_advice(text, self.selection)
        else:
            is_feature = j in self.roles.features and self.selection.drop_missing is not None
            advice = number_advice(text, self.dialect, first_row=row == 1, is_feature=is_feature)
        raise ValueError(f"{where}, column {quoted(names[j])}: {advice}")

    def data(self, name: str, whole: bool) -> Data:
        """Return the matrices that the spool holds."""
        roles, titles, intercept = self.roles, self.source.names, self.selection.has_intercept
        target = 1 + len(roles.features)
        parts: list[int | Indicators | None] = [*range(1, target)]
        names, baselines = [titles[j] for j in roles.features], []
        for i, j in enumerate(roles.categories):
            # Spellings that differ only in their padding share a level.
            present = list(dict.fromkeys(self.levels[i][self.seen[i]]))
            _warn_of_twins(titles[j], present)
            # Without an intercept, the first category stands in for one.
            if intercept or i:
                baselines.append(f"{titles[j]}={present.pop(0)}")
            column = {level: k for k, level in enumerate(present)}
            columns = np.array([column.get(level, -1) for level in self.levels[i]], np.int32)
            parts.append(Indicators(1 + len(roles.numbers) + i, columns))
            names += [f"{titles[j]}={level}" for level in present]
        if whole:
            parts = [None] * intercept + parts + [target] * len(roles.target)
            names = [INTERCEPT] * intercept + names + [titles[j] for j in roles.target]

        def vector(place: int, name: str) -> Rows:
            rows = SpooledRows(self.spool, [place], name).cheapest()
            rows.is_vector = True
            return rows

        dropped = self.count - self.spool.rows
        return Data(
            SpooledRows(self.spool, parts, name).cheapest(),
            tuple(names),
            vector(target, "b") if roles.target else None,
            vector(len(roles.numbers), "weights") if roles.weights else None,
            self.spool.mapped()[:, 0] if dropped else None,
            dropped,
            tuple(baselines),
        )


def load_table(
    path: Path, is_parquet: bool, name: str, dialect: Dialect, selection: Selection, whole: bool
) -> Data:
    """Read a table. With `whole`, the intercept and the target are columns of the matrix."""
    with database(path) as db:
        source = parquet_source(db, path) if is_parquet else text_source(path, dialect)
        loader = _Loader(db, source, dialect, selection)
        loader.copy_rows()
    return loader.data(name, whole)
