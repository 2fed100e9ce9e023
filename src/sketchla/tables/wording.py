"""A table's text, and the names of options, made fit for a message."""

import shlex
import unicodedata
from collections.abc import Sequence
from contextvars import ContextVar

#: Whether messages go to a user of the command line rather than of Python.
in_shell = ContextVar("sketchla_in_shell", default=False)
_SHELL_WORDS = {" ": "space", "'": '"\'"'}


def printable(text: str) -> str:
    """Spell out control characters, so that a table's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """Quote a name or a value from a table, cut to a length that suits a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(count: int, noun: str) -> str:
    """Write "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _width(text: str) -> int:
    """Return the places that some text takes on a terminal."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def aligned(lines: Sequence[Sequence[str]], is_text: Sequence[bool]) -> list[str]:
    """Lay out cells in columns, text to the left and numbers to the right."""
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, width: int, to_left: bool) -> str:
        gap = " " * (width - _width(cell))
        return cell + gap if to_left else gap + cell

    return ["  ".join(map(padded, line, widths, is_text)).rstrip() for line in lines]


def option(name: str, value: bool | int | str | list[str] | None = None) -> str:
    """Spell an option as this user would type it: --skip-rows 2, or skip_rows=2."""
    if not in_shell.get():
        return f"{name}={'' if value is None else repr(value)}"
    flag = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    text = ",".join(value) if isinstance(value, list) else str(value)
    return f"--{flag} {_SHELL_WORDS.get(text) or shlex.quote(text)}"
