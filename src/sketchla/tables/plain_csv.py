"""The quick reader of text tables: Arrow's parser, for files that leave nothing to interpret.

It gives no advice. On anything odd it declines the file, which is then read cell by cell.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sketchla._checks import import_extra
from sketchla._types import FLOAT64, Array
from sketchla.rows.casts import EXACT_INTEGERS
from sketchla.rows.thread_pool import run_tasks
from sketchla.rows.threads import thread_count
from sketchla.tables.cells import Cells
from sketchla.tables.columns import Roles
from sketchla.tables.number_format import needs_a_format
from sketchla.tables.settings import MISSING, PADDING, Dialect
from sketchla.tables.sources import ENDING, TextFile, refuse_totals

#: The text that a thread parses at a time. With its numbers, it stays in the processor's cache.
PIECE_BYTES = 1 << 21
#: A wide table's pieces have this much for each column, to repay the calls that each column costs.
COLUMN_BYTES = 1 << 13

#: Turns the distinct spellings of a column into its levels, and each spelling's code.
RankLevels: TypeAlias = Callable[[list[str]], tuple[Array, Array]]


class _Piece(NamedTuple):
    """Some rows. Arrow holds their cells, by the position of the column."""

    rows: int
    numbers: dict[int, Any]
    labels: dict[int, Any]


def may_be_plain(text: TextFile, dialect: Dialect) -> bool:
    """Tell whether the options and the first lines leave every cell its plain meaning."""
    layout = text.layout
    if dialect.decimal_comma or dialect.thousands or dialect.missing or dialect.skip_footer:
        return False
    if dialect.encoding != Dialect.encoding or not layout.delimiter.isascii():
        return False
    is_grid = layout.delimiter != " " and 1 < layout.width == layout.widest
    return is_grid and not any(map(needs_a_format, text.head))


def _has_simple_quotes(text: bytes, delimiter: str) -> bool:
    """Tell whether each pair of quotes holds a whole cell, with no quote or line break inside."""
    codes = np.frombuffer(b"\n" + text + b"\n", np.uint8)
    quotes, breaks = np.flatnonzero(codes == ord('"')), np.flatnonzero(codes <= ord("\r"))
    breaks = breaks[codes[breaks] != ord("\t")]
    opening, closing = quotes[::2], quotes[1::2]
    neighbours = np.concatenate([codes[opening - 1], codes[closing + 1]])
    first, last = (np.searchsorted(breaks, marks) for marks in (opening, closing))
    return bool(
        np.isin(neighbours, list(f"{delimiter}\r\n".encode())).all() and np.array_equal(first, last)
    )


def _values(array: Any, dtype: Any) -> Array:
    """View an Arrow array, whatever stands under its nulls. `to_numpy` would import pandas."""
    return np.frombuffer(array.buffers()[1], dtype, len(array))


def _is_null(array: Any) -> Array:
    bits = np.frombuffer(array.buffers()[0], np.uint8)
    return np.asarray(np.unpackbits(bits, count=len(array), bitorder="little") == 0)


def _lacks_every_number(arrays: list[Any]) -> bool:
    """Tell whether some row is null in all these arrays."""
    have_nulls = all(array.null_count for array in arrays)
    return have_nulls and bool(np.all(list(map(_is_null, arrays)), axis=0).any())


class _Parser:
    """Parses ranges of a file's bytes. It raises ValueError where the file is not plain."""

    def __init__(self, file: Path, text: TextFile, roles: Roles) -> None:
        self.file, self.delimiter, self.roles = file, text.layout.delimiter, roles
        self.arrow, self.csv = (
            import_extra("pyarrow", "tables"),
            import_extra("pyarrow.csv", "tables"),
        )
        self.names = [str(j) for j in range(text.layout.width)]
        label = self.arrow.dictionary(self.arrow.int32(), self.arrow.string())
        types = {str(j): self.arrow.float64() for j in roles.numbers}
        types |= {str(j): label for j in roles.labels}
        self.conversion = self.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=MISSING
        )

    def __call__(self, start: int, stop: int) -> _Piece:
        with self.file.open("rb") as file:
            file.seek(start)
            text = file.read(stop - start)
        if not text.isascii():
            text.decode()
        if text.startswith("\ufeff".encode()) or (
            b'"' in text and not _has_simple_quotes(text, self.delimiter)
        ):
            raise ValueError("Arrow would be lenient")
        table = self.csv.read_csv(
            self.arrow.BufferReader(text),
            self.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self.names
            ),
            self.csv.ParseOptions(delimiter=self.delimiter),
            self.conversion,
        ).combine_chunks()
        if not table.num_rows:
            raise ValueError("there are only empty lines")
        numbers, labels = (
            {j: table[str(j)].chunk(0) for j in columns}
            for columns in (self.roles.numbers, self.roles.labels)
        )
        for array in numbers.values():
            values = _values(array, FLOAT64)
            # Arrow takes inf and nan(1) for numbers, and rounds large integers.
            if not max(-values.min(), values.max()) < EXACT_INTEGERS / 2:
                raise ValueError("a number needs a closer look")
        # A row with no text at all must not count as one that lacks values.
        if _lacks_every_number(list(numbers.values())) and self._has_blank_row(text):
            raise ValueError("a row is empty")
        return _Piece(table.num_rows, numbers, labels)

    def _has_blank_row(self, text: bytes) -> bool:
        bare = text.translate(None, f'{self.delimiter}"{PADDING}'.encode())
        return sum(map(bool, bare.splitlines())) < sum(map(bool, text.splitlines()))


def _ranges(file: Path, lines_above: int, length: int) -> list[tuple[int, int]]:
    """Cut the data into ranges of about this many bytes, which end with a line."""
    with file.open("rb") as stream:
        above = list(itertools.islice(stream, lines_above))
        if any(b"\r" in line.removesuffix(b"\r\n") for line in above):
            raise ValueError("a carriage return alone ends a line")
        cuts, size = [stream.tell()], file.stat().st_size
        while cuts[-1] < size:
            stream.seek(cuts[-1] + length)
            stream.readline()
            cuts.append(min(stream.tell(), size))
    return list(itertools.pairwise(cuts))


class PlainCells(Cells):
    """The columns in use of a text table, in memory."""

    def __init__(self, text: TextFile, pieces: list[_Piece], rank_levels: RankLevels) -> None:
        self.header, self.pieces, self.rank_levels = text.header, pieces, rank_levels
        self.starts = np.cumsum([0, *(piece.rows for piece in pieces)]).tolist()
        self.count = self.starts[-1]
        self._codes: dict[int, Array] = {}

    def fetch_numbers(self, columns: Sequence[int], start: int, out: Array) -> None:
        stop = start + out.shape[1]

        def copy(i: int, _: threading.Event) -> None:
            first, last = max(start, self.starts[i]), min(stop, self.starts[i + 1])
            own = slice(first - self.starts[i], last - self.starts[i])
            for j, row in zip(columns, out[:, first - start : last - start], strict=True):
                array = self.pieces[i].numbers[j]
                row[:] = _values(array, FLOAT64)[own]
                if array.null_count:
                    row[_is_null(array)[own]] = np.nan

        wanted = [
            i for i, (a, b) in enumerate(itertools.pairwise(self.starts)) if a < stop and b > start
        ]
        run_tasks(lambda k, cancelled: copy(wanted[k], cancelled), len(wanted), thread_count())

    def levels(self, j: int, ordered: bool) -> Array:
        arrow = import_extra("pyarrow", "tables")
        whole = arrow.chunked_array([piece.labels[j] for piece in self.pieces]).combine_chunks()
        levels, codes = self.rank_levels(whole.dictionary.to_pylist())
        self._codes[j] = codes.take(_values(whole.indices, np.int32))
        return levels

    def fetch_codes(self, columns: Sequence[int], start: int, out: Array) -> None:
        for j, row in zip(columns, out, strict=True):
            row[:] = self._codes[j][start : start + len(row)]

    def is_empty(self, j: int) -> bool:
        return all(piece.numbers[j].null_count == piece.rows for piece in self.pieces)


def read_plain(
    file: Path, text: TextFile, roles: Roles, dialect: Dialect, rank_levels: RankLevels
) -> PlainCells | None:
    """Read the uncompressed `file` that `text` describes, or return None if it is not plain."""
    if set(roles.numbers) & set(roles.labels):
        return None
    parse = _Parser(file, text, roles)
    try:
        ranges = _ranges(file, text.lines_above, max(PIECE_BYTES, COLUMN_BYTES * text.layout.width))
        pieces = run_tasks(lambda i, _: parse(*ranges[i]), len(ranges), thread_count())
    except ValueError:
        return None
    if pieces and dialect.skip_footer is None:
        with file.open("rb") as stream:
            stream.seek(max(ranges[0][0], ranges[-1][1] - ENDING))
            ending = stream.read().decode(errors="ignore")
        refuse_totals(text.path, "\n".join(ending.splitlines()), text.layout.delimiter)
    return PlainCells(text, pieces, rank_levels) if pieces else None
