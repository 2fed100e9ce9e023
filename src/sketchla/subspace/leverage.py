"""Leverage scores, exact and sketched."""

import math
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import fraction, read_rng
from sketchla._plans import run_plan
from sketchla._types import FLOAT64, Array, DType, MatrixLike, Seed, real, single
from sketchla.design.design import Design
from sketchla.design.model import Model, read_model
from sketchla.design.tall import tall_design
from sketchla.design.wide import WideDesign
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factored
from sketchla.factors.methods import factor_design
from sketchla.factors.wide import column_svd, rank_of_columns, ridge_complement
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.hashing import draw_key, gaussian_entries
from sketchla.rows import Job, per_row
from sketchla.rows.summaries import laid_out_for
from sketchla.subspace.plan import Exact, Projected, plan_evaluation, plan_leverage


class RowScores:
    """Computes ‖aᵢ·P‖² for the rows of a block, given the dense part of P."""

    def __init__(self, factored: Factored, dense: Array, *, upper: bool, rtol: float = 0.0) -> None:
        design, split = factored.design, factored.factor.preconditioner.elimination
        self.dense, self.upper = laid_out_for(design.rows, dense), upper
        self.eliminated_scales = None
        if split:
            self.eliminated_scales = np.zeros(len(design.norms))
            self.eliminated_scales[split.columns] = 1 / design.norms[split.columns]
        quadratic, in_single, self.hints = plan_evaluation(factored, dense, rtol)
        self.rough = self.dense.astype(single(dense.dtype)) if in_single else None
        self.inverse_gram = blas.product(dense, dense.conj().T) if quadratic else None

    def dense_part(self, block: Block) -> Block:
        """Return the rows times the dense part of P."""
        return block.times(self.dense, upper=self.upper)

    def eliminated_part(self, block: Block) -> Block | None:
        """Return the rows times the other part of P, in the places of the eliminated columns."""
        if self.eliminated_scales is None:
            return None
        return block.scaled(self.dense.dtype, columns=self.eliminated_scales)

    def __call__(self, block: Block, dense_part: Block | None = None) -> Array:
        if dense_part:
            scores = dense_part.row_squares()
        elif self.inverse_gram is not None:
            scores = block.quadratic_forms(np.ascontiguousarray(self.inverse_gram))
        elif self.rough is not None:
            scores = block.image_squares(self.rough, upper=self.upper)
            underflowed = np.flatnonzero(scores < 1e-40)
            scores[underflowed] = self.dense_part(block.take(underflowed)).row_squares()
        else:
            scores = block.image_squares(self.dense, upper=self.upper)
        other = self.eliminated_part(block)
        clipped: Array = np.clip(scores + other.row_squares() if other else scores, 0, 1)
        return clipped


def exact_scores(factored: Factored) -> RowScores:
    """Return the leverage function of an exact factor."""
    upper = factored.factor.preconditioner.is_triangular
    return RowScores(factored, factored.dense_part(), upper=upper)


def _scores(
    design: Design, rtol: float, rng: Seed, method: Projected | Exact
) -> tuple[Design, RowScores]:
    if isinstance(method, Exact):
        factored = exact_factor(design)
        return factored.design, exact_scores(factored)
    generator, (sketch, k) = read_rng(rng), method
    design, factor, _ = factored = factor_design(sketch, design, None, generator)
    P = factor.preconditioner
    unbias = math.sqrt((sketch.rows - P.rank - 1) / sketch.rows)
    if k >= P.rank:
        dense, upper = factored.dense_part() * unbias, P.is_triangular
    else:
        projection = gaussian_entries(draw_key(generator), 0, k, P.rank).astype(design.dtype)
        dense, upper = P.times(projection) * (unbias / math.sqrt(k) / design.norms[:, None]), False
    return design, RowScores(factored, dense, upper=upper, rtol=rtol)


def _in_type(scores: RowScores, dtype: DType, block: Block) -> Array:
    return scores(block).astype(dtype, copy=False)


def tall_leverage(design: Design, scores: RowScores, dtype: DType, *, lazy: bool) -> Any:
    """Evaluate a leverage function on every row."""
    function = partial(_in_type, scores, dtype)
    return per_row(function, design.rows, lazy=dtype if lazy else None, **scores.hints)


def wide_complement(wide: WideDesign) -> tuple[Array, bool]:
    """Return C with I − (the hat matrix) = C·Cᴴ; or, flagged True, with the hat matrix = C·Cᴴ."""
    design, ridge = wide.design, wide.model.ridge
    if design.rows.shape[1] == 0:
        return np.zeros((0, 0)), False
    design, factor, _ = factored = exact_factor(design)
    if ridge and (factor.null or factor.cond > 1e5):
        return ridge_complement(wide), False
    if design.penalty is not None:
        P = factor.preconditioner.times(np.eye(factor.preconditioner.rank, dtype=design.dtype))
        return P * (design.penalty / design.norms)[:, None], False
    if not (checked := rank_of_columns(wide, factored)):
        return column_svd(wide).right, True
    null = checked.factor.null
    return null.orthonormal_user_basis() if null else np.zeros((design.rows.shape[1], 0)), False


def _wide_leverage(model: Model) -> Array:
    wide = WideDesign(model)
    columns, is_range = wide_complement(wide)
    if wide.centring:
        columns = wide.centring.lengthen(columns)
    squares = squared_norms(columns.T)
    if is_range and wide.centring:
        squares += wide.centring.unit**2
    return np.clip(squares if is_range else 1 - squares, 0, 1)


def model_leverage(
    model: Model, rtol: float | None = None, rng: Seed = None, *, for_user: bool = False
) -> Any:
    """Return the leverage of each row: in float64 in memory, or as the user's input is held."""
    dtype = real(model.a.dtype) if for_user else FLOAT64
    if model.is_empty:
        result: Any = np.zeros(model.a.shape[0], dtype)
    elif model.is_wide:
        result = _wide_leverage(model).astype(dtype)
    else:
        design = tall_design(model)
        attempt = partial(_scores, design, rtol or 0.0, rng)
        design, scores = run_plan(
            plan_leverage(design, rtol), attempt, "cannot factor A", "drop rtol"
        )
        result = tall_leverage(design, scores, dtype, lazy=for_user)
    return model.a.deliver_per_row(result) if for_user else result


def leverage_scores(
    A: MatrixLike,
    *,
    weights: MatrixLike = None,
    intercept: bool = False,
    rtol: float | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> Any:
    """Measure how much each row matters to the column space of A.

    The scores are the diagonal of the hat matrix. That of row i is also the largest share
    (aᵢᵀx)²/‖Ax‖² that the row can hold, over all x. Scores lie in [0, 1] and add up to the rank.

    Parameters
    ----------
    A : matrix of shape (m, n)
        Dense, sparse, on disk, Dask or a tensor; tall or wide, of any rank.
    weights, intercept
        As in `lstsq`. The scores are then the diagonal of that fit's hat matrix.
    rtol : float, optional
        Allow this relative error in 99% of the rows, for speed. Exact scores are returned where
        they are cheaper. By default the scores are exact.
    rng : int, Generator or None
        The seed, used only with `rtol`.
    progress : bool
        Show a progress bar.

    Returns
    -------
    array of shape (m,)
        A Dask array for Dask input, and a tensor for a tensor.

    Examples
    --------
    >>> import sketchla as sla
    >>> sla.leverage_scores([[1, 0], [1, 0], [1, 0], [1, 1]]).round(3)
    array([0.333, 0.333, 0.333, 1.   ])
    >>> sla.leverage_scores([0, 0, 1], weights=[3, 1, 1], intercept=True).round(3)
    array([0.75, 0.25, 1.  ])
    """
    rtol = None if rtol is None else fraction(rtol, "rtol")
    with Job(progress, "leverage"):
        return model_leverage(read_model(A, weights, intercept=intercept), rtol, rng, for_user=True)
