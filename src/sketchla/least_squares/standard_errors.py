"""Standard errors of a fit, from an exact factor."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sketchla._types import EPS, Array
from sketchla.design.model import Model, root_weights
from sketchla.factors.factor import Factor, exact_null_space
from sketchla.factors.whitener import Lead
from sketchla.kernels import blas
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms
from sketchla.kernels.dense.block import DenseBlock
from sketchla.rows import Rows, accumulate, total
from sketchla.subspace.leverage import RowScores, exact_scores


@dataclass(slots=True)
class Functionals:
    """Each coefficient, the intercept last, as a row of P: `scales` times `dense` and the lead."""

    dense: Array
    lead: Lead | None
    #: The intercept's entries in the lead; any other coefficient has a single 1 there, or nothing.
    intercept_lead: Array | None
    scales: Array
    undetermined: Array

    def variances(self, meat: Array, cross: Array, diagonal: Array) -> Array:
        """Return p·M·pᴴ for each row p, where M = [[diag(diagonal), cross], [crossᴴ, meat]]."""
        forms: Array = np.einsum("ij,ij->i", blas.product(self.dense, meat), self.dense.conj()).real
        if self.lead:
            own = self.lead.columns
            if self.intercept_lead is not None:
                row, own = self.intercept_lead, own[own < len(forms) - 1]
                forms[-1] += 2 * (row @ cross @ self.dense[-1].conj()).real
                forms[-1] += np.abs(row) ** 2 @ diagonal
            forms[own] += 2 * np.einsum("ij,ij->i", cross[own], self.dense[own].conj()).real
            forms[own] += diagonal[own]
        return np.maximum(forms, 0)

    def unit_variances(self) -> Array:
        """Return the variances for M = I."""
        n, r = self.dense.shape
        return self.variances(np.eye(r), np.zeros((n, r)), np.ones(n))


def functionals(factor: Factor) -> Functionals:
    """Express the user's coefficients in the factor's orthonormal coordinates."""
    design, whitener, null = factor.design, factor.whitener, exact_null_space(factor)
    dense, scales = np.asarray(whitener.dense_part()), design.units / factor.norms
    undetermined = null.undetermined.copy() if null else np.zeros(len(scales), bool)
    intercept_lead = None
    if design.has_ones:
        shift = np.zeros(len(scales) - 1) if design.shift is None else design.shift
        row = np.append(-shift, 1) * scales / scales[-1]
        dense = np.concatenate([dense[:-1], (row @ dense)[None]])
        if whitener.lead:
            intercept_lead = np.zeros_like(row)
            intercept_lead[whitener.lead.columns] = row[whitener.lead.columns]
        if null:
            # Each entry of a null vector is uncertain by its noise, the exact zeros aside.
            doubt = (np.abs(row) * null.noise) @ (null.basis != 0) * np.abs(null.basis).max(axis=0)
            doubt += 64 * EPS * (np.abs(row) @ np.abs(null.basis))
            undetermined[-1] = (np.abs(row @ null.basis) > doubt).any()
    return Functionals(dense, whitener.lead, intercept_lead, scales, undetermined)


def classical_errors(factor: Factor, residual_norms: Array, rows: int) -> Array:
    """Return the errors that assume one variance, given the number of rows that count."""
    parts, freedom = functionals(factor), rows - factor.whitener.rank
    sigma = residual_norms / freedom**0.5 if freedom > 0 else residual_norms * np.nan
    errors: Array = np.outer(np.sqrt(parts.unit_variances()) * parts.scales, sigma)
    errors[parts.undetermined] = np.nan
    return errors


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
        r = np.hypot(r[:, ::2], r[:, 1::2]) if self.split else r
        return r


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
    whitened, lead, dtype = scores.whitened(a), scores.lead_part(a), scores.explicit.dtype
    roots = residuals(a, b)
    saturated = np.zeros(a.shape[0], bool, like=a.home)
    if power:
        room = 1 - scores(a, whitened)
        saturated = room <= gap
        roots = roots * np.where(saturated, 0, room**-power)[:, None]
    for c, root in enumerate([*roots.T, saturated * 1.0]):
        rows = np.flatnonzero(root) if c == roots.shape[1] else slice(None)
        meat, cross, diagonal = sums[3 * c : 3 * c + 3]
        weighted = whitened.take(rows).scaled(dtype, rows=root[rows])
        weighted.add_gram(meat, dtype)
        if lead:
            weighted_lead = lead.take(rows).scaled(dtype, rows=root[rows])
            weighted_lead.conj().add_cross(cross, weighted)
            diagonal += weighted_lead.column_squares()


def _robust_errors(factor: Factor, residuals: Residuals, b: Rows, kind: str, rows: int) -> Array:
    design, scores, parts = factor.design, exact_scores(factor), functionals(factor)
    (n, r), k = parts.dense.shape, b.shape[1] // (1 + residuals.split)
    layouts = [((r, r), design.dtype), ((n * bool(parts.lead), r), design.dtype)]
    layouts = [*layouts, ((n,), np.dtype(float))] * (k + 1)
    power = {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)
    step = partial(_add_meat, scores, residuals, power, 1e-9 + 1e-14 * factor.cond)
    hints = {"row_bytes": 16 * r, "row_flops": (k + 1) * r * r, "least_rows": min(4 * r, 2048)}
    sums = list(map(np.asarray, accumulate(step, layouts, design.rows, b, order="F", **hints)))
    meats = map(blas.mirror, sums[::3])
    *variances, saturated = map(parts.variances, meats, sums[1::3], sums[2::3])
    errors = np.sqrt(np.transpose(variances)) * parts.scales[:, None]
    if kind == "HC1":
        freedom = rows - factor.whitener.rank
        errors *= (rows / freedom) ** 0.5 if freedom > 0 else np.nan
    noise = max(1e-12, (1e3 * EPS * factor.cond) ** 2)
    errors[parts.undetermined | (saturated > noise * parts.unit_variances())] = np.nan
    return errors / residuals.units[:: 1 + residuals.split]  # type: ignore[no-any-return]


def standard_errors(
    model: Model, factor: Factor, b: Rows, x: Array, residual_norms: Array, split: bool, kind: str
) -> Array:
    """Return one row for each coefficient, the intercept last.

    `x` has the intercept last too. It and `b`, which is weighted, have complex columns split if A
    is real; `residual_norms` does not.
    """
    design = factor.design
    if design.shift is not None:
        x = np.concatenate([x[:-1], x[-1:] + design.shift @ x[:-1]])
    x = x / design.units[:, None]
    fitted = DenseBlock((x * factor.norms[:, None]).T).row_norms()
    fitted = np.hypot(fitted[::2], fitted[1::2]) if split else fitted
    units = reciprocal_power_of_two(np.maximum(fitted, residual_norms))
    paired = np.repeat(units, 1 + split)
    residuals = Residuals(x * paired, paired, split)
    squares = total(partial(_residual_squares, residuals), design.rows, b)[0]
    if not (np.abs(np.sqrt(squares) - residual_norms * units) <= 1e-9 * len(x) ** 0.5).all():
        raise ValueError("A, b or weights has changed since the fit; solve again")
    if kind == "classical":
        return classical_errors(factor, residual_norms, counted_rows(model))
    return _robust_errors(factor, residuals, b, kind, counted_rows(model) if kind == "HC1" else 0)
