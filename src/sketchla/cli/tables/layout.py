"""The separator and the header of a text table, from its first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sketchla.cli.report import quoted
from sketchla.cli.tables.settings import PADDING, Dialect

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


def unpadded(text: str, delimiter: str) -> str:
    """Remove the padding that would be taken for a separator, or hide a cell's quotes."""
    if delimiter == " ":
        return "\n".join(" ".join(line.split()) for line in text.split("\n"))
    if '"' not in text:
        return text
    pad, edge = PADDING.replace(delimiter, ""), re.escape(delimiter) + r"\n"
    ends = f"[{pad}]*+(?![^{edge}])"
    # Quotes that come in pairs are text within a cell, unless they are the whole of it.
    if any(f'{blank}"' in text for blank in pad):
        opens = f'"(?:"")*+(?!")|(?:"")++{ends}'
        text = re.sub(f"[{pad}](?<![^{edge}].)[{pad}]*+(?={opens})", "", text)
    # Plain spaces after a closing quote do no harm.
    if any(blank in text for blank in pad.strip(" ")):
        closes = f'"(?<!"")(?:(?<![^{edge}]")")?(?:"")*+'
        text = re.sub(f"({closes}) *+[{pad}]{ends}", r"\1", text)
    return text


def without_spare_separators(text: str, delimiter: str, width: int) -> str:
    """Remove empty cells beyond `width` from the ends of lines."""
    mark = re.escape(delimiter)
    if not re.search(f"\n(?<=[{mark}{PADDING}]\n)", text + "\n"):
        return text
    # A line that ends a quoted line break has an odd quote, so it does not match.
    cell = f'(?:[^{mark}"]++|"[^"]*+")*+'
    row = re.compile(f"({cell}(?:{mark}{cell}){{{width - 1}}})[{mark}{PADDING}]+")
    return "\n".join(
        found[1] if line.count(delimiter) > width and (found := row.fullmatch(line)) else line
        for line in text.split("\n")
    )


def split(lines: Iterable[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the rows that are not empty, each with the number of its last line."""
    lines = (unpadded(line, delimiter) for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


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


def _has_header(path: Path, first: list[str], rest: list[list[str]], dialect: Dialect) -> bool:
    markers = {marker.strip().casefold() for marker in dialect.markers}

    def telling(cell: str) -> bool:
        return cell.casefold() not in markers and not _SPREADSHEET_ERROR.fullmatch(cell)

    counting = [str(j) for j in range(len(first))]
    if first[1:] and first == ["", *counting[:-1]]:
        return True
    # pandas names unnamed columns 0, 1, 2, which could as well be a row of data.
    doubtful = first == counting and any("." in cell for row in rest for cell in row)
    is_number = []
    for cell, *below in itertools.zip_longest(first, *rest, fillvalue=""):
        numbers = [bool(_NUMBER.fullmatch(other)) for other in below if telling(other)]
        if telling(cell) and 2 * sum(numbers) >= len(numbers):
            is_number.append(bool(_NUMBER.fullmatch(cell)))
    if doubtful or (any(is_number) and not all(is_number)):
        raise ValueError(
            f"{path}: the first row, {quoted(', '.join(first))}, could be names or data; "
            "say --header or --no-header, or pass over a title with --skip-rows"
        )
    return not any(is_number) and any(map(telling, first))


def _filled(cells: list[str]) -> int:
    return max(j + 1 for j, cell in enumerate(cells) if cell)


def _refuse_titles(path: Path, rows: list[tuple[int, list[str]]], dialect: Dialect) -> None:
    """Refuse lines above the table, whether or not a spreadsheet padded them to its width."""
    usual = _usual_width(cells[: _filled(cells)] for _, cells in rows)[0]
    first = rows[0][1]
    if len(first) >= usual and (_NUMBER.fullmatch(first[0]) or _filled(first) >= usual):
        return
    whole = next(i for i, (_, cells) in enumerate(rows) if _filled(cells) >= usual)
    line, cells = rows[whole]
    is_data = any(_NUMBER.fullmatch(cell) for cell in cells)
    if is_data and len(first) >= usual and _filled(first) > 1:
        return
    advice = f"if it is a title, use --skip-rows {dialect.skip_rows + line - 1}"
    if is_data:
        advice += "; if numbers hold commas, quote them or use --decimal-comma"
    raise ValueError(
        f"{path}: line {dialect.skip_rows + rows[0][0]}, {quoted(', '.join(filter(None, first)))}, "
        f"fills {_filled(first)} of the table's {usual} columns; {advice}"
    )


def find_layout(path: Path, lines: list[str], dialect: Dialect) -> Layout:
    """Work out a table's layout from the lines that follow any skipped ones."""
    # Excel reads the separator from a first line such as sep=;
    hint = re.fullmatch(r"sep=(.)\s*", lines[0]) if lines else None
    lines = ["\n", *lines[1:]] if hint else lines
    try:
        delimiter = dialect.delimiter or (hint[1] if hint else _delimiter(lines, dialect))
        if delimiter == " " and lines:
            # numpy.savetxt writes its header as a comment.
            lines = [lines[0].removeprefix("# "), *lines[1:]]
        rows = split(lines, delimiter)
    except csv.Error as error:
        raise ValueError(f"{path} is not a table ({error}); check its quotes") from error
    if not rows:
        raise ValueError(f"{path} has no rows" + " after --skip-rows" * bool(dialect.skip_rows))
    if dialect.header is not False:
        _refuse_titles(path, rows, dialect)
    first, *rest = (cells for _, cells in rows)
    header = _has_header(path, first, rest, dialect) if dialect.header is None else dialect.header
    width = min(len(first), max(_filled(cells) for _, cells in rows))
    widest = max(len(cells) for _, cells in rows)
    if header:
        return Layout(delimiter, first[:width], width, widest, rows[0][0])
    return Layout(delimiter, None, width, widest, int(bool(hint)))
