"""Summing the terms exactly along a few directions, so that only the rest is left to sampling.

With Z = XV, write X = ZB + R. Then XᵀY = Bᵀ(ZᵀY) + RᵀY: a few known terms, which the scan adds up,
and n smaller ones. This is a control variate, used as in Hutch++ (arXiv:2010.09649).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sketchla._types import Array, DType, double, single
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.linalg.small import safe_norms
from sketchla.products.sample import Sample
from sketchla.products.terms import SCANNED_ROWS, Sizes, Terms
from sketchla.rows import View, collect, in_memory, per_row

#: The least share of a row's norm that its rest is said to have: this covers all rounding.
LEAST_REST = 1e-3
# A larger B means that the directions missed the main rows, and would magnify rounding.
_LARGEST_FIT = 100.0
# Beyond this power of two the scan's sums, which are not scaled, may have left the range.
_LARGEST_EXPONENT = 800


def _rest(rows: Array, basis: Array, fit: Array) -> Array:
    rest: Array = rows - rows @ basis @ fit
    return rest


def _rest_of_block(basis: Array, fit: Array, block: Block) -> Block:
    return block.mapped(double(block.dtype), _rest, basis, fit)


@dataclass(frozen=True, slots=True)
class Deflation:
    """A product as a few known terms, and the rest of each of its own."""

    terms: Terms
    #: Which source is X; V; and B.
    side: int
    basis: Array
    fit: Array
    #: The known terms' factor in each source, in the unit of the sizes.
    known: list[Array]
    #: Upper bounds on the sizes of the rests, and how near the larger rests come to them.
    sizes: Sizes
    tightness: float

    def rest(self) -> Terms:
        """Return what is left of the terms."""
        sources = list(self.terms.sources)
        rows, build = sources[self.side], partial(_rest_of_block, self.basis, self.fit)
        sources[self.side] = View(build, [rows], rows.shape[1], double(rows.dtype))
        return Terms(*sources)

    def sample(self, indices: Array, probabilities: Array, dtype: DType) -> Sample:
        """Return the rest of these terms, and the known terms as ones that are kept exactly."""
        k = len(self.fit)
        # Reading the last term k more times makes room for them without a copy.
        indices, probabilities = (np.pad(part, (0, k), "edge") for part in (indices, probabilities))
        sample = Sample.take(
            self.terms, self.sizes, indices, probabilities, 1 - probabilities, dtype
        )
        factors = [block.dense(block.dtype) for block in sample.blocks]
        rows = factors[self.side]
        blas.add_product(rows, blas.product(rows, self.basis.astype(rows.dtype)), -self.fit)
        for own, known in zip(factors, self.known, strict=True):
            own[-k:] = known * 2.0 ** ((self.sizes.exponent - sample.exponent) / 2)
        sample.chance[-k:] = 0
        norms = [block.row_norms() for block in sample.blocks]
        sample.sizes = norms[0] * norms[-1]
        return sample


def _shares(z: Array, norms: Array) -> tuple[Array, Array]:
    """Return Z's rows, and the norms of X − ZVᴴ's rows, as shares of the norms of X's rows."""
    z /= np.where(norms > 0, norms, 1)[:, None]
    return z, np.sqrt(np.maximum(1 - squared_norms(z.T), 0))


def _scan_product(basis: Array, _: int, x: Block, y: Block) -> tuple[Array, ...]:
    z, x_norms = x.thin_product(basis)
    cross, y_norms = y.thin_product(z, transposed=True)
    return cross, x_norms, y_norms, _shares(z, x_norms)[1]


def _scan_gram(basis: Array, _: int, x: Block) -> tuple[Array, ...]:
    z, norms = x.thin_product(basis)
    cross, _ = x.thin_product(z.conj(), transposed=True, norms=False)
    z, shares = _shares(z, norms)
    return cross, norms, z.astype(single(z.dtype)), shares


def _scan(terms: Terms, side: int, basis: Array) -> list[Array]:
    """Add up the first thing that each block's scan gives, and join the others."""
    step = partial(_scan_gram if terms.is_gram else _scan_product, basis)
    sources = terms.sources[::-1] if side else terms.sources
    parts = collect(step, *sources, least_rows=SCANNED_ROWS, row_flops=4 * basis.size)
    crosses, *per_term = zip(*parts, strict=True)
    return [sum(crosses[1:], crosses[0]), *map(np.concatenate, per_term)]


def _tightness(measured: Array, bounds: Array) -> float:
    """Return the mean of measured/bounds, in which each counts by its measured size."""
    ratios = measured / np.where(bounds > 0, bounds, 1)
    return float(np.einsum("i,i->", measured, ratios) / (measured.sum() or 1))


def _deflate_product(terms: Terms, side: int, basis: Array) -> tuple[Sizes, Deflation | None]:
    """Take B = Vᴴ, which leaves the least of each row."""
    cross, x_norms, y_norms, measured = _scan(terms, side, basis)
    order = -1 if side else 1
    whole = terms.sizes_from([x_norms, y_norms][::order])
    if abs(whole.exponent) > _LARGEST_EXPONENT or not np.isfinite(cross).all():
        return whole, None
    fit, cross = basis.conj().T, cross * 2.0**-whole.exponent
    roots = np.sqrt(safe_norms(cross))[:, None]
    known = [fit * roots, cross.T / np.where(roots > 0, roots, 1)][::order]
    shares = np.sqrt(measured**2 + LEAST_REST**2)
    left, right = [x_norms * shares, y_norms][::order]
    sizes = Sizes(left, right, whole.relative * shares, whole.exponent)
    tightness = _tightness(whole.relative * measured, sizes.relative)
    return whole, Deflation(terms, side, basis, fit, known, sizes, tightness)


def _image_norms(matrix: Array, block: Block) -> Array:
    return np.sqrt(block.image_squares(matrix))


def _deflate_gram(terms: Terms, basis: Array) -> tuple[Sizes, Deflation | None]:
    """Fit B to make ZᴴR zero, so that the rest is RᴴR and every estimate is semidefinite."""
    cross, norms, z, measured = _scan(terms, 0, basis)
    whole = terms.sizes_from([norms])
    if abs(whole.exponent) > _LARGEST_EXPONENT or not np.isfinite(cross).all():
        return whole, None
    cross = cross.T * 2.0**-whole.exponent
    upper, failed = blas.cholesky(cross @ basis)
    known = blas.solve_upper(upper, cross, adjoint=True)
    fit = blas.solve_upper(upper, known)
    if failed or not np.linalg.norm(fit) < _LARGEST_FIT:
        return whole, None
    # The fit moves each row's rest by z(B − Vᴴ), whose norm a small triangle gives.
    triangle = blas.triangle(np.asfortranarray(fit.conj().T - basis), basis.shape[1])
    moves = per_row(partial(_image_norms, triangle.conj().T.astype(z.dtype)), in_memory(z))
    shares = np.sqrt(measured**2 + LEAST_REST**2) + moves
    sizes = Sizes(norms * shares, norms * shares, whole.relative * shares**2, whole.exponent)
    tightness = _tightness(whole.relative * (measured + moves) ** 2, sizes.relative)
    return whole, Deflation(terms, 0, basis, fit, [known], sizes, tightness)


def deflate(terms: Terms, side: int, basis: Array) -> tuple[Sizes, Deflation | None]:
    """Do what `Terms.scan` does, and in the same pass deflate one source, if that is safe."""
    return _deflate_gram(terms, basis) if terms.is_gram else _deflate_product(terms, side, basis)
