"""The range of a wide matrix whose columns differ too much in size for its rows to show it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from sketchla._checks import require_memory
from sketchla._types import Array, is_single
from sketchla.design.wide import WideDesign
from sketchla.factors.factor import Factor, exact_null_space
from sketchla.factors.null_space import PlainNullSpace
from sketchla.factors.qr import robust_svd
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.dense.block import DenseBlock
from sketchla.linalg.small import fixed_probes
from sketchla.rows import collect, total


def _relative_squares(probes: Array, block: Block) -> tuple[Array, int]:
    norms = block.row_norms()
    image, filled = block.entries_of(block.times(probes), probes.dtype), norms > 0
    norms[~filled] = 1
    image /= norms[:, None]
    return squared_norms(image), int(np.count_nonzero(filled))


def rank_holds_for_columns(wide: WideDesign, factor: Factor) -> bool:
    """Tell whether what the rows call null is also null for every column of A at unit norm."""
    if factor.null is None or wide.model.rcond is not None:
        return True
    probes = factor.null.orthonormal_user_basis()
    if probes.shape[1] > 3:
        probes = blas.product(probes, fixed_probes(probes.shape[1], 3).astype(probes.dtype))
    squares, filled = total(partial(_relative_squares, probes), wide.rows)
    limit = 2e-7 if is_single(wide.model.a.dtype) else 7e-16
    holds = bool((squares <= limit**2 * filled * squared_norms(probes)).all())
    if holds or not isinstance(factor.null, PlainNullSpace):
        return holds
    # Its own rounding may be to blame.
    factor.null = exact_null_space(factor)
    return rank_holds_for_columns(wide, factor)


@dataclass(slots=True)
class UnitColumns:
    """The SVD of [A, √ridge·I]ᴴ with each row at unit norm, cut at the rank."""

    matrix: Array
    norms: Array
    values: Array
    #: An orthonormal basis of A's range.
    right: Array
    #: The largest singular value that was dropped.
    dropped: float


def _entries(_: int, block: Block) -> Array:
    return block.dense(np.result_type(block.dtype, np.float64))


def _dense_copy(wide: WideDesign) -> Array:
    (n, m), ridge = wide.rows.shape, wide.model.ridge
    require_memory(
        6 * (n + m) * m * wide.design.dtype.itemsize,
        "a dense copy of A, which is wide and has columns of very different sizes,",
        "rescale its columns",
    )
    parts = collect(_entries, wide.rows)
    return np.concatenate([*parts, np.eye(m) * ridge**0.5] if ridge else parts)


def ridge_complement(wide: WideDesign) -> Array:
    """Return the last m rows of Q, from the QR of [A, √ridge·I]ᴴ."""
    matrix = _dense_copy(wide)
    # With its rows sorted and its columns pivoted, QR is accurate for each row at its own scale.
    order = np.argsort(-DenseBlock(matrix).row_norms())
    q: Array = linalg.qr(matrix[order], mode="economic", pivoting=True, overwrite_a=True)[0]
    return q[np.argsort(order)[wide.rows.shape[0] :]]


def unit_columns(wide: WideDesign) -> UnitColumns:
    """Decompose a dense copy. This is the last resort."""
    matrix = _dense_copy(wide)
    norms = DenseBlock(matrix).row_norms()
    norms[norms == 0] = norms.max() or 1.0
    matrix /= norms[:, None]
    _, values, vh = robust_svd(matrix)
    rank = int(np.count_nonzero(values > wide.design.cutoff * values[0]))
    dropped = float(values[rank]) if rank < len(values) else 0.0
    return UnitColumns(matrix, norms, values[:rank], vh[:rank].conj().T, dropped)
