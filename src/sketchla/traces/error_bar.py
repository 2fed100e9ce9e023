"""The mean of some quadratic forms, and a confidence interval that allows for their skew."""

import numpy as np

from sketchla._types import Array

#: A control that varies by less than this share of its size holds only rounding.
_CONSTANT = 1e-8
#: Controls that agree to this share count as one.
_COLLINEAR = 1e-4


def _quantile(confidence: float, freedom: int) -> float:
    """Return how many standard errors the interval spans on each side.

    Sampling stops when the interval is short, which favours those that are too short by chance, so
    half of the allowed misses are set aside. No form is more skewed than one squared normal, and
    the correction is the Edgeworth expansion for that case (Hall, "The Bootstrap and Edgeworth
    Expansion", section 2.6): a skewness of √8 and an excess kurtosis of 12.
    """
    from scipy.special import ndtri

    z = -float(ndtri((1 - confidence) / 4))
    correction = 8 * (z**4 + 2 * z**2 - 3) / 18 - (z**2 - 3) + (z**2 + 1) / 4
    return z * (1 + correction / freedom)


def mean_and_error(
    values: Array, controls: Array, expected: Array, sizes: Array, confidence: float
) -> tuple[complex, float]:
    """Estimate the mean of the values, and the half-width of its confidence interval.

    Each column of `controls` has a known mean, `expected`, which is good to the rounding of its
    entry in `sizes`. What a regression on them explains no longer counts as noise.
    """
    count, mean = len(values), values.mean()
    unit = float(np.abs(values - mean).max()) or 1.0
    centred, spreads = (values - mean) / unit, controls.std(axis=0)
    varies = spreads > _CONSTANT * sizes
    scores = (controls[:, varies] - expected[varies]) / spreads[varies]
    excess = scores.mean(axis=0)
    inverse = np.linalg.pinv(scores - excess, _COLLINEAR)
    weights = 1 / count - excess @ inverse
    residuals = centred - (scores - excess) @ (inverse @ centred)
    leverages = 1 / count + np.einsum("ij,ji->i", scores - excess, inverse)
    # The jackknife, which does not assume that the residuals are alike.
    spread = np.linalg.norm(weights * residuals / np.maximum(1 - leverages, 1 / count))
    quantile = _quantile(confidence, count - int(varies.sum()))
    return mean + unit * (weights @ centred), quantile * unit * float(spread)
