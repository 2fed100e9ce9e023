"""The search behind `select_columns` and `cur`: choose on a sketch, then fit and measure on A."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from sketchla._checks import count, exactly_one, fraction, overflow, require_memory
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import Array, double
from sketchla.columns import plan
from sketchla.columns.householder import dense_copy, householder
from sketchla.columns.pivots import Pivots
from sketchla.columns.qr import factor_rows
from sketchla.factors.cholesky import scale_gram
from sketchla.kernels import blas
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms
from sketchla.linalg.small import adjoint_product, safe_norms
from sketchla.rows import Rows, accumulate, blas_threads, in_memory, total
from sketchla.rows.summaries import column_norms, pair_flops, scale_columns
from sketchla.sketches.sparse import SparseStack

#: Between these norms, the fourth powers that choosing columns takes are in range.
_MODERATE_NORMS = 1e-15, 1e15
#: Below this share of ‖A‖², subtracting what the columns explain leaves under four digits.
_CANCELS_BELOW = 1e-10
#: The share of ‖A‖² that rounding may leave of a matrix that the columns explain whole.
_ROUNDING_SHARE = 1e-26
#: A sketch shrinks a squared error by about a quarter. One that shrinks it more than this failed.
_MOST_SHRINKAGE = 4
#: A chosen column has at least this share off the earlier ones in the basis, or it was rounding.
_LEAST_PIVOT = 0.1
#: A search for an error starts with room for this many columns, and multiplies that as it must.
_FIRST_ROOM, _MORE_ROOM = 50, 3
#: A sketch misjudges a squared error by up to this factor. So exchanges improve the fewest columns
#: that may be enough, pivoting then adds as many as may be needed, and A shows where to cut.
_MARGIN = 0.7
#: An error that equals the one asked for reaches it, whichever way the last digits round.
TIE = 1 + 1e-9


@dataclass(frozen=True, slots=True)
class Problem:
    """A matrix in units that keep its squares in range."""

    rows: Rows
    #: The power of two by which the user's matrix was multiplied.
    unit: float
    #: The squared Frobenius norm.
    total: float

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Measure a matrix, refusing NaN and infinity."""
        norm = float(safe_norms(column_norms(rows)[:, None])[0])
        if not math.isfinite(norm):
            raise overflow(f"the norm of {rows.name}")
        if _MODERATE_NORMS[0] < norm < _MODERATE_NORMS[1] or not norm:
            return cls(rows, 1.0, norm**2)
        unit = float(reciprocal_power_of_two(np.array(norm)))
        return cls(scale_columns(rows, np.full(rows.shape[1], unit)), unit, (norm * unit) ** 2)

    def relative(self, square: float) -> float:
        """Return a squared error as a share of the norm."""
        return math.sqrt(square / self.total) if self.total else 0.0


def read_goal(rows: Rows, k: object, error: object) -> tuple[int | None, float | None]:
    """Check the options that `select_columns` and `cur` share."""
    exactly_one(k=k, error=error)
    (m, n), name = rows.shape, rows.name
    if not m * n:
        raise ValueError(f"{name} has the shape {rows.shape}; give at least one row and column")
    if k is None:
        return None, fraction(error, "error")
    if count(k, "k") > min(m, n):
        raise ValueError(
            f"k is {k}, but a {m:,}×{n:,} matrix has at most {min(m, n):,} independent "
            f"column{'s' * (min(m, n) > 1)}; ask for at most {min(m, n):,}"
        )
    return count(k, "k"), None


class Fit(NamedTuple):
    """A[:, indices] = Q·triangle and QᴴA = projection, for an orthonormal Q that is not stored."""

    indices: Array
    triangle: Array
    projection: Array
    #: The squared errors that the first 0, 1, 2, … of the columns leave.
    errors: Array
    #: Whether more columns could not lower the error.
    is_complete: bool

    def first(self, k: int) -> "Fit":
        """Return the fit of the first k columns."""
        kept = self.indices[:k], self.triangle[:k, :k], self.projection[:k], self.errors[: k + 1]
        return Fit(*kept, self.is_complete and k >= len(self.indices))

    def coefficients(self) -> Array:
        """Return the least-squares coefficients of all columns."""
        coefficients = blas.solve_upper(self.triangle, self.projection)
        coefficients[:, self.indices] = np.eye(len(self.indices))
        return coefficients


def padded(chosen: Array, k: int, n: int) -> Array:
    """Fill up to k positions below n with the first that were not chosen."""
    return np.append(chosen, np.setdiff1d(np.arange(min(n, 2 * k)), chosen))[:k].astype(np.intp)


def _add_products(indices: Array, upper: Array, sums: list[Array], _: int, block: Block) -> None:
    basis = block.columns(indices).solved(upper)
    basis.add_gram(sums[0], sums[0].dtype)
    block.add_cross(sums[1], basis.conj())


def _residual_sums(
    fit: Fit, upper: Array, coefficients: Array, block: Block
) -> tuple[Array, float]:
    chosen = block.columns(fit.indices)
    residual = block.dense(upper.dtype) - chosen.times(coefficients).dense(upper.dtype)
    basis = chosen.solved(upper).dense(upper.dtype)
    return adjoint_product(basis, residual), float(squared_norms(residual).sum())


def _refined(rows: Rows, fit: Fit, rough: Array, upper: Array) -> tuple[Fit, float]:
    """Correct a fit by that of its residual, and return the squared error, entry by entry."""
    step = partial(_residual_sums, fit, np.asfortranarray(rough), fit.coefficients())
    cross, square = total(step, rows, **entrywise_hints(rows, len(rough)))
    correction = blas.solve_upper(upper, cross, adjoint=True)
    rest = max(square - squared_norms(correction).sum(), 0.0)
    return fit._replace(projection=fit.projection + correction), rest


def entrywise_hints(rows: Rows, k: int) -> dict[str, int]:
    """Describe a pass that subtracts a dense product of rank k from each block."""
    n = rows.shape[1]
    return {"row_bytes": 16 * n, "row_flops": 2 * n * k, "least_rows": 2 * k}


def _fit(problem: Problem, rows: Rows, pivots: Pivots) -> Fit:
    """Project A on the chosen columns in one pass. The sketch's R makes them nearly orthonormal."""
    indices, n, dtype = np.array(pivots.chosen, np.intp), rows.shape[1], pivots.a.dtype
    k, rough = len(indices), householder(pivots.a[:, indices], wants_q=False).R
    layouts = [((k, k), dtype), ((n, k), dtype)]
    hints = {"least_rows": 4 * k, "row_flops": pair_flops(rows, rows) * k / n, "row_bytes": 16 * k}
    step = partial(_add_products, indices, np.asfortranarray(rough))
    gram, cross = map(np.asarray, accumulate(step, layouts, rows, order="F", **hints))
    norms = np.sqrt(gram.diagonal().real)
    upper, failed = blas.cholesky(scale_gram(gram, 1 / norms))
    # Keep the columns before the first that only the sketch's rounding made independent.
    is_weak = ~(upper.diagonal().real[: failed - 1 if failed else k] > _LEAST_PIVOT)
    k = int(np.append(is_weak, True).argmax())
    upper = upper[:k, :k] * norms[:k]
    projection = blas.solve_upper(upper, cross.T[:k], adjoint=True)
    gains, is_complete = squared_norms(projection.T), pivots.is_exhausted or k < len(indices)
    triangle = blas.times_upper(upper, rough[:k, :k])
    fit = Fit(indices[:k], triangle, projection, gains, is_complete)
    rest = problem.total - gains.sum()
    if rest < _CANCELS_BELOW * problem.total:
        fit, rest = _refined(rows, fit, rough[:k, :k], upper)
    if not rest <= _MOST_SHRINKAGE * pivots.squares.sum() + _ROUNDING_SHARE * problem.total:
        raise Unsuitable("its sketch lost a direction")
    return fit._replace(errors=np.cumsum(np.append(rest, gains[::-1]))[::-1])


def _attempt(
    problem: Problem,
    rows: Rows,
    room: int,
    enough: float | None,
    rng: np.random.Generator,
    method: plan.Sketched,
) -> Fit | None:
    """Return None if the sketch shows that `enough` takes more columns than there is room for."""
    (m, n), dtype = rows.shape, double(rows.dtype)
    size = 3 * min(m, method.rows) * n * dtype.itemsize
    require_memory(size, f"choosing {room:,} columns of {rows.name}", "ask for fewer")
    if m <= method.rows:
        sketched = dense_copy(rows).astype(dtype, copy=False)
    else:
        sketch = SparseStack(method.rows, m, method.nnz, rng=rng)
        sketched = np.asarray(sketch.sketch_rows(rows)[0])
    pivots = Pivots(sketched)
    with blas_threads(plan.pivoting_threads(sketched.size)):
        pivots.extend(room, (enough or 0) / _MARGIN)
        if enough is not None and len(pivots.chosen) == room and not pivots.is_exhausted:
            return None
        pivots.exchange()
        pivots.extend(room, (enough or 0) * _MARGIN)
    return _fit(problem, rows, pivots)


def fit_columns(problem: Problem, k: int | None, square: float, rng: np.random.Generator) -> Fit:
    """Fit k columns, or else enough to leave this squared error; fewer if they explain all of A."""
    rows, most = problem.rows, min(problem.rows.shape)
    room, enough = (min(_FIRST_ROOM, most), square) if k is None else (k, None)
    task = f"the columns of {rows.name} could not be chosen"
    while True:
        if plan.reduces_to_triangle(rows, room):
            # R's columns have the same lengths and angles as A's.
            rows = in_memory(factor_rows(rows).R, "R")
        attempt = partial(_attempt, problem, rows, room, enough, rng)
        fit = run_plan(plan.plan_selection(room), attempt, task, "try another rng")
        if fit is None:
            room = min(_MORE_ROOM * room, most)
            continue
        if enough is None or fit.is_complete or fit.errors[-1] <= square * TIE:
            return fit
        enough *= _MARGIN * square / fit.errors[-1]
