"""Lines of a text table: cleaning them for DuckDB, and cutting them into cells."""

import csv
import re
from collections.abc import Iterable

from sketchla.tables.settings import PADDING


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
