"""A small null space, found without a factor, so that the iterative route may scale its columns.

For a random z, z less a solution of Ax = Az is a random null vector.
"""

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.design.tall import Design, Ranged
from sketchla.factors.echelon import echelon, without_rounding
from sketchla.factors.factor import Unsuitable
from sketchla.factors.null_space import NullSpace
from sketchla.factors.qr import robust_svd
from sketchla.least_squares.iterative import Diagonal, IterativeSystem
from sketchla.least_squares.refinement import accuracy_for, refine
from sketchla.linalg.small import fixed_probes
from sketchla.rows.summaries import product_view

_PROBES = (2, 8, 32)


def _null_vectors(diagonal: Diagonal, z: Array, steps: int) -> Array:
    images = product_view(diagonal.design.rows, z / diagonal.norms[:, None])
    system = IterativeSystem(diagonal, Ranged(images), accuracy_for(FLOAT64, 1), steps)
    refine(system, system.accuracy)
    null: Array = z - system.x
    return null


def noisy_null_space(design: Design, norms: Array, basis: Array, noise: float) -> NullSpace:
    """Return the null space of orthonormal vectors whose entries are off by about `noise`."""
    filled = np.flatnonzero(basis.any(axis=1))
    part, pivots = echelon(basis[filled])
    floor, basis = np.full(len(norms), 30 * noise), np.zeros(basis.shape, basis.dtype)
    basis[filled], pivots = without_rounding(part, pivots, floor[filled]), filled[pivots]
    return NullSpace(basis, pivots, design.user_weights(norms), floor, noise)


def probe_null_space(diagonal: Diagonal, steps: int) -> NullSpace | None:
    """Return the null space, or None if there is none. Zero columns do not count."""
    design, n = diagonal.design, len(diagonal.norms)
    probes = fixed_probes(n, _PROBES[-1]).astype(design.dtype)
    if design.zero is not None:
        probes[design.zero] = 0
    found = probes[:, :0]
    for count in _PROBES:
        found = np.hstack(
            [found, _null_vectors(diagonal, probes[:, found.shape[1] : count], steps)]
        )
        u, values, _ = robust_svd(found)
        nullity = int(np.count_nonzero(values > 1e-3))
        noise = max(values[nullity:].max(initial=0), 1e-15)
        if noise > 1e-7:
            raise Unsuitable("it is too ill-conditioned to tell its rank without a factor")
        if nullity == 0:
            return None
        if nullity <= count - 2:
            return noisy_null_space(design, diagonal.norms, u[:, :nullity], noise)
    raise Unsuitable("it is badly scaled and has too large a null space to solve without a factor")
