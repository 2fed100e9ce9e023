import numpy as np
import pytest
from matplotlib.figure import Figure

import sketchla as sla
from sketchla import plot

A = np.random.default_rng(0).standard_normal((30, 4))
PATH = sla.ridge_path(A, A @ [[1, 0], [-9, 0], [0, 0], [3, 1]], [10, 0, 0.1])


def test_scores_are_drawn_in_the_order_of_the_ridges():
    ax = plot.ridge_scores(PATH, ax=Figure().subplots())
    best, curve = ax.lines
    assert (best.get_xdata()[0], ax.get_xscale()) == (0, "symlog")
    np.testing.assert_array_equal(curve.get_xydata().T, [[0, 0.1, 10], PATH.scores[[1, 2, 0]]])


def test_the_largest_coefficients_are_named():
    labels = ["a", "_$b$", "c", "d"]
    ax = plot.ridge_coefficients(PATH, top=2, labels=labels, ax=Figure().subplots())
    assert [text.get_text().strip() for text in ax.get_legend().texts] == ["best: 0", "_$b$", "d"]
    np.testing.assert_array_equal(ax.lines[-2].get_ydata(), PATH.x[[1, 2, 0], 1, 0])
    assert len(ax.lines) == 5


@pytest.mark.parametrize("options", [{"labels": "ab"}, {"target": 2}, {"top": -1}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        plot.ridge_coefficients(PATH, ax=Figure().subplots(), **options)
