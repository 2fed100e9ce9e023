"""What the plots share: axes, scales, and a user's text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sketchla._checks import import_extra
from sketchla._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A longer label would widen a legend over the plot.
_LABEL_LENGTH = 32
#: Beyond this many rows, points would hide each other, so their density is drawn.
_MOST_POINTS = 20_000


def labelled_axes(ax: "Axes | None", title: str, x: str, y: str) -> "Axes":
    """Return the given axes, or those of a new pyplot figure, with a title and labels."""
    if ax is None:
        import_extra("matplotlib", "plot")
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=x, ylabel=y)
    ax.grid(alpha=0.3)
    return ax


def log_spaced(first: int, last: int, points: int) -> Array:
    """Return up to this many distinct integers, evenly spaced on a log scale."""
    return np.unique(np.geomspace(first, last, points).round().astype(np.intp))


def log_heights(ax: "Axes", *curves: Array) -> None:
    """Put the y axis on a log scale, which gets a linear foot if it has to show a zero."""
    errors = np.concatenate(curves)
    if errors.all():
        ax.set_yscale("log")
    elif errors.any():
        foot = 10 ** np.floor(np.log10(errors[errors > 0].min()))
        ax.set_yscale("symlog", linthresh=foot)
        ax.set_ylim(-foot / 4, 2 * errors.max())


def point_style(count: int) -> dict[str, Any]:
    """Return how to draw this many points."""
    # Points shrink as they crowd. Many of them would bloat an SVG or a PDF, unless they are pixels.
    size = float(np.clip(_MOST_POINTS / max(count, 1), 2, 20))
    return {"s": size, "linewidths": 0, "alpha": 0.7, "rasterized": size < 20}


def scatter_or_density(ax: "Axes", x: Array, y: Array) -> None:
    """Draw a point for each row or, of many, how many rows fall in each small cell."""
    ax.set_axisbelow(True)
    if len(x) > _MOST_POINTS:
        cells = ax.hexbin(x, y, gridsize=120, bins="log", mincnt=1, linewidths=0.2)
        ax.figure.colorbar(cells, ax=ax, label="rows")
    else:
        ax.scatter(x, y, **point_style(len(x)))


def short_label(label: object) -> str:
    """Return a user's label on one line, cut to suit a legend."""
    name = " ".join(str(label).split())
    return name if len(name) <= _LABEL_LENGTH else name[: _LABEL_LENGTH - 1] + "…"


def plain_legend(ax: "Axes", **options: Any) -> None:
    """Add a legend whose text is never taken for TeX."""
    for text in ax.legend(fontsize="small", **options).get_texts():
        text.set(parse_math=False, usetex=False)
