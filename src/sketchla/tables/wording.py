"""A table's text, and the names of options, made fit for a message."""

import shlex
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


def option(name: str, value: bool | int | str | list[str] | None = None) -> str:
    """Spell an option as this user would type it: --skip-rows 2, or skip_rows=2."""
    if not in_shell.get():
        return f"{name}={'' if value is None else repr(value)}"
    flag = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    text = ",".join(value) if isinstance(value, list) else str(value)
    return f"--{flag} {_SHELL_WORDS.get(text) or shlex.quote(text)}"
