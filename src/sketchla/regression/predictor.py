"""Fitted values for new rows, and the check that the data determine them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.rows import Rows, per_row
from sketchla.rows.offsets import Shifted


def _times(slopes: Array, centres: Array, block: Block) -> Array:
    return block.times(slopes, shift=centres).dense(FLOAT64)


class Predictor(NamedTuple):
    """(x − offsets − centres)·slopes + constants + the effects of a row's levels.

    Each term has two columns. The first is the fit. The second is a random null vector, which
    gives zero on every fitted row: a new row on which it does not has no determined prediction.
    """

    #: What was subtracted from integers too large for float64, and then from every column.
    offsets: Array
    centres: Array
    slopes: Array
    constants: Array
    #: For each absorbed category, a row for each level; NaN for a level without a row in use.
    levels: list[Array]
    #: How far from zero rounding may leave the second column.
    tolerance: float

    def effects(self) -> list[Array]:
        """Return the effects that go with the columns as they were given."""
        constant = self.constants[0] - (self.offsets + self.centres) @ self.slopes[:, 0]
        return [own[:, 0] + (0 if k else constant) for k, own in enumerate(self.levels)]

    def __call__(self, x: Rows, codes: Sequence[Array]) -> Array:
        """Return each row's fitted value, or NaN. A code of −1 stands for a new level."""
        values, centres = np.zeros((x.shape[0], 2)) + self.constants, self.centres
        if x.wide_integers is not False and self.offsets.any():
            x = Shifted(x, x.remainders(), self.offsets)
        else:
            centres = centres + self.offsets
        if 0 not in x.shape:
            values += np.asarray(per_row(partial(_times, self.slopes, centres), x))
        for own, levels in zip(codes, self.levels, strict=True):
            table = np.vstack([levels, [np.nan, 0]])
            values += table.take(np.where(own < len(levels), own, -1), axis=0)
        return np.where(np.abs(values[:, 1]) > self.tolerance, np.nan, values[:, 0])
