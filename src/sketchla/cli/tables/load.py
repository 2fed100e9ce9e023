"""Check a table's cells, one batch at a time, and turn them into a matrix."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.cli.files import scratch_folder
from sketchla.cli.report import on_terminal, quoted
from sketchla.cli.tables import spool as spooling
from sketchla.cli.tables.cells import level_sql, missing_advice, number_advice, number_sql
from sketchla.cli.tables.columns import assign_roles
from sketchla.cli.tables.database import database
from sketchla.cli.tables.settings import Dialect, Selection
from sketchla.cli.tables.sources import Source, parquet_source, text_source
from sketchla.cli.tables.spool import Indicators, Spool, SpooledRows
from sketchla.rows import Job, Rows

INTERCEPT = "(intercept)"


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
        cells = ", ".join(f"c{j}" for j in sorted(set(self.columns)))
        # A table, unlike a query, can be fetched as NumPy arrays a range of rows at a time.
        (staged,) = db.execute(
            f"CREATE TABLE cells AS SELECT {cells}, {source.misfit} AS fit FROM {source.relation}"
        ).fetchone()
        self.count = staged - (dialect.skip_footer or 0)
        if self.count <= 0:
            raise ValueError(f"{source.path} has no rows of data")
        self.levels = [self._levels(j) for j in self.roles.categories]
        self.seen = [np.zeros(len(levels), bool) for levels in self.levels]
        self.spool = Spool(scratch_folder() / "spool", 1 + len(self.columns))

    def _levels(self, j: int) -> list[str]:
        """Define a type for a column's spellings, and return each one's level in order."""
        self.db.execute(
            f"""CREATE TABLE levels{j} AS SELECT cell, {level_sql("cell", self.dialect)} AS level
            FROM (SELECT DISTINCT coalesce(c{j}::VARCHAR, '') AS cell FROM cells)
            ORDER BY try_cast(level AS DOUBLE), level;
            CREATE TYPE kind{j} AS ENUM (SELECT cell FROM levels{j} ORDER BY rowid)"""
        )
        found = self.db.execute(f"SELECT level FROM levels{j} ORDER BY rowid").fetchall()
        return [level or "" for (level,) in found]

    def copy_rows(self) -> None:
        """Fill the spool, refusing the first row that cannot be used."""
        roles, first_code = self.roles, 1 + len(self.roles.numbers)
        values = [number_sql(f"c{j}", j in self.source.typed, self.dialect) for j in roles.numbers]
        values += [f"enum_code(coalesce(c{j}::VARCHAR, '')::kind{j})" for j in roles.categories]
        select = ", ".join(f"{value} AS v{i}" for i, value in enumerate(["rowid + 1", *values]))
        absent = [np.array([not level for level in levels]) for levels in self.levels]
        step = spooling.BATCH_CELLS // self.spool.width + 1
        with Job(on_terminal(), "check") as job:
            job.begin_pass(set(), self.count)
            for start in range(0, self.count, step):
                *columns, misfit = (
                    self.db.execute(
                        f"SELECT {select}, fit FROM cells "
                        f"WHERE rowid >= {start} AND rowid < {min(start + step, self.count)}"
                    )
                    .fetchnumpy()
                    .values()
                )
                batch = np.array(columns, float)
                for place, is_absent in enumerate(absent, first_code):
                    batch[place, is_absent[columns[place]]] = np.nan
                batch = self._usable(batch, misfit)
                for place, seen in enumerate(self.seen, first_code):
                    seen[batch[place].astype(np.intp)] = True
                self.spool.append(batch.T)
                job.advance(len(misfit))
        if not self.spool.rows:
            raise ValueError(
                f"{self.source.path}: every row lacks a value; choose fewer columns with --features"
            )

    def _usable(self, batch: Array, misfit: Array) -> Array:
        """Return the complete rows of a batch, which has one table column in each of its rows."""
        wrong = np.isinf(batch) if self.selection.drop_missing else ~np.isfinite(batch)
        refused = wrong.any(axis=0) | (misfit != 0)
        if not refused.any():
            return batch.compress(~np.isnan(batch).any(axis=0), axis=1)
        i = int(refused.argmax())
        row, names = int(batch[0, i]), self.source.names
        where = f"{self.source.path}, row {row}"
        if misfit[i]:
            amount = "more" if misfit[i] > 0 else "fewer"
            advice = "quote cells that hold the separator" if misfit[i] > 0 else "complete it"
            raise ValueError(
                f"{where} has {amount} cells than the table's {len(names)} columns; {advice}, "
                "or pass over notes with --skip-rows or --skip-footer"
            )
        # Text is named first, since --drop-missing would not cure it.
        place = int((wrong[:, i] * (1 + np.isinf(batch[:, i]))).argmax())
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
            present = list(dict.fromkeys(np.array(self.levels[i], object)[self.seen[i]]))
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
            self.spool.column(0) if dropped else None,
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
