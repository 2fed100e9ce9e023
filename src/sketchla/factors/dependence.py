"""Columns that depend on each other up to their rounding, made to do so exactly."""

import numpy as np
from scipy import linalg

from sketchla._types import Array, double
from sketchla.design.design import Design
from sketchla.design.model import Model
from sketchla.factors.methods import Direct, factor_design
from sketchla.linalg.small import safe_norms
from sketchla.rows import in_memory


def exactly_dependent(matrix: Array, ones: Array | None, rounding: Array) -> Array:
    """Remove each direction that is only rounding, by changes of that size to the columns.

    The rank then holds where the relative `rounding` of each column is no longer known, as in a
    file of doubles. `ones` is the intercept's column, which is exact.
    """
    (m, n), matrix = matrix.shape, matrix.astype(double(matrix.dtype), copy=False)
    columns, shift = matrix, None
    if ones is not None and ones.any():
        shift = ones / (ones @ ones) @ matrix
        columns = np.column_stack([matrix - np.outer(ones, shift), ones])
    rows = in_memory(matrix, "A")
    rows.stored_eps = rounding
    design = Design.of(in_memory(columns, "A"), Model(rows), shift)
    noise = rounding * safe_norms(matrix)
    if m <= n or (noise <= design.cutoff * safe_norms(columns[:, :n])).all():
        return matrix
    design, factor, _ = factor_design(Direct(), design, None, None)
    if not factor.null:
        return matrix
    scales = design.units / design.norms
    vectors = factor.null.basis * scales[:, None]
    sizes = noise[:, None] * vectors[:n]
    lengths = safe_norms(sizes)
    vectors, sizes = (part[:, lengths > 0] / lengths[lengths > 0] for part in (vectors, sizes))
    # This is the least change, in units of each column's rounding, that makes the vectors null.
    mended: Array = matrix - (columns @ vectors) @ (linalg.pinv(sizes) * noise)
    return mended
