"""A table's numbers and level codes in a temporary file, and matrices made from them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import EPS, EPS32, FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.rows import Rows, as_rows

#: A matrix of up to this many bytes is built once and kept in memory.
IN_MEMORY_BYTES = 1 << 28
#: The cells that are checked or built at a time: 32 MB of doubles.
BATCH_CELLS = 1 << 22


@dataclass
class Spool:
    """Rows of `width` doubles. A column is known by its place among them."""

    path: Path
    width: int
    rows: int = 0
    #: For each column of integers too large for a double, the place of what rounding took.
    remainders: dict[int, int] = field(default_factory=dict)
    #: The columns that the table holds in single precision.
    single: set[int] = field(default_factory=set)

    def append(self, batch: Array) -> None:
        """Add rows at the end."""
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(batch).data)
        self.rows += len(batch)

    def read(self, start: int, stop: int) -> Array:
        """Return some rows."""
        count, offset = (stop - start) * self.width, start * self.width * FLOAT64.itemsize
        return np.fromfile(self.path, FLOAT64, count, offset=offset).reshape(-1, self.width)

    def batches(self, rows: int) -> Iterator[tuple[int, int]]:
        """Cut a number of rows into ranges of about `BATCH_CELLS` cells."""
        step = BATCH_CELLS // self.width + 1
        return ((start, min(start + step, rows)) for start in range(0, rows, step))

    def column(self, place: int) -> Array:
        """Return one whole column."""
        return np.concatenate([self.read(*b)[:, place].copy() for b in self.batches(self.rows)])


@dataclass(frozen=True)
class Indicators:
    """The columns of one category."""

    #: Where its codes are in the spool.
    place: int
    #: For each code, its column among these, or -1 if it has none.
    columns: Array

    @property
    def count(self) -> int:
        """How many columns there are."""
        return int(self.columns.max()) + 1


class SpooledRows(Rows):
    """A matrix whose parts are, in order, ones (None), columns of a spool, or indicators.

    Given the place of some `weights`, each row is multiplied by the square root of its weight.
    """

    slow_to_read = True

    def __init__(
        self,
        spool: Spool,
        parts: Sequence[int | Indicators | None],
        name: str,
        weights: int | None = None,
    ) -> None:
        self.spool, self.parts, self.weights = spool, parts, weights
        widths = [part.count if isinstance(part, Indicators) else 1 for part in parts]
        self.starts = np.cumsum([0, *widths])
        self.name, self.dtype, self.shape = name, FLOAT64, (spool.rows, sum(widths))
        self.is_sparse = self.has_indicators = any(isinstance(part, Indicators) for part in parts)
        self.places = [part.place if isinstance(part, Indicators) else part or 0 for part in parts]
        if spool.single:
            roundings = [EPS32 if place in spool.single else EPS for place in self.places]
            self.stored_eps = np.repeat(roundings, widths)
        self.wide = np.array([place in spool.remainders for place in self.places], bool)
        if self.wide.any() and not weights:
            self.wide_integers = np.repeat(self.wide, widths)
        self.holds_remainders = False

    @property
    def entries(self) -> int:
        return self.spool.rows * len(self.parts)

    def remainders(self) -> Rows:
        rows = copy.copy(self)
        rows.places = [self.spool.remainders.get(place, place) for place in self.places]
        rows.holds_remainders = True
        return rows

    def _build(self, start: int, stop: int) -> Any:
        stored = self.spool.read(start, stop)
        values = stored.take(self.places, axis=1)
        values[:, [part is None for part in self.parts]] = 1
        if self.has_indicators:
            columns = np.tile(self.starts[:-1].astype(np.int32), (len(values), 1))
        for j, part in enumerate(self.parts):
            if isinstance(part, Indicators):
                own = part.columns[values[:, j].astype(np.intp)]
                columns[:, j] += own
                values[:, j] = own >= 0
        if self.holds_remainders:
            values *= self.wide
        if self.weights:
            values *= np.sqrt(stored[:, [self.weights]])
        if not self.has_indicators:
            return values
        kept = values != 0
        ends = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32)
        return sparse.csr_array((values[kept], columns[kept], ends), (len(values), self.starts[-1]))

    def read(self, start: int, stop: int) -> Block:
        if not self.flipped:
            return self.block_of(self._build(start, stop))
        batches = self.spool.batches(self.spool.rows)
        strips = [self._build(*batch)[:, start:stop].copy() for batch in batches]
        if self.has_indicators:
            return self.block_of(sparse.csr_array(sparse.vstack(strips).T))
        return self.block_of(np.vstack(strips).T)

    def transposed(self) -> Rows:
        return self._flipped()

    def cheapest(self) -> Rows:
        """Return this matrix in memory if it is small, since passes are then much faster."""
        # An array of doubles has no room for the remainders of large integers.
        if FLOAT64.itemsize * self.spool.rows * self.spool.width > IN_MEMORY_BYTES or any(
            self.wide
        ):
            return self
        rows = as_rows(self._build(0, self.spool.rows), self.name)
        rows.stored_eps = self.stored_eps
        return rows
