"""Eliminating columns that share no row, so that only the rest needs a factor."""

from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.design.design import Design
from sketchla.factors.preconditioner import Elimination
from sketchla.rows.patterns import scaled_entries, sparse_cross


def unit_cross(design: Design, left: Array, right: Array, *, disjoint: bool = True) -> Any:
    """Return `sparse_cross` for the unit-norm columns of a measured design."""
    cross = sparse_cross(design.rows, left, right, disjoint=disjoint)
    return scaled_entries(cross, 1 / design.norms[left], 1 / design.norms[right])


def eliminate(design: Design, disjoint: Array) -> Elimination:
    """Couple some columns of a measured design, no two of which share a row, to the others."""
    n = len(design.norms)
    filled = np.ones(n, bool) if design.zero is None else ~design.zero
    chosen = np.zeros(n, bool)
    chosen[disjoint] = True
    columns, rest = np.flatnonzero(filled & chosen), np.flatnonzero(filled & ~chosen)
    if not rest.size:  # an empty factor would be a special case everywhere
        columns, rest = columns[:-1], columns[-1:] if columns.size else np.arange(1)
    return Elimination(columns, rest, unit_cross(design, columns, rest), n)
