"""The factor from a Cholesky decomposition of AᴴA, or of its Schur complement."""

from functools import partial

import numpy as np

from sketchla._checks import memory_limit
from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, Array, DType, is_single
from sketchla.design.design import Design, measure, with_norms
from sketchla.factors.cholesky import (
    DOUBLE_LIMITS,
    SINGLE_LIMITS,
    Cholesky,
    cholesky,
    pivoted_cholesky,
    scale_gram,
)
from sketchla.factors.elimination import eliminate
from sketchla.factors.factor import Factor, Factored, Start
from sketchla.factors.preconditioner import Elimination
from sketchla.factors.rank import null_level, weak_directions_are_real, with_null_space
from sketchla.kernels.block import QUANTIZED_EPS
from sketchla.linalg.small import orthonormal
from sketchla.rows import as_rows
from sketchla.rows.patterns import select_columns
from sketchla.rows.summaries import gram_matrix

# Sums of float32 squares inside these bounds have neither overflowed nor lost digits to underflow.
_SINGLE_SQUARES = 1e-24, 1e30
# Cleaning a null basis and removing it take this many copies of it.
_NULL_BASIS_COPIES = 8
# Quantizing gives a null direction a singular value of about `QUANTIZED_EPS`. The smallest one must
# be above the first of these, and A must confirm it unless it is above the second.
_LEAST_QUANTIZED, _SURE_QUANTIZED = 5 * QUANTIZED_EPS, 50 * QUANTIZED_EPS


def _gram_pass(
    dtype: DType, quantized: bool, design: Design, b: Design | None
) -> tuple[list[Array], Array, Array]:
    sums = gram_matrix(design.rows, [b.rows] if b else [], dtype, quantized=quantized)
    squares, (low, high) = sums[0].diagonal().real.copy(), _SINGLE_SQUARES
    if is_single(dtype) and not low < squares.min() <= squares.max() < high:
        raise Unsuitable("its entries are out of single precision's range")
    return sums, squares, sums[2] if b else squares[:0]


def unit_gram(design: Design, gram: Array, columns: Array | slice = slice(None)) -> Array:
    """Scale the Gram matrix of some columns, in place, to unit norms, and add their penalty."""
    scale_gram(gram, 1 / design.norms[columns])
    np.fill_diagonal(gram, 1 if design.zero is None else ~design.zero[columns])
    return gram


def _confirm_null(design: Design, factor: Factor, basis: Array, pivots: Array) -> Factor:
    """Refine the proposed null vectors against A, and accept them if they end up null."""
    P = factor.preconditioner
    if _NULL_BASIS_COPIES * P.size * basis.shape[1] * basis.itemsize > memory_limit():
        raise Unsuitable("its null space is too large to hold")
    if P.elimination:
        basis, pivots = P.lift(basis), np.arange(P.size)[P.elimination.rest][pivots]
    rounding, before = EPS * factor.largest * basis.shape[1] ** 0.5, np.inf
    for _ in range(8):
        level, product = null_level(design, factor, basis)
        if level <= rounding * (1 if before == np.inf else 4) or level > before / 4:
            break
        product = design.normal_times(basis)[0] if product is None else product
        basis, before = basis - P(product)[0], level
    if not level <= min(design.cutoff, design.default_cutoff) * factor.largest:
        raise Unsuitable("it has directions too weak for a Gram matrix that are not null")
    factor = factor._replace(cond=factor.largest / P.extremes(orthonormal(basis))[1])
    return with_null_space(design, factor, basis, pivots, level)


def _factor(design: Design, unit: Array, dtype: DType, split: Elimination | None = None) -> Factor:
    """Factor a scaled Gram matrix that was computed in `dtype`, and check the result against A."""
    single = is_single(dtype)
    limits, eps = (SINGLE_LIMITS, EPS32) if single else (DOUBLE_LIMITS, 2 * EPS)
    highest = 1 / max(1 / limits.highest_cond, 3 * design.cutoff)
    # Long sums make the rounding of a Schur complement a larger share of a weak direction.
    doubtful = min(limits.doubtful_cond, 0.1 / (split.rounding + EPS) ** 0.5 if split else np.inf)

    def confirmed(found: Cholesky | None) -> Factor | None:
        if not found:
            return None
        factor = Factor(
            found.preconditioner, "gram", found.largest, found.cond, eps * found.cond**2
        )
        if found.cond > doubtful and not weak_directions_are_real(design, factor):
            return None
        return _confirm_null(design, factor, *found.null) if found.null else factor

    found = cholesky(unit, highest, split, pivot=not single)
    factor = confirmed(found)
    if found and not (factor or found.null or single):
        # Rounding made a null direction look like a weak one.
        factor = confirmed(pivoted_cholesky(unit, highest, split))
    if not factor:
        raise Unsuitable("its condition is too high for a Gram matrix")
    return factor


def quantized_defect(shape: tuple[int, int], smallest: float) -> float:
    """Estimate `Factor.defect` after quantizing, whose errors mostly cancel over the rows."""
    share = QUANTIZED_EPS / smallest
    return float(share * (4 * (shape[1] / shape[0]) ** 0.5 + share))


def _quantized_factor(design: Design, unit: Array) -> Factor:
    """Factor the Gram matrix of A + E. A singular value well above E's is one of A's too."""
    found = cholesky(unit, 1 / (3 * design.cutoff) if design.cutoff else np.inf)
    if found and (smallest := found.largest / found.cond) > _LEAST_QUANTIZED:
        defect = quantized_defect(design.rows.shape, smallest)
        factor = Factor(found.preconditioner, "gram", found.largest, found.cond, defect)
        if smallest > _SURE_QUANTIZED or weak_directions_are_real(design, factor):
            return factor
    raise Unsuitable("its condition is too high for a quantized Gram matrix")


def factor_by_gram(
    design: Design, b: Design | None, dtype: DType, *, quantized: bool = False
) -> Factored:
    """Factor the design from its Gram matrix, computed as `gram_matrix` does with these options."""
    (gram, *right), design, b = measure(partial(_gram_pass, dtype, quantized), design, b)
    unit = unit_gram(design, gram)
    factor = _quantized_factor(design, unit) if quantized else _factor(design, unit, dtype)
    start = b and Start(b, factor.preconditioner(right[0] / design.norms[:, None])[0])
    return Factored(design, factor, start)


def factor_by_schur(design: Design, disjoint: Array) -> Factored:
    """Eliminate columns that share no row, and factor the Schur complement of the others."""
    design = with_norms(design)
    split = eliminate(design, disjoint)
    schur = unit_gram(design, gram_matrix(select_columns(design.rows, split.rest))[0], split.rest)
    schur -= gram_matrix(as_rows(split.coupling, design.rows.name))[0]
    return Factored(design, _factor(design, schur, design.dtype, split))
