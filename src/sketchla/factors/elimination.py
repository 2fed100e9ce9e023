"""Eliminating columns that share no row, so that only the rest needs a factor."""

import numpy as np
from scipy import sparse

from sketchla._types import Array
from sketchla.design.design import Design
from sketchla.factors.preconditioner import Elimination
from sketchla.rows.patterns import sparse_cross


def eliminate(design: Design, disjoint: Array) -> Elimination:
    """Couple some columns of a measured design, no two of which share a row, to the others."""
    n = len(design.norms)
    filled = np.ones(n, bool) if design.zero is None else ~design.zero
    chosen = np.zeros(n, bool)
    chosen[disjoint] = True
    columns, rest = np.flatnonzero(filled & chosen), np.flatnonzero(filled & ~chosen)
    if not rest.size:  # an empty factor would be a special case everywhere
        columns, rest = columns[:-1], columns[-1:] if columns.size else np.arange(1)
    left, right = (sparse.diags_array(1 / design.norms[part]) for part in (columns, rest))
    return Elimination(columns, rest, left @ sparse_cross(design.rows, columns, rest) @ right, n)
