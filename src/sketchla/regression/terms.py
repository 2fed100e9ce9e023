"""What a fit remembers of its table's columns, and reading another table in those terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketchla._types import Array
from sketchla.rows import Rows
from sketchla.tables.cells import NO_LEVEL, Header
from sketchla.tables.columns import Roles, find_column
from sketchla.tables.levels import level_names, match_levels
from sketchla.tables.settings import Selection
from sketchla.tables.spool import Indicators, SpooledRows
from sketchla.tables.table import Table
from sketchla.tables.wording import counted, quoted


class NewRows(NamedTuple):
    """The complete rows of another table, as the fit's columns and codes."""

    x: Rows
    absorbed: list[Array]
    #: Whether the fit has all of a row's levels.
    is_known: Array
    #: Which levels it lacks, in words for the user.
    notes: list[str]


@dataclass(frozen=True)
class Terms:
    """The columns that a prediction needs. All fields are plain data."""

    features: list[str]
    #: Each category's name and levels, and whether the first of them is a baseline.
    categories: list[tuple[str, Array, bool]]
    #: Each absorbed category's name, and levels.
    absorbed: list[tuple[str, Array]]

    def choose(self, header: Header) -> tuple[Roles, Selection]:
        """Find these columns in another table. Its incomplete rows get no prediction."""
        groups: list[Any] = [[[name] for name in self.features], self.categories, self.absorbed]
        features, categories, absorbed = (
            [find_column(header, name) for name, *_ in group] for group in groups
        )
        selection = Selection(features=(), drop_missing=True, is_for_prediction=True)
        return Roles(features, categories, absorbed=absorbed), selection

    def rows_of(self, table: Table, effects: Sequence[Array]) -> NewRows:
        """Express the rows that `choose` selected."""
        roles, is_known, notes = table.roles, np.ones(table.rows, bool), []

        def matched(j: int, known: Array, is_fitted: Array) -> tuple[int, Array, Array]:
            """Return a column's place, and the fit's code for each of its levels and its rows."""
            place = roles.labels.index(j)
            given, own = table.levels[place], table.spool.codes.column(place)
            places = match_levels(known, given)
            places[~is_fitted[places]] = NO_LEVEL
            if (is_new := (codes := places.take(own)) == NO_LEVEL).any():
                is_known[is_new] = False
                notes.append(_new_levels(table, j, given, own, is_new))
            return place, places, codes

        parts: list[int | Indicators] = [*range(len(self.features))]
        for j, (_, levels, has_baseline) in zip(roles.categories, self.categories, strict=True):
            place, places, _ = matched(j, levels, np.ones(len(levels), bool))
            columns = np.maximum(places - has_baseline, -1).astype(np.int32)
            parts.append(Indicators(place, columns, len(levels) - has_baseline))
        pairs = zip(roles.absorbed, self.absorbed, effects, strict=True)
        absorbed = [matched(j, levels, ~np.isnan(own))[2] for j, (_, levels), own in pairs]
        return NewRows(SpooledRows(table.spool, parts, "new").cheapest(), absorbed, is_known, notes)


def _new_levels(table: Table, j: int, levels: Array, codes: Array, is_new: Array) -> str:
    header, first = table.header, int(is_new.argmax())
    example, row = level_names(levels[codes[[first]]])[0], table.positions()[first] + header.is_file
    return (
        f"{header.path}: column {quoted(header.names[j])} has "
        f"{counted(len(np.unique(codes[is_new])), 'new level')}, which no fitted row had, "
        f"such as {quoted(example)} in row {row}; the prediction is NaN in "
        f"{counted(int(is_new.sum()), 'row')}"
    )
