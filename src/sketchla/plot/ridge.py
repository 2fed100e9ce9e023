"""A ridge path and its scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sketchla._checks import count
from sketchla._types import Array
from sketchla.least_squares.ridge_path.path import RidgePath
from sketchla.plot.axes import labelled_axes, plain_legend, short_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More grey curves than this would only merge, and take long to draw.
_MOST_CURVES = 200
#: Scores that span more than this factor get a log scale.
_LOG_FROM = 30


def _ridge_axes(ax: "Axes | None", path: RidgePath, title: str, y: str) -> tuple["Axes", Array]:
    """Return axes with the ridge on a log scale and the best marked, and the ridges' order."""
    if not isinstance(path, RidgePath):
        raise TypeError(f"path must be the result of ridge_path, not {type(path).__name__}")
    ax, positive = labelled_axes(ax, title, "ridge", y), path.ridges[path.ridges > 0]
    if len(positive) == len(path.ridges):
        ax.set_xscale("log")
    elif positive.size:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    ax.axvline(path.best, color="black", linestyle=":", label=f"best: {path.best:.3g}")
    return ax, np.argsort(path.ridges)


def ridge_scores(path: RidgePath, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the held-out error of each ridge, and mark the least.

    Parameters
    ----------
    path : RidgePath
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
    >>> path = sla.ridge_path([1, 2, 3, 4], [2, 1, 4, 3], [0.3, 3, 30])
    >>> plot.ridge_scores(path, ax=Figure().subplots()).get_xscale()
    'log'
    """
    ax, order = _ridge_axes(ax, path, "Error on held-out rows", "mean squared error")
    ax.plot(path.ridges[order], path.scores[order], marker="o", ms=4, label=path.validation)
    if 0 < _LOG_FROM * path.scores.min() < path.scores.max():
        ax.set_yscale("log")
    plain_legend(ax)
    return ax


def ridge_coefficients(
    path: RidgePath,
    *,
    top: int = 8,
    labels: Sequence[object] | None = None,
    target: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot each coefficient against the ridge, and mark the best ridge.

    Parameters
    ----------
    path : RidgePath
    top : int
        How many coefficients get a colour and a name: the largest under the best ridge.
    labels : sequence, optional
        A name for each column of A. The default is its position, from 0.
    target : int
        Which target to draw, if there are several.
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
    >>> path = sla.ridge_path([1, 2, 3, 4], [2, 1, 4, 3], [0.3, 3, 30])
    >>> ax = plot.ridge_coefficients(path, labels=["age"], ax=Figure().subplots())
    >>> ax.get_legend_handles_labels()[1]
    ['best: 3', 'age']
    """
    top, target = count(top, "top", 0), count(target, "target", 0)
    ax, order = _ridge_axes(ax, path, "Ridge path", "coefficient")
    x = np.atleast_3d(path.x.numpy(force=True) if hasattr(path.x, "numpy") else path.x).real
    if target >= x.shape[2]:
        raise ValueError(f"target is {target}; give one from 0 to {x.shape[2] - 1}")
    names = None if labels is None else list(labels)
    if names is not None and len(names) != x.shape[1]:
        raise ValueError(
            f"labels has {len(names)} entries; give one for each of {x.shape[1]} columns"
        )
    largest = np.argsort(-np.abs(x[path.best_index, :, target]), kind="stable")
    ridges, x = path.ridges[order], x[order, :, target]
    if (others := largest[top : top + _MOST_CURVES]).size:
        ax.plot(ridges, x[:, others], color="0.75", linewidth=0.7)
    for column in largest[:top]:
        # Matplotlib would leave a name that starts with an underscore out of the legend.
        name = f"column {column}" if names is None else short_label(names[column])
        ax.plot(ridges, x[:, column], marker=".", label=" " * name.startswith("_") + name)
    plain_legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
