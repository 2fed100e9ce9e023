"""One check for many right-hand sides: the residuals of a few random combinations of them.

Let G hold the projected gradients, each divided by the size of its solution, and let Ω be Gaussian
with p columns. No column of G is longer than ‖G‖₂, and ‖GΩ‖² is at least ‖G‖₂² times a χ² variable
with p degrees of freedom. So one small GΩ bounds the backward errors of all k columns. The bound is
about 8√k times too high, so it passes only solutions with digits to spare, as in float32.
"""

import numpy as np

from sketchla._types import EPS, Array
from sketchla.design.design import Design
from sketchla.factors.factor import Start
from sketchla.factors.preconditioner import Triangular
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import fixed_probes
from sketchla.rows.summaries import product_view

COMBINATIONS = 16
#: With fewer right-hand sides, checking each one costs little more.
LEAST_COMBINED = 3 * COMBINATIONS
# A χ² variable with `COMBINATIONS` degrees of freedom is below this with probability 1e-12.
_LEAST_CHI_SQUARED = 0.24
# A squared residual that is this many times its rounding has all the digits of float32.
_RESOLVED = 1e8


def largest_projected_gradient(design: Design, P: Triangular, start: Start, sizes: Array) -> float:
    """Bound ‖PᴴAᴴ(b − Ax)‖ over its size for every column, in one pass."""
    b, x = start
    mixing = (fixed_probes(len(sizes), COMBINATIONS) / sizes[:, None]).astype(x.dtype)
    gradient = design.residual(x @ mixing, b._replace(rows=product_view(b.rows, mixing)))[0]
    return float(np.sqrt(squared_norms(P.adjoint_times(gradient)).sum() / _LEAST_CHI_SQUARED))


def residual_squares(design: Design, P: Triangular, start: Start, scales: Array) -> Array | None:
    """Return ‖b‖² − ‖Ax‖² for exact solutions, without any penalty; or None if that cancels.

    `scales` holds ‖b‖² + ‖A‖²‖x‖², of which the rounding is a share.
    """
    b, x = start
    squares: Array = b.norms**2 - squared_norms(P.image_times(x))
    if design.penalty is not None:
        squares -= squared_norms(x * (design.penalty / design.norms)[:, None])
    return squares if ((squares > _RESOLVED * EPS * scales) | (b.norms == 0)).all() else None
