"""Files that `sample` and `sketch` write, and reading them back as the model that they stand for.

Their rows are scaled or mixed, so a fresh column of ones is not their intercept. Each file records
what became of the ones, and whether its model has an intercept: a table in its first column, and a
matrix in a note that other programs pass over.
"""

import itertools
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from sketchla._types import EPS, EPS32, Array, is_single
from sketchla.cli.outputs import PARQUET, TABLES, Outputs, original_text
from sketchla.factors.dependence import exactly_dependent
from sketchla.rows import as_rows
from sketchla.rows.npy import read_npy_header
from sketchla.tables.cells import Header
from sketchla.tables.columns import assign_roles
from sketchla.tables.data import Data
from sketchla.tables.files import opened
from sketchla.tables.settings import INTERCEPT, MARKS, NOTE, Selection
from sketchla.tables.wording import quoted


def read_note(path: Path, kind: str) -> str | None:
    """Return what follows the heading of a file's note, if it has one."""
    with opened(path) as file:
        if kind == "npy":
            shape, _, dtype = read_npy_header(file)
            file.seek(file.tell() + math.prod(shape) * dtype.itemsize)
        elif kind == "mtx":
            file.readline()
        if NOTE.encode() not in file.readline(2 * len(NOTE)):
            return None
        lines = file if kind == "npy" else itertools.takewhile(lambda s: s[:1] == b"%", file)
        return "".join(line.decode("ascii", "replace").removeprefix("%") for line in lines)


@dataclass(frozen=True)
class Reduced:
    """A sample or a sketch."""

    #: Without the intercept's column.
    matrix: Array
    #: Empty if it was made from a matrix file.
    names: tuple[str, ...]
    #: What became of a column of ones. Only a table without a header loses it.
    ones: Array | None
    intercept: bool | None

    @classmethod
    def from_table(cls, matrix: Array, names: tuple[str, ...]) -> Self:
        """Take apart a table whose first name is one of the `MARKS`."""
        others = tuple(map(original_text, names[1:]))
        return cls(matrix[:, 1:], others, matrix[:, 0], MARKS[names[0]])

    @classmethod
    def from_note(cls, path: Path, matrix: Array, note: str) -> Self:
        """Join a matrix and the note that came with it."""
        if not note.strip():
            return cls(matrix, (), None, False)
        try:
            record = json.loads(note)
            names, intercept = tuple(map(str, record["names"])), record["intercept"]
            ones = np.array(record["ones"], float).reshape(len(matrix))
            matrix = matrix[:, 1:] if intercept else matrix
            if names and matrix.shape[1:] != (len(names),):
                raise ValueError("the names do not match the columns")
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise ValueError(f"{path} has a damaged note on its rows; write it again") from error
        return cls(matrix, names, ones, intercept)

    def _with_ones(self) -> Array:
        assert self.ones is not None
        return np.column_stack([self.ones.astype(self.matrix.dtype), self.matrix])

    def write(self, outputs: Outputs, path: Path, rounding: Array) -> None:
        """Write the rows and their record, given the relative rounding of each column."""
        keeps_type = is_single(self.matrix.dtype) and path.suffix.lower() in (".npy", PARQUET)
        matrix = self.matrix
        if rounding.max(initial=0) > (EPS32 if keeps_type else EPS):
            # A reader of the file would take that rounding for signal.
            columns = exactly_dependent(matrix.reshape(len(matrix), -1), self.ones, rounding)
            matrix = columns.reshape(matrix.shape).astype(
                matrix.dtype if keeps_type else columns.dtype
            )
        replace(self, matrix=matrix)._write(outputs, path)

    def _write(self, outputs: Outputs, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix == PARQUET and self.ones is None:
            raise ValueError(f"{path}: Parquet needs the record that these rows lack; use .npy")
        # Only text has room for a note, so Parquet always gets the column.
        is_named = bool(self.names or self.intercept or suffix == PARQUET)
        if suffix in TABLES and self.ones is not None and is_named:
            mark = next(name for name, meaning in MARKS.items() if meaning is self.intercept)
            matrix = self._with_ones()
            outputs.matrix(
                path, matrix, (mark, *(self.names or map(str, range(1, matrix.shape[1]))))
            )
        elif suffix in TABLES or self.ones is None:
            outputs.matrix(path, self.matrix, note=NOTE)
        else:
            record = {"names": self.names, "intercept": self.intercept, "ones": self.ones.tolist()}
            matrix = self._with_ones() if self.intercept else self.matrix
            outputs.matrix(path, matrix, note=f"{NOTE}\n{json.dumps(record, indent=0)}")

    def _indicators(self, path: Path, categories: str) -> list[int]:
        """Return the columns that were made from the categories in a list."""
        prefix = f"{categories.strip().casefold()}="
        found = [j for j, name in enumerate(self.names) if name.casefold().startswith(prefix)]
        if found:
            return found
        if "," in categories:
            return [j for name in categories.split(",") for j in self._indicators(path, name)]
        raise ValueError(
            f"{path} holds weighted rows, and no indicators of {quoted(categories)}; "
            "give --categorical to the command that wrote it"
        )

    def _chosen(self, path: Path, selection: Selection) -> tuple[Self, list[int], list[int]]:
        """Return this as a named matrix, with the positions of the features and of the target."""
        if selection.weights:
            raise ValueError(
                f"{path} holds rows that are already weighted; "
                "give --weights only to the command that wrote it"
            )
        matrix = self.matrix.reshape(len(self.matrix), -1)
        names = self.names or tuple(str(j + 1) for j in range(matrix.shape[1]))
        indicators = [j for text in selection.categorical for j in self._indicators(path, text)]
        header = Header(path, list(names), has_names=bool(self.names))
        roles = assign_roles(header, replace(selection, categorical=()))
        features = list(dict.fromkeys(roles.features + indicators))
        return replace(self, matrix=matrix, names=names), features, roles.target

    def data(self, path: Path, name: str, selection: Selection, whole: bool) -> Data:
        """Return the model that the options ask for. The file decides what they leave open."""
        said = (selection.intercept, self.intercept, selection.has_intercept)
        intercept = next((choice for choice in said if choice is not None), None)
        if intercept and self.ones is None:
            raise ValueError(
                f"{path} holds weighted rows, and no record of their weights for an intercept; "
                "write it again as .npy or .mtx"
            )
        chosen, target = self, None
        if selection.names_columns:
            named, features, targets = self._chosen(path, selection)
            columns = features + targets if whole else features
            names = tuple(named.names[j] for j in columns)
            chosen = replace(self, matrix=named.matrix[:, columns], names=names)
            target = named.matrix[:, targets[0]] if targets and not whole else None
        matrix, names, scale, weights = chosen.matrix, chosen.names, self.ones, None
        if intercept and whole:
            matrix, names = chosen._with_ones(), (INTERCEPT, *names) if names else ()
        elif intercept and scale is not None:
            # Rows divided by their ones, and weighted by the squares, make the same fit with an
            # ordinary intercept, which a ridge spares. A zero moves by less than rounding.
            floor = np.finfo(matrix.dtype).eps ** 1.5 * (np.abs(scale).max(initial=0) or 1)
            scale = np.where(np.abs(scale) < floor, floor, scale).astype(matrix.real.dtype)
            matrix, weights = unscaled(matrix, scale), as_rows(scale**2, "weights")
            target = None if target is None else unscaled(target, scale)
        b = None if target is None else as_rows(target, "b")
        return Data(as_rows(matrix, name), names, intercept, b, weights, scale, is_reduced=True)


def unscaled(matrix: Array, scale: Array) -> Array:
    """Divide each row of a matrix or a vector by its factor."""
    return np.asarray((matrix.T / scale).T)
