"""A table's numbers and level codes in a temporary file, and matrices made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.rows import Rows, as_rows

#: A matrix of up to this many bytes is built once and kept in memory.
IN_MEMORY_BYTES = 1 << 28
BATCH_CELLS = 1 << 22


@dataclass
class Spool:
    """Rows of `width` doubles."""

    path: Path
    width: int
    rows: int = 0

    def append(self, batch: Array) -> None:
        """Add rows at the end."""
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(batch).data)
        self.rows += len(batch)

    def mapped(self) -> Array:
        """Return the rows without reading them yet. Their memory goes with the array."""
        return np.asarray(np.memmap(self.path, FLOAT64, "r", shape=(self.rows, self.width)))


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
    """A matrix whose parts are, in order, ones (None), columns of a spool, or indicators."""

    slow_to_read = True

    def __init__(self, spool: Spool, parts: Sequence[int | Indicators | None], name: str) -> None:
        self.spool, self.parts, self.name, self.dtype = spool, parts, name, FLOAT64
        widths = [part.count if isinstance(part, Indicators) else 1 for part in parts]
        self.offsets = np.cumsum([0, *widths])
        self.shape = spool.rows, sum(widths)
        self.is_sparse = any(isinstance(part, Indicators) for part in parts)

    @property
    def entries(self) -> int:
        return self.spool.rows * len(self.parts)

    def _build(self, start: int, stop: int) -> Any:
        stored = self.spool.mapped()[start:stop]
        places = [part.place if isinstance(part, Indicators) else part or 0 for part in self.parts]
        values = stored.take(places, axis=1)
        values[:, [part is None for part in self.parts]] = 1
        if not self.is_sparse:
            return values
        columns = np.tile(self.offsets[:-1].astype(np.int32), (len(values), 1))
        for j, part in enumerate(self.parts):
            if isinstance(part, Indicators):
                own = part.columns[values[:, j].astype(np.intp)]
                columns[:, j] += own
                values[:, j] = own >= 0
        kept = values != 0
        ends = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32)
        return sparse.csr_array(
            (values[kept], columns[kept], ends), (len(values), self.offsets[-1])
        )

    def read(self, start: int, stop: int) -> Block:
        if not self.flipped:
            return self.block_of(self._build(start, stop))
        m, step = self.spool.rows, BATCH_CELLS // self.spool.width + 1
        strips = [self._build(i, min(i + step, m))[:, start:stop].copy() for i in range(0, m, step)]
        if self.is_sparse:
            return self.block_of(sparse.csr_array(sparse.vstack(strips).T))
        return self.block_of(np.vstack(strips).T)

    def transposed(self) -> Rows:
        flipped = self._flipped()
        return flipped

    def cheapest(self) -> Rows:
        """Return this matrix in memory if it is small, since passes are then much faster."""
        if 8 * self.spool.rows * self.spool.width > IN_MEMORY_BYTES:
            return self
        return as_rows(self._build(0, self.spool.rows), self.name)
