"""What every sketch can do."""

import operator
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sketchla._checks import require_memory
from sketchla._stored import Stored
from sketchla._types import FLOAT64, Array, MatrixLike, double
from sketchla.operators import as_operator
from sketchla.operators.audit import require_adjoint
from sketchla.operators.entries import OperatorRows, identity_blocks
from sketchla.rows import Job, Rows, as_rows, deliver, in_memory
from sketchla.rows.summaries import why_not_finite

#: An operator is sketched in blocks of vectors with this many entries, which take 64 MB.
_OPERATOR_BLOCK_ENTRIES = 1 << 23


class Sketch(Stored, ABC):
    """A random d×m matrix S that compresses m rows to d: write ``S @ A``.

    It keeps squared lengths on average, since E[SᵀS] = I, and is applied without being stored.
    `embedding` makes one that is large enough for a given accuracy.

    Attributes
    ----------
    shape : tuple of int
        (d, m).
    T
        The transpose, for ``S.T @ Y`` and ``A @ S.T``.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> S = sla.OSNAP(20, 1000, rng=0)
    >>> A = np.ones((1000, 3))
    >>> (S @ A).shape, (A.T @ S.T).shape, (S.T @ (S @ A)).shape
    ((20, 3), (3, 20), (1000, 3))
    >>> (sla.Gaussian(5, 20, rng=1) @ S).shape
    (5, 1000)
    """

    shape: tuple[int, int]
    # This makes NumPy and Dask leave `A @ S.T` to the sketch.
    __array_ufunc__ = None

    @abstractmethod
    def sketch_rows(self, *sources: Rows) -> list[Array]:
        """Return S·source for each source in double precision, from one pass and unchecked."""

    @abstractmethod
    def transpose_times(self, y: Array) -> Array:
        """Return Sᵀy for a matrix y, unchecked."""

    @property
    def T(self) -> "TransposedSketch":
        """The transpose."""
        return TransposedSketch(self)

    def require_rows(self, rows: Rows) -> None:
        """Refuse a source that does not have m rows."""
        _require_rows(rows, self.shape[1], self)

    def checked_sketches(self, *sources: Rows) -> list[Array]:
        """Return `sketch_rows`, refusing a wrong shape, NaN and infinity."""
        for rows in sources:
            self.require_rows(rows)
        results = self.sketch_rows(*sources)
        for rows, result in zip(sources, results, strict=True):
            _require_finite(result, rows)
        return results

    def apply(self, A: MatrixLike, *, progress: bool = False) -> Any:
        """Return ``S @ A``, with a progress bar if asked.

        Parameters
        ----------
        A : matrix, LinearOperator or vector with m rows
        progress : bool

        Returns
        -------
        ndarray or tensor
            Dense, with d rows.

        Examples
        --------
        >>> import numpy as np, sketchla as sla
        >>> sla.CountSketch(4, 100, rng=0).apply(np.ones(100)).shape
        (4,)
        """
        rows = OperatorRows(as_operator(A, "A")) if hasattr(A, "matvec") else as_rows(A, "A")
        with Job(progress, "sketch"):
            if isinstance(rows, OperatorRows):
                return _deliver(self._sketch_operator(rows), rows)
            return _deliver(self.checked_sketches(rows)[0], rows)

    def _sketch_operator(self, rows: OperatorRows) -> Array:
        """Take a product for each column of A or, if those are fewer, for each row of S."""
        self.require_rows(rows)
        (d, m), n, matrix, dtype = self.shape, rows.shape[1], rows.operator, double(rows.dtype)
        require_memory(2 * d * n * dtype.itemsize, "the sketch of A", "use fewer rows")
        width = max(1, _OPERATOR_BLOCK_ENTRIES // (m + n + d))
        if n <= d:
            images = (
                in_memory(matrix.times(e), "A") for e in identity_blocks(n, dtype, width=width)
            )
            return np.hstack([np.empty((d, 0)), *(self.sketch_rows(image)[0] for image in images)])
        require_adjoint(matrix, np.random.default_rng(0))
        own_rows = map(self.transpose_times, identity_blocks(d, FLOAT64, width=width))
        return np.vstack([matrix.adjoint_times(block).conj().T for block in own_rows])

    def __matmul__(self, other: Any) -> Any:
        return Composition(self, other) if isinstance(other, Sketch) else self.apply(other)

    def __rmatmul__(self, other: MatrixLike) -> Any:
        return _from_the_right(self.T, as_rows(other, "A"))

    def _project_rows(self, rows: Rows) -> Any:
        """Return ``rows @ S.T``."""
        return _from_the_right(self, rows)

    def toarray(self) -> Array:
        """Return the explicit d×m matrix.

        Examples
        --------
        >>> import sketchla as sla
        >>> abs(sla.CountSketch(3, 4, rng=0).toarray()).sum(axis=0)
        array([1., 1., 1., 1.])
        """
        d, m = self.shape
        require_memory(8 * d * (m + d), f"the entries of {self!r}", "apply it with @ instead")
        return self._entries()

    def _entries(self) -> Array:
        return self.transpose_times(np.eye(self.shape[0])).T

    def aslinearoperator(self) -> Any:
        """Return the sketch as a `scipy.sparse.linalg.LinearOperator`.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.OSNAP(10, 50, rng=0).aslinearoperator().shape
        (10, 50)
        """
        from scipy.sparse.linalg import LinearOperator

        back = self.T.__matmul__
        return LinearOperator(
            self.shape, self.apply, rmatvec=back, matmat=self.apply, rmatmat=back, dtype=FLOAT64
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape[0]}, {self.shape[1]})"


def require_sketch(value: object, name: str) -> Sketch:
    """Return an argument that must be a sketch."""
    if not isinstance(value, Sketch):
        raise TypeError(
            f"{name} must be a sketch such as sketchla.OSNAP(d, m), not {type(value).__name__}"
        )
    return value


def _require_rows(rows: Rows, expected: int, sketch: object) -> None:
    if rows.shape[0] != expected:
        raise ValueError(
            f"{rows.name} has length {rows.shape[0]} where {sketch!r} needs {expected}; "
            "make the sketch with the matching size"
        )


def _require_finite(result: Array, rows: Rows) -> None:
    if not np.isfinite(result).all():
        raise why_not_finite(f"the sketch of {rows.name}", rows)


def _deliver(result: Array, rows: Rows) -> Any:
    if result.dtype != rows.dtype:
        with np.errstate(over="ignore"):
            result = result.astype(rows.dtype)
        _require_finite(result, rows)
    return deliver(result[:, 0] if rows.is_vector else result, rows.device)


def _from_the_right(transposed: "Sketch | TransposedSketch", rows: Rows) -> Any:
    return transposed @ rows if rows.is_vector else (transposed @ rows.transposed()).T


class TransposedSketch:
    """The m×d transpose of a sketch."""

    __array_ufunc__ = None

    def __init__(self, sketch: Sketch) -> None:
        self.T = sketch
        self.shape = sketch.shape[::-1]

    def __matmul__(self, other: MatrixLike) -> Any:
        rows = as_rows(other, "Y")
        _require_rows(rows, self.shape[1], self)
        require_memory(8 * self.shape[0] * rows.shape[1], f"{self!r} @ Y", "give Y fewer columns")
        whole = rows.read(0, rows.shape[0])
        y = whole.entries_of(whole, double(rows.dtype))
        _require_finite(y, rows)
        return _deliver(self.T.transpose_times(y), rows)

    def __rmatmul__(self, other: MatrixLike) -> Any:
        return self.T._project_rows(as_rows(other, "A"))

    def toarray(self) -> Array:
        """Return the explicit m×d matrix."""
        return self.T.toarray().T

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.T, "T")

    def __repr__(self) -> str:
        return f"{self.T!r}.T"


class Composition(Sketch):
    """The product of two sketches, applied one after the other."""

    def __init__(self, outer: Sketch, inner: Sketch) -> None:
        if outer.shape[1] != inner.shape[0]:
            raise ValueError(
                f"cannot compose {outer!r} with {inner!r}: the first needs {inner.shape[0]} columns"
            )
        self.outer, self.inner = outer, inner
        self.shape = outer.shape[0], inner.shape[1]

    def sketch_rows(self, *sources: Rows) -> list[Array]:
        return self.outer.sketch_rows(*map(in_memory, self.inner.sketch_rows(*sources)))

    def transpose_times(self, y: Array) -> Array:
        return self.inner.transpose_times(self.outer.transpose_times(y))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.matmul, (self.outer, self.inner)

    def __repr__(self) -> str:
        return f"({self.outer!r} @ {self.inner!r})"
