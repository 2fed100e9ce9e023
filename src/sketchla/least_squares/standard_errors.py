"""Standard errors of a fit, from an exact factor."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sketchla._types import EPS, Array
from sketchla.design.model import Model, root_weights
from sketchla.factors.factor import Factored
from sketchla.factors.rank import cleaned_null_space
from sketchla.kernels import blas
from sketchla.kernels.allocation import zeros_on
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms
from sketchla.least_squares.problem import Targets
from sketchla.linalg.small import safe_norms
from sketchla.rows import Rows, accumulate, total
from sketchla.subspace.leverage import RowScores, exact_scores


@dataclass(slots=True)
class Functionals:
    """Each coefficient, the intercept last, as `scales` times a row of P."""

    #: The part of P after the eliminated columns.
    dense: Array
    #: Which columns are eliminated. The coefficient of one has a single 1 in the other part of P.
    eliminated: Array | None
    #: The intercept's entries in that part, in the places of their columns.
    intercept_row: Array | None
    scales: Array
    undetermined: Array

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


def functionals(model: Model, factored: Factored) -> Functionals:
    """Express the user's coefficients in the factor's orthonormal coordinates."""
    design, P = factored.design, factored.factor.preconditioner
    null, n = cleaned_null_space(design, factored.factor), len(design.norms)
    dense, scales = np.asarray(P.dense_part()), design.units / design.norms
    eliminated = np.arange(n)[P.elimination.columns] if P.elimination else None
    undetermined = np.zeros(n, bool) if design.zero is None else design.zero.copy()
    undetermined |= null.undetermined if null else False
    intercept_row = None
    if design.shift is not None:
        shift = design.shift if model.offsets is None else design.shift + model.offsets
        row = np.append(-shift, 1) * scales / scales[-1]
        dense = np.concatenate([dense[:-1], (row @ dense)[None]])
        if eliminated is not None:
            intercept_row = np.zeros_like(row)
            intercept_row[eliminated] = row[eliminated]
        undetermined[-1] = design.zero is not None and row[design.zero].any()
        if null:
            # Each entry of a null vector is uncertain by its noise, the exact zeros aside.
            doubt = (np.abs(row) * null.noise) @ (null.basis != 0) * np.abs(null.basis).max(axis=0)
            doubt += 64 * EPS * (np.abs(row) @ np.abs(null.basis))
            undetermined[-1] |= (np.abs(row @ null.basis) > doubt).any()
    return Functionals(dense, eliminated, intercept_row, scales, undetermined)


def _count_positive(weights: Block) -> tuple[int]:
    return (int(np.count_nonzero(root_weights(weights, weights))),)


def counted_rows(model: Model) -> int:
    """Return how many rows have a positive weight."""
    return int(total(_count_positive, model.weights)[0]) if model.weights else model.a.shape[0]


@dataclass(slots=True)
class Residuals:
    """Computes |b − Ax| for a block, in units that keep its square in range."""

    x: Array
    units: Array
    #: Whether columns are pairs of real and imaginary parts.
    split: bool

    def __call__(self, a: Block, b: Block) -> Array:
        fitted = a.entries_of(a.times(self.x), self.x.dtype)
        r: Array = np.abs(a.entries_of(b, self.x.dtype) * self.units - fitted)
        return np.hypot(r[:, ::2], r[:, 1::2]) if self.split else r


def _residual_squares(residuals: Residuals, a: Block, b: Block) -> tuple[Array]:
    return (squared_norms(residuals(a, b)),)


def _add_meat(
    scores: RowScores,
    residuals: Residuals,
    power: float,
    gap: float,
    sums: list[Array],
    _: int,
    a: Block,
    b: Block,
) -> None:
    """Add Σ ωᵢ·qᵢᴴqᵢ for each right-hand side, and last for the rows of leverage 1."""
    q, q_eliminated, dtype = scores.dense_part(a), scores.eliminated_part(a), scores.dense.dtype
    roots = residuals(a, b)
    saturated = zeros_on(a.home, a.shape[0], np.dtype(bool))
    if power:
        room = 1 - scores(a, q)
        saturated = room <= gap
        roots = roots * np.where(saturated, 0, room**-power)[:, None]
    for c, root in enumerate([*roots.T, saturated * 1.0]):
        rows = np.flatnonzero(root) if c == roots.shape[1] else slice(None)
        meat, cross, diagonal = sums[3 * c : 3 * c + 3]
        weighted = q.take(rows).scaled(dtype, rows=root[rows])
        weighted.add_gram(meat, dtype)
        if q_eliminated:
            weighted_eliminated = q_eliminated.take(rows).scaled(dtype, rows=root[rows])
            weighted_eliminated.conj().add_cross(cross, weighted)
            diagonal += weighted_eliminated.column_squares()


def _sandwich_variances(
    factored: Factored, parts: Functionals, residuals: Residuals, b: Rows, kind: str
) -> Array:
    """Return the variances of White (1980), or of MacKinnon and White (1985) for HC2 and HC3."""
    design, cond = factored.design, factored.factor.cond
    (n, r), k = parts.dense.shape, b.shape[1] // (1 + residuals.split)
    layouts = [((r, r), design.dtype), ((n * (parts.eliminated is not None), r), design.dtype)]
    layouts = [*layouts, ((n,), np.dtype(float))] * (k + 1)
    power = {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)
    # A leverage counts as 1 if it is within the accuracy of the scores.
    step = partial(_add_meat, exact_scores(factored), residuals, power, 1e-9 + 1e-14 * cond)
    hints = {"row_bytes": 16 * r, "row_flops": (k + 1) * r * r, "least_rows": min(4 * r, 2048)}
    sums = list(map(np.asarray, accumulate(step, layouts, design.rows, b, order="F", **hints)))
    meats = map(blas.mirror, sums[::3])
    *variances, saturated = map(parts.variances, meats, sums[1::3], sums[2::3])
    unknown = saturated > max(1e-12, (1e3 * EPS * cond) ** 2) * parts.unit_variances()
    return np.where(unknown[:, None], np.nan, np.transpose(variances))


def standard_errors(
    factored: Factored, targets: Targets, centred: Array, residual_norms: Array, kind: str
) -> Array:
    """Return one row for each coefficient, the intercept last, given `Solution.centred`."""
    design, model, b = factored.design, targets.model, targets.design.rows
    x = centred / design.units[:, None]
    fitted = targets.joined_norms(safe_norms(x * design.norms[:, None]))
    units = reciprocal_power_of_two(np.maximum(fitted, residual_norms))
    paired = np.repeat(units, 1 + targets.is_split)
    residuals = Residuals(x * paired, paired, targets.is_split)
    squares = total(partial(_residual_squares, residuals), design.rows, b)[0]
    if not (np.abs(np.sqrt(squares) - residual_norms * units) <= 1e-9 * len(x) ** 0.5).all():
        raise ValueError("A, b or weights has changed since the fit; solve again")
    parts = functionals(model, factored)
    rows = counted_rows(model) if kind in ("classical", "HC1") else 0
    freedom = rows - factored.factor.preconditioner.rank
    per_freedom = 1 / freedom if freedom > 0 else np.nan
    if kind == "classical":
        variances = np.outer(parts.unit_variances(), (residual_norms * units) ** 2 * per_freedom)
    else:
        variances = _sandwich_variances(factored, parts, residuals, b, kind)
        variances *= rows * per_freedom if kind == "HC1" else 1
    errors: Array = np.sqrt(variances) * parts.scales[:, None] / units
    errors[parts.undetermined] = np.nan
    return errors
