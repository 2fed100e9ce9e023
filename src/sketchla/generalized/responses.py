"""The response, the weights and the offsets that go with the rows of A, and their checks."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sketchla._types import FLOAT64, Array, MatrixLike
from sketchla.design.model import Model, all_weights_zero, root_weights
from sketchla.generalized.families import Family
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.rows import Rows, as_rows, collect, require_aligned, total
from sketchla.rows.summaries import why_not_finite


def read_vector(values: MatrixLike, name: str, model: Model) -> Rows:
    """Convert and check an argument that has a real number for each row of A."""
    rows, a = as_rows(values, name), model.a
    if rows.shape != (a.shape[0], 1):
        raise ValueError(
            f"{name} has shape {rows.shape[: 2 - rows.is_vector]}; give one value for each of "
            f"{a.name}'s {a.shape[0]} rows"
        )
    if rows.dtype.kind == "c":
        raise TypeError(f"{name} must be real, not complex")
    require_aligned(a, model.weights, rows)
    return rows


class Layout(NamedTuple):
    """Says which blocks follow that of y in a pass. It travels to workers, so it holds no data."""

    family: Family
    has_weights: bool
    has_offsets: bool
    #: Multiplies every weight. It keeps the sums in range, and makes a sample stand for all rows.
    unit: float

    def vectors(self, *blocks: Block) -> tuple[Array, Array, Array]:
        """Return y, the weights and the offsets as they are stored; those not given are empty."""
        y, *rest = (block.dense(FLOAT64)[:, 0] for block in blocks)
        return y, rest[0] if self.has_weights else y[:0], rest[-1] if self.has_offsets else y[:0]

    def filled(self, *blocks: Block) -> tuple[Array, Array, Array]:
        """Return the same with their defaults, and the weights times the unit."""
        y, weights, offsets = self.vectors(*blocks)
        weights = weights * self.unit if self.has_weights else np.full(len(y), self.unit)
        return y, weights, offsets if self.has_offsets else np.broadcast_to(0.0, len(y))


class Responses(NamedTuple):
    """y, then any weights, then any offsets; and their weighted means."""

    sources: tuple[Rows, ...]
    layout: Layout
    #: The sum of the weights, times the unit.
    weight: float
    mean: Array
    mean_offset: float
    offset_variance: float

    @property
    def level(self) -> Array:
        """The predictor that gives the mean, or zero if there is none."""
        return np.nan_to_num(self.layout.family.link(self.mean), posinf=0, neginf=0)

    @property
    def rarest(self) -> float:
        """The weight of the rarest class over that of the commonest; 1 without classes."""
        shares = self.mean[self.mean > 0]
        return float(shares.min() / shares.max()) if shares.size else 1.0

    @property
    def total(self) -> float:
        """The weighted sum of the response, which is about the size of the summed curvature."""
        return float(self.weight * self.mean.sum())


def outside_range(family: Family, name: str, value: float, row: str) -> ValueError:
    """Build the error for a response that the family cannot have."""
    return ValueError(
        f"{name} is {value:g} in row {row}, but a {family.name} model needs {family.allowed}; "
        "recode or drop such rows"
    )


def _first_outside(family: Family, start: int, block: Block) -> tuple[int, float] | None:
    y = block.dense(FLOAT64)[:, 0]
    outside = np.flatnonzero((y < 0) | (y > family.highest))
    return (start + int(outside[0]), float(y[outside[0]])) if outside.size else None


def _sums(layout: Layout, *blocks: Block) -> tuple[Any, ...]:
    y, weights, offsets = layout.filled(*blocks)
    if weights.min(initial=0) < 0:
        root_weights(blocks[1])
    outside = y.min(initial=0) < 0 or y.max(initial=0) > layout.family.highest
    moments = (weights @ offsets, weights @ offsets**2) if layout.has_offsets else (0.0, 0.0)
    return outside, weights.sum(), layout.family.sums(y, weights), *moments


def read_responses(model: Model, family: Family, y: Rows, offsets: Rows | None) -> Responses:
    """Check the values in one pass, which does not read A."""
    if not y.shape[0]:
        raise ValueError(f"{model.a.name} has no rows; give at least one")
    sources = tuple(rows for rows in (y, model.weights, offsets) if rows)
    unit = float(reciprocal_power_of_two(np.array(model.largest_weight)))
    layout = Layout(family, bool(model.weights), bool(offsets), unit)
    outside, weight, sums, offset, squares = total(partial(_sums, layout), *sources, row_bytes=32)
    if not np.isfinite([*sums, offset]).all():
        raise why_not_finite(f"the sum of {y.name}", *sources)
    if outside:
        row, value = next(filter(None, collect(partial(_first_outside, family), y)))
        raise outside_range(family, y.name, value, y.labels[0].describe(row))
    if weight == 0:
        raise all_weights_zero()
    mean = sums / weight
    # Counts may be of any size, and the curvature is as large as they are.
    per_count = float(reciprocal_power_of_two(mean.sum()))
    layout = layout._replace(unit=unit * per_count)
    variance = max(squares / weight - (offset / weight) ** 2, 0)
    return Responses(sources, layout, weight * per_count, mean, offset / weight, variance)
