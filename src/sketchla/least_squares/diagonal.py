"""Setting up an iteration with a diagonal preconditioner, so that it ends at the least norm.

Scaling the columns speeds the iteration up, but changes which solution it finds. That is harmless
under a ridge. Otherwise either the null space is found and removed, or the columns stay unscaled.
"""

from typing import Literal, NamedTuple

import numpy as np

from sketchla._types import Array
from sketchla.design.design import Design
from sketchla.factors.elimination import eliminate
from sketchla.factors.preconditioner import Diagonal, Elimination
from sketchla.least_squares.dual import Dual
from sketchla.least_squares.iterative import IterativeSolver
from sketchla.least_squares.null_probes import null_space_of, probe_null_space, rounding_vectors
from sketchla.linalg.small import orthonormal, projected_off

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


def _preconditioner(design: Design, method: Iterate) -> Diagonal:
    split = _elimination(design, method.disjoint)
    rest, (m, n) = split.rest if split else slice(None), design.rows.shape
    sizes, features = (design.norms / design.units)[rest], design.features[rest]
    if method.columns == "unscaled":
        return Diagonal(sizes * features / (sizes[features].max(initial=0) or 1), elimination=split)
    left = 1 - (abs(split.coupling) ** 2).sum(axis=0) if split else np.ones(n)
    scales = np.maximum(left, _LEAST_SQUARES_LEFT) ** -0.5
    if n > m and features.any() and (design.penalty is not None or method.columns != "scaled"):
        # Most singular values equal √ridge, and scaling would spread them: so scale only the
        # columns that are larger than a typical one of the others.
        sizes = sizes / scales
        scales *= np.minimum(sizes / (np.median(sizes[features]) * 2 * (n / m) ** 0.5), 1)
    return Diagonal(scales, elimination=split)


def prepare_iteration(method: Iterate, design: Design) -> IterativeSolver:
    """Return the solver for a measured design."""
    null = deflated = rounding_vectors(design)
    diagonal, noise = _preconditioner(design, method), 0.0
    if deflated.size:
        deflated = orthonormal(deflated)

    def P(g: Array) -> tuple[Array, Array]:
        step, size = diagonal(g)
        return projected_off(deflated, step), size

    if method.columns == "probed":
        found, noise = probe_null_space(design, P, deflated, method.steps)
        null = np.hstack([null, found])
    return IterativeSolver(
        design,
        P,
        method.steps,
        null_space_of(design, null, noise).remove if null.size else None,
        deflated,
        Dual(design, method.steps).solve if method.dual else None,
        method.columns == "unscaled" and not method.dual and norm_spread(design) > _SAFE_SPREAD,
    )
