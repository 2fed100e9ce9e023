"""The refinement loop that every route shares, and the conjugate gradients inside it.

Each round recomputes the residual from A and b, which is what makes the result backward stable
(Epperly, Meier and Nakatsukasa, arXiv:2406.03468).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sketchla._types import EPS32, Array, DType, is_single
from sketchla.factors.factor import Unsuitable
from sketchla.kernels.block import squared_norms

_ROUNDS = 24
# A preconditioner this good gains more from a plain step than conjugate gradients would.
PLAIN_DEFECT = 0.05


@dataclass(frozen=True, slots=True)
class Accuracy:
    """Backward errors: the one to stop at, the most to accept, and what the output's type adds."""

    aim: float
    limit: float
    rounding: float


def accuracy_for(dtype: DType, n: int) -> Accuracy:
    """Return the accuracy for n unknowns. The aim is what Householder QR typically reaches."""
    shrink = max(n, 1) ** -0.5 if n < 200 else 0.07
    if is_single(dtype):
        return Accuracy(1e-7 * shrink, 3e-7, EPS32 / 2)
    return Accuracy(4e-16 * shrink, 8e-16, 0.0)


class Preconditioner(Protocol):
    """A matrix P for which A·P is well-conditioned."""

    def whiten(self, g: Array) -> Array:
        """Return Pᴴg."""

    def unwhiten(self, y: Array) -> Array:
        """Return P·y."""


class System(ABC):
    """A problem with a current solution, one column for each right-hand side."""

    #: What one plain step is expected to leave of the error.
    defect: float
    #: After `measure`: an upper estimate of each backward error, and a norm that steps reduce.
    errors: Array
    remaining: Array

    @abstractmethod
    def measure(self) -> None:
        """Compute the residual of the current solution from the data."""

    @abstractmethod
    def correct(self, active: Array, *, plain: bool) -> None:
        """Improve the active columns, by one preconditioned step or by conjugate gradients."""

    def truncation_error(self) -> float:
        """Estimate the backward error that comes from treating weak directions as null."""
        return 0.0

    def sharpen(self, active: Array) -> None:  # noqa: B027
        """Tighten `errors`, where a dearer estimate exists."""


def refine(system: System, accuracy: Accuracy) -> list[float]:
    """Refine until the backward error is met; return the worst error after each round."""
    plain, setbacks = system.defect < PLAIN_DEFECT, 0
    system.measure()
    history, settled = [float(system.errors.max())], system.errors <= accuracy.aim
    while len(history) < _ROUNDS and setbacks < 5 and math.isfinite(history[-1]):
        if settled.all():
            # Not a fault to refine away, since the cutoff asks for it, but it is part of the truth.
            if (truncation := system.truncation_error()) > accuracy.limit:
                history[-1] = truncation
            return history
        errors, remaining = system.errors, system.remaining
        system.correct(~settled, plain=plain)
        system.measure()
        # A step that should have finished, or that gained little, has met the rounding.
        slow = (system.remaining > remaining / 8) & (system.errors > errors / 8)
        at_floor = settled | slow | (errors * system.defect * plain <= accuracy.aim)
        if (doubtful := at_floor & (system.errors > accuracy.limit)).any():
            system.sharpen(doubtful)
        acceptable = system.errors <= accuracy.limit
        settled = (at_floor & acceptable) | (system.errors <= accuracy.aim)
        if (slow & ~acceptable).any():
            setbacks, plain = setbacks + 1, False
        history.append(float(system.errors.max()))
    raise Unsuitable(f"refinement stopped at a backward error of {history[-1]:.1e}")


def conjugate_gradients(
    product: Callable[[Array], tuple[Array, Array]],
    preconditioner: Preconditioner,
    gradient: Array,
    finished: Callable[[Array, Array, Array, Array], Array],
    *,
    reduction: float,
    steps: int,
) -> Array:
    """Solve AᴴA·step = gradient for each column, given product(p) = (AᴴAp, ‖Ap‖²).

    A column stops once its whitened gradient has shrunk by `reduction`, beyond which the recurrence
    is rounding, or once finished(step, gradient, its whitened squared norm, ‖A·step‖²) says so.
    """
    whitened = preconditioner.whiten(gradient)
    size = squared_norms(whitened)
    floor, active = size * reduction**2, size > 0
    direction = preconditioner.unwhiten(whitened).copy()
    step, gain = np.zeros_like(gradient), np.zeros_like(size)
    best_step, best_size = step, size
    for _ in range(steps):
        image, curvature = product(direction)
        active &= curvature > 0
        length = np.where(active, size / curvature, 0)
        step, gradient = step + length * direction, gradient - length * image
        gain += length * size
        whitened = preconditioner.whiten(gradient)
        before, size = size, squared_norms(whitened)
        done = (size <= floor) | finished(step, gradient, size, gain)
        # On a singular system the iteration diverges once only rounding is left: keep the best.
        better = active & (done | (size < best_size))
        best_step = step if better.all() else np.where(better, step, best_step)
        best_size = np.minimum(size, best_size)
        active &= ~done
        if not active.any():
            break
        direction *= size / before
        direction += preconditioner.unwhiten(whitened)
        direction[:, ~active] = 0
    return best_step
