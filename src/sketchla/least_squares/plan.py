"""The order in which `lstsq` tries its methods. The first one that passes its checks wins.

`plan_solve` lists them, from the quickest to the strongest, and leaves out those that do not apply.
`solve.py` runs the list. Each method only preconditions; refinement then checks x against A.

1. `Iterate`: conjugate gradients with no factor, for sparse input whose factor would be slow. It
   gives up after 60% of the time that the factor should take. `_iterations` orders its variants.
   Where columns can be eliminated it works on their Schur complement first.
2. `Gram`: Cholesky of AᴴA in single precision or in 16-bit integers, if a sample of rows shows a
   low condition.
3. `Gram` that first finds A's null space, for sparse input under a faint ridge: one too small to
   keep rounding from growing along that space.
4. `Gram` in double precision, unless the sample shows too high a condition.
5. `Sketched`: the factor of a random sketch, then of one twice as large, if quicker than QR.
6. `Direct`: Householder QR. Small input starts here.
7. `Graded`: the SVD of a dense copy, if A is wide. Where QR would not fit in memory, `Iterate`
   comes last instead, with no time limit.

A wide matrix is factored through its adjoint. `method=` keeps only the methods of that name. A
stored penalty matrix is stacked below A, and changes nothing here. "Disjoint" columns share no row,
as the indicators of one category do, and are eliminated first.

`plan_products` lists them where A or the penalty is an operator:

1. `Iterate` for a few steps, if the next method would have to multiply its vectors one by one.
2. `LowRank`, if few singular values stand out, and stand above the ridge.
3. `Iterate`. These two get as many steps as the next method would take.
4. `Store` the entries, if they fit, and go on with `plan_solve`. Small input starts here.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from sketchla._checks import memory_limit, require_memory
from sketchla._types import EPS32, Array, is_single, single
from sketchla.design.design import FAINT_RIDGE, Design
from sketchla.design.model import Model
from sketchla.factors.gram import quantized_defect
from sketchla.factors.methods import Direct, FactorMethod, Gram, Sketched, factor_bytes
from sketchla.factors.plan import (
    ELIMINATION_PASSES,
    MILD_COND,
    costs_of_rest,
    find_disjoint,
    guess_condition,
    is_small,
    safer,
    size_sketch,
)
from sketchla.factors.probe import Guess
from sketchla.least_squares.combinations import COMBINATIONS, LEAST_COMBINED
from sketchla.least_squares.diagonal import Iterate, norm_spread
from sketchla.least_squares.low_rank import FIRST_RANK, LowRank
from sketchla.least_squares.matrix_free import ProductProblem
from sketchla.least_squares.null_probes import LARGEST_NULLITY
from sketchla.least_squares.problem import Problem
from sketchla.operators.entries import OperatorRows
from sketchla.rows import Rows
from sketchla.rows.costs import Costs

METHODS = ("auto", "direct", "gram", "sketch", "iterative")
#: Planning for this many right-hand sides favours a factor that repays many solves.
MANY_SOLVES = 8
# A float32 Gram matrix gains about two digits a pass up to this guess at the condition.
_SINGLE_UP_TO = 600.0
# A quantized one does from this smallest singular value of the sample, which is typically this many
# times below A's.
_QUANTIZED_FROM, _SAMPLE_WEAKENS = 3e-3, 3
# From this many columns the probe is in single precision. If that cannot resolve the condition, one
# in double precision follows where a sketch would take this many times as long as a Gram matrix.
_QUICK_PROBE_FROM, _WORTH_PROBING = 700, 1.3
# A factor gives the rank and standard errors too, so it is worth this many seconds, or steps.
_WORTH_SECONDS, _WORTH_STEPS = 3.0, 300
# Iterating on a Schur complement is so quick that the factor waits until errors need it.
_WORTH_SECONDS_OVER_SCHUR, _WORTH_STEPS_OVER_SCHUR = 0.5, 50
# A single ridge fit has neither to gain, so its factor is worth only this many steps.
_WORTH_STEPS_WITH_RIDGE = 50
# Columns whose norms differ less than this iterate about as fast unscaled.
_ALIKE = 4.0
# Below this share, a ridge no longer keeps scaled columns from drifting along the null space.
_INVISIBLE_RIDGE = 1e-12
# Up to this effective rank a low-rank preconditioner pays, if it takes the condition down this far.
_FEW_VALUES, _WORTH_CONDITION = 100, 10
# The share of its own product that a vector takes in a block, where an operator multiplies blocks.
# The `operator_solve` benchmark set it.
_BLOCK_SHARE = 1 / 4
# The sweeps over its vectors that a step on an operator is taken to cost, its products included.
_STEP_SWEEPS = 100
# An easy problem takes about this many steps.
_USUAL_STEPS = 64
# An operator with fewer entries than this is stored at once, if that is as quick.
_SMALL_ENTRIES = 1 << 17
# A penalty is stacked below a dense A unless that makes it this many times larger.
_STACKING_GROWTH = 8
# Rows with more entries than this make a Schur complement slower to form than to do without.
_SHORT_ROWS = 24


class Graded(NamedTuple):
    """The SVD of a dense copy of a wide matrix, which copes with columns of any size."""


class Trivial(NamedTuple):
    """x = 0, where nothing but an intercept is left to fit."""


class Store(NamedTuple):
    """Find the entries of the operators, by a product for each row or column."""


Method: TypeAlias = FactorMethod | Iterate | LowRank | Graded | Trivial


def plan_solve(problem: Problem, method: str, sides: int | None) -> list[Method]:
    """List the methods for one solve with this many right-hand sides, or for many solves."""
    model, k = problem.model, MANY_SOLVES if sides is None else sides
    if model.is_empty or (model.intercept and model.a.shape[0] == 1):
        return [Trivial()]
    if method == "iterative":
        if model.rcond is not None:
            raise ValueError("method='iterative' has no factor to apply rcond to; drop one of them")
        return [*_iterations(problem, None if model.is_wide else find_disjoint(problem.tall))]
    design = problem.wide.design if model.is_wide else problem.tall
    last: list[Method] = [Graded()] if model.is_wide and method in ("auto", "direct") else []
    if method == "direct" or (method == "auto" and is_small(design.rows)):
        return [Direct(), *last]
    costs = Costs(design.rows, k)
    disjoint = None if model.is_wide or method == "sketch" else find_disjoint(design)
    timed = _factorizations(problem, costs, design, method, disjoint, sides is None)
    if not (method == "auto" and model.a.is_sparse and model.rcond is None and costs.n > 500):
        return [*(factoring for factoring, _ in timed), *last]

    plan: list[Method] = []
    step, iterated = Costs(model.a, k).residual, False
    worth = max(_WORTH_SECONDS, _WORTH_STEPS * step)
    is_slow = disjoint is not None and timed[0][1] > _WORTH_SECONDS_OVER_SCHUR
    if is_slow and _iterations(problem, disjoint)[0].schur:
        worth = max(_WORTH_SECONDS_OVER_SCHUR, _WORTH_STEPS_OVER_SCHUR * step)
    if model.ridge and sides is not None and (disjoint is None or not _has_faint_ridge(problem)):
        worth = _WORTH_STEPS_WITH_RIDGE * step
    for factoring, seconds in timed:
        if not _fits(factoring, design):
            continue
        if not iterated and seconds > worth:
            plan.extend(_iterations(problem, disjoint, int(0.6 * seconds / step)))
            iterated = True
        plan.append(factoring)
    return [*plan, *last] if _fits(Direct(), design) else [*plan, *_iterations(problem, disjoint)]


def can_stack(model: Model, penalty: Rows | None, method: str) -> bool:
    """Tell whether all entries are at hand, and the penalty can take A's kind of storage."""
    if isinstance(model.a, OperatorRows) or isinstance(penalty, OperatorRows):
        return False
    if not penalty or model.a.is_sparse or method not in ("auto", "iterative"):
        return True
    m, n = model.a.shape
    added = max(n - m, penalty.shape[0] * penalty.is_sparse)
    return added <= _STACKING_GROWTH * m or added * n < _STACKING_GROWTH * _SMALL_ENTRIES


def plan_products(problem: ProductProblem, method: str, sides: int) -> list[Method | Store]:
    """List the methods for an operator. What a product costs is unknown, so steps are the unit."""
    design, model, k = problem.measured, problem.model, max(sides, 1)
    (m, n), itemsize = design.rows.shape, design.dtype.itemsize
    size = max(m, n * bool(problem.penalty)) * n * itemsize
    size += factor_bytes(n if problem.penalty else min(m, n), itemsize)
    if method not in ("auto", "iterative") or model.rcond is not None:
        if method == "iterative":
            raise ValueError("method='iterative' has no factor to apply rcond to; drop one of them")
        option = "rcond" if method == "auto" else f"method={method!r}"
        require_memory(size, f"{option} needs the operator's entries, which", "leave it out")
        return [Store()]
    costs, share = Costs(design.rows), _BLOCK_SHARE if problem.multiplies_blocks else 1.0
    vector, step = (
        share / (1 + share * (k - 1)),
        _STEP_SWEEPS * (m + n) * k * costs.prices.swept_entry,
    )
    step += 2 * costs.prices.pass_overhead
    stores = method == "auto" and size < memory_limit() / 4
    storing = min(m, n) * vector / 2 + costs.blas(max(m, n) * min(m, n) ** 2, min(m, n)) / step
    if stores and (storing < _USUAL_STEPS and m * n < _SMALL_ENTRIES):
        return [Store()]
    steps = int(max(storing, 2 * _USUAL_STEPS)) if stores else None
    plan: list[Method | Store] = [*_iterations(problem, None, steps)]
    largest = n / problem.effective_rank**0.5
    most_rank = int(min(min(m, n) / 2, memory_limit() / 8 / (n * itemsize)))
    decays = problem.effective_rank < _FEW_VALUES and most_rank >= FIRST_RANK
    if decays and largest * (1 - design.ridge_share) > _WORTH_CONDITION * design.ridge_share:
        column, square = 2 * n * itemsize / costs.prices.bandwidth, 10 * n / costs.rate
        low_rank = LowRank(
            steps or _most_steps(m, n), most_rank, vector, column / step, square / step
        )
        trial = _iterations(problem, None, _USUAL_STEPS)[: not problem.multiplies_blocks]
        plan = [*trial, low_rank] if stores else [*trial, low_rank, *plan]
    return [*plan, Store()] if stores else plan


def _factorizations(
    problem: Problem,
    costs: Costs,
    design: Design,
    method: str,
    disjoint: Array | None,
    is_kept: bool,
) -> list[tuple[FactorMethod, float]]:
    """List steps 2 to 6, each with its seconds. A factor that `is_kept` serves many solves."""
    rows, auto, rest = design.rows, method == "auto", costs
    in_single = is_single(problem.model.a.dtype)
    # A Gram matrix in double precision leaves a float32 solution only its check.
    checking = Costs(rows, COMBINATIONS) if costs.k >= LEAST_COMBINED else costs
    gram = costs.gram() + (checking.residual if in_single else 2 * costs.residual)
    direct = costs.direct
    if disjoint is not None:
        rest = costs_of_rest(design, disjoint)
        gram = rest.gram() + ELIMINATION_PASSES * costs.residual
        direct = rest.direct + costs.multiply(rest.n) + ELIMINATION_PASSES * costs.residual
    # A probe in double precision is slow at large n, so it runs only where it could gain much.
    large = auto and costs.n > _QUICK_PROBE_FROM and not rows.is_sparse
    guess = guess_condition(design, costs, single(design.dtype) if large else design.dtype)
    sketched = size_sketch(costs, by_cholesky=False)[1] if large else math.inf
    if large and guess.cond == math.inf and sketched > _WORTH_PROBING * gram:
        guess = guess_condition(design, costs, design.dtype)
    if auto and guess.singular and costs.n < 8:
        # Confirming a null vector would take longer than the QR of so few columns.
        return [(Direct(), direct)]
    timed: list[tuple[FactorMethod, float]] = []
    if method == "gram" or (auto and guess.cond != math.inf):
        narrower = _narrower_grams(costs, guess, 7 if in_single else 15)
        # A rougher factor adds a pass or more to each of those.
        most = gram - is_kept * MANY_SOLVES * costs.residual
        timed += sorted([own for own in narrower if own[1] < most], key=lambda own: own[1])[:1]
        if rows.is_sparse and not problem.model.is_wide and _has_faint_ridge(problem):
            timed.append((Gram(disjoint=disjoint, faint_ridge=True), gram))
        if not (sketched < gram and guess.is_below(MILD_COND)):
            timed.append((Gram(disjoint=disjoint), gram))
    if method == "gram":
        return timed
    sketch, seconds = size_sketch(costs, by_cholesky=guess.is_below(MILD_COND))
    timed += [(sketch, seconds)] * (not auto or seconds < direct)
    timed += [(safer(sketch), 2 * seconds)] * (not auto or 2 * seconds < direct)
    return [*timed, (Direct(disjoint), direct)] if auto else timed


def _narrower_grams(costs: Costs, guess: Guess, digits: int) -> list[tuple[FactorMethod, float]]:
    """List the Gram matrices of low precision that should serve, with the seconds of a solve."""
    defects = {}
    if guess.cond and guess.is_below(_SINGLE_UP_TO):
        defects[False] = 1e-9 * guess.cond**2 + 1e-7
    if guess.smallest > _QUANTIZED_FROM and costs.quantizes:
        defects[True] = quantized_defect(costs.rows.shape, _SAMPLE_WEAKENS * guess.smallest)
    return [
        (
            Gram(single=True, quantized=quantized),
            costs.gram(single=True, quantized=quantized)
            + max(2, digits / -math.log10(min(defect, 0.5))) * costs.residual,
        )
        for quantized, defect in defects.items()
    ]


def _most_steps(m: int, n: int) -> int:
    return min(200 + 40 * min(m, n), 50_000)


def _iterations(
    problem: Problem, disjoint: Array | None, steps: int | None = None
) -> list[Iterate]:
    """List the ways to iterate, each with these steps or with enough for any fair problem."""
    design, (m, n) = problem.measured, problem.tall.rows.shape
    most = _most_steps(m, n) if steps is None else steps
    share, plain = design.ridge_share, Iterate("unscaled", most)
    if share > FAINT_RIDGE:
        plan = [Iterate("scaled", most, disjoint)]
        if is_single(problem.model.a.dtype) and share < EPS32 and n < m:
            plan.insert(0, Iterate("probed", most, disjoint))
    elif np.count_nonzero(design.features) > m + LARGEST_NULLITY:
        plan = [plain]
    else:
        plan = [plain, Iterate("probed", most, disjoint)]
        # Under a ridge, only probes can tell a direction of rounding from a weak one.
        hidden = design.penalty is not None and design.is_coarse
        if hidden or disjoint is not None or norm_spread(design) > _ALIKE:
            plan.reverse()
    if _INVISIBLE_RIDGE < share <= FAINT_RIDGE and steps is None:
        plan.append(Iterate("scaled", most, disjoint))
    # The null space is that of A alone, which a Schur complement with a ridge in it would hide.
    suits = plan[0].columns == "scaled" or (plan[0].columns == "probed" and design.penalty is None)
    if suits and disjoint is not None and design.rows.entries <= _SHORT_ROWS * m:
        plan.insert(0, plan[0]._replace(schur=True))
    if n > 2 * m and design.rows.is_sparse and not design.rows.slow_to_read:
        plan.insert(0, plan[0]._replace(dual=True, disjoint=None, schur=False))
    return [method._replace(factor_fits=steps is not None) for method in plan]


def _has_faint_ridge(problem: Problem) -> bool:
    return bool(problem.model.ridge) and problem.measured.ridge_share <= FAINT_RIDGE


def _fits(method: FactorMethod, design: Design) -> bool:
    """Tell whether a method leaves half of the memory free."""
    n, disjoint = design.rows.shape[1], None if isinstance(method, Sketched) else method.disjoint
    rest = n if disjoint is None else n - len(disjoint)
    # After elimination, a QR holds a dense column of length n for each column that is left.
    size = factor_bytes(rest, design.dtype.itemsize) * (
        n / max(rest, 1) if isinstance(method, Direct) else 1
    )
    return size < memory_limit() / 2


def sketch_pays(a: Rows, d: int, nnz: int) -> bool:
    """Tell whether solving a sketch of d rows is quicker than solving the whole problem."""
    costs = Costs(a)
    quick = not a.is_sparse or costs.sketch(d, nnz, by_cholesky=True) < 5 * costs.gram()
    return d < a.shape[0] and quick
