"""Text and Parquet files as SQL relations.

Their columns are called c0, c1, ..., so no name from a file ever enters a query.
"""

import glob
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from sketchla.tables.cells import END, LONG, SHORT, Header
from sketchla.tables.database import Kind, literal
from sketchla.tables.files import opened, unzipped
from sketchla.tables.layout import Layout, find_layout, is_comment
from sketchla.tables.lines import split, unpadded, without_spare_separators
from sketchla.tables.settings import PADDING, Dialect
from sketchla.tables.wording import option, quoted

#: The lines from which the layout is worked out, without and with comments and empty lines.
_HEAD_LINES, _LONGEST_HEAD = 200, 20_000
#: DuckDB takes a run of empty lines for one long line, so longer runs than this are broken up.
_EMPTY_RUN = "\n" * 1000
#: The characters at a file's end that are searched for a row of totals.
ENDING = 20_000
_END_MARK = "sketchlaendoftable"
_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average|mean):?", re.I)
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*\)|BOOLEAN")


@dataclass(frozen=True)
class Source:
    """A table that SQL can read."""

    header: Header
    #: What follows FROM.
    relation: str
    #: Columns that the file stores as numbers, and in what precision.
    typed: dict[int, Kind] = field(default_factory=dict)
    #: SQL for what is amiss with a row's length, or 0. None if the format rules that out.
    misfit: str | None = None
    #: The first cells of a text table.
    head: list[str] = field(default_factory=list)

    def kind(self, j: int) -> Kind:
        """Return the type to read a column as."""
        return self.typed.get(j, "VARCHAR")


def is_index(name: str) -> bool:
    """Tell whether a name is one that pandas gives an index when it saves or loads a table."""
    return bool(name and _INDEX.fullmatch(name))


def _pattern(path: Path, scratch: Path) -> str:
    """DuckDB takes a path for a wildcard pattern."""
    path = path.absolute()
    if "\\" in path.as_posix():
        # A pattern is cut at each backslash, and nothing escapes one.
        link = scratch / "link"
        link.symlink_to(path)
        path = link
    return literal(glob.escape(str(path)))


def _parquet_names(connection: Any, file: str) -> list[str]:
    """Return the file's own names: a scan renames those that are empty or repeat in any case."""
    query = f"SELECT name, coalesce(num_children, 0) FROM parquet_schema({file})"
    names, nested = [], 0
    # The schema is a tree, listed depth first from its root.
    for name, children in connection.execute(query).fetchall()[1:]:
        if not nested:
            names.append(name)
        nested = max(nested - 1, 0) + children
    return names


def parquet_source(connection: Any, path: Path, scratch: Path) -> Source:
    """Describe a Parquet file."""
    file = _pattern(unzipped(path, scratch), scratch)
    scan = f"read_parquet({file}, hive_partitioning = false)"
    columns = connection.execute(f"DESCRIBE FROM {scan}").fetchall()
    names = _parquet_names(connection, file)
    notes = connection.execute(
        f"SELECT value FROM parquet_kv_metadata({file}) WHERE key = 'pandas'"
    ).fetchone()
    saved = json.loads(notes[0]).get("index_columns", []) if notes else []
    index = {j for j, name in enumerate(names) if name in saved or is_index(name)}
    return Source(
        Header(path, [name.strip() or str(j + 1) for j, name in enumerate(names)], index=index),
        f"{scan} AS file({', '.join(f'c{j}' for j in range(len(names)))})",
        typed={
            j: "FLOAT" if stored == "FLOAT" else "DOUBLE"
            for j, (_, stored, *_) in enumerate(columns)
            if _NUMERIC_TYPE.fullmatch(stored)
        },
    )


def _pieces(file: IO[str]) -> Iterator[str]:
    """Yield the text in pieces that end with a line."""
    while piece := file.read(1 << 22):
        yield piece + file.readline()


def summary_row(path: Path | str, evidence: str) -> ValueError:
    """Build the error for a last row that seems to sum up the others."""
    return ValueError(
        f"{path}: the last row {evidence}, so it looks like a summary; "
        f"leave it out with {option('skip_footer', 1)}, or keep it with {option('skip_footer', 0)}"
    )


def refuse_totals(path: Path, ending: str, delimiter: str) -> None:
    """Refuse a text whose last row is labelled as a total."""
    *others, last = [cells for _, cells in split(ending.split("\n"), delimiter)] or [[]]
    for j, cell in enumerate(last):
        if _TOTAL.fullmatch(cell) and not any(cell in row[j : j + 1] for row in others):
            raise summary_row(path, f"says {quoted(cell)}")


def _any_text(cells: list[str]) -> str:
    return f"trim(concat({', '.join(cells)}), '{PADDING}') <> ''"


def _first_lines(file: IO[str], skip_rows: int) -> tuple[int, list[str]]:
    """Return how many lines are skipped or empty at the start, and enough of those that follow."""
    head: list[str] = []
    skipped, wanted = skip_rows, _HEAD_LINES
    for line in itertools.islice(file, skip_rows, None):
        if not head and line.isspace():
            skipped += 1
            continue
        head.append(line)
        wanted -= not (line.isspace() or is_comment(line))
        if not wanted or len(head) == _LONGEST_HEAD:
            break
    return skipped, head


def _without_long_gaps(text: str) -> str:
    return text.replace(_EMPTY_RUN, _EMPTY_RUN[1:] + " \n")


@dataclass(frozen=True)
class TextFile:
    """A CSV or TSV file, as its first lines show it."""

    path: Path
    header: Header
    layout: Layout
    #: How many lines come before the data.
    lines_above: int

    @property
    def head(self) -> list[str]:
        """The cells of the first rows."""
        return [cell for row in self.layout.rows for cell in row]


def text_file(path: Path, dialect: Dialect) -> TextFile:
    """Describe a CSV or TSV file."""
    with opened(path, dialect.encoding) as file:
        skipped, lines = _first_lines(file, dialect.skip_rows)
    layout = find_layout(path, lines, skipped, dialect)
    given = layout.names or [""] * layout.width
    index = set(range(len(list(itertools.takewhile(_INDEX.fullmatch, layout.names or [])))))
    index |= {j for j, name in enumerate(given) if is_index(name)}
    names = [name or ("" if j in index else str(j + 1)) for j, name in enumerate(given)]
    header = Header(path, names, layout.names is not None, index, layout.notes)
    return TextFile(path, header, layout, skipped + layout.start)


def text_source(text: TextFile, dialect: Dialect, scratch: Path, progress: bool) -> Source:
    """Make a text file a relation.

    DuckDB reads a plain copy of the data rows, with a dialect that is spelled out in full: left to
    guess, it passes over rows that it takes for titles or comments.
    """
    from tqdm import tqdm

    path, layout = text.path, text.layout
    plain, has_quotes, ending = scratch / "rows.csv", False, ""
    with (
        opened(path, dialect.encoding) as file,
        plain.open("w", encoding="utf-8", newline="\n") as copy,
        tqdm(desc="read", unit="B", unit_scale=True, leave=False, disable=not progress) as bar,
    ):
        above = itertools.islice(file, text.lines_above)
        # Empty lines keep the file's own line numbers in DuckDB's errors.
        copy.write(_without_long_gaps("".join("\n" for _ in above)))
        for piece in _pieces(file):
            piece = unpadded(piece, layout.delimiter)
            piece = without_spare_separators(piece, layout.delimiter, layout.widest)
            has_quotes = has_quotes or '"' in piece
            ending = f"{ending}\n{piece.rstrip()[-ENDING:]}"[-ENDING:]
            bar.update(copy.write(_without_long_gaps(piece)))
        # A quote that is never closed takes the rest of the file without an error, and this too.
        copy.write("\n" + layout.delimiter.join([_END_MARK] * (layout.widest + 1)) + "\n")
    if dialect.skip_footer is None:
        refuse_totals(path, ending, layout.delimiter)

    # With spare columns and padding, a short or long row shows in the data and can be named.
    cells, width = [f"c{j}" for j in range(layout.widest + 1)], layout.width
    columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in cells)
    # In a table of one column, "" is how a missing value differs from an empty line.
    filled = "c0 >= '!' OR (c0 = '' AND c1 IS NULL)" if width == 1 else "c0 >= '!'"
    relation = f"""read_csv(
        {_pattern(plain, scratch)}, columns = {{{columns}}}, auto_detect = false, header = false,
        delim = {literal(layout.delimiter)}, quote = '"', escape = '"', comment = '',
        new_line = '\\n', null_padding = true, nullstr = '\n', allow_quoted_nulls = false,
        parallel = {not has_quotes}, hive_partitioning = false, buffer_size = 8000000
    ) WHERE CASE WHEN {filled} THEN true ELSE {_any_text(cells)} END"""
    misfit = f"""CASE WHEN {cells[-1]} = '{_END_MARK}' THEN {END}
        WHEN c{width - 1} IS NULL THEN {SHORT}
        WHEN {_any_text(cells[width:])} THEN {LONG} ELSE 0 END"""
    return Source(text.header, relation, {}, misfit, text.head)
