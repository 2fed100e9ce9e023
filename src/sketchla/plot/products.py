"""The error of a sampled product."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from sketchla._checks import count, import_extra, read_rng
from sketchla._types import Array, MatrixLike, Seed
from sketchla.plot.axes import labelled_axes, log_heights, log_spaced
from sketchla.products.error_curve import measure_errors
from sketchla.rows import as_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _sample_counts(samples: int | Iterable[int] | None, terms: int) -> Array:
    if samples is None:
        samples = max(terms // 10, min(terms - 1, 100), 1)
    if not np.iterable(samples):
        last = count(samples, "samples")
        return log_spaced(min(10, 1 + last // 10), last, 10)
    counts = np.unique([count(value, "each of samples") for value in samples])
    if not counts.size:
        raise ValueError("samples is empty; give at least one count")
    return counts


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
        The sample sizes to try. One number gives ten sizes up to it. The default goes up to n/10,
        or to 100 if n is small.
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
    predicted, with_replacement, default, is_relative = measure_errors(a, b, counts, generator)
    kind = "relative" if is_relative else "absolute"
    ax = labelled_axes(
        ax, "Error of the sampled product", "samples", f"{kind} error (Frobenius norm)"
    )
    ax.plot(counts, predicted, "_--", color="0.3", label="predicted, with replacement")
    ax.plot(counts, with_replacement, "o", label="measured, with replacement")
    ax.plot(counts, default, "s-", markersize=4, label="measured, default")
    ax.set_xscale("log")
    log_heights(ax, predicted, with_replacement, default)
    ax.legend()
    return ax
