"""Sampling until a relative error is met with a given confidence.

A pilot proposes a size. A sample is accepted only if its own error bound is within `rtol` of its
own lower bound on ‖AB‖, so the margins below affect the time alone, unless they say otherwise.
"""

import bisect
import math
from dataclasses import replace

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import Array, DType, double, is_single, single
from sketchla.products.bound import Covariance
from sketchla.products.deflation import Deflation
from sketchla.products.estimate import Estimate
from sketchla.products.operands import Operands
from sketchla.products.plan import PILOT_TERMS, Plan
from sketchla.products.precision import cancellation_rounding, diagonal_lift, epsilon
from sketchla.products.result import Product
from sketchla.products.sample import ALIGNED_COSINE, Sample, inner_products
from sketchla.products.terms import Sizes, frobenius
from sketchla.products.undrawn import MISSED_HITS, Draw
from sketchla.sketches.sampling import CappedSampler

# Part of the guarantee: with fewer terms the error is too far from Gaussian.
_LEAST_TERMS = 64
# Standard deviations by which an estimate of ‖AB‖² is lowered, so that few samples are rejected.
_NORM_MARGIN = 2.0
# A size is chosen to meet the bound with this to spare, since the next sample's bound varies.
_SIZE_MARGIN = 1.015
# A size grows by this factor while ‖AB‖ is lost in noise, and by at least that after a rejection.
_BLIND_GROWTH, _LEAST_GROWTH = 8, 1.25
# Shares of the exact product's time to spend on samples that should pass, and on those that only
# measure ‖AB‖. A sample that could at best take the last share is not measured for.
_BUDGET, _BLIND_BUDGET, _BEST_CASE = 0.8, 0.06, 0.5
# Shares of the tolerance that rounding, and a Gram matrix's lift, may take in single precision.
_ROUNDING_SHARE, _LIFT_SHARE = 0.05, 0.3
# Below this share of the scan's time, single precision saves too little to be worth its lift.
_NEGLIGIBLE_SUM = 0.05


class Search:
    """Looks for a sample that meets the tolerance at less cost than the exact product.

    Norms are in the unit of the scanned sizes, except where they are said to be a sample's.
    """

    def __init__(
        self,
        operands: Operands,
        sizes: Sizes,
        deflation: Deflation | None,
        plan: Plan,
        rtol: float,
        confidence: float,
        rng: np.random.Generator,
    ) -> None:
        self.terms, self.output, self.sizes = operands.terms, operands.output, sizes
        self.deflation, self.plan, self.rtol, self.dtype = deflation, plan, rtol, plan.dtype
        # Part of the guarantee: half the risk is held back for the estimates in the bound, and for
        # looking more than once.
        self.risk = (1 - confidence) / 2
        self.sampler = CappedSampler((deflation.sizes if deflation else sizes).relative, rng)
        self._aligned = False
        #: The norm of a Gram matrix's diagonal, as the last sample gave it.
        self._diagonal = 0.0

    def _draw(self, s: int, dtype: DType) -> tuple[Sample, Array, Array]:
        indices, expected = self.sampler.draw(s)
        if self.deflation:
            sample = self.deflation.sample(indices, expected, dtype)
        else:
            sample = Sample.take(self.terms, self.sizes, indices, expected, 1 - expected, dtype)
        return sample, indices, expected

    def _unit(self, sample: Sample) -> float:
        return 2.0 ** (sample.exponent - self.sizes.exponent)

    def _lift(self, s: int) -> float:
        """Return the norm of what is added to a Gram matrix to keep it semidefinite."""
        return self._diagonal * diagonal_lift(self.terms.shape[0], s, self.dtype, self.output.dtype)

    def _bounds(self, s: int, covariance: Covariance) -> tuple[float, float]:
        """Bound the error's norm and its part along any one direction, the lift included."""
        sampler, lift = self.sampler, self._lift(s)
        norm, along = covariance.bounds(sampler.variance_bound(s), sampler.threshold(s), self.risk)
        return math.sqrt(norm**2 + 2 * lift * along + lift**2), along + lift

    def _size_for(self, squared_norm: float, covariance: Covariance, drawn: int) -> int:
        """Return the least size that should pass if this is ‖AB‖², given a sample of `drawn`."""
        sampler, allowed = self.sampler, self.rtol * math.sqrt(squared_norm)
        before = drawn * sampler.variance_bound(drawn)
        if self._lift(drawn) > _LIFT_SHARE * allowed:
            self.dtype = double(self.dtype)

        def enough(s: int) -> bool:
            # A larger sample knows its mean term better, but caps the terms that may make it up.
            uncapped = min(1.0, s * sampler.variance_bound(s) / before) if before else 0.0
            draws = covariance.draws * max(1.0, covariance.trace * s / drawn)
            later = replace(covariance, trace=1 - (1 - covariance.trace) * uncapped, draws=draws)
            norm, along = self._bounds(s, later)
            return _SIZE_MARGIN * (norm + self.rtol * along) <= allowed

        # From below, since the sampler has more to sort for a large size.
        low, high = _LEAST_TERMS, min(4 * PILOT_TERMS, sampler.available)
        while high < sampler.available and not enough(high):
            low, high = high + 1, min(2 * high, sampler.available)
        return bisect.bisect_left(range(high), True, low, key=enough)

    def _next_size(self, s: int, squared_norm: float, covariance: Covariance) -> tuple[int, bool]:
        """Return the size to try after s, and whether it is expected to pass."""
        variance, squared_norm = self.sampler.variance_bound(s), max(squared_norm, 0)
        _, top, trace_of_square = covariance.upper_traces(_NORM_MARGIN)
        if covariance.overlap_variance is not None:
            top = min(top, covariance.overlap_variance / max(1 - covariance.trace, 1e-9))
        # The variance of ‖AB + error‖² for a Gaussian error.
        noise = 4 * top * variance * squared_norm + 2 * trace_of_square * variance**2
        doubt = _NORM_MARGIN * math.sqrt(noise)
        # That costs at most half as many terms again as knowing the norm would.
        if squared_norm > 3 * doubt:
            return self._size_for(squared_norm - doubt, covariance, s), True
        timing, best_case = self.plan.timing, self._size_for(squared_norm + doubt, covariance, s)
        if timing.sample(best_case) > _BEST_CASE * timing.exact:
            raise Unsuitable("the terms cancel too much")
        return _BLIND_GROWTH * s, False

    def _first_draw(self, s: int) -> Sample:
        """Draw in double precision, and keep to it if a column is too small for single."""
        sample = self._draw(s, double(self.dtype))[0]
        if sample.may_underflow(self.dtype):
            self.dtype = sample.dtype
        if self.terms.is_gram:
            self._diagonal = frobenius(sample.blocks[0].column_squares()) * self._unit(sample)
        return sample

    def _pilot(self) -> tuple[int, bool]:
        """Return the first size as `_next_size` does, from the inner products of a few terms."""
        s = PILOT_TERMS
        if 2 * s > self.sampler.available:
            raise Unsuitable("there are too few terms")
        pilot = self._first_draw(s)
        pilot.blocks = [block.scaled(single(block.dtype)) for block in pilot.blocks]
        products, unit = inner_products(pilot.grams(slice(None))), self._unit(pilot)
        mean_squares = np.einsum("i,ij,j->", pilot.chance, products, pilot.chance)
        variance = float(pilot.deville(pilot.orthogonal_variance, mean_squares))
        self._aligned = variance < (1 - ALIGNED_COSINE) * pilot.orthogonal_variance
        squared_norm, free = (products.sum() - variance) * unit**2, np.flatnonzero(pilot.chance)
        products = products if len(free) == len(products) else products[np.ix_(free, free)]
        covariance = Covariance.of(
            pilot, self.sampler.threshold(s) / unit, variance, free, products
        )
        return self._next_size(s, squared_norm, covariance)

    def run(self, guess: int) -> Product:
        """Return a product that meets the tolerance, given a probe's guess at its size."""
        timing, spent, total_size = self.plan.timing, 0.0, float(self.sizes.relative.sum())
        least = self.plan.least_deflated if self.deflation else 0
        budget = timing.rounded if "rounded" in self.plan.methods else _BUDGET * timing.exact
        if guess < least < self.sampler.available:
            # The least sample should pass, and serves as the pilot if it does not.
            self._first_draw(_LEAST_TERMS)
            s, should_pass = least, True
        else:
            s, should_pass = self._pilot()
        while (s := max(s, least)) < self.sampler.available:
            spent += timing.sample(s, aligned=self._aligned)
            if spent > (budget if should_pass else _BLIND_BUDGET * timing.exact):
                break
            if self.terms.is_gram and s * timing.add < _NEGLIGIBLE_SUM * timing.scan:
                self.dtype = np.promote_types(self.dtype, self.output.dtype)
            sample, indices, expected = self._draw(s, self.dtype)
            total, subsample, unit = sample.total(), sample.subsample(), self._unit(sample)
            variance, threshold = sample.variance(total, subsample), self.sampler.threshold(s)
            covariance = Covariance.of(sample, threshold / unit, variance, *subsample)
            size = frobenius(total) * unit
            # Large terms that cancel leave rounding that the sampling error knows nothing of.
            rounding = cancellation_rounding(total_size, self.dtype)
            if rounding > _ROUNDING_SHARE * self.rtol * size:
                if not is_single(self.dtype):
                    break
                self.dtype = double(self.dtype)
                continue
            if self.terms.is_gram:
                self._diagonal = frobenius(total.diagonal()) * unit
            norm, along = self._bounds(s, covariance)
            if norm + rounding <= self.rtol * (math.sqrt(max(size**2 - norm**2, 0)) - along):
                # Where little is left to chance, the error is mostly typical rounding.
                rounded = math.hypot(rounding / 8, epsilon(self.output.dtype) / 4 * size) / unit
                return self._product(sample, total, variance + rounded**2, indices, expected, s)
            proposed, should_pass = self._next_size(s, size**2 - variance * unit**2, covariance)
            s = max(proposed, int(_LEAST_GROWTH * s))
        raise Unsuitable("a sample would cost as much as all the terms")

    def _product(
        self, sample: Sample, total: Array, variance: float, indices: Array, expected: Array, s: int
    ) -> Product:
        deflation, threshold = self.deflation, self.sampler.threshold(s)
        rest = (deflation.rest(), deflation.sizes) if deflation else None
        drawn_sizes = self.sizes.take(indices)
        draw = Draw(self.terms, indices, expected, self.sampler.sizes, threshold, drawn_sizes, rest)
        hit = threshold / self._unit(sample) * (deflation.tightness if deflation else 1)
        missable = min(sample.chance.sum(), MISSED_HITS) * hit
        estimate = Estimate(sample, total, variance, self.output, draw.floors, missable)
        return Product._sampled(estimate, indices, expected, len(sample.sizes) - len(indices))
