"""The rank, the null space and the condition, from a short iteration instead of a factor.

Conjugate gradients on Ax = Az never move along the null space, so what they leave of a random z is
a random null vector. If nothing is left there is none, unless z was within 1e-8 of orthogonal to
it. Two probes more than the dimensions that they span give the same assurance.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sketchla._types import EPS, Array
from sketchla.design.tall import Design
from sketchla.factors.factor import Unsuitable
from sketchla.factors.null_space import NullSpace
from sketchla.factors.qr import robust_svd
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.grouped_null import grouped_null_basis
from sketchla.least_squares.probed_null import noisy_null_space
from sketchla.least_squares.refinement import conjugate_gradients
from sketchla.linalg.small import fixed_probes, projected_off, singular_values
from sketchla.rows.costs import Costs
from sketchla.rows.summaries import column_squares

_RECOVERED = 1e-8
_ROUNDING = 16 * EPS
# Well clear of the rank cutoff in either precision.
_HIGHEST_CONDITION = 1e4
_NOT_NULL = "it has weak directions that are not null"


@dataclass(slots=True)
class Proof:
    """What the iteration found. Columns of zeros count for neither the rank nor the null space."""

    rank: int
    cond: float
    null: NullSpace | None


class _Projector:
    """Keeps the iteration orthogonal to one vector, or to none."""

    def __init__(self, column: Array) -> None:
        self.unit = column / np.sqrt(squared_norms(column))

    def whiten(self, g: Array) -> Array:
        return projected_off(self.unit, g)

    def unwhiten(self, y: Array) -> Array:
        return y


def _extremes(sizes: Array, curvatures: Array) -> tuple[float, float]:
    """Return the extreme singular values, from the Lanczos matrix of the step lengths."""
    inverse_lengths, ratios = curvatures / sizes, sizes[1:] / sizes[:-1]
    diagonal = inverse_lengths + np.append(0, ratios * inverse_lengths[:-1])
    values = linalg.eigvalsh_tridiagonal(diagonal, np.sqrt(ratios) * inverse_lengths[:-1])
    return float(np.sqrt(values[-1])), float(np.sqrt(values[0]))


def _probe_count(first: Array) -> int:
    """Guess how many probes it takes, from the first: its squared norm is about the dimension."""
    guess = float(squared_norms(first)[0])
    return 8 * math.ceil((guess + 2 * math.sqrt(guess)) / 8) + 1


class _Probing:
    """Iterations on unit-norm columns, which give up once they would outlast some seconds."""

    def __init__(self, design: Design, ones: Array, seconds: float) -> None:
        self.design, self.seconds = design, seconds
        squares = column_squares(design.rows)
        self.norms, self.filled = design.column_norms(squares), squares > 0
        self.projector = _Projector(ones / self.norms[:, None])
        #: The steps that the first probe took.
        self.steps = 0

    def probes(self, count: int) -> Array:
        z = fixed_probes(len(self.norms), count) * self.filled[:, None]
        return self.projector.whiten(z.astype(self.design.dtype))

    def product(self, direction: Array) -> tuple[Array, Array]:
        self.seconds -= Costs(self.design.rows, direction.shape[1]).residual
        return self.design.normal_product(self.norms, direction)

    def affordable_steps(self, columns: int) -> int:
        return int(self.seconds / Costs(self.design.rows, columns).residual)

    def first(self) -> tuple[Array, float, float]:
        """Return what is left of one probe, and the extreme singular values that are not zero."""
        z, steps = self.probes(1), self.affordable_steps(1)
        gradient = self.projector.whiten(self.product(z)[0])
        sizes, curvatures = [squared_norms(gradient)[0]], []

        def product(direction: Array) -> tuple[Array, Array]:
            image, curvature = self.product(direction)
            curvatures.append(curvature[0])
            return image, curvature

        def finished(step: Array, _: Array, size: Array, __: Array) -> Array:
            sizes.append(size[0])
            left, least = squared_norms(step - z)[0], min(sizes) / sizes[0]
            if left <= _RECOVERED**2 or (left > 1e-6 and least < 1e-22):
                return np.array([True])
            # Give up as soon as the last four steps show that the rest will not do.
            rate = min(sizes) / min(sizes[:-4]) if len(sizes) > 8 else 0.0
            if len(sizes) > steps or least * rate ** ((steps + 2 - len(sizes)) / 3) > 1e-20:
                raise Unsuitable("it converges too slowly")
            return np.array([False])

        if not sizes[0]:
            raise Unsuitable("it is zero")
        recovered = conjugate_gradients(
            product, self.projector, gradient, finished, reduction=1e-15, steps=steps
        )
        self.steps = len(curvatures)
        return z - recovered, *_extremes(np.array(sizes[:-1]), np.array(curvatures))

    def null_parts(self, z: Array, floor: float) -> Array:
        """Return what is left of some vectors once their gradients are below a floor."""
        steps = self.affordable_steps(z.shape[1])
        if steps < self.steps // 2:
            raise Unsuitable("its null space is too large")
        gradient = self.projector.whiten(self.product(z)[0])

        def finished(_: Array, __: Array, size: Array, ___: Array) -> Array:
            return size <= floor**2

        left: Array = z - conjugate_gradients(
            self.product, self.projector, gradient, finished, reduction=1e-13, steps=steps
        )
        return left

    def grouped_basis(self, found: Array, smallest: float) -> tuple[Array, float] | None:
        """Return the null space and ‖A·basis‖, if the first probe is enough to show all of it."""
        # More groups would take longer than the probes, the time that is left, or a factor.
        most = min(
            _probe_count(found) * self.steps // 2, 4 * self.affordable_steps(8), len(found) // 4
        )
        grouped = grouped_null_basis(self.design, self.norms, found[:, 0], smallest, most)
        if grouped is None or grouped[1] > _ROUNDING * grouped[0].shape[1] ** 0.5:
            return None
        rest = projected_off(grouped[0], found)
        if _RECOVERED**2 < squared_norms(rest)[0] < 1e-12:
            rest = self.null_parts(rest, _RECOVERED * smallest**2)
        return grouped if squared_norms(rest)[0] <= _RECOVERED**2 else None

    def null_basis(self, found: Array, smallest: float) -> tuple[Array, float]:
        """Add probes to the first until they span the null space; return it and ‖A·basis‖."""
        count = _probe_count(found)
        while True:
            if self.affordable_steps(count) < self.steps:
                raise Unsuitable("its null space is too large")
            more = self.null_parts(self.probes(count)[:, found.shape[1] :], 1e-6 * smallest**2)
            found = np.hstack([found, more])
            u, values, _ = robust_svd(found)
            nullity = int(np.count_nonzero(values > 1e-4))
            if not nullity:
                raise Unsuitable("its first probe did not converge")
            if nullity <= count - 2:
                break
            count += 8 * math.ceil(count / 16)
        basis = self.null_parts(self.projector.whiten(u[:, :nullity]), EPS * smallest**2)
        if not singular_values(basis)[-1] > 0.9:
            raise Unsuitable(_NOT_NULL)
        return basis, float(np.sqrt(self.product(basis)[1].sum()))


def prove_rank(design: Design, ones: Array, seconds: float) -> Proof:
    """Find the rank of a well-conditioned design in some seconds, or raise `Unsuitable`.

    `ones` has no column, or one that is a row of the design and that the condition leaves out.
    """
    probing = _Probing(design, ones, seconds)
    left, largest, smallest = probing.first()
    if not largest < _HIGHEST_CONDITION * smallest:
        raise Unsuitable("its condition is too high")
    filled, cond = int(np.count_nonzero(probing.filled)), largest / smallest
    if squared_norms(left)[0] <= _RECOVERED**2:
        return Proof(filled, cond, None)
    # Iterating has now been seen to work, and a null space would triple a factor's time.
    probing.seconds += 10 * seconds
    basis, level = probing.grouped_basis(left, smallest) or probing.null_basis(left, smallest)
    if not level <= design.default_cutoff * largest:
        raise Unsuitable(_NOT_NULL)
    noise = max(level / smallest / basis.shape[1] ** 0.5, 1e-15)
    return Proof(
        filled - basis.shape[1], cond, noisy_null_space(design, probing.norms, basis, noise)
    )
