"""Whether a product is worth sampling or deflating, and how, from a few terms drawn blind.

A wrong choice costs time, never accuracy: the scan that follows measures every term.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sketchla._types import Array, double, single
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.kernels.dense.tiles import THIN_COLUMNS
from sketchla.linalg.small import orthonormal
from sketchla.products.deflation import LEAST_REST
from sketchla.products.sample import SMALL_SHARE, Sample
from sketchla.products.terms import Terms, frobenius
from sketchla.products.timing import LEAST_PROBE, Timing

# The first is too small to give directions, but shows cheaply where none are needed.
_PROBES = LEAST_PROBE, 256, 1024
# The error bound asks for about this many times the terms that meet `rtol` on average.
_MARGIN = 1.4


@dataclass(slots=True)
class Plan:
    """Orthonormal directions in the rows of one source, and the time of a product with them."""

    seconds: float
    side: int = 0
    basis: Array | None = None
    #: How many terms should have to be drawn after that.
    needed: int = 0
    #: Whether a probe has shown that sampling should pay.
    hopeful: bool = True

    def __lt__(self, other: "Plan") -> bool:
        return self.seconds < other.seconds


class _Probe:
    """A uniform sample. Three quarters of it propose directions, and the others judge them."""

    def __init__(self, terms: Terms, t: int, rtol: float, rng: np.random.Generator) -> None:
        self.terms, self.judges = terms, np.arange(t) % 4 == 0
        indices = np.sort(rng.choice(terms.count, t, replace=False))
        self.sample = Sample.take(terms, None, indices, np.ones(t), np.ones(t), single(terms.dtype))
        self.grams = self.sample.grams(slice(None))
        pairs = self.sample.products_from(self.grams)
        np.fill_diagonal(pairs, 0)
        # A low estimate of the mean term's squared norm, so that noise cannot pass for a signal.
        mean = max(pairs.sum() - 3 * frobenius(pairs), 0) / t**2
        mean += np.square(self.sample.sizes).mean() / terms.count
        self.aligned = mean > SMALL_SHARE * self.sample.sizes.mean() ** 2
        self.allowed = rtol**2 * mean / _MARGIN

    def needed(self, shares: Array | float = 1.0) -> int:
        """Guess the size of the sample if this share of each judge is left to chance."""
        sizes = self.sample.sizes
        share = (shares * sizes[self.judges]).sum() / (sizes[self.judges].sum() or 1) or 1
        spread = self.allowed + share**2 * np.square(sizes).mean() / self.terms.count
        return math.ceil((share * sizes.mean()) ** 2 / spread) if spread else self.terms.count

    def directions(self, side: int, most: int) -> Array:
        """Return the leading directions of one source's rows, each a combination of those rows."""
        gram = self.grams[side][np.ix_(~self.judges, ~self.judges)].conj()
        span = orthonormal(gram[:, : most + 8])
        for _ in range(2):
            span = orthonormal(gram @ span)
        squares, vectors = linalg.eigh(span.conj().T @ gram @ span)
        kept = np.flatnonzero(squares > 10 * LEAST_REST**2 * squares[-1])[::-1][:most]
        weights = np.zeros((len(self.judges), len(kept)), gram.dtype)
        weights[~self.judges] = span @ (vectors[:, kept] / np.sqrt(squares[kept]))
        basis = blas.product(self.sample.blocks[side].data.T, weights.conj()).conj()
        basis = basis.astype(double(basis.dtype))
        # A QR would put rounding of the largest column's size into the small ones.
        upper = linalg.cholesky(basis.conj().T @ basis)
        return blas.product(basis, blas.inverse_upper(upper))

    def plans(self, side: int, most: int, timing: Timing) -> list[Plan]:
        """Time the product with more and more of those directions."""
        basis, rows = self.directions(side, most), self.sample.blocks[side].data[self.judges]
        along = np.cumsum(np.abs(blas.product(rows, basis)) ** 2, axis=1)
        along /= np.maximum(squared_norms(rows.T), 1e-300)[:, None]
        plans = []
        for first in range(0, basis.shape[1], THIN_COLUMNS):
            k = min(first + THIN_COLUMNS, basis.shape[1])
            rest = np.maximum(1 - along[:, k - 1], 0) + LEAST_REST**2
            needed = self.needed(1.2 * rest if self.terms.is_gram else np.sqrt(rest))
            plans.append(Plan(timing.deflated(k, needed), side, basis[:, :k], needed))
        return plans


def _repays(t: int, terms: Terms, timing: Timing, seconds: float, least: float) -> bool:
    """Tell whether a probe is cheap beside what it might save of these seconds."""
    if 4 * t > terms.count:
        return False
    if t == _PROBES[0] and not timing.worth_a_scan:
        return timing.worth_a_probe
    return timing.probe(max(t, _PROBES[1])) < min(0.15 * (seconds - least), 0.03 * timing.exact)


def plan_product(terms: Terms, timing: Timing, rtol: float, rng: np.random.Generator) -> Plan:
    """Return the quickest plan, which has no basis if deflating would not pay."""
    best = Plan(0.6 * timing.exact, hopeful=False)
    if not terms.is_at_hand:
        return best
    # A real source has no room for the complex known terms that the other's directions give.
    kinds = [rows.dtype.kind for rows in terms.sources]
    sides = [side for side, kind in enumerate(kinds) if kind == max(kinds)]
    least = timing.deflated(THIN_COLUMNS, 0)
    for t in _PROBES:
        if not _repays(t, terms, timing, best.seconds, least):
            break
        try:
            probe = _Probe(terms, t, rtol, rng)
        except ValueError:  # the terms drawn may be too small to hold; the scan judges the input
            break
        plans = [best, Plan(timing.scan + timing.sample(probe.needed(), aligned=probe.aligned))]
        most = THIN_COLUMNS * int(min(t / 5 / THIN_COLUMNS, min(plans).seconds / least))
        for side in sides if most else ():
            plans += probe.plans(side, most, timing)
        best = min(plans)
    return best
