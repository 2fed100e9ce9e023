import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import sketchla as sla
from sketchla import plot

X = np.random.default_rng(0).standard_normal((2000, 30))
DRAWINGS = [
    lambda **options: plot.error_curve(X.T, X, samples=[10], rng=0, **options),
    lambda **options: plot.leverage_profile([0.5, 0.5], **options),
    lambda **options: plot.convergence(sla.lstsq([1, 2], [1, 3]), **options),
    lambda **options: plot.scree(sla.svd(X, k=2), **options),
    lambda **options: plot.scores(X, **options),
]


@pytest.fixture
def ax():
    """Axes whose figure must render once the test has drawn on them."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=20)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("draw", DRAWINGS)
def test_given_axes_need_no_pyplot(draw, ax, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delattr("matplotlib.pyplot", raising=False)
    assert draw(ax=ax) is ax


@pytest.mark.parametrize("draw", DRAWINGS)
def test_missing_matplotlib_names_the_extra(draw, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "sketchla\[plot\]"'):
        draw()


def test_default_is_a_new_pyplot_figure():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = plot.leverage_profile([0.5, 0.5]).figure
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array, lambda x: 1j * x])
def test_measured_error_follows_the_prediction(hold, ax):
    counts = [100, 400, 1600]
    plot.error_curve(hold(X.T), hold(X), samples=counts, rng=0, ax=ax)
    predicted, textbook, default = (line.get_ydata() for line in ax.lines)
    closed_form = np.sqrt([sla.matmul_mse(X.T, X, samples=s) for s in counts])
    np.testing.assert_allclose(predicted, closed_form / np.linalg.norm(X.T @ X))
    # Five runs of 465 distinct entries put the standard deviation of this ratio near 2%.
    np.testing.assert_allclose(textbook, predicted, rtol=0.1)
    assert default[-1] < 0.6 * textbook[-1]


def test_one_count_is_the_largest(ax):
    counts = plot.error_curve(X[:, 0], X[:, 0], samples=2000, ax=ax).lines[0].get_xdata()
    assert (counts[0], counts[-1], len(counts)) == (10, 2000, 10)
    assert ax.lines[2].get_ydata()[-1] == 0
    assert ax.get_ylim()[0] < 0


def test_zero_product_is_shown_in_absolute_terms(ax):
    plot.error_curve([1, 1], [1, -1], rng=0, ax=ax)
    assert ax.get_ylabel().startswith("absolute")
    np.testing.assert_allclose([line.get_ydata()[0] for line in ax.lines], 2, rtol=1e-6)


def test_labels_are_positional_plain_text(ax):
    labels = pd.Series([r"$\nonsense$", "_low", "x" * 99], index=[2, 1, 0])
    plot.leverage_profile([0.9, 0.1, 0.5], labels=labels, ax=ax)
    assert legend(ax)[:3] == [r"1. $\nonsense$ (0.9)", f"2. {'x' * 31}… (0.5)", "3. _low (0.1)"]


def test_a_million_scores_with_ties(ax):
    scores = np.full(1_000_000, 1e-6)
    scores[7::10_000] = 1
    scores.flags.writeable = False
    plot.leverage_profile(scores, top=2, ax=ax)
    assert legend(ax)[:2] == ["1. row 7 (1)", "2. row 10007 (1)"]
    assert ax.get_legend().get_title().get_text() == "98 more tied with no. 2"
    ranks, heights = ax.lines[0].get_data()
    assert len(ranks) <= 2000
    assert ax.get_yscale() == "log"
    np.testing.assert_array_equal(heights, np.where(ranks <= 100, 1, 1e-6))


def test_zero_scores_and_no_names(ax):
    assert legend(plot.leverage_profile([0, 0], top=0, ax=ax)) == ["mean (0)"]


def test_convergence_shows_each_solve(ax):
    fits = [sla.lstsq(X[:, 1:], b, method="sketch", rng=0) for b in (X[:, 0], 0 * X[:, 0])]
    for fit in fits:
        plot.convergence(fit, ax=ax)
    assert [tuple(line.get_ydata()) for line in ax.lines] == [fit.history for fit in fits]
    assert ax.get_ylim()[0] < 0 < fits[0].history[0] < ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.error_curve(X.T, X, samples=[]), "samples is empty"),
        (lambda: plot.error_curve(X.T, X, samples=[0]), "at least 1"),
        (lambda: plot.error_curve(X.T, X, samples=0.5), "must be an integer"),
        (lambda: plot.error_curve(X, X), "needs them equal"),
        (lambda: plot.error_curve(1e-200 * X.T, X), "rescale"),
        (lambda: plot.leverage_profile(X), "one real number for each row"),
        (lambda: plot.leverage_profile([]), "one real number for each row"),
        (lambda: plot.leverage_profile([np.nan]), "scores contains NaN"),
        (lambda: plot.leverage_profile([1, 1], labels=["a"]), "labels has length 1"),
        (lambda: plot.convergence([1e-3]), "result of lstsq"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()


def test_scree_shows_the_shares_and_their_total(ax):
    shares = np.linalg.eigvalsh(np.cov(X.T))[::-1] / X.var(axis=0, ddof=1).sum()
    plot.scree(sla.pca(X, k=2), ax=ax)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares[:2])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), shares[:2].cumsum())


@pytest.mark.parametrize(
    ("s", "scale"), [([3, 2, 1], "linear"), ([1, 1e-3], "log"), ([1, 0], "linear"), ([0], "linear")]
)
def test_scree_shows_every_singular_value(s, scale, ax):
    plot.scree(sla.svd(np.diag(s), k=len(s)), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), s)
    assert ax.get_yscale() == scale


def test_scores_colour_the_largest_groups_and_keep_every_row(ax):
    labels = pd.Series(["$\\bad$"] * 5 + ["_b"] * 4 + list("cdefghijkl"), index=range(50, 69))
    Z = np.arange(57.0).reshape(19, 3)
    plot.scores(Z, labels=labels, ax=ax)
    assert legend(ax) == ["$\\bad$", "_b", *"cdefghi", "3 others"]
    np.testing.assert_array_equal(np.vstack([c.get_offsets() for c in ax.collections]), Z[:, :2])


def test_many_scores_are_counted_and_none_is_left_out(ax):
    Z = np.random.default_rng(0).standard_normal((30_000, 2))
    Z[7] = 50
    plot.scores(Z, ax=ax)
    assert ax.collections[0].get_array().sum() == len(Z)
    assert ax.get_xlim()[1] > 50


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot.scree([3, 2, 1]), "must come from pca or svd"),
        (lambda: sla.plot.scores(sla.pca(np.eye(3), k=2)), "pass its transform"),
        (lambda: plot.scores([1, 2]), "two components"),
        (lambda: plot.scores([[1, np.nan]]), "NaN"),
        (lambda: plot.scores([[1, 2]], labels="ab"), "one for each"),
    ],
)
def test_bad_spectra_and_scores_are_refused(draw, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        draw()
