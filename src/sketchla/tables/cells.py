"""What every reader of tables offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sketchla._types import EPS, Array
from sketchla.tables.settings import Dialect

#: A row's misfit: too few cells, too many, or the mark that ends a text table.
SHORT, LONG, END = -1, 1, 2
#: The code of a missing label.
NO_LEVEL = -1


@dataclass(frozen=True)
class Header:
    """The columns of a table."""

    #: What messages call the table: a file's path, or the argument that holds a frame.
    path: Path | str
    #: The columns' names, which are their numbers if a file has none.
    names: list[str]
    has_names: bool = True
    #: Columns that label the rows, and so are not features unless they are asked for.
    index: set[int] = field(default_factory=set)
    #: What the user should be told about how the file was read.
    notes: tuple[str, ...] = ()
    #: A frame's library, and its row labels if it has any.
    library: str | None = None
    row_labels: Any = None

    @property
    def is_file(self) -> bool:
        """Whether the table was saved, and so may have a footer and columns known by number."""
        return isinstance(self.path, Path)


class Cells(ABC):
    """Some columns of a table. Methods take their positions in the header, and rows from 0."""

    header: Header
    #: How many rows there are.
    count: int
    dialect = Dialect()

    @abstractmethod
    def fetch_numbers(self, columns: Sequence[int], start: int, out: Array) -> None:
        """Fill a row of `out` for each column: NaN where missing, and infinite where no number."""

    def fetch_remainders(self, columns: Sequence[int], start: int, out: Array) -> None:
        """Fill a row of `out` for each column with what rounding to a double took from integers."""
        out[:] = 0

    @abstractmethod
    def levels(self, j: int, ordered: bool) -> Array:
        """Give codes to a column's distinct labels, and return the label of each code."""

    @abstractmethod
    def fetch_codes(self, columns: Sequence[int], start: int, out: Array) -> None:
        """Fill a row of `out` for each column with the codes that `levels` gave, or NO_LEVEL."""

    @abstractmethod
    def is_empty(self, j: int) -> bool:
        """Tell whether every value of a column is missing."""

    def misfits(self, start: int, stop: int) -> Array | None:
        """Return SHORT, LONG or 0 for each row, or None if all have the right length."""
        return None

    def text(self, row: int, j: int) -> str:
        """Return a cell as it is written, for a message."""
        return ""

    def rounding(self, j: int) -> float:
        """Return the relative rounding of a column's numbers as they are stored."""
        return EPS
