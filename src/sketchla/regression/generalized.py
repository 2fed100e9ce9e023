"""Logistic and Poisson regression of a table.

Newton's method finds the predictors. At its solution one more step, which is a weighted linear
regression, changes nothing; so that regression has the model's coefficients, errors and leverage.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sketchla._types import Array, Seed
from sketchla.design.model import read_model
from sketchla.generalized.families import Family
from sketchla.generalized.fit import fit_glm
from sketchla.generalized.responses import outside_range
from sketchla.generalized.separation import Separation
from sketchla.least_squares.absorb import Categories
from sketchla.rows import Rows, in_memory
from sketchla.rows.columns import on_host, sparse_side_by_side
from sketchla.rows.patterns import select_columns
from sketchla.rows.summaries import product_view
from sketchla.tables.data import Data
from sketchla.tables.levels import level_names
from sketchla.tables.table import Table
from sketchla.tables.wording import quoted

# A row that is fitted badly and has next to no curvature would get a huge working response, which
# would round the others'. So its curvature is at least this share of its residual.
_LEAST_CURVATURE = 1e-12
# No curvature is taken to be below this share of the largest, so that its row still counts.
_NEGLIGIBLE = 1e-100
# A regression loses three digits of what rests on rows with this share of the mean weight.
_UNEVEN = 1e-3


class WorkingRegression(NamedTuple):
    """The response and the weights of that linear regression, and the model's deviances."""

    y: Rows
    weights: Rows
    deviance: float
    #: That of a model with only a constant.
    null_deviance: float
    #: Where the weights are uneven: the predictors, and a weight of 1 for each row that counts.
    evened: tuple[Rows, Rows] | None


def require_in_range(table: Table, family: Family) -> None:
    """Refuse a target that the family cannot have."""
    y, header = table.spool.numbers.column(len(table.roles.features)), table.header
    if (outside := np.flatnonzero((y < 0) | (y > family.highest))).size:
        name = f"{header.path}: column {quoted(header.names[table.roles.target[0]])}"
        row = table.positions()[outside[0]] + header.is_file
        raise outside_range(family, name, y[outside[0]], str(row))


def refuse_pure_levels(table: Table, family: Family, used: Array | None) -> None:
    """Name the levels that have only the lowest response, or only the highest.

    Newton's method would find them too, but would blame all the other levels for a baseline.
    """
    rows = slice(None) if used is None else used
    y = table.spool.numbers.column(len(table.roles.features))[rows]
    names, is_predicted = [], np.zeros(len(y), bool)
    for category in map(table.category, table.roles.categories):
        codes = category.codes[rows]
        sizes, at_lowest, at_highest = (
            np.bincount(codes, own) for own in (None, y == 0, y == family.highest)
        )
        is_pure = (sizes > 0) & (np.maximum(at_lowest, at_highest) == sizes)
        levels = level_names(category.levels[np.flatnonzero(is_pure)])
        names += [quoted(f"{category.name}={level}") for level in levels]
        is_predicted |= is_pure[codes]
    # A single response in all rows has an error of its own.
    if names and y.min() < y.max():
        target = quoted(table.header.names[table.roles.target[0]])
        raise Separation([], names, target, int(is_predicted.sum()), penalty="")


def _on_cycles(first: Array, second: Array, may_rise: Array, may_fall: Array) -> Array:
    """Mark the rows that no combination of the effects of two categories can predict perfectly.

    A row that must not rise bounds one level's effect by another's, and a row that must not fall
    bounds it the other way. Only around a cycle do such bounds hold all rows in place.
    """
    from scipy.sparse.csgraph import connected_components

    second = second + (int(first.max()) + 1)
    ends = [np.append(a[~may_rise], b[~may_fall]) for a, b in ((first, second), (second, first))]
    size = int(second.max()) + 1
    bounds = sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(size, size))
    sets = connected_components(bounds, connection="strong")[1]
    return np.asarray(sets[first] == sets[second])


def without_uninformative_rows(table: Table, family: Family, used: Array | None) -> Table:
    """Drop the rows that the effects of one or two absorbed categories predict perfectly.

    Most are those of a level with only the lowest response, or only the highest. Those effects are
    infinite, so the rows are fitted exactly whatever the coefficients are.
    """
    y = table.spool.numbers.column(len(table.roles.features))
    codes = [table.category(j).codes for j in table.roles.absorbed]
    # A single category is paired with the constant.
    pairs = list(itertools.combinations(codes, 2)) or [(codes[0], np.zeros_like(codes[0]))]
    weightless = np.zeros(len(y), bool) if used is None else ~used
    kept, unchanged = ~weightless, 0
    # Once some rows have gone, another pair of categories may predict more.
    for first, second in itertools.cycle(pairs):
        idle, count = ~kept, kept.sum()
        kept &= _on_cycles(first, second, idle | (y == family.highest), idle | (y == 0))
        unchanged = unchanged + 1 if kept.sum() == count else 1
        if unchanged == len(pairs):
            break
    if not (kept.any() or weightless.all()):
        raise ValueError(
            f"no rows are left, since the absorbed effects alone predict "
            f"{quoted(table.header.names[table.roles.target[0]])} perfectly; absorb coarser "
            "categories"
        )
    return table.keeping(kept | weightless)


def _with_indicators(x: Rows, weights: Rows | None, absorbed: Sequence[Array], mass: Array) -> Rows:
    """Put the levels before x. An intercept will stand for each category's one of most mass."""
    categories = Categories(absorbed)
    heaviest = categories.starts[:-1] + [
        own.argmax() for own in categories.split(categories.sums(mass))
    ]
    levels = select_columns(
        categories.indicators(), np.delete(np.arange(categories.starts[-1]), heaviest)
    )
    return sparse_side_by_side(levels, x.without_large_offsets(weights)[0])


def working_regression(
    data: Data, target: str, family: Family, absorbed: Sequence[Array], rng: Seed
) -> WorkingRegression:
    """Fit the model, whose `target` is that column's name."""
    y = on_host(data.target) if data.target else np.empty((0, 1))
    weights = on_host(data.weights)[:, 0] if data.weights else np.ones(len(y))
    # A baseline with tiny weights or counts would make the Hessian ill-conditioned.
    mass = weights * y[:, 0]
    a = _with_indicators(data.rows, data.weights, absorbed, mass) if absorbed else data.rows
    model = read_model(a, data.weights, intercept=bool(data.intercept or absorbed))
    try:
        fit = fit_glm(model, family, in_memory(y, quoted(target)), None, rng, least_norm=False)
    except Separation as error:
        first = a.shape[1] - len(data.names)
        names = [quoted(data.names[j - first]) for j in error.columns if j >= first]
        names += ["an absorbed category"] * (error.columns[0] < first)
        raise replace(error, names=names, penalty="") from None
    eta, y = on_host(product_view(fit.objective.rows, fit.centred)), y[:, 0]
    eta[weights == 0] = 0
    _, residual, curvature = family.terms(eta, y)
    curvature = np.maximum(curvature, _LEAST_CURVATURE * np.abs(residual))
    curvature = np.maximum(curvature, _NEGLIGIBLE * curvature[weights > 0].max())
    constant = np.broadcast_to(fit.objective.responses.level, eta.shape)
    working, evened = curvature * weights[:, None], None
    if working[weights > 0].min() < _UNEVEN * working.mean():
        evened = in_memory(eta, "the predictor"), in_memory(1.0 * (weights > 0)[:, None], "weights")
    return WorkingRegression(
        in_memory(eta + residual / curvature, "the working response"),
        in_memory(working, "weights"),
        fit.deviance,
        float(2 * weights @ family.terms(constant, y).loss),
        evened,
    )
