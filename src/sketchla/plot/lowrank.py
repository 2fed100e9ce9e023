"""The spectrum and the scores of a decomposition."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sketchla._checks import not_finite
from sketchla._types import Array, MatrixLike
from sketchla.kernels.block import Block
from sketchla.lowrank.pca import PCAResult
from sketchla.lowrank.svd import SVDResult
from sketchla.plot.axes import (
    labelled_axes,
    plain_legend,
    point_style,
    scatter_or_density,
    short_label,
)
from sketchla.rows import as_rows, per_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Beyond this many values, markers and bars would run together.
_MOST_MARKED = 60
#: Singular values that span more than this factor get a log scale.
_WIDE_SPAN = 100
#: Matplotlib has this many distinct colours.
_MOST_GROUPS = 10


def _vector(values: Any) -> Array:
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values, float)


def _shares(explained: Array, ax: "Axes | None") -> "Axes":
    ax = labelled_axes(ax, "Variance explained", "component", "share of the variance")
    places, is_few = np.arange(1, len(explained) + 1), len(explained) <= _MOST_MARKED
    ax.bar(places, explained, 0.8 if is_few else 1, label="each component")
    total = f"cumulative ({explained.sum():.1%} in all)"
    ax.plot(places, explained.cumsum(), "o-" if is_few else "-", color="C1", ms=4, label=total)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    ax.set_axisbelow(True)
    ax.legend()
    return ax


def _singular_values(s: Array, error: float | None, ax: "Axes | None") -> "Axes":
    title = "Singular values" + ("" if error is None else f" (relative error {error:.3g})")
    ax = labelled_axes(ax, title, "component", "singular value")
    ax.plot(np.arange(1, len(s) + 1), s, "o-" if len(s) <= _MOST_MARKED else "-", ms=4)
    if s[0] > _WIDE_SPAN * s[-1] > 0:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=-0.03 * s[0], top=1.05 * s[0] or 1)
    return ax


def scree(result: PCAResult | SVDResult, *, ax: "Axes | None" = None) -> "Axes":
    """Plot how much each component matters, to help choose how many to keep.

    Parameters
    ----------
    result : PCAResult or SVDResult
        From `pca`, each component's share of the variance is drawn, with the running total. From
        `svd`, the singular values are.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> from matplotlib.figure import Figure
    >>> from sketchla import plot
    >>> X = np.random.default_rng(0).random((100, 5))
    >>> plot.scree(sla.pca(X, k=3), ax=Figure().subplots()).get_ylabel()
    'share of the variance'
    """
    if isinstance(result, PCAResult):
        ax = _shares(_vector(result.explained), ax)
    elif isinstance(result, SVDResult):
        ax = _singular_values(_vector(result.s), result.relative_error, ax)
    else:
        kind = type(result).__name__
        raise TypeError(f"result must come from pca or svd, not be a {kind}; call sketchla.pca")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax


def _first_two(block: Block) -> Array:
    return np.array(block.dense(block.dtype)[:, :2])


def _draw_groups(ax: "Axes", points: Array, labels: Any, style: dict[str, Any]) -> None:
    names, codes = np.unique(np.asarray(labels).astype(str), return_inverse=True)
    order = np.argsort(-np.bincount(codes), kind="stable")
    named = np.sort(order if len(order) <= _MOST_GROUPS else order[: _MOST_GROUPS - 1])
    marks = [ax.scatter(*points[codes == code].T, **style) for code in named]
    texts = [short_label(names[code]) for code in named]
    if len(named) < len(order):
        others = points[~np.isin(codes, named)]
        marks.append(ax.scatter(*others.T, color="0.8", zorder=0.9, **style))
        texts.append(f"{len(order) - len(named):,} others")
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    plain_legend(ax, handles=marks, labels=texts, markerscale=6 / style["s"] ** 0.5, **beside)


def scores(
    Z: MatrixLike,
    *,
    labels: Any = None,
    explained: MatrixLike = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot each row's second score against its first.

    Above 20,000 rows without labels, the number of rows in each small cell is drawn instead.

    Parameters
    ----------
    Z : matrix of shape (m, k)
        As `PCAResult.transform` returns it, or ``U * s`` from `svd`. Of complex scores, the real
        parts are drawn.
    labels : sequence of length m, optional
        The group of each row. Up to ten groups get colours, and are named as plain text.
    explained : vector, optional
        Each component's share of the variance, for the axis labels.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import sketchla as sla
    >>> from matplotlib.figure import Figure
    >>> from sketchla import plot
    >>> X = [[2, 0], [-2, 0], [0, 1], [0, -1]]
    >>> p = sla.pca(X, k=2)
    >>> plot.scores(p.transform(X), explained=p.explained, ax=Figure().subplots()).get_xlabel()
    'component 1 (80.0%)'
    """
    if isinstance(Z, PCAResult):
        raise TypeError("Z must be the scores, not a PCAResult; pass its transform(X)")
    rows = as_rows(Z, "Z")
    m, k = rows.shape
    if k < 2 or not m:
        raise ValueError(f"Z has the shape {rows.shape}; give scores on at least two components")
    if labels is not None and len(labels) != m:
        raise ValueError(f"labels has length {len(labels)}; give one for each of the {m} rows")
    points = per_row(_first_two, rows)
    if not np.isfinite(points).all():
        raise not_finite("Z")
    shares = [] if explained is None else [f" ({share:.1%})" for share in _vector(explained)]
    part = ", real part" * np.iscomplexobj(points)
    x, y = (f"component {j + 1}{''.join(shares[j : j + 1])}{part}" for j in range(2))
    ax = labelled_axes(ax, f"Scores of {m:,} rows", x, y)
    if labels is None:
        scatter_or_density(ax, *points.real.T)
    else:
        ax.set_axisbelow(True)
        _draw_groups(ax, points.real, list(labels), point_style(m))
    return ax
