"""The result of an approximate product."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sketchla._stored import State, Stored
from sketchla._types import Array, DType, real
from sketchla.products.sample import Sample
from sketchla.products.terms import Presenter


@dataclass(frozen=True, repr=False, eq=False)
class Product(Stored):
    """An estimate of a product, with its error. ``np.asarray`` gives its value.

    Attributes
    ----------
    value : array
        Dense, in the shape that ``A @ B`` has.
    error : float or None
        The estimated ‖value − AB‖ in the Frobenius norm: a typical size, not a bound. It is None
        with ``sketch=``. With ``balanced=True`` it is measured after the scaling.
    samples : int
        The terms that were added up, or the rows of the sketch. With `rtol`, each direction that
        was summed exactly counts as one.
    exact : bool
        Whether nothing was left to chance.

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
    error: float | None
    samples: int
    exact: bool
    _errors: Callable[[], Any] | None = field(default=None)
    _not_stored = ("_errors",)

    def standard_errors(self) -> Any:
        """Return the estimated standard error of each entry, in the value's own units.

        The error of an entry that only a few rare terms feed is missed if none of them was drawn.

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
        if self._errors is None:
            raise ValueError("a product made with sketch= has no error estimate; use samples=")
        with np.errstate(all="ignore"):
            return self._errors()

    def _state(self) -> State:
        errors = self.standard_errors() if self._errors else None
        return {**super()._state(), "standard_errors": errors}

    def _restore(self, state: State) -> None:
        errors = state.pop("standard_errors")
        vars(self).update(state, _errors=None if errors is None else partial(copy.deepcopy, errors))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        value = self.value.numpy(force=True) if hasattr(self.value, "numpy") else self.value
        return np.asarray(value, dtype, copy=copy)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        error = None if self.error is None else f"{self.error:.3g}"
        return (
            f"Product(shape={tuple(self.value.shape)}, error={error}, samples={self.samples}, "
            f"exact={self.exact})"
        )


def _standard_errors(sample: Sample, present: Presenter, dtype: DType) -> Any:
    even, exponents = sample.with_even_columns()
    return present(even.standard_errors(), real(dtype), exponents)


def sampled_product(
    sample: Sample, value: Array, variance: float, present: Presenter, dtype: DType
) -> Product:
    """Build the result from a sample, its sum and that sum's variance."""
    exponent: Array | int = sample.exponent
    if sample.may_underflow(value):
        even, exponent = sample.with_even_columns()
        value = even.total()
    return Product(
        present(value, dtype, exponent),
        float(np.ldexp(np.sqrt(variance), sample.exponent)),
        len(sample.sizes),
        False,
        partial(_standard_errors, sample, present, dtype),
    )
