"""The plan for an exact factor, and the choices that the plan of a solve shares with it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketchla._checks import memory_limit
from sketchla._types import EPS, Array, DType, is_single
from sketchla.design.design import Design
from sketchla.factors.factor import Factor
from sketchla.factors.methods import Direct, FactorMethod, Gram, Sketched, factor_bytes
from sketchla.factors.probe import Guess, probe_condition
from sketchla.factors.schur import SchurComplement, Stage
from sketchla.rows import Rows
from sketchla.rows.costs import Costs
from sketchla.rows.patterns import disjoint_columns, select_columns

# Entries in each column of a sketch, and in that of a second attempt.
_NNZ, _SAFER_NNZ = 4, 16
# Digits that refinement must gain from a sketch's first solution, by QR and by Cholesky.
_DIGITS = {False: 12, True: 16}
# The most entries in a sketch that is larger than it needs to be.
_LARGEST_SKETCH = 1 << 25
# Up to this guess at the condition, a sketch is factored by Cholesky.
MILD_COND = 1e5
# Finding and eliminating disjoint columns takes about as long as this many residuals.
ELIMINATION_PASSES = 12
# Conjugate gradients on a Schur complement take this many steps on a well-connected graph, and in
# each they sweep over this many entries for each column of the complement.
_FEWEST_STEPS, _SWEEPS_IN_A_STEP = 25, 100
_MOST_STEPS = 50_000
# The lists and the fill of an approximate Cholesky factor.
_BYTES_PER_EDGE = 200


def is_small(rows: Rows) -> bool:
    """Tell whether a QR takes less time than planning and checking anything else would."""
    m, n = rows.shape
    small = m * n * (n + 30) < 2_500_000 or (n < 6 and not rows.is_large)
    return small and not rows.slow_to_read


def guess_condition(design: Design, costs: Costs, dtype: DType) -> Guess:
    """Probe the condition where rows are quick to pick and the probe is a small part of them."""
    rows, (m, n) = design.rows, design.rows.shape
    # A probe in single precision takes under half as long, and may save three times as much.
    if m < (6 if is_single(dtype) else 12) * n:
        return Guess()
    if costs.gram() < 3e-4 or rows.slow_to_read or rows.is_sparse:
        return Guess()
    # The centred adjoint of a wide sparse matrix is dense, but may be far too large to probe.
    return Guess() if rows.leaves()[0].is_sparse else probe_condition(design, dtype)


def find_disjoint(design: Design) -> Array | None:
    """Return sparse columns that share no row, if eliminating them would save much."""
    n = design.rows.shape[1]
    if not design.rows.is_sparse or n < 200:
        return None
    costs = Costs(design.rows)
    if design.rows.slow_to_read and costs.cholesky < ELIMINATION_PASSES * costs.residual:
        return None
    columns = disjoint_columns(design.rows, n // 3)
    if columns is None or design.shift is None:
        return columns
    # The check of a centred column's rounding needs it in the factor.
    kept: Array = columns[np.append(design.shift, 0)[columns] == 0]
    return kept


def costs_of_rest(design: Design, disjoint: Array) -> Costs:
    """Return the costs of the columns that elimination leaves."""
    rest = np.ones(design.rows.shape[1], bool)
    rest[disjoint[1:]] = False
    return Costs(select_columns(design.rows, np.flatnonzero(rest)))


def size_sketch(costs: Costs, *, by_cholesky: bool, exact: bool = False) -> tuple[Sketched, float]:
    """Return the sketch that makes a solve, or an exact factor, quickest; and that time."""
    m, n = costs.m, costs.n
    # Four times n bounds the distortion by a half. A very tall matrix affords more for free.
    d = least = max(4 * n + 40, min(m // 2000, _LARGEST_SKETCH // (4 * n)))
    best = Sketched(d, _NNZ, by_cholesky, improve=not exact)
    seconds = costs.sketch(d, _NNZ, by_cholesky=by_cholesky)
    seconds += costs.cholesky_qr_step(single=not exact) + 3 * costs.residual
    step = costs.residual + costs.triangular_solves
    while not exact and (d == least or (d < m // 2 and d * n <= _LARGEST_SKETCH)):
        # Each step of conjugate gradients shrinks the error by √(n/d).
        steps = _DIGITS[by_cholesky] / math.log10(math.sqrt(d / n)) + 3
        if (time := costs.sketch(d, _NNZ, by_cholesky=by_cholesky) + steps * step) < seconds:
            best, seconds = Sketched(d, _NNZ, by_cholesky), time
        d = d * 5 // 4
    return best, seconds


def safer(sketch: Sketched) -> Sketched:
    """Return the sketch to try after one has failed."""
    return Sketched(2 * sketch.rows, _SAFER_NNZ, improve=sketch.improve)


def plan_exact_factor(design: Design) -> list[FactorMethod]:
    """List the methods for a factor that CholeskyQR steps then make exact."""
    if is_small(design.rows):
        return [Direct()]
    costs = Costs(design.rows)
    guess, disjoint = guess_condition(design, costs, design.dtype), find_disjoint(design)
    plan: list[FactorMethod] = []
    if guess.cond != math.inf and not (guess.singular and costs.n < 8):
        plan.append(Gram(disjoint=disjoint))
    direct = costs.direct if disjoint is None else costs_of_rest(design, disjoint).direct
    sketch, seconds = size_sketch(costs, by_cholesky=guess.is_below(MILD_COND), exact=True)
    plan += [sketch] * (seconds < direct) + [safer(sketch)] * (2 * seconds < direct)
    return [*plan, Direct(disjoint)]


def plan_correction(rough: Factor) -> Sequence[FactorMethod | None]:
    """List the ways from a rough factor to an exact one. None stands for the rough one itself."""
    # At a low condition a Gram matrix is exact as it is, for half the work of a CholeskyQR step.
    gram = rough._replace(defect=2 * EPS * rough.cond**2)
    is_enough = gram.is_exact and rough.preconditioner.is_triangular and not rough.null
    return [Gram(), None, Direct()] if is_enough else [None, Direct()]


def plan_schur(schur: SchurComplement, steps: int | None = None) -> list[Stage]:
    """List the preconditioners of a Schur complement, from the cheapest to the strongest.

    Nobody knows beforehand how well a graph is connected. So each may iterate for as long as the
    next takes to build, and is left out if that is less than even the best graph would need.
    A caller that limits the `steps` has a factor of its own to fall back on.
    """
    may_factor = steps is None
    costs, n = Costs(schur.multiplied, 2), schur.size
    step = costs.residual + (schur.overlaps.nnz + _SWEEPS_IN_A_STEP * n) * costs.prices.swept_entry
    lengths = np.diff(schur.second_coupling.indptr).astype(float)
    edges = min(lengths @ (lengths - 1) / 2, len(schur.second) ** 2 / 2)
    forming = lengths @ lengths * costs.prices.sparse_pair
    laplacian = forming + edges * costs.prices.eliminated_edge
    cholesky = Costs(schur.coupling).gram() + costs.cholesky
    builds: list[tuple[Any, float]] = [("diagonal", 0.0)]
    if _BYTES_PER_EDGE * edges < memory_limit() / 2 and (laplacian < cholesky or not may_factor):
        builds.append(("laplacian", laplacian))
    if may_factor and factor_bytes(n, schur.design.dtype.itemsize) < memory_limit() / 2:
        builds.append(("cholesky", cholesky))
    budgets = [int(seconds / step) for _, seconds in builds[1:]] + [min(200 + 4 * n, _MOST_STEPS)]
    return [
        Stage(kind, min(budget, steps or _MOST_STEPS))
        for (kind, _), budget in zip(builds, budgets, strict=True)
        if budget > _FEWEST_STEPS
    ]
