"""Block Gram-Schmidt with reorthogonalization, for blocks of any rank.

Within a block the columns are made orthonormal from their Gram matrix, by the SVQB method of
Stathopoulos and Wu (2002), so that all the work on tall matrices is matrix products.
"""

from typing import NamedTuple

import numpy as np

from sketchla._types import Array, DType, double, real
from sketchla.kernels.block import squared_norms
from sketchla.linalg.tall import TallProducts

#: A round that leaves this share of every direction's squared length adds only rounding errors.
_LITTLE_LOST = 0.5
#: A unit column that shrinks to this length in a round lay in the span of the others.
_COLLAPSED = 1e-2
#: A column's part in all the older columns together that counts as rounding.
_ORTHOGONAL_IN_EPS = 4
#: Two rounds are usual. Each gains half the digits, and a replaced column needs two more.
_MOST_ROUNDS = 12


class Older(NamedTuple):
    """The first columns of a basis, to which a block is orthogonal but for amplified rounding."""

    columns: int
    #: Those columns times a few Gaussian vectors, which show the size of a block's part in them.
    sketch: Array

    def are_orthogonal_to(self, block: Array, tall: TallProducts) -> bool:
        """Tell whether a sweep over them would change these unit columns only by rounding."""
        squares = squared_norms(tall.inner(self.sketch, block)) / self.sketch.shape[1]
        return bool(squares.max() <= (_ORTHOGONAL_IN_EPS * float(np.finfo(block.dtype).eps)) ** 2)


def gaussian_block(rng: np.random.Generator, length: int, width: int, dtype: DType) -> Array:
    """Return a matrix in C order whose real and imaginary parts are standard normal."""
    parts = 2 if dtype.kind == "c" else 1
    block: Array = rng.standard_normal((length, parts * width), real(dtype)).view(dtype)
    return block


def _inverse_root(gram: Array, eps: float) -> tuple[Array, Array, float]:
    """Return X with XᴴGX ≈ I, its inverse, and G's least eigenvalue, for G of unit diagonal."""
    identity = np.eye(len(gram))
    excess = gram - identity
    if np.linalg.norm(excess) < np.sqrt(eps) / 2:
        return identity - excess / 2, identity + excess / 2, 1.0
    values, vectors = np.linalg.eigh(gram)
    roots = np.sqrt(np.maximum(values, eps * values[-1]))
    if values[0] > _LITTLE_LOST:
        # The symmetric root changes the columns least. A rotation would spread a direction that A
        # magnifies over all of them, and with it the rounding of its product.
        root, inverse = ((vectors * (f - 1)) @ vectors.conj().T for f in (1 / roots, roots))
        return identity + root, identity + inverse, float(values[0])
    return vectors / roots, roots[:, None] * vectors.conj().T, float(values[0])


def orthogonalize(
    block: Array,
    basis: Array,
    rng: np.random.Generator,
    tall: TallProducts,
    *,
    older: Older | None = None,
) -> tuple[Array, Array]:
    """Overwrite a block in C order with Q, orthonormal and orthogonal to an orthonormal basis.

    Return H and R, for which the block was basis·H + Q·R. Where it has too few directions of its
    own, Q gets random ones, whose rows of R are zero. The `older` columns of the basis are swept
    once instead of twice, or not at all if the block turns out orthogonal to them.
    """
    (length, width), wide = block.shape, double(block.dtype)
    eps = float(np.finfo(block.dtype).eps)
    along, own = np.zeros((basis.shape[1], width), wide), np.eye(width, dtype=wide)
    for done in range(_MOST_ROUNDS):
        skips = older is not None and (not done or older.are_orthogonal_to(block, tall))
        first, removed = older.columns if older and skips else 0, np.zeros(width)
        if first < basis.shape[1]:
            parts = tall.inner(basis[:, first:], block)
            tall.subtract(block, basis[:, first:], parts)
            along[first:] += parts @ own
            removed = squared_norms(parts)
        gram = tall.inner(block, block)
        squares = gram.diagonal().real
        norms = np.sqrt(squares)
        if not done:
            size = np.sqrt((squares + removed).max())
        # Rounding that lies exactly along other columns comes back in each round, so the bar rises.
        is_rounding = norms * np.linalg.norm(own, axis=1) <= eps * size * 2.0**done / 8
        lost = (squares < np.finfo(block.dtype).tiny / eps) | (
            is_rounding & (norms < _COLLAPSED) & (done > 0)
        )
        if lost.any():
            block[:, lost] = gaussian_block(rng, length, int(lost.sum()), block.dtype)
            own[lost] = 0
            continue
        root, inverse, least = _inverse_root(gram / norms / norms[:, None], eps)
        tall.transform(block, root / norms[:, None])
        own = (inverse * norms) @ own
        if (done or not first) and least * (squares / (squares + removed)).min() > _LITTLE_LOST:
            return along, own
    raise np.linalg.LinAlgError(f"no room for {width} more orthonormal vectors of length {length}")
