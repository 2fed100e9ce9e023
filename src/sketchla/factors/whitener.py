"""The matrix P for which A·P has orthonormal columns, or nearly so. It is the preconditioner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from sketchla._types import Array
from sketchla.kernels import blas
from sketchla.kernels.blas import solve_upper
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import adjoint_product, fixed_probes, projected_off, singular_values

_PROBES = 32


@dataclass(slots=True)
class Lead:
    """Columns that are orthonormal already, such as the indicators of one category."""

    columns: Array
    rest: Array
    #: A[:, columns]ᴴ·A[:, rest].
    coupling: Array


@dataclass(slots=True)
class Whitener:
    """P = [the lead columns, basis·R⁻¹], where the other columns have the lead projected out."""

    #: Upper triangular, in Fortran order.
    R: Array
    #: Has the norms of the columns other than the lead: ‖image·x‖ ≈ ‖their combination by x‖.
    image: Array
    #: Which of those columns are kept, or an orthonormal basis of what is kept; None keeps all.
    basis: Array | None = None
    lead: Lead | None = None

    @property
    def leading(self) -> int:
        """How many lead columns there are."""
        return len(self.lead.columns) if self.lead else 0

    @property
    def rank(self) -> int:
        """How many columns P has."""
        return self.leading + len(self.R)

    @property
    def size(self) -> int:
        """How many rows P has."""
        return self.leading + int(self.image.shape[1])

    @property
    def is_triangular(self) -> bool:
        """Whether P is just R⁻¹."""
        return self.basis is None and self.lead is None

    def whiten(self, g: Array, R: Array | None = None) -> Array:
        """Return Pᴴg, with another triangle in the place of R if one is given."""
        lead, rest = self.lead, g
        if lead:
            rest = g[lead.rest] - adjoint_product(lead.coupling, g[lead.columns])
        if self.basis is not None:
            rest = rest[self.basis] if self.basis.ndim == 1 else adjoint_product(self.basis, rest)
        rest = solve_upper(self.R if R is None else R, rest, adjoint=True)
        return np.concatenate([g[lead.columns], rest]) if lead else rest

    def unwhiten(self, y: Array) -> Array:
        """Return P·y."""
        x = self.lift(self._extend(solve_upper(self.R, y[self.leading :])))
        if self.lead:
            x[self.lead.columns] += y[: self.leading]
        return x

    def _extend(self, kept: Array) -> Array:
        if self.basis is None:
            return kept
        if self.basis.ndim == 2:
            return blas.product(self.basis, kept)
        x = np.zeros((self.image.shape[1], kept.shape[1]), kept.dtype)
        x[self.basis] = kept
        return x

    def lift(self, rest: Array) -> Array:
        """Complete coefficients of the other columns so that Ax is orthogonal to the lead."""
        if not self.lead:
            return rest
        x = np.empty((self.size, rest.shape[1]), np.result_type(rest, self.R))
        x[self.lead.rest], x[self.lead.columns] = rest, -blas.product(self.lead.coupling, rest)
        return x

    def dense_part(self) -> Array:
        """Return the columns of P after the lead."""
        return self.lift(self._extend(blas.inverse_upper(self.R)))

    def dense_squares(self) -> Array:
        """Return the squared row norms of that part: within a small factor, if it is large."""
        if len(self.R) < 8 * _PROBES:
            return squared_norms(self.dense_part().T)
        mixes = solve_upper(self.R, fixed_probes(len(self.R), _PROBES).astype(self.R.dtype))
        return squared_norms(self.lift(self._extend(mixes)).T) / _PROBES

    def forward(self, x: Array) -> Array:
        """Return short columns with the same inner products as those of Ax."""
        if not self.lead:
            return blas.product(self.image, x)
        rest = x[self.lead.rest]
        top = x[self.lead.columns] + blas.product(self.lead.coupling, rest)
        return np.concatenate([top, blas.product(self.image, rest)])

    def _backward(self, y: Array) -> Array:
        rest = adjoint_product(self.image, y[self.leading :])
        if not self.lead:
            return rest
        x, top = np.empty((self.size, y.shape[1]), rest.dtype), y[: self.leading]
        x[self.lead.columns] = top
        x[self.lead.rest] = rest + adjoint_product(self.lead.coupling, top)
        return x

    def extremes(self, off_null: Array | None = None) -> tuple[float, float]:
        """Estimate A's largest singular value and 1/‖P‖, with P projected off a basis if given."""
        if self.rank == 0:
            return 1.0, 1.0
        if self.is_triangular and self.rank <= 32:
            values = singular_values(self.R)
            return float(values[0]), float(values[-1])

        away = partial(projected_off, np.empty((self.size, 0)) if off_null is None else off_null)
        start = fixed_probes(self.size, 1).astype(self.R.dtype)
        largest = _power_norm(self.forward, self._backward, start)
        inverse = _power_norm(
            lambda x: self.whiten(away(x)), lambda y: away(self.unwhiten(y)), start
        )
        return largest, 1 / inverse if 0 < inverse < np.inf else 0.0


def _power_norm(
    operator: Callable[[Array], Array], adjoint: Callable[[Array], Array], x: Array
) -> float:
    norm = 0.0
    for _ in range(4):
        y = operator(x)
        x = adjoint(y / np.sqrt(squared_norms(y)))
        norm = float(np.sqrt(squared_norms(x)[0]))
        x = x / norm
    return norm
