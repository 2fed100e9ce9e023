"""Sampling until a relative error is met with a given confidence.

Under the capped optimal rule every term that is left to chance has the same norm τ, so the error
is a sum of bounded vectors and nearly Gaussian whatever the input. A pilot proposes a size. The
sample is then accepted only if its own error bound is within `rtol` of its own lower bound on ‖AB‖.
"""

import bisect
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from sketchla._types import EPS, EPS32, Array, DType, double, is_single, single
from sketchla.products.sample import Sample
from sketchla.products.terms import Sizes, Terms, frobenius
from sketchla.sketches.sampling import CappedDesign
from sketchla.subspace.costs import BANDWIDTH, FLOPS, Costs

_LEAST_SAMPLES = 64
# Standard deviations by which the pilot's ‖AB‖² is lowered, so that few samples are rejected.
_PILOT_MARGIN = 2.0


@dataclass(slots=True)
class Spread:
    """The shape of the error's covariance Σ, in units of the variance of orthogonal terms."""

    #: Upper estimates of the trace of Σ, of its largest eigenvalue and of the trace of Σ².
    trace: float
    top: float
    trace_of_square: float

    @classmethod
    def of(cls, share: float, sample: Sample, rows: Array, products: Array, z: float) -> "Spread":
        """Estimate it from the variance's share and the inner products of some terms."""
        t, mass = len(rows), max(float(sample.chance.sum()), 1e-9)
        # A term strays at most 2τ from the mean, so rare strays that went unseen add this little.
        trace = min(1.0, share + 2 * z * math.sqrt(share / mass) + 4 * z * z / mass)
        weights = sample.chance[rows] / max(sample.chance[rows].sum(), 1e-300)
        if t < 32 or np.square(weights).sum() > 1 / 16:
            return cls(trace, trace, trace**2)
        means = np.einsum("ij,j->i", products, weights)
        centred = products - means - means[:, None] + means @ weights
        centred *= np.sqrt(np.outer(weights, weights)) / sample.sizes[rows].max() ** 2
        unseen = 3 * np.square(weights).sum() * (1 + math.sqrt(max(1 - share, 0))) ** 2
        off_diagonal = frobenius(centred) ** 2 - np.square(centred.diagonal()).sum()
        trace_of_square = min(trace**2, 1.5 * max(off_diagonal, 0) + unseen**2)
        vector, top = np.cos(np.arange(t) ** 2), 0.0
        for _ in range(8):
            vector = np.einsum("ij,j->i", centred, vector / (np.linalg.norm(vector) or 1))
            top = float(np.linalg.norm(vector))
        return cls(trace, min(max(1.5 * top, unseen), math.sqrt(trace_of_square)), trace_of_square)

    def bounds(self, variance: float, threshold: float, risk: float) -> tuple[float, float]:
        """Bound the error's norm, and its part along any one direction."""
        # The heaviest tail that these traces allow: all of Σ² in eigenvalues of the largest size.
        freedom = self.trace_of_square / self.top**2
        excess = max(special.chdtri(freedom, risk) - freedom, 0) * self.top
        skew = threshold * math.log(1 / risk) / 2
        norm = math.sqrt(variance * (self.trace + excess)) + skew
        return norm, min(norm, math.sqrt(variance * self.top * special.chdtri(1, risk)) + skew)


class Timing:
    """Estimated seconds for the exact product and for the steps of sampling."""

    def __init__(self, terms: Terms, dtype: DType) -> None:
        self.terms, width = terms, min(terms.shape)
        self.scan = sum(Costs(rows).read for rows in terms.sources)
        self._sparse = terms.is_sparse
        self._per_term = terms.flops * (1 + 20 / max(width, 20)) / FLOPS
        self.exact = max(self.scan, terms.count * self._rate(terms.dtype))
        self._dtype = dtype
        self._entries = sum(rows.entries for rows in terms.sources) / max(terms.count, 1)
        self._fixed = 4e-4 + terms.count * 1.2e-8
        if any(rows.is_dear for rows in terms.sources):
            self._fixed += self.scan

    def _rate(self, dtype: DType) -> float:
        return self._per_term / (2 if is_single(dtype) and not self._sparse else 1)

    def pilot(self, s: int) -> float:
        """Drawing s terms and comparing them in pairs."""
        return self._fixed + s * s * (self._entries / (2 * FLOPS) + 8e-9)

    def sample(self, s: int) -> float:
        """Drawing s terms and adding them up."""
        return self.pilot(256) + s * (self._rate(self._dtype) + self._entries * 60 / BANDWIDTH)

    @property
    def worth_trying(self) -> bool:
        """Whether finding out that sampling cannot pay would cost little."""
        ordering = self.terms.count * 1.5e-8
        wasted = self.scan + ordering + self.pilot(256)
        return (
            wasted
            < (0.2 if min(self.terms.shape) >= 256 and not self._sparse else 0.5) * self.exact
        )


class Search:
    """Looks for a sample that meets the tolerance at less cost than the exact product."""

    def __init__(self, terms: Terms, dtype: DType, rtol: float, confidence: float) -> None:
        self.terms, self.rtol = terms, rtol
        # Half the risk is held back for the estimates, and for looking more than once.
        self.risk = (1 - confidence) / 2
        self.z = math.sqrt(special.chdtri(1, min(self.risk, 0.05)))
        self.dtype = single(dtype) if rtol >= 1e-3 and not terms.is_sparse else double(dtype)
        self.timing = Timing(terms, self.dtype)

    def _draw(self, s: int, dtype: DType, rng: np.random.Generator) -> Sample:
        indices, probabilities = self.design.draw(s, rng)
        return Sample.take(self.terms, self.sizes, indices, probabilities, 1 - probabilities, dtype)

    def _bounds(self, s: int, spread: Spread) -> tuple[float, float]:
        return spread.bounds(self.design.variance_bound(s), self.design.threshold(s), self.risk)

    def _size_for(self, squared_norm: float, spread: Spread) -> int:
        def enough(s: int) -> bool:
            norm, along = self._bounds(s, spread)
            return 1.02 * (norm + self.rtol * along) <= self.rtol * math.sqrt(max(squared_norm, 0))

        return bisect.bisect_left(range(self.design.available), True, _LEAST_SAMPLES, key=enough)

    def _next_size(self, s: int, squared_norm: float, spread: Spread) -> tuple[int, bool]:
        """Return the size to try after s, and whether it is expected to suffice."""
        variance = self.design.variance_bound(s)
        along = 4 * spread.top * variance * max(squared_norm, 0)
        doubt = _PILOT_MARGIN * math.sqrt(along + 2 * spread.trace_of_square * variance**2)
        if squared_norm > 3 * doubt:
            return self._size_for(squared_norm - doubt, spread), True
        hopeful = self._size_for(max(squared_norm, 0) + doubt, spread)
        if self.timing.sample(hopeful) > 0.5 * self.timing.exact:
            return self.design.available, False
        return 8 * s, False

    def _spread(self, sample: Sample, variance: float, rows: Array, products: Array) -> Spread:
        share = min(1.0, variance / (sample.uncentred_variance or 1))
        return Spread.of(share, sample, rows, products, self.z)

    def _pilot(self, rng: np.random.Generator) -> tuple[int, bool]:
        # A larger pilot allows a smaller margin, which matters only if the sum is dear.
        extra = {s: self.timing.pilot(s) - self.timing.pilot(0) for s in (1024, 512)}
        affordable = (s for s in extra if extra[s] < 0.008 * self.timing.exact)
        s = next(affordable, 256)
        if 2 * s > self.design.available:
            return self.design.available, False
        pilot = self._draw(s, double(self.dtype), rng)
        # The products of so small a column would underflow in single precision.
        if pilot.smallest_peak() <= 1e-12:
            self.dtype = pilot.dtype
        pilot.blocks = [block.scaled(single(block.dtype)) for block in pilot.blocks]
        products = pilot.inner_products(slice(None))
        variance, rows = pilot.paired_variance(products), np.arange(len(products))
        squared_norm = (products.sum() - variance) * 4.0 ** (pilot.exponent - self.sizes.exponent)
        free = rows[pilot.chance > 0]
        products = products if len(free) == len(rows) else products[np.ix_(free, free)]
        return self._next_size(s, squared_norm, self._spread(pilot, variance, free, products))

    def run(self, sizes: Sizes, rng: np.random.Generator) -> tuple[Sample, Array, float] | None:
        """Return a sample, its sum and its variance; or None where sampling cannot pay."""
        self.sizes, self.design = sizes, CappedDesign(sizes.relative)
        s, promising = self._pilot(rng)
        spent = 0.0
        while s < self.design.available:
            spent += self.timing.sample(s)
            if spent > (0.8 if promising else 0.06) * self.timing.exact:
                break
            sample = self._draw(s, self.dtype, rng)
            value, rows = sample.total(), sample.subsample()
            products = sample.inner_products(rows)
            variance = sample.variance(value, (rows, products))
            spread = self._spread(sample, variance, rows, products)
            unit = 4.0 ** (sample.exponent - sizes.exponent)
            norm, along = self._bounds(s, spread)
            squared_value = frobenius(value) ** 2 * unit
            # Large terms that cancel leave rounding that the sampling error knows nothing of.
            rounding = (
                8 * (EPS32 if is_single(self.dtype) else EPS) * sample.sizes.sum() * unit**0.5
            )
            if rounding > 0.05 * self.rtol * math.sqrt(squared_value):
                if not is_single(self.dtype):
                    break
                self.dtype = double(self.dtype)
                continue
            if norm + rounding <= self.rtol * (math.sqrt(max(squared_value - norm**2, 0)) - along):
                return sample, value, variance
            proposed, promising = self._next_size(s, squared_value - variance * unit, spread)
            s = max(proposed, s + s // 4)
        return None
