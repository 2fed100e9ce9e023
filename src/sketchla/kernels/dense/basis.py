"""The products of Gram-Schmidt, between some rows of a basis and the same rows of a block.

Each has a version by BLAS and a compiled one, and `products_for` chooses.
"""

import functools

import numpy as np

from sketchla._types import Array
from sketchla.kernels import blas
from sketchla.kernels.dense import tiles
from sketchla.kernels.fallback import falls_back
from sketchla.kernels.fused import LINE_BYTES, aligned, frozen

#: From this length the products outweigh their calls, and repay loading Numba.
COMPILE_FROM_ROWS = 1 << 14
#: The rows that are summed in registers, which are few enough to round little in float32, and the
#: columns: two lines of float32, so that a block that is overwritten has been read whole.
_PATCH = 256, 32


class BasisProducts:
    """By BLAS. The block is in C order, and all operands have its type."""

    def inner(self, basis: Array, block: Array) -> Array:
        """Return basisᵀ·conj(block)."""
        product: Array = basis.T @ block.conj()
        return product

    def add(self, block: Array, basis: Array, weights: Array) -> None:
        """block += basis·weights."""
        blas.add_product(block, basis, weights)

    def rotate(self, block: Array, weights: Array) -> None:
        """Overwrite the block's first columns with block·weights."""
        by_columns = block.strides[0] < block.strides[1]
        block[:, : weights.shape[1]] = (weights.T @ block.T).T if by_columns else block @ weights


@functools.lru_cache(32)
def _line_offsets(strides: tuple[int, int], itemsize: int, columns: int) -> Array:
    """Return where the cache lines of a patch start, if the basis is in Fortran order."""
    rows = np.arange(0, _PATCH[0] + 1, LINE_BYTES // itemsize)
    return np.add.outer(strides[1] * np.arange(columns), strides[0] * rows).ravel()


def _lines(block: Array) -> tuple[int, ...]:
    return (0,) * (block.strides[0] // LINE_BYTES)


def _multiply(out: Array, a: Array, weights: Array, *, adding: bool) -> int:
    """Leave out the rows after the last whole tile, and return the first of them."""
    from sketchla.kernels.dense import basis_loops
    from sketchla.kernels.dense.register_tile import TILE_HEIGHT

    whole = len(a) - len(a) % TILE_HEIGHT
    ahead, weights = _line_offsets(a.strides, a.itemsize, _PATCH[1]), frozen(weights, a.dtype)
    basis_loops.multiply(a[:whole], weights, _lines(out), _PATCH, ahead, adding, out)
    return whole


@falls_back
class _CompiledProducts(BasisProducts):
    def inner(self, basis: Array, block: Array) -> Array:
        from sketchla.kernels.dense import basis_loops
        from sketchla.kernels.dense.register_tile import TILE_HEIGHT

        out = aligned(block.dtype, basis.shape[1] + TILE_HEIGHT, block.shape[1])
        ahead = _line_offsets(basis.strides, basis.itemsize, TILE_HEIGHT)
        basis_loops.add_inner(basis, block, _lines(block), _PATCH[0], ahead, out)
        return out[: basis.shape[1]]

    def add(self, block: Array, basis: Array, weights: Array) -> None:
        rest = _multiply(block, basis, weights, adding=True)
        if rest < len(block):
            block[rest:] += basis[rest:] @ weights

    def rotate(self, block: Array, weights: Array) -> None:
        if weights.shape[1] < block.shape[1]:
            super().rotate(block, weights)
        elif (rest := _multiply(block, block, weights, adding=False)) < len(block):
            block[rest:] = block[rest:] @ weights


def products_for(block: Array, basis: Array) -> BasisProducts:
    """Return the quicker products for the whole of a block and a basis."""
    is_narrow = block.shape[1] * block.itemsize in (LINE_BYTES, 2 * LINE_BYTES)
    is_plain = block.flags.c_contiguous and block.dtype == basis.dtype and block.dtype.kind == "f"
    pays = is_narrow and is_plain and len(block) >= COMPILE_FROM_ROWS and tiles.available()
    return _CompiledProducts() if pays else BasisProducts()
