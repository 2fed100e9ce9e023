"""Whether a product is worth sampling or deflating, and how, from a few terms drawn blind.

A wrong choice costs time, never accuracy: the scan that follows measures every term.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from sketchla._plans import Unsuitable
from sketchla._types import Array, double, single
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import orthonormal
from sketchla.products.deflation import LEAST_REST
from sketchla.products.plan import DIRECTION_GROUP, TERMS_PER_DIRECTION, WORTHWHILE, Plan
from sketchla.products.sample import ALIGNED_COSINE, Sample, gathered, inner_products
from sketchla.products.terms import Sizes, Terms, frobenius

# The error bound asks for about this many times the terms that meet `rtol` on average.
_BOUND_MARGIN = 1.4
# A Gram matrix's bounds on its rests are about this much larger than the rests.
_GRAM_MARGIN = 1.2
# A further probe may cost this share of what it could save.
_STAKE = 0.15
# Subspace iteration: extra vectors, and steps (Halko, Martinsson and Tropp, arXiv:0909.4061).
_OVERSAMPLING, _STEPS = 8, 2


@dataclass(frozen=True, slots=True, order=True)
class Route:
    """The time of a sampled product, and how many terms it should need."""

    seconds: float
    needed: int = field(compare=False)
    #: Orthonormal directions by which to deflate the rows of the source at `side`, if any.
    basis: Array | None = field(default=None, compare=False)
    side: int = field(default=0, compare=False)


class _Probe:
    """A uniform sample. Three quarters of it propose directions, and the others judge them."""

    def __init__(self, drawn: Terms, sizes: Sizes, count: int, rtol: float) -> None:
        t, self.count = drawn.count, count
        self.judges, ones = np.arange(t) % 4 == 0, np.ones(t)
        self.sample = Sample.take(drawn, sizes, np.arange(t), ones, ones, single(drawn.dtype))
        self.rows = [block.dense(block.dtype) for block in self.sample.blocks]
        self.grams = self.sample.grams(slice(None))
        pairs = inner_products(self.grams)
        np.fill_diagonal(pairs, 0)
        # A low estimate of the mean term's squared norm, so that noise cannot pass for a signal.
        mean = max(pairs.sum() - 3 * frobenius(pairs), 0) / t**2
        mean += np.square(self.sample.sizes).mean() / count
        self.aligned = mean > ALIGNED_COSINE * self.sample.sizes.mean() ** 2
        self.allowed = rtol**2 * mean / _BOUND_MARGIN

    def needed(self, shares: Array | float = 1.0) -> int:
        """Guess the size of the sample if this share of each judge is left to chance."""
        sizes = self.sample.sizes
        share = (shares * sizes[self.judges]).sum() / (sizes[self.judges].sum() or 1) or 1
        spread = self.allowed + share**2 * np.square(sizes).mean() / self.count
        return math.ceil((share * sizes.mean()) ** 2 / spread) if spread else self.count

    def directions(self, side: int, most: int) -> Array:
        """Return the leading directions of one source's rows, each a combination of those rows."""
        gram = self.grams[side][np.ix_(~self.judges, ~self.judges)].conj()
        span = orthonormal(gram[:, : most + _OVERSAMPLING])
        for _ in range(_STEPS):
            span = orthonormal(gram @ span)
        squares, vectors = linalg.eigh(span.conj().T @ gram @ span)
        kept = np.flatnonzero(squares > 10 * LEAST_REST**2 * squares[-1])[::-1][:most]
        weights = np.zeros((len(self.judges), len(kept)), gram.dtype)
        weights[~self.judges] = span @ (vectors[:, kept] / np.sqrt(squares[kept]))
        basis = blas.product(self.rows[side].T, weights.conj()).conj()
        basis = basis.astype(double(basis.dtype))
        # A Householder QR would put rounding of the largest column's size into the small ones.
        upper = linalg.cholesky(basis.conj().T @ basis)
        return blas.product(basis, blas.inverse_upper(upper))

    def deflating_routes(self, side: int, most: int, plan: Plan) -> list[Route]:
        """Time the product with more and more of those directions."""
        basis, rows = self.directions(side, most), self.rows[side][self.judges]
        along = np.cumsum(np.abs(blas.product(rows, basis)) ** 2, axis=1)
        along /= np.maximum(squared_norms(rows.T), 1e-300)[:, None]
        routes, starts = [], range(0, basis.shape[1], DIRECTION_GROUP)
        for start, scan in zip(starts, plan.timing.deflating_scans, strict=False):
            k = min(start + DIRECTION_GROUP, basis.shape[1])
            rest = np.maximum(1 - along[:, k - 1], 0) + LEAST_REST**2
            needed = self.needed(np.sqrt(rest) if self.rows[1:] else _GRAM_MARGIN * rest)
            # Few judges tend to miss the worst rows, so allow for a quarter more.
            seconds = scan + plan.timing.sample(max(needed + needed // 4, plan.least_deflated))
            routes.append(Route(seconds, needed, basis[:, :k], side))
        return routes


def best_route(terms: Terms, plan: Plan, rtol: float, rng: np.random.Generator) -> Route:
    """Return the quickest route that the plan's probes find, if it is worthwhile."""
    timing = plan.timing
    best = too_slow = Route(WORTHWHILE * timing.exact, terms.count)
    # A real source has no room for the complex known terms that the other's directions give.
    kinds = [rows.dtype.kind for rows in terms.sources]
    sides = [side for side, kind in enumerate(kinds) if kind != "c" or "f" not in kinds]
    least = timing.deflating_scans[0] + timing.sample(plan.least_deflated)
    for t in plan.probes:
        if t > plan.probes[0] and timing.probe(t) >= _STAKE * (best.seconds - least):
            break
        drawn = gathered(terms, np.sort(rng.choice(terms.count, t, replace=False)))
        try:
            probe = _Probe(drawn, drawn.scan(), terms.count, rtol)
        except ValueError:  # the terms drawn may be too small to hold; the scan judges the input
            break
        needed = probe.needed()
        best = min(best, Route(timing.scan + timing.sample(needed, aligned=probe.aligned), needed))
        groups = int(min(t / TERMS_PER_DIRECTION / DIRECTION_GROUP, best.seconds / least))
        for side in sides if groups else ():
            best = min([best, *probe.deflating_routes(side, groups * DIRECTION_GROUP, plan)])
    if best is too_slow:
        raise Unsuitable("a probe shows no gain from sampling")
    return best
