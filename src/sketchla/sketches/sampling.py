"""Sampling without replacement, with a fixed size and chosen inclusion probabilities.

The method is systematic sampling with probability proportional to size, in random order (Madow,
"On the theory of systematic sampling, II", Annals of Mathematical Statistics 20, 1949).
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.hashing import draw_key, random_order

#: Items below this many times the mean size are capped only in a very large sample, so they
#: are not sorted until one is asked for.
_SORTED_FROM = 4.0
#: The sum of the probabilities, as a whole number with room to spare in an int64.
_TOTAL_LENGTH = 2.0**61


class CappedSampler:
    """Inclusion probabilities min(1, size/τ), where the threshold τ makes them add up to s.

    The items are drawn in a random `order`. It covers them all, so that a rounding tie at the cap
    cannot reshuffle it.
    """

    def __init__(self, sizes: Array, rng: np.random.Generator, order: Array | None = None) -> None:
        self.sizes, self._rng = sizes, rng
        self._order = random_order(draw_key(rng), sizes) if order is None else order
        self._shuffled = sizes.take(self._order)
        #: How many items can be drawn at all.
        self.available = int(np.count_nonzero(sizes > 0))
        self._sort_above(_SORTED_FROM * float(sizes.sum()) / max(len(sizes), 1))

    def _sort_above(self, floor: float) -> None:
        """Sort the items above a size. Entry i of each sum covers all that is below item i."""
        large = self.sizes > floor
        rest = np.where(large, 0, self.sizes)
        self._floor, self._ascending = floor, np.sort(np.asarray(self.sizes[large]))
        self._sums = np.cumsum(np.append(rest.sum(), self._ascending))
        rest *= rest
        self._square_sums = np.cumsum(np.append(rest.sum(), np.square(self._ascending)))

    def threshold(self, s: int) -> float:
        """Return τ for a sample of s ≤ `available` items."""
        # Capping the c largest leaves s − c draws for the rest; the least c that fits is right.
        low, high = 0, min(s - 1, len(self._ascending))
        while low < high:
            capped = (low + high) // 2
            fits = self._ascending[-1 - capped] * (s - capped) <= self._sums[-1 - capped]
            low, high = (low, capped) if fits else (capped + 1, high)
        threshold = float(self._sums[-1 - low] / (s - low))
        if threshold >= self._floor:
            return threshold
        self._sort_above(0.0)
        return self.threshold(s)

    def variance_bound(self, s: int) -> float:
        """Return Σ size²(1/π − 1): the mean squared error if the items were orthogonal vectors."""
        threshold = self.threshold(s)
        below = int(np.searchsorted(self._ascending, threshold))
        return max(float(threshold * self._sums[below] - self._square_sums[below]), 0.0)

    def draw(self, s: int) -> tuple[Array, Array]:
        """Return min(s, `available`) sorted indices and their inclusion probabilities.

        The items are laid end to end, each as long as its probability, and a comb with teeth one
        apart picks them.
        """
        if s >= self.available:
            everything = np.flatnonzero(self.sizes)
            return everything, np.ones(len(everything))
        threshold = self.threshold(s)
        # Whole numbers add up without rounding, and ten times as fast.
        lengths = np.minimum(self._shuffled, threshold)
        lengths /= threshold
        lengths *= _TOTAL_LENGTH / s
        ends = lengths.view(np.int64)
        ends[:] = lengths
        end = np.cumsum(ends, out=ends)[-1]
        # The margins keep the first and last teeth off the ends, whatever the rounding.
        teeth = (np.arange(s) + self._rng.uniform(1e-9, 1 - 1e-9)) * (end / s)
        places = np.searchsorted(ends, np.minimum(teeth.astype(np.int64), end - 1), "right")
        chosen = np.sort(np.asarray(self._order[places]))
        chosen = chosen[np.diff(chosen, prepend=-1) > 0]
        return chosen, np.minimum(np.asarray(self.sizes[chosen]) / threshold, 1.0)
