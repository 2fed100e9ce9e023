"""The null space of a design with eliminated columns, found on its Schur complement.

Two categories have a null vector for each connected set of their levels. There may be thousands,
so they stay sparse. Random probes find the few others.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sketchla._types import EPS, Array
from sketchla.factors.echelon import echelon
from sketchla.factors.null_space import NullSpace
from sketchla.factors.schur import SchurSolver, connected_sets
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.null_probes import Probing, find_null_vectors, null_space_of

# Rounding in the complement's long sums may give a null vector an eigenvalue of 1e-12. A probe that
# was minimised much further than this would lose it, so A itself decides on whatever is left.
_RESOLVED = 1e-9


class DisjointVectors:
    """Vectors of which no two share a coordinate. `labels` says whose each one is, or −1."""

    def __init__(self, entries: Array, labels: Array) -> None:
        self.entries, self.labels, own = entries, labels, np.flatnonzero(labels >= 0)
        shape = len(labels), int(labels.max(initial=-1)) + 1
        self.matrix = sparse.csr_array((entries[own], (own, labels[own])), shape=shape)

    def remove(self, x: Array, weights: Array | float = 1.0) -> Array:
        """Subtract from x the combination of them that leaves weights·x shortest."""
        weighted = self.entries * weights
        dual = DisjointVectors(weighted * weights, self.labels).matrix.T
        squares = dual @ self.entries
        for _ in range(2):
            x = x - self.matrix @ (dual @ x / np.where(squares > 0, squares, 1)[:, None])
        return x


def _at_most_one(values: Array, kept: Array) -> Array:
    """Scale some positive values so that their squares are in range, and zero the others."""
    return np.where(kept, values / (values[kept].max(initial=0) or 1), 0)


def connected_null_vectors(solver: SchurSolver) -> tuple[DisjointVectors, bool]:
    """Return those that A confirms, and whether they span the whole null space.

    Each moves a constant from the eliminated levels of one connected set to its other levels.
    """
    schur, split, design = solver.schur, solver.split, solver.schur.design
    sizes, labels = design.norms / design.units, np.full(split.size, -1)
    second = np.arange(split.size)[split.rest][schur.second]
    labels[split.columns], labels[second] = connected_sets(schur.second_coupling)
    entries = _at_most_one(sizes, labels >= 0)
    entries[split.columns] *= -1
    # The sets share no row either, so one product measures them all.
    candidates = DisjointVectors(entries, labels).matrix.T
    product = design.normal_times(entries[:, None].astype(design.dtype))[0][:, 0]
    # A set's sum over its levels rounds by up to eps for each of them.
    rounding = EPS * np.diff(candidates.tocsr().indptr) * (abs(candidates) @ np.abs(product))
    is_null = np.abs(candidates @ product) <= (4 * EPS) ** 2 * (candidates @ entries) + rounding
    confirmed = DisjointVectors(entries, np.where(np.append(is_null, False)[labels], labels, -1))
    return confirmed, bool(is_null.all()) and len(schur.second) == schur.size


def null_space_remover(solver: SchurSolver) -> Callable[[Array], Array]:
    """Return the map from a solution to the one of least norm."""
    split, design = solver.split, solver.schur.design
    known, complete = connected_null_vectors(solver)
    in_rest = DisjointVectors(known.entries[split.rest], known.labels[split.rest])
    weights = _at_most_one(design.user_weights, known.labels >= 0)

    def lift(rest: Array) -> Array:
        return split.scatter(-(split.coupling @ rest), rest)

    def polish(z: Array, reduction: float) -> Array:
        gradient = split.reduced(design.normal_times(lift(z))[0])
        return in_rest.remove(z - solver.solve_rest(gradient, EPS / 4, reduction))

    def is_null(z: Array) -> tuple[float, bool]:
        z = lift(z)
        squares = design.normal_times(z)[1]
        noise = squared_norms(z * design.magnification(1)[:, None]) * design.cutoff**2
        return float(np.sqrt(squares.max())), bool((squares <= noise).all())

    def minimise(z: Array, _: float) -> Array:
        resolved = max(_RESOLVED, 100 * split.rounding)
        return in_rest.remove(z - solver.solve_rest(solver.schur(z)[0], resolved))

    filled = np.ones(solver.schur.size, bool) if design.zero is None else ~design.zero[split.rest]
    found, noise = np.zeros((0, 0)), 0.0
    if not complete:
        found, noise = find_null_vectors(Probing(filled, design.dtype, minimise, polish, is_null))
    if not found.size:
        return lambda x: known.remove(x, weights)
    basis = known.remove(null_space_of(design, lift(found), noise).basis, weights)
    others = NullSpace(*echelon(basis), design.user_weights, np.full(len(basis), noise), noise)
    return lambda x: others.remove(known.remove(x, weights))
