"""Priority sampling (Duffield, Lund and Thorup, J. ACM 54, 2007), for terms that are seen once.

A term's priority is its size over a uniform number. Those with the highest priorities are kept,
and each is weighted by max(1, τ/size), where τ is the highest priority that was turned away.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from sketchla._types import Array, double
from sketchla.kernels.hashing import hashes
from sketchla.kernels.power_sums import POWERS
from sketchla.products.estimate import Estimate
from sketchla.products.operands import Output
from sketchla.products.result import Product
from sketchla.products.sample import Sample
from sketchla.products.terms import Sizes, Terms
from sketchla.products.undrawn import (
    ENTRY_HITS,
    Floors,
    column_moments,
    log_missable,
    split_by_source,
)
from sketchla.rows import gather, in_memory

_PER_TERM = "left", "right", "size", "survival", "priority", "position", "draw"


def _log_uniforms(key: int, start: int, size: Array) -> Array:
    # Hashing the size too keeps accumulators with one seed from making the same choices.
    content = size.astype(np.float32).view(np.uint32).astype(np.uint64)
    bits = hashes(key, hashes(key, np.arange(start, start + len(size))) ^ content)
    logs: Array = np.log(((bits >> np.uint64(12)) + 0.5) * 2.0**-52)
    return logs


def _highest(priority: Array, s: int, threshold: float) -> tuple[Array, float]:
    """Return a mask of at most s priorities above the threshold, and the new threshold."""
    if len(priority) > s:
        threshold = max(threshold, float(np.partition(priority, -s - 1)[-s - 1]))
    return priority > threshold, threshold


def _dropped_moments(terms: Terms, sizes: Sizes, kept: Array) -> Array:
    """Return `column_moments` of the terms not kept, as if τ were 1."""
    if kept.all():
        return np.full((len(POWERS), sum(terms.shape)), -np.inf)
    rates = np.where(kept, 0, sizes.relative)
    return column_moments(terms, sizes, np.ones(len(kept)), rates) + sizes.exponent * math.log(2)


@dataclass(frozen=True, slots=True)
class PrioritySample:
    """The terms in hand. Sizes and probabilities are logarithms, so that any scale is in range."""

    left: Array
    right: Array
    #: Each term's norm, the probability that it survived earlier draws, and its priority.
    size: Array
    survival: Array
    priority: Array
    #: Its place in the stream, or −1 if that was not stored; and its first uniform number, which
    #: it shares with its twins in accumulators that had the same seed and like terms.
    position: Array
    draw: Array
    #: What `_dropped_moments` gives for all the terms that were turned away.
    dropped: Array
    #: The highest priority that has been turned away, and the same for earlier draws.
    threshold: float
    earlier_threshold: float = -np.inf

    @classmethod
    def of(cls, terms: Terms, s: int, threshold: float, key: int, start: int) -> Self:
        """Keep at most s terms, none below the threshold. `start` is the first one's position."""
        sizes = terms.scan().take(slice(None))
        size = np.log(sizes.left) + np.log(sizes.right)
        draw = _log_uniforms(key, start, size)
        kept, threshold = _highest(size - draw, s, threshold)
        dropped, chosen = _dropped_moments(terms, sizes, kept), np.flatnonzero(kept)
        left, right = (block.dense(double(block.dtype)) for block in gather(chosen, *terms.sources))
        size, draw, certain = size[chosen], draw[chosen], np.zeros(len(chosen))
        return cls(
            left, right, size, certain, size - draw, start + chosen, draw, dropped, threshold
        )

    def joined(self, others: Sequence[Self], s: int) -> Self:
        """Keep the s highest priorities of all."""
        parts = [self, *others]
        every = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _PER_TERM}
        kept, threshold = _highest(every["priority"], s, max(part.threshold for part in parts))
        evicted = Terms(in_memory(every["left"][~kept]), in_memory(every["right"][~kept]))
        with np.errstate(all="ignore"):
            moments = _dropped_moments(evicted, evicted.scan(), np.zeros(evicted.count, bool))
            dropped = np.logaddexp.reduce([moments, *(part.dropped for part in parts)])
        return type(self)(
            **{name: values[kept] for name, values in every.items()},
            dropped=dropped,
            threshold=threshold,
            earlier_threshold=max(part.earlier_threshold for part in parts),
        )

    def numbered_from(self, start: int) -> Self:
        """Return the sample of a stream that follows this many other terms."""
        return replace(self, position=np.where(self.position < 0, -1, self.position + start))

    def _log_probabilities(self) -> Array:
        logs: Array = self.survival + np.minimum(0, self.size - self.survival - self.threshold)
        return logs

    def redrawn(self, key: int, start: int) -> Self:
        """Take the sample for a population of weighted terms, with new priorities."""
        survival, earlier = self._log_probabilities(), max(self.threshold, self.earlier_threshold)
        priority = self.size - survival - _log_uniforms(key, start, self.size - survival)
        return replace(
            self, survival=survival, priority=priority, threshold=-np.inf, earlier_threshold=earlier
        )

    def product(self, seen: int, output: Output) -> Product:
        """Return the estimate of the sum of all `seen` terms."""
        terms, dtype = Terms(in_memory(self.left), in_memory(self.right)), double(output.dtype)
        hit = max(self.threshold, self.earlier_threshold)
        if hit == -np.inf:
            return Product._unsampled(output(terms.add_up(dtype)), seen, exact=True)
        p = np.exp(self._log_probabilities())
        # Twins survived the earlier draws together, so their errors add up rather than average out.
        _, group, copies = np.unique(self.draw, return_inverse=True, return_counts=True)
        chance = 1 - p - (copies[group] - 1) * np.expm1(self.survival)
        sample = Sample.take(terms, terms.scan(), np.arange(len(p)), p, chance, dtype)
        sample.fixed_total = False
        moments = self.dropped + (POWERS - 1) * hit
        columns = split_by_source(terms, log_missable(moments, ENTRY_HITS))
        # Nothing cancels in this variance, so one hit is floor enough.
        missable = float(np.exp(hit - sample.exponent * np.log(2)))
        floors, variance = partial(Floors, hit, columns), sample.orthogonal_variance
        estimate = Estimate(sample, sample.total(), variance, output, floors, missable)
        return Product._sampled(estimate, None if (self.position < 0).any() else self.position, p)
