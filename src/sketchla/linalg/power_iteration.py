"""Power iteration, for the norm of a matrix that is known by its products."""

from collections.abc import Callable

import numpy as np

from sketchla._types import Array
from sketchla.kernels.block import squared_norms

# From a random start, four steps are nearly always within a factor of two.
_STEPS = 4


def estimate_norm(
    times: Callable[[Array], Array], adjoint_times: Callable[[Array], Array], start: Array
) -> float:
    """Estimate the spectral norm from below, from one random column."""
    norm = 0.0
    for _ in range(_STEPS):
        image = times(start)
        start = adjoint_times(image / float(np.sqrt(squared_norms(image)[0])))
        norm = float(np.sqrt(squared_norms(start)[0]))
        start = start / norm
    return norm
