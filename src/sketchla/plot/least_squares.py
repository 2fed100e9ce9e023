"""Leverage, and the convergence of a solve."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sketchla._checks import count, not_finite
from sketchla._types import FLOAT64, Array, MatrixLike
from sketchla.least_squares.result import LstsqResult
from sketchla.plot.axes import labelled_axes, log_heights, log_spaced, plain_legend, short_label
from sketchla.rows import as_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The leverage curve only falls, so about one point for each pixel shows all of it.
_CURVE_POINTS = 2000


def _read_scores(scores: MatrixLike) -> Array:
    rows = as_rows(scores, "scores")
    if rows.shape[1] != 1 or not rows.shape[0] or rows.dtype.kind == "c":
        raise ValueError(
            "scores must hold one real number for each row; pass the result of leverage_scores"
        )
    values = rows.dense(FLOAT64)[:, 0]
    if not np.isfinite(values).all():
        raise not_finite("scores")
    return values


def _row_name(labels: Any, row: int) -> str:
    if labels is None:
        return f"row {row}"
    # A pandas Series would otherwise be looked up by its index.
    return short_label(getattr(labels, "iloc", labels)[row])


def leverage_profile(
    scores: MatrixLike, *, top: int = 5, labels: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot leverage scores from the largest down, on log scales, and name the top rows.

    Parameters
    ----------
    scores : vector of length m
        As `leverage_scores` returns them.
    top : int
        How many rows to name. Of rows with equal scores, the earliest come first.
    labels : sequence of length m, optional
        A name for each row, drawn as plain text. The default is its position, from 0.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sketchla import plot
    >>> ax = plot.leverage_profile([0.1, 0.7, 0.2], top=1, labels="abc", ax=Figure().subplots())
    >>> ax.get_legend().get_texts()[0].get_text()
    '1. b (0.7)'
    """
    values = _read_scores(scores)
    m = len(values)
    top = min(count(top, "top", 0), m)
    if labels is not None and len(labels) != m:
        raise ValueError(f"labels has length {len(labels)}; give one for each of the {m} scores")
    ordered = np.sort(values)[::-1]
    ax = labelled_axes(
        ax, f"Leverage of {m:,} rows", "rows, from the largest score down", "leverage"
    )
    ranks = log_spaced(1, m, _CURVE_POINTS)
    ax.plot(ranks, ordered[ranks - 1], color="0.3")
    mean = ax.axhline(
        values.mean(), color="0.5", linestyle=":", label=f"mean ({values.mean():.3g})"
    )
    ax.set_xscale("log")
    log_heights(ax, np.maximum(ordered, 0))

    # A legend keeps the names apart even where their points coincide.
    least = ordered[top - 1] if top else np.inf
    leaders = np.flatnonzero(values >= least)
    leaders = leaders[np.argsort(-values[leaders], kind="stable")[:top]]
    marks = []
    for rank, row in enumerate(leaders, 1):
        name = f"{rank}. {_row_name(labels, int(row))} ({values[row]:.3g})"
        marks += ax.plot(rank, values[row], "o", label=name)
    tied = np.count_nonzero(ordered[top:] >= least * (1 - 1e-9))
    title = f"{tied:,} more tied with no. {top}" if tied else None
    plain_legend(ax, handles=[*marks, mean], title=title, ncols=1 + top // 16)
    return ax


def convergence(fit: LstsqResult, *, ax: "Axes | None" = None) -> "Axes":
    """Plot a solve's backward error at each round of refinement.

    Round 0 is the starting solution. A solve that needed no refinement has only that point.

    Parameters
    ----------
    fit : LstsqResult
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
    >>> fit = sla.lstsq([[1, 0], [0, 1], [1, 1]], [1, 2, 4])
    >>> plot.convergence(fit, ax=Figure().subplots()).get_ylabel()
    'backward error'
    """
    if not isinstance(fit, LstsqResult):
        raise TypeError(f"fit must be the result of lstsq, not {type(fit).__name__}")
    ax = labelled_axes(ax, "Convergence of the solve", "round of refinement", "backward error")
    passes = f"{fit.passes} {'pass' if fit.passes == 1 else 'passes'}"
    ax.plot(fit.history, "o-", label=f"{fit.method} route, {passes} over A")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    # All the curves, so that solves can be compared on one Axes.
    log_heights(ax, *[np.asarray(line.get_ydata(), float) for line in ax.lines])
    ax.legend()
    return ax
