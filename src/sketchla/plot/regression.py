"""A regression's coefficients with their intervals, and its residuals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sketchla._types import Array
from sketchla.plot.axes import labelled_axes, scatter_or_density, short_label
from sketchla.regression.intervals import CONFIDENCE
from sketchla.regression.result import RegressionResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More names than this would overlap on an axis.
_MOST_NAMED = 25


def draw_intervals(
    names: Sequence[str], x: Array, lower: Array, upper: Array, ax: "Axes | None"
) -> "Axes":
    """Draw the first coefficients from the top down. NaN leaves out a point or an interval."""
    shown = min(len(names), _MOST_NAMED)
    title = (
        "Coefficients" if shown == len(names) else f"First {shown} of {len(names):,} coefficients"
    )
    with_intervals = f", with {CONFIDENCE:.0%} intervals" * bool(np.isfinite(lower[:shown]).any())
    ax = labelled_axes(ax, title + with_intervals, "coefficient", "")
    places = np.arange(shown)
    ax.axvline(0, color="0.5", linewidth=1)
    ax.hlines(places, lower[:shown], upper[:shown], color="C0", linewidth=2)
    ax.plot(x[:shown], places, "o", color="C0", markersize=5)
    labels = [
        short_label(names[j]) + " (not determined)" * bool(np.isnan(x[j])) for j in range(shown)
    ]
    ax.set_yticks(places, labels, parse_math=False, usetex=False, fontsize="small")
    ax.set_ylim(max(shown, 1) - 0.5, -0.5)
    return ax


def draw_residuals(fitted: Array, residuals: Array, ax: "Axes | None") -> "Axes":
    """Draw residuals against fitted values, without the rows where either is NaN."""
    kept = np.isfinite(fitted) & np.isfinite(residuals)
    title = f"Residuals of {np.count_nonzero(kept):,} rows"
    ax = labelled_axes(ax, title, "fitted value", "residual")
    scatter_or_density(ax, fitted[kept], residuals[kept])
    ax.axhline(0, color="0.5", linewidth=1)
    return ax


def _require_fit(fit: object) -> None:
    if not isinstance(fit, RegressionResult):
        raise TypeError(f"fit must be the result of regress, not {type(fit).__name__}")


def coefficients(fit: RegressionResult, *, ax: "Axes | None" = None) -> "Axes":
    """Plot a regression's first 25 coefficients with their 95% intervals.

    The intercept is left out, unless it is alone, since its size would hide the others.

    Parameters
    ----------
    fit : RegressionResult
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pandas as pd, sketchla as sla
    >>> from matplotlib.figure import Figure
    >>> from sketchla import plot
    >>> fit = sla.regress(pd.DataFrame({"y": [0, 1, 1, 3], "x": [0, 1, 2, 3]}), "y")
    >>> plot.coefficients(fit, ax=Figure().subplots()).get_title()
    'Coefficients, with 95% intervals'
    """
    _require_fit(fit)
    columns, about = fit._fitted.coefficients(CONFIDENCE), fit._fitted.about
    first = int(about.has_intercept and len(about.names) > 1)
    names, x, lower, upper = (columns[c][first:] for c in ("name", "coefficient", "lower", "upper"))
    return draw_intervals(names, x, lower, upper, ax)


def residuals(fit: RegressionResult, *, ax: "Axes | None" = None) -> "Axes":
    """Plot a regression's residuals against its fitted values.

    Parameters
    ----------
    fit : RegressionResult
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pandas as pd, sketchla as sla
    >>> from matplotlib.figure import Figure
    >>> from sketchla import plot
    >>> fit = sla.regress(pd.DataFrame({"y": [0, 1, 1, 3], "x": [0, 1, 2, 3]}), "y")
    >>> plot.residuals(fit, ax=Figure().subplots()).get_title()
    'Residuals of 4 rows'
    """
    _require_fit(fit)
    return draw_residuals(fit.predict(), fit.residuals(), ax)
