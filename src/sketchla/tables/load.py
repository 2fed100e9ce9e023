"""Check a table's cells, one batch at a time, and keep those of the rows that can be used."""

from dataclasses import replace

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.rows import Job
from sketchla.rows.casts import EXACT_INTEGERS
from sketchla.rows.scratch import Scratch
from sketchla.tables import spool
from sketchla.tables.cells import NO_LEVEL, Cells
from sketchla.tables.columns import Roles
from sketchla.tables.refusals import Inspector, Refusal
from sketchla.tables.settings import Selection
from sketchla.tables.sources import summary_row
from sketchla.tables.spool import Sheet, Spool, batches
from sketchla.tables.table import Table
from sketchla.tables.wording import option, quoted

#: Only columns that look empty or large in about this many first cells are examined whole.
_GLANCE_CELLS = 20_000
#: A table shorter than this may end in the sum of its other rows by chance.
_FEWEST_WITH_TOTAL = 5
_CODE = np.dtype(np.int32)


def _without_empty(cells: Cells, roles: Roles, suspects: list[int]) -> tuple[Roles, list[str]]:
    """Leave out the columns that hold no value, and say so."""
    header, empty = cells.header, [j for j in suspects if cells.is_empty(j)]
    if len(empty) == len(roles.numbers + roles.labels):
        return roles, []
    # Beside named columns, one without a name is only a gap in the layout.
    told = [header.names[j] for j in empty if header.names[j] != str(j + 1) or not header.has_names]
    note = f"{header.path}: left out the empty column {', '.join(map(quoted, told))}"
    kept = replace(roles, features=[j for j in roles.features if j not in empty])
    return kept, [note] * bool(told)


def _sheets(count: int, numbers: int, codes: int, scratch: Scratch | None) -> tuple[Sheet, Sheet]:
    size = count * (numbers * FLOAT64.itemsize + codes * _CODE.itemsize)
    folder = scratch.path if scratch and size > spool.IN_MEMORY_BYTES else None
    return (
        Sheet(numbers, FLOAT64, count, folder and folder / "numbers"),
        Sheet(codes, _CODE, count, folder and folder / "codes"),
    )


class _Loader:
    """Copies the chosen columns to sheets: one of numbers and their remainders, one of codes."""

    def __init__(
        self, cells: Cells, roles: Roles, selection: Selection, scratch: Scratch | None
    ) -> None:
        self.cells, self.selection, self.scratch = cells, selection, scratch
        width = len(roles.numbers)
        glance = np.empty((width, min(_GLANCE_CELLS // (width + 1) + 1, cells.count)))
        cells.fetch_numbers(roles.numbers, 0, glance)
        peaks = dict(zip(roles.numbers, np.fmax.reduce(np.abs(glance), axis=1), strict=True))
        suspects = [j for j in roles.features if np.isnan(peaks[j]) and selection.features is None]
        self.roles, self.notes = roles, _ = _without_empty(cells, roles, suspects)
        self.levels = [cells.levels(j, ordered=j in roles.categories) for j in roles.labels]
        self.wide = [j for j in roles.numbers if not peaks[j] < EXACT_INTEGERS / 2]
        self.is_rounded = np.zeros(len(self.wide), bool)
        widths = len(roles.numbers + self.wide), len(roles.labels)
        self.numbers, self.codes = _sheets(cells.count, *widths, scratch)
        self.inspector = Inspector(cells, roles, selection)
        self.dropped: list[Array] = [np.zeros(0, np.intp)]
        #: Each column's sum, and its value in the last row so far.
        self.sums, self.last = np.zeros((2, len(roles.numbers)))

    def copy_rows(self, start: int, stop: int) -> Refusal | None:
        """Add some rows to the sheets, or stop at the first that cannot be used."""
        cells, roles = self.cells, self.roles
        batch, codes = self.numbers.next_batch(stop - start), self.codes.next_batch(stop - start)
        numbers, remainders = np.split(batch, [len(roles.numbers)])
        cells.fetch_numbers(roles.numbers, start, numbers)
        cells.fetch_remainders(self.wide, start, remainders)
        cells.fetch_codes(roles.labels, start, codes)
        misfits, sums, lacks = cells.misfits(start, stop), numbers.sum(axis=1), np.False_
        if not np.isfinite(sums).all() or codes.min(initial=0) < 0 or misfits is not None:
            if refusal := self.inspector.refusal(start, numbers, codes, misfits):
                return refusal
            lacks = np.isnan(numbers).any(axis=0) | (codes == NO_LEVEL).any(axis=0)
            sums = np.nansum(numbers, axis=1) if cells.header.is_file else sums
        if roles.weights and (negative := (numbers[-1] < 0) & ~lacks).any():
            where = self.inspector.where(start + int(negative.argmax()), roles.weights[0])
            return Refusal(f"{where}: the weight is negative; make it zero or more")
        self.sums, self.last = self.sums + sums, numbers[:, -1].copy()
        self.is_rounded |= remainders.any(axis=1)
        if lacks.any():
            self.dropped.append(start + np.flatnonzero(lacks))
            batch, codes = batch.compress(~lacks, axis=1), codes.compress(~lacks, axis=1)
        self.numbers.append(batch)
        self.codes.append(codes)
        return None

    def ends_in_total(self) -> bool:
        """Tell whether the last row of a file is the sum of the others."""
        # A bare matrix may add up like this by design.
        may_be = self.selection.names_columns and self.cells.dialect.skip_footer is None
        is_telling = self.cells.count >= _FEWEST_WITH_TOTAL and np.count_nonzero(self.last) > 1
        is_sum = np.allclose(self.sums / 2, self.last, 1e-9, 0)
        return bool(self.cells.header.is_file and may_be and is_telling and is_sum)

    def table(self) -> Table:
        """Return the rows that were copied."""
        header, columns = self.cells.header, self.roles.numbers
        remainders = {
            columns.index(j): len(columns) + i
            for i, j in enumerate(self.wide)
            if self.is_rounded[i]
        }
        scratch = self.scratch if self.numbers.path else None
        roundings = [self.cells.rounding(j) for j in columns]
        return Table(
            replace(header, notes=(*header.notes, *self.notes)),
            self.roles,
            self.selection,
            Spool(self.numbers, self.codes, roundings, remainders, scratch),
            self.levels,
            np.concatenate(self.dropped),
        )


def load(
    cells: Cells, roles: Roles, selection: Selection, scratch: Scratch | None, progress: bool
) -> Table | Refusal:
    """Read some columns of a table. Given a scratch folder, a large one is kept there."""
    with Job(progress, "check") as job:
        loader = _Loader(cells, roles, selection, scratch)
        job.begin_pass(set(), cells.count)
        for start, stop in batches(cells.count, loader.numbers.width + loader.codes.width):
            if refusal := loader.copy_rows(start, stop):
                return refusal
            job.advance(stop - start)
        if not (loader.numbers.rows or selection.is_for_prediction):
            advice = f"every row lacks a value; choose fewer columns with {option('features')}"
            return Refusal(f"{cells.header.path}: {advice}")
        if loader.ends_in_total():
            raise summary_row(cells.header.path, "is the sum of the others")
    return loader.table()
