"""An interval that holds the whole spectrum, however small a part of it lies near the ends.

One tiny eigenvalue among a million can dominate the trace of an inverse, and one negative
eigenvalue leaves the logarithm undefined. A quadrature can look converged long before it meets
either. So Lanczos runs until a Gaussian vector provably has next to nothing beyond the interval.
"""

from typing import NamedTuple

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, double
from sketchla.linalg.orthogonalize import gaussian_block
from sketchla.traces.problem import SINGULAR, Problem, Transformed
from sketchla.traces.recurrence import Recurrence

#: The probability that an eigenvalue lies outside the interval, at each end.
_MISS = 1e-5
#: The interval reaches this share of its length beyond the Ritz values.
_MARGIN = 0.02
#: Where the function has a pole at zero, it reaches down to no less than this share of the least.
_TOWARDS_ZERO = 1 / 8


class Interval(NamedTuple):
    """Bounds on the spectrum, in the units of the transformed matrix."""

    low: float
    high: float


def enclose_spectrum(
    problem: Problem, transformed: Transformed, width: int, rng: np.random.Generator
) -> Interval:
    """Bound the ends that the function's rules use, and refuse eigenvalues outside its domain."""
    from scipy.special import gammaincinv

    matrix, function = transformed.matrix, problem.function
    assert function is not None
    probes = gaussian_block(rng, matrix.shape[0], width, double(matrix.dtype))
    run = Recurrence(matrix, transformed.shift, probes)
    # The squared components of the probes along one eigenvector add up to a χ² variable.
    unlikely = 2 * gammaincinv(width / 2, _MISS)
    while True:
        matrices = run.advance()
        least, greatest = matrices.eigenvalue(0), matrices.eigenvalue(-1)
        size = max(abs(least), abs(greatest), transformed.shift)
        if function.domain == "positive" and not function.name and least <= SINGULAR * size:
            raise Unsuitable("it is not positive definite, and the function has a pole at zero")
        problem.require_domain(least, size)
        margin = _MARGIN * (greatest - least) + EPS**0.5 * (size or 1)
        low, high = least - margin, greatest + margin
        if function.domain == "positive":
            low = max(low, _TOWARDS_ZERO * least)
        nodes = [getattr(Interval(low, high), end) for end in function.ends]
        if all(run.squares @ matrices.weight_beyond(node) < unlikely for node in nodes):
            if function.domain == "not negative":
                low = max(low, -2 * problem.negative_rounding * (size or 1))
            return Interval(low, high)
