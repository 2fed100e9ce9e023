"""The result of `trace`, `logdet` and `diagonal`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sketchla._stored import Stored


@dataclass(frozen=True, eq=False, repr=False)
class TraceResult(Stored):
    """A trace, a log-determinant or a diagonal, and how far it may be off.

    Attributes
    ----------
    value : number, or for `diagonal` an array
    error : float, or for `diagonal` an array
        The true value is within this distance with the probability `confidence`. It covers the
        bias of quadrature as well as the noise of sampling, and is zero for an exact value.
    exact : bool
        True if the value was computed exactly, to rounding.
    method : {"hutchinson", "lanczos", "diagonal", "cholesky", "eigenvalues"}
        The first two estimate, and the others are exact.
    products : int
        How many vectors A was multiplied by.

    Examples
    --------
    >>> import sketchla as sla
    >>> t = sla.trace([[2.0, 1.0], [1.0, 3.0]])
    >>> t.value, t.error, t.exact, float(t), f"{t:.2f}"
    (5.0, 0.0, True, 5.0, '5.00')
    """

    value: Any
    error: Any
    exact: bool
    method: str
    products: int

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.value, dtype, copy=copy)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            shown = f"{len(self.value):,} entries"
        else:
            shown = f"{self.value:.8g}" + ("" if self.exact else f" ± {self.error:.2g}")
        how = f"exact={self.exact}, method={self.method!r}, products={self.products}"
        return f"TraceResult({shown}, {how})"
