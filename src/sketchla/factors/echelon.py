"""Bases with an identity block, for subspaces whose coordinates have very different units.

An orthonormal basis spreads rounding over every coordinate, and a change of units blows it up.
An echelon basis keeps exact zeros exact.
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels import blas
from sketchla.kernels.blas import solve_upper
from sketchla.kernels.block import squared_norms

#: Units that differ by less than this factor cannot blow rounding up to matter.
MILD_SPREAD = 100.0


def echelon(basis: Array) -> tuple[Array, Array]:
    """Return a basis of the same span with small entries, and its rows that form the identity."""
    q = basis.shape[1]
    work = min(q + 2, 64) * (len(basis) + 1)
    upper, order = blas.lapack_routine("geqp3", basis.dtype)(basis.T, work)[:2]
    order -= 1
    out = np.empty_like(basis, order="C")
    out[order[q:]] = solve_upper(upper[:, :q], upper[:, q:]).T
    out[order[:q]] = np.eye(q)
    return out, order[:q].astype(np.intp)


def without_rounding(basis: Array, pivots: Array, noise: Array | float) -> Array:
    """Zero the entries that are below their noise, relative to their column's norm."""
    cleaned = np.where(np.abs(basis) > noise * np.sqrt(squared_norms(basis)), basis, 0)
    cleaned[pivots] = np.eye(len(pivots))
    return cleaned


def in_user_units(basis: Array, pivots: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted basis, still with its identity block, and the R of its QR."""
    weighted = basis * weights[:, None] / weights[pivots]
    return weighted, blas.triangle(np.array(weighted, order="F"), len(pivots))


def regrade(basis: Array, pivots: Array, weights: Array, noise: float) -> None:
    """Exchange pivots in place until each weighted entry is at most a few times its pivot."""
    for _ in range(10 * len(pivots)):
        sizes = np.abs(basis) * weights[:, None]
        rows = sizes.argmax(axis=0)
        growth = np.log(sizes[rows, np.arange(len(pivots))]) - np.log(weights[pivots])
        column = int(growth.argmax())
        if growth[column] < 2:
            return
        row = pivots[column] = rows[column]
        vector = basis[:, column] / basis[row, column]
        touched = np.ix_(np.flatnonzero(vector), np.flatnonzero(basis[row]))
        removed = vector[touched[0]] * basis[row][touched[1]]
        left = basis[touched] - removed
        basis[touched] = np.where(np.abs(left) > noise * np.abs(removed), left, 0)
        basis[row], vector[row] = 0, 1
        basis[:, column] = vector


def graded_echelon(rows: Array, weights: Array, noise: float) -> tuple[Array, Array]:
    """Write unit rows of full column rank in terms of the heaviest independent ones.

    A row that is within `noise` of those chosen so far gets exact zeros for the lighter ones.
    This is Gram–Schmidt with weighted pivoting, and it overwrites `rows`.
    """
    lower, pivots = np.zeros_like(rows), np.empty(rows.shape[1], np.intp)
    for step in range(len(pivots)):
        sizes = np.sqrt(squared_norms(rows.T))
        rows[sizes <= noise] = 0
        pivot = pivots[step] = np.where(sizes > noise, sizes * weights, -1).argmax()
        direction = rows[[pivot]] / sizes[pivot]
        lower[:, [step]] = blas.product(rows, direction.conj().T)
        blas.add_product(rows, lower[:, [step]], -direction)
        rows[pivot] = 0
    basis = solve_upper(lower[pivots].T, lower.T).T
    basis[pivots] = np.eye(len(pivots))
    return basis, pivots
