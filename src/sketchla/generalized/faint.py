"""Checks for faint rows: those whose weights or counts are far smaller than the others'.

A coefficient may rest on such rows alone. The loss and the Newton decrement are sums over all rows
and do not show its error, so these checks measure how far a direction moves any one predictor.
"""

from collections.abc import Callable

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import Array
from sketchla.generalized.hessian import Hessian
from sketchla.generalized.objective import Objective
from sketchla.linalg.small import fixed_probes
from sketchla.rows.summaries import column_peaks

TOO_UNEVEN = "the weights or fitted means of its rows are too uneven to determine all coefficients"
#: Rows with a larger share of the mean curvature can neither pass for a null direction, even in
#: float32, nor stay hidden from conjugate gradients.
ALWAYS_SEEN = 1e-10
#: The largest error to accept in one predictor.
ROW_LIMIT = 1e-10
#: What conjugate gradients can leave of a residual without meeting their own rounding.
FULL_REDUCTION = 1e-13
# The rounding of a null vector moves predictors by less than this share of its terms.
_NULL_MOVE = 1e-3


def weakest_move(objective: Objective, x: Array, hessian: Hessian) -> float:
    """Return how far a step of decrement 1 moves a predictor, along the weakest directions."""
    step, squares = hessian.solve(fixed_probes(*x.shape) * hessian.norms)
    return objective.evaluate(x, step / squares**0.5).move


def _require_harmless(
    objective: Objective, x: Array, hessian: Hessian, missed: Callable[[Array], Array], share: float
) -> None:
    """Give up unless what a solver misses of a random direction has only this share of its move."""
    peaks, filled = column_peaks(objective.rows), hessian.design.features
    filled[len(filled) - hessian.design.has_ones :] = True
    probe = fixed_probes(*x.shape) / np.where(filled & (peaks > 0), peaks, np.inf)[:, None]
    whole, part = (objective.evaluate(x, v).move for v in (probe, missed(probe)))
    # A direction of stored rounding is left out on purpose.
    if not part <= max(share, 10 * hessian.design.coarsest) * whole:
        raise Unsuitable(TOO_UNEVEN)


def require_true_null_space(objective: Objective, x: Array, hessian: Hessian) -> None:
    """Give up if a direction is null only because the rows that it moves are faint."""
    _require_harmless(objective, x, hessian, lambda v: v - hessian.shortest(v), _NULL_MOVE)


def require_iteration_sees(
    objective: Objective, x: Array, hessian: Hessian, times: Callable[[Array], Array]
) -> None:
    """Give up unless conjugate gradients remove a planted error from every predictor."""

    def missed(error: Array) -> Array:
        # As in the fit, the other rows are first solved to rounding, and then the faint ones show.
        for _ in range(2):
            error = error - hessian.iterate(times, times(error), FULL_REDUCTION, 0)[0]
        return error

    _require_harmless(objective, x, hessian, missed, ROW_LIMIT)
