"""The covariance of a fit's coefficients: classical, robust or clustered, for any residuals.

With M = (AᴴA)⁻¹Fᴴ, the error of the coefficients F·x is (A·M)ᴴ·noise. So a few coefficients need
only their few columns of M. The variances of many come more cheaply from the whole factor.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._cached import cached
from sketchla._types import COMPLEX128, EPS, FLOAT64, Array
from sketchla.design.model import Model
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factored
from sketchla.kernels import blas
from sketchla.kernels.allocation import zeros_on
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.dense.block import as_block
from sketchla.least_squares.clusters import Grouping, cluster_codes, groupings
from sketchla.least_squares.functionals import Functionals, functionals
from sketchla.least_squares.spread import (
    Errors,
    Residuals,
    Spread,
    correlations,
    diagonals,
    two_way,
    weighted_rows,
)
from sketchla.least_squares.tall import STEPS_IN_A_ROUND
from sketchla.linalg.conjugate_gradients import conjugate_gradients
from sketchla.linalg.small import adjoint_product
from sketchla.rows import accumulate, in_memory, total
from sketchla.rows.summaries import laid_out_for
from sketchla.subspace.leverage import RowScores, exact_scores

__all__ = ["Errors", "Residuals", "Sandwich", "Spread", "cluster_codes"]

# The power of 1 − leverage that divides a residual (MacKinnon and White, 1985).
_POWERS = {"HC2": 0.5, "HC3": 1.0}
# Refining the columns of M beats making a factor exact if it has this many for each of them.
_FEW = 16
# Variances alone are computed for so few coefficients at a time that sums have this many entries.
_MOST_SUMS = 1 << 24
# A robust error is rounded by ε·cond times the classical one. If that is over this share of it, and
# it is this many times the smaller, it is computed again from a corrected basis.
_ROUNDED_SHARE, _FAR_SMALLER = 1e-9, 30


class Basis(NamedTuple):
    """M, for which A·M holds each row's influence on some coefficients."""

    matrix: Array
    #: What makes up for the rounding of that product. It is too small to be added to M.
    correction: Array | None = None

    def image(self, a: Block) -> Block:
        """Return the influences of a block's rows."""
        if self.correction is None:
            return a.times(self.matrix)
        parts = self.matrix, self.correction
        first, second = (a.entries_of(a.times(part), self.matrix.dtype) for part in parts)
        return as_block(first + second)


def _adjoint_of_image(basis: Basis, a: Block) -> tuple[Array]:
    return (np.asarray(a.adjoint_times(a.entries_of(basis.image(a), basis.matrix.dtype))),)


def _add_meat(
    basis: Basis | None,
    scores: RowScores | None,
    residuals: Residuals,
    power: float,
    gap: float,
    sums: list[Array],
    _: int,
    a: Block,
    b: Block,
    absorbed_leverage: Block | None = None,
) -> None:
    """Add Σ ωᵢ·qᵢᴴqᵢ for each right-hand side, and last for the rows of leverage 1.

    q is A·basis, or without a basis, A·P.
    """
    if basis is None:
        assert scores
        q, q_eliminated = scores.dense_part(a), scores.eliminated_part(a)
    else:
        q, q_eliminated = basis.image(a), None
    roots, dtype = residuals.sizes(a, b), sums[0].dtype
    saturated = zeros_on(a.home, a.shape[0], np.dtype(bool))
    if power and scores:
        room = 1 - scores(a, q if basis is None else None)
        if absorbed_leverage:
            room -= a.entries_of(absorbed_leverage, FLOAT64)[:, 0]
        saturated = room <= gap
        roots = roots * np.where(saturated, 0, room**-power)[:, None]
    for c, root in enumerate([*roots.T, saturated * 1.0]):
        rows = np.flatnonzero(root) if c == roots.shape[1] else slice(None)
        meat, cross, diagonal = sums[3 * c : 3 * c + 3]
        weighted = q.take(rows).adjusted(rows=root[rows])
        weighted.add_gram(meat, dtype)
        if q_eliminated:
            weighted_eliminated = q_eliminated.take(rows).scaled(dtype, rows=root[rows])
            weighted_eliminated.conj().add_cross(cross, weighted)
            diagonal += weighted_eliminated.column_squares()


def _add_by_cluster(
    basis: Basis | None,
    residuals: Residuals,
    sums: list[Array],
    _: int,
    a: Block,
    b: Block,
    *codes: Block,
) -> None:
    """Add up rᵢ·aᵢ·basis in each cluster, with a complex r as two real columns."""
    q = a if basis is None else basis.image(a)
    r = np.ascontiguousarray(np.asarray(residuals.signed(a, b))).view(FLOAT64)
    outs = iter(sums)
    for block in codes:
        targets = block.dense(FLOAT64).reshape(1, -1).astype(np.intp)
        for column in r.T:
            q.add_sketch(next(outs), targets, np.ascontiguousarray(column)[None])


class Sandwich:
    """The covariances of one model, given any factor of its design.

    `exact` supplies an exact factor of the same design, if one is kept elsewhere.
    """

    def __init__(
        self, model: Model, factored: Factored, exact: Callable[[], Factored] | None = None
    ) -> None:
        self.model, self.rough = model, factored._replace(start=None)
        self._make_exact = exact or partial(exact_factor, factored.design, self.rough)

    @cached
    def exact(self) -> Factored:
        """A factor for which A·P is orthonormal to rounding."""
        return self._make_exact()

    def spread(
        self,
        residuals: Residuals,
        errors: Errors,
        columns: Array | None = None,
        *,
        correlation: bool = False,
    ) -> Spread:
        """Return the errors of some coefficients, by default of all, with the intercept last."""
        n, P = len(self.rough.design.norms), self.rough.factor.preconditioner
        columns = np.arange(n) if columns is None else columns
        few = _FEW * len(columns) <= len(P.R) and errors.kind not in _POWERS
        factored = self.rough if few else self.exact
        used = (
            errors.used
            if errors.used is not None or not errors.clusters
            else weighted_rows(self.model)
        )
        found, P = groupings(errors.clusters, used), factored.factor.preconditioner
        parts = functionals(self.model, factored)
        freedom = errors.rows - P.rank - errors.absorbed
        per_freedom = 1 / freedom if freedom > 0 else np.nan
        chosen = _Chosen(factored, parts, residuals, errors)
        replaced = np.zeros((len(columns), residuals.count), bool)
        sums, unknown = chosen.sums(columns, found, correlation)
        if chosen.has_lost_digits(sums[0]):
            chosen = _Chosen(
                self.exact, functionals(self.model, self.exact), residuals, errors, True
            )
            parts, (sums, unknown) = chosen.parts, chosen.sums(columns, found, correlation)
        if found:
            counts = [grouping.groups for grouping in found]
            if errors.kind != "HC0":
                sizes = [min(counts)] * len(counts) if errors.absorbed else counts
                sums = [own * (size / (size - 1)) for own, size in zip(sums, sizes, strict=True)]
            matrices, variances = sums[0], diagonals(sums[0])
            if len(sums) > 1:
                matrices, variances, replaced = two_way(sums)
            corrected = errors.corrected and errors.kind != "HC0"
            factor: Array | float = (errors.rows - 1) * per_freedom if corrected else 1.0
        else:
            matrices = sums[0]
            variances = np.where(unknown[:, None], np.nan, diagonals(matrices))
            factor = errors.rows * per_freedom if errors.kind == "HC1" else 1.0
            if errors.kind == "classical":
                known = errors.dispersion
                if known is not None and errors.absorbed:  # pyfixest corrects even a known variance
                    known = known * ((errors.rows - 1) * per_freedom)
                factor = chosen.residual_squares() * per_freedom if known is None else known
        roots = np.sqrt(variances * factor) * parts.scales[columns, None] / residuals.units
        roots[parts.undetermined[columns]] = np.nan
        return Spread(
            roots,
            correlations(matrices, variances, repair=len(found) > 1) if correlation else None,
            replaced,
            tuple(grouping.groups for grouping in found[:2]),
        )


class _Chosen:
    """The sums behind one call of `spread`, before any correction and in the design's units."""

    def __init__(
        self,
        factored: Factored,
        parts: Functionals,
        residuals: Residuals,
        errors: Errors,
        corrects: bool = False,
    ) -> None:
        self.corrects = corrects
        #: The variances under residuals of size 1, for the coefficients so far.
        self.unit: list[Array] = []
        self.factored, self.design, self.factor = factored, factored.design, factored.factor
        self.parts, self.residuals, self.errors = parts, residuals, errors
        # A coefficient depends on the rows of leverage 1 if they hold this share of its variance.
        self.least_share = max(1e-12, (1e3 * EPS * self.factor.cond) ** 2)

    def residual_squares(self) -> Array:
        known = self.residuals.squares
        return self.residuals.measure(self.design.rows) if known is None else known

    def sums(
        self, columns: Array, found: list[Grouping], matrices: bool
    ) -> tuple[list[Array], Array]:
        """Return the sums for each grouping or for none, and what `by_factor` does besides."""
        if found:
            return self.clustered(columns, found, matrices), np.zeros(len(columns), bool)
        whole = len(columns) >= len(self.factor.preconditioner.R) and not (
            matrices or self.corrects
        )
        sums, unknown = self.by_factor(columns) if whole else self.by_columns(columns)
        return [sums], unknown

    def has_lost_digits(self, sums: Array) -> bool:
        """Tell whether some coefficient rests on rows whose residuals the others' rounding hides.

        That happens where those rows have a tiny weight and no column of their own.
        """
        cond = self.factor.cond
        is_robust = self.errors.kind != "classical" or bool(self.errors.clusters)
        if not is_robust or EPS * cond**2 < _ROUNDED_SHARE:
            return False
        classical = np.outer(np.concatenate(self.unit), self.residual_squares() / self.errors.rows)
        ratio = max(_FAR_SMALLER, _ROUNDED_SHARE / (EPS * cond))
        return bool((ratio**2 * diagonals(sums) < classical).any())

    def _basis(self, columns: Array) -> tuple[Basis, Array]:
        """Return M for the design's rows, and F·(AᴴA)⁻¹·Fᴴ."""
        design, P = self.design, self.factor.preconditioner
        picks = self.parts.adjoint(columns, design.dtype)
        if self.factor.is_exact:
            y = np.asarray(P.adjoint_times(picks))
            basis, inverse = np.asarray(P.times(y)), adjoint_product(y, y)
        else:
            basis = conjugate_gradients(
                design.normal_times,
                P,
                picks,
                lambda _: np.zeros(1, bool),
                reduction=max(1e-12, EPS * self.factor.cond),
                steps=STEPS_IN_A_ROUND,
            )
            inverse = adjoint_product(picks, np.asarray(basis))
            inverse = (inverse + inverse.conj().T) / 2
        self.unit.append(inverse.diagonal().real)
        norms = design.norms[:, None]
        plain = Basis(laid_out_for(design.rows, basis / norms))
        if not self.corrects:
            return plain, inverse
        missing = picks - total(partial(_adjoint_of_image, plain), design.rows)[0] / norms
        return Basis(plain.matrix, laid_out_for(design.rows, P(missing)[0] / norms)), inverse

    def _meats(self, basis: Basis | None) -> list[Array]:
        """Return the sums of White (1980) that `_add_meat` makes."""
        design, P, k = self.design, self.factor.preconditioner, self.residuals.count
        power, leverage = _POWERS.get(self.errors.kind, 0.0), self.errors.absorbed_leverage
        r = len(P.R) if basis is None else basis.matrix.shape[1]
        n = len(design.norms) * (basis is None and P.elimination is not None)
        layouts = [((r, r), design.dtype), ((n, r), design.dtype), ((n,), FLOAT64)] * (k + 1)
        scores = exact_scores(self.factored) if power or basis is None else None
        # A leverage counts as 1 if it is within the accuracy of the scores.
        gap = 1e-9 + 1e-14 * self.factor.cond
        step = partial(_add_meat, basis, scores, self.residuals, power, gap)
        sources = [design.rows, self.residuals.b]
        sources += [in_memory(leverage[:, None])] if leverage is not None else []
        width = max(r, len(P.R) if power else 0)
        hints = {
            "row_bytes": 16 * width,
            "row_flops": (k + 1) * r * r,
            "least_rows": min(4 * r, 2048),
        }
        sums = list(map(np.asarray, accumulate(step, layouts, *sources, order="F", **hints)))
        sums[::3] = map(blas.mirror, sums[::3])
        return sums

    def by_factor(self, columns: Array) -> tuple[Array, Array]:
        """Return variances, and which coefficients depend on a row of leverage 1."""
        rows = self.parts.rows_of(self.factor.preconditioner)
        unit = rows.unit_variances()[columns]
        self.unit.append(unit)
        if self.errors.kind == "classical":
            return np.outer(unit, np.ones(self.residuals.count)), np.zeros(len(unit), bool)
        sums = self._meats(None)
        *variances, saturated = map(rows.variances, sums[::3], sums[1::3], sums[2::3])
        return np.transpose(variances)[columns], saturated[columns] > self.least_share * unit

    def by_columns(self, columns: Array) -> tuple[Array, Array]:
        """Return the same with whole covariance matrices."""
        basis, unit = self._basis(columns)
        if self.errors.kind == "classical":
            return np.dstack([unit] * self.residuals.count), np.zeros(len(unit), bool)
        *meats, saturated = self._meats(basis)[::3]
        return np.dstack(meats), saturated.diagonal().real > self.least_share * unit.diagonal().real

    def clustered(self, columns: Array, found: list[Grouping], matrices: bool) -> list[Array]:
        """Return the sums of Liang and Zeger (1986) for each grouping: matrices, or diagonals."""
        n, largest = len(self.design.norms), max(grouping.size for grouping in found)
        # For most of the coefficients it is quicker to add up the rows first, and multiply after.
        sums_first = 4 * len(columns) > n and largest * n <= _MOST_SUMS and not self.corrects
        totals = self._cluster_sums(None, found) if sums_first else None
        pieces = 1 if matrices else -(-len(columns) * max(n, largest) // _MOST_SUMS)
        results: list[list[Array]] = [[] for _ in found]
        for piece in np.array_split(columns, min(pieces, len(columns))):
            basis = self._basis(piece)[0]
            for result, sides in zip(
                results, totals or self._cluster_sums(basis, found), strict=True
            ):
                scores = (
                    [blas.product(t, basis.matrix.astype(t.dtype)) for t in sides]
                    if totals
                    else sides
                )
                forms = [adjoint_product(t, t) if matrices else squared_norms(t) for t in scores]
                result.append(np.stack(forms, axis=-1))
        return [np.concatenate(result) for result in results]

    def _cluster_sums(self, basis: Basis | None, found: list[Grouping]) -> list[list[Array]]:
        """Return Σ r̄ᵢ·aᵢ·basis over each cluster, for each grouping and right-hand side."""
        design, residuals = self.design, self.residuals
        is_complex = residuals.split or design.dtype.kind == "c"
        k, c = (
            residuals.count * (1 + is_complex),
            (design.rows if basis is None else basis.matrix).shape[1],
        )
        layouts = [((grouping.size, c), design.dtype) for grouping in found for _ in range(k)]
        codes = [in_memory(grouping.codes[:, None]) for grouping in found]
        step, row_bytes = (
            partial(_add_by_cluster, basis, residuals),
            16 * (k + c * (basis is not None)),
        )
        sums = accumulate(step, layouts, design.rows, residuals.b, *codes, row_bytes=row_bytes)
        sums = list(map(np.asarray, sums))
        if is_complex:
            sums = [
                re - 1j * im.astype(COMPLEX128)
                for re, im in zip(sums[::2], sums[1::2], strict=True)
            ]
        return [sums[g * residuals.count : (g + 1) * residuals.count] for g in range(len(found))]
