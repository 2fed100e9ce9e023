"""How the text of a cell becomes a number or a level, and what to say when it cannot."""

import re

from sketchla.cli.report import quoted
from sketchla.cli.tables.database import literal
from sketchla.cli.tables.settings import Dialect, Selection


def _trimmed(cell: str) -> str:
    return f"trim({cell}::VARCHAR, ' \t\u00a0')"


def level_sql(cell: str, dialect: Dialect) -> str:
    """Return SQL for a cell's text, which is NULL if the value is missing."""
    markers = ", ".join(map(literal, sorted(dialect.markers)))
    text = _trimmed(cell)
    return f"CASE WHEN lower({text}) NOT IN ({markers}) THEN nfc_normalize({text}) END"


def _parsed(cell: str, dialect: Dialect) -> str:
    text = f"replace({_trimmed(cell)}, '−', '-')"
    if dialect.thousands:
        mark = "[ \u00a0\u202f]" if dialect.thousands == " " else re.escape(dialect.thousands)
        # Only whole groups of three count, so that 1,5 does not become 15.
        grouped = literal(rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+({_point(dialect)}\d*)?")
        text = f"""CASE WHEN regexp_full_match({text}, {grouped})
            THEN regexp_replace({text}, {literal(mark)}, '', 'g') ELSE {text} END"""
    if dialect.decimal_comma:
        return f"try_cast(translate({text}, ',.', '.,') AS DOUBLE)"
    return f"coalesce(try_cast({cell} AS DOUBLE), try_cast({text} AS DOUBLE))"


def _point(dialect: Dialect) -> str:
    return "," if dialect.decimal_comma else r"\."


def number_sql(cell: str, is_typed: bool, dialect: Dialect) -> str:
    """Return SQL for a cell's value: NaN if it is missing, and infinite if it is not a number."""
    missing = f"({level_sql(cell, dialect)}) IS NULL"
    value = f"{cell}::DOUBLE" if is_typed else _parsed(cell, dialect)
    value = f"coalesce({value}, CASE WHEN {missing} THEN 'nan' ELSE 'inf' END::DOUBLE)"
    if not dialect.missing:
        return value
    # A marker such as -999 also stands for -999.0.
    markers = ", ".join(f"try_cast({literal(marker)} AS DOUBLE)" for marker in dialect.missing)
    return f"CASE WHEN {missing} OR {value} IN ({markers}) THEN 'nan'::DOUBLE ELSE {value} END"


def missing_advice(text: str | None, selection: Selection) -> str:
    """Say what to do about a missing value."""
    shown = f" ({quoted(text)})" if text and text.strip() else ""
    if selection.drop_missing is None:
        return f"the value is missing{shown}; fill it in"
    return f"the value is missing{shown}; fill it in, or leave such rows out with --drop-missing"


def number_advice(text: str, dialect: Dialect, *, first_row: bool, is_feature: bool) -> str:
    """Say why a cell is not a number, and which option would help."""
    bare = text.strip().lstrip("+-−")
    if re.fullmatch(r"inf(inity)?|[\d.]+e\+?\d{3,}", bare, re.I):
        return f"{quoted(text)} is not finite; correct it, or mark it with --missing"
    if dialect.decimal_comma and re.fullmatch(r"\d*\.\d+", bare):
        advice = "drop --decimal-comma, or if points group thousands, add --thousands ."
    elif re.fullmatch(r"[1-9]\d{0,2},\d{3}", bare):
        advice = "use --decimal-comma or --thousands , to say what the comma means"
    elif re.fullmatch(r"\d*,\d+([eE][-+]?\d+)?", bare):
        advice = "for decimal commas, use --decimal-comma"
    elif found := re.fullmatch(r"\d{1,3}(([.,'\s])\d{3})+([.,]\d*)?", bare):
        mark = {",": ",", ".": ".", "'": '"\'"'}.get(found[2], "space")
        comma = found[2] == "." or (found[3] or "").startswith(",")
        advice = f"for grouped digits, use --thousands {mark}" + " --decimal-comma" * comma
    else:
        advice = "correct it, or mark it with --missing"
        if is_feature and not re.fullmatch(r"#.*[!?]|[-.?]*", bare):
            advice += "; list a column of labels in --categorical, or leave it out with --features"
        if first_row:
            advice += "; if this row holds units or names, delete it or see --skip-rows"
    return f"{quoted(text)} is not a number; {advice}"
