"""What the user says about a table: how it is written, and which columns matter."""

from dataclasses import dataclass

from sketchla._cached import cached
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

    @property
    def names_columns(self) -> bool:
        """Whether the table is a data set rather than a bare matrix."""
        named = self.features or self.categorical or self.absorb or self.cluster or self.weights
        return bool(self.target or named)

    @property
    def has_intercept(self) -> bool | None:
        """Whether the model has a constant term. None for a bare matrix, which gets none."""
        return self.names_columns or None if self.intercept is None else self.intercept
