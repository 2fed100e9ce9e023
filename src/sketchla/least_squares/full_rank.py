"""Evidence of full rank, and the condition, from a short iteration instead of a factor.

Conjugate gradients on Ax = Az never move along the null space. So they recover a random z only if
there is none: a null direction slips through if z is within 1e-8 of orthogonal to it.
"""

import numpy as np
from scipy import linalg

from sketchla._types import Array
from sketchla.kernels.block import squared_norms
from sketchla.kernels.small import fixed_probes, projected_off
from sketchla.least_squares.refinement import conjugate_gradients
from sketchla.rows.summaries import column_squares
from sketchla.subspace.design import Design

_RECOVERED = 1e-8
# Well clear of the rank cutoff in either precision.
_HIGHEST_CONDITION = 1e4


class _Projector:
    """Keeps the iteration orthogonal to one vector, or to none."""

    def __init__(self, column: Array) -> None:
        self.unit = column / np.sqrt(squared_norms(column))

    def whiten(self, g: Array) -> Array:
        return projected_off(self.unit, g)

    def unwhiten(self, y: Array) -> Array:
        return y


def _condition(sizes: Array, curvatures: Array) -> float:
    """Return it from the Lanczos matrix that the iteration's step lengths make up."""
    inverse_lengths, ratios = curvatures / sizes, sizes[1:] / sizes[:-1]
    diagonal = inverse_lengths + np.append(0, ratios * inverse_lengths[:-1])
    values = linalg.eigvalsh_tridiagonal(diagonal, np.sqrt(ratios) * inverse_lengths[:-1])
    return float(np.sqrt(values[-1] / values[0]))


def full_rank_condition(design: Design, ones: Array, steps: int) -> tuple[int, float] | None:
    """Return the rank and the condition if the columns that are not zero prove independent.

    `ones` has no column, or one that is a row of the design and that the condition leaves out.
    """
    squares = column_squares(design.rows)
    norms = design.column_norms(squares)
    projector = _Projector(ones / norms[:, None])
    z = fixed_probes(len(norms), 1) * (squares > 0)[:, None]
    z = projector.whiten(z.astype(design.dtype))
    gradient = projector.whiten(design.normal_product(norms, z)[0])
    sizes, curvatures, errors = [squared_norms(gradient)[0]], [], [squared_norms(z)[0]]

    def product(direction: Array) -> tuple[Array, Array]:
        image, curvature = design.normal_product(norms, direction)
        curvatures.append(curvature[0])
        return image, curvature

    def finished(step: Array, _: Array, size: Array, __: Array) -> Array:
        sizes.append(size[0])
        errors.append(squared_norms(step - z)[0])
        # Give up as soon as the last four steps show that the rest will not do.
        rate = errors[-1] / errors[-5] if len(errors) > 8 else 0.0
        hopeless = errors[-1] * rate ** ((steps + 2 - len(errors)) / 2) > _RECOVERED**2
        return np.array([hopeless or errors[-1] <= _RECOVERED**2])

    conjugate_gradients(product, projector, gradient, finished, reduction=1e-15, steps=steps)
    if not (errors[0] and errors[-1] <= _RECOVERED**2):
        return None
    cond = _condition(np.array(sizes[:-1]), np.array(curvatures))
    return (int(np.count_nonzero(squares)), cond) if cond < _HIGHEST_CONDITION else None
