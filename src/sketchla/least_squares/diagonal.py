"""Setting up an iteration with a diagonal preconditioner, so that it ends at the least norm.

Scaling the columns speeds the iteration up, but changes which solution it finds. That is harmless
under a ridge. Otherwise either the null space is found and removed, or the columns stay unscaled.
"""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array
from sketchla.design.design import Design
from sketchla.factors.elimination import eliminate
from sketchla.factors.plan import plan_schur
from sketchla.factors.preconditioner import Diagonal, Elimination
from sketchla.factors.schur import SchurComplement, SchurSolver
from sketchla.least_squares.dual import Dual
from sketchla.least_squares.iterative import IterativeSolver
from sketchla.least_squares.null_probes import null_space_of, probe_null_space, rounding_vectors
from sketchla.least_squares.schur_probes import null_space_remover
from sketchla.linalg.small import orthonormal, projected_off
from sketchla.rows import as_rows
from sketchla.rows.patterns import disjoint_in_order
from sketchla.rows.summaries import column_squares

# Columns whose norms differ by more than this magnify rounding enough to need a check for drift.
_SAFE_SPREAD = 1e3
# A column that elimination leaves less of than this is probably null, and must not be scaled up.
_LEAST_SQUARES_LEFT = 1e-4


class Iterate(NamedTuple):
    """Conjugate gradients without a factor."""

    #: "scaled" needs a ridge, "probed" a null space of few dimensions, "unscaled" alike columns.
    columns: Literal["scaled", "probed", "unscaled"]
    steps: int
    #: As in `Gram`. Unscaled columns cannot use it.
    disjoint: Array | None = None
    #: Whether to start with an iteration on the rows, which suits a wide matrix.
    dual: bool = False
    #: Whether to do most of the work on the Schur complement of the disjoint columns.
    schur: bool = False
    #: Whether it was only quicker than a factor, which fits in memory.
    factor_fits: bool = False


def norm_spread(design: Design) -> float:
    """Return the ratio of the longest column to the shortest, in the user's units."""
    sizes = (design.norms / design.units)[design.features]
    return float(sizes.max() / sizes.min()) if sizes.size else 1.0


def _elimination(design: Design, disjoint: Array | None) -> Elimination | None:
    """Eliminate the disjoint columns, or else the column of ones, which centres the others."""
    n = len(design.norms)
    if disjoint is not None:
        return eliminate(design, disjoint)
    if not design.has_ones:
        return None
    overlaps = design.normal_times(np.eye(n, 1, 1 - n, design.dtype))[0][:-1]
    return Elimination(slice(n - 1, n), slice(n - 1), overlaps.conj().T, n)


def _coupled_squares(split: Elimination) -> Array:
    return column_squares(as_rows(split.coupling, "the coupling"))


def _preconditioner(design: Design, method: Iterate, split: Elimination | None) -> Diagonal:
    rest, (m, n) = split.rest if split else slice(None), design.rows.shape
    sizes, features = (design.norms / design.units)[rest], design.features[rest]
    if method.columns == "unscaled":
        return Diagonal(sizes * features / (sizes[features].max(initial=0) or 1), elimination=split)
    left = 1 - _coupled_squares(split) if split else np.ones(n)
    scales = np.maximum(left, _LEAST_SQUARES_LEFT) ** -0.5
    if n > m and features.any() and (design.penalty is not None or method.columns != "scaled"):
        # Most singular values equal √ridge, and scaling would spread them: so scale only the
        # columns that are larger than a typical one of the others.
        sizes = sizes / scales
        scales *= np.minimum(sizes / (np.median(sizes[features]) * 2 * (n / m) ** 0.5), 1)
    return Diagonal(scales, elimination=split)


def _solve_by_schur(solver: SchurSolver, b: Design) -> Array:
    """Return a solution that leaves the iteration on all of A little but its proof."""
    design = solver.schur.design
    x = np.zeros((len(design.norms), len(b.norms)), design.dtype)
    for _ in range(2):
        x += solver.solve(design.residual(x, b)[0], EPS / 4 * b.norms)
    return x


def _iterate_on_schur(method: Iterate, design: Design) -> IterativeSolver:
    assert method.disjoint is not None
    schur = SchurComplement(
        design, method.disjoint, disjoint_in_order(design.rows, method.disjoint)
    )
    solver = SchurSolver(schur, plan_schur(schur, method.steps))
    return IterativeSolver(
        design,
        _preconditioner(design, method, schur.split),
        method.steps,
        null_space_remover(solver) if method.columns == "probed" else None,
        first_solution=partial(_solve_by_schur, solver),
        factors_on_demand=method.factor_fits,
    )


def _orthonormal(vectors: Array) -> Array:
    return orthonormal(vectors) if vectors.size else vectors


def _staying_off(deflated: Array, diagonal: Diagonal, g: Array) -> tuple[Array, Array]:
    step, size = diagonal(g)
    return projected_off(deflated, step), size


def prepare_iteration(method: Iterate, design: Design) -> IterativeSolver:
    """Return the solver for a measured design."""
    # Every direction of rounding is removed from x. The steps avoid those that no ridge holds.
    null = deflated = rounding_vectors(design, None)
    if method.schur:
        if null.size:
            raise Unsuitable("a direction of rounding lies among its centred columns")
        return _iterate_on_schur(method, design)
    if design.penalty is not None and null.size:
        deflated = rounding_vectors(design, design.penalty)
    diagonal = _preconditioner(design, method, _elimination(design, method.disjoint))
    deflated, noise = _orthonormal(deflated), 0.0
    if method.columns == "probed":
        known = _orthonormal(null)
        P = partial(_staying_off, known, diagonal)
        found, noise = probe_null_space(design, P, known, method.steps)
        null = np.hstack([null, found])
    return IterativeSolver(
        design,
        partial(_staying_off, deflated, diagonal),
        method.steps,
        null_space_of(design, null, noise).remove if null.size else None,
        deflated,
        Dual(design, method.steps).solve if method.dual else None,
        method.columns == "unscaled" and not method.dual and norm_spread(design) > _SAFE_SPREAD,
    )
