"""Right-hand sides: checked, weighted, and split in two if they are complex and A is not."""

from functools import partial

import numpy as np

from sketchla._types import COMPLEX128, FLOAT64, Array, MatrixLike, double
from sketchla.design.model import Model, root_weights
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.rows import Rows, View, as_rows


def read_targets(b: MatrixLike, model: Model) -> Rows:
    """Convert and check the right-hand sides."""
    targets, rows = as_rows(b, "b"), model.a.shape[0]
    if targets.shape[0] != rows:
        raise ValueError(
            f"b has {targets.shape[0]} rows and A has {rows}; give one row of b for each row of A"
        )
    model.require_weighable(targets)
    return targets


def join_complex(values: Array) -> Array:
    """Undo the split of complex right-hand sides into pairs of columns."""
    return np.ascontiguousarray(values).view(COMPLEX128)


def split_complex(b: Array) -> Array:
    """Turn each complex column into its real and imaginary parts, side by side."""
    return np.ascontiguousarray(b).view(FLOAT64)


def _weigh_targets(split: bool, b: Block, weights: Block | None = None) -> Block:
    values = b.entries_of(b, double(b.dtype))
    if weights:
        values = values * root_weights(weights, b)[:, None]
    return as_block(split_complex(values) if split else values)


def needs_split(model: Model, b: Rows) -> bool:
    """Tell whether b's real and imaginary parts are solved for apart, because A is real."""
    return b.dtype.kind == "c" and model.a.dtype.kind != "c"


def weighted_targets(model: Model, b: Rows) -> Rows:
    """Return the right-hand sides as the design needs them."""
    split = needs_split(model, b)
    if not (split or model.weights or b.is_sparse):
        return b
    dtype = FLOAT64 if split else double(b.dtype)
    build = partial(_weigh_targets, split)
    return View(build, model.with_weights(b), b.shape[1] * (1 + split), dtype, dense=True)
