"""The true error of sampled products, beside its prediction."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sketchla._types import LEAST_SAFE_NORM, MOST_SAFE_NORM, Array
from sketchla.products.matmul import matmul
from sketchla.products.probabilities import matmul_mse, sampling_probabilities
from sketchla.rows import Rows

#: Runs behind each measured error: one alone scatters widely when the product is small.
_RUNS = 5


class ErrorCurves(NamedTuple):
    """Frobenius errors, one for each sample count."""

    predicted: Array
    with_replacement: Array
    default: Array
    #: False if the product is zero, so that the errors are absolute.
    is_relative: bool


def _norm(values: Array) -> float:
    # On a vector SciPy calls BLAS, which does not overflow.
    return float(linalg.norm(values.ravel()))


def measure_errors(a: Rows, b: Rows, counts: Array, generator: np.random.Generator) -> ErrorCurves:
    """Compare `matmul` at each sample count with the exact product."""
    # Passing the probabilities on saves each run its scan.
    p = sampling_probabilities(a, b)
    exact = np.asarray(matmul(a, b, samples=max(len(p), 1)))
    size = _norm(exact)
    if size and not LEAST_SAFE_NORM < size < MOST_SAFE_NORM:
        raise ValueError(f"A @ B has norm {size:.1e}, whose square is out of range; rescale A")
    predicted = np.sqrt(matmul_mse(a, b, samples=1) / counts) / (size or 1)

    def measure(s: int, replace: bool) -> float:
        if s >= len(p) and not replace:
            return 0.0  # Each run would be the exact product again.
        run = partial(matmul, a, b, samples=s, probabilities=p, replace=replace, rng=generator)
        return _norm(np.array([_norm(np.asarray(run()) - exact) for _ in range(_RUNS)]))

    with_replacement, default = (
        np.array([measure(s, replace) for s in counts]) / np.sqrt(_RUNS) / (size or 1)
        for replace in (True, False)
    )
    return ErrorCurves(predicted, with_replacement, default, bool(size))
