"""The levels of a category: their names, and how those of two tables correspond.

Levels are an array of numbers, dates or strings. A file's are always strings.
"""

import unicodedata
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import numpy as np

from sketchla._types import Array
from sketchla.tables.cells import NO_LEVEL
from sketchla.tables.wording import quoted


@dataclass(frozen=True)
class Category:
    """A column of labels. Each row has the code of its level, and every level has a row."""

    name: str
    codes: Array
    levels: Array


def level_names(levels: Array) -> list[str]:
    """Write levels as a text file would hold them."""
    if levels.dtype.kind == "M":
        # Each is written to the day, or else to the second, if that is all of it.
        names = np.datetime_as_string(levels)
        for coarse in (levels.astype("M8[s]"), levels.astype("M8[D]")):
            names = np.where(coarse == levels, np.datetime_as_string(coarse), names)
        return [name.replace("T", " ") for name in names.tolist()]
    if levels.dtype.kind == "f":
        # pandas makes floats of integers if one is missing.
        return [str(level).removesuffix(".0") for level in levels]
    return list(map(str, levels.tolist()))


def _by_value(name: str) -> object:
    try:
        value = Decimal({"true": "1", "false": "0"}.get(name.lower(), name))
    except InvalidOperation:
        return name
    return value if value.is_finite() else name


def match_levels(known: Array, given: Array) -> Array:
    """Return the place of each given level among the known ones, or NO_LEVEL."""
    kinds = {known.dtype.kind, given.dtype.kind}
    if len(kinds) == 1 and kinds != {"O"}:
        order = np.argsort(known, kind="stable")
        places = order[np.searchsorted(known, given, sorter=order).clip(max=len(known) - 1)]
        return np.where(known[places] == given, places, NO_LEVEL)
    ours: list[object] = [*level_names(known)]
    theirs: list[object] = [*level_names(given)]
    # A frame may hold 7 where a file has 007 or 7.0, unless the file tells those apart.
    if kinds & set("biuf"):
        values = [_by_value(str(name)) for name in ours]
        if len(set(values)) == len(ours):
            ours, theirs = values, [_by_value(str(name)) for name in theirs]
    place = {name: i for i, name in enumerate(ours)}
    return np.array([place.get(name, NO_LEVEL) for name in theirs], np.intp)


def twin_note(column: str, names: list[str]) -> tuple[str, ...]:
    """Name two levels that may be one label spelled twice. They may also be distinct codes."""
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
        if (twin := spellings.setdefault(plain, name)) != name:
            return (
                f"column {quoted(column)} has both {quoted(twin)} and {quoted(name)}, which count "
                "as two levels; if they are one, spell them alike",
            )
    return ()
