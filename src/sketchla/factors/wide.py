"""The range of a wide matrix, where its columns differ too much in size for its rows to show it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sketchla._checks import require_memory
from sketchla._types import Array, double, is_single
from sketchla.design.wide import WideDesign
from sketchla.factors.factor import Factored
from sketchla.factors.null_space import PlainNullSpace
from sketchla.factors.rank import cleaned_null_space
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.linalg.small import fixed_probes, robust_svd, safe_norms, singular_values
from sketchla.rows import collect, total

_PROBES = 3
# The root mean square that rounding leaves of a unit-norm column along a null vector: about 2 eps.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2e-7, 7e-16


def _relative_squares(probes: Array, block: Block) -> tuple[Array, int]:
    norms = block.row_norms()
    image, filled = block.entries_of(block.times(probes), probes.dtype), norms > 0
    norms[~filled] = 1
    image /= norms[:, None]
    return squared_norms(image), int(np.count_nonzero(filled))


def _may_keep_rounding(wide: WideDesign, factored: Factored) -> bool:
    """Tell whether the rounding of the stored entries could be as large as a kept direction.

    Independent errors of sizes eⱼ in m rows have a spectral norm below (‖e‖ + √m·max e)/2.
    """
    if wide.noise is None:
        return False
    design, factor, m = factored.design, factored.factor, wide.model.a.shape[0]
    roots = np.ones(m) if wide.roots is None else wide.roots / wide.roots.max()
    shares = roots / np.linalg.norm(roots)
    if wide.centring:
        shares = np.delete(shares, wide.centring.pivot)
    scales = design.units / design.norms
    worst = (shares * (scales if design.zero is None else scales * ~design.zero)).max()

    def reaches(noise: Array) -> bool:
        spectral = (safe_norms(noise[:, None])[0] + m**0.5 * noise.max()) / 2
        return bool(worst * spectral * factor.cond > factor.largest)

    # A constant column centres to exact zeros, but finding those takes another pass.
    return reaches(wide.noise) and reaches(wide.noise * (np.asarray(wide.column_norms) > 0))


def rank_of_columns(wide: WideDesign, factored: Factored) -> Factored | None:
    """Return the factor of A's rows if its rank also holds for A's unit-norm columns."""
    null = factored.factor.null
    if _may_keep_rounding(wide, factored):
        return None
    if null is None or wide.model.rcond is not None:
        return factored
    probes = null.orthonormal_user_basis()
    if probes.shape[1] > _PROBES:
        probes = blas.product(probes, fixed_probes(probes.shape[1], _PROBES).astype(probes.dtype))
    squares, filled = total(partial(_relative_squares, probes), wide.rows)
    limit = _SINGLE_ROUNDING if is_single(wide.model.a.dtype) else _DOUBLE_ROUNDING
    if (squares <= limit**2 * filled * squared_norms(probes)).all():
        return factored
    if not isinstance(null, PlainNullSpace):
        return None
    # The null vectors' own rounding may be to blame.
    factor = factored.factor._replace(null=cleaned_null_space(factored.design, factored.factor))
    return rank_of_columns(wide, factored._replace(factor=factor))


class ColumnSvd(NamedTuple):
    """The SVD of [A, √ridge·I]ᴴ with each row divided by its norm, cut at the rank."""

    matrix: Array
    #: Those norms, raised where a column's stored rounding would otherwise pass the cutoff.
    norms: Array
    values: Array
    #: An orthonormal basis of A's range.
    right: Array
    #: The largest singular value that was dropped.
    dropped: float

    @property
    def cond(self) -> float:
        """The condition over the directions that are kept."""
        return float(self.values[0] / self.values[-1]) if self.values.size else 1.0


def _entries(_: int, block: Block) -> Array:
    return block.dense(double(block.dtype))


def _dense_copy(wide: WideDesign) -> Array:
    (n, m), ridge = wide.rows.shape, wide.model.ridge
    require_memory(
        6 * (n + m) * m * wide.design.dtype.itemsize,
        "a dense copy of A, which is wide and has columns of very different sizes,",
        "rescale its columns",
    )
    parts = collect(_entries, wide.rows)
    matrix = np.concatenate([*parts, np.eye(m) * ridge**0.5] if ridge else parts)
    if wide.noise is not None:
        matrix[:n][safe_norms(matrix[:n].T) <= wide.noise] = 0
    return matrix


def ridge_complement(wide: WideDesign) -> Array:
    """Return the last m rows of Q, from the QR of [A, √ridge·I]ᴴ."""
    matrix = _dense_copy(wide)
    # With its rows sorted and its columns pivoted, QR is accurate for each row at its own scale.
    order = np.argsort(-safe_norms(matrix.T))
    q: Array = linalg.qr(matrix[order], mode="economic", pivoting=True, overwrite_a=True)[0]
    return q[np.argsort(order)[wide.rows.shape[0] :]]


def column_svd(wide: WideDesign) -> ColumnSvd:
    """Decompose a dense copy. This is the last resort."""
    matrix, (n, m) = _dense_copy(wide), wide.rows.shape
    norms = safe_norms(matrix.T)
    filled = norms > 0
    norms[~filled] = norms.max() or 1.0
    matrix /= norms[:, None]
    level = None
    if wide.noise is not None and wide.design.cutoff and filled.any():
        # Shrink each column until its rounding is at the cutoff. That of n columns adds up.
        level = wide.design.cutoff * singular_values(matrix)[0]
        noise = wide.noise / norms[:n] * filled[:n] * (1 + (n / m) ** 0.5) / 2
        shrink = np.maximum(1, noise / level)
        matrix[:n] /= shrink[:, None]
        norms[:n] *= shrink
    _, values, vh = robust_svd(matrix)
    rank = int(np.count_nonzero(values > (level or wide.design.cutoff * values[0])))
    dropped = float(values[rank]) if rank < len(values) else 0.0
    return ColumnSvd(matrix, norms, values[:rank], vh[:rank].conj().T, dropped)
