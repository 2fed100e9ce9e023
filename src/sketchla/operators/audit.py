"""What a few random products show of an operator: its columns, its rounding, and its adjoint."""

import math
from typing import NamedTuple

import numpy as np

from sketchla._types import EPS32, Array, double, is_single
from sketchla.linalg.orthogonalize import gaussian_block
from sketchla.linalg.small import adjoint_product, safe_norms
from sketchla.operators.base import Operator
from sketchla.operators.stored import RowsOperator
from sketchla.rows.summaries import why_not_finite

#: Random vectors that tell whether the columns are alike, and that measure them if they are not.
_FEW, _MANY = 4, 32
#: Norms within this factor of each other count as equal, so that the noise of their estimates
#: spoils no structure.
_ALIKE = 16.0
#: From few vectors, the logarithms of equal norms have a standard deviation of 0.4.
_ALIKE_DEVIATION = 0.75
#: A column of which this share is rounding is taken to be zero.
_ALL_ROUNDING = 0.02
#: Products that miss linearity by more than this are not merely rounded.
_NOT_LINEAR = 1e-3
#: The two sides of the adjoint test may differ by this many roundings of a product, and by this
#: much in any case, for their own long sums.
_ROUNDINGS, _SUM_ROUNDING = 30, 1e-12


class Audit(NamedTuple):
    """Estimates for an operator."""

    #: The column norms, which are zero where a column holds nothing but rounding.
    norms: Array
    #: The relative error of a product, on unit-norm columns.
    rounding: float
    #: The same for the difference of yᴴ(Ax) and (Aᴴy)ᴴx, or zero if that is within rounding.
    mismatch: float
    #: (Σσ²)²/Σσ⁴ on unit-norm columns: about how many singular values stand out.
    effective_rank: float


def _norm(values: Array) -> float:
    return float(safe_norms(values.reshape(-1, 1))[0])


def _with_rounding(matrix: Operator, vectors: Array, thirds: int) -> tuple[Array, Array]:
    """Return the products, and how those of the first few change if they are taken in thirds."""
    products = matrix.times(np.hstack([vectors, vectors[:, :thirds] / 3]))
    if not np.isfinite(products).all():
        stored = getattr(matrix, "original", matrix)
        sources = [stored.rows] if isinstance(stored, RowsOperator) else []
        raise why_not_finite(f"a product with {matrix.name}", *sources)
    return products[:, :-thirds], 3 * products[:, -thirds:] - products[:, :thirds]


def _root_mean_squares(rows: Array) -> Array:
    return safe_norms(rows.T) / math.sqrt(rows.shape[1])


def _are_alike(norms: Array) -> bool:
    """Tell whether few vectors could give these estimates for columns of about equal norms."""
    logarithms = np.log(norms[norms > 0])
    if not logarithms.size:
        return True
    logarithms -= np.median(logarithms)
    # With four vectors, one estimate in n is too low by a factor of about n^¼.
    lowest = -math.log(_ALIKE * len(norms) ** 0.25)
    is_within = lowest < logarithms.min() and logarithms.max() < math.log(_ALIKE)
    return bool(is_within and logarithms.std() < _ALIKE_DEVIATION)


def audit(matrix: Operator, rng: np.random.Generator) -> Audit:
    """Measure an operator that has rows and columns, with six products if the columns are alike."""
    (m, n), dtype = matrix.shape, double(matrix.dtype)
    parts = math.sqrt(2 if dtype.kind == "c" else 1)
    left = gaussian_block(rng, m, _FEW, dtype) / parts
    images, changes = _with_rounding(matrix.adjoint(), left, 1)
    norms = _root_mean_squares(images)
    is_even = _are_alike(norms)
    if not is_even:
        left = gaussian_block(rng, m, _MANY, dtype) / parts
        images, changes = _with_rounding(matrix.adjoint(), left, _FEW)
        norms = _root_mean_squares(images)
        is_small = norms < norms.max() / _ALIKE
        norms[is_small & (_root_mean_squares(changes) > _ALL_ROUNDING * norms)] = 0
    filled = norms > 0
    if filled.any() and (is_even or norms.max() < _ALIKE * norms[filled].min()):
        norms[filled] = _norm(norms) / math.sqrt(filled.sum())
    units = np.where(filled, norms, norms.max() or 1.0)[:, None]
    images /= units
    size = _norm(images) / math.sqrt(images.shape[1]) or 1.0
    rounding = _norm(changes / units) / math.sqrt(changes.shape[1]) / size

    right = gaussian_block(rng, n, 1, dtype)
    image = matrix.times(right / units)
    difference = adjoint_product(left, image) - adjoint_product(images, right)
    mismatch = _norm(difference) / math.sqrt(len(difference)) / (_norm(image) or size)
    if mismatch > max(_ROUNDINGS * rounding, _SUM_ROUNDING):
        # It may be the forward product that rounds coarsely.
        change = _with_rounding(matrix, right / units, 1)[1]
        rounding = max(rounding, _norm(change) / (_norm(image) or 1.0))
    if is_single(matrix.dtype) and mismatch <= _ROUNDINGS * EPS32:
        rounding = max(rounding, mismatch)
    is_rounding = mismatch <= max(_ROUNDINGS * rounding, _SUM_ROUNDING)

    overlaps = np.abs(adjoint_product(images, images))
    between = overlaps[np.triu_indices(len(overlaps), 1)]
    effective_rank = float(overlaps.diagonal().mean() ** 2 / np.mean(between**2))
    return Audit(norms, rounding, 0.0 if is_rounding else mismatch, effective_rank)


def require_adjoint(matrix: Operator, rng: np.random.Generator, allowed: float = 0.0) -> Audit:
    """Audit an operator, and refuse one that is not linear or whose adjoint is wrong."""
    found, name = audit(matrix, rng), matrix.name
    if found.rounding > _NOT_LINEAR:
        raise ValueError(
            f"{name} is not linear: a third of a vector does not give a third of its product, but "
            f"misses by {found.rounding:.0e}; check {name}.matvec and {name}.rmatvec"
        )
    if found.mismatch > allowed:
        transpose = "conjugate transpose" if matrix.dtype.kind == "c" else "transpose"
        raise ValueError(
            f"{name}.rmatvec is not the adjoint of {name}.matvec: for random x and y, yᴴ(Ax) and "
            f"(Aᴴy)ᴴx differ by {found.mismatch:.0e} of their size; make rmatvec multiply by the "
            f"{transpose}"
        )
    return found
