"""Leave-one-out errors of rows whose leverage h is so near 1 that 1 − h cancels.

Regress the indicator of such a row on A, and call the solution z. Three formulas follow:

1. The minimum of that regression is 1 − h, as a sum of squares in which nothing cancels.
2. If z fits exactly without a ridge, the row is pivotal: it alone determines a direction, as the
   only row of a category does. Its error is then z(0)ᴴx(λ) / z(0)ᴴz(λ), also for λ = 0, where it
   is the error of the solution of least norm.
3. A row that outweighs all others by so much that neither applies is really left out and refitted.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sketchla._cached import cached
from sketchla._types import EPS, FLOAT64, Array
from sketchla.design.design import Design
from sketchla.design.model import Model, root_weights
from sketchla.kernels.block import Block, squared_norms
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.ridge_path.fits import (
    ROW_TOLERANCE,
    batches,
    refitted_errors,
    residuals,
)
from sketchla.least_squares.ridge_path.tall import Band, PathSystem
from sketchla.rows import accumulate, as_rows

# Down to this 1 − h, the first formula has nine digits even for a pivotal row.
_CLEAR = 1e-6
# An entry of z is rounding if it is below this many eps times its sensitivity.
_NOISE = 16
# A variance that is found as a difference of sums is zero below this share of their terms.
_CANCELLED = 1e-13


class Pairs(NamedTuple):
    """Rows, for each the index of a ridge, and a rough value of 1 − h under that ridge."""

    rows: Array
    ridges: Array
    complements: Array


def _indicators(rows: Array, m: int) -> Design:
    ones = np.ones(len(rows))
    matrix = sparse.csr_array((ones, (rows, np.arange(len(rows)))), shape=(m, len(rows)))
    return Design(as_rows(matrix, "the indicators of rows"), ones, norms=ones)


def _regress_indicators(band: Band, rows: Array, ridges: Array) -> tuple[Array, Array, Array]:
    """Return z on unit-norm columns, 1 − h, and the rows themselves as columns."""
    b = _indicators(rows, band.factored.design.rows.shape[0])
    system = PathSystem(band, ridges, b, right := band.adjoint_times(b), FLOAT64)
    system.measure()
    for _ in range(1 if band.factored.factor.defect < EPS**0.5 else 3):
        system.correct(np.ones(len(rows), bool))
        system.measure()
    return system.x, system.squares, right


def _inside(rows: Array, start: int, block: Block) -> Array:
    return np.flatnonzero((rows >= start) & (rows < start + block.shape[0]))


def _add_residuals(
    rows: Array, x: Array, sums: list[Array], start: int, a: Block, b: Block
) -> None:
    r, inside = residuals(x, a, b), _inside(rows, start, a)
    sums[0] += a.adjoint_times(r)
    sums[1][inside] += r[rows[inside] - start]


def _add_moments(
    rows: Array, z: Array, scales: Array, sums: list[Array], start: int, a: Block, *given: Block
) -> None:
    """Over all rows but each z's own, sum w, w·u, w·|u|² and the squared terms of u = Az."""
    weights, inside = np.ones((a.shape[0], len(rows))), _inside(rows, start, a)
    if given:
        weights *= root_weights(given[0])[:, None] ** 2
    weights[rows[inside] - start, inside] = 0
    a = a.scaled(z.dtype, columns=scales)
    u, terms = a.times(z).dense(z.dtype), a.squared().times(np.abs(z) ** 2).dense(FLOAT64)
    for index, values in enumerate([np.ones(1), u, np.abs(u) ** 2, terms]):
        sums[0][index] += (weights * values).sum(axis=0)


def _is_null_without(rows: Array, z: Array, scales: Array, model: Model) -> Array:
    """Tell whether the other rows, as they are stored, map each z to a constant or to zero.

    The design cannot tell: beside one huge entry, its centred column has lost the others.
    """
    step, layout = partial(_add_moments, rows, z, scales), ((4, len(rows)), z.dtype)
    sources = model.with_weights(model.a)
    ((weight, u, squares, terms),) = accumulate(step, [layout], *sources, row_bytes=4 * z[0].nbytes)
    spread = (squares - model.intercept * np.abs(u) ** 2 / weight).real
    is_null: Array = spread <= max(_CANCELLED, 4 * model.default_cutoff**2) * terms.real
    return is_null


class HighLeverage:
    """Finds errors in the units of b, a measured design, given the band's solutions x for it."""

    def __init__(self, band: Band, problem: Problem, targets: Targets, b: Design, x: Array) -> None:
        self.band, self.problem, self.targets, self.b = band, problem, targets, b
        self.design, self.ridges = band.factored.design, band.spectrum.ridges
        self.x, self.k = x, len(b.norms)

    def errors(self, pairs: Pairs) -> Array:
        """Return a row for each pair, with the error of each target."""
        found = np.full((len(pairs.rows), self.k), np.nan, self.x.dtype)
        unclear = pairs.complements < _CLEAR
        candidates = np.unique(pairs.rows[unclear])
        for batch in batches(len(candidates)):
            own = np.flatnonzero(np.isin(pairs.rows, rows := candidates[batch]) & unclear)
            errors = self._if_pivotal(rows)
            found[own] = errors[np.searchsorted(rows, pairs.rows[own]), pairs.ridges[own]]
        for formula in self._by_regression, self._by_refitting:
            left = np.flatnonzero(~np.isfinite(found).all(axis=1))
            for batch in batches(len(left)):
                found[left[batch]] = formula(pairs.rows[left[batch]], pairs.ridges[left[batch]])
        return found

    @cached
    def _unpenalised(self) -> Band:
        return self.band if self.ridges[0] == 0 else Band.of(self.problem, np.zeros(1))

    def _if_pivotal(self, rows: Array) -> Array:
        """Return errors by row, ridge and target, which are NaN for rows that are not pivotal."""
        model, (bare, factor, _) = self.problem.model, self._unpenalised.factored
        z, complements, right = _regress_indicators(self._unpenalised, rows, np.zeros(len(rows)))
        sizes = squared_norms(z * bare.magnification(factor.largest)[:, None])
        pivotal = complements <= (bare.default_cutoff * factor.largest) ** 2 * sizes
        # In the user's units, the rounding of an entry that should be zero can outweigh the rest.
        sensitivity = np.sqrt(squared_norms(self._unpenalised.spectrum.vectors.T)) * factor.largest
        z[np.abs(z) <= _NOISE * EPS * np.outer(sensitivity, np.sqrt(squared_norms(z)))] = 0
        n, weights = model.a.shape[1], self.design.user_weights[:, None]
        pivotal &= _is_null_without(rows, z[:n], bare.user_weights[:n], model)
        z *= bare.user_weights[:, None]
        z = (z / np.abs(z).max(axis=0) * weights).conj()
        right *= (bare.norms / bare.units * self.design.units / self.design.norms)[:, None]
        vectors, gains = self.band.spectrum.vectors, self.band.spectrum.gains(self.ridges)
        left, own = z.T @ vectors, right.T @ vectors.conj()
        below = (left * own) @ gains
        # Under a ridge that is large for some of z's columns, those sums cancel, and
        # the rounding of x and of z(λ) in those columns counts for much.
        sizes = np.abs(vectors)
        terms = (np.abs(z.T) @ sizes * np.abs(own) + np.abs(right.T) @ sizes * np.abs(left)) @ gains
        terms += np.abs(z.T) @ np.sqrt(sizes**2 @ gains)
        usable = pivotal[:, None] & (EPS * terms <= ROW_TOLERANCE * np.abs(below))
        above = (z.T * self.design.norms) @ self.x
        errors = above.reshape(len(rows), -1, self.k) / below[:, :, None]
        return np.where(usable[:, :, None], errors, np.nan)

    def _by_regression(self, rows: Array, ridges: Array) -> Array:
        """Return an error for each pair and target, or NaN where 1 − h is lost in rounding."""
        design, each = self.design, np.arange(len(rows))
        z, complements, _ = _regress_indicators(self.band, rows, self.ridges[ridges])
        layouts = [(shape, self.x.dtype) for shape in (self.x.shape, (len(z.T), self.x.shape[1]))]
        step, hints = partial(_add_residuals, rows, self.x), {"row_bytes": self.x[0].nbytes}
        gradient, own = accumulate(step, layouts, design.rows, self.b.rows, **hints)
        penalty = np.outer(
            design.user_weights * design.norms, np.repeat(self.ridges, self.k) ** 0.5
        )
        gradient = (gradient - self.x * penalty * penalty) / design.norms[:, None]
        # The row's residual is mostly rounding. The same rounding is in the gradient, and cancels.
        own = (own - z.conj().T @ gradient).reshape(len(rows), -1, self.k)[each, ridges]
        least = EPS / ROW_TOLERANCE * np.sqrt(squared_norms(z))
        resolved = complements >= np.minimum(_CLEAR, least)
        return np.where(resolved[:, None], own / complements[:, None], np.nan)

    def _by_refitting(self, rows: Array, ridges: Array) -> Array:
        errors: Array = refitted_errors(self.targets, rows, self.ridges[ridges]) * self.b.units
        return errors
