"""Projecting columns off the indicators of some categories, without a factor of them all.

The largest category is eliminated, and the others are solved from the Schur complement. Each round
recomputes the residuals from the data, so the rounding of the complement does not limit them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketchla._cached import cached
from sketchla._checks import require_memory
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import FLOAT64, Array
from sketchla.design.design import Design, with_norms
from sketchla.design.model import DOUBLE_CUTOFF, Model
from sketchla.design.plan import fits_working_copy
from sketchla.factors.plan import plan_schur
from sketchla.factors.schur import SchurComplement, SchurSolver, connected_sets
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.least_squares.categories import Categories
from sketchla.least_squares.problem import Targets
from sketchla.linalg.small import fixed_probes
from sketchla.rows import Rows, View, collect, in_memory
from sketchla.rows.summaries import column_squares

__all__ = ["Absorber", "Categories", "Projection"]

#: Slopes are off by about the square of this, and their errors by about this.
RTOL = 1e-12
_ROUNDS = 12
_FAILURE = "cannot absorb the effects", "absorb fewer categories"
# Where rounding stops the rounds, the backward error must be below this. It allows for the
# directions that a Cholesky factor of the complement drops.
_STALLED = 1e-10
# The working arrays of a pass, for each level and each column, which come in eights.
_BYTES_PER_EFFECT = 80
# Entries of the dense block that leverage works through at a time.
_BLOCK_ENTRIES = 1 << 22


class Projection(NamedTuple):
    """The least-squares fit of some columns by the absorbed effects."""

    #: Those of the columns less their `centres`: a row for each level, a column for each column.
    effects: Array
    #: The weighted residuals √w·(columns − their effects). Their `rounding` is that of the columns,
    #: so a factor finds a column null if the effects absorb it.
    rows: Rows
    #: Their norms, and those of the weighted columns about their means.
    norms: Array
    centred_norms: Array
    #: The columns' weighted means.
    centres: Array


def _residuals(effects: Array, scales: Array | None, b: Block, indicators: Block) -> Block:
    fitted = indicators.times(effects)
    np.subtract(b.dense(FLOAT64), fitted.data, out=fitted.data)
    if scales is not None:
        fitted.data *= scales
    return fitted


def _fill(out: Array, start: int, block: Block) -> None:
    out[start : start + block.shape[0]] = block.dense(FLOAT64)


def _copied_if_small(rows: Rows) -> Rows:
    if not fits_working_copy(rows):
        return rows
    copy = in_memory(out := np.empty(rows.shape), rows.name)
    collect(partial(_fill, out), rows)
    # NaN in a copy could no longer be traced to the user's column and row.
    return copy if np.isfinite(column_squares(copy)).all() else rows


class Absorber:
    """Categories under one set of row weights, which are finite and not negative."""

    def __init__(self, categories: Categories, weights: Array | None = None) -> None:
        self.categories, self.weights = categories, weights
        #: Each level's total weight.
        self.masses = categories.sums(weights)
        rows, zero = categories.indicators(None if weights is None else np.sqrt(weights)), None
        norms = np.sqrt(self.masses)
        if not norms.all():
            zero = norms == 0
            norms[zero] = 1
        self.design = Design(rows, np.ones(len(norms)), zero=zero, norms=norms)
        levels = [part[self.masses[part] > 0] for part in categories.split(np.arange(len(norms)))]
        self._order = np.argsort([-len(part) for part in levels], kind="stable")
        self.solver = None
        if len(levels) > 1:
            schur = SchurComplement(self.design, *(levels[k] for k in self._order[:2]))
            self.solver = SchurSolver(schur, plan_schur(schur))

    def _refined(self, b: Design, rtol: float, x: Array) -> tuple[Array, Array]:
        """Return the effects of unit-norm indicators, and the norms of the residuals."""
        before = np.full((2, x.shape[1]), np.inf)
        for _ in range(_ROUNDS):
            gradient, squares, _ = self.design.residual(x, b)
            norms, sizes = np.sqrt(squares), np.sqrt(squared_norms(gradient))
            stalled = (sizes > before[0] / 4) & (norms > before[1] / 2)
            if not (active := (sizes > rtol * norms) & ~stalled).any():
                if (sizes > max(rtol, _STALLED) * (b.norms + np.sqrt(squared_norms(x)))).any():
                    break
                return x, norms
            before = np.where(active, [sizes, norms], 0)
            gradient *= active
            x = x + (self.solver.solve(gradient, rtol * norms / 8) if self.solver else gradient)
        raise Unsuitable("the weights or the links between the levels are too uneven")

    def project(self, columns: Rows, start: Array | None = None, rtol: float = RTOL) -> Projection:
        """Fit real columns, from the `effects` of an earlier projection if they are given.

        The residuals are orthogonal to the indicators within `rtol`, or else to rounding.
        """
        (_, k), levels, norms = columns.shape, len(self.masses), self.design.norms[:, None]
        size, what = _BYTES_PER_EFFECT * levels * max(k, 8), f"{levels:,} effects on {k:,} columns"
        require_memory(size, what, "absorb the categorical columns too")
        weights = None if self.weights is None else in_memory(self.weights[:, None], "weights")
        # Large means would round the residuals, so they go first, as for an intercept.
        targets = Targets(columns, Model(self.design.rows, weights, intercept=True))
        b = with_norms(targets.design._replace(rows=_copied_if_small(targets.design.rows)))
        assert b.shift is not None
        centres = b.shift if targets.offsets is None else b.shift + targets.offsets
        x, first = np.zeros((levels, k)), slice(self.categories.starts[1])
        if start is not None:
            x += start * norms * b.units * (self.masses > 0)[:, None]
        x, left = run_plan([x], partial(self._refined, b, rtol), *_FAILURE)
        x /= norms
        scales = None if (b.units == 1).all() else 1 / b.units
        sources = [b.rows, self.design.rows]
        rows = _copied_if_small(View(partial(_residuals, x, scales), sources, k, FLOAT64))
        stored = np.hypot(b.norms, b.shift * b.units * self.masses[first].sum() ** 0.5)
        noise = columns.rounding * stored + 4 * DOUBLE_CUTOFF * b.norms
        rows.stored_eps = np.minimum(noise / np.where(left > 0, left, np.inf), 2)
        return Projection(x / b.units, rows, left / b.units, b.norms / b.units, centres)

    @cached
    def _sets(self) -> list[tuple[Array, Array, Array]]:
        """For each smaller category: its levels, their connected sets, and the largest one's."""
        assert self.solver
        split, starts, sets = self.solver.split, self.categories.starts, []
        rest = np.arange(split.size)[split.rest]
        for k in self._order[1:]:
            own = np.flatnonzero((rest >= starts[k]) & (rest < starts[k + 1]))
            is_second, schur = k == self._order[1], self.solver.schur
            coupling = schur.second_coupling if is_second else split.coupling[:, own]
            of_largest, labels = connected_sets(coupling)
            sets.append((rest[own], labels, of_largest))
        return sets

    def normalised(self, effects: Array) -> list[Array]:
        """Split one column of effects by category, with NaN for the levels that have no weight.

        Effects are determined only up to constants that move between categories. So all but the
        first get a weighted mean of zero, with two categories in each connected set of levels.
        """
        effects, parts = effects.copy(), self.categories.split
        for levels, labels, of_largest in self._sets if self.solver else []:
            assert self.solver
            sides = [(levels, labels), (self.solver.split.columns, of_largest)]
            (giver, given), (taker, taken) = (
                sides[::-1] if levels[0] < len(parts(effects)[0]) else sides
            )
            masses = self.masses[giver]
            means = np.bincount(given, masses * effects[giver]) / np.bincount(given, masses)
            effects[giver] -= means[given]
            effects[taker] += means[taken]
        for part, masses in zip(parts(effects)[1:], parts(self.masses)[1:], strict=True):
            mean = part @ (masses / masses.sum())
            part -= mean
            parts(effects)[0] += mean
        return parts(np.where(self.masses > 0, effects, np.nan))

    def null_vector(self) -> Array:
        """Return random effects of about size 1 that add up to zero on every row with weight."""
        vector = np.zeros(len(self.masses))
        if not self.solver:
            return vector
        split, norms = self.solver.split, self.design.norms
        draws = fixed_probes(self.solver.schur.size, 1)
        if len(self._order) == 2:
            ((levels, labels, of_largest),) = self._sets
            vector[levels], vector[split.columns] = draws[labels, 0], -draws[of_largest, 0]
            return vector
        errors = 1e-10 * float(np.median(norms[split.rest]))
        draws *= norms[split.rest, None]
        solve = partial(self.solver.solve_rest, self.solver.schur(draws)[0])
        rest = draws - run_plan([errors], solve, *_FAILURE)
        return split.scatter(-(split.coupling @ rest), rest)[:, 0] / norms

    def leverage(self) -> Array:
        """Return each row's leverage in the fit by the effects alone."""
        weights = 1.0 if self.weights is None else self.weights
        squares = self.categories.split(self.design.norms**2)
        groups = self.categories.codes[self._order[0]]
        forms = 1 / squares[self._order[0]][groups]
        forms += self._rest_forms(groups) if self.solver else 0
        return np.asarray(np.clip(weights * forms, 0, 1))

    def _rest_forms(self, groups: Array) -> Array:
        """Return u·S⁻¹·uᵀ for each row, where u is its other indicators less their group's mean."""
        assert self.solver
        schur, split, starts = self.solver.schur, self.solver.split, self.categories.starts
        n, norms = schur.size, self.design.norms
        what = f"the leverage of effects with {n:,} levels outside the largest category"
        require_memory(32 * n * n, what, "use HC1 or clustered errors, which need none")
        (R, kept), inverse = schur.factor, np.zeros((n + 1, n + 1))
        if kept.size:
            inverse[np.ix_(kept, kept)] = blas.mirror(blas.lapack_routine("potri", FLOAT64)(R)[0])
        # A level without weight gets the place of a row and column of zeros.
        places, scales = np.full(len(norms), -1), np.append(1 / norms[split.rest], 0)
        places[split.rest], places[split.columns] = np.arange(n), np.arange(split.coupling.shape[0])
        levels = [places[self.categories.codes[k] + starts[k]] for k in self._order[1:]]
        forms: Any = sum(inverse[a, b] * scales[a] * scales[b] for a in levels for b in levels)
        groups, step = places[groups + starts[self._order[0]]], max(1, _BLOCK_ENTRIES // n)
        order, firsts = np.argsort(groups), np.arange(0, split.coupling.shape[0] + step, step)
        ends, group_scales = np.searchsorted(groups[order], firsts), 1 / norms[split.columns, None]
        for first, rows in zip(firsts[:-1], np.split(order, ends)[1:-1], strict=True):
            means = split.coupling[first : first + step] * group_scales[first : first + step]
            image, own = means @ inverse[:n], groups[rows] - first
            forms[rows] += (means * image[:, :n]).sum(axis=1)[own]
            forms[rows] -= 2 * sum(image[own, a[rows]] * scales[a[rows]] for a in levels)
        return np.asarray(forms)
