"""Leave-one-out errors of a wide matrix.

With M = AAᴴ + λI and y = M⁻¹b, the error of row i is yᵢ over the i-th diagonal entry of M⁻¹.
Nothing cancels in that, however near 1 a leverage is. But a row can have a tiny diagonal entry,
if long columns fit it alone. The rounding in y then outweighs it, and the row is refitted.
"""

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, Array, is_single
from sketchla.design.wide import WideDesign
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.problem import Targets
from sketchla.least_squares.ridge_path.fits import ROW_TOLERANCE, HeldOut, refitted_errors
from sketchla.least_squares.ridge_path.wide import WideBand
from sketchla.linalg.small import adjoint_product, projected_off, safe_norms

# An entry of a null vector is rounding if it is below this many eps times the condition.
_NOISE = 64


def _row_scales(band: WideBand, wide: WideDesign) -> Array:
    """Return how much each row magnifies the rounding of the spectrum's vectors."""
    scales = band.weights[:, None]
    return (
        np.abs(wide.centring.lengthen(scales)) + wide.centring.unit[:, None] * safe_norms(scales)
        if wide.centring
        else scales
    )


def wide_leave_one_out(
    band: WideBand, wide: WideDesign, targets: Targets, *, keep: bool
) -> HeldOut:
    """Return the errors under each of the band's ridges."""
    spectrum, null = band.spectrum, band.null
    b = wide.prepare(targets.rows.dense(wide.design.dtype))
    vectors = spectrum.vectors * band.weights[:, None]
    vectors /= (peak := np.abs(vectors).max(initial=0))
    coordinates, unfitted = adjoint_product(vectors, b), b - projected_off(null, b)
    if wide.centring:
        vectors, null, unfitted = map(wide.centring.lengthen, (vectors, null, unfitted))
    floors, typical = squared_norms(null.T)[:, None], safe_norms(b) / len(b) ** 0.5
    eps = EPS32 if is_single(wide.model.a.dtype) else EPS * band.cond
    dependent = floors > (_NOISE * eps) ** 2
    gains, parts = spectrum.gains(spectrum.ridges), []
    lengths = safe_norms(spectrum.vectors)[:, None]
    rounding = EPS * _row_scales(band, wide) / (peak or 1)
    diagonals = blas.product(np.abs(vectors) ** 2, gains).T[:, :, None]
    for ridge, gain, diagonal in zip(spectrum.ridges, gains.T[:, :, None], diagonals, strict=True):
        # Along the null space M⁻¹ is 1/λ, so for a row that has a part in it all is times λ.
        share = np.where(dependent, (ridge**0.5 * peak) ** 2, 1)
        below = floors * dependent + share * diagonal
        errors = (unfitted * dependent + share * blas.product(vectors, gain * coordinates)) / below
        noise = share * rounding * safe_norms(lengths * gain * coordinates) / below
        noise += dependent * EPS * typical / below
        sure = noise <= ROW_TOLERANCE * np.maximum(np.abs(errors), typical)
        if (doubtful := np.flatnonzero(~(sure & np.isfinite(errors)).all(axis=1))).size:
            if spectrum.anchor:
                raise Unsuitable("its ridge is too small to hide the rounding of its factor")
            errors[doubtful] = refitted_errors(targets, doubtful, np.full(len(doubtful), ridge))
        parts.append(HeldOut(safe_norms(errors), errors if keep else None))
    return HeldOut.join(parts)
