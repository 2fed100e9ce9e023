"""What every operator can do."""

from abc import ABC, abstractmethod

import numpy as np

from sketchla._types import Array, DType, real
from sketchla.kernels.block import squared_norms


class Operator(ABC):
    """A matrix A that multiplies blocks of vectors, which are two-dimensional arrays.

    The arithmetic and the result have the precision of the block: float32 vectors ask for float32
    speed, and float64 vectors get float64 accuracy even from float32 entries. A result is a new
    NumPy array, which the caller may overwrite.
    """

    #: The argument that error messages blame.
    name: str
    shape: tuple[int, int]
    #: The type of the entries.
    dtype: DType

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """Return A·vectors."""

    @abstractmethod
    def adjoint_times(self, vectors: Array) -> Array:
        """Return Aᴴ·vectors."""

    def normal_times(self, vectors: Array) -> tuple[Array, Array]:
        """Return AᴴA·vectors, and the squared column norms of A·vectors in float64."""
        image = self.times(vectors)
        return self.adjoint_times(image), squared_norms(image)

    def both_products(self, vectors: Array) -> tuple[Array, Array]:
        """Return A·vectors and AᴴA·vectors."""
        image = self.times(vectors)
        return image, self.adjoint_times(image)

    def adjoint(self) -> "Operator":
        """Return the operator of Aᴴ."""
        return Adjoint(self)

    def product_type(self, vectors: Array) -> DType:
        """Return the type of a product: the vectors' precision, complex if either factor is."""
        is_complex = "c" in (self.dtype.kind, vectors.dtype.kind)
        return np.promote_types(real(vectors.dtype), "F" if is_complex else "f")


class Adjoint(Operator):
    """Aᴴ, by exchanging the two products of A."""

    def __init__(self, original: Operator) -> None:
        self.original = original
        self.name, self.shape, self.dtype = original.name, original.shape[::-1], original.dtype

    def times(self, vectors: Array) -> Array:
        return self.original.adjoint_times(vectors)

    def adjoint_times(self, vectors: Array) -> Array:
        return self.original.times(vectors)

    def adjoint(self) -> Operator:
        return self.original
