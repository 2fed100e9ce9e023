"""A guess at the condition from a few rows. It only orders the routes, so it may be wrong."""

import numpy as np

from sketchla._types import DType, is_single
from sketchla.design.tall import Design
from sketchla.factors.factor import Unsuitable
from sketchla.factors.gram import (
    DOUBLE_LIMITS,
    SINGLE_LIMITS,
    full_cholesky,
    pivoted_cholesky,
    scale_gram,
)
from sketchla.kernels.hashing import hashes
from sketchla.rows import gather, in_memory
from sketchla.rows.summaries import gram_matrix

#: The guess that sends a matrix to a Gram matrix in double precision.
MODERATE = 1e5


def probe_condition(design: Design, dtype: DType) -> float:
    """Estimate it from about 1.5n rows. Too high to resolve is infinite; a clear null, moderate."""
    m, n = design.rows.shape
    count = min(m, 3 * n // 2 + 30)
    edges = np.arange(count + 1) * m // count
    jitter = hashes(0, np.arange(count)) % np.diff(edges).astype(np.uint64)
    scaling = np.ones(count), dtype
    block = gather(edges[:-1] + jitter.astype(np.intp), design.rows, scalings=[scaling])[0]
    gram = gram_matrix(in_memory(block), dtype=dtype)[0]
    squares = gram.diagonal().real * 1.0
    if design.penalty is not None:
        squares += design.penalty**2 * count / m
    if not np.isfinite(squares).all():
        return MODERATE
    scales = np.where(squares > 0, squares, 1.0) ** -0.5
    gram = scale_gram(gram, scales).astype(dtype, copy=False)
    np.fill_diagonal(gram, squares > 0)
    try:
        whitener = full_cholesky(gram)
        largest, smallest = whitener.extremes() if whitener else (1.0, 0.0)
        if smallest * (SINGLE_LIMITS if is_single(dtype) else DOUBLE_LIMITS)[0] > largest:
            return largest / smallest
        pivoted_cholesky(gram)
    except Unsuitable:
        return np.inf
    return MODERATE
