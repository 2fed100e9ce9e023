"""Sampling without replacement, with a fixed size and chosen inclusion probabilities."""

from functools import cached_property

import numpy as np

from sketchla._types import Array


class CappedDesign:
    """Inclusion probabilities min(1, size/τ), where the threshold τ makes them add up to s."""

    def __init__(self, sizes: Array) -> None:
        self.sizes = sizes
        ascending = np.sort(sizes)
        self._ascending = ascending[np.searchsorted(ascending, 0, "right") :]
        self._sums = np.cumsum(self._ascending)
        self._shuffled: tuple[Array, Array] | None = None
        #: How many items can be drawn at all.
        self.available = len(self._ascending)

    def threshold(self, s: int) -> float:
        """Return τ for a sample of s ≤ `available` items."""
        # Capping the c largest leaves s − c draws for the rest; the least c that fits is right.
        low, high = 0, s - 1
        while low < high:
            capped = (low + high) // 2
            fits = self._ascending[-1 - capped] * (s - capped) <= self._sums[-1 - capped]
            low, high = (low, capped) if fits else (capped + 1, high)
        return float(self._sums[-1 - low] / (s - low))

    def variance_bound(self, s: int) -> float:
        """Return Σ size²(1/π − 1): the mean squared error if the items were orthogonal vectors."""
        threshold = self.threshold(s)
        last = max(int(np.searchsorted(self._ascending, threshold)) - 1, 0)
        return max(float(threshold * self._sums[last] - self._square_sums[last]), 0.0)

    @cached_property
    def _square_sums(self) -> Array:
        return np.cumsum(np.square(self._ascending))

    def draw(self, s: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return min(s, `available`) sorted indices and their inclusion probabilities.

        This is systematic sampling in random order: the items are laid end to end, each as long as
        its probability, and a comb with teeth one apart picks them.
        """
        if s >= self.available:
            everything = np.flatnonzero(self.sizes)
            return everything, np.ones(len(everything))
        threshold = self.threshold(s)
        # The order covers every item, so that a rounding tie at the cap cannot reshuffle it.
        if self._shuffled is None:
            order = rng.permutation(len(self.sizes))
            self._shuffled = order, self.sizes[order]
        order, sizes = self._shuffled
        ends = np.cumsum(np.minimum(sizes, threshold))
        teeth = (np.arange(s) + rng.uniform(1e-9, 1 - 1e-9)) * (ends[-1] / s)
        chosen = np.sort(order[np.searchsorted(ends, teeth)])
        chosen = chosen[np.diff(chosen, prepend=-1) > 0]
        return chosen, np.minimum(self.sizes[chosen] / threshold, 1.0)
