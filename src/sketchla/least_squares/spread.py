"""What a covariance of coefficients is asked for with, and the form in which it comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sketchla._checks import choice, overflow
from sketchla._types import Array, double
from sketchla.design.model import Model, root_weights
from sketchla.kernels.block import Block, squared_norms
from sketchla.rows import Rows, per_row, total

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
# A difference of variances below this share of them is rounding.
_CANCELLED = 1e-12


class Errors(NamedTuple):
    """The kind of standard errors, and the counts that their corrections need."""

    kind: str
    #: How many rows are used.
    rows: int
    #: The codes of one or two cluster variables.
    clusters: Sequence[Array] = ()
    #: Which rows are used, for counting clusters; by default, those of positive weight.
    used: Array | None = None
    #: How many parameters were projected out before the fit. If there are any, two-way clustering
    #: corrects by the smaller number of clusters, as pyfixest does.
    absorbed: int = 0
    #: What they add to each row's leverage, for HC2 and HC3.
    absorbed_leverage: Array | None = None
    #: The variance of a residual for classical errors, if it is known.
    dispersion: Array | float | None = None
    #: Whether clustered errors are corrected for the number of parameters.
    corrected: bool = True


def check_kind(kind: str, name: str, *, clustered: bool) -> None:
    """Refuse a kind of errors that does not exist."""
    if choice(kind, name, KINDS) in ("HC2", "HC3") and clustered:
        raise ValueError(f"{name}={kind!r} has no clustered form; use 'HC1' with clusters")


def _positive(weights: Block) -> Array:
    return root_weights(weights) > 0


def _count_positive(weights: Block) -> tuple[int]:
    return (int(np.count_nonzero(root_weights(weights, weights))),)


def counted_rows(model: Model) -> int:
    """Return how many rows have a positive weight."""
    return int(total(_count_positive, model.weights)[0]) if model.weights else model.a.shape[0]


def weighted_rows(model: Model) -> Array | None:
    """Mark the rows that have a positive weight, if there are weights."""
    return np.asarray(per_row(_positive, model.weights)) if model.weights else None


@dataclass(slots=True)
class Residuals:
    """Weighted residuals b·units − A·x, for the rows A of a design. Without x, they are b."""

    b: Rows
    x: Array | None = None
    #: Powers of two that keep their squares in range, one for each right-hand side.
    units: Array | float = 1.0
    #: Whether columns are pairs of real and imaginary parts.
    split: bool = False
    #: Their squared norms, if those are known.
    squares: Array | None = None

    @property
    def count(self) -> int:
        """How many right-hand sides there are."""
        return self.b.shape[1] // (1 + self.split)

    def signed(self, a: Block, b: Block) -> Array:
        """Return those of a block."""
        dtype = double(b.dtype) if self.x is None else self.x.dtype
        r: Array = a.entries_of(b, dtype) * np.repeat(self.units, 1 + self.split)
        return r if self.x is None else r - a.entries_of(a.times(self.x), dtype)

    def sizes(self, a: Block, b: Block) -> Array:
        """Return their magnitudes, with one column for each right-hand side."""
        r: Array = np.abs(self.signed(a, b))
        return np.hypot(r[:, ::2], r[:, 1::2]) if self.split else r

    def _squares(self, a: Block, b: Block) -> tuple[Array]:
        return (squared_norms(self.sizes(a, b)),)

    def measure(self, a: Rows) -> Array:
        """Compute their squared norms in a pass."""
        return np.asarray(total(self._squares, a, self.b)[0])


class Spread(NamedTuple):
    """Standard errors and correlations, which stay in range where a covariance would not.

    The last axis of each array runs over the right-hand sides.
    """

    errors: Array
    correlation: Array | None
    #: Where a two-way clustered variance was not positive, and a one-way variance took its place.
    replaced: Array
    #: How many clusters each variable has.
    cluster_counts: tuple[int, ...] = ()

    def covariance(self) -> Array:
        """Return the covariance matrices."""
        assert self.correlation is not None
        with np.errstate(over="ignore", invalid="ignore"):
            covariance: Array = self.correlation * self.errors[:, None] * self.errors
        if np.isinf(covariance).any():
            raise overflow("the covariance")
        return covariance


def diagonals(sums: Array) -> Array:
    """Return the variances in an array that has them alone (c×k), or whole matrices (c×c×k)."""
    return np.maximum(sums if sums.ndim == 2 else np.diagonal(sums).T.real, 0)


def two_way(parts: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Combine two clusterings and their intersection (Cameron, Gelbach and Miller, 2011).

    The difference can be negative. Setting it to zero would make a coefficient look certain, so it
    gets the largest of the three variances. Returns the difference, the variances, and where.
    """
    combined, largest = parts[0] + parts[1] - parts[2], np.max([*map(diagonals, parts)], axis=0)
    replaced = diagonals(combined) < _CANCELLED * largest
    return combined, np.where(replaced, largest, diagonals(combined)), replaced


def correlations(covariances: Array, variances: Array, *, repair: bool) -> Array:
    """Scale to a unit diagonal; `repair` removes negative eigenvalues and keeps that diagonal."""
    roots = np.sqrt(np.where(variances > 0, variances, np.inf))
    scaled: Array = covariances / roots[:, None] / roots
    for matrix in scaled.transpose(2, 0, 1):
        np.fill_diagonal(matrix, 1)
        if repair and matrix.size and np.isfinite(matrix).all():
            values, vectors = np.linalg.eigh(matrix)
            if values[0] < -_CANCELLED * values[-1]:
                half = vectors * np.sqrt(np.maximum(values, 0))
                half /= np.sqrt(squared_norms(half.T))[:, None]
                matrix[...] = half @ half.conj().T
    return scaled
