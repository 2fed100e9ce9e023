"""Matrices P for which A·P has orthonormal columns, or at least a better condition than A."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketchla._checks import require_memory
from sketchla._types import EPS, Array
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.linalg.power_iteration import estimate_norm
from sketchla.linalg.small import adjoint_product, fixed_probes, projected_off, singular_values

# A norm that is estimated from this many random vectors is nearly always within a factor 1.5.
_PROBES = 32
# Up to this order an SVD is quicker than power iteration.
_SVD_UP_TO = 32


class Elimination(NamedTuple):
    """Columns that are orthonormal already, such as the indicators of one category.

    They are projected out of the rest, whose Gram matrix is then the Schur complement.
    Columns of zeros are in neither set.
    """

    columns: Array | slice
    rest: Array | slice
    #: A[:, columns]ᴴ·A[:, rest], dense or sparse.
    coupling: Any
    #: How many columns A has.
    size: int

    @property
    def rounding(self) -> float:
        """How far off the Schur complement may be: its sums run over all eliminated columns."""
        return float(EPS * self.coupling.shape[0])

    def coupled(self, top: Array) -> Array:
        """Return couplingᴴ·top."""
        product: Array = (self.coupling.T @ top.conj()).conj()
        return product

    def reduced(self, g: Array) -> Array:
        """Return the right-hand side that the Schur complement has, if AᴴA has g."""
        rest: Array = g[self.rest] - self.coupled(g[self.columns])
        return rest

    def scatter(self, top: Array, rest: Array) -> Array:
        """Put the entries for both sets of columns in their places."""
        x = np.zeros((self.size, rest.shape[1]), np.result_type(top, rest))
        x[self.columns], x[self.rest] = top, rest
        return x


@dataclass(frozen=True, slots=True, kw_only=True)
class Preconditioner(ABC):
    """P = [the eliminated columns, a preconditioner of what they leave of the rest]."""

    elimination: Elimination | None = None

    @abstractmethod
    def _rest_times(self, y: Array) -> Array: ...

    @abstractmethod
    def _rest_adjoint_times(self, g: Array) -> Array: ...

    @property
    def eliminated(self) -> int:
        """How many columns are eliminated."""
        return int(self.elimination.coupling.shape[0]) if self.elimination else 0

    def lift(self, rest: Array, top: Array | float = 0.0) -> Array:
        """Complete coefficients of the rest, so that Ax has `top` along the eliminated columns."""
        split = self.elimination
        return split.scatter(top - split.coupling @ rest, rest) if split else rest

    def times(self, y: Array) -> Array:
        """Return P·y."""
        return self.lift(self._rest_times(y[self.eliminated :]), y[: self.eliminated])

    def adjoint_times(self, g: Array) -> Array:
        """Return Pᴴg."""
        if not (split := self.elimination):
            return self._rest_adjoint_times(g)
        return np.concatenate([g[split.columns], self._rest_adjoint_times(split.reduced(g))])

    def __call__(self, g: Array) -> tuple[Array, Array]:
        """Return P·Pᴴg, which approximates (AᴴA)⁻¹g, and the squared column norms of Pᴴg."""
        y = self.adjoint_times(g)
        return self.times(y), squared_norms(y)


@dataclass(frozen=True, slots=True)
class Diagonal(Preconditioner):
    """A scale for each column that is not eliminated."""

    scales: Array

    def _rest_times(self, y: Array) -> Array:
        scaled: Array = y * self.scales[:, None]
        return scaled

    def _rest_adjoint_times(self, g: Array) -> Array:
        return self._rest_times(g)


@dataclass(frozen=True, slots=True)
class Triangular(Preconditioner):
    """basis·R⁻¹ for the columns that are not eliminated."""

    #: Upper triangular, in Fortran order.
    R: Array
    #: A short matrix that stands in for those columns: it has the same Gram matrix.
    image: Array
    #: Which of them are kept, or an orthonormal basis of what is kept; None keeps all.
    basis: Array | None = None

    @property
    def rank(self) -> int:
        """How many columns P has."""
        return self.eliminated + len(self.R)

    @property
    def size(self) -> int:
        """How many rows P has."""
        return self.elimination.size if self.elimination else int(self.image.shape[1])

    @property
    def is_triangular(self) -> bool:
        """Whether P is just R⁻¹."""
        return self.basis is None and self.elimination is None

    def _rest_times(self, y: Array) -> Array:
        return self.extend(blas.solve_upper(self.R, y))

    def _rest_adjoint_times(self, g: Array) -> Array:
        if self.basis is not None:
            g = g[self.basis] if self.basis.ndim == 1 else adjoint_product(self.basis, g)
        return blas.solve_upper(self.R, g, adjoint=True)

    def extend(self, kept: Array) -> Array:
        """Return basis·kept."""
        if self.basis is None:
            return kept
        if self.basis.ndim == 2:
            return blas.product(self.basis, kept)
        x = np.zeros((self.image.shape[1], kept.shape[1]), kept.dtype)
        x[self.basis] = kept
        return x

    def dense_part(self) -> Array:
        """Return the columns of P after those that are eliminated."""
        shape = f"{self.size:,}×{len(self.R):,}"
        size = 3 * self.size * len(self.R) * self.R.itemsize
        require_memory(size, f"the {shape} inverse of the factor", "use fewer columns")
        return self.lift(self.extend(blas.inverse_upper(self.R)))

    def dense_squares(self) -> Array:
        """Return the squared row norms of that part: within a small factor, if it is large."""
        if len(self.R) <= _PROBES or self.size <= 8 * _PROBES:
            return squared_norms(self.dense_part().T)
        probes = fixed_probes(len(self.R), _PROBES).astype(self.R.dtype)
        return squared_norms(self.lift(self._rest_times(probes)).T) / _PROBES

    def image_times(self, x: Array) -> Array:
        """Return short columns with the same inner products as those of Ax."""
        if not (split := self.elimination):
            return blas.product(self.image, x)
        top = x[split.columns] + split.coupling @ x[split.rest]
        return np.concatenate([top, blas.product(self.image, x[split.rest])])

    def _image_adjoint_times(self, y: Array) -> Array:
        top, rest = y[: self.eliminated], adjoint_product(self.image, y[self.eliminated :])
        split = self.elimination
        return split.scatter(top, rest + split.coupled(top)) if split else rest

    def extremes(self, null_basis: Array | None = None) -> tuple[float, float]:
        """Estimate A's largest singular value and its smallest, off an orthonormal null basis."""
        if self.rank == 0:
            return 1.0, 1.0
        if self.is_triangular and self.rank <= _SVD_UP_TO:
            values = singular_values(self.R)
            return float(values[0]), float(values[-1])
        away = partial(projected_off, np.empty(0) if null_basis is None else null_basis)
        start = fixed_probes(self.size, 1).astype(self.R.dtype)
        largest = estimate_norm(self.image_times, self._image_adjoint_times, start)
        inverse = estimate_norm(
            lambda x: self.adjoint_times(away(x)), lambda y: away(self.times(y)), start
        )
        return largest, 1 / inverse if 0 < inverse < np.inf else 0.0
