"""The matrices that a table or a matrix file gives."""

from dataclasses import dataclass

import numpy as np

from sketchla._types import Array
from sketchla.rows import Rows


@dataclass(frozen=True)
class Data:
    """A matrix from a file, with what a table says about its rows and columns.

    Read for a fit, `rows` holds the features alone. Read `whole`, it holds any intercept first and
    any target last, and each row is multiplied by the square root of its weight.
    """

    rows: Rows
    #: The columns' names; a matrix file has none.
    names: tuple[str, ...] = ()
    #: Whether the model has a constant term. None where nothing says, which fits none.
    intercept: bool | None = None
    target: Rows | None = None
    weights: Rows | None = None
    #: The factor that each row had in the file or got from its weight, if it is not 1.
    scale: Array | None = None
    #: Whether the rows are those of a sample or a sketch, which `scale` may not describe.
    is_reduced: bool = False
    #: Each row's number in the file, if rows were dropped.
    kept: Array | None = None
    dropped: int = 0
    #: The level that each category leaves out.
    baselines: tuple[str, ...] = ()
    #: The levels of each category, any baseline first.
    levels: tuple[Array, ...] = ()
    #: What the user should be told about how the file was read.
    notes: tuple[str, ...] = ()

    def row_numbers(self, indices: Array) -> Array:
        """Return the places of some rows among the file's data rows, counted from 1."""
        return indices + 1 if self.kept is None else self.kept[indices].astype(np.int64)

    def counts(self) -> dict[str, int]:
        """Return the facts that every command reports about the rows."""
        return {"rows_used": self.rows.shape[0], "rows_dropped": self.dropped}
