import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import sketchla as sla

KINDS = ["classical", "HC0", "HC1", "HC2", "HC3"]


def statsmodels_errors(X, b, kind, weights=1.0):
    return (
        sm.WLS(b, X, weights=weights).fit(cov_type="nonrobust" if kind == "classical" else kind).bse
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["auto", "gram", "sketch"])
def test_statsmodels_agrees(kind, layout, method, both_paths):
    rng = np.random.default_rng(0)
    A = (rng.standard_normal((400, 5)) + 50) * (rng.random((400, 5)) < [1, 1, 0.3, 0.3, 0.7])
    b, w = rng.standard_normal((400, 2)) * (1 + A[:, [2]]), rng.uniform(0.1, 3, 400)
    fit = sla.lstsq(layout(A), b, weights=w, intercept=True, method=method)
    errors = np.vstack(fit.standard_errors(kind, intercept=True))
    X = np.column_stack([A, np.ones(400)])
    assert_allclose(errors.T, [statsmodels_errors(X, y, kind, w) for y in b.T], rtol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_category_is_eliminated_first(kind):
    rng = np.random.default_rng(1)
    indicators = np.eye(250)[np.arange(2000) % 250][:, 1:]
    A, b = np.column_stack([rng.standard_normal((2000, 3)) + 9, indicators]), rng.random(2000)
    F = sla.factor(sparse.csr_array(A), intercept=True)
    assert F._prepared.solver.factored.factor.preconditioner.eliminated == 249
    errors = np.append(*F.solve(b).standard_errors(kind, intercept=True))
    assert_allclose(errors, statsmodels_errors(np.column_stack([A, b**0]), b, kind), rtol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_undetermined_coefficients_get_nan(kind):
    rng = np.random.default_rng(2)
    u, v, b = rng.standard_normal((3, 60))
    group = np.arange(60) % 2
    fit = sla.lstsq(np.column_stack([u, v, 2 * v, 0 * v]), b, intercept=True)
    expected = statsmodels_errors(np.column_stack([u, v, u**0]), b, kind)
    errors = np.append(*fit.standard_errors(kind, intercept=True))
    assert_allclose(errors, [expected[0], np.nan, np.nan, np.nan, expected[2]])
    fit = sla.lstsq(np.column_stack([u, group, 1 - group]), b, intercept=True)
    assert np.isnan(np.append(*fit.standard_errors(kind, intercept=True))).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_a_row_of_leverage_one_affects_only_its_own_coefficient(kind):
    rng = np.random.default_rng(3)
    A, b = np.column_stack([rng.standard_normal((50, 3)), np.arange(50) == 0]), rng.random(50)
    expected = statsmodels_errors(A[1:, :3], b[1:], kind)
    assert_allclose(sla.lstsq(A, b).standard_errors(kind), [*expected, np.nan])


@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_zero_weight_do_not_count(kind):
    rng = np.random.default_rng(4)
    A, b = rng.standard_normal((50, 3)), rng.random(50)
    fit = sla.lstsq(A, b, weights=np.arange(50) >= 10)
    assert_allclose(fit.standard_errors(kind), statsmodels_errors(A[10:], b[10:], kind))


@pytest.mark.parametrize("real_matrix", [False, True])
def test_complex(real_matrix):
    rng = np.random.default_rng(5)
    A, b = rng.standard_normal((80, 6)).view(complex), rng.standard_normal(160).view(complex)
    A = A.real if real_matrix else A
    inverse = np.linalg.pinv(A)
    expected = np.sqrt(abs(inverse) ** 2 @ abs(b - A @ inverse @ b) ** 2)
    assert_allclose(sla.lstsq(A, b).standard_errors("HC0"), expected)


def test_flights(flights):
    small, large, b = flights
    for A in (small, large):
        errors = sla.lstsq(A, b).standard_errors("HC3")
        assert np.isfinite(errors).nonzero()[0].tolist() == [2, 3, 4, 6, 7, 8, 9]
    # The same column space with no redundant column.
    full_rank = np.delete(small, [1, 5, 12, 28, 31], axis=1)
    expected = np.sqrt(np.linalg.inv(full_rank.T @ full_rank)[7, 7] / (len(b) - 130)) * 8478.90019
    assert sla.lstsq(small, b).standard_errors()[9] == pytest.approx(expected, rel=1e-6)


def test_refusals():
    rng = np.random.default_rng(6)
    A, b = rng.standard_normal((50, 3)), rng.random(50)
    fit = sla.lstsq(A, b)
    with pytest.raises(ValueError, match="ridge biases"):
        sla.lstsq(A, b, ridge=1).standard_errors()
    with pytest.raises(ValueError, match="iterative route"):
        sla.lstsq(A, b, method="iterative").standard_errors()
    with pytest.raises(ValueError, match="no longer has its data"):
        pickle.loads(pickle.dumps(fit)).standard_errors()
    assert np.isnan(sla.lstsq(A.T, b[:3]).standard_errors()).all()
    A[3, 1] += 1
    with pytest.raises(ValueError, match="changed since the fit"):
        fit.standard_errors()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("faint", "rtol"), [(1e-10, 1e-9), (1e-14, 1e-5)])
def test_robust_errors_with_a_baseline_of_tiny_weight(both_paths, layout, faint, rtol):
    """Weights that are equal within a group change neither its mean nor that mean's error."""
    rng, group = np.random.default_rng(0), np.arange(3000) % 3
    y, weights = rng.standard_normal(3000) + group, np.where(group == 0, faint, 1)
    base, *others = (y[group == level].var() / 1000 for level in range(3))
    truth = np.sqrt(base + np.array([0, *others]))
    A = np.column_stack([np.ones(3000), group == 1, group == 2])
    fit = sla.lstsq(layout(A), y, weights=weights)
    for errors in (
        fit.standard_errors("HC0"),
        fit.standard_errors("HC0", clusters=np.arange(3000)),
        np.sqrt(fit.covariance("HC0").diagonal()),
    ):
        np.testing.assert_allclose(errors, truth, rtol=rtol)
    centred = sla.lstsq(layout(A[:, 1:]), y, weights=weights, intercept=True)
    np.testing.assert_allclose(centred.standard_errors("HC0"), truth[1:], rtol=rtol)
