"""From the user's operands to terms, and from the terms' product back to the user's."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sketchla._checks import overflow, require_memory
from sketchla._types import Array, DType, MatrixLike
from sketchla.kernels.block import times_power_of_two
from sketchla.operators import RowsOperator
from sketchla.products.centred import CentredTerms
from sketchla.products.plan import result_device
from sketchla.products.terms import Terms
from sketchla.rows import Rows, as_rows, deliver, require_aligned


@dataclass(frozen=True, slots=True)
class Output:
    """Turns a matrix shaped like the terms' product into what the user expects."""

    dtype: DType
    #: Drops the axes of operands that were vectors.
    index: tuple[Any, Any]
    device: Any
    #: The norms by which the columns of each source were divided, if any.
    units: list[Array] | None = None

    def __call__(self, value: Array, exponent: Array | int = 0) -> Any:
        """Return value·2^exponent in the user's units, type, shape and place."""
        if self.units:
            (left, left_power), (right, right_power) = map(np.frexp, (self.units * 2)[:2])
            # One symmetric factor keeps a Gram matrix exactly Hermitian.
            value = value * np.outer(left, right)
            exponent = exponent + left_power[:, None] + right_power
        # Entries of a sample's sum are of modest size, so a modest exponent cannot overflow them.
        safe = isinstance(exponent, int) and 0 < abs(exponent) < 60
        if np.any(exponent):
            value = times_power_of_two(value, exponent)
        value = value.astype(self.dtype, copy=False)
        if not (safe or np.isfinite(value).all()):
            raise overflow("the product")
        return deliver(value, self.device)[self.index]


@dataclass(frozen=True, slots=True)
class Operands:
    """The terms of a product, and the form of its result."""

    terms: Terms
    output: Output

    @classmethod
    def of_rows(cls, *sources: Rows) -> Self:
        """Return those of leftᵀ·right, or of XᴴX."""
        terms, first, last = Terms(*sources), sources[0], sources[-1]
        m, p = terms.shape
        require_memory(2 * m * p * terms.dtype.itemsize, f"the {m:,}×{p:,} product", "split it up")
        index = (0 if first.is_vector else slice(None), 0 if last.is_vector else slice(None))
        return cls(terms, Output(terms.dtype, index, result_device(first, last)))

    @classmethod
    def of(cls, A: MatrixLike, B: MatrixLike) -> Self:
        """Convert the operands of A @ B."""
        a, b = as_rows(A, "A"), as_rows(B, "B")
        left = a if a.is_vector else a.transposed()
        if left.shape[0] != b.shape[0]:
            raise ValueError(
                f"A has {left.shape[0]} columns and B has {b.shape[0]} rows; A @ B needs them equal"
            )
        require_aligned(left, b)
        return cls.of_rows(left, b)

    def centred(self) -> Self:
        """Subtract the column means of a Gram matrix's source. That takes a pass."""
        rows, _ = self.terms.sources[0].without_large_offsets()
        return replace(self, terms=CentredTerms(RowsOperator(rows).centred()))

    def balanced(self) -> Self:
        """Scale A's rows and B's columns to unit norm."""
        # A norm that has no reciprocal is left alone.
        units = [np.where(norms < 1e-300, 1, norms) for norms in self.terms.column_norms()]
        terms = self.terms.scaled([1 / norms for norms in units])
        return type(self)(terms, replace(self.output, units=units))
