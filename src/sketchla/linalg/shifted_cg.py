"""Conjugate gradients for (M + shift·I)x = b under several shifts, from one Krylov space.

The residuals of all shifts are multiples of one another, so each further shift costs two vector
updates a step and no product (Jegerlehner, arXiv:hep-lat/9612014).

A preconditioner would spoil that. But rounding makes the iteration find M's largest eigenvalues
again and again, and keeping each residual orthogonal to the first few prevents it.
That changes nothing in exact arithmetic, and saves a third of the steps on text.
"""

from collections.abc import Callable

import numpy as np

from sketchla._types import Array


class _Recurrence:
    """The iteration for one right-hand side. The smallest shift, which is the slowest, leads."""

    def __init__(self, b: Array, shifts: Array, tolerances: Array, kept: int) -> None:
        self.shifts, self.tolerances = shifts, tolerances
        self.residual, self.size = b.copy(), np.vdot(b, b).real
        self.directions = np.tile(b, (len(shifts), 1))
        self.x = np.zeros_like(self.directions)
        #: Each shift's residual over the leading one, and by how much the last step changed that.
        self.multiples, self.ratios = np.ones((2, len(shifts)))
        #: The last step's momentum over its length.
        self.carried = 0.0
        #: The first residuals at unit length, and how many there are so far.
        self.basis, self.filled = np.empty((kept, len(b)), b.dtype), 0
        #: The shifts from this one on have converged.
        self.active = len(shifts) if self.size**0.5 > tolerances.min() else 0

    def step(self, image: Array) -> None:
        """Advance, given M times the leading direction."""
        count, lead = self.active, self.directions[0]
        image = image + self.shifts[0] * lead
        length = self.size / np.vdot(lead, image).real
        if not 0 < length < np.inf:
            self.active = 0
            return
        if self.filled < len(self.basis):
            self.basis[self.filled], self.filled = self.residual / self.size**0.5, self.filled + 1
        self.residual -= length * image
        if self.filled:
            basis = self.basis[: self.filled]
            self.residual -= (basis @ self.residual.conj()).conj() @ basis
        before, self.size = self.size, np.vdot(self.residual, self.residual).real
        momentum, extra = self.size / before, self.shifts[:count] - self.shifts[0]
        self.ratios = 1 / (1 + length * (extra + self.carried * (1 - self.ratios[:count])))
        self.multiples, self.carried = self.multiples[:count] * self.ratios, momentum / length
        for x, direction, ratio, multiple in zip(
            self.x, self.directions, self.ratios, self.multiples, strict=False
        ):
            x += length * ratio * direction
            direction *= momentum * ratio**2
            direction += multiple * self.residual
        unfinished = np.flatnonzero(self.multiples * self.size**0.5 > self.tolerances[:count])
        self.active = int(unfinished.max(initial=-1)) + 1


def shifted_cg(
    times: Callable[[Array, list[int]], Array],
    b: Array,
    shifts: Array,
    tolerances: Array,
    steps: int,
    kept: int,
) -> Array:
    """Return x by right-hand side, shift and entry, once each residual is within its tolerance.

    The right-hand sides are the rows of b, and the shifts ascend. Each right-hand side may have its
    own semidefinite M: `times` gets vectors as rows, and the indices of their right-hand sides.
    Each residual is kept orthogonal to the first `kept` of them.
    """
    runs = [_Recurrence(row, shifts, own, kept) for row, own in zip(b, tolerances, strict=True)]
    for _ in range(steps):
        if not (active := [index for index, run in enumerate(runs) if run.active]):
            break
        images = times(np.stack([runs[index].directions[0] for index in active]), active)
        for index, image in zip(active, images, strict=True):
            runs[index].step(image)
    return np.stack([run.x for run in runs])
