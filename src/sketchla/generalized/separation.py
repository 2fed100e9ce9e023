"""Separation: a direction along which some rows' loss falls for ever, and no row's rises.

No finite estimate then exists (Albert and Anderson, 1984). Newton's steps come to point along such
a direction. An error is raised only once a step, cleaned of what is left of the other directions,
has passed that test on every row.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.factors.rank import cleaned_null_space
from sketchla.generalized.hessian import Hessian
from sketchla.generalized.objective import Objective, image
from sketchla.generalized.responses import Layout, Responses
from sketchla.kernels.block import Block
from sketchla.rows import Rows, View, total
from sketchla.rows.summaries import column_peaks

#: A setback is rounding if it is this share of the terms that sum to it, or less.
ROUNDING = 1e-14
#: The share that is allowed once the gradient has faded, so that steps get no more accurate.
LENIENT = 1e-6
NEARLY_SEPARATED = "some columns predict some rows perfectly, or very nearly"
# Shares of the largest term below which a step's entries are dropped, to name few columns.
_CLEANINGS = 0.3, 1e-2, 1e-4, 1e-8, 0.0
_MOST_NAMED = 5


@dataclass(eq=False)
class Separation(ValueError):
    """No finite estimate exists, because some columns predict some rows.

    An interface that has better words can `replace` those of `glm`.
    """

    #: The columns' places, and the words for each.
    columns: list[int]
    names: list[str]
    target: str
    rows: int
    #: How the caller's interface asks for a ridge, if it can.
    penalty: str = "a ridge"

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker of a parallel search hands its error back as a pickle.
        return ValueError, (str(self),)

    def __str__(self) -> str:
        listed, more = ", ".join(self.names[:_MOST_NAMED]), len(self.names) - _MOST_NAMED
        listed += f" and {more:,} more" * (more > 0)
        subject = f"columns {listed} predict" if self.names[1:] else f"column {listed} predicts"
        return (
            f"no finite estimate exists, because {subject} {self.target} perfectly in "
            f"{self.rows:,} or more rows (separation); drop such columns together with the rows "
            "that they predict"
        ) + f", or use {self.penalty}" * bool(self.penalty)


def refuse_one_outcome(responses: Responses) -> None:
    """Refuse a response that would send the intercept to infinity, which no ridge prevents."""
    family, name = responses.layout.family, responses.sources[0].name
    if not np.isfinite(family.link(responses.mean)).all():
        what = f"is {responses.mean[0]:g} in all" if family.width == 1 else "lacks a class in the"
        raise ValueError(
            f"no finite estimate of the intercept exists, because {name} {what} rows that have "
            "weight (separation); give rows of another class or count too"
        )


def _without_null_part(direction: Array, hessian: Hessian) -> Array:
    """Add the null vectors that leave the most zeros, so that no bystander is named."""
    null = hessian.factor and cleaned_null_space(hessian.design, hessian.factor)
    for vector in (null.basis / hessian.norms).T if null else ():
        own = np.flatnonzero(vector)
        ratios = np.sort(direction[own] / vector[own, None], axis=0)
        direction = direction - np.outer(vector, ratios[len(own) // 2])
    return direction


def _count_rows(
    layout: Layout,
    peaks: Array,
    directions: list[Array],
    tolerance: float,
    a: Block,
    *blocks: Block,
) -> tuple[Array]:
    """For each direction, count the rows that it sets back and the rows that it moves."""
    y, weights, _ = layout.filled(*blocks)
    a, counts = a.scaled(FLOAT64, columns=1 / peaks), []
    for direction in directions:
        moves, setbacks = layout.family.moves(image(a, direction), y)
        terms = np.sqrt(image(a.squared(), direction**2).max(axis=1))
        counts.append(
            [((size > tolerance * terms) & (weights > 0)).sum() for size in (setbacks, moves)]
        )
    return (np.array(counts),)


def _uncentred(objective: Objective, direction: Array) -> tuple[Rows, Array]:
    """Return [A, 1] and the direction for it. Centring would spoil the zeros of indicators."""
    if objective.shift is None:
        return objective.rows, direction
    a, direction = objective.model.a, direction.copy()
    direction[-1] -= objective.shift @ direction[:-1]
    return View(_with_ones, [a], a.shape[1] + 1, FLOAT64), direction


def _with_ones(a: Block) -> Block:
    return a.scaled(FLOAT64, ones=True)


def refuse_separation(
    objective: Objective, hessian: Hessian, step: Array, tolerance: float
) -> None:
    """Raise if a step is a direction of separation, up to relative setbacks of `tolerance`."""
    rows, direction = _uncentred(objective, _without_null_part(step, hessian))
    peaks = column_peaks(rows)
    peaks[peaks == 0] = 1
    direction = direction * peaks[:, None]
    sizes = np.abs(direction).max(axis=1, keepdims=True)
    sizes /= sizes[: objective.model.a.shape[1]].max()
    directions = [direction * (sizes > share) for share in _CLEANINGS]
    count = partial(_count_rows, objective.responses.layout, peaks, directions, tolerance)
    (counts,) = total(count, rows, *objective.responses.sources)
    for direction, (set_back, moved) in zip(directions, counts.tolist(), strict=True):
        if moved and not set_back:
            a, y = objective.model.a, objective.responses.sources[0]
            columns = np.flatnonzero(direction[: a.shape[1]].any(axis=1)).tolist()
            names = [a.labels[1].describe(column) for column in columns]
            raise Separation(columns, names, y.name, moved)
