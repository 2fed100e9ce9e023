"""Tests and intervals of coefficients, from their standard errors."""

import numpy as np

from sketchla._types import Array

#: The confidence of the intervals in summaries and plots.
CONFIDENCE = 0.95


def tests(x: Array, errors: Array, freedom: float, confidence: float) -> dict[str, Array]:
    """Return each coefficient's ratio to its error, its two-sided p value, and its interval."""
    from scipy.special import stdtr, stdtrit

    with np.errstate(all="ignore"):
        ratio, margin = x / errors, -stdtrit(freedom, (1 - confidence) / 2) * errors
    return {
        "z" if freedom == np.inf else "t": ratio,
        "p": 2 * stdtr(freedom, -np.abs(ratio)),
        "lower": x - margin,
        "upper": x + margin,
    }
