"""`Kernel`: a matrix whose entries are a function of two points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sketchla._checks import flag, require_memory
from sketchla._stored import Stored
from sketchla._types import Array, DType, MatrixLike
from sketchla.kernels.pairwise.formula import ABSOLUTE, SQUARED
from sketchla.psd.named import check_points, formula_of, read_parameters
from sketchla.rows import Job, Rows, as_rows, deliver
from sketchla.rows.casts import working_dtype
from sketchla.rows.kernel import KernelRows
from sketchla.rows.labels import Labels, require_aligned
from sketchla.rows.points import UserPairwise, read_points, unit_rows, without_rounded_offsets
from sketchla.rows.summaries import why_not_finite

#: Two ways to compute one entry may differ by this share, in units of their precision.
_ROUNDINGS = 100


class Kernel(Stored):
    """The matrix of k(xᵢ, yⱼ), which is never stored. Pass it wherever a matrix is expected.

    Tiles are computed when they are needed, on threads and in float64. Distances come from the
    differences of coordinates, so points far from the origin lose no accuracy.

    Parameters
    ----------
    X : (m, d) matrix
        A point in each row, dense or sparse. The points are held in memory, and an array is not
        copied, so leave it unchanged.
    kernel : str or function
        One of scikit-learn's names, with its meaning and defaults: "rbf", "laplacian", "linear",
        "poly" or "polynomial", "sigmoid", "cosine", "chi2", "additive_chi2". Or "matern". Or a
        function that maps two blocks of points to their matrix; threads may call it at once.
    Y : (n, d) matrix, optional
        The points of the columns. By default they are X.
    gamma, degree, coef0 : float, optional
        As in scikit-learn. For "matern", `gamma` is the reciprocal of the length scale, by
        default 1.
    nu : float, optional
        The smoothness of "matern", by default 1.5.

    Attributes
    ----------
    shape : (m, n)
    dtype : dtype
        float32 if the points are, and else float64. A function decides its own type.

    Examples
    --------
    >>> import sketchla as sla
    >>> K = sla.Kernel([[0.0], [1.0], [3.0]], "rbf", gamma=0.5)
    >>> (K @ [1.0, 0.0, 0.0]).round(3)
    array([1.   , 0.607, 0.011])
    >>> sla.eigh(K, k=1).values.round(3)
    array([1.624])
    """

    # NumPy then leaves `array @ K` to this class.
    __array_ufunc__ = None
    _not_stored = ("_labels",)
    _labels = Labels(), Labels()

    def __init__(
        self,
        X: MatrixLike,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        Y: MatrixLike = None,
        *,
        gamma: float | None = None,
        degree: float | None = None,
        coef0: float | None = None,
        nu: float | None = None,
    ) -> None:
        sources = [as_rows(X, "X"), *([] if Y is None or Y is X else [as_rows(Y, "Y")])]
        _require_same_features(sources[0], sources[-1])
        given = {"gamma": gamma, "degree": degree, "coef0": coef0, "nu": nu}
        points = list(map(read_points, sources))
        self._kernel, self._device, self._flipped = kernel, sources[0].device, False
        self._parameters = read_parameters(kernel, given, sources[0].shape[1])
        self._labels = sources[0].labels[0], sources[-1].labels[0]
        self.shape = sources[0].shape[0], sources[-1].shape[0]
        self.dtype: DType = np.result_type(*(rows.dtype for rows in sources))
        if isinstance(kernel, str):
            formula = formula_of(kernel, self._parameters)
            for rows, held in zip(sources, points, strict=True):
                check_points(kernel, formula, held, rows.name)
            if formula.term in (SQUARED, ABSOLUTE):
                points = without_rounded_offsets(sources, points)
            elif kernel == "cosine":
                points = list(map(unit_rows, points))
        elif 0 not in self.shape:
            # Blocks of unequal lengths show at once a function that returns the wrong shape.
            corner = UserPairwise(kernel, None).call(points[0][:2], points[-1][:3])
            self.dtype = working_dtype(corner.dtype, "kernel")
            if len(points) == 1:
                _refuse_white_noise(kernel, points[0][:2], corner)
        self._x, self._y = points[0], points[1] if len(points) > 1 else None

    def _as_rows(self, name: str) -> KernelRows:
        """Return the matrix as a source; this is what `as_rows` calls."""
        kernel = self._kernel
        rule = (
            formula_of(kernel, self._parameters)
            if isinstance(kernel, str)
            else UserPairwise(kernel, self.dtype)
        )
        rows = KernelRows(self._x, self._y, rule, self.dtype, name)
        rows.device, rows.labels = self._device, self._labels
        return rows.transposed() if self._flipped else rows

    @property
    def T(self) -> "Kernel":
        """The transpose."""
        twin = self.__copy__()
        twin.shape, twin._flipped = self.shape[::-1], not self._flipped
        return twin

    def dot(self, V: MatrixLike, *, progress: bool = False) -> Any:
        """Return ``K @ V`` for a vector or a matrix, with a progress bar if asked.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.Kernel([[1.0, 2.0]], "linear", Y=[[1.0, 0.0], [0.0, 1.0]]).dot([10.0, 1.0])
        array([12.])
        """
        return self._times(as_rows(V, "V"), flag(progress, "progress"))

    def _times(self, other: Rows, progress: bool = False) -> Any:
        (m, n), k = self.shape, other.shape[1]
        if other.shape[0] != n:
            raise ValueError(
                f"{other.name} has length {other.shape[0]} where the kernel has {n} points; "
                "give one entry for each, or to predict, pass the fitted points as Y="
            )
        dtype = np.result_type(self.dtype, other.dtype)
        size = (m + 3 * n) * k * dtype.itemsize
        require_memory(size, f"the product with {other.name}", "use fewer columns")
        with Job(progress, "kernel"):
            rows = self._as_rows("K")
            require_aligned(rows.transposed(), other)
            product = rows.times(other.dense(dtype), dtype)
            if not np.isfinite(product).all():
                raise why_not_finite(f"the product of the kernel and {other.name}", other)
        device = other.device if self._device is None else self._device
        return deliver(product[:, 0] if other.is_vector else product, device)

    def __matmul__(self, other: MatrixLike) -> Any:
        is_sketch = getattr(other, "__array_ufunc__", True) is None
        return NotImplemented if is_sketch and not isinstance(other, Kernel) else self.dot(other)

    def __rmatmul__(self, other: MatrixLike) -> Any:
        rows = as_rows(other, "V")
        return self.T._times(rows) if rows.is_vector else self.T._times(rows.transposed()).T

    def diagonal(self) -> Any:
        """Return the diagonal, without computing the rest.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.Kernel([[1.0, 2.0], [3.0, 0.0]], "linear").diagonal()
        array([5., 9.])
        """
        with Job():
            return deliver(
                self._finite(self._as_rows("K").diagonal().astype(self.dtype)), self._device
            )

    def toarray(self, *, progress: bool = False) -> Any:
        """Return all the entries.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.Kernel([[1.0, 2.0], [3.0, 0.0]], "linear").toarray().tolist()
        [[5.0, 3.0], [3.0, 9.0]]
        """
        with Job(flag(progress, "progress"), "kernel"):
            return deliver(self._finite(self._as_rows("K").dense(self.dtype)), self._device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Kernel stores no entries to share; allow a copy")
        with Job():
            return np.asarray(self._finite(self._as_rows("K").dense(self.dtype)), dtype)

    def _finite(self, entries: Array) -> Array:
        """Refuse entries that the cast to float32 has taken out of range."""
        if not np.isfinite([entries.real.min(initial=0), entries.real.max(initial=0)]).all():
            raise why_not_finite("the kernel")
        return entries

    def aslinearoperator(self) -> Any:
        """Return the matrix as a `scipy.sparse.linalg.LinearOperator`.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.Kernel([[0.0], [1.0]]).aslinearoperator().shape
        (2, 2)
        """
        from scipy.sparse.linalg import LinearOperator

        def back(vectors: Array) -> Any:
            return self.T.dot(vectors.conj()).conj()

        products = {"rmatvec": back, "matmat": self.dot, "rmatmat": back}
        return LinearOperator(self.shape, self.dot, dtype=self.dtype, **products)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value:g}" for name, value in self._parameters.items())
        return f"Kernel({self.shape[0]}×{self.shape[1]}, {self._kernel!r}{options})"


def _require_same_features(x: Rows, y: Rows) -> None:
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"X has {x.shape[1]} features and Y has {y.shape[1]}; give both the same columns"
        )
    names = [rows.labels[1].values for rows in (x, y)]
    if names[0] is not None and names[1] is not None and list(names[0]) != list(names[1]):
        raise ValueError("X and Y name their columns differently; pass Y[X.columns]")


def _refuse_white_noise(kernel: Any, points: Any, corner: Array) -> None:
    """scikit-learn's `WhiteKernel` shows in `diag`, but never between two blocks of points."""
    if not hasattr(kernel, "diag"):
        return
    rtol = _ROUNDINGS * float(np.finfo(points.dtype).eps)
    if not np.allclose(kernel.diag(points), corner.diagonal(), rtol, atol=0):
        raise ValueError(
            "kernel adds noise to its diagonal, as WhiteKernel does, which a function of two "
            "blocks of points cannot; leave that term out, and pass its level as ridge"
        )
