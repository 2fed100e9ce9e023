"""A guess at the condition from a few rows. It only orders the methods, so it may be wrong."""

from typing import NamedTuple

import numpy as np

from sketchla._types import DType, is_single
from sketchla.design.design import Design
from sketchla.factors.cholesky import DOUBLE_LIMITS, SINGLE_LIMITS, cholesky, scale_gram
from sketchla.rows import gather, in_memory
from sketchla.rows.gather import spread_sample
from sketchla.rows.summaries import gram_matrix


class Guess(NamedTuple):
    """The condition of a sample of rows."""

    #: Infinite if it is too high for a Gram matrix to resolve; None if it is not known.
    cond: float | None = None
    #: Whether the sample has a clear null space.
    singular: bool = False
    #: The smallest singular value of its unit-norm columns, if the condition is finite.
    smallest: float = 0.0

    def is_below(self, cond: float) -> bool:
        """Tell whether the sample has full rank and a lower condition than this."""
        return self.cond is not None and self.cond < cond


def probe_condition(design: Design, dtype: DType) -> Guess:
    """Estimate it from about 1.5n rows, one from each equal stretch of the matrix."""
    m, n = design.rows.shape
    count = min(m, 3 * n // 2 + 30)
    scaling = np.ones(count), dtype
    block = gather(spread_sample(m, count), design.rows, scalings=[scaling])[0]
    # As an array, a small sample is multiplied by NumPy and compiles nothing.
    sample = in_memory(block.entries_of(block, dtype))
    gram = gram_matrix(sample, dtype=dtype, quantized=is_single(dtype))[0]
    squares = gram.diagonal().real * 1.0
    if design.penalty is not None:
        squares += design.penalty**2 * count / m
    if not np.isfinite(squares).all():
        return Guess()
    gram = scale_gram(gram, np.where(squares > 0, squares, 1.0) ** -0.5).astype(dtype, copy=False)
    np.fill_diagonal(gram, squares > 0)
    limits = SINGLE_LIMITS if is_single(dtype) else DOUBLE_LIMITS
    if not (found := cholesky(gram, limits.highest_cond, pivot=True)):
        return Guess(np.inf)
    return (
        Guess(singular=True) if found.null else Guess(found.cond, False, found.largest / found.cond)
    )
