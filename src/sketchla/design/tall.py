"""A model's matrix and right-hand sides, weighted and centred as their blocks are read."""

from functools import partial

import numpy as np

from sketchla._types import FLOAT64, Array, double
from sketchla.design.centres import Moments
from sketchla.design.design import Design
from sketchla.design.model import Model, all_weights_zero, root_weights
from sketchla.design.plan import centre_sample_size, is_worth_copying, keeps_root_weights
from sketchla.kernels.block import Block
from sketchla.rows import Rows, View, collect, gather, in_memory, per_row, reduce
from sketchla.rows.gather import spread_sample

# A sample whose mean weight is below this share of the largest may have missed the rows that count.
_TYPICAL_WEIGHT = 0.01
# What the vectors made from a block's weights take for each row. It keeps those blocks in cache.
_SCRATCH_BYTES = 32


def _weigh(shift: Array | None, ones: bool, a: Block, weights: Block | None = None) -> Block:
    return a.adjusted(rows=root_weights(weights, a) if weights else None, shift=shift, ones=ones)


def _multiply(shift: Array | None, ones: bool, a: Block, roots: Block) -> Block:
    return a.adjusted(rows=roots.dense(FLOAT64)[:, 0], shift=shift, ones=ones)


def _itself(_: int, block: Block) -> Block:
    return block


def column_shift(model: Model, rows: Rows) -> Array | None:
    """Return what to subtract from each column, if the model has an intercept.

    The intercept has a column of its own, so the shift need only be near the means. It is there to
    keep the condition low, which a column that is at most half full does anyway.
    """
    if not (model.intercept and rows.shape[0]):
        return None
    moments = reduce(
        Moments.of, Moments.merged, *model.with_weights(rows), row_bytes=_SCRATCH_BYTES
    )
    if moments.weight == 0:
        raise all_weights_zero()
    return np.where(2 * moments.counts > rows.shape[0], moments.centres(), 0)


def _sampled_shift(model: Model) -> Array | None:
    """Return the same from a sample of A's rows, if that spares a pass."""
    sources = model.with_weights(model.a)
    count = centre_sample_size(*sources) if model.intercept else None
    if count is None:
        return None
    moments = Moments.of(*gather(spread_sample(model.a.shape[0], count), *sources))
    typical = moments.weight > _TYPICAL_WEIGHT * count * model.largest_weight
    return moments.centres() if typical else None


def _weighted(model: Model, rows: Rows, shift: Array | None, *, ones: bool) -> Rows:
    if shift is None and not model.weights:
        return rows
    build = partial(_weigh, shift, ones)
    sources, columns = model.with_weights(rows), rows.shape[1] + ones
    if model.weights and keeps_root_weights(rows, model.weights):
        roots = per_row(root_weights, model.weights, row_bytes=_SCRATCH_BYTES)
        build, sources = partial(_multiply, shift, ones), [rows, in_memory(roots[:, None])]
    return copied_if_cheaper(View(build, sources, columns, double(rows.dtype), adjusts=True))


def copied_if_cheaper(view: Rows) -> Rows:
    """Return a view, or its entries if computing them in each pass would cost more."""
    if not is_worth_copying(view):
        return view
    blocks = collect(_itself, view)
    # NaN in a copy could no longer be traced to the user's column and row.
    if not all(np.isfinite(block.column_squares()).all() for block in blocks):
        return view
    return in_memory(blocks[0].join(blocks) if blocks[1:] else blocks[0], view.name)


def tall_design(model: Model, shift: Array | None = None) -> Design:
    """Describe the model's matrix. Pass the shift of an earlier design to reuse its factor."""
    shift = _sampled_shift(model) if shift is None else shift
    shift = column_shift(model, model.a) if shift is None else shift
    return Design.of(_weighted(model, model.a, shift, ones=model.intercept), model, shift)


def target_design(model: Model, b: Rows) -> Design:
    """Describe right-hand sides. Centring them keeps a large mean from swamping the rest."""
    shift = column_shift(model, b)
    return Design(_weighted(model, b, shift, ones=False), np.ones(b.shape[1]), shift=shift)
