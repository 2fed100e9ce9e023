"""`regress(family=)` and `--family`, against explicit indicators and against the peers."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from glm_reference import moments, newton, with_ones
from numpy.testing import assert_allclose

import sketchla as sla
from sketchla.cli import main
from sketchla.factors.plan import find_disjoint
from sketchla.generalized import fit as fitting
from sketchla.generalized.plan import Iterated

families = pytest.mark.parametrize("family", ["logistic", "poisson"])


def panel(family, m=900, workers=30, firms=6):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((m, 2)), columns=["a", "b"])
    table = table.assign(worker=rng.integers(workers, size=m), firm=rng.integers(firms, size=m))
    mean = moments(family, table.a / 2 - table.b / 3 + np.sin(table.worker + table.firm) / 2)[0]
    y = 1 * (rng.random(m) < mean) if family == "logistic" else rng.poisson(mean)
    return table.assign(y=y, w=rng.integers(1, 4, m), region=rng.integers(12, size=m))


def explicit(table):
    levels = pd.get_dummies(table[["worker", "firm"]].astype("category"), drop_first=True)
    return np.column_stack([table[["a", "b"]], levels]).astype(float)


@families
@pytest.mark.parametrize("role", ["absorb", "categorical"])
def test_a_fit_is_that_of_explicit_indicators(family, role):
    table = panel(family)
    options = {role: ["worker", "firm"], "weights": "w", "family": family}
    fit = sla.regress(table, "y", ["a", "b"], **options)
    X, y, w = with_ones(explicit(table)), table.y.to_numpy(), table.w.to_numpy()
    x = newton(X[:, :-1], y, family, w)
    mean, variance = moments(family, X @ x)
    bread, (m, n) = np.linalg.inv((X.T * (w * variance)) @ X), X.shape
    correction = (m - 1) / (m - n) if role == "absorb" else 1
    rows = fit.table().loc[["a", "b"]]
    assert_allclose(rows.coefficient, x[:2], rtol=1e-10)
    assert_allclose(rows.standard_error**2, bread.diagonal()[:2] * correction, rtol=1e-9)
    assert_allclose(rows.upper - rows.coefficient, 1.959963984540054 * rows.standard_error)
    assert_allclose(fit.residuals(), y - mean, atol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(table[:9]), mean[:9], rtol=1e-10)
    leverage = w * variance * ((X @ bread) * X).sum(axis=1)
    cooks = w * (y - mean) ** 2 / variance * leverage / (n * (1 - leverage) ** 2)
    assert_allclose(fit.influence(), np.column_stack([leverage, cooks]), rtol=1e-7)
    full, constant = (sla.glm(A, y, family=family, weights=w) for A in (X, X[:, -1]))
    assert fit.deviance == pytest.approx(full.deviance, rel=1e-12)
    assert fit.r_squared == pytest.approx(1 - full.deviance / constant.deviance)


@families
def test_levels_with_one_outcome_are_dropped_and_reported(family):
    table = panel(family)
    table.loc[table.worker == 3, "y"], table.loc[table.worker == 4, "y"] = 0, 1
    # In a logistic model, this firm has only failures once worker 4 has gone.
    table.loc[(table.firm == 2) & (table.worker != 4), "y"] = 0
    gone = (table.worker == 3) | ((table.worker == 4) | (table.firm == 2)) & (family == "logistic")
    fit = sla.regress(table, "y", ["a", "b"], absorb=["worker", "firm"], family=family)
    kept = table[~gone]
    assert_allclose(fit.table().coefficient, newton(explicit(kept), kept.y, family)[:2], rtol=1e-10)
    assert f"{gone.sum()} that the absorbed effects predict perfectly" in repr(fit)
    assert fit.rows_dropped == gone.sum()
    assert np.array_equal(np.isnan(fit.predict()), gone)


@families
def test_a_row_that_two_categories_predict_together_is_dropped(family):
    table = panel(family).assign(firm=lambda t: t.firm + 6 * (t.worker >= 15))
    options = {"absorb": ["worker", "firm"], "family": family}
    apart = sla.regress(table, "y", ["a", "b"], **options)
    link = table[:1].assign(worker=0, firm=11, y=0)
    linked = sla.regress(pd.concat([table, link]), "y", ["a", "b"], **options)
    assert (apart.rows_dropped, linked.rows_dropped) == (0, 1)
    assert_allclose(linked.table(), apart.table(), rtol=1e-9)
    # A second link the other way holds the first in place.
    both = pd.concat([table, link, link.assign(worker=29, firm=0)])
    assert sla.regress(both, "y", ["a", "b"], **options).rows_dropped == 0


@families
def test_an_absorbed_regressor_and_a_large_mean(family):
    table = panel(family).assign(both=lambda t: np.sin(t.worker) + t.firm)
    plain = sla.regress(table, "y", ["a", "b"], absorb=["worker", "firm"], family=family)
    table["a"] += 1e6
    fit = sla.regress(table, "y", ["a", "b", "both"], absorb=["worker", "firm"], family=family)
    assert fit.undetermined == ["both"]
    assert_allclose(fit.table()[:2].iloc[:, :2], plain.table().iloc[:, :2], rtol=1e-8)


def test_a_weakly_connected_panel_by_conjugate_gradients(monkeypatch):
    rng, worker = np.random.default_rng(0), np.arange(3000) // 5
    firm = (worker // 4 + (np.arange(3000) % 5 == 0)) % 150
    table = pd.DataFrame({"worker": worker, "firm": firm, "a": rng.standard_normal(3000)})
    table["y"] = 1 + rng.poisson(np.exp(table.a / 2 + np.sin(firm / 20)))
    options = {"absorb": ["worker", "firm"], "family": "poisson"}
    factored = sla.regress(table, "y", **options)
    # A diagonal preconditioner alone needs more products than this.
    monkeypatch.setattr(
        fitting, "plan_fit", lambda design, _: [Iterated(300, find_disjoint(design))]
    )
    assert_allclose(sla.regress(table, "y", **options).table(), factored.table(), rtol=1e-9)


@pytest.mark.parametrize("absorb", [None, "worker"])
@pytest.mark.parametrize("firm", [0, 2], ids=["the baseline", "another level"])
def test_separation_names_the_term(absorb, firm):
    table = panel("poisson")
    table.loc[table.firm == firm, "y"] = 0
    with pytest.raises(ValueError, match=f"column 'firm={firm}' predicts 'y' perfectly"):
        sla.regress(table, "y", ["a"], categorical="firm", absorb=absorb, family="poisson")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 1], {"family": "logistic"}, "column 'y' is 2 in row 2, but a logistic model"),
        ([0, 1, 2, -1], {"family": "poisson"}, "column 'y' is -1 in row 3"),
        ([0, 0, 1, 1], {"family": "logistic", "absorb": "g"}, "no rows are left"),
        ([0, 1, 0, 1], {"family": "poisson", "absorb": "id"}, "no rows are left"),
        ([0, 0, 0, 0], {"family": "poisson"}, "'y' is 0 in all rows"),
        ([0, 1, 0, 1], {"family": "probit"}, "family must be one of 'gaussian', 'logistic'"),
    ],
)
def test_refusals(y, options, message):
    table = pd.DataFrame({"y": y, "x": [1, 2, 4, 3], "g": list("aabb"), "id": range(4)})
    with pytest.raises(ValueError, match=message):
        sla.regress(table, "y", "x", **options)


def test_the_command_line(tmp_path):
    table, path = panel("poisson"), str(tmp_path / "panel.csv")
    table.to_csv(path, index=False)
    command = f"lstsq {path} --target y --features a,b --family poisson".split()
    done = CliRunner().invoke(main, [*command, "--absorb", "worker", "--cluster", "firm", "--json"])
    printed = json.loads(done.stdout)
    fit = sla.regress(table, "y", ["a", "b"], absorb="worker", cluster="firm", family="poisson")
    assert_allclose(printed["z"], fit.table().z, rtol=1e-9)
    assert printed["deviance"] == pytest.approx(fit.deviance)
    assert CliRunner().invoke(main, command).stdout.startswith("Poisson regression of y")
    assert "--family does not go" in CliRunner().invoke(main, [*command, "--ridge", "1"]).stderr


def real_data(name):
    table = getattr(pytest.importorskip("statsmodels.api").datasets, name).load_pandas().data
    return table.assign(affairs=1.0 * (table.affairs > 0)) if name == "fair" else table


@pytest.mark.parametrize(
    ("name", "family", "target", "features", "absorb", "cluster"),
    [
        ("randhie", "poisson", "mdvis", ["lpi", "fmde"], ["disea", "lncoins"], "disea"),
        ("grunfeld", "poisson", "invest", ["value", "capital"], ["year", "firm"], "firm"),
        ("anes96", "poisson", "TVnews", ["logpopul", "educ"], ["age", "income"], "PID"),
        ("modechoice", "logistic", "choice", ["gc", "ttme"], ["individual", "mode"], "hinc"),
        ("fair", "logistic", "affairs", ["age", "children"], ["occupation", "religious"], "educ"),
    ],
)
def test_real_data_agree_with_pyfixest(name, family, target, features, absorb, cluster):
    pf = pytest.importorskip("pyfixest")
    table = real_data(name).assign(cluster=lambda t: t[cluster].factorize()[0])
    formula = f"{target} ~ {' + '.join(features)} | {' + '.join(absorb)}"
    tight = {"iwls_tol": 1e-14, "iwls_maxiter": 50, "separation_check": ["fe"]}
    tight |= {"demeaner": pf.MapDemeaner(fixef_tol=1e-12)} | (
        {} if family == "poisson" else {"family": "logit"}
    )
    with warnings.catch_warnings(action="ignore"):
        peer = (pf.fepois if family == "poisson" else pf.feglm)(formula, table, **tight)
    for ours, theirs in [
        ({}, "iid"),
        ({"errors": "HC1"}, "hetero"),
        ({"cluster": "cluster"}, {"CRV1": "cluster"}),
    ]:
        fit = sla.regress(table, target, features, absorb=absorb, family=family, **ours)
        assert fit.rows_used == len(peer.resid())
        assert_allclose(fit.table().coefficient, peer.coef(), rtol=1e-8)
        assert_allclose(fit.table().standard_error, peer.vcov(theirs).se(), rtol=1e-6)


@pytest.mark.parametrize("absorb", [None, "worker"])
def test_separation_names_a_feature(absorb):
    table = panel("poisson").assign(shut=lambda t: (t.y == 0) & (t.a > 0))
    with pytest.raises(ValueError, match="column 'shut' predicts 'y' perfectly"):
        sla.regress(table, "y", ["a", "shut"], absorb=absorb, family="poisson")


@pytest.mark.parametrize("absorb", [None, "worker"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_no_share_of_a_constant_is_explained(family, absorb):
    table = panel("poisson").assign(y=0.1)
    assert np.isnan(sla.regress(table, "y", ["a"], absorb=absorb, family=family).r_squared)


def test_booleans_that_were_saved_as_text(tmp_path):
    table = panel("logistic").assign(y=lambda t: t.y == 1, b=lambda t: t.b > 0)
    table.assign(b=table.b.astype(str).str.upper()).to_csv(path := tmp_path / "t.csv")
    saved, held = (sla.regress(own, "y", ["a", "b"], family="logistic") for own in (path, table))
    assert saved.coefficients == pytest.approx(held.coefficients, rel=1e-10)
