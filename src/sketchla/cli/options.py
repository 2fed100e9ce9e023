"""Options that several commands share."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from sketchla.tables.settings import MISSING, Dialect, Selection, read_encoding, read_mark

Command: TypeAlias = Callable[..., None]

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)
COUNT = click.IntRange(1)

seed = click.option("--seed", type=click.IntRange(0), help="Make the random choices repeatable.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def output(what: str) -> Callable[[Command], Command]:
    """Return the -o option."""
    return click.option(
        "-o", "--output", type=OUTPUT, help=f"Write {what}: .npy .mtx .csv .tsv .parquet."
    )


def plot(what: str) -> Callable[[Command], Command]:
    """Return the --plot option."""
    return click.option("--plot", type=OUTPUT, help=f"Draw {what}: .png .svg .pdf.")


def exactly_one(**given: object) -> None:
    """Refuse none, or several, of some rival options."""
    if sum(value is not None for value in given.values()) != 1:
        raise click.UsageError(f"give exactly one of {' and '.join(f'--{name}' for name in given)}")


def _checked(read: Callable[[str], str]) -> Any:
    """Return a callback that reads an option's value, if it was given."""

    def callback(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
        try:
            return None if text is None else read(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


_character, _encoding = _checked(read_mark), _checked(read_encoding)


def bundle(name: str, kind: Any, *options: Any) -> Callable[[Command], Command]:
    """Add options to a command, which gets them as one dataclass in the argument `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundled(**given: Any) -> None:
            own = {f.name: given.pop(f.name) for f in dataclasses.fields(kind) if f.name in given}
            command(**given, **{name: kind(**own)})

        decorated: Command = bundled
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


dialect = bundle(
    "dialect",
    Dialect,
    click.option(
        "--delimiter", metavar="CHAR", callback=_character, help="The separator, or tab or space."
    ),
    click.option("--header/--no-header", default=None, help="Whether the first row holds names."),
    click.option(
        "--skip-rows", type=click.IntRange(0), default=0, help="Pass over lines above the table."
    ),
    click.option("--skip-footer", type=click.IntRange(0), help="Leave out rows at the end."),
    click.option("--decimal-comma", is_flag=True, help="Read 1,5 as one and a half."),
    click.option(
        "--thousands", metavar="CHAR", callback=_character, help="What groups digits, or space."
    ),
    click.option(
        "--missing",
        multiple=True,
        help=f"What marks a missing value, in place of {' '.join(MISSING[1:])}. Repeatable.",
    ),
    click.option("--encoding", default="utf-8", callback=_encoding, help="[default: utf-8]"),
)

_FEATURES = click.option(
    "--features",
    metavar="NAMES",
    multiple=True,
    callback=lambda _, __, names: names or None,
    help="Numeric columns, with commas between.  [default: all the others]",
)
_DROP_MISSING = click.option(
    "--drop-missing", is_flag=True, help="Leave out rows that lack a value."
)
features = bundle("selection", Selection, _FEATURES, _DROP_MISSING)
_MODEL = (
    click.option("--target", metavar="NAME", help="The column to explain."),
    _FEATURES,
    click.option(
        "--categorical",
        metavar="NAMES",
        multiple=True,
        help="Columns of labels; each level but the first gets an indicator.",
    ),
    click.option(
        "--intercept/--no-intercept",
        default=None,
        help="Include a constant term.  [default: only if columns are named]",
    ),
    _DROP_MISSING,
    click.option("--weights", metavar="NAME", help="The column that weighs the squared residuals."),
)
selection = bundle("selection", Selection, *_MODEL)
regression = bundle(
    "selection",
    Selection,
    *_MODEL,
    click.option(
        "--absorb",
        metavar="NAMES",
        multiple=True,
        help="Columns of labels whose effects are fitted but not listed.",
    ),
    click.option(
        "--cluster",
        metavar="NAMES",
        multiple=True,
        help="One or two columns of labels by which to cluster the errors.",
    ),
)
