"""What `sketchla lstsq` prints and writes for the regression of a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from test_cli import A, B, in_scratch_folder, invoke, refusal, result, run  # noqa: F401

import sketchla as sla
from sketchla.plot import regression

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.standard_normal((90, 2)), columns=["y", "x"])
FRAME["worker"], FRAME["firm"] = np.arange(90) // 5, RNG.choice(["=a", "b", "c", "d"], 90)
FRAME.loc[4, "x"] = np.nan
EXPECTED = smf.ols("y ~ x + C(worker) + firm", FRAME).fit()
FIT = "lstsq t.csv --target y --absorb worker,firm --drop-missing"


@pytest.fixture(autouse=True)
def table(in_scratch_folder):  # noqa: F811
    FRAME.to_csv("t.csv", index=False)


def test_the_shell_and_python_give_one_summary():
    fit = sla.regress(FRAME, "y", absorb=["worker", "firm"], cluster="firm", drop_missing=True)
    assert run(f"{FIT} --cluster firm").stdout == f"{fit}\n"
    found = result(f"{FIT} --cluster firm")
    assert (found["errors"], found["clusters"]) == ("clustered", {"firm": 4})
    assert found["absorbed"] == {"worker": 18, "firm": 4}
    assert_allclose(found["coefficients"], EXPECTED.params["x"])
    assert_allclose(found["p"], fit.table()["p"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_every_file(suffix):
    new = FRAME[:3].assign(firm=["b", "new", "c"]).drop(columns="y")
    new.to_parquet("new.parquet")
    names = ["output", "residuals", "influence", "effects", "predictions"]
    done = invoke(f"{FIT} --predict new.parquet " + " ".join(f"--{n} {n}.{suffix}" for n in names))
    assert "'firm' has 1 new level" in done.stderr and "'new' in row 2" in done.stderr
    read = getattr(pd, f"read_{suffix}")
    fit, residuals, influence, effects, predictions = (read(f"{n}.{suffix}") for n in names)
    assert_allclose(fit.loc[0, ["lower", "upper"]].astype(float), EXPECTED.conf_int().loc["x"])
    assert list(residuals.row) == list(range(1, 91))
    assert_allclose(residuals.residual, EXPECTED.resid.reindex(FRAME.index))
    assert_allclose(residuals.fitted, EXPECTED.fittedvalues.reindex(FRAME.index))
    cooks = EXPECTED.get_influence().cooks_distance[0]
    assert_allclose(influence.cooks_distance, np.insert(np.asarray(cooks), 4, np.nan))
    workers, firms = effects[:18], effects[18:]
    assert list(workers.level) == list(map(str, range(18)))
    assert list(firms.level) == ["'=a" if suffix == "csv" else "=a", "b", "c", "d"]
    assert_allclose(np.diff(firms.effect)[1:], np.diff(EXPECTED.params.filter(like="firm")))
    assert_allclose(predictions.prediction, np.insert(EXPECTED.predict(new[::2]).values, 1, np.nan))


def test_files_and_json_keep_the_solution_of_least_norm():
    FRAME.dropna().assign(twin=FRAME.x).to_csv("t.csv", index=False)
    command = "lstsq t.csv --target y --features x,twin"
    found, slope = result(f"{command} -o x.npy"), smf.ols("y ~ x", FRAME).fit().params["x"]
    assert found["undetermined"] == ["x", "twin"]
    assert_allclose([found["coefficients"][1:], np.load("x.npy")[1:]], slope / 2)
    assert "other terms: 'x', 'twin'." in run(command).stdout
    assert result(f"{command} --errors none")["standard_errors"] is None


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{FIT} --ridge 1", "--absorb does not go with --ridge"),
        (f"{FIT} --cluster firm --errors HC3", "leave out --errors HC3"),
        (f"{FIT} --predict t.csv", "together"),
        (f"{FIT} --predict A.npy --predictions p.csv", "A.npy is a matrix"),
        (f"{FIT} --residuals t.csv", "is an input"),
        ("lstsq t.csv --target y --effects e.csv", "--absorb"),
        ("lstsq A.npy b.npy --residuals r.csv", "--target"),
    ],
)
def test_refusals(command, cause):
    assert cause in refusal(command)
    assert {path.name for path in Path().iterdir()} == {"A.npy", "b.npy", "t.csv", "tmp"}


@pytest.mark.parametrize("command", [FIT, "lstsq A.npy b.npy"])
def test_the_plot_shows_intervals_and_residuals(command, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, *_, **__: drawn.append(self)
    )
    run(f"{command} --plot fit.png")
    frame = pd.DataFrame(A, columns=list("abcx")).assign(y=B)
    expected = EXPECTED if command == FIT else smf.ols("y ~ a + b + c + x - 1", frame).fit()
    left, right = drawn[0].axes
    assert_allclose(left.collections[0].get_segments()[-1][:, 0], expected.conf_int().loc["x"])
    points = np.column_stack([expected.fittedvalues, expected.resid])
    assert_allclose(right.collections[0].get_offsets(), points)


def test_names_on_the_plot_stay_text():
    from matplotlib.figure import Figure

    ax = regression.draw_intervals([r"$\bad{$"], *np.ones((3, 1)), Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_yticklabels()[0].get_text() == r"$\bad{$"


def test_other_commands_write_parquet():
    run("pca A.npy -k 2 --scores z.parquet")
    assert_allclose(pd.read_parquet("z.parquet"), sla.pca(A, 2).transform(A))
    model = "--target y --features x --drop-missing"
    run(f"sample t.csv {model} --samples 30 --seed 0 -o s.parquet")
    run(f"sample t.csv {model} --samples 30 --seed 0 -o s.npy")
    fits = [result(f"lstsq s.{suffix} --target y")["coefficients"] for suffix in ("parquet", "npy")]
    assert_allclose(*fits)
