"""Weighted sums of powers down each column of a block, which show how heavy its tail is."""

import numpy as np

from sketchla._types import Array, double
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.kernels.dense.compiled import CompiledDenseBlock

#: The powers to which the squared entries are raised, as a column.
POWERS = np.array([[1], [2], [4]])
# A sum below this may have lost terms to underflow.
_LEAST_SAFE = 1e-250


def _power_sums(block: Block, scales: Array, weights: Array) -> Array:
    if isinstance(block, CompiledDenseBlock) and block.dtype.kind != "c":
        from sketchla.kernels.dense import power_loops
        from sketchla.kernels.simd import LANES

        sums, per_row = np.zeros((3, block.shape[1] + LANES)), np.stack([scales, weights])
        if block.by_columns:
            power_loops.by_columns(block.data.T, per_row, sums)
        else:
            power_loops.by_rows(block.data, per_row, sums)
        return sums[:, :-LANES]
    powers, each = block.scaled(double(block.dtype), rows=scales), []
    for _ in POWERS:
        powers = powers.squared()
        each.append(np.asarray(powers.adjoint_times(weights[:, None]))[:, 0])
    return np.stack(each)


def log_power_sums(block: Block, scales: Array, weights: Array) -> Array:
    """Return log Σᵢ weightᵢ·|scaleᵢ·aᵢⱼ|^(2p), with a row for each p of `POWERS`.

    The scaled entries and the weights must be at most about 1. Columns may be of any smaller size.
    """
    sums = _power_sums(block, scales, weights)
    logs: Array = np.log(sums)
    small = np.flatnonzero(sums[-1] < _LEAST_SAFE)
    if small.size:
        part = block.columns(small).scaled(double(block.dtype), rows=scales)
        if (peaks := part.peaks(0)).any():
            units = reciprocal_power_of_two(peaks)
            sums = _power_sums(part.scaled(part.dtype, columns=units), scales**0, weights)
            logs[:, small] = np.log(sums) - 2 * POWERS * np.log(units)
    return logs
