"""The model of a table: its checked cells as named matrices and categories."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sketchla._types import Array
from sketchla.rows import Rows
from sketchla.rows.casts import EXACT_INTEGERS
from sketchla.rows.offsets import FAINT_SPREAD, faint_spread
from sketchla.tables.cells import Header
from sketchla.tables.columns import Roles
from sketchla.tables.data import Data
from sketchla.tables.levels import Category, level_names, twin_note
from sketchla.tables.settings import INTERCEPT, Selection
from sketchla.tables.spool import Indicators, Spool, SpooledRows, batches
from sketchla.tables.wording import quoted

#: More labels than this are identifiers from a machine, which may well differ only in case.
_MOST_TYPED_LEVELS = 10_000


@dataclass(frozen=True)
class Table:
    """The usable rows of some columns. In the spool they stand in the order of `Roles`."""

    header: Header
    roles: Roles
    selection: Selection
    spool: Spool
    #: For each column of labels, the level of each code. Some may be in no row.
    levels: list[Array]
    #: The positions of the rows that were left out, in order.
    dropped: Array

    @property
    def rows(self) -> int:
        """How many rows are in use."""
        return self.spool.numbers.rows

    def positions(self) -> Array:
        """Return the place of each row in use among all the table's rows, from 0."""
        return np.delete(np.arange(self.rows + len(self.dropped)), self.dropped)

    def keeping(self, kept: Array) -> Self:
        """Return the table of the rows that a mask selects."""
        if kept.all():
            return self
        numbers, codes = self.spool.numbers.keeping(kept), self.spool.codes.keeping(kept)
        dropped = np.union1d(self.dropped, self.positions()[~kept])
        return replace(
            self, spool=replace(self.spool, numbers=numbers, codes=codes), dropped=dropped
        )

    def _occurs(self, place: int, weights: int | None = None) -> Array:
        """Tell for each code of a column whether a row has it; given `weights`, a weighted row."""
        codes, occurs = self.spool.codes, np.zeros(len(self.levels[place]), bool)
        for start, stop in batches(self.rows, codes.width + self.spool.numbers.width):
            own = codes.read(start, stop)[place]
            if weights is not None:
                own = own[self.spool.numbers.read(start, stop)[weights] > 0]
            occurs[own] = True
        return occurs

    def _in_order(self, place: int, weights: int | None) -> Array:
        """Return the codes that occur. The first, which may be a baseline, has some weight."""
        order = np.flatnonzero(self._occurs(place))
        first = 0 if weights is None else self._occurs(place, weights)[order].argmax()
        return np.append(order[first], np.delete(order, first))

    def category(self, j: int) -> Category:
        """Return the column of labels at this position of the header."""
        place = self.roles.labels.index(j)
        codes, occurs = self.spool.codes.column(place), self._occurs(place)
        if not occurs.all():
            codes = (occurs.cumsum(dtype=codes.dtype) - 1).take(codes)
        return Category(self.header.names[j], codes, self.levels[place][occurs])

    def data(self, name: str, whole: bool = False) -> Data:
        """Return the matrix that messages call `name`; see `Data` for `whole`."""
        roles, titles, notes = self.roles, self.header.names, self.header.notes
        # Absorbed effects include a constant.
        intercept = False if roles.absorbed else self.selection.has_intercept
        target = len(roles.features)
        weights = len(roles.numbers) - 1 if roles.weights else None
        parts: list[int | Indicators | None] = [*range(target)]
        names, baselines, levels = [titles[j] for j in roles.features], [], []
        for place, j in enumerate(roles.categories):
            order = self._in_order(place, weights)
            levels.append(self.levels[place][order])
            present = level_names(levels[-1])
            notes += twin_note(titles[j], present)
            # Without a constant, the first category stands in for one.
            if has_baseline := bool(intercept or roles.absorbed or place):
                baselines.append(f"{titles[j]}={present.pop(0)}")
            columns = np.full(len(self.levels[place]), -1, np.int32)
            columns[order] = np.arange(len(order)) - has_baseline
            parts.append(Indicators(place, columns, len(present)))
            names += [f"{titles[j]}={level}" for level in present]
        for place in range(len(roles.categories), len(roles.labels)):
            own = self.levels[place]
            if own.dtype.kind == "O" and len(own) <= _MOST_TYPED_LEVELS:
                notes += twin_note(titles[roles.labels[place]], own[self._occurs(place)].tolist())
        if whole and intercept is not False and self.selection.drop_missing is not None:
            self._refuse_wide_integers()
        if whole and intercept:
            parts, names = [None, *parts], [INTERCEPT, *names]
        if whole and roles.target:
            parts, names = [*parts, target], [*names, titles[roles.target[0]]]
        return Data(
            SpooledRows(self.spool, parts, name, weights if whole else None).cheapest(),
            tuple(names),
            intercept,
            target=self._vector(target, "b") if roles.target and not whole else None,
            weights=None if weights is None or whole else self._vector(weights, "weights"),
            scale=np.sqrt(self.spool.numbers.column(weights))
            if whole and weights is not None
            else None,
            kept=self.positions() + 1 if len(self.dropped) else None,
            dropped=len(self.dropped),
            baselines=tuple(baselines),
            levels=tuple(levels),
            notes=notes,
        )

    def _vector(self, place: int, name: str) -> Rows:
        rows = SpooledRows(self.spool, [place], name).cheapest()
        rows.is_vector = True
        return rows

    def _refuse_wide_integers(self) -> None:
        """Refuse integers whose spread a sample or a sketch would lose to a later intercept."""
        for place, remainders in self.spool.remainders.items():
            values, lost = map(self.spool.numbers.column, (place, remainders))
            size, spread = abs(values[0]), np.ptp(values - values[0] + lost)
            if size >= EXACT_INTEGERS / 2 and 0 < spread < FAINT_SPREAD * size:
                name = quoted(self.header.names[self.roles.numbers[place]])
                raise ValueError(f"{self.header.path}: {faint_spread(name, values[0])}")
