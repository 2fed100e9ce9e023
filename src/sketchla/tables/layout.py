"""The separator, the header and any title of a text table, from its first lines."""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sketchla.tables.lines import split
from sketchla.tables.settings import MARKS, NOTE, Dialect
from sketchla.tables.wording import option, quoted

# Commas come after tabs and semicolons, since a tie means that they are decimal commas.
_DELIMITERS = "\t;,|"
# Any other tab is padding, since it is beside a separator or at the end of a line.
_TAB_BETWEEN_CELLS = re.compile(r"[^\s;,|] *\t[ \t]*[^\s;,|]")
_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)]?|[-+]?inf(inity)?", re.I)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


@dataclass(frozen=True)
class Layout:
    """Where the cells of a text table are."""

    #: A space stands for any run of spaces and tabs.
    delimiter: str
    #: One for each column, or None without a header.
    names: list[str] | None
    width: int
    #: The most cells in a row, counting empty ones at its end.
    widest: int
    #: How many of the given lines come before the data.
    start: int
    #: The rows of data among those lines.
    rows: list[list[str]]
    #: What was skipped, in words for the user.
    notes: tuple[str, ...]


def is_comment(line: str) -> bool:
    """Tell a comment from a cell that starts with #, such as #N/A or #ff0000."""
    return bool(re.match(r"\s*#(\s|#|$)", line))


def _usual_width(rows: Iterable[list[str]]) -> tuple[int, float]:
    """Return the commonest length of a row, and the share of rows that have it."""
    counts = collections.Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(1, counts.total())


def _delimiter(lines: list[str], dialect: Dialect) -> str:
    bare_commas = dialect.decimal_comma or dialect.thousands == ","
    shares = {}
    has_tabs = any(map(_TAB_BETWEEN_CELLS.search, lines))
    for delimiter in _DELIMITERS if has_tabs else _DELIMITERS.replace("\t", ""):
        width, share = _usual_width(cells for _, cells in split(lines, delimiter))
        # Commas in numbers can also be separators only if those numbers are in quotes.
        if width > 1 and not (delimiter == "," and bare_commas and '"' not in "".join(lines)):
            shares[delimiter] = share
    if shares:
        return max(shares, key=shares.__getitem__)
    numeric = (cells for _, cells in split(lines, " ") if any(map(_NUMBER.fullmatch, cells)))
    spaced = dialect.thousands != " " and _usual_width(numeric)[0] > 1
    return " " if spaced else ";" if bare_commas else ","


def _is_value(cell: str, dialect: Dialect) -> bool:
    """Tell whether a cell holds more than a mark for a missing value."""
    return cell.casefold() not in dialect.folded_markers and not _SPREADSHEET_ERROR.fullmatch(cell)


def _has_header(path: Path, first: list[str], rest: list[list[str]], dialect: Dialect) -> bool:
    telling = functools.partial(_is_value, dialect=dialect)
    counting = [str(j) for j in range(len(first))]
    if first[0] in MARKS or (first[1:] and first == ["", *counting[:-1]]):
        return True
    # pandas names unnamed columns 0, 1, 2, which could as well be a row of data.
    doubtful = first == counting and any("." in cell for row in rest for cell in row)
    is_number = []
    for cell, *below in itertools.zip_longest(first, *rest, fillvalue=""):
        texts = sum(map(telling, itertools.filterfalse(_NUMBER.fullmatch, below)))
        if telling(cell) and (not texts or 2 * texts <= sum(map(telling, below))):
            is_number.append(bool(_NUMBER.fullmatch(cell)))
    if doubtful or (any(is_number) and not all(is_number)):
        raise ValueError(
            f"{path}: the first row, {quoted(', '.join(first))}, could be names or data; "
            f"say {option('header', True)} or {option('header', False)}, "
            f"or {option('skip_rows')} if it is a title"
        )
    return not any(is_number) and any(map(telling, first))


def _filled(cells: list[str]) -> int:
    return next(j for j in range(len(cells), 0, -1) if cells[j - 1])


def _has_number(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


class _Head:
    """The first rows of a file, among which the table starts."""

    def __init__(self, lines: list[str], delimiter: str, dialect: Dialect) -> None:
        self.lines, self.delimiter, self.dialect = lines, delimiter, dialect
        self.rows = split(lines, delimiter)
        cells = [cells[: _filled(cells)] for _, cells in self.rows]
        #: How many cells a row of the table fills, as a rule.
        self.usual = _usual_width(list(filter(_has_number, cells)) or cells)[0]

    def _is_names(self, cells: list[str]) -> bool:
        is_text = 2 * sum(_is_value(cell, self.dialect) for cell in cells) > sum(map(bool, cells))
        return is_text and _filled(cells) >= self.usual and not _has_number(cells)

    def _has_gap_after(self, line: int) -> bool:
        return line < len(self.lines) and not self.lines[line].strip(self.delimiter + " \t\n")

    def _is_set_apart(self, i: int, j: int) -> bool:
        """Tell whether row i, though wide enough, is no part of the table that row j names."""
        (line, cells), (next_line, names) = self.rows[i], self.rows[j]
        spaced = self.delimiter + " "
        is_prose = spaced in self.lines[line - 1] and spaced not in self.lines[next_line - 1]
        has_gap = self._has_gap_after(line) and not self._has_gap_after(next_line)
        has_other_width = _filled(cells) > len(names) or sum(map(bool, cells)) == 1 < self.usual
        return has_other_width or has_gap or is_prose or cells[0].startswith("#")

    def _first_data(self) -> int:
        """Return the place of the first whole row with a number, titles like 'May, 2024' aside."""
        rows = [cells for _, cells in self.rows]
        for i, cells in enumerate(rows):
            if _filled(cells) >= self.usual and _has_number(cells):
                over_names = i + 1 < len(rows) and self._is_names(rows[i + 1])
                if not (
                    over_names and self._is_set_apart(i, i + 1) and not _NUMBER.fullmatch(cells[0])
                ):
                    return i
        return next(i for i, cells in enumerate(rows) if _filled(cells) >= self.usual) + 1

    def title_rows(self, path: Path, skipped: int) -> int:
        """Count the rows above the table, or ask where they could as well belong to it."""
        rows, data = [cells for _, cells in self.rows], self._first_data()
        names = [i for i in range(data) if self._is_names(rows[i])]
        if names:
            # Two rows of names are a header and its units, which are refused later as text.
            pairs = itertools.pairwise(names)
            return next((i for i, j in pairs if not self._is_set_apart(i, j)), names[-1])
        # A header may leave its last columns unnamed, and a row may lack its last values.
        start = data
        while start and self._may_be_row(rows[start - 1]):
            start -= 1
        if self.dialect.header is not None or all(map(self._is_surely_title, rows[:start])):
            return start
        # A title may stand above such a header, if not above data.
        if start < data and not _has_number(rows[start]):
            return start
        raise ValueError(
            f"{path}: line {skipped + self.rows[0][0]}, "
            f"{quoted(', '.join(filter(None, rows[0])))}, fills {_filled(rows[0])} of the table's "
            f"{self.usual} columns; if it is a title, use "
            f"{option('skip_rows', skipped + self.rows[start][0] - 1)}, "
            f"and if numbers hold commas, {option('decimal_comma', True)}"
        )

    def _is_surely_title(self, cells: list[str]) -> bool:
        # One name over two cells may be a header: of decimal commas, or beside R's row names.
        is_alone = _filled(cells) == 1 and self.usual > 2 and not _has_number(cells)
        return is_alone or cells[0].startswith("#")

    def _may_be_row(self, cells: list[str]) -> bool:
        is_label = _filled(cells) == 1 and _is_value(cells[0], self.dialect)
        return len(cells) >= self.usual and (_has_number(cells) or not is_label)


def _commented_header(
    comments: list[str], first: list[str], delimiter: str, dialect: Dialect
) -> tuple[int, list[str]] | None:
    """Return the last comment if it names the columns, as `numpy.savetxt` writes a header."""
    if delimiter == " ":
        comments = [line.lstrip("# ") for line in comments]
    for line, cells in split(comments, delimiter)[-1:]:
        fits = len(cells) == len(first) and not comments[line - 1].count(NOTE)
        if fits and _has_number(first) and (dialect.header or not _has_number(cells)):
            return line, cells
    return None


def _skipped_note(path: Path, lines: list[str]) -> tuple[str, ...]:
    texts = [text for line in lines if (text := line.strip(_DELIMITERS + ' \n"'))]
    if not texts:
        return ()
    count = "1 line" if len(texts) == 1 else f"{len(texts):,} lines"
    more = ", ..." * (len(texts) > 1)
    return (f"{path}: skipped {count} above the table: {quoted(texts[0])}{more}",)


def find_layout(path: Path, lines: list[str], skipped: int, dialect: Dialect) -> Layout:
    """Work out a table's layout from some lines, which follow `skipped` others."""
    # Excel reads the separator from a first line such as sep=;
    hint = re.fullmatch(r"sep=(.)\s*", lines[0]) if lines else None
    lines = ["\n", *lines[1:]] if hint else lines
    comments = list(itertools.takewhile(lambda line: line.isspace() or is_comment(line), lines))
    body = ["\n"] * len(comments) + lines[len(comments) :]
    try:
        delimiter = dialect.delimiter or (hint[1] if hint else _delimiter(body, dialect))
        head = _Head(body, delimiter, dialect)
        if not head.rows:
            after = f" after {option('skip_rows', dialect.skip_rows)}" * bool(dialect.skip_rows)
            raise ValueError(f"{path} has no rows{after}; export it again")
        titles = head.title_rows(path, skipped)
        rows, above = head.rows[titles:], head.rows[titles - 1][0] if titles else len(comments)
        may_have_header = not titles and dialect.header is not False
        if may_have_header and (
            found := _commented_header(comments, rows[0][1], delimiter, dialect)
        ):
            rows, above = [found, *rows], found[0] - 1
    except csv.Error as error:
        raise ValueError(f"{path} is not a table ({error}); check its quotes") from error
    first, *rest = (cells for _, cells in rows)
    header = _has_header(path, first, rest, dialect) if dialect.header is None else dialect.header
    width = min(len(first), max(_filled(cells) for _, cells in rows))
    widest = max(len(cells) for _, cells in rows)
    notes = _skipped_note(path, [line for line in lines[:above] if NOTE not in line])
    if header:
        return Layout(delimiter, first[:width], width, widest, rows[0][0], rest, notes)
    return Layout(delimiter, None, width, widest, above, [first, *rest], notes)
