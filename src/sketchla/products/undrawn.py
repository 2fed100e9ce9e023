"""The least error that the undrawn terms leave possible, of which the sample shows nothing.

An undrawn term of size c and probability π would have added a "hit" of h = c/π. Terms that expect
λ such hits between them are all missed with probability exp(−λ), and the sum then lacks λ·h. So an
error bar is never less than λ·h, up to a few hits, for the largest hits that are common enough to
matter. Those are read off the moments Σπhᵖ: of whole terms for `error`, and of each column for the
standard errors. By Cauchy–Schwarz an entry lacks at most the geometric mean of its two columns'.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.kernels.power_sums import POWERS, log_power_sums
from sketchla.products.terms import Sizes, Terms
from sketchla.rows import in_memory, reduce

#: An `error` of this many hits is within a factor of 3 of the truth in all but exp(−6) of draws.
MISSED_HITS = 2.0
#: A standard error is at least this share of min(λ, `ENTRY_HITS`)·h. Four of them then cover a
#: Poisson count of any mean in 98% of draws, and an entry that 50 terms feed keeps its estimate.
ENTRY_HITS, ENTRY_SHARE = 4.0, 0.375


@dataclass(frozen=True, slots=True)
class Floors:
    """Logarithms of the least `error`, and of each column's least error on the diagonal."""

    whole: float
    columns: list[Array]


def log_missable(moments: Array, most: float) -> Array:
    """Return log(min(λ, most)·h), given log Σπhᵖ for each of `POWERS`.

    Two moments fit one size h and rate λ. The higher pair sees rare hits among many small ones,
    and the lower pair sees common hits beside one that is huge and very rare.
    """
    first, second, fourth = moments
    hits = np.stack([second - first, (fourth - second) / 2])
    missable = np.minimum(second - hits, hits + np.log(most))
    logs: Array = np.where(np.isnan(missable), -np.inf, missable).max(axis=0)
    return logs


def _block_moments(*blocks: Block) -> Array:
    rates, *scales = np.ascontiguousarray(blocks[-1].dense(FLOAT64).T)
    pairs = zip(blocks[:-1], scales, strict=False)
    return np.hstack([log_power_sums(block, own, rates) for block, own in pairs])


def column_moments(terms: Terms, sizes: Sizes, hits: Array, rates: Array) -> Array:
    """Return log Σπhᵖ for the columns of all sources, side by side. That takes a pass.

    A term's hit is shared among the columns of each source in proportion to their squares.
    """
    largest_hit, largest_rate = hits.max(initial=0) or 1, rates.max(initial=0) or 1
    roots = np.where(rates > 0, np.sqrt(hits / largest_hit), 0)
    scales = np.nan_to_num([roots / sizes.left, roots / sizes.right], posinf=0)
    per_term = in_memory(np.column_stack([rates / largest_rate, *scales]))
    entries = sum(rows.entries for rows in terms.sources) // max(terms.count, 1)
    add: Callable[[Array, Array], Array] = np.logaddexp
    logs = reduce(_block_moments, add, *terms.sources, per_term, row_bytes=2 * entries)
    moments: Array = logs + np.log(largest_rate) + POWERS * np.log(largest_hit)
    return moments


def split_by_source(terms: Terms, columns: Array) -> list[Array]:
    """Cut what `column_moments` put side by side."""
    return np.split(columns, [terms.shape[0]])[: len(terms.sources)]


@dataclass(frozen=True, slots=True)
class Draw:
    """Which terms were drawn, and with what probabilities."""

    terms: Terms
    indices: Array
    #: How often each of those was expected in the sample.
    expected: Array
    #: Any undrawn term was expected weight/threshold times.
    weights: Array
    threshold: float
    #: The sizes of the drawn terms, by which a later scan knows that the operands are unchanged.
    drawn_sizes: Sizes
    #: After deflation: what was left of the terms to draw from, and bounds on its sizes.
    rest: tuple[Terms, Sizes] | None = None

    def floors(self) -> Floors:
        """Read the operands twice more, to see what the draw left out."""
        if not (sizes := self._sizes_if_unchanged()):
            return self._worst_case()
        terms, sizes = self.rest or (self.terms, sizes)
        rates = np.asarray(self.weights) / self.threshold
        rates[self.indices] = 0
        hits = np.where(rates > 0, sizes.relative / rates, 0)
        largest = hits.max(initial=0) or 1
        whole = np.log([rates @ (hits / largest) ** power for (power,) in POWERS])
        unit = sizes.exponent * np.log(2)
        columns = log_missable(column_moments(terms, sizes, hits, rates), ENTRY_HITS) + unit
        whole_floor = float(log_missable(whole, MISSED_HITS)) + np.log(largest) + unit
        return Floors(whole_floor, split_by_source(terms, columns))

    def _sizes_if_unchanged(self) -> Sizes | None:
        """Measure all terms again, unless the operands were overwritten, closed or deleted."""
        if not all(leaf.is_safe_to_read() for rows in self.terms.stored for leaf in rows.leaves()):
            return None
        try:
            norms = self.terms.norms()
        except Exception:  # Each library has its own errors for a store that is gone.
            return None
        now, then = np.asarray(norms)[[0, -1]][:, self.indices], self.drawn_sizes
        if not np.allclose(now, [then.left, then.right], rtol=1e-4, atol=0):
            return None
        return self.terms.sizes_from(norms).take(slice(None))

    def _worst_case(self) -> Floors:
        """With the operands gone, any entry may lack whole terms like those drawn."""
        sizes = self.rest[1].take(self.indices) if self.rest else self.drawn_sizes
        hits = (sizes.relative / self.expected)[self.expected != 1]
        floor = np.log(ENTRY_HITS * hits.max(initial=0)) + sizes.exponent * np.log(2)
        return Floors(floor, [np.full(rows.shape[1], floor) for rows in self.terms.sources])
