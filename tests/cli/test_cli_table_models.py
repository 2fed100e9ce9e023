"""The commands on tables, held in memory and on disk, against independent references."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import statsmodels.formula.api as smf
from test_cli import in_scratch_folder, refusal, result, run  # noqa: F401
from test_cli_tables import save

from sketchla.tables import spool, staged


@pytest.fixture(params=["in memory", "on disk"])
def frame(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(spool, "BATCH_CELLS", 700)
        monkeypatch.setattr(staged, "_LONG_BATCH", 100)  # all batches but the last
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((400, 3)), columns=["y", "x", "w"])
    frame["g"], frame["h"] = rng.choice(list("abcd"), 400), rng.integers(8, 12, 400)
    # The level that sorts first occurs only in a row that is dropped.
    frame.loc[5, ["x", "g"]] = np.nan, "A"
    save(frame.to_csv(index=False))
    return frame.dropna()


OPTIONS = "t.csv --target y --features x --categorical g,h --drop-missing"


@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_fits_match_statsmodels(frame, intercept, both_paths):
    formula = "y ~ g + C(h) + x" + " - 1" * (not intercept)
    reference = smf.wls(formula, frame, weights=frame.w).fit(cov_type="HC1")
    fit = result(f"lstsq {OPTIONS} --weights w --errors HC1" + " --no-intercept" * (not intercept))
    order = [0, 7, *range(1, 7)] if intercept else [7, *range(7)]
    np.testing.assert_allclose(fit["coefficients"], reference.params.iloc[order], rtol=1e-9)
    np.testing.assert_allclose(fit["standard_errors"], reference.bse.iloc[order], rtol=1e-9)
    assert fit["baselines"] == ["g=a"] * intercept + ["h=8"]


def test_leverage_keeps_the_rows_of_the_file(frame):
    hat = smf.ols("y ~ g + C(h) + x", frame).fit().get_influence().hat_matrix_diag
    found = result(f"leverage {OPTIONS} --top 3 -o scores.npy")
    assert found["rows"] == list(frame.index[np.argsort(-hat)[:3]] + 1)
    np.testing.assert_allclose(np.load("scores.npy"), np.insert(hat, 5, np.nan))


def test_a_sample_holds_the_weighted_rows_that_it_lists(frame):
    run(f"sample {OPTIONS} --samples 50 -o small.csv --indices rows.csv")
    small, rows = pd.read_csv("small.csv"), pd.read_csv("rows.csv")
    chosen = frame.loc[rows.row - 1].assign(ones=1, b=lambda f: f.g == "b")
    np.testing.assert_allclose(
        small[["(intercept)", "x", "g=b", "y"]],
        chosen[["ones", "x", "b", "y"]].to_numpy(float) * rows[["weight"]].to_numpy(),
    )


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("start", [17 * 10**17, -17 * 10**17, 2**63 + 5])
@pytest.mark.parametrize("more", ["", "--categorical g"])
def test_large_integers_are_centred_before_they_are_rounded(name, start, more):
    k = np.arange(100)
    stamps = np.array([start + int(step) for step in k])
    table = pd.DataFrame({"y": 2 * k, "stamp": stamps, "g": k % 3})
    save(table.to_csv(index=False)), table.to_parquet("t.parquet")
    fit = result(f"lstsq {name} --target y --features stamp {more}")
    np.testing.assert_allclose(fit["coefficients"][:2], [-2.0 * start, 2], rtol=1e-12)
    fit = result(f"lstsq {name} --target stamp --features y {more}")
    np.testing.assert_allclose(fit["coefficients"][:2], [float(start), 0.5], rtol=1e-12)
    assert "'stamp' holds integers so large" in refusal(f"sample {name} --target y --samples 9")


def test_large_integers_in_a_matrix_market_file():
    scipy.io.mmwrite("A.mtx", 17 * 10**17 + np.arange(100)[:, None])
    np.save("b.npy", 2 * np.arange(100))
    assert result("lstsq A.mtx b.npy --intercept")["coefficients"][1] == pytest.approx(2)


@pytest.mark.parametrize("in_memory", [0, spool.IN_MEMORY_BYTES])
def test_each_parquet_column_keeps_its_own_rounding(monkeypatch, in_memory):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", in_memory)
    rng = np.random.default_rng(0)
    celsius, noise = 20 * rng.random(500, np.float32), rng.standard_normal((2, 500))
    # The last column is as faint as the rounding of the Kelvins, but a double resolves it.
    columns = {"c": celsius, "k": celsius + np.float32(273.15), "faint": 300 + 1e-5 * noise[0]}
    pd.DataFrame({**columns, "y": 2 * celsius + noise[0] + noise[1] / 100}).to_parquet("t.parquet")
    fit = result("lstsq t.parquet --target y")
    assert fit["rank"] == 3
    np.testing.assert_allclose(fit["coefficients"][1:], [1, 1, 1e5], rtol=0.01)


def test_tables_multiply_either_way(frame):
    x = frame[["y", "x", "w"]].to_numpy()
    np.savetxt("x.txt", x), np.savetxt("xt.csv", x[:30].T, delimiter=",")
    np.testing.assert_allclose(
        result("matmul x.txt x.txt --transpose-a --samples 400")["value"], x.T @ x
    )
    np.testing.assert_allclose(result("matmul x.txt xt.csv --samples 3")["value"], x @ x[:30].T)


def test_flights_match_statsmodels(data):
    path = data / "flights.csv.gz"
    columns = ["arr_delay", "dep_delay", "distance", "carrier", "origin"]
    reference = smf.ols(
        "arr_delay ~ carrier + origin + dep_delay + distance", pd.read_csv(path, usecols=columns)
    ).fit()
    command = f"lstsq {path} --target arr_delay --features dep_delay,distance"
    fit = result(f"{command} --categorical carrier,origin --drop-missing")
    order = [0, 18, 19, *range(1, 18)]
    np.testing.assert_allclose(fit["coefficients"], reference.params.iloc[order], rtol=1e-8)
    np.testing.assert_allclose(fit["standard_errors"], reference.bse.iloc[order], rtol=1e-8)
    assert fit["residual_norm"] == pytest.approx(reference.ssr**0.5)
    assert (fit["rank"], fit["rows_used"], fit["rows_dropped"]) == (20, 327_346, 9_430)
