"""What the user says about a table: how it is written, and which columns matter."""

import codecs
from dataclasses import dataclass
from typing import Any, Self

from sketchla._cached import cached
from sketchla._checks import count, flag
from sketchla.tables.wording import option

MISSING = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "-NaN", "NULL")
#: What may stand around a cell without being part of it.
PADDING = " \t\u00a0"

INTERCEPT = "(intercept)"
#: The first column of a sample or a sketch is what became of a column of ones. Its name says
#: whether the model has an intercept, has none, or was left open.
MARKS = {INTERCEPT: True, "(no intercept)": False, "(ones)": None}
#: What starts the same record in a file that has no header.
NOTE = "sketchla: weighted rows"


def read_mark(text: str) -> str:
    """Return the character that separates cells, or groups digits."""
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if not isinstance(text, str) or len(text) != 1 or text.isalnum() or text in '"\r\n':
        raise ValueError("give one punctuation mark, or the word tab or space")
    return text


def read_encoding(name: str) -> str:
    """Return an encoding's name. UTF-8 may start with a byte-order mark."""
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def _read_markers(markers: Any) -> tuple[str, ...]:
    return tuple(map(str, markers if isinstance(markers, list | tuple | set) else [markers]))


@dataclass(frozen=True)
class Dialect:
    """How a table is written. None leaves the question to the file."""

    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    skip_footer: int | None = None
    decimal_comma: bool = False
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.thousands == ("," if self.decimal_comma else "."):
            change = "drop" if self.decimal_comma else "add"
            raise ValueError(
                f"{option('thousands', self.thousands)} is also the decimal mark; "
                f"{change} {option('decimal_comma', True)}"
            )

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Check the keyword arguments that a user of Python gave."""
        marks = {"delimiter": read_mark, "thousands": read_mark, "encoding": read_encoding}
        read: dict[str, Any] = {}
        for name, value in keywords.items():
            if name not in cls.__dataclass_fields__:
                raise TypeError(f"got an unexpected keyword argument {name!r}")
            if value is None:
                continue
            if name in marks:
                try:
                    read[name] = marks[name](value)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
            elif name == "missing":
                read[name] = _read_markers(value)
            else:
                read[name] = count(value, name, 0) if "skip" in name else flag(value, name)
        return cls(**read)

    @property
    def markers(self) -> tuple[str, ...]:
        """The spellings of a missing value."""
        return ("", *self.missing) if self.missing else MISSING

    @cached
    def folded_markers(self) -> set[str]:
        """The same, for comparing in any letter case."""
        return {marker.strip().casefold() for marker in self.markers}


@dataclass(frozen=True)
class Selection:
    """The columns of a model, as the user typed them. A list may hold commas."""

    target: str | None = None
    #: None takes every column that has no other role.
    features: tuple[str, ...] | None = None
    categorical: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    weights: str | None = None
    intercept: bool | None = None
    #: None where rows must match those of another file, so that none can be dropped.
    drop_missing: bool | None = None
    #: False where a column of labels can only be left out.
    allows_categories: bool = True
    #: True where a fit has fixed the columns, and it is no error if every row lacks a value.
    is_for_prediction: bool = False

    @property
    def names_columns(self) -> bool:
        """Whether the table is a data set rather than a bare matrix."""
        named = self.features or self.categorical or self.absorb or self.cluster or self.weights
        return bool(self.target or named)

    @property
    def has_intercept(self) -> bool | None:
        """Whether the model has a constant term. None for a bare matrix, which gets none."""
        return self.names_columns or None if self.intercept is None else self.intercept
