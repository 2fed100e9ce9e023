"""The plan for leverage scores: whether to sketch, and how to evaluate the rows."""

import itertools
import math
from typing import Any, NamedTuple

from sketchla._types import EPS32, Array
from sketchla.design.design import Design
from sketchla.factors.factor import Factored
from sketchla.factors.methods import Sketched
from sketchla.rows.costs import Costs

# The quadratic form squares the condition; up to here that costs less than 1e-10.
_QUADRATIC_UP_TO = 150.0
# A normal variable is beyond this many deviations in under 0.5% of rows, where 1% is promised.
_DEVIATIONS = 2.85
# The least rows of a sketch over n, and a factor for its entries in a column. With either pair,
# rows of high leverage that collide in the sketch disturb their scores about equally.
_SKETCH_SHAPES = (5, 1.0), (3, 1.5)


class Projected(NamedTuple):
    """Approximate scores, from the factor of a sketch times a Gaussian matrix of few columns.

    The method is that of Drineas, Magdon-Ismail, Mahoney and Woodruff (2012).
    """

    sketch: Sketched
    columns: int


class Exact(NamedTuple):
    """Exact scores, from a factor that `factors.plan` chooses."""


def _size_projection(design: Design, rtol: float) -> Projected | None:
    """Size the sketch and the projection, if that beats exact scores."""
    costs, (m, n) = Costs(design.rows), design.rows.shape
    # A score's logarithm has a variance of about 2/k + 2/(d − n); `share` of it goes to the sketch.
    variance, least_nnz = (math.log1p(rtol) / _DEVIATIONS) ** 2, max(4, math.ceil(2 / rtol))
    best, seconds = None, 0.8 * (costs.gram() + costs.multiply(n // 2))
    if design.rows.is_sparse:
        seconds = min(seconds, 2 * costs.gram())
    for share, (growth, density) in itertools.product((1.0, 0.5, 0.2, 0.1, 0.05), _SKETCH_SHAPES):
        d = max(n + math.ceil(2 / (share * variance)), growth * n + 100, m // 2000)
        k = math.ceil(2 / (variance - 2 / (d - n))) if share < 1 else n
        nnz = math.ceil(density * least_nnz)
        # A triangular factor halves the product, and single precision saves a third of it.
        product = costs.multiply((k if k < n else n // 2) * 2 // 3)
        if (time := costs.sketch(d, nnz, by_cholesky=True) + product) < seconds and 2 * d < m:
            best, seconds = Projected(Sketched(d, nnz, by_cholesky=True), k), time
    return best


def plan_leverage(design: Design, rtol: float | None) -> list[Projected | Exact]:
    """List the methods: approximate scores where they are allowed and quicker, then exact ones."""
    projected = _size_projection(design, rtol) if rtol else None
    return [projected, Exact()] if projected else [Exact()]


class Evaluation(NamedTuple):
    """How the squared row norms of A·P are computed."""

    #: By the quadratic form of P·Pᴴ, which suits sparse rows with few entries.
    quadratic: bool
    in_single: bool
    hints: dict[str, Any]


def plan_evaluation(factored: Factored, dense: Array, rtol: float) -> Evaluation:
    """Choose it for the dense part of P. Scores within `rtol` may bear single precision."""
    (n, k), rows, norms = dense.shape, factored.design.rows, factored.design.norms
    cond, flops = factored.factor.cond, 2.0 * k * rows.entries / max(1, rows.shape[0])
    short_rows = rows.is_sparse and 8 * rows.entries < k * rows.shape[0]
    if short_rows and rows.is_large and cond <= _QUADRATIC_UP_TO and 2 * k > n:
        return Evaluation(True, False, {"row_flops": flops})
    in_range = norms.min() > 1e-12 and norms.max() < 1e12
    in_single = in_range and 100 * EPS32 * cond < rtol and not rows.is_sparse
    hints = {"row_flops": flops, "row_bytes": k * dense.itemsize, "least_rows": min(2 * k, 1024)}
    return Evaluation(False, in_single, hints)
