"""A weighted sample of terms, its sum, and what the sample itself says of that sum's error.

The variance estimator is Deville's (Survey Methodology 25, 1999) for the Horvitz–Thompson sum.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sketchla._types import FLOAT64, LEAST_SAFE_NORM, Array, DType, double, is_single, real
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.products.terms import Sizes, Terms, frobenius
from sketchla.rows import gather, in_memory

#: Terms are "aligned" if their mean cosine is above this. Below it their mean explains so little
#: of the variance that a subsample measures it well enough.
ALIGNED_COSINE = 0.2
_SUBSAMPLE = 256
# A subsample needs this many terms' worth of weight, or a few large ones decide its mean cosine.
_LEAST_EFFECTIVE_TERMS = 50


@dataclass(slots=True)
class Sample:
    """Terms, each divided by its probability. All numbers are in units of 2^`exponent`."""

    #: The terms' factors in each source. Both factors of a term have about the same norm.
    blocks: list[Block]
    #: The norm of each weighted term.
    sizes: Array
    #: How far each was left to chance: 1 − π, or 1 if it was drawn with replacement.
    chance: Array
    exponent: int
    dtype: DType
    #: Whether the weights of the draw add up to a fixed total, which removes the variance along
    #: the mean term. Priority sampling's do not.
    fixed_total: bool = True

    @classmethod
    def take(
        cls,
        terms: Terms,
        sizes: Sizes,
        indices: Array,
        expected: Array,
        chance: Array,
        dtype: DType,
    ) -> Self:
        """Gather terms, given how often each is expected in a sample. `sizes` covers all terms."""
        sizes = sizes.take(indices)
        weighted = sizes.relative / expected
        shift = int(np.frexp(weighted.max(initial=0))[1])
        weighted = np.ldexp(weighted, -shift)
        # Equal norms keep both factors in single precision's range.
        scalings = [
            (
                np.where(weighted > 0, np.sqrt(weighted) / norms, 0),
                dtype if rows.dtype.kind == "c" else real(dtype),
            )
            for rows, norms in zip(terms.sources, (sizes.left, sizes.right), strict=False)
        ]
        if not all(np.isfinite(factors).all() for factors, _ in scalings):
            raise ValueError("an operand is too near zero for its type to hold; rescale the input")
        blocks = gather(indices, *terms.sources, scalings=scalings)
        return cls(blocks, weighted, chance, sizes.exponent + shift, dtype)

    def total(self, weights: Array | None = None, *, squared: bool = False) -> Array:
        """Add up the terms, or their entries' squared magnitudes, with optional weights."""
        blocks, dtype = self.blocks, self.dtype
        if squared:
            blocks, dtype = [block.squared() for block in blocks], FLOAT64
        if weights is not None and (weights != 1).any():
            last = blocks[-1]
            scales = weights if blocks[1:] else np.sqrt(weights)
            blocks = [*blocks[:-1], last.scaled(last.dtype, rows=scales)]
        return Terms(*map(in_memory, blocks)).add_up(dtype)

    def grams(self, rows: Array | slice) -> list[Array]:
        """Return the inner products of some terms' factors, for each source."""
        return [
            Terms(in_memory(block.take(rows)).transposed()).add_up(block.dtype)
            for block in self.blocks
        ]

    def subsample(self) -> tuple[Array, Array]:
        """Return a few of the terms that were left to chance, and their inner products."""
        rows = np.flatnonzero(self.chance > 0)
        if len(rows) > _SUBSAMPLE:
            # Even steps could fall in with a period in the data.
            rows = np.sort(np.random.default_rng(0).choice(rows, _SUBSAMPLE, replace=False))
        return rows, inner_products(self.grams(rows))

    def deville(self, squares: Array | float, mean_squares: Array | float) -> Array:
        """Estimate the variance from Σ chance·|term|² and |Σ chance·term|²."""
        mass = self.chance.sum()
        freedom = 1 - np.square(self.chance / mass).sum() if mass else 0.0
        if not self.fixed_total or freedom < 1e-9:
            return np.asarray(squares)
        variance: Array = np.maximum(squares - mean_squares / mass, 0) / freedom
        return variance

    @property
    def orthogonal_variance(self) -> float:
        """Σ chance·‖term‖²: the variance if the terms were orthogonal."""
        return float(np.einsum("i,i,i->", self.chance, self.sizes, self.sizes))

    def variance(self, value: Array, subsample: tuple[Array, Array] | None = None) -> float:
        """Estimate E‖value − AB‖², if possible without adding up the terms a second time."""
        squares, chance = self.orthogonal_variance, self.chance
        if not (self.fixed_total and squares):
            return squares
        if (chance == 1).all():
            return float(self.deville(squares, frobenius(value) ** 2))
        (m, p), s = value.shape, len(chance)
        if subsample is None and s > _SUBSAMPLE and s * m * p > 2 * _SUBSAMPLE**2 * (m + p):
            subsample = self.subsample()
        if subsample is not None and len(subsample[0]) == _SUBSAMPLE:
            (rows, products), lengths = subsample, chance * self.sizes
            diagonal = lengths[rows] @ lengths[rows]
            pairs = lengths[rows].sum() ** 2 - diagonal
            crossed = np.einsum("i,ij,j->", chance[rows], products, chance[rows]) - diagonal
            if pairs > _LEAST_EFFECTIVE_TERMS * diagonal and abs(crossed) < ALIGNED_COSINE * pairs:
                own = np.square(lengths).sum()
                mean_squares = own + crossed / pairs * (lengths.sum() ** 2 - own)
                return float(self.deville(squares, mean_squares))
        return float(self.deville(squares, frobenius(self.total(chance)) ** 2))

    def entry_variances(self) -> Array:
        """Estimate the variance of each entry of the sum."""
        mean_squares = np.abs(self.total(self.chance)) ** 2 if self.fixed_total else 0.0
        return self.deville(self.total(self.chance, squared=True), mean_squares)

    def peaks(self) -> list[Array]:
        """Return the largest magnitude in each column of each source."""
        return [block.peaks(0) for block in self.blocks]

    def may_underflow(self, dtype: DType) -> bool:
        """Tell whether some column is so small that its products would be lost in this type."""
        peaks = np.concatenate(self.peaks())
        return bool(
            peaks[peaks > 0].min(initial=1) <= (1e-12 if is_single(dtype) else LEAST_SAFE_NORM)
        )

    def rescaled(self, column_sizes: list[Array]) -> tuple[Self, list[Array], Array]:
        """Bring columns of these sizes near 1, so that no entry of the sum underflows.

        Returns that sample in double precision, each source's factors, and each entry's exponent.
        """
        factors = [reciprocal_power_of_two(sizes) for sizes in column_sizes]
        pairs = zip(self.blocks, factors, strict=True)
        blocks = [block.scaled(double(block.dtype), columns=own) for block, own in pairs]
        left, right = (1 - np.frexp(own)[1] for own in (factors[0], factors[-1]))
        exponents = self.exponent + left[:, None] + right
        return replace(self, blocks=blocks, dtype=double(self.dtype)), factors, exponents


def gathered(terms: Terms, indices: Array) -> Terms:
    """Return some of the terms, in memory."""
    names = [rows.name for rows in terms.sources]
    return Terms(*map(in_memory, gather(indices, *terms.sources), names))


def inner_products(grams: list[Array]) -> Array:
    """Return the real inner products of some terms, given those of their factors."""
    return np.asarray((grams[0] * (grams[1] if grams[1:] else grams[0].conj())).real, FLOAT64)
