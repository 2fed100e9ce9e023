"""Check a table's cells, one batch at a time, and turn them into a matrix."""

import re
import shlex
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.rows import Job, Rows
from sketchla.rows.casts import EXACT_INTEGERS
from sketchla.tables.cells import missing_advice, missing_option, number_advice
from sketchla.tables.columns import Roles
from sketchla.tables.data import Data
from sketchla.tables.number_format import infer_format, needs_a_format
from sketchla.tables.settings import INTERCEPT, Dialect, Selection
from sketchla.tables.sources import SHORT, Source, summary_row
from sketchla.tables.spool import Indicators, Spool, SpooledRows
from sketchla.tables.staged import StagedCells
from sketchla.tables.wording import quoted

#: Only columns that look empty or large in about this many first cells are examined whole.
_GLANCE_CELLS = 20_000
#: Short rows within this many of the end may be notes below the table.
_LONGEST_FOOTER = 100
#: A spread below this share of a column's size keeps under half its digits in a double.
_FAINT_SPREAD = 2**-26
#: A table shorter than this may end in the sum of its other rows by chance.
_FEWEST_WITH_TOTAL = 5
_WITH_UNIT = re.compile(r"\W?\s*[-+]?[\d.,]+\s*\D{0,4}")
#: What people and spreadsheets put where there is no value.
_FILLER = re.compile(r"#.*[!?]|[-–—.?*]*")


@dataclass(frozen=True)
class _Refusal:
    """Why a row cannot be used, and the cell at fault."""

    message: str
    row: int = 0
    text: str = ""


def _twins(column: str, levels: list[str]) -> list[str]:
    """Name two levels that may be one label spelled twice. They may also be distinct codes."""
    spellings: dict[str, str] = {}
    for level in levels:
        plain = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        if (twin := spellings.setdefault(plain, level)) != level:
            return [
                f"column {quoted(column)} has both {quoted(twin)} and {quoted(level)}, which count "
                "as two levels; if they are one, spell them alike"
            ]
    return []


class _Loader:
    """Copies the chosen columns to the spool: the row's number, numbers, remainders, codes."""

    def __init__(
        self, cells: StagedCells, roles: Roles, dialect: Dialect, selection: Selection, path: Path
    ) -> None:
        self.cells, self.dialect, self.selection = cells, dialect, selection
        self.source, self.notes = cells.source, list(cells.source.notes)
        width = len(roles.numbers)
        glance = np.empty((width, min(_GLANCE_CELLS // (width + 1) + 1, cells.count)))
        cells.fetch_numbers(roles.numbers, dialect, 0, glance)
        peaks = dict(zip(roles.numbers, np.fmax.reduce(np.abs(glance), axis=1), strict=True))
        self.roles = self._without_empty(roles, [j for j in roles.features if np.isnan(peaks[j])])
        self.levels = [cells.levels(j, dialect) for j in self.roles.categories]
        self.seen = [np.zeros(len(levels), bool) for levels in self.levels]
        numbers = self.roles.numbers
        self.wide = [j for j in numbers if not peaks[j] < EXACT_INTEGERS / 2]
        #: The table's column at each place of the spool after the first.
        self.columns = numbers + self.wide + self.roles.categories
        self.after_numbers, self.first_code = 1 + len(numbers), 1 + len(numbers + self.wide)
        path.unlink(missing_ok=True)
        self.spool = Spool(path, 1 + len(self.columns))
        for place, j in enumerate(numbers, 1):
            if self.source.kind(j) == "FLOAT":
                self.spool.single.add(place)
            if j in self.wide:
                self.spool.remainders[place] = self.after_numbers + self.wide.index(j)

    def _without_empty(self, roles: Roles, suspects: list[int]) -> Roles:
        """Leave out the columns that hold no value, unless the user named them."""
        if self.selection.features:
            return roles
        empty = [j for j in suspects if self.cells.is_empty(j, self.dialect)]
        if len(empty) == len(roles.numbers + roles.categories):
            return roles
        # Beside named columns, one without a name is only a gap in the layout.
        names, has_header = self.source.names, self.source.has_header
        if told := [quoted(names[j]) for j in empty if names[j] != str(j + 1) or not has_header]:
            self.notes.append(f"{self.source.path}: left out the empty column {', '.join(told)}")
        return replace(roles, features=[j for j in roles.features if j not in empty])

    def _fetch(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return some rows' values, transposed and with NaN where they are missing, and misfits."""
        batch = np.empty((self.spool.width + 1, stop - start))
        batch[0] = np.arange(start, stop) + 1
        _, numbers, remainders, others = np.split(batch, [1, self.after_numbers, self.first_code])
        self.cells.fetch_numbers(self.roles.numbers, self.dialect, start, numbers)
        self.cells.fetch_remainders(self.wide, self.dialect, start, remainders)
        self.cells.fetch_codes(self.roles.categories, start, others)
        for levels, codes in zip(self.levels, others[:-1], strict=True):
            codes[(levels == "")[codes.astype(np.intp)]] = np.nan
        return batch[:-1], batch[-1]

    def copy_rows(self, progress: bool) -> _Refusal | None:
        """Fill the spool, or stop at the first row that cannot be used."""
        count, sums = self.cells.count, np.zeros(len(self.roles.numbers))
        with Job(progress, "check") as job:
            job.begin_pass(set(), count)
            for start, stop in self.spool.batches(count):
                batch, misfit = self._fetch(start, stop)
                last = batch[1 : self.after_numbers, -1]
                sums += np.nansum(batch[1 : self.after_numbers], axis=1)
                if not np.isfinite(batch).all() or misfit.any():
                    if refusal := self._refusal(batch, misfit):
                        return refusal
                    batch = batch.compress(~np.isnan(batch).any(axis=0), axis=1)
                if self.roles.weights and (negative := batch[0, batch[len(sums)] < 0]).size:
                    where = self._where(int(negative[0]), self.roles.weights[0])
                    return _Refusal(f"{where}: the weight is negative; make it zero or more")
                for place, seen in enumerate(self.seen, self.first_code):
                    seen[batch[place].astype(np.intp)] = True
                self.spool.append(batch.T)
                job.advance(len(misfit))
        if not self.spool.rows:
            advice = "every row lacks a value; choose fewer columns with --features"
            return _Refusal(f"{self.source.path}: {advice}")
        # A bare matrix may add up like this by design.
        may_be_total = self.selection.names_columns and self.dialect.skip_footer is None
        is_telling = count >= _FEWEST_WITH_TOTAL and np.count_nonzero(last) > 1
        if may_be_total and is_telling and np.allclose(sums / 2, last, 1e-9, 0):
            raise summary_row(self.source.path, "is the sum of the others")
        return None

    def _where(self, row: int, j: int) -> str:
        return f"{self.source.path}, row {row}, column {quoted(self.source.names[j])}"

    def _refusal(self, batch: Array, misfit: Array) -> _Refusal | None:
        """Find the first bad row of a batch, which has one table column in each of its rows."""
        wrong = np.isinf(batch) if self.selection.drop_missing else ~np.isfinite(batch)
        refused = wrong.any(axis=0) | (misfit != 0)
        if not refused.any():
            return None
        i = int(refused.argmax())
        row = int(batch[0, i])
        if misfit[i]:
            return _Refusal(self._wrong_length(row, misfit[i] == SHORT))
        # Text is named first, since --drop-missing would not cure it.
        places = np.flatnonzero(wrong[:, i]).tolist()
        place = min(places, key=lambda p: (np.isnan(batch[p, i]), self.columns[p - 1]))
        j = self.columns[place - 1]
        text = self.cells.text(row, j) or ""
        if np.isnan(batch[place]).all() and self.cells.count == len(misfit) > 1:
            return _Refusal(f"{self._where(row, j)}: every value is missing; leave the column out")
        if np.isnan(batch[place, i]):
            return _Refusal(f"{self._where(row, j)}: {missing_advice(text, self.selection)}")
        advice = number_advice(text, self.dialect, self._text_advice(text, row, j, batch[place]))
        return _Refusal(f"{self._where(row, j)}: {advice}", row, text)

    def _wrong_length(self, row: int, is_short: bool) -> str:
        advice = "complete it" if is_short else "quote cells that hold the separator"
        if is_short and (left := self.cells.count - row + 1) < min(row, _LONGEST_FOOTER):
            footer = left + (self.dialect.skip_footer or 0)
            advice = f"if the table ends above it, add --skip-footer {footer}"
        return (
            f"{self.source.path}, row {row} has {'fewer' if is_short else 'more'} cells than the "
            f"table's {len(self.source.names)} columns; {advice}"
        )

    def _text_advice(self, text: str, row: int, j: int, values: Array) -> str:
        """Choose the one remedy for text in column j, from what the rest of the column holds."""
        is_text_column = np.isinf(values).sum() > np.isfinite(values).sum()
        if _FILLER.fullmatch(text.strip()) or not (is_text_column or re.search(r"\d", text)):
            if row == 1 and not _FILLER.fullmatch(text.strip()):
                return "if this row holds units or more names, delete it"
            return f"if it means no value, add {missing_option(text)}"
        if not is_text_column or _WITH_UNIT.fullmatch(text):
            return "write it as a plain number"
        if j not in self.roles.features or self.selection.drop_missing is None:
            return "this column must hold numbers"
        if not self.selection.allows_categories:
            return "choose the numeric columns with --features"
        name = shlex.quote(self.source.names[j] or str(j + 1))
        return f"for a column of labels, add --categorical {name}"

    def data(self, name: str, whole: bool) -> Data:
        """Return the matrices that the spool holds."""
        roles, titles, intercept = self.roles, self.source.names, self.selection.has_intercept
        target, weights = 1 + len(roles.features), len(roles.numbers) if roles.weights else None
        parts: list[int | Indicators | None] = [*range(1, target)]
        names, baselines = [titles[j] for j in roles.features], []
        for i, j in enumerate(roles.categories):
            # Spellings that differ only in their padding share a level.
            present = list(dict.fromkeys(self.levels[i][self.seen[i]]))
            self.notes += _twins(titles[j], present)
            # Without an intercept, the first category stands in for one.
            if intercept or i:
                baselines.append(f"{titles[j]}={present.pop(0)}")
            column = {level: k for k, level in enumerate(present)}
            columns = np.array([column.get(level, -1) for level in self.levels[i]], np.int32)
            parts.append(Indicators(self.first_code + i, columns))
            names += [f"{titles[j]}={level}" for level in present]
        if whole and intercept is not False and self.selection.drop_missing is not None:
            self._refuse_wide_integers()
        if whole and intercept:
            parts, names = [None, *parts], [INTERCEPT, *names]
        if whole and roles.target:
            parts, names = [*parts, target], [*names, titles[roles.target[0]]]

        def vector(place: int, name: str) -> Rows:
            rows = SpooledRows(self.spool, [place], name).cheapest()
            rows.is_vector = True
            return rows

        dropped = self.cells.count - self.spool.rows
        return Data(
            SpooledRows(self.spool, parts, name, weights if whole else None).cheapest(),
            tuple(names),
            intercept,
            target=vector(target, "b") if roles.target and not whole else None,
            weights=vector(weights, "weights") if weights and not whole else None,
            scale=np.sqrt(self.spool.column(weights)) if weights and whole else None,
            kept=self.spool.column(0) if dropped else None,
            dropped=dropped,
            baselines=tuple(baselines),
            notes=tuple(self.notes),
        )

    def _refuse_wide_integers(self) -> None:
        """Refuse integers whose spread a sample or a sketch would lose to a later intercept."""
        for place, remainders in self.spool.remainders.items():
            values, lost = self.spool.column(place), self.spool.column(remainders)
            size, spread = abs(values[0]), np.ptp(values - values[0] + lost)
            if size >= EXACT_INTEGERS / 2 and 0 < spread < _FAINT_SPREAD * size:
                name = quoted(self.source.names[self.columns[place - 1]])
                raise ValueError(
                    f"{self.source.path}: column {name} holds integers so large that weighted rows "
                    f"would round their differences away; subtract {values[0]:.0f} from it first"
                )


def load_table(
    db: Any,
    source: Source,
    roles: Roles,
    dialect: Dialect,
    selection: Selection,
    *,
    name: str,
    whole: bool,
    scratch: Path,
    progress: bool,
) -> Data:
    """Read some columns of a table as the matrix that messages call `name`; see `Data`."""
    cells = StagedCells(db, source, roles.numbers + roles.categories, dialect.skip_footer or 0)
    head = [cell for row in source.head for cell in row]

    def attempt(dialect: Dialect) -> tuple[_Loader, _Refusal | None]:
        loader = _Loader(cells, roles, dialect, selection, scratch / "spool")
        return loader, loader.copy_rows(progress)

    # Most tables are plain, so the cells are surveyed only once one is seen not to be.
    loader, refusal = attempt(dialect)
    is_open = not (dialect.decimal_comma or dialect.thousands)
    if is_open and any(map(needs_a_format, {*head, refusal.text if refusal else ""})):
        inferred = infer_format(cells.shapes(roles.numbers), head, dialect)
        if inferred is None and refusal and needs_a_format(refusal.text):
            raise ValueError(
                f"{source.path} writes numbers in more than one way, such as "
                f"{quoted(refusal.text)} in row {refusal.row}; give them all the same decimal mark"
            )
        if inferred and inferred != dialect:
            loader, refusal = attempt(inferred)
    if refusal:
        raise ValueError(refusal.message)
    return loader.data(name, whole)
