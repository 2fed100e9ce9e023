"""Sampling without replacement, with a fixed size and chosen inclusion probabilities."""

from functools import partial

import numpy as np

from sketchla._types import Array
from sketchla.rows.threads import run_workers, thread_count

_THREADED_FROM = 50_000


def _ascending_sums(sizes: Array) -> tuple[Array, ...]:
    ascending = np.sort(sizes)
    ascending = ascending[np.searchsorted(ascending, 0, "right") :]
    return ascending, np.cumsum(ascending), np.cumsum(np.square(ascending))


def _shuffled(sizes: Array, rng: np.random.Generator) -> tuple[Array, ...]:
    # The order covers every item, so that a rounding tie at the cap cannot reshuffle it.
    order = rng.permutation(len(sizes))
    return order, sizes.take(order)


class CappedSampler:
    """Inclusion probabilities min(1, size/τ), where the threshold τ makes them add up to s."""

    def __init__(self, sizes: Array, rng: np.random.Generator) -> None:
        self.sizes, self._rng = sizes, rng
        jobs = partial(_ascending_sums, sizes), partial(_shuffled, sizes, rng)
        threaded = len(sizes) >= _THREADED_FROM and thread_count() > 1
        done = run_workers(lambda i, _: jobs[i](), 2) if threaded else [job() for job in jobs]
        sums, shuffled = done
        self._ascending, self._sums, self._square_sums = sums
        self._order, self._shuffled = shuffled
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

    def draw(self, s: int) -> tuple[Array, Array]:
        """Return min(s, `available`) sorted indices and their inclusion probabilities.

        This is systematic sampling in random order: the items are laid end to end, each as long as
        its probability, and a comb with teeth one apart picks them.
        """
        if s >= self.available:
            everything = np.flatnonzero(self.sizes)
            return everything, np.ones(len(everything))
        threshold = self.threshold(s)
        # Whole numbers add up without rounding, and ten times as fast.
        lengths = np.minimum(self._shuffled, threshold)
        lengths /= threshold
        lengths *= 2.0**61 / s
        ends = lengths.astype(np.int64)
        np.cumsum(ends, out=ends)
        teeth = (np.arange(s) + self._rng.uniform(1e-9, 1 - 1e-9)) * (ends[-1] / s)
        places = np.searchsorted(ends, np.minimum(teeth.astype(np.int64), ends[-1] - 1), "right")
        chosen = np.sort(self._order[places])
        chosen = chosen[np.diff(chosen, prepend=-1) > 0]
        return chosen, np.minimum(self.sizes[chosen] / threshold, 1.0)
