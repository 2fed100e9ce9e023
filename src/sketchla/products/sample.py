"""A weighted sample of terms, its sum, and estimates of that sum's error."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sketchla._types import FLOAT64, Array, DType, double, is_single, real
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.products.terms import Sizes, Terms, frobenius
from sketchla.rows import gather, in_memory

#: Where the mean term explains less than this share of the variance, a subsample measures it.
SMALL_SHARE = 0.2
SUBSAMPLE = 256


@dataclass(slots=True)
class Sample:
    """Terms, each divided by its probability. All numbers are in units of 2^`exponent`."""

    blocks: list[Block]
    #: The norm of each weighted term.
    sizes: Array
    #: 1 − π for each: how far it was left to chance.
    chance: Array
    exponent: int
    dtype: DType
    #: Whether the number of draws and their total size were fixed, which removes the variance
    #: along the mean term. Priority sampling does not.
    centred: bool = True

    @classmethod
    def take(
        cls,
        terms: Terms,
        sizes: Sizes | None,
        indices: Array,
        expected: Array,
        chance: Array,
        dtype: DType,
    ) -> Self:
        """Gather terms, given how often each is expected in a sample. `sizes` covers all terms."""
        if sizes is None:
            names = [rows.name for rows in terms.sources]
            terms = Terms(tuple(map(in_memory, gather(indices, *terms.sources), names)))
            sizes, indices = terms.scan(), np.arange(len(indices))
        sizes = sizes.take(indices)
        weighted = sizes.relative / expected
        shift = int(np.frexp(weighted.max(initial=0))[1])
        weighted = np.ldexp(weighted, -shift)
        # Both factors of a term get the same norm, which keeps them in single precision's range.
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
        return Terms(tuple(map(in_memory, blocks))).add_up(dtype)

    def grams(self, rows: Array | slice) -> list[Array]:
        """Return the inner products of some terms' factors, for each source."""
        return [
            Terms((in_memory(block.take(rows)).transposed(),)).add_up(block.dtype)
            for block in self.blocks
        ]

    @staticmethod
    def products_from(grams: list[Array]) -> Array:
        """Return the real inner products of those terms with each other."""
        products = (grams[0] * (grams[1] if grams[1:] else grams[0].conj())).real
        return np.asarray(products, FLOAT64)

    def inner_products(self, rows: Array | slice) -> Array:
        """Return the real inner products of some terms with each other."""
        return self.products_from(self.grams(rows))

    def subsample(self) -> Array:
        """Return a few of the terms that were left to chance, spread with no period."""
        free = np.flatnonzero(self.chance > 0)
        if len(free) <= SUBSAMPLE:
            return free
        return np.sort(np.random.default_rng(0).choice(free, SUBSAMPLE, replace=False))

    def _variance(self, squares: Array | float, mean_squares: Array | float) -> Array:
        """Deville's estimator, from Σ chance·|term|² and |Σ chance·term|²."""
        mass = self.chance.sum()
        freedom = 1 - np.square(self.chance / mass).sum() if mass else 0.0
        if not self.centred or freedom < 1e-9:
            return np.asarray(squares)
        variance: Array = np.maximum(squares - mean_squares / mass, 0) / freedom
        return variance

    @property
    def uncentred_variance(self) -> float:
        """Σ chance·‖term‖²: the variance if the terms were orthogonal."""
        return float(np.einsum("i,i,i->", self.chance, self.sizes, self.sizes))

    def variance(self, value: Array, subsample: tuple[Array, Array] | None = None) -> float:
        """Estimate E‖value − AB‖². `subsample` holds some rows and their inner products."""
        squares, chance = self.uncentred_variance, self.chance
        if not (self.centred and squares):
            return squares
        if (chance == 1).all():
            return float(self._variance(squares, frobenius(value) ** 2))
        (m, p), s = value.shape, len(chance)
        if subsample is None and s > SUBSAMPLE and s * m * p > 2 * SUBSAMPLE**2 * (m + p):
            rows = self.subsample()
            subsample = rows, self.inner_products(rows)
        if subsample is not None and len(subsample[0]) == SUBSAMPLE:
            rows, products = subsample
            lengths = chance[rows] * self.sizes[rows]
            diagonal = lengths @ lengths
            pairs = lengths.sum() ** 2 - diagonal
            if pairs > 50 * diagonal:
                cosine = (
                    np.einsum("i,ij,j->", chance[rows], products, chance[rows]) - diagonal
                ) / pairs
                own = np.square(chance * self.sizes).sum()
                mean_squares = own + cosine * ((chance * self.sizes).sum() ** 2 - own)
                if abs(cosine) < SMALL_SHARE:
                    return float(self._variance(squares, mean_squares))
        return float(self._variance(squares, frobenius(self.total(chance)) ** 2))

    def paired_variance(self, products: Array) -> float:
        """Estimate the same from the inner products of all terms, without forming the sum."""
        mean_squares = np.einsum("i,ij,j->", self.chance, products, self.chance)
        return float(self._variance(self.uncentred_variance, mean_squares))

    def with_even_columns(self) -> tuple[Self, Array]:
        """Return a copy in double precision whose columns all peak near 1, so that no entry of its
        sum underflows; and the exponent of each entry's unit.
        """
        units = [reciprocal_power_of_two(block.peaks(0)) for block in self.blocks]
        pairs = zip(self.blocks, units, strict=True)
        blocks = [block.scaled(double(block.dtype), columns=own) for block, own in pairs]
        left, right = (1 - np.frexp(own)[1] for own in (units[0], units[-1]))
        even = replace(self, blocks=blocks, dtype=double(self.dtype))
        return even, self.exponent + left[:, None] + right

    def may_underflow(self, value: Array) -> bool:
        """Tell whether some columns are so small that entries of the sum were lost."""
        tiny = 1e-14 if is_single(value.dtype) else 1e-140
        return bool(np.abs(value).min(initial=1) <= tiny**2) and self.smallest_peak() < tiny

    def smallest_peak(self) -> float:
        """Return the largest entry of the smallest column that is not zero."""
        peaks = np.concatenate([block.peaks(0) for block in self.blocks])
        return float(peaks[peaks > 0].min(initial=1))

    def standard_errors(self) -> Array:
        """Estimate the standard error of each entry of the sum."""
        mean_squares = np.abs(self.total(self.chance)) ** 2 if self.centred else 0.0
        return np.sqrt(self._variance(self.total(self.chance, squared=True), mean_squares))
