"""Leverage scores, exact and sketched."""

import contextlib
import math
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import fraction, read_rng
from sketchla._types import EPS32, FLOAT64, Array, DType, MatrixLike, Seed, real, single
from sketchla.design.model import Model, read_model
from sketchla.design.tall import Design, in_range, tall_design
from sketchla.design.wide import WideDesign
from sketchla.factors.factor import Factor, Unsuitable
from sketchla.factors.plan import exact_factor
from sketchla.factors.qr import factor_by_sketch
from sketchla.factors.wide_range import rank_holds_for_columns, ridge_complement, unit_columns
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.kernels.hashing import draw_key, gaussian_entries
from sketchla.rows import Job, per_row
from sketchla.rows.costs import Costs
from sketchla.sketches.sparse import SparseStack

# The quadratic form squares the condition; up to here that costs less than 1e-10.
_QUADRATIC_UP_TO = 150.0


class RowScores:
    """Computes ‖aᵢ·P‖² for the rows of a block, given the part of P after the lead."""

    def __init__(self, factor: Factor, explicit: Array, *, upper: bool, rtol: float = 0.0) -> None:
        rows, lead = factor.design.rows, factor.whitener.lead
        self.upper, self.lead_scales, self.inverse_gram = upper, None, None
        self.explicit = np.asarray(explicit, order="C" if rows.is_sparse else "F", like=explicit)
        if lead:
            self.lead_scales = np.zeros(rows.shape[1])
            self.lead_scales[lead.columns] = 1 / factor.norms[lead.columns]
        n, k = explicit.shape
        # Approximate scores can bear single precision, if the condition and the range allow it.
        in_range = factor.norms.min() > 1e-12 and factor.norms.max() < 1e12
        bearable = in_range and 100 * EPS32 * factor.cond < rtol and not rows.is_sparse
        self.rough = self.explicit.astype(single(explicit.dtype)) if bearable else None
        short_rows = rows.is_sparse and 8 * rows.entries < k * rows.shape[0]
        if short_rows and rows.is_large and factor.cond <= _QUADRATIC_UP_TO and 2 * k > n:
            self.inverse_gram = np.ascontiguousarray(blas.product(explicit, explicit.conj().T))
        self.hints: dict[str, Any] = {"row_flops": 2.0 * k * rows.entries / max(1, rows.shape[0])}
        if self.rough is not None:
            self.hints |= {"row_bytes": 2 * n * explicit.itemsize, "least_rows": 256}
        elif self.inverse_gram is None:
            self.hints |= {
                "row_bytes": k * explicit.itemsize,
                "least_rows": min(2 * k, 1024),
            }

    def whitened(self, block: Block) -> Block:
        """Return the rows times the part of P after the lead."""
        return block.times(self.explicit, upper=self.upper)

    def lead_part(self, block: Block) -> Block | None:
        """Return the rows times the lead of P, in the lead's own columns."""
        if self.lead_scales is None:
            return None
        return block.scaled(self.explicit.dtype, columns=self.lead_scales)

    def __call__(self, block: Block, whitened: Block | None = None) -> Array:
        if self.inverse_gram is not None and whitened is None:
            scores = block.quadratic_forms(self.inverse_gram)
        elif self.rough is not None:
            scores = block.image_squares(self.rough, upper=self.upper)
            tiny = np.flatnonzero(scores < 1e-40)
            scores[tiny] = self.whitened(block.take(tiny)).row_squares()
        elif whitened:
            scores = whitened.row_squares()
        else:
            scores = block.image_squares(self.explicit, upper=self.upper)
        lead = self.lead_part(block)
        clipped: Array = np.clip(scores + lead.row_squares() if lead else scores, 0, 1)
        return clipped


def exact_scores(factor: Factor) -> RowScores:
    """Return the leverage function of an exact factor."""
    return RowScores(factor, factor.explicit(), upper=factor.whitener.is_triangular)


def _sketch_sizes(design: Design, rtol: float) -> tuple[int, int, int] | None:
    """Choose the sketch's rows and entries and the projection's columns, if that beats exact."""
    costs, (m, n) = Costs(design.rows), design.rows.shape
    # A score's logarithm has variance about 2/k + 2/(d − n); this leaves 0.3% of rows outside.
    variance = (math.log1p(rtol) / 2.85) ** 2
    nnz = max(4, math.ceil(2 / rtol))
    best, seconds = None, 0.8 * (costs.gram() + costs.multiply(n // 2))
    if design.rows.is_sparse:
        seconds = min(seconds, 2 * costs.gram())
    for share in (1.0, 0.5, 0.2, 0.1, 0.05):
        d = max(n + math.ceil(2 / (share * variance)), 5 * n + 100, m // 2000)
        k = math.ceil(2 / ((1 - share) * variance)) if share < 1 else n
        cost = costs.sketch(d, nnz, by_cholesky=True) + costs.multiply(
            (k if k < n else n // 2) * 2 // 3
        )
        if cost < seconds and 2 * d < m:
            best, seconds = (d, nnz, k), cost
    return best


def sketched_scores(
    design: Design, rtol: float, sizes: tuple[int, int, int], rng: Seed
) -> RowScores:
    """Return the approximate leverage function from a d-row sketch and a k-column projection."""
    (d, nnz, k), generator = sizes, read_rng(rng)
    sketch = SparseStack(d, design.rows.shape[0], nnz, rng=generator)
    factor = in_range(lambda: factor_by_sketch(design, None, sketch, looks_easy=True))[0]
    whitener, rank = factor.whitener, factor.whitener.rank
    unbias = math.sqrt((d - rank - 1) / d)
    if k >= rank:
        return RowScores(
            factor, factor.explicit() * unbias, upper=whitener.is_triangular, rtol=rtol
        )
    projection = gaussian_entries(draw_key(generator), 0, k, rank).astype(design.dtype)
    explicit = whitener.unwhiten(projection) * (unbias / math.sqrt(k) / factor.norms[:, None])
    return RowScores(factor, explicit, upper=False, rtol=rtol)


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
    factor = exact_factor(design)
    if ridge and (factor.null or factor.cond > 1e5):
        return ridge_complement(wide), False
    if design.penalty is not None:
        P = factor.whitener.unwhiten(np.eye(factor.whitener.rank, dtype=design.dtype))
        return P * (design.penalty / factor.norms)[:, None], False
    if not rank_holds_for_columns(wide, factor):
        return unit_columns(wide).right, True
    if factor.null:
        return factor.null.orthonormal_user_basis(), False
    return np.zeros((design.rows.shape[1], 0)), False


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
    m, n = model.a.shape
    if m == 0 or n + model.intercept == 0:
        result: Any = np.zeros(m, dtype)
    elif model.is_wide:
        result = _wide_leverage(model).astype(dtype)
    else:
        design, scores = tall_design(model), None
        if rtol and (sizes := _sketch_sizes(design, rtol)):
            with contextlib.suppress(Unsuitable):
                scores = sketched_scores(design, rtol, sizes, rng)
        scores = scores or exact_scores(exact_factor(design))
        result = tall_leverage(design, scores, dtype, lazy=for_user)
    return model.a.deliver_per_row(result) if for_user else result


def leverage_scores(
    A: MatrixLike, *, rtol: float | None = None, rng: Seed = None, progress: bool = False
) -> Any:
    """Measure how much each row matters to the column space of A.

    The score of row i is the largest share (aᵢᵀx)²/‖Ax‖² that it can have. Scores lie in [0, 1] and
    add up to the rank.

    Parameters
    ----------
    A : matrix of shape (m, n)
        Dense, sparse, on disk, Dask or a tensor; tall or wide, of any rank.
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
    """
    rtol = None if rtol is None else fraction(rtol, "rtol")
    with Job(progress, "leverage"):
        return model_leverage(read_model(A), rtol, rng, for_user=True)
