"""Whether a table's numbers have decimal commas or grouped digits, told from the cells.

The cells are judged by their shapes, in which a leading zero stays and any other digit is a 1.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from sketchla.tables.cell_sql import decimal_mark, grouped_pattern
from sketchla.tables.settings import PADDING, Dialect

_POINT = [Dialect(thousands=mark) for mark in (None, ",", " ", "'")]
_COMMA = [Dialect(decimal_comma=True, thousands=mark) for mark in (None, ".", " ", "'")]
#: What a number cannot be read with unless its format is known.
_MARK = re.compile(r"\d[,'’\s]\d|^\W*,\d|\.\d+\.")


def shape_sql(cell: str) -> str:
    """Return SQL for the shape of a cell."""
    unsigned = f"ltrim(trim({cell}, '{PADDING}'), '+-−')"
    return f"translate(regexp_replace({unsigned}, '^0', '§'), '§023456789', '0111111111')"


def _spells(text: str, style: Dialect) -> bool:
    plain = rf"[-+]?(\d+|(?=.\d))({decimal_mark(style)}\d*)?([eE][-+]?\d+)?"
    grouped = style.thousands and re.fullmatch(grouped_pattern(style), text)
    return bool(grouped or re.fullmatch(plain, text))


def _is_number(text: str) -> bool:
    return any(_spells(text, style) for style in _POINT + _COMMA)


def needs_a_format(text: str) -> bool:
    """Tell whether some text is a number, but only with a decimal comma or grouped digits."""
    return bool(_MARK.search(text)) and _is_number(text.strip(PADDING).replace("−", "-"))


def _simplest(styles: list[Dialect], cells: Collection[str]) -> Dialect | None:
    return next((style for style in styles if all(_spells(cell, style) for cell in cells)), None)


def _is_doubtful(shape: str) -> bool:
    """Tell whether a number has two readings, as 1,234 and 1.234 do."""
    return _simplest(_POINT, [shape]) is not None and _simplest(_COMMA, [shape]) is not None


def _groups_surely(columns: list[set[str]], style: Dialect) -> bool:
    """Tell whether a point or comma that could group digits is no slip for the decimal mark."""
    ungrouped = replace(style, thousands=None)
    marked = [{shape for shape in column if not _spells(shape, ungrouped)} for column in columns]
    if not all(map(_is_doubtful, set().union(*marked))):
        return True
    # Then each such column must hold whole numbers, with every one from 1,000 up grouped.
    others = [column - own for column, own in zip(columns, marked, strict=True) if own]
    return all(re.fullmatch(r"\d{1,3}", shape) for column in others for shape in column)


def infer_format(
    shapes: Iterable[set[str]], head: Iterable[str], dialect: Dialect
) -> Dialect | None:
    """Return the dialect with the one format that reads these columns, or None if none does.

    Where two do, the first cells of all columns, `head`, decide, or else nothing changes.
    """
    columns = [set(filter(_is_number, column)) for column in shapes]
    cells: set[str] = set().union(*columns)
    styles = [style for family in (_POINT, _COMMA) if (style := _simplest(family, cells))]
    if not styles:
        return None
    if len(styles) == 2:
        cells |= set(filter(_is_number, {re.sub("[2-9]", "1", cell) for cell in head}))
        styles = [style for family in (_POINT, _COMMA) if (style := _simplest(family, cells))]
    if len(styles) != 1 or not _groups_surely(columns, styles[0]):
        return dialect
    return replace(dialect, decimal_comma=styles[0].decimal_comma, thousands=styles[0].thousands)
