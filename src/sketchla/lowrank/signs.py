"""The convention that the largest entry of each vector is positive."""

import numpy as np

from sketchla._types import EPS32, FLOAT64, Array, DType, is_single, real
from sketchla.lowrank.threads import TALL

#: Entries this close count as equally large, so that rounding does not choose between ±1/√2.
#: Evening them out must leave the vectors orthonormal to rounding.
_TIE, _TIE_IN_SINGLE = 5e-14, 2 * EPS32
#: The share of a residual's leeway that evening out a tie may use.
_SHARE_OF_LEEWAY = 0.03


def rotated(vectors: Array, phases: Array, dtype: DType) -> Array:
    """Return the columns times their phases in the given type. This may overwrite them."""
    reuses = vectors.dtype == dtype and vectors.flags.c_contiguous
    out = vectors if reuses else np.empty(vectors.shape, dtype)
    TALL.by_runs(lambda span: np.multiply(vectors[span], phases, out=out[span]), out)
    return out


def with_positive_peaks(vectors: Array, leeway: Array, dtype: DType) -> tuple[Array, Array]:
    """Return the columns in the given type, each with its largest entry positive, and their phases.

    The first of several equally large entries counts, and is rounded up to the largest of them.
    """
    runs = TALL.by_runs(lambda span: (span, np.abs(vectors[span]).max(axis=0)), vectors)
    peaks = np.array([peak for _, peak in runs])
    tie = _TIE_IN_SINGLE if is_single(dtype) else np.minimum(_SHARE_OF_LEEWAY * leeway, _TIE)
    bars, columns = peaks.max(axis=0) * (1 - tie), np.arange(vectors.shape[1])
    spans = [runs[first][0] for first in (peaks >= bars).argmax(axis=0)]
    places = [
        span.start + (np.abs(vectors[span, j]) >= bars[j]).argmax() for j, span in enumerate(spans)
    ]
    phases = np.abs(vectors[places, columns]) / vectors[places, columns]
    out = rotated(vectors, phases, dtype)
    largest = peaks.max(axis=0)
    if dtype.kind == "c":
        # A rotation rounds complex magnitudes, so they are measured again and rounded up.
        largest = np.nextafter(np.abs(out, dtype=FLOAT64).max(axis=0).astype(real(dtype)), 2)
    out[places, columns] = largest
    return out, phases
