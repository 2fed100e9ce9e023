"""Weighted column means that centre a constant column to exactly zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sketchla._types import EPS, FLOAT64, Array, double
from sketchla.design.model import root_weights
from sketchla.kernels.allocation import zeros_on
from sketchla.kernels.block import Block


@dataclass(frozen=True, slots=True)
class Moments:
    """Sums over some rows, and the heaviest of those rows."""

    sums: Array
    weight: float
    #: How many entries each column stores.
    counts: Array
    heaviest: Array
    heaviest_weight: float

    @classmethod
    def of(cls, a: Block, weights: Block | None = None) -> Self:
        """Measure one block."""
        w = (
            root_weights(weights, a) ** 2
            if weights
            else zeros_on(a.home, (a.shape[0],), FLOAT64) + 1
        )
        sums = a.adjoint_times(w[:, None].astype(double(a.dtype), copy=False))[:, 0].conj()
        top = int(w.argmax()) if weights and len(w) else 0
        heaviest = a.take(slice(top, top + 1)).dense(double(a.dtype)).sum(axis=0)
        return cls(sums, float(w.sum()), a.column_counts(), heaviest, float(w.max(initial=0)))

    def merged(self, other: Self) -> Self:
        """Return the moments of both."""
        top = max(self, other, key=lambda side: side.heaviest_weight)
        sums, weight = self.sums + other.sums, self.weight + other.weight
        return type(self)(
            sums, weight, self.counts + other.counts, top.heaviest, top.heaviest_weight
        )

    def centres(self) -> Array:
        """Return the means; one that is an entry of its column to rounding becomes that entry."""
        means = self.sums / self.weight
        # Where the sums are not finite the entry serves too, and a later step finds the cause.
        far = np.abs(means - self.heaviest) > 1e3 * EPS * np.abs(self.heaviest)
        return np.nan_to_num(
            np.where(far & np.isfinite(means), means, self.heaviest), posinf=0, neginf=0
        )
