"""How the text of a cell becomes a number or a level, and what to say when it cannot."""

import re
import unicodedata

from sketchla.tables.database import Kind, literal
from sketchla.tables.settings import PADDING, Dialect, Selection
from sketchla.tables.wording import option, quoted

# DuckDB would take 2023_01, +-1 and nan(1) for numbers. Of all that it takes, only NaN has an A.
_NOT_IN_NUMBERS = ("_", "+-", "a", "A")


def _trimmed(cell: str) -> str:
    return f"trim({cell}, '{PADDING}')"


def _folded(cell: str) -> str:
    # Upper case comes first, since a letter such as Σ has two small forms.
    return f"lower(upper(nfc_normalize({_trimmed(cell)})))"


def _cast(text: str) -> str:
    for part in _NOT_IN_NUMBERS:
        text = f"replace({text}, '{part}', '?')"
    return f"try_cast({text} AS DOUBLE)"


def _ungrouped(cell: str, dialect: Dialect) -> str:
    """Return SQL for some text without its padding and the marks between groups of digits."""
    text = f"replace({_trimmed(cell)}, '−', '-')"
    if not dialect.thousands:
        return text
    grouped, mark = literal(grouped_pattern(dialect)), literal(_group_mark(dialect.thousands))
    return f"""CASE WHEN regexp_full_match({text}, {grouped})
        THEN regexp_replace({text}, {mark}, '', 'g') ELSE {text} END"""


def _parsed(cell: str, dialect: Dialect) -> str:
    """Return SQL for the number that some text spells, or NULL."""
    text = _ungrouped(cell, dialect)
    if dialect.decimal_comma:
        return _cast(f"translate({text}, ',.', '.,')")
    # Most cells need no cleaning, and are cast without a copy.
    odd = f"regexp_matches({cell}, '{'|'.join(map(re.escape, _NOT_IN_NUMBERS))}')"
    return f"coalesce(CASE WHEN NOT ({odd}) THEN try_cast({cell} AS DOUBLE) END, {_cast(text)})"


def integer_sql(cell: str, dialect: Dialect) -> str:
    """Return SQL for the exact integer in a cell, or NULL if it is not written as one."""
    text = _ungrouped(f"{cell}::VARCHAR", dialect)
    return rf"CASE WHEN regexp_full_match({text}, '[-+]?\d+') THEN try_cast({text} AS HUGEINT) END"


def _group_mark(thousands: str) -> str:
    return {" ": "[ \u00a0\u202f]", "'": "['’]"}.get(thousands, re.escape(thousands))


def grouped_pattern(dialect: Dialect) -> str:
    """Return the pattern of grouped digits. Only whole groups count, so 1,5 is never 15."""
    mark = _group_mark(dialect.thousands or "")
    return rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+({decimal_mark(dialect)}\d*)?"


def decimal_mark(dialect: Dialect) -> str:
    """Return the pattern of the decimal mark."""
    return "," if dialect.decimal_comma else r"\."


def value_sql(cell: str, kind: Kind, dialect: Dialect) -> str:
    """Return SQL for the number in a cell, or NULL, whether or not it marks a missing value."""
    return _parsed(cell, dialect) if kind == "VARCHAR" else f"try_cast({cell} AS {kind})"


def _is_marker(text: str, dialect: Dialect) -> str:
    markers = ", ".join(_folded(literal(marker)) for marker in dialect.markers)
    return f"({text} IS NULL OR {_folded(text)} IN ({markers}))"


def _equals_marker(value: str, kind: Kind, dialect: Dialect) -> str:
    """Match by value: -999 also stands for -999.0, and -999.9 for the FLOAT nearest to it."""
    precision = "FLOAT" if kind == "FLOAT" else "DOUBLE"
    numbers = ["'nan'", *(_parsed(literal(marker), dialect) for marker in dialect.missing)]
    return f"{value} IN ({', '.join(f'try_cast({number} AS {precision})' for number in numbers)})"


def level_sql(text: str, kind: Kind, dialect: Dialect) -> str:
    """Return SQL for the level that a cell's text names, which is NULL if the value is missing."""
    equal = _equals_marker(value_sql(text, kind, dialect), kind, dialect)
    return f"""CASE WHEN {_is_marker(text, dialect)} OR {equal} THEN NULL
        ELSE nfc_normalize({_trimmed(text)}) END"""


def _word_value(cell: str, dialect: Dialect) -> str:
    """Return SQL for the value of text that spells no number. Frames save booleans as words."""
    return f"""CASE WHEN {_is_marker(cell, dialect)} THEN 'nan'
        ELSE CASE {_folded(cell)} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE 'inf' END END"""


def number_sql(cell: str, kind: Kind, dialect: Dialect) -> str:
    """Return SQL for a cell's value: NaN if it is missing, and infinite if it is not a number."""
    value = value_sql(cell, kind, dialect)
    word = _word_value(cell, dialect) if kind == "VARCHAR" else "'inf'"
    number = f"coalesce({value}, {word}::DOUBLE)"
    marked = f" OR {_equals_marker(value, kind, dialect)}" if dialect.missing else ""
    # Outside a CASE, DuckDB would compute the parts that repeat for every cell, needed or not.
    return f"CASE WHEN {cell} IS NULL{marked} THEN 'nan'::DOUBLE ELSE {number} END"


def missing_option(text: str) -> str:
    """Return the option that declares some text a missing value."""
    return option("missing", [text.strip()] if len(text) < 30 else None)


def missing_advice(text: str | None, selection: Selection) -> str:
    """Say what to do about a missing value."""
    shown = f" ({quoted(text)})" if text and text.strip() else ""
    if selection.drop_missing is None:
        return f"the value is missing{shown}; fill it in"
    drop = option("drop_missing", True)
    return f"the value is missing{shown}; fill it in, or leave such rows out with {drop}"


def number_advice(text: str, dialect: Dialect, otherwise: str) -> str:
    """Say why a cell is not a number, and what would help. `otherwise` is for ordinary text."""
    bare, comma = text.strip().lstrip("+-−"), option("decimal_comma", True)
    if re.fullmatch(r"inf(inity)?|[\d.]+e\+?\d{3,}", bare, re.I):
        return f"{quoted(text)} is not finite; if it means no value, add {missing_option(text)}"
    # These are values, so --missing would be bad advice.
    if re.fullmatch(r"\(\d[\d.,]*\)|\d[\d.,]*-", bare):
        advice = "if it is negative, write it with a leading minus sign"
    elif not bare.isascii() and re.fullmatch(r"[-+]?[\d.]+", unicodedata.normalize("NFKC", bare)):
        advice = "write it with plain ASCII digits"
    elif dialect.decimal_comma and re.fullmatch(r"\d*\.\d+", bare):
        advice = f"drop {comma}, or if points group thousands, add {option('thousands', '.')}"
    elif re.fullmatch(r"[1-9]\d{0,2},\d{3}", bare):
        advice = f"use {comma} or {option('thousands', ',')} to say what the comma means"
    elif re.fullmatch(r"\d*,\d+([eE][-+]?\d+)?", bare):
        advice = f"for decimal commas, use {comma}"
    elif found := re.fullmatch(r"\d{1,3}(([.,'\s])\d{3})+([.,]\d*)?", bare):
        mark = option("thousands", found[2].strip() or " ")
        has_comma = found[2] == "." or (found[3] or "").startswith(",")
        advice = f"for grouped digits, use {mark}" + f" and {comma}" * has_comma
    else:
        advice = otherwise
    return f"{quoted(text)} is not a number; {advice}"
