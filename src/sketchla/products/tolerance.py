"""Sampling until a relative error is met with a given confidence.

Under the capped optimal rule no term that is left to chance has a norm above τ, so the error is a
sum of bounded vectors and nearly Gaussian whatever the input. A pilot proposes a size. The sample
is then accepted only if its own error bound is within `rtol` of its own lower bound on ‖AB‖.
"""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sketchla._types import EPS, EPS32, Array, DType, double, is_single, single
from sketchla.products.deflation import Deflation
from sketchla.products.plan import Plan
from sketchla.products.sample import SMALL_SHARE, Sample
from sketchla.products.terms import Terms, frobenius
from sketchla.products.timing import LEAST_DEFLATED, Timing
from sketchla.sketches.sampling import CappedSampler

_LEAST_SAMPLES = 64
# Standard deviations by which the pilot's ‖AB‖² is lowered, so that few samples are rejected.
_PILOT_MARGIN = 2.0


@dataclass(slots=True)
class Spread:
    """The shape of the error's covariance Σ, as a share of that of orthogonal terms of norm τ."""

    #: The estimated trace of Σ, and Σ(1 − π) over the sample that gave it.
    share: float
    mass: float
    #: Upper estimates of Σ's largest eigenvalue and of the trace of Σ².
    top: float = 1.0
    trace_of_square: float = 1.0
    #: The variance of a term's inner product with the mean term. It only guides the next size.
    overlap_variance: float | None = None

    @classmethod
    def of(
        cls, sample: Sample, threshold: float, variance: float, rows: Array, products: Array
    ) -> "Spread":
        """Estimate it from τ, the variance and some terms' inner products, in the sample's unit."""
        t, mass = len(rows), max(float(sample.chance.sum()), 1e-9)
        share = min(1.0, variance / (mass * threshold**2 or 1))
        weights = sample.chance[rows] / max(sample.chance[rows].sum(), 1e-300)
        if t < 32 or np.square(weights).sum() > 1 / 16:
            return cls(share, mass)
        centred = products / threshold**2
        means = np.einsum("ij,j->i", centred, weights)
        offsets = means - means @ weights
        roots = np.sqrt(weights)
        centred -= means
        centred -= offsets[:, None]
        centred *= roots
        centred *= roots[:, None]
        unseen = 3 * np.square(weights).sum() * (1 + math.sqrt(max(1 - share, 0))) ** 2
        off_diagonal = frobenius(centred) ** 2 - np.square(centred.diagonal()).sum()
        vector, top = np.cos(np.arange(t) ** 2), 0.0
        for _ in range(8):
            vector = centred @ (vector / (np.linalg.norm(vector) or 1))
            top = float(np.linalg.norm(vector))
        trace_of_square = 1.5 * max(off_diagonal, 0) + unseen**2
        return cls(share, mass, max(1.5 * top, unseen), trace_of_square, weights @ offsets**2)

    def traces(self, z: float) -> tuple[float, float, float]:
        """Bound the trace of Σ, its largest eigenvalue and the trace of Σ², at z deviations."""
        # The trace is at most 1 − ‖mean term‖²/τ². A term strays at most 2τ from the mean, so rare
        # strays that went unseen move either by little.
        slack = z * math.sqrt(self.share / self.mass) + 2 * z * z / self.mass
        trace = 1 - max(math.sqrt(1 - self.share) - slack, 0) ** 2
        trace_of_square = min(trace**2, self.trace_of_square)
        return trace, min(self.top, math.sqrt(trace_of_square)), trace_of_square

    def bounds(self, variance: float, threshold: float, risk: float) -> tuple[float, float]:
        """Bound the error's norm, and its part along any one direction."""
        trace, top, trace_of_square = self.traces(math.sqrt(special.chdtri(1, min(risk, 0.05))))
        # The heaviest tail that these traces allow: all of Σ² in eigenvalues of the largest size.
        freedom = trace_of_square / top**2
        excess = max(special.chdtri(freedom, risk) - freedom, 0) * top
        skew = threshold * math.log(1 / risk) / 2
        norm = math.sqrt(variance * (trace + excess)) + skew
        return norm, min(norm, math.sqrt(variance * top * special.chdtri(1, risk)) + skew)


class Search:
    """Looks for a sample that meets the tolerance at less cost than the exact product."""

    def __init__(self, terms: Terms, dtype: DType, rtol: float, confidence: float) -> None:
        self.terms, self.rtol = terms, rtol
        # Half the risk is held back for the estimates, and for looking more than once.
        self.risk = (1 - confidence) / 2
        self.dtype = single(dtype) if rtol >= 1e-3 and not terms.is_sparse else double(dtype)
        self._result_rounding = (EPS32 if is_single(dtype) else EPS) / 4
        self.timing, self._aligned = Timing(terms, self.dtype, rtol), False

    def _draw(self, s: int, dtype: DType) -> Sample:
        indices, probabilities = self.sampler.draw(s)
        if self.deflation:
            return self.deflation.sample(indices, probabilities, dtype)
        return Sample.take(self.terms, self.sizes, indices, probabilities, 1 - probabilities, dtype)

    def _bounds(self, s: int, spread: Spread) -> tuple[float, float]:
        return spread.bounds(self.sampler.variance_bound(s), self.sampler.threshold(s), self.risk)

    def _size_for(self, squared_norm: float, spread: Spread, drawn: int) -> int:
        before = drawn * self.sampler.variance_bound(drawn)

        def enough(s: int) -> bool:
            # A larger sample knows its mean term better, but caps the terms that may make it up.
            uncapped = min(1.0, s * self.sampler.variance_bound(s) / before) if before else 0.0
            mass = spread.mass * max(1.0, spread.share * s / drawn)
            expected = replace(spread, share=1 - (1 - spread.share) * uncapped, mass=mass)
            norm, along = self._bounds(s, expected)
            return 1.015 * (norm + self.rtol * along) <= self.rtol * math.sqrt(max(squared_norm, 0))

        # From below, since the sampler has more to sort for a large size.
        low, high = _LEAST_SAMPLES, min(16 * _LEAST_SAMPLES, self.sampler.available)
        while high < self.sampler.available and not enough(high):
            low, high = high + 1, min(2 * high, self.sampler.available)
        return bisect.bisect_left(range(high), True, low, key=enough)

    def _next_size(self, s: int, squared_norm: float, spread: Spread) -> tuple[int, bool]:
        """Return the size to try after s, and whether it is expected to suffice."""
        variance = self.sampler.variance_bound(s)
        _, top, trace_of_square = spread.traces(_PILOT_MARGIN)
        if spread.overlap_variance is not None:
            top = min(top, spread.overlap_variance / max(1 - spread.share, 1e-9))
        linear = 4 * top * variance * max(squared_norm, 0)
        doubt = _PILOT_MARGIN * math.sqrt(linear + 2 * trace_of_square * variance**2)
        if squared_norm > 3 * doubt:
            return self._size_for(squared_norm - doubt, spread, s), True
        hopeful = self._size_for(max(squared_norm, 0) + doubt, spread, s)
        if self.timing.sample(hopeful) > 0.5 * self.timing.exact:
            return self.sampler.available, False
        return 8 * s, False

    def _spread(
        self, s: int, sample: Sample, variance: float, rows: Array, products: Array
    ) -> Spread:
        threshold = math.ldexp(self.sampler.threshold(s), self.sizes.exponent - sample.exponent)
        return Spread.of(sample, threshold, variance, rows, products)

    def _draw_and_choose_type(self, s: int) -> Sample:
        sample = self._draw(s, double(self.dtype))
        # The products of so small a column would underflow in single precision.
        if sample.smallest_peak() <= 1e-12:
            self.dtype = sample.dtype
        return sample

    def _pilot(self) -> tuple[int, bool]:
        # A larger pilot allows a smaller margin, which matters only if the sum is dear.
        extra = {s: self.timing.pilot(s) - self.timing.pilot(0) for s in (1024, 512)}
        affordable = (s for s in extra if extra[s] < 0.003 * self.timing.exact)
        s = next(affordable, 256)
        if 2 * s > self.sampler.available:
            return self.sampler.available, False
        pilot = self._draw_and_choose_type(s)
        pilot.blocks = [block.scaled(single(block.dtype)) for block in pilot.blocks]
        products = pilot.inner_products(slice(None))
        variance, rows = pilot.paired_variance(products), np.arange(len(products))
        squared_norm = (products.sum() - variance) * 4.0 ** (pilot.exponent - self.sizes.exponent)
        self._aligned = variance < (1 - SMALL_SHARE) * pilot.uncentred_variance
        free = rows[pilot.chance > 0]
        products = products if len(free) == len(rows) else products[np.ix_(free, free)]
        return self._next_size(s, squared_norm, self._spread(s, pilot, variance, free, products))

    def _start(self, plan: Plan, rng: np.random.Generator) -> tuple[int, bool]:
        """Scan the terms, and return the first size as `_next_size` does."""
        self.deflation = None
        if plan.basis is None:
            self.sizes = self.terms.scan(rough=True)
        else:
            self.sizes, self.deflation = Deflation.scan(self.terms, plan.side, plan.basis)
        self.sampler = CappedSampler((self.deflation or self).sizes.relative, rng)
        least = LEAST_DEFLATED if self.deflation else 0
        if plan.needed < least < self.sampler.available:
            # So small a sample costs no more than a pilot, and serves as one if it falls short.
            self._draw_and_choose_type(_LEAST_SAMPLES)
            return least, True
        s, promising = self._pilot()
        return max(s, least), promising

    def run(self, plan: Plan, rng: np.random.Generator) -> tuple[Sample, Array, float] | None:
        """Return a sample, its sum and its variance; or None where sampling cannot pay."""
        s, promising = self._start(plan, rng)
        spent, whole = 0.0, float(self.sizes.relative.sum())
        while s < self.sampler.available:
            spent += self.timing.sample(s, aligned=self._aligned)
            if spent > (0.8 if promising else 0.06) * self.timing.exact:
                break
            sample = self._draw(s, self.dtype)
            value, rows = sample.total(), sample.subsample()
            products = sample.inner_products(rows)
            variance = sample.variance(value, (rows, products))
            spread = self._spread(s, sample, variance, rows, products)
            unit = 4.0 ** (sample.exponent - self.sizes.exponent)
            norm, along = self._bounds(s, spread)
            squared_value = frobenius(value) ** 2 * unit
            # Large terms that cancel leave rounding that the sampling error knows nothing of.
            rounding = 8 * (EPS32 if is_single(self.dtype) else EPS) * whole
            if rounding > 0.05 * self.rtol * math.sqrt(squared_value):
                if not is_single(self.dtype):
                    break
                self.dtype = double(self.dtype)
                continue
            if norm + rounding <= self.rtol * (math.sqrt(max(squared_value - norm**2, 0)) - along):
                # Where little is left to chance, the error is mostly rounding.
                rounded = (rounding / 8) ** 2 + self._result_rounding**2 * squared_value
                return sample, value, variance + rounded / unit
            proposed, promising = self._next_size(s, squared_value - variance * unit, spread)
            s = max(proposed, s + s // 4)
        return None
