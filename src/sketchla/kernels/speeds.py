"""What a plan must know of the dense kernels in order to price them."""

from sketchla._types import DType
from sketchla.kernels.dense import tiles

#: `Block.thin_product` multiplies this many columns at a time, so fewer cost as much.
THIN_COLUMNS = tiles.THIN_COLUMNS
#: Whether `Block.add_normal_equations` quantizes a large dense block of this width and type.
quantizes_gram = tiles.quantizes


def gram_uses_blas(columns: int) -> bool:
    """Tell whether the Gram matrix of this many columns is one BLAS call on every processor."""
    return columns not in tiles.GRAM_COLUMNS


def fuses_thin_products(dtype: DType) -> bool:
    """Tell whether `Block.thin_product` reads a large dense block of this type only once."""
    return dtype.kind != "c" and tiles.available()
