import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import statsmodels.api as sm

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name), run_name="__main__"))


def test_covariance():
    example = run("covariance.py")
    errors = example.covariance - example.exact
    assert example.product.samples == example.m // 50
    assert np.linalg.norm(errors) < 0.02 * example.size
    # A normal error passes five deviations in any of 2,080 entries about once in 1,000 seeds.
    scores = abs(errors) / example.standard_errors
    assert scores.max() < 5
    # Bars that are too wide would pass that.
    assert scores.max() > 1


def test_robust_regression(capsys):
    example = run("robust_regression.py")
    X = sm.add_constant(example.X)
    expected = sm.OLS(example.y, X).fit()
    kept = X.index != "District of Columbia"
    without = sm.OLS(example.y[kept], X[kept]).fit()
    columns = np.column_stack([expected.params, expected.bse, expected.HC3_se, without.params])
    np.testing.assert_allclose(example.coefficients, columns[1:], rtol=1e-9)
    influence = expected.get_influence()
    columns = np.column_stack([influence.hat_matrix_diag, influence.cooks_distance[0]])
    np.testing.assert_allclose(example.influence, columns, rtol=1e-9)
    assert "without District of Columbia" in capsys.readouterr().out


def test_coreset():
    example = run("coreset.py")
    assert len(example.coreset) < len(example.table) / 10
    basis = np.linalg.qr(example.table.to_numpy())[0]
    stretch = np.linalg.svd(example.S.weights[:, None] * basis[example.S.indices])[1]
    np.testing.assert_allclose(example.distortion, abs(stretch - 1).max())
    assert example.distortion < example.EPS
    ratios = np.array(list(example.residual_ratios.values()))
    assert len(ratios) == 10
    # No fit on the coreset can lose more than its greatest stretch over its least.
    assert ((ratios >= 1) & (ratios <= stretch.max() / stretch.min())).all()


def test_panel_regression():
    from statsmodels.formula.api import ols

    example = run("panel_regression.py")
    firms, model = example.firms, "invest ~ value + capital + firm"
    for fit, rows in ((example.fit, firms), (example.without, example.others)):
        expected = ols(f"{model} + C(year)", rows).fit().params[example.FEATURES]
        np.testing.assert_allclose(list(fit.coefficients.values()), expected)
    expected = ols(model, firms[firms.year < 1952]).fit().predict(firms[firms.year >= 1952])
    np.testing.assert_allclose(example.forecast, expected)


def test_gaussian_process(monkeypatch):
    from scipy.stats import multivariate_normal
    from sklearn.metrics.pairwise import rbf_kernel

    monkeypatch.setattr("sys.argv", ["gaussian_process.py", "400"])
    example = run("gaussian_process.py")
    for length in example.LENGTHS:
        covariance = rbf_kernel(example.X, gamma=0.5 / length**2) + example.NOISE * np.eye(400)
        value, error = example.likelihoods[length]
        assert abs(value - multivariate_normal(cov=covariance).logpdf(example.y)) <= error + 1e-5
