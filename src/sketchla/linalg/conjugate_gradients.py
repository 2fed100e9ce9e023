"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952), on several columns at once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from sketchla._types import Array

#: Maps columns v to Mv and to the values vᴴMv, for a positive semidefinite M.
Form: TypeAlias = Callable[[Array], tuple[Array, Array]]


class Progress(NamedTuple):
    """Where the iteration stands, with one column or value for each right-hand side."""

    x: Array
    residual: Array
    #: The residual's squared norm, as the preconditioner measures it.
    size: Array
    #: xᴴMx. In least squares it is how much the squared residual has fallen.
    energy: Array


def conjugate_gradients(
    matrix: Form,
    preconditioner: Form,
    b: Array,
    finished: Callable[[Progress], Array],
    *,
    reduction: float,
    steps: int,
) -> Array:
    """Solve Mx = b from x = 0, given M and an approximation of its inverse.

    A column stops when `finished` says so, when it meets a direction without curvature, or once its
    residual has shrunk by `reduction`, beyond which the recurrence is rounding.
    """
    direction, size = preconditioner(b)
    direction, floor, active = direction.copy(), size * reduction**2, size > 0
    x, residual, energy = np.zeros_like(b), b, np.zeros_like(size)
    best_x, best_size = x, size
    for _ in range(steps):
        image, curvature = matrix(direction)
        active &= curvature > 0
        length = np.where(active, size / curvature, 0)
        x, residual = x + length * direction, residual - length * image
        energy += length * size
        before, (preconditioned, size) = size, preconditioner(residual)
        done = (size <= floor) | finished(Progress(x, residual, size, energy))
        # On a singular system the iteration diverges once only rounding is left: keep the best.
        better = active & (done | (size < best_size))
        best_x = x if better.all() else np.where(better, x, best_x)
        best_size = np.minimum(size, best_size)
        active &= ~done
        if not active.any():
            break
        direction *= size / before
        direction += preconditioned
        direction[:, ~active] = 0
    return best_x
