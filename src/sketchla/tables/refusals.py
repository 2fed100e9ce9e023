"""Why a row of a table cannot be used, and what would help."""

import re
from dataclasses import dataclass

import numpy as np

from sketchla._types import Array
from sketchla.tables.cell_sql import missing_advice, missing_option, number_advice
from sketchla.tables.cells import NO_LEVEL, SHORT, Cells
from sketchla.tables.columns import Roles
from sketchla.tables.settings import Selection
from sketchla.tables.wording import option, quoted

#: Short rows within this many of the end may be notes below the table.
_LONGEST_FOOTER = 100
_WITH_UNIT = re.compile(r"\W?\s*[-+]?[\d.,]+\s*\D{0,4}")
#: What people and spreadsheets put where there is no value.
_FILLER = re.compile(r"#.*[!?]|[-–—.?*]*")


@dataclass(frozen=True)
class Refusal:
    """A message, and the cell at fault if its text is no number."""

    message: str
    row: int = 0
    text: str = ""


def labels_advice(name: str) -> str:
    """Say how a column of text can be a feature."""
    return f"for a column of labels, add {option('categorical', [name])}"


@dataclass(frozen=True)
class Inspector:
    """Finds what is wrong with a batch of cells."""

    cells: Cells
    roles: Roles
    selection: Selection

    def where(self, row: int, j: int) -> str:
        """Name a cell. A file's rows are told from 1, and a frame's by position, from 0."""
        header = self.cells.header
        return f"{header.path}, row {row + header.is_file}, column {quoted(header.names[j])}"

    def refusal(
        self, start: int, numbers: Array, codes: Array, misfits: Array | None
    ) -> Refusal | None:
        """Find the first bad row of a batch."""
        refused = np.zeros(numbers.shape[1], bool) if misfits is None else misfits != 0
        if self.selection.drop_missing:
            refused |= np.isinf(numbers).any(axis=0)
        else:
            refused |= ~np.isfinite(numbers).all(axis=0) | (codes == NO_LEVEL).any(axis=0)
        if not refused.any():
            return None
        i = int(refused.argmax())
        row = start + i
        if misfits is not None and misfits[i]:
            return Refusal(self._wrong_length(row + 1, misfits[i] == SHORT))
        batch = np.vstack([numbers, np.where(codes == NO_LEVEL, np.nan, 0)])
        columns = self.roles.numbers + self.roles.labels
        # Text is named first, since dropping missing values would not cure it.
        places = np.flatnonzero(~np.isfinite(batch[:, i])).tolist()
        place = min(places, key=lambda p: (np.isnan(batch[p, i]), columns[p]))
        j, values = columns[place], batch[place]
        where, text = self.where(row, j), self.cells.text(row, j)
        if np.isnan(values).all() and self.cells.count == len(values) > 1:
            return Refusal(f"{where}: every value is missing; leave the column out")
        if np.isnan(values[i]):
            return Refusal(f"{where}: {missing_advice(text, self.selection)}")
        if not self.cells.header.is_file:
            return Refusal(f"{where}: the value is infinite; replace it, or drop the row")
        advice = number_advice(text, self.cells.dialect, self._text_advice(text, row, j, values))
        return Refusal(f"{where}: {advice}", row + 1, text)

    def _wrong_length(self, row: int, is_short: bool) -> str:
        header = self.cells.header
        advice = "complete it" if is_short else "quote cells that hold the separator"
        if is_short and (left := self.cells.count - row + 1) < min(row, _LONGEST_FOOTER):
            footer = left + (self.cells.dialect.skip_footer or 0)
            advice = f"if the table ends above it, add {option('skip_footer', footer)}"
        return (
            f"{header.path}, row {row} has {'fewer' if is_short else 'more'} cells than the "
            f"table's {len(header.names)} columns; {advice}"
        )

    def _text_advice(self, text: str, row: int, j: int, values: Array) -> str:
        """Choose the one remedy for text in column j, from what the rest of the column holds."""
        is_text_column = np.isinf(values).sum() > np.isfinite(values).sum()
        if _FILLER.fullmatch(text.strip()) or not (is_text_column or re.search(r"\d", text)):
            if row == 0 and not _FILLER.fullmatch(text.strip()):
                return "if this row holds units or more names, delete it"
            return f"if it means no value, add {missing_option(text)}"
        if not is_text_column or _WITH_UNIT.fullmatch(text):
            return "write it as a plain number"
        is_fixed = self.selection.drop_missing is None or self.selection.is_for_prediction
        if j not in self.roles.features or is_fixed:
            return "this column must hold numbers"
        if not self.selection.allows_categories:
            return f"choose the numeric columns with {option('features')}"
        return labels_advice(self.cells.header.names[j] or str(j + 1))
