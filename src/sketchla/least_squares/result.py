"""The result of a least-squares solve."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketchla.least_squares.inference import ErrorSource, Inference


def brief(values: Any) -> str:
    """Format a number or an array on one line."""
    if hasattr(values, "numpy"):
        values = values.numpy(force=True)
    values = np.asarray(values)
    if values.ndim == 0:
        return f"{values.item():.8g}"
    if values.ndim == 2:
        return f"array of shape {values.shape}"
    return np.array2string(values, precision=6, threshold=6, max_line_width=200)


def listing(title: str, lines: dict[str, Any]) -> str:
    """Format a result as a title, and a name and a value on each line."""
    return "\n".join([title, *[f"{name:>16}: {text}" for name, text in lines.items()]])


@dataclass(frozen=True, repr=False, eq=False)
class LstsqResult(Inference):
    """A least-squares solution and what is known about it.

    The result refers to A and b, for `standard_errors` and `covariance`. A pickled copy leaves
    them behind.

    Attributes
    ----------
    x : array of shape (n,) or (n, k)
        The minimiser, and of all minimisers the one of least norm.
    intercept : number or array of shape (k,)
        Zero unless one was fitted.
    residual_norm : float or array of shape (k,)
        The weighted norm of Ax + intercept − b, without the ridge term.
    rank : int or None
        The rank of the problem solved: an intercept counts as a column, and a ridge makes the rank
        full. The iterative route may leave it None, and `cond` with it.
    cond : float or None
        An estimate of the condition number of A with its columns scaled to unit norm, or its rows
        if A is wide. Singular values that count as zero are left out.
    backward_error : float
        x is the exact solution of a problem whose A and b differ from yours by at most about this
        share, measured on columns of unit norm. With several right-hand sides, it is the largest.
    method : str
        The method that gave the answer: "gram", "sketch", "direct" or "iterative".
    passes : int
        How many times A was read.
    history : tuple of float
        The backward error at each round of refinement.

    Examples
    --------
    >>> import sketchla as sla
    >>> fit = sla.lstsq([[1, 0], [0, 1], [1, 1]], [1, 2, 4])
    >>> fit.rank, fit.method, round(fit.residual_norm**2, 6)
    (2, 'direct', 0.333333)
    """

    x: Any
    intercept: Any
    residual_norm: Any
    rank: int | None
    cond: float | None
    backward_error: float
    method: str
    passes: int
    history: tuple[float, ...]
    _errors: ErrorSource | None = field(default=None)

    def __repr__(self) -> str:
        lines = {
            "x": brief(self.x),
            "intercept": brief(self.intercept),
            "residual_norm": brief(self.residual_norm),
            "rank": self.rank,
            "cond": None if self.cond is None else f"{self.cond:.2g}",
            "backward_error": f"{self.backward_error:.1e}",
            "method": self.method,
            "passes": self.passes,
        }
        return listing("LstsqResult", lines)
