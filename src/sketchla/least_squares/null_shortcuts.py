"""Null vectors without a long iteration, for the two kinds of dependence that sparse data has most.

Repeated columns involve few coordinates, and complete sets of indicators have whole coefficients.
Each function only proposes: it is for the caller to show that nothing else is null.
"""

import numpy as np

from sketchla._types import Array
from sketchla.kernels.block import Block
from sketchla.kernels.small import orthonormal
from sketchla.rows import collect, in_memory
from sketchla.subspace.design import Design
from sketchla.subspace.echelon import echelon
from sketchla.subspace.factor import Unsuitable, null_level
from sketchla.subspace.gram_route import factor_by_gram
from sketchla.subspace.model import Model


def local_null_basis(design: Design, columns: Array) -> tuple[Array, float] | None:
    """Return the orthonormal null vectors within some unit-norm columns, and ‖A·basis‖."""

    def pick(_: int, block: Block) -> Block:
        return block.columns(columns)

    blocks = collect(pick, design.rows)
    rows = in_memory(blocks[0].join(blocks), design.rows.name)
    part = Design(rows, Model(rows))
    part.cutoff = part.default_cutoff = design.default_cutoff
    try:
        factor = factor_by_gram(part, None, part.dtype)[0]
    except Unsuitable:
        return None
    if factor.null is None:
        return None
    basis = np.zeros((design.rows.shape[1], factor.null.basis.shape[1]), design.dtype)
    basis[columns] = orthonormal(factor.null.basis)
    return basis, null_level(factor, basis[columns])[0]


def whole_null_basis(rough: Array, norms: Array) -> Array | None:
    """Return an orthonormal basis near a rough one, if the stored columns' coefficients in that
    are whole numbers.
    """
    basis, pivots = echelon(rough)
    whole = np.round(basis / norms[:, None] * norms[pivots]) * norms[:, None] / norms[pivots]
    return orthonormal(whole) if np.abs(whole - basis).max() < 1e-5 else None
