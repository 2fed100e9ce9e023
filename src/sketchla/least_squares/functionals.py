"""The user's coefficients as linear functions of those of the unit-norm, centred columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sketchla._checks import require_memory
from sketchla._types import EPS, Array
from sketchla.design.model import Model
from sketchla.factors.factor import Factored
from sketchla.factors.preconditioner import Triangular
from sketchla.factors.rank import cleaned_null_space
from sketchla.kernels import blas


@dataclass(slots=True)
class FactorRows:
    """Each coefficient, the intercept last, as a row of P."""

    #: The part of P after the eliminated columns.
    dense: Array
    #: Which columns are eliminated. The coefficient of one has a single 1 in the other part of P.
    eliminated: Array | None
    #: The intercept's entries in that part, in the places of their columns.
    intercept_row: Array | None

    def variances(self, meat: Array, cross: Array, diagonal: Array) -> Array:
        """Return p·M·pᴴ for each row p, where M = [[diag(diagonal), cross], [crossᴴ, meat]]."""
        forms: Array = np.einsum("ij,ij->i", blas.product(self.dense, meat), self.dense.conj()).real
        if (own := self.eliminated) is not None:
            if (row := self.intercept_row) is not None:
                own = own[own < len(forms) - 1]
                forms[-1] += 2 * (row @ cross @ self.dense[-1].conj()).real
                forms[-1] += np.abs(row) ** 2 @ diagonal
            forms[own] += 2 * np.einsum("ij,ij->i", cross[own], self.dense[own].conj()).real
            forms[own] += diagonal[own]
        return np.maximum(forms, 0)

    def unit_variances(self) -> Array:
        """Return the variances for M = I."""
        n, r = self.dense.shape
        return self.variances(np.eye(r), np.zeros((n, r)), np.ones(n))


class Functionals(NamedTuple):
    """Coefficient j is scales[j]·x[j], except that the intercept is scales[-1]·(intercept·x)."""

    scales: Array
    intercept: Array | None
    undetermined: Array

    def adjoint(self, columns: Array, dtype: np.dtype[np.generic]) -> Array:
        """Return Fᴴ, where F·x is some coefficients over their scales; zero where undetermined."""
        n, c = len(self.scales), len(columns)
        what = f"the covariance of {c:,} coefficients out of {n:,}"
        require_memory(6 * n * c * dtype.itemsize, what, "choose fewer with columns=")
        picks = np.zeros((n, c), dtype)
        picks[columns, np.arange(c)] = 1
        if self.intercept is not None:
            picks[:, columns == n - 1] = self.intercept.conj()[:, None]
        picks[:, self.undetermined[columns]] = 0
        return picks

    def rows_of(self, P: Triangular) -> FactorRows:
        """Express all the coefficients in a factor's orthonormal coordinates."""
        dense, row, intercept_row = np.asarray(P.dense_part()), self.intercept, None
        eliminated = np.arange(len(dense))[P.elimination.columns] if P.elimination else None
        if row is not None:
            dense = np.concatenate([dense[:-1], (row @ dense)[None]])
            if eliminated is not None:
                intercept_row = np.zeros_like(row)
                intercept_row[eliminated] = row[eliminated]
        return FactorRows(dense, eliminated, intercept_row)


def functionals(model: Model, factored: Factored) -> Functionals:
    """Find the functions, and those of them that the null space leaves undetermined."""
    design, row = factored.design, None
    null, scales = cleaned_null_space(design, factored.factor), design.units / design.norms
    undetermined = np.zeros(len(scales), bool) if design.zero is None else design.zero.copy()
    undetermined |= null.undetermined if null else False
    if design.shift is not None:
        shift = design.shift if model.offsets is None else design.shift + model.offsets
        row = np.append(-shift, 1) * scales / scales[-1]
        undetermined[-1] = design.zero is not None and row[design.zero].any()
        if null:
            # Each entry of a null vector is uncertain by its noise, the exact zeros aside.
            doubt = (np.abs(row) * null.noise) @ (null.basis != 0) * np.abs(null.basis).max(axis=0)
            doubt += 64 * EPS * (np.abs(row) @ np.abs(null.basis))
            undetermined[-1] |= (np.abs(row @ null.basis) > doubt).any()
    return Functionals(scales, row, undetermined)
