"""The result of an approximate product."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sketchla._stored import State, Stored
from sketchla._types import Array
from sketchla.products.estimate import Estimate
from sketchla.products.rounded import Rounding


@dataclass(frozen=True, slots=True)
class _KnownErrors:
    """Error bars that need no more work."""

    error: float | None
    entries: Any = None

    def standard_errors(self) -> Any:
        return copy.deepcopy(self.entries)


@dataclass(frozen=True, repr=False, eq=False)
class Product(Stored):
    """An estimate of a product, with its error. ``np.asarray`` gives its value.

    Attributes
    ----------
    value : array
        Dense, in the shape that ``A @ B`` has.
    samples : int
        How many terms were added up, or how many rows the sketch had. With `rtol`, the product may
        be deflated: computed exactly along a few leading directions. Each counts as one sample.
    exact : bool
        True if the product was computed exactly. It is False if all terms of a double-precision
        product were multiplied in single precision.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> p = sla.matmul([[1, 2]], [[3], [4]], rtol=0.1)
    >>> p
    Product(shape=(1, 1), error=0, samples=2, exact=True)
    >>> np.asarray(p)
    array([[11.]])
    """

    value: Any
    samples: int
    exact: bool
    _errors: Estimate | Rounding | _KnownErrors
    #: The indices and the weights.
    _drawn: tuple[Array | None, Array | None] = (None, None)

    @classmethod
    def _unsampled(cls, value: Any, samples: int, *, exact: bool) -> Self:
        return cls(value, samples, exact, _KnownErrors(0.0 if exact else None))

    @classmethod
    def _rounded(cls, value: Any, rounding: Rounding, count: int) -> Self:
        return cls(value, count, False, rounding, (np.arange(count), np.ones(count)))

    @classmethod
    def _sampled(
        cls, estimate: Estimate, indices: Array | None, expected: Array, directions: int = 0
    ) -> Self:
        return cls(
            estimate.value, len(expected) + directions, False, estimate, (indices, 1 / expected)
        )

    @property
    def error(self) -> float | None:
        """The estimated ‖value − AB‖ in the Frobenius norm: a typical size, not a bound.

        It is None with ``sketch=``. With ``balanced=True`` it is measured after the scaling. With
        other `probabilities` than "optimal", its first use reads the operands.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.matmul([1, 2], [3, 4], rtol=0).error
        0.0
        """
        return self._errors.error

    @property
    def indices(self) -> Array | None:
        """The terms that were drawn, in order: columns of A and rows of B. None with ``sketch=``.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.matmul([1, 0, 2], [3, 4, 5], samples=1, rng=0).indices
        array([2])
        """
        return np.arange(self.samples) if self.exact else self._drawn[0]

    @property
    def weights(self) -> Array | None:
        """The factor of each drawn term: the value is ``(A[:, indices] * weights) @ B[indices]``.

        A deflated product has fewer weights than `samples`, and they apply only to the part of each
        term outside the directions that were computed exactly. None with ``sketch=``.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.matmul([1, 0, 2], [3, 4, 5], samples=1, rng=0).weights
        array([1.3])
        """
        return np.ones(self.samples) if self.exact else self._drawn[1]

    def standard_errors(self) -> Any:
        """Return the estimated standard error of each entry, in the value's own units.

        They measure the randomness of the sampling, not noise in the data. They allow for rare
        terms that were not drawn, so the first call reads the operands again.

        Returns
        -------
        array of the value's shape

        Examples
        --------
        >>> import numpy as np, sketchla as sla
        >>> X = np.random.default_rng(0).standard_normal((5000, 2))
        >>> sla.gram(X, samples=500, rng=0).standard_errors().shape
        (2, 2)
        """
        if self.exact:
            return abs(self.value) * 0
        if self.error is None:
            raise ValueError("a product made with sketch= has no error estimate; use samples=")
        return self._errors.standard_errors()

    def _state(self) -> State:
        state = {name: getattr(self, name) for name in ("value", "error", "samples", "exact")}
        return {**state, "standard_errors": self._errors.standard_errors(), "drawn": self._drawn}

    def _restore(self, state: State) -> None:
        errors = _KnownErrors(state.pop("error"), state.pop("standard_errors"))
        vars(self).update(_errors=errors, _drawn=state.pop("drawn", (None, None)), **state)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        value = self.value.numpy(force=True) if hasattr(self.value, "numpy") else self.value
        return np.asarray(value, dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        error = None if self.error is None else f"{self.error:.3g}"
        return (
            f"Product(shape={tuple(self.value.shape)}, error={error}, samples={self.samples}, "
            f"exact={self.exact})"
        )
