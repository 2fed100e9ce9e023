"""Iterative refinement, the loop that every method shares, and the accuracy at which it stops.

Each round recomputes the residual from A and b, which is what makes the result backward stable
(Epperly, Meier and Nakatsukasa, arXiv:2406.03468).

A backward error here is the norm of a change to the unit-norm columns, over their spectral norm.
The error of x is then at most that times the condition of the problem. Dividing by the Frobenius
norm instead would let one column in n be wrong by a factor √n more.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS32, Array, DType, is_single
from sketchla.rows import Rows

_ROUNDS = 24
# Rounds that may gain little before a method is given up.
_SETBACKS = 5
#: With a smaller defect, one plain step gains more than conjugate gradients would.
PLAIN_DEFECT = 0.05
#: The largest backward error that is accepted in double precision, where rounding allows no less.
LIMIT = 8e-16


def reference_norm(largest: float, rows: Rows) -> float:
    """Return what backward errors are relative to, given the largest singular value.

    The rounding in a long row's product grows with the root of its length, for QR as for us.
    """
    return max(largest, 1.0, (rows.entries / max(1, rows.shape[0])) ** 0.5 / 8)


def target_errors(dtype: DType, norm: float, cond: float) -> tuple[float, float]:
    """Return the backward error to stop at, and the most to accept, for a solution of this type."""
    # Like Householder QR, change no column by more than a few eps, as far as rounding allows.
    aim = min(max(2 * LIMIT / norm, LIMIT / 8), LIMIT / 2)
    if is_single(dtype):
        # The arithmetic is double, so a weak direction can have all the digits that x will hold.
        aim = max(aim, EPS32 / cond)
    return aim, max(LIMIT, 2 * aim)


class System(ABC):
    """One solve in progress, with a column for each right-hand side."""

    #: What one plain step is expected to leave of the error.
    defect: float
    #: As from `target_errors`.
    aim: float
    limit: float
    #: The error that null vectors leave if they are only null to the rounding of the input.
    floor = 0.0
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
        """Tighten `errors`, where a slower and better estimate exists."""


def refine(system: System) -> list[float]:
    """Refine until the backward error is met; return the worst error after each round."""
    plain, setbacks = system.defect < PLAIN_DEFECT, 0
    system.measure()
    history, done = [float(system.errors.max())], system.errors <= system.aim
    while len(history) < _ROUNDS and setbacks < _SETBACKS and math.isfinite(history[-1]):
        if done.all():
            # The cutoff asks for this error, so it is reported and not refined away.
            if (truncation := system.truncation_error()) > system.limit:
                history[-1] = truncation
            return history
        errors, remaining = system.errors, system.remaining
        system.correct(~done, plain=plain)
        system.measure()
        # A step that should have finished, or that gained little, has met the rounding.
        slow = (system.remaining > remaining / 8) & (system.errors > errors / 8)
        at_floor = done | slow | (plain & (errors * system.defect <= system.aim))
        if (doubtful := at_floor & (system.errors > system.limit)).any():
            system.sharpen(doubtful)
        stuck = slow & (not plain)
        acceptable = system.errors <= np.where(stuck, max(system.limit, system.floor), system.limit)
        done = (at_floor & acceptable) | (system.errors <= system.aim)
        if (slow & ~acceptable).any():
            setbacks, plain = setbacks + 1, False
        history.append(float(system.errors.max()))
    raise Unsuitable(f"refinement stopped at a backward error of {history[-1]:.1e}")
