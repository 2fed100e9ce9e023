"""Pictures of errors, leverage and convergence, on Matplotlib axes."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from sketchla._checks import count, import_extra, not_finite, read_rng
from sketchla._types import FLOAT64, Array, MatrixLike, Seed
from sketchla.least_squares.result import LstsqResult
from sketchla.products.matmul import matmul
from sketchla.products.probabilities import matmul_mse, sampling_probabilities
from sketchla.rows import as_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["convergence", "error_curve", "leverage_profile"]

# Runs behind each measured error: one alone scatters widely when the product is small.
_RUNS = 5
_LABEL_LENGTH = 32


def _axes(ax: "Axes | None", title: str, x: str, y: str) -> "Axes":
    if ax is None:
        import_extra("matplotlib", "plot")
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=x, ylabel=y)
    ax.grid(alpha=0.3)
    return ax


def _log_spaced(first: int, last: int, points: int) -> Array:
    return np.unique(np.geomspace(first, last, points).round().astype(np.intp))


def _log_errors(ax: "Axes", *curves: Array) -> None:
    """Put the errors on a log scale, which gets a linear foot if it has to show a zero."""
    errors = np.concatenate(curves)
    if errors.all():
        ax.set_yscale("log")
    elif errors.any():
        foot = 10 ** np.floor(np.log10(errors[errors > 0].min()))
        ax.set_yscale("symlog", linthresh=foot)
        ax.set_ylim(-foot / 4, 2 * errors.max())


def _sample_counts(samples: int | Iterable[int] | None, terms: int) -> Array:
    if samples is None:
        samples = max(terms // 10, min(terms - 1, 100), 1)
    if not np.iterable(samples):
        last = count(samples, "samples")
        return _log_spaced(min(10, 1 + last // 10), last, 10)
    counts = np.unique([count(value, "each of samples") for value in samples])
    if not counts.size:
        raise ValueError("samples is empty; give at least one count")
    return counts


def _norm(values: Array) -> float:
    # On a vector SciPy calls BLAS, which does not overflow.
    return float(linalg.norm(values.ravel()))


def error_curve(
    A: MatrixLike,
    B: MatrixLike,
    *,
    samples: int | Iterable[int] | None = None,
    rng: Seed = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the measured error of `matmul` against the sample count, with the predicted curve.

    The prediction is `matmul_mse`, which holds for ``replace=True``. That estimator and the default
    one are both measured, as the root mean square of five runs. This computes A @ B exactly.

    Parameters
    ----------
    A, B : matrices or vectors of shapes (m, n) and (n, p)
    samples : int or sequence of int, optional
        The counts to try, or the largest of ten. The default goes up to n/10, or to 100 if n is
        small.
    rng : int, Generator or None
        The seed.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from sketchla import plot
    >>> X = np.random.default_rng(0).random((2000, 5))
    >>> plot.error_curve(X.T, X, rng=0, ax=Figure().subplots()).get_ylabel()
    'relative error (Frobenius norm)'
    """
    import_extra("matplotlib", "plot")  # Before the long part.
    a, b, generator = as_rows(A, "A"), as_rows(B, "B"), read_rng(rng)
    counts = _sample_counts(samples, b.shape[0])
    # Passing the probabilities on saves each run its scan.
    p = sampling_probabilities(a, b)
    exact = np.asarray(matmul(a, b, samples=max(len(p), 1)))
    size = _norm(exact)
    if size and not 1e-140 < size < 1e140:
        raise ValueError(f"A @ B has norm {size:.1e}, whose square is out of range; rescale A")
    predicted = np.sqrt(matmul_mse(a, b, samples=1) / counts) / (size or 1)

    def measure(s: int, replace: bool) -> float:
        if s >= len(p) and not replace:
            return 0.0  # Each run would be the exact product again.
        run = partial(matmul, a, b, samples=s, probabilities=p, replace=replace, rng=generator)
        return _norm(np.array([_norm(np.asarray(run()) - exact) for _ in range(_RUNS)]))

    textbook, default = (
        np.array([measure(s, replace) for s in counts]) / np.sqrt(_RUNS) / (size or 1)
        for replace in (True, False)
    )
    kind = "relative" if size else "absolute"
    ax = _axes(ax, "Error of the sampled product", "samples", f"{kind} error (Frobenius norm)")
    ax.plot(counts, predicted, "_--", color="0.3", label="predicted, with replacement")
    ax.plot(counts, textbook, "o", label="measured, with replacement")
    ax.plot(counts, default, "s-", markersize=4, label="measured, default")
    ax.set_xscale("log")
    _log_errors(ax, predicted, textbook, default)
    ax.legend()
    return ax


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
    name = " ".join(str(getattr(labels, "iloc", labels)[row]).split())
    return name if len(name) <= _LABEL_LENGTH else name[: _LABEL_LENGTH - 1] + "…"


def leverage_profile(
    scores: MatrixLike, *, top: int = 5, labels: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot leverage scores from the largest down, and name the top rows.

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
    ax = _axes(ax, f"Leverage of {m:,} rows", "rows, from the largest score down", "leverage")
    # The curve only falls, so a point for each pixel shows all of it.
    ranks = _log_spaced(1, m, 2000)
    ax.plot(ranks, ordered[ranks - 1], color="0.3")
    mean = ax.axhline(
        values.mean(), color="0.5", linestyle=":", label=f"mean ({values.mean():.3g})"
    )
    ax.set_xscale("log")
    ax.set_ylim(bottom=-0.03 * ordered[0], top=1.08 * ordered[0] or 1)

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
    legend = ax.legend(handles=[*marks, mean], title=title, fontsize="small", ncols=1 + top // 16)
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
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
    ax = _axes(ax, "Convergence of the solve", "round of refinement", "backward error")
    passes = f"{fit.passes} {'pass' if fit.passes == 1 else 'passes'}"
    ax.plot(fit.history, "o-", label=f"{fit.method} route, {passes} over A")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    # All the curves, so that solves can be compared on one Axes.
    _log_errors(ax, *[np.asarray(line.get_ydata(), float) for line in ax.lines])
    ax.legend()
    return ax
