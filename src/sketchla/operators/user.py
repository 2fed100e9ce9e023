"""A user's own operator: SciPy's `LinearOperator`, PyLops', or anything with `matvec`."""

from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.operators.base import Operator
from sketchla.rows.casts import working_dtype
from sketchla.rows.job import current_job, user_settings


class UserOperator(Operator):
    """Calls the user's products under the user's settings, and checks what they return."""

    def __init__(self, wrapped: Any, name: str) -> None:
        shape: Any = getattr(wrapped, "shape", None)
        if np.shape(shape) != (2,):
            raise TypeError(
                f"{name} has a matvec, but its shape is {shape!r}; set it to (rows, columns)"
            )
        self.wrapped, self.name, self.shape = wrapped, name, (int(shape[0]), int(shape[1]))
        self.dtype = working_dtype(np.dtype(getattr(wrapped, "dtype", None)), name)

    def times(self, vectors: Array) -> Array:
        return self._multiply("matmat", "matvec", vectors, self.shape[0])

    def adjoint_times(self, vectors: Array) -> Array:
        try:
            return self._multiply("rmatmat", "rmatvec", vectors, self.shape[1])
        except (AttributeError, NotImplementedError, TypeError) as error:
            # Which of these a missing adjoint raises depends on how the operator was built.
            if self._has_adjoint():
                raise
            raise TypeError(
                f"{self.name} has no adjoint product, which this call needs; give it an rmatvec"
            ) from error

    def _has_adjoint(self) -> bool:
        if not hasattr(self.wrapped, "rmatvec"):
            return False
        try:
            self.wrapped.rmatvec(np.zeros(self.shape[0], self.dtype))
        except NotImplementedError:
            return False
        return True

    def _multiply(self, of_block: str, of_vector: str, vectors: Array, length: int) -> Array:
        dtype, k = self.product_type(vectors), vectors.shape[1]
        # A real operator need not know of complex numbers. The copy is the user's to overwrite.
        split = dtype.kind == "c" and self.dtype.kind != "c"
        given = np.hstack([vectors.real, vectors.imag]) if split else np.array(vectors, dtype)
        if not given.size:
            return np.zeros((length, k), dtype)
        job = current_job()
        if job:
            job.begin_pass({self.name}, self.shape[0])
        with user_settings():
            product = self._call(of_block, of_vector, given, length)
        if job:
            job.advance(self.shape[0])
        if product.dtype.kind == "c" and self.dtype.kind != "c":
            raise TypeError(
                f"{self.name} has dtype {self.dtype}, but returned a complex product; "
                "declare it complex, or return the real part"
            )
        if not np.isfinite(product).all() and np.isfinite(vectors).all():
            raise ValueError(
                f"{self.name} returned NaN or infinity for finite vectors; check its {of_vector}"
            )
        return np.array(product[:, :k] + 1j * product[:, k:] if split else product, dtype)

    def _call(self, of_block: str, of_vector: str, given: Array, length: int) -> Array:
        if self.multiplies_blocks(of_block) and given.shape[1] > 1:
            product = np.asarray(getattr(self.wrapped, of_block)(given))
            return self._shaped(product, of_block, (length, given.shape[1]))
        columns = []
        for vector in np.ascontiguousarray(given.T):
            try:
                # Copied, since a product may return the same buffer each time.
                column = np.array(getattr(self.wrapped, of_vector)(vector))
            except ValueError as error:
                # SciPy and PyLops reshape the result themselves, and let NumPy complain.
                if "reshape" not in str(error):
                    raise
                raise ValueError(
                    f"{self.name}.{of_vector} failed on a wrong shape ({error}); make it turn "
                    f"{len(vector)} entries into {length}"
                ) from error
            columns.append(self._shaped(column.ravel(), of_vector, (length,)))
        return np.stack(columns, axis=1)

    def multiplies_blocks(self, of_block: str) -> bool:
        """Tell whether there is a product of blocks that is more than a loop over the columns.

        SciPy's own loop hands over n×1 matrices, which `lambda x: diagonal * x` gets wrong.
        """
        given = getattr(self.wrapped, f"_CustomLinearOperator__{of_block}_impl", True)
        return given is not None and hasattr(self.wrapped, of_block)

    def _shaped(self, product: Array, method: str, shape: tuple[int, ...]) -> Array:
        if product.shape != shape:
            raise ValueError(
                f"{self.name}.{method} returned the shape {product.shape}, not {shape}; "
                f"make it agree with {self.name}.shape, which is {self.shape}"
            )
        return product
