"""Summing the terms exactly along a few directions, so that only the rest is left to sampling.

With Z = XV, write X = ZB + R. Then XᵀY = Bᵀ(ZᵀY) + RᵀY: a few known terms, which the scan adds up,
and n smaller ones. B is Vᴴ, except for a Gram matrix. There B is fitted to make ZᴴR zero, so that
the rest is RᴴR and every estimate is positive semidefinite.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from sketchla._types import Array, DType, single
from sketchla.kernels import blas
from sketchla.kernels.blas import cholesky, solve_upper
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import DenseBlock
from sketchla.linalg.small import safe_norms
from sketchla.products.sample import Sample
from sketchla.products.terms import Sizes, Terms
from sketchla.rows import collect, in_memory, per_row

#: The least share of a row's norm that its rest is said to have: this covers all rounding.
LEAST_REST = 1e-3
# A larger B means that the directions missed the main rows, and would magnify rounding.
_LARGEST_FIT = 100.0


def _scan(basis: Array, _: int, own: DenseBlock, other: DenseBlock | None = None) -> list[Array]:
    """Return YᵀZ; the norms of X's rows, of Y's, and of X's rest as a share of its rows.

    For a Gram matrix Y is X, Z is conjugated, and Z's rows follow, as shares too.
    """
    z, own_norms = own.thin_product(basis)
    cross, other_norms = (other or own).thin_product(z if other else z.conj(), transposed=True)
    z /= np.where(own_norms > 0, own_norms, 1)[:, None]
    shares = np.sqrt(np.maximum(1 - type(own)(z).row_squares(), 0) + LEAST_REST**2)
    norms = np.stack([own_norms, other_norms, shares])
    return [cross, norms] if other else [cross, norms, z.astype(single(z.dtype))]


def _image_norms(matrix: Array, block: Block) -> Array:
    return np.sqrt(block.image_squares(matrix))


def _fit(cross: Array, basis: Array) -> tuple[Array, Array] | None:
    """Return B and the known terms of a Gram matrix, from Xᵀconj(Z); or None if B is unsafe."""
    upper, failed = cholesky(cross.T @ basis)
    if failed:
        return None
    known = solve_upper(upper, cross.T, adjoint=True)
    fit = solve_upper(upper, known)
    return (fit, known) if np.linalg.norm(fit) < _LARGEST_FIT else None


@dataclass(slots=True)
class Deflation:
    """A product as a few known terms, and the rest of each of its own."""

    terms: Terms
    #: Which source is X; V; and B.
    side: int
    basis: Array
    fit: Array
    #: Upper bounds on the sizes of what is left of the terms.
    sizes: Sizes
    #: The known terms' factor in each source, in the unit of those sizes.
    known: list[Array]

    @classmethod
    def scan(cls, terms: Terms, side: int, basis: Array) -> tuple[Sizes, Self | None]:
        """Do what `Terms.scan` does, and in the same pass deflate by an orthonormal basis."""
        step = -1 if side else 1
        hints = {"least_rows": 8192, "row_flops": 4 * basis.size}
        crosses, all_norms, *images = zip(
            *collect(partial(_scan, basis), *terms.sources[::step], **hints), strict=True
        )
        cross, (own, other, shares) = (
            sum(crosses[1:], crosses[0]),
            np.concatenate(all_norms, axis=1),
        )
        whole = terms.sizes_from([own, other][: len(terms.sources)][::step])
        if abs(whole.exponent) > 800 or not np.isfinite(cross).all():
            return whole, None
        fit, unit = basis.conj().T, 2.0**-whole.exponent
        if not terms.is_gram:
            cross = cross * unit
            roots = np.sqrt(safe_norms(cross))[:, None]
            known = [fit * roots, cross.T / np.where(roots > 0, roots, 1)][::step]
            left, right = [own * shares, other][::step]
            sizes = Sizes(left, right, whole.relative * shares, whole.exponent)
            return whole, cls(terms, side, basis, fit, sizes, known)
        fitted = _fit(cross * unit, basis)
        if fitted is None:
            return whole, None
        # The fit moves each row's rest by z(B − Vᴴ), whose norm a small triangle gives.
        moves = blas.triangle(np.asfortranarray(fitted[0].conj().T - basis), basis.shape[1])
        z = in_memory(np.concatenate(images[0]))
        rest = own * (shares + per_row(partial(_image_norms, moves.conj().T.astype(z.dtype)), z))
        sizes = Sizes(rest, rest, np.square(rest * unit**0.5), whole.exponent)
        return whole, cls(terms, side, basis, fitted[0], sizes, [fitted[1]])

    def sample(self, indices: Array, probabilities: Array, dtype: DType) -> Sample:
        """Return the rest of these terms, and the known terms as ones that are kept exactly."""
        k = len(self.fit)
        # Reading the last term k more times makes room for them without a copy.
        indices, probabilities = (np.pad(part, (0, k), "edge") for part in (indices, probabilities))
        sample = Sample.take(
            self.terms, self.sizes, indices, probabilities, 1 - probabilities, dtype
        )
        rows = sample.blocks[self.side].data
        blas.add_product(rows, blas.product(rows, self.basis.astype(rows.dtype)), -self.fit)
        for block, known in zip(sample.blocks, self.known, strict=True):
            block.data[-k:] = known * 2.0 ** ((self.sizes.exponent - sample.exponent) / 2)
        sample.chance[-k:] = 0
        norms = [block.row_norms() for block in sample.blocks]
        sample.sizes = norms[0] * norms[-1]
        return sample
