"""The tall matrix that is actually factored: weighted, centred, penalised and kept in range."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from sketchla._checks import not_finite, overflow
from sketchla._types import Array, DType, double
from sketchla.design.centres import Moments
from sketchla.design.model import Model, all_weights_zero, root_weights
from sketchla.kernels.block import Block, reciprocal_power_of_two, squared_norms
from sketchla.rows import Rows, View, collect, in_memory, reduce, total
from sketchla.rows.summaries import column_peaks, scale_columns

T = TypeVar("T")


class Rescaled(Exception):
    """The columns were out of range and now have new units: what was computed is stale."""


def in_range(attempt: Callable[[], T]) -> T:
    """Repeat a computation until it needs no new units: at most once for A and once for b."""
    while True:
        with contextlib.suppress(Rescaled):
            return attempt()


class Ranged:
    """Rows whose columns are rescaled by powers of two if their squares would leave the range.

    Nearly all data is in range, so the first pass just assumes so and `vet`s the sums that it got.
    """

    def __init__(self, rows: Rows, penalty: Array | None = None) -> None:
        self.rows = rows
        #: Extra rows diag(penalty) below the stored ones, or None.
        self.penalty = penalty
        #: The factor that each column has been multiplied by.
        self.units: Array = np.ones(rows.shape[1])
        #: Which columns are exactly zero, once a pass has had to look.
        self.zero: Array | None = None

    def vet(self, squares: Array) -> None:
        """Accept these squared column norms, refuse NaN, or change the units and raise."""
        if self.zero is not None or not squares.size:
            return
        if squares.min() > 1e-200 and squares.max() < 1e200:
            return
        peaks = column_peaks(self.rows)
        if not np.isfinite(peaks).all():
            stored = self.rows.leaves()[0]
            if stored is not self.rows and np.isfinite(column_peaks(stored)).all():
                raise overflow(f"{self.rows.name}, once weighted and centred,")
            raise not_finite(self.rows.name)
        if self.penalty is not None:
            peaks = np.maximum(peaks, self.penalty)
        self.zero = peaks == 0
        if ((peaks > 1e90) | ((peaks < 1e-90) & ~self.zero)).any():
            self.units = reciprocal_power_of_two(peaks)
            self.rows = scale_columns(self.rows, self.units)
            if self.penalty is not None:
                self.penalty = self.penalty * self.units
            raise Rescaled


def _residual(x: Array, a: Block, b: Block | None = None) -> tuple[Array, Array]:
    return a.residual(b, x)


class Design(Ranged):
    """The matrix [√W·[A − shift, 1]; diag(penalty)], less the parts that the model lacks."""

    def __init__(
        self, rows: Rows, model: Model, *, has_ones: bool = False, shift: Array | None = None
    ) -> None:
        penalty = None
        if model.ridge:
            penalty = np.full(rows.shape[1], model.ridge**0.5)
            penalty[len(penalty) - has_ones :] = 0
        super().__init__(rows, penalty)
        #: Whether the last column is an intercept's, which no norm or penalty counts.
        self.has_ones = has_ones
        self.shift = shift
        self.dtype = double(rows.dtype)
        self.default_cutoff = model.default_cutoff
        self.cutoff = self.default_cutoff if model.rcond is None else float(model.rcond)

    def column_norms(self, squares: Array) -> Array:
        """Vet the stored rows' squared column norms; return the norms, with 1 for a zero column."""
        if self.penalty is not None:
            squares = squares + self.penalty**2
        self.vet(squares)
        norms: Array = np.sqrt(squares)
        return norms if self.zero is None else np.where(norms > 0, norms, 1.0)

    def user_weights(self, norms: Array) -> Array:
        """Return what turns coefficients of unit-norm columns into the x whose norm counts."""
        weights: Array = self.units / norms
        weights[len(weights) - self.has_ones :] = 0
        return weights

    def residual(self, x: Array, b: Ranged | None = None) -> tuple[Array, Array, Array]:
        """Return Aᴴr and ‖r‖² for r = b − Ax in one pass, then ‖r‖² without the penalty rows."""
        sources = (self.rows, b.rows) if b else (self.rows,)
        rows, k = self.rows, x.shape[1]
        hints = {}
        if k > 1:
            hints = {"row_bytes": 8 * k, "row_flops": 4 * k * rows.entries / max(1, rows.shape[0])}
            # Each block makes a whole n×k sum, which a short sparse one would not repay.
            hints["least_rows"] = 32 * len(x) if rows.is_sparse else 1
        gradient, squares = total(partial(_residual, x), *sources, **hints)
        if self.penalty is None:
            return gradient, squares, squares
        below = self.penalty[:, None] * x
        penalised = squares + squared_norms(below)
        below *= self.penalty[:, None]
        return np.subtract(gradient, below, out=below), penalised, squares

    def normal_product(self, norms: Array, x: Array) -> tuple[Array, Array]:
        """Return AᴴAx and ‖Ax‖² for the columns divided by `norms`."""
        gradient, squares, _ = self.residual(x / norms[:, None])
        return gradient / -norms[:, None], squares


def _weigh(
    dtype: DType, shift: Array | None, ones: bool, a: Block, weights: Block | None = None
) -> Block:
    roots = root_weights(weights, a) if weights else None
    return a.scaled(dtype, rows=roots, shift=shift, ones=ones)


def _itself(_: int, block: Block) -> Block:
    return block


def tall_design(model: Model) -> Design:
    """Describe the model's matrix.

    The intercept gets a column of its own, so the shift need only be near the means: it is there to
    keep the condition low, which a column that is at most half full does anyway.
    """
    a, shift = model.a, None
    if not (model.weights or model.intercept):
        return Design(a, model)
    if model.intercept:
        moments = reduce(Moments.of, Moments.merged, *model.with_weights(a))
        if moments.weight == 0:
            raise all_weights_zero()
        shift = np.where(2 * moments.counts > a.shape[0], moments.centres(), 0)
    dtype = double(a.dtype)
    build = partial(_weigh, dtype, shift, model.intercept)
    rows: Rows = View(build, model.with_weights(a), a.shape[1] + model.intercept, dtype)
    if not rows.slow_to_read and (rows.is_sparse or rows.entries < 1 << 16):
        # This is the one conversion that sparse input is allowed; it spares one in every pass.
        blocks = collect(_itself, rows)
        rows = in_memory(blocks[0].join(blocks) if blocks[1:] else blocks[0], a.name)
    return Design(rows, model, has_ones=model.intercept, shift=shift)
