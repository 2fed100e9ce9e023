import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from sketchla.sklearn import PCA, TruncatedSVD

rng = np.random.default_rng(0)
X = rng.standard_normal((120, 4)) @ rng.standard_normal((4, 9)) + rng.random((120, 9)) + 2
HOLES = X * (rng.random(X.shape) < 0.4)
KINDS = [PCA, TruncatedSVD]


def assert_same_attributes(model, expected, tolerance=1e-9):
    names = [name for name in vars(expected) if name.endswith("_") and not name.startswith("_")]
    assert "components_" in names
    for name in names:
        own, theirs = getattr(model, name), getattr(expected, name)
        assert_allclose(own, theirs, tolerance, tolerance, err_msg=name, strict=True)


def planted(m, values):
    """Centred columns with these singular values, and their right vectors."""
    generator, n = np.random.default_rng(1), len(values)
    left = np.linalg.qr(np.column_stack([np.ones(m), generator.standard_normal((m, n))]))[0]
    right = np.linalg.qr(generator.standard_normal((n, n)))[0]
    return left[:, 1:] * values @ right, right


@estimator_checks.parametrize_with_checks([PCA(), TruncatedSVD()])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_names_and_frames(kind, check):
    check(kind.__name__, kind())


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [None, 3, 0.9, "mle"])
def test_pca_is_that_of_the_full_svd(n_components, whiten, both_paths):
    model = PCA(n_components, whiten=whiten)
    expected = decomposition.PCA(n_components, whiten=whiten, svd_solver="full")
    scores = model.fit_transform(X)
    assert_allclose(scores, expected.fit_transform(X), atol=1e-9)
    assert_same_attributes(model, expected)
    for method, arguments in [
        ("transform", [HOLES]),
        ("inverse_transform", [scores]),
        ("score_samples", [X]),
        ("get_covariance", []),
        ("get_precision", []),
    ]:
        own, theirs = (getattr(each, method)(*arguments) for each in (model, expected))
        assert_allclose(own, theirs, 1e-8, 1e-9, err_msg=method)


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, sparse.csc_matrix, sparse.lil_array]
)
@pytest.mark.parametrize(
    "data", [HOLES, HOLES.T, (9 * HOLES).astype(int)], ids=["tall", "wide", "int"]
)
def test_both_are_those_of_arpack(form, data):
    for model, expected in [
        (PCA(3), decomposition.PCA(3, svd_solver="arpack", random_state=0)),
        (TruncatedSVD(3), decomposition.TruncatedSVD(3, algorithm="arpack", random_state=0)),
    ]:
        assert_allclose(
            model.fit_transform(form(data)), expected.fit_transform(form(data)), 0, 1e-8
        )
        assert_same_attributes(model, expected)


def test_the_count_of_components_follows_scikit_learn():
    assert PCA().fit(sparse.csr_array(HOLES)).n_components_ == 8
    assert TruncatedSVD(7).fit_transform(X[:5]).shape == (5, 5)
    assert_same_attributes(PCA(0).fit(X), decomposition.PCA(0).fit(X))
    assert PCA(0, whiten=True).fit_transform(X).shape == (120, 0)
    # A share must be exceeded, not just reached.
    assert PCA(0.8).fit(planted(20, [2, 1])[0]).n_components_ == 2
    assert PCA(0.7999).fit(sparse.csr_array(planted(20, [2, 1])[0])).n_components_ == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_flat_spectrum_gives_the_planted_vector_and_the_same_bits_each_time(kind):
    data, right = planted(700, np.linspace(1, 0.9, 550))
    found = kind(1).fit(data).components_
    assert abs(found[0] @ right[0]) > 1 - 1e-4
    assert_array_equal(kind(1).fit(data).components_, found)


@pytest.mark.parametrize(
    "model", [PCA(2, svd_solver="full"), TruncatedSVD(2, algorithm="arpack")], ids=repr
)
def test_naming_an_exact_solver_gives_nearly_every_digit(model):
    data, right = planted(700, 1 / np.arange(1, 551))
    found = model.fit(data).components_
    assert_allclose(found, right[:2] * np.sign(found @ right[:2].T).diagonal()[:, None], atol=1e-11)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_whitening_keeps_small_values_in_any_unit(unit):
    scores = PCA(whiten=True).fit_transform(unit * planted(200, 0.1 ** np.arange(10))[0])
    assert_allclose(np.cov(scores.T), np.eye(10), atol=1e-5)


def test_noise_far_below_the_signal_is_measured():
    data = planted(101, [1, 1, 1e-9, 1e-9])[0]
    assert_allclose(PCA(2).fit(data).noise_variance_, 1e-20, rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_large_mean_does_not_cancel_in_float32(form):
    centred = np.tile(np.float32([[2, 0], [-2, 0], [0, 1], [0, -1]]), (50, 1))
    turned = centred @ np.float32([[3, 4], [-4, 3]])
    model = PCA(2)
    scores = model.fit_transform(form(turned + np.float32(1e6)))
    assert scores.dtype == model.components_.dtype == model.mean_.dtype == np.float32
    assert_allclose(scores, 5 * centred * [1, -1], atol=1e-4)
    assert_allclose(model.explained_variance_ratio_, [0.8, 0.2], rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, lambda a: pd.DataFrame(a).astype({1: float})])
def test_integers_beyond_float64_are_centred_exactly(form):
    small = (9 * X[:, :3]).astype(np.int64)
    data = form(small + np.array([17 * 10**17, 0, 0]))
    assert_allclose(PCA().fit(data).transform(data), PCA().fit_transform(small), atol=1e-9)


def test_scores_are_centred_though_float32_cannot_hold_the_mean():
    data = np.float32([[0], [0], [1]]) + np.float32(2**23)
    assert_allclose(PCA().fit_transform(data)[:, 0], [-1 / 3, -1 / 3, 2 / 3], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_shares_of_a_truncated_svd_do_not_depend_on_the_unit(unit):
    expected = decomposition.TruncatedSVD(3, algorithm="arpack").fit(X).explained_variance_ratio_
    assert_allclose(TruncatedSVD(3).fit(X * unit).explained_variance_ratio_, expected)


@pytest.mark.parametrize("model", [PCA(2, whiten=True), TruncatedSVD(2)], ids=repr)
def test_zeros_have_no_variance(model):
    assert not model.fit_transform(np.zeros((5, 3))).any()
    assert not model.explained_variance_ratio_.any()


@pytest.mark.parametrize("kind", KINDS)
def test_bad_input_is_named(kind):
    with pytest.raises(ValueError, match=r"n_components=10 must be .*=9"):
        kind(10).fit(X)
    with pytest.raises(ValueError, match="n_components"):
        kind("three").fit(X)
    with pytest.raises(ValueError, match="random_state"):
        kind(2, random_state=-1).fit(X)
    with pytest.raises(ValueError, match="masked"):
        kind(2).fit(np.ma.masked_greater(X, 3))
    with pytest.raises(ValueError, match=r"X.*NaN"):
        kind(2).fit(X).transform(sparse.csr_array(np.where(HOLES > 4, np.nan, HOLES)))


def test_a_search_over_a_pipeline_of_frames():
    frame, labels = pd.DataFrame(X).add_prefix("x"), X[:, 0] > 2.5

    def scores(model):
        pipeline = make_pipeline(model.set_output(transform="pandas"), LogisticRegression())
        search = GridSearchCV(pipeline, {"pca__n_components": [1, 0.99]}, cv=2).fit(frame, labels)
        return search.best_estimator_[0].transform(frame)

    own = scores(PCA(copy=False, random_state=np.random.default_rng(0)))
    pd.testing.assert_frame_equal(own, scores(decomposition.PCA()))
    assert_array_equal(frame, X)
