"""A named kernel as two steps: a sum over the features of two points, then a function of that sum.

The sums run over differences, never over ‖x‖² + ‖y‖² − 2x·y, which cancels for close points.
"""

import math
from typing import NamedTuple

import numpy as np

from sketchla._types import Array

#: What each feature adds to the sum: xy, (x − y)², |x − y| or (x − y)²/(x + y).
DOT, SQUARED, ABSOLUTE, CHI2 = range(4)
#: The function of t = gain·sum + offset: tᵖ, exp(−t), Matérn's of order p at √t, or tanh t.
POWER, DECAY, MATERN, TANH = range(4)

#: At these orders Matérn's function is (1 + ar + br²)·exp(−r), with these a and b.
MATERN_POLYNOMIALS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}
#: exp(−t) is taken as zero from here on, since subnormal numbers are slow on many processors.
UNDERFLOW = 708.0
#: Higher powers are not worth computing by repeated products.
_MOST_PRODUCTS = 16


class Formula(NamedTuple):
    """Everything that defines a named kernel."""

    term: int
    profile: int
    gain: float = 1.0
    offset: float = 0.0
    order: float = 1.0
    #: A power of two that multiplies the points first, so that their sums stay in range.
    unit: float = 1.0

    @property
    def is_semidefinite(self) -> bool:
        """True if all points give a positive semidefinite matrix."""
        if self.profile == POWER:
            return self.term == DOT and self.offset >= 0 and self.order.is_integer()
        return self.profile != TANH

    @property
    def is_bounded(self) -> bool:
        """True if no finite points can give NaN or infinity."""
        return self.profile in (DECAY, MATERN)

    @property
    def is_elementary(self) -> bool:
        """True if the compiled loop knows the profile."""
        if self.profile == POWER:
            return self.order.is_integer() and 1 <= self.order <= _MOST_PRODUCTS
        return self.profile == DECAY or (
            self.profile == MATERN and self.order in MATERN_POLYNOMIALS
        )

    def finish(self, sums: Array) -> Array:
        """Turn sums into entries. It may overwrite them."""
        sums *= self.gain
        sums += self.offset
        if self.profile == MATERN:
            return _matern(np.sqrt(sums, out=sums), self.order)
        if self.profile == POWER:
            sums **= self.order
        elif self.profile == DECAY:
            np.exp(np.negative(sums, out=sums), out=sums)
        else:
            np.tanh(sums, out=sums)
        return sums


def _matern(r: Array, nu: float) -> Array:
    """Return 2¹⁻ᵛ/Γ(ν)·rᵛ·Kᵥ(r)."""
    r = np.minimum(r, 2 * UNDERFLOW, out=r)
    if nu in MATERN_POLYNOMIALS:
        linear, quadratic = MATERN_POLYNOMIALS[nu]
        closed: Array = (1 + r * (linear + r * quadratic)) * np.exp(-r)
        return closed
    from scipy.special import kv

    def directly(order: float) -> Array:
        values = 2 ** (1 - order) / math.gamma(order) * r**order * kv(order, r)
        # The Bessel function overflows only where the result rounds to 1.
        return np.where(np.isfinite(values) & (values > 0) | (r > 1), values, 1.0)

    if nu <= 2:
        return directly(nu)
    # At high orders the factors overflow. Bessel's recurrence, in this scaling, only adds.
    order = nu - math.ceil(nu) + 2
    before, current = directly(order - 1), directly(order)
    for reached in order + np.arange(math.ceil(nu) - 2):
        before, current = current, current + before * r * r / (4 * reached * (reached - 1))
    return current


def terms(term: int, x: Array, y: Array) -> Array:
    """Return what pairs of coordinates add to a distance."""
    difference: Array = np.abs(x - y)
    if term == CHI2:
        difference *= difference / np.where(difference > 0, x + y, 1)
    elif term == SQUARED:
        difference *= difference
    return difference


def dense_sums(term: int, x: Array, y: Array) -> Array:
    """Return the sum for each pair of a row of x and a row of y."""
    if term == DOT:
        return x @ y.T
    if term == CHI2:
        sums = np.zeros((len(x), len(y)))
        for left, right in zip(x.T, y.T, strict=True):
            sums += terms(CHI2, left[:, None], right)
        return sums
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(x, y, "sqeuclidean" if term == SQUARED else "cityblock"))
