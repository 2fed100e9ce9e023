"""Whether a ridge path comes from a factor, with leave-one-out errors, or from a Krylov space."""

from sketchla._checks import memory_limit
from sketchla._types import double
from sketchla.design.model import Model
from sketchla.design.wide import WideDesign
from sketchla.rows import Rows
from sketchla.rows.costs import Costs

#: The folds of validation, where leaving one row out is out of reach.
DEFAULT_FOLDS = 5
# Exact leave-one-out errors are worth this many seconds, and the accuracy of a factor this many.
_WORTH_SECONDS, _WORTH_SECONDS_WITH_FOLDS = 30.0, 0.5
# The steps of a Krylov path on text, down to a ridge of 1e-2 on rows of unit length.
_TYPICAL_STEPS = 500
# The square matrices that a factor and its decomposition hold at once.
_SQUARE_MATRICES = 8
# A product that takes less time than this is not worth a lower precision.
_BRIEF_SECONDS = 0.1
# Reorthogonalizing adds about a sixth to a step, if A has this many entries for each of the basis.
# More vectors than the second number save few more steps.
_ENTRIES_PER_KEPT, _MOST_KEPT = 10, 32


def kept_residuals(a: Rows) -> int:
    """Return against how many of its first residuals a Krylov path reorthogonalizes."""
    order = min(a.shape)
    return min(a.entries // (_ENTRIES_PER_KEPT * order), _MOST_KEPT, order // 2)


def single_pays(rows: Rows) -> bool:
    """Tell whether single precision would save much of a product with a square matrix."""
    return not rows.is_sparse and Costs(rows).multiply(rows.shape[1]) > _BRIEF_SECONDS


def factor_pays(model: Model, targets: int, folds: int | None) -> bool:
    """Tell whether to factor: once for leave-one-out errors, or else once for each fold too."""
    a = model.a
    order = min(a.shape)
    if _SQUARE_MATRICES * order**2 * double(a.dtype).itemsize > memory_limit() / 2:
        return False
    if not a.is_sparse:
        return True
    costs = Costs(WideDesign(model).rows if model.is_wide else a)
    seconds = costs.gram() + 3 * costs.prices.eigen_cube * order**3
    if folds is None:
        seconds += costs.multiply(order) + a.shape[0] * order * costs.prices.swept_entry
    else:
        seconds *= folds + 1
    iterating = _TYPICAL_STEPS * Costs(a, targets * ((folds or DEFAULT_FOLDS) + 1)).residual
    return seconds < max(iterating, _WORTH_SECONDS if folds is None else _WORTH_SECONDS_WITH_FOLDS)
