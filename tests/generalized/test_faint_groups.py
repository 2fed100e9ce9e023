"""A group whose counts or weights are tiny beside the others' keeps its digits."""

import contextlib
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from conftest import large_paths
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logit

import sketchla as sla
from sketchla.generalized import fit as fitting
from sketchla.generalized.plan import Iterated
from sketchla.kernels.dense.block import as_block
from sketchla.kernels.likelihood_sums import doubled_adjoint_times
from sketchla.kernels.sparse.block import SparseBlock

#: Group 0 is the faint one.
GROUPS = np.arange(120) % 4
KINDS = ["counts", "poisson weights", "logistic weights", "rare events"]


def faint_group(kind, k):
    """Return y, the weights, the family, and each group's predictor in closed form."""
    rng, scales = np.random.default_rng(0), np.where(GROUPS == 0, 10.0**-k, 1)
    y, weights = rng.poisson(2.0 + 5 * GROUPS) * 1.0, rng.uniform(0.5, 2, 120)
    y, weights = (y * scales, weights) if kind == "counts" else (y, weights * scales)
    family, link = ("poisson", np.log) if kind in KINDS[:2] else ("logistic", logit)
    if family == "logistic":
        # Beside rare events, the first step takes the faint group thousands too far.
        y = np.where(GROUPS == 0, y > 1, y % 3 / (2 if kind == "logistic weights" else 2e4))
    return y, weights, family, link(np.bincount(GROUPS, weights * y) / np.bincount(GROUPS, weights))


@pytest.fixture(params=["dense", "sparse", "float32", "large", "iterated"])
def error(request, monkeypatch):
    """A function that fits on one route, and returns the worst error in units of its tolerance."""
    route = request.param
    if route == "iterated":
        monkeypatch.setattr(fitting, "plan_fit", lambda *_: [Iterated()])

    def fit(kind, k, baseline):
        y, weights, family, eta = faint_group(kind, k)
        level = 0 if baseline is None else eta[baseline]
        own = np.arange(4) != baseline
        A = np.eye(4, dtype="f" if route == "float32" else "d")[GROUPS][:, own]
        options = {"family": family, "weights": weights, "intercept": baseline is not None}
        with large_paths(block_bytes=1 << 11) if route == "large" else contextlib.nullcontext():
            fit = sla.glm(sparse.csr_array(A) if route == "sparse" else A, y, rng=0, **options)
        gaps = np.append(fit.x - (eta - level)[own], fit.intercept - level)
        return np.abs(gaps).max() / np.abs(eta).max() / (2e-7 if route == "float32" else 1e-12)

    return fit


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "baseline"), [(8, None), (24, None), (24, 3), (10, 0)])
def test_each_coefficient_has_its_digits(error, kind, k, baseline):
    assert error(kind, k, baseline) < 1


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("k", [23, 40])
def test_a_baseline_that_rounding_hides_raises(error, kind, k):
    with pytest.raises(sla.ConvergenceError, match="to determine all coefficients"):
        error(kind, k, 0)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_tables(kind):
    y, weights, family, eta = faint_group(kind, 12)
    table = pd.DataFrame({"y": y, "w": weights, "g": GROUPS})
    fit = sla.regress(table, "y", [], categorical=["g"], weights="w", family=family)
    assert_allclose(list(fit.coefficients.values()), [eta[0], *eta[1:] - eta[0]], rtol=1e-12)
    absorbed = sla.regress(table, "y", [], absorb="g", weights="w", family=family)
    link = np.log if family == "poisson" else logit
    assert_allclose(link(absorbed.predict(table)), eta[GROUPS], rtol=1e-12)


@pytest.mark.parametrize("faint", ["baseline", "class"])
def test_several_classes(faint):
    estimator = pytest.importorskip("sketchla.sklearn").LogisticRegression(C=np.inf)
    labels, A = np.random.default_rng(0).integers(0, 3, 120), np.eye(4)[GROUPS][:, 1:]
    weights = np.where(GROUPS == 0 if faint == "baseline" else labels == 1, 1e-9, 1)
    eta = np.log(np.bincount(3 * GROUPS + labels, weights).reshape(4, 3))
    eta -= eta.mean(axis=1, keepdims=True)
    assert_allclose(estimator.fit(A, labels, weights).decision_function(A), eta[GROUPS], atol=1e-12)


@pytest.mark.parametrize("store", [as_block, lambda a: SparseBlock(sparse.csr_array(a))])
def test_doubled_sums_keep_what_cancels(store):
    rng = np.random.default_rng(0)
    A, r = rng.standard_normal((6000, 3)), rng.standard_normal((6000, 1))
    r -= A @ np.linalg.lstsq(A, r)[0]
    exact = [sum(Fraction(a) * Fraction(b) for a, b in zip(c, r[:, 0], strict=True)) for c in A.T]
    found = doubled_adjoint_times(store(A), r).sum(axis=0)[:, 0]
    assert_allclose(found, np.array(exact, float), rtol=1e-13)
