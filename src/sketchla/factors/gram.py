"""The factor from a Cholesky decomposition of AᴴA."""

import numpy as np
from scipy import sparse

from sketchla._types import EPS, EPS32, Array, DType, is_single
from sketchla.design.tall import Design, Ranged
from sketchla.factors.factor import (
    Factor,
    Start,
    Unsuitable,
    check_weak_directions,
    cleaned_null_space,
    null_level,
)
from sketchla.factors.whitener import Lead, Whitener
from sketchla.kernels import blas
from sketchla.kernels.blas import cholesky, solve_upper
from sketchla.linalg.small import orthonormal
from sketchla.rows.summaries import gram_matrix

#: Conditions up to which a Gram matrix is of use, and from which A must confirm that it is.
DOUBLE_LIMITS = 3e7, 2e5
SINGLE_LIMITS = 3e3, 5e2
# A pivot below the first proposes a null vector; the last one kept must be above the second.
_DOUBLE_PIVOTS = 1e-11, 1e-9
_SINGLE_PIVOTS = 3e-5, 1e-3
_TOO_HIGH = "its condition is too high for a Gram matrix"


def _orthogonal_columns(gram: Array) -> Array | None:
    """Find many columns with no row in common, if leaving them out would shrink the factor."""
    n = len(gram)
    if n < 200 or np.count_nonzero(gram[:, -n // 2 :: max(1, n // 16)]) > 4 * n:
        return None
    pattern = np.flatnonzero(gram.T != 0)
    links = sparse.csr_array((np.ones(len(pattern), bool), np.divmod(pattern, n)), shape=(n, n))
    links = links + links.T
    blocked, chosen = gram.diagonal() == 0, []
    for column in np.argsort(np.diff(links.indptr), kind="stable").tolist():
        if not blocked[column]:
            chosen.append(column)
            blocked[links.indices[links.indptr[column] : links.indptr[column + 1]]] = True
    return np.sort(chosen) if 3 * len(chosen) > n else None


def scale_gram(gram: Array, scales: Array) -> Array:
    """Turn a Gram matrix, in place, into that of the columns times their scales."""
    gram *= scales[:, None]
    gram *= scales
    return gram


def _unit_gram(gram: Array, norms: Array) -> tuple[Array, Lead | None]:
    """Scale an upper Gram matrix to a unit diagonal and eliminate its orthogonal columns."""
    columns = _orthogonal_columns(gram)
    if columns is None:
        return scale_gram(gram, 1 / norms), None
    gram, rest = np.asarray(gram), np.setdiff1d(np.arange(len(gram)), columns)
    coupling = gram[np.ix_(columns, rest)] + gram[np.ix_(rest, columns)].conj().T
    coupling /= np.outer(norms[columns], norms[rest])
    schur = np.zeros((len(rest), len(rest)), gram.dtype, order="F")
    blas.add_gram(schur, coupling)
    schur = gram[np.ix_(rest, rest)] / np.outer(norms[rest], norms[rest]) - schur
    return np.asfortranarray(schur), Lead(columns, rest, coupling)


def full_cholesky(unit: Array, lead: Lead | None = None) -> Whitener | None:
    """Factor a scaled Gram matrix; return None if it may have a null space."""
    R, failed = cholesky(unit)
    if not failed:
        return Whitener(R, R, None, lead)
    null_pivot, clear_pivot = _SINGLE_PIVOTS if is_single(unit.dtype) else _DOUBLE_PIVOTS
    pivots = R.diagonal()[: failed - 1].real ** 2
    if np.count_nonzero((pivots > null_pivot) & (pivots < clear_pivot)) > 2:
        raise Unsuitable(_TOO_HIGH)  # the pivots fade away, so pivoting would find no gap
    return None


def pivoted_cholesky(unit: Array, lead: Lead | None = None) -> tuple[Whitener, Array, Array]:
    """Factor the independent columns; also return proposed null vectors and their pivots."""
    unit, n = np.asarray(unit), len(unit)
    null_pivot, clear_pivot = _SINGLE_PIVOTS if is_single(unit.dtype) else _DOUBLE_PIVOTS
    upper, order, rank, _ = blas.lapack_routine("pstrf", unit.dtype)(unit, tol=null_pivot)
    if unit.diagonal().real.max() <= null_pivot:
        rank, order = 0, np.arange(1, n + 1)
    upper, order = np.tril(upper.T[:, :rank]).T, order.astype(np.intp) - 1
    if rank == n or (rank and upper[-1, rank - 1].real ** 2 < clear_pivot):
        raise Unsuitable(_TOO_HIGH)
    image, R = np.empty_like(upper), np.asfortranarray(upper[:, :rank])
    image[:, order] = upper
    null = np.empty((n, n - rank), unit.dtype)
    null[order] = np.concatenate([-solve_upper(R, upper[:, rank:]), np.eye(n - rank)])
    whitener = Whitener(R, image, order[:rank], lead)
    return whitener, whitener.lift(null), lead.rest[order[rank:]] if lead else order[rank:]


def _checked(design: Design, norms: Array, whitener: Whitener, dtype: DType) -> Factor:
    limit, doubtful = SINGLE_LIMITS if is_single(dtype) else DOUBLE_LIMITS
    largest, smallest = whitener.extremes()
    if not smallest > largest * max(1 / limit, 3 * design.cutoff):
        raise Unsuitable(_TOO_HIGH)
    cond = largest / smallest
    defect = (EPS32 if is_single(dtype) else 2 * EPS) * cond**2
    factor = Factor(design, norms, whitener, "gram", largest, cond, defect)
    if cond > doubtful:
        check_weak_directions(factor)
    return factor


def _confirm_null(factor: Factor, basis: Array, pivots: Array) -> None:
    """Refine the proposed null vectors against A, and accept them if they end up null."""
    design, whitener = factor.design, factor.whitener
    rounding = EPS * factor.largest * basis.shape[1] ** 0.5
    before = np.inf
    for _ in range(8):
        level, product = null_level(factor, basis)
        if level <= rounding * (1 if before == np.inf else 4) or level > before / 4:
            break
        if product is None:
            product = design.normal_product(factor.norms, basis)[0]
        basis, before = basis - whitener.unwhiten(whitener.whiten(product)), level
    if not level <= min(design.cutoff, design.default_cutoff) * factor.largest:
        raise Unsuitable("it has directions too weak for a Gram matrix that are not null")
    factor.null = cleaned_null_space(factor, basis, pivots, level)
    factor.cond = factor.largest / whitener.extremes(orthonormal(basis))[1]


def factor_by_gram(design: Design, b: Ranged | None, dtype: DType) -> tuple[Factor, Start | None]:
    """Factor the design from its Gram matrix, computed in `dtype`."""
    gram, *right = gram_matrix(design.rows, [b.rows] if b else [], dtype)
    squares = gram.diagonal().real.copy()
    if is_single(dtype) and not (squares.min() > 1e-24 and squares.max() < 1e30):
        raise Unsuitable("its entries are out of single precision's range")
    norms = design.column_norms(squares)
    if b:
        b.vet(right[1])
    if design.penalty is not None:
        np.fill_diagonal(gram, squares + design.penalty**2)
    unit, lead = _unit_gram(gram, norms)
    whitener = full_cholesky(unit, lead)
    try:
        if whitener is None:
            raise Unsuitable("its Gram matrix is singular")
        factor = _checked(design, norms, whitener, dtype)
    except Unsuitable:
        if is_single(dtype):
            raise
        whitener, basis, pivots = pivoted_cholesky(unit, lead)
        factor = _checked(design, norms, whitener, dtype)
        _confirm_null(factor, basis, pivots)
    if not b:
        return factor, None
    return factor, Start(whitener.unwhiten(whitener.whiten(right[0] / norms[:, None])), right[1])
