"""`KernelRidge` and `Nystroem` beside scikit-learn's."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import kernel_approximation, kernel_ridge
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from sketchla.sklearn import KernelRidge, Nystroem, Ridge

RNG = np.random.default_rng(0)
X, NEW, Y = RNG.random((120, 4)), RNG.random((30, 4)), RNG.standard_normal((120, 3))
WEIGHTS = RNG.integers(0, 4, 120)


@estimator_checks.parametrize_with_checks([KernelRidge(), KernelRidge(kernel="rbf"), Nystroem()])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "rbf", "gamma": 2, "alpha": [0.1, 1e-3, 0.1]},
        {"kernel": "poly", "degree": 2, "coef0": 0.5},
        {"kernel": "sigmoid", "alpha": 10},
        {"kernel": Matern(0.5)},
    ],
)
@pytest.mark.parametrize("weights", [None, 2.5, WEIGHTS])
def test_kernel_ridge_agrees_with_scikit_learn(options, weights):
    ours, theirs = (
        kind(**options).fit(X, Y, weights) for kind in (KernelRidge, kernel_ridge.KernelRidge)
    )
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, rtol=1e-6, atol=1e-8)
    assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-7)


def test_other_ways_to_give_the_same_kernel():
    def predictions(model, train=X, test=NEW):
        return model.fit(train, Y[:, 0], WEIGHTS).predict(test)

    expected = predictions(KernelRidge(kernel="rbf", gamma=0.5))
    K, across = rbf_kernel(X, gamma=0.5), rbf_kernel(NEW, X, gamma=0.5)
    for found in (
        predictions(KernelRidge(kernel="rbf", gamma=0.5), sparse.coo_array(X), NEW),
        predictions(KernelRidge(kernel="precomputed"), K, across),
        predictions(KernelRidge(kernel="precomputed"), sparse.csc_array(K), across),
        predictions(KernelRidge(kernel="matern", kernel_params={"nu": np.inf})),
    ):
        assert_allclose(found, expected, atol=1e-9)


def test_a_callable_gets_two_samples_as_in_scikit_learn():
    options = {"kernel": lambda x, y, c: np.minimum(x, y).sum() + c, "kernel_params": {"c": 1}}
    ours, theirs = (
        k(**options).fit(X[:15], Y[:15]) for k in (KernelRidge, kernel_ridge.KernelRidge)
    )
    assert_allclose(ours.predict(NEW), theirs.predict(NEW))


def test_precomputed_kernels_are_split_by_cross_validation():
    for make in (
        lambda kernel: KernelRidge(kernel=kernel),
        lambda kernel: make_pipeline(Nystroem(kernel, n_components=9, random_state=0), Ridge()),
    ):
        given = cross_val_predict(make("precomputed"), rbf_kernel(X), Y, cv=2)
        assert_allclose(given, cross_val_predict(make("rbf"), X, Y, cv=2), atol=1e-9)


def test_nystroem_is_more_accurate_than_uniform_sampling():
    K = rbf_kernel(X)
    ours = Nystroem(n_components=25, random_state=0)
    F = ours.fit_transform(X)
    G = kernel_approximation.Nystroem(n_components=25, random_state=0).fit_transform(X)
    assert np.trace(K - F @ F.T) < 0.7 * np.trace(K - G @ G.T)
    assert_allclose(ours.relative_error_, np.trace(K - F @ F.T) / len(X))
    assert_allclose(ours.transform(X), F, atol=1e-11)
    chosen = ours.component_indices_
    assert_allclose(ours.transform(NEW) @ F[chosen].T, rbf_kernel(NEW, X[chosen]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nystroem_keeps_its_width_and_accuracy_beyond_the_rank(dtype):
    x, new = X[:, :1].astype(dtype), NEW[:, :1].astype(dtype)
    model = Nystroem(n_components=40, random_state=0)
    F, G = model.fit_transform(x), model.transform(new)
    assert (F.shape, G.shape, G.dtype) == ((120, 40), (30, 40), dtype)
    assert len(model.components_) < 15
    assert_allclose(G @ F.T, rbf_kernel(new, x), atol=1e-6 if dtype == np.float32 else 1e-11)
    assert not Nystroem("linear", n_components=2).fit(0 * x).transform(new).any()


def test_predictions_take_bounded_memory():
    many = RNG.random((200_000, 4))
    model = KernelRidge(kernel="rbf").fit(X, Y[:, 0])
    model.predict(many[:10_000])
    tracemalloc.start()
    found = model.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(many) * len(X) * 8 / 20
    assert_allclose(found[-50:], rbf_kernel(many[-50:], X) @ model.dual_coef_, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (KernelRidge(kernel="precomputed"), X, "X must be square"),
        (KernelRidge(kernel="precomputed"), np.triu(rbf_kernel(X)), "X is not symmetric"),
        (KernelRidge(1e-6, kernel="sigmoid"), X, "not positive definite"),
        (KernelRidge(kernel="gauss"), X, "kernel must be one of"),
        (KernelRidge(alpha=-1), X, "alpha must be"),
        (Nystroem("precomputed"), -rbf_kernel(X), "not positive semidefinite"),
        (Nystroem(n_components=0), X, "n_components must be"),
    ],
)
def test_bad_input(model, given, message):
    with pytest.raises(ValueError, match=message):
        model.fit(given, Y)
