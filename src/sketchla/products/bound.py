"""A bound on a sample's error that holds with a given confidence.

Under the capped optimal rule no term that is left to chance has a weighted norm above τ, so the
error is a sum of bounded vectors, and nearly Gaussian whatever the input. Its squared norm is then
Σλᵢχ²₁ over the eigenvalues of its covariance Σ. The tail of that sum follows from the traces of Σ
and Σ² and the largest λ, which the inner products of a few sampled terms estimate.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from sketchla._types import Array
from sketchla.linalg.power_iteration import estimate_norm
from sketchla.linalg.small import fixed_probes
from sketchla.products.sample import Sample
from sketchla.products.terms import frobenius

# With fewer terms, or weights as uneven as those of half as many, the worst Σ is assumed.
_LEAST_TERMS = 32
# The rule of three: what t draws never showed has a probability below 3/t, at 95% confidence.
_UNSEEN_DRAWS = 3
# The largest λ and the trace of Σ² are raised by half, for their sampling noise and since power
# iteration approaches from below.
_SHAPE_MARGIN = 1.5
# The trace is bounded at this risk at most, since a low `confidence` must not make it careless.
_TRACE_RISK = 0.05


@dataclass(frozen=True, slots=True)
class Covariance:
    """The shape of Σ, in units of its trace for orthogonal terms."""

    #: The estimated trace, and Σ(1 − π) over the sample that gave it.
    trace: float
    draws: float
    #: Upper estimates of the largest eigenvalue and of the trace of Σ². 1 is the worst case.
    top: float = 1.0
    trace_of_square: float = 1.0
    #: The variance of a term's inner product with the mean term. It only guides the next size.
    overlap_variance: float | None = None

    @classmethod
    def of(
        cls, sample: Sample, threshold: float, variance: float, rows: Array, products: Array
    ) -> Self:
        """Estimate it from τ, the variance and some terms' inner products, in the sample's unit."""
        draws = max(float(sample.chance.sum()), 1e-9)
        trace = min(1.0, variance / (draws * threshold**2 or 1))
        weights = sample.chance[rows] / max(sample.chance[rows].sum(), 1e-300)
        if len(rows) < _LEAST_TERMS or np.square(weights).sum() > 2 / _LEAST_TERMS:
            return cls(trace, draws)
        # Centred and weighted, the inner products have the eigenvalues of the terms' covariance.
        centred = products / threshold**2
        means = np.einsum("ij,j->i", centred, weights)
        offsets = means - means @ weights
        roots = np.sqrt(weights)
        centred -= means
        centred -= offsets[:, None]
        centred *= roots
        centred *= roots[:, None]
        # Unseen terms lie at most 1 + ‖mean term‖ from the mean, whose square is 1 − trace.
        unseen = _UNSEEN_DRAWS * np.square(weights).sum() * (1 + math.sqrt(1 - trace)) ** 2
        # Without the diagonal, the squares estimate the trace of Σ² without bias.
        off_diagonal = max(frobenius(centred) ** 2 - np.square(centred.diagonal()).sum(), 0)
        top = np.nan_to_num(estimate_norm(centred.dot, centred.dot, fixed_probes(len(rows), 1)))
        return cls(
            trace,
            draws,
            max(_SHAPE_MARGIN * float(top), unseen),
            _SHAPE_MARGIN * off_diagonal + unseen**2,
            weights @ offsets**2,
        )

    def upper_traces(self, z: float) -> tuple[float, float, float]:
        """Bound the trace of Σ, its largest eigenvalue and the trace of Σ², at z deviations."""
        # The trace is at most 1 − ‖mean term‖². Bernstein's inequality bounds how much shorter that
        # mean can be than it looks, given that a term strays at most 2 from it.
        shortfall = z * math.sqrt(self.trace / self.draws) + 2 * z * z / self.draws
        trace = 1 - max(math.sqrt(1 - self.trace) - shortfall, 0) ** 2
        trace_of_square = min(trace**2, self.trace_of_square)
        return trace, min(self.top, math.sqrt(trace_of_square)), trace_of_square

    def bounds(self, variance: float, threshold: float, risk: float) -> tuple[float, float]:
        """Bound the error's norm and its part along any one direction.

        `variance` is that of orthogonal terms.
        """
        z = math.sqrt(special.chdtri(1, min(risk, _TRACE_RISK)))
        trace, top, trace_of_square = self.upper_traces(z)
        # The heaviest tail that these traces allow: all of Σ² in eigenvalues of the largest size.
        freedom = trace_of_square / top**2
        excess = max(special.chdtri(freedom, risk) - freedom, 0) * top
        # A sum of few hits is not Gaussian. This has the form of Bernstein's linear term.
        skew = threshold * math.log(1 / risk) / 2
        norm = math.sqrt(variance * (trace + excess)) + skew
        return norm, min(norm, math.sqrt(variance * top * special.chdtri(1, risk)) + skew)
