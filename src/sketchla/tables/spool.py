"""A table's numbers and level codes, in memory or on disk, and matrices made from them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import EPS, FLOAT64, Array, DType
from sketchla.kernels.block import Block
from sketchla.rows import Rows, as_rows

#: The columns of a file stay in memory if they take no more bytes than this.
IN_MEMORY_BYTES = 1 << 28
#: The cells that are checked or built at a time: 32 MB of doubles.
BATCH_CELLS = 1 << 22


class Sheet:
    """Up to `capacity` rows of one type: in a file, or without a path in memory.

    A column is known by its place. A batch has one of these columns in each of its rows.
    """

    def __init__(self, width: int, dtype: DType, capacity: int, path: Path | None) -> None:
        self.width, self.dtype, self.path, self.rows = width, dtype, path, 0
        self._held = np.empty((width, 0 if path else capacity), dtype)
        if path:
            path.write_bytes(b"")

    def next_batch(self, rows: int) -> Array:
        """Return room for a batch, which `append` then need not copy."""
        if self.path:
            return np.empty((self.width, rows), self.dtype)
        return self._held[:, self.rows : self.rows + rows]

    def append(self, batch: Array) -> None:
        """Add rows at the end."""
        if self.path:
            with self.path.open("ab") as file:
                file.write(batch.T.ravel().data)
        else:
            self.next_batch(batch.shape[1])[:] = batch
        self.rows += batch.shape[1]

    def read(self, start: int, stop: int) -> Array:
        """Return some rows as a batch, which must not be changed."""
        if not self.path:
            return self._held[:, start:stop]
        count, offset = (stop - start) * self.width, start * self.width * self.dtype.itemsize
        stored = np.fromfile(self.path, self.dtype, count, offset=offset)
        return stored.reshape(stop - start, self.width).T

    def column(self, place: int) -> Array:
        """Return one whole column, which must not be changed."""
        if not self.path:
            return self._held[place, : self.rows]
        return np.concatenate([self.read(*b)[place].copy() for b in batches(self.rows, self.width)])

    def keeping(self, kept: Array) -> "Sheet":
        """Return a copy that has only the rows that a mask selects."""
        path = self.path and self.path.with_name(f"{self.path.name}-kept")
        sheet = Sheet(self.width, self.dtype, int(np.count_nonzero(kept)), path)
        for start, stop in batches(self.rows, self.width):
            sheet.append(self.read(start, stop).compress(kept[start:stop], axis=1))
        return sheet


def batches(rows: int, width: int) -> Iterator[tuple[int, int]]:
    """Cut a number of rows into ranges of about `BATCH_CELLS` cells."""
    step = BATCH_CELLS // (width + 1) + 1
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass(frozen=True)
class Spool:
    """The cells in use, once they are checked."""

    numbers: Sheet
    codes: Sheet
    #: The relative rounding of each column of numbers as the table stored it.
    roundings: list[float]
    #: For each column of integers too large for a double, the place of what rounding took.
    remainders: dict[int, int] = field(default_factory=dict)
    #: Keeps the files for as long as they may be read.
    scratch: object = None


@dataclass(frozen=True)
class Indicators:
    """The columns of one category."""

    #: Where its codes are in the spool.
    place: int
    #: For each code, its column among these, or -1 if it has none.
    columns: Array
    count: int


class SpooledRows(Rows):
    """A matrix whose parts are, in order, ones (None), columns of numbers, or indicators.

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
        widths = np.array([p.count if isinstance(p, Indicators) else 1 for p in parts], int)
        self.starts = np.cumsum([0, *widths])
        self.name, self.dtype, self.shape = name, FLOAT64, (spool.numbers.rows, int(widths.sum()))
        self.is_sparse = self.has_indicators = any(isinstance(part, Indicators) for part in parts)
        roundings = [spool.roundings[part] if isinstance(part, int) else EPS for part in parts]
        if max(roundings, default=EPS) > EPS:
            self.stored_eps = np.repeat(roundings, widths)
        wide = [isinstance(part, int) and part in spool.remainders for part in parts]
        if any(wide) and weights is None:
            self.wide_integers = np.repeat(wide, widths)
        self.holds_remainders = False

    @property
    def entries(self) -> int:
        return self.spool.numbers.rows * len(self.parts)

    def remainders(self) -> Rows:
        rows = copy.copy(self)
        rows.holds_remainders = True
        return rows

    def _build(self, start: int, stop: int) -> Any:
        numbers = self.spool.numbers.read(start, stop)
        values = np.zeros((len(self.parts), stop - start))
        if self.has_indicators:
            codes = self.spool.codes.read(start, stop)
            columns = np.repeat(self.starts[:-1, None].astype(np.int32), stop - start, axis=1)
        for j, part in enumerate(self.parts):
            if self.holds_remainders:
                if isinstance(part, int) and part in self.spool.remainders:
                    values[j] = numbers[self.spool.remainders[part]]
            elif isinstance(part, Indicators):
                own = part.columns.take(codes[part.place])
                columns[j] += own
                values[j] = own >= 0
            else:
                values[j] = 1 if part is None else numbers[part]
        if self.weights is not None:
            values *= np.sqrt(numbers[self.weights])
        if not self.has_indicators:
            return values.T
        index_type = sparse.get_index_dtype(maxval=values.size)
        ends = np.arange(0, values.size + 1, len(values), dtype=index_type)
        matrix = sparse.csr_array((stop - start, self.starts[-1]))
        # A baseline's entry is a zero in a column that is not its own, until it is removed.
        matrix.data, matrix.indptr = values.T.ravel(), ends
        matrix.indices = columns.T.astype(index_type, order="C").ravel()
        matrix.eliminate_zeros()
        return matrix

    def read(self, start: int, stop: int) -> Block:
        if not self.flipped:
            return self.block_of(self._build(start, stop))
        ranges = batches(self.spool.numbers.rows, len(self.parts))
        strips = [self._build(*rows)[:, start:stop].copy() for rows in ranges]
        if self.has_indicators:
            return self.block_of(sparse.csr_array(sparse.vstack(strips).T))
        return self.block_of(np.vstack(strips).T)

    def transposed(self) -> Rows:
        return self._flipped()

    def _whole(self) -> Any:
        numbers, parts = self.spool.numbers, list(self.parts)
        first = parts[0] if parts and isinstance(parts[0], int) else 0
        if self.weights is None and parts == list(range(first, first + len(parts))):
            return np.ascontiguousarray(numbers.read(0, numbers.rows)[first:][: len(parts)]).T
        return self._build(0, numbers.rows)

    def cheapest(self) -> Rows:
        """Return this matrix as an array if its cells are in memory, where passes are faster."""
        # An array of doubles has no room for the remainders of large integers.
        if self.spool.numbers.path or self.wide_integers is not False:
            return self
        rows = as_rows(self._whole(), self.name)
        rows.stored_eps = self.stored_eps
        return rows
