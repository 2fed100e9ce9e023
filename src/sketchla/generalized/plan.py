"""How a fit solves for its Newton steps, and how many rows its first steps use.

`plan_fit` lists the methods. The first with which Newton's method converges is kept:

1. `Iterated`, for sparse or wide input whose factor would be slow; with a limit, if a factor fits.
2. `Factorized`, if a factor fits.
"""

import math
from typing import NamedTuple, TypeAlias

from sketchla._checks import memory_limit
from sketchla._types import Array
from sketchla.design.design import Design
from sketchla.factors.factor import Factor
from sketchla.factors.methods import FactorMethod, Gram, factor_bytes
from sketchla.factors.plan import (
    ELIMINATION_PASSES,
    costs_of_rest,
    find_disjoint,
    is_small,
    plan_exact_factor,
)
from sketchla.rows import Rows
from sketchla.rows.costs import Costs

# A sample of 100 rows a column has a Hessian within 20%. One of fewer than 20 is of no use.
_ROWS_PER_COLUMN, _LEAST_ROWS_PER_COLUMN = 100, 20
# A fiftieth of the rows costs next to nothing. Beyond a sixth, sampling saves too little.
_FREE_SHARE, _LARGEST_SHARE = 50, 6
_LARGEST_SAMPLE_BYTES = 1 << 29
# A float32 Gram matrix gains about three digits a step up to this condition.
_SINGLE_UP_TO = 600.0
# The Hessians that a fit factors, and the products that it takes if it iterates on a fair problem.
_HESSIANS, _PRODUCTS = 5, 150
# A factor gives the rank too, so where that is wanted it is worth this many seconds.
_WORTH_SECONDS = 1.0
# Products for each unknown after which conjugate gradients have failed, and the most in all.
_PRODUCTS_PER_UNKNOWN, _MOST_PRODUCTS = 200, 100_000


class Factorized(NamedTuple):
    """Steps from a factor of the Hessian, which is kept while it serves."""

    #: How many passes a new factor is worth.
    passes: float = 1.0
    #: As in `Gram`.
    disjoint: Array | None = None


class Iterated(NamedTuple):
    """Steps by conjugate gradients with a diagonal preconditioner (Newton-CG)."""

    products: int = _MOST_PRODUCTS
    #: As in `Gram`.
    disjoint: Array | None = None


Method: TypeAlias = Factorized | Iterated


def sample_size(a: Rows) -> int:
    """Return how many rows the first steps use, or zero if they use all."""
    m, n = a.shape
    affordable = _LARGEST_SAMPLE_BYTES * m // max(8 * a.entries, 1)
    size = min(max(_ROWS_PER_COLUMN * (n + 1), m // _FREE_SHARE), m // _LARGEST_SHARE, affordable)
    pays = (a.is_large or a.slow_to_read) and size >= _LEAST_ROWS_PER_COLUMN * (n + 1)
    return size if pays and not (a.is_sparse and n > 500) else 0


def most_products(unknowns: int) -> int:
    """Return how many products with the Hessian are enough for any fair problem."""
    return min(2000 + _PRODUCTS_PER_UNKNOWN * unknowns, _MOST_PRODUCTS)


def plan_fit(design: Design, wants_rank: bool) -> list[Method]:
    """List the methods for the unweighted design of a model."""
    rows, (m, n) = design.rows, design.rows.shape
    costs = Costs(rows if rows.is_sparse else rows.leaves()[0])
    rest, disjoint = costs, find_disjoint(design)
    if disjoint is not None:
        rest = costs_of_rest(design, disjoint)
    # A sparse design is copied with its weights, and perhaps split, for each factor.
    seconds = rest.gram() + rows.is_sparse * ELIMINATION_PASSES * costs.residual
    factorized = Factorized(seconds / costs.residual, disjoint)
    if n <= 500 or not (rows.is_sparse or n > m):
        return [factorized]
    if factor_bytes(rest.n, 8) > memory_limit() / 2:
        return [Iterated(most_products(n), disjoint)]
    worth = max(_PRODUCTS * costs.residual, _WORTH_SECONDS * wants_rank)
    if _HESSIANS * seconds < worth:
        return [factorized]
    return [Iterated(math.ceil(_HESSIANS * factorized.passes), disjoint), factorized]


def plan_factor(design: Design, method: Factorized, earlier: Factor | None) -> list[FactorMethod]:
    """List the ways to factor a Hessian. The factor of an earlier one tells its condition."""
    rows = design.rows
    if is_small(rows):
        return plan_exact_factor(design)
    mild = earlier and not earlier.null and earlier.cond < _SINGLE_UP_TO
    single = mild and not (rows.is_sparse or rows.slow_to_read)
    return [*[Gram(single=True)] * bool(single), Gram(disjoint=method.disjoint)]
