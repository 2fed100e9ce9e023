"""A file that `sample` or `sketch` wrote stands for the table that it came from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from test_cli import A, in_scratch_folder, refusal, result, run  # noqa: F401

import sketchla as sla

M = 300
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.lognormal(size=M), "-z": RNG.random(M), "w": RNG.random(M)})
TABLE["g"] = RNG.choice(list("abc"), M)
TABLE["y"] = 3 + TABLE.x + (TABLE.g == "b") + RNG.standard_normal(M)
FORMATS = ["csv", "tsv", "npy", "mtx"]


@pytest.fixture(autouse=True)
def table(in_scratch_folder):  # noqa: F811
    TABLE.to_csv("t.csv", index=False)


def reduce(command, arguments, output):
    """Write a sample or a sketch, and return the explicit matrix that made it."""
    if command == "sketch":
        # With 200 rows, many sums of signs are exactly zero.
        run(f"sketch {arguments} --kind countsketch --rows 200 --seed 1 -o {output}")
        return sla.CountSketch(200, result(f"leverage {arguments}")["rows_used"], rng=1).toarray()
    chosen = result(f"sample {arguments} --samples 40 --seed 1 -o {output}")
    picks = np.eye(chosen["rows_used"])[np.array(chosen["rows"]) - 1]
    return np.array(chosen["weights"])[:, None] * picks


def model(intercept=True, weights=False):
    """Return [X, y] for the features x and -z and the category g."""
    levels = [TABLE.g == level for level in "abc"[intercept:]]
    columns = [np.ones(M)] * intercept + [TABLE.x, TABLE["-z"], *levels, TABLE.y]
    return np.column_stack(columns) * (np.sqrt(TABLE[["w"]].to_numpy()) if weights else 1)


def assert_fit(command, rows):
    expected = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    fit = result(command)
    np.testing.assert_allclose(fit["coefficients"], expected, rtol=1e-9)
    return fit


MODEL = "--target y --features x,-z --categorical g"


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("command", ["sample", "sketch"])
@pytest.mark.parametrize(("intercept", "weights"), [(True, False), (True, True), (False, True)])
def test_the_file_fits_as_it_is(command, suffix, intercept, weights):
    more = " --no-intercept" * (not intercept) + " --weights w" * weights
    rows = reduce(command, f"t.csv {MODEL}{more}", f"s.{suffix}") @ model(intercept, weights)
    fit = assert_fit(f"lstsq s.{suffix} --target y", rows)
    assert fit["names"][:3] == ["(intercept)", "x", "-z", "g=a"][not intercept :][:3]
    X, squares = rows[:, :-1], fit["residual_norm"] ** 2
    variances = np.diag(np.linalg.inv(X.T @ X)) * squares / (len(X) - X.shape[1])
    np.testing.assert_allclose(fit["standard_errors"], np.sqrt(variances), rtol=1e-8)


@pytest.mark.parametrize("suffix", ["csv", "npy"])
@pytest.mark.parametrize("command", ["sample", "sketch"])
def test_other_commands_and_options_see_the_same_model(command, suffix):
    rows = reduce(command, f"t.csv {MODEL}", name := f"s.{suffix}") @ model()
    X, y = rows[:, :-1], rows[:, -1]
    assert_fit(f"lstsq {name} {MODEL}", rows)
    assert_fit(f"lstsq {name} --target y --features x", rows[:, [0, 1, -1]])
    assert_fit(f"lstsq {name} --target y --no-intercept", rows[:, 1:])
    spared = np.linalg.solve(X.T @ X + np.diag([0, 50, 50, 50, 50]), X.T @ y)
    ridge = result(f"lstsq {name} --target y --ridge 50")
    np.testing.assert_allclose(ridge["coefficients"], spared, rtol=1e-9)
    run(f"leverage {name} --target y -o scores.npy")
    hat = (np.linalg.qr(X)[0] ** 2).sum(axis=1)
    np.testing.assert_allclose(np.load("scores.npy"), hat, atol=1e-12)
    assert "already weighted" in refusal(f"lstsq {name} --target y --weights x")
    assert "no indicators of 'x'" in refusal(f"lstsq {name} --target y --categorical x")
    for again in ("", "--target y"):
        second = reduce("sample", f"{name} {again}", "again.csv")
        assert_fit("lstsq again.csv --target y", second @ rows)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("command", ["sample", "sketch"])
def test_a_bare_table_can_still_get_its_intercept(command, suffix):
    TABLE[["x", "y"]].to_csv("bare.csv", index=False)
    rows = reduce(command, "bare.csv", f"s.{suffix}") @ model()[:, [0, 1, -1]]
    assert_fit(f"lstsq s.{suffix} --target y", rows)
    second = reduce("sample", f"s.{suffix}", "again.npy")
    assert_fit("lstsq again.npy --target y", second @ rows)
    product = result(f"matmul s.{suffix} s.{suffix} --transpose-a --samples 999")["value"]
    np.testing.assert_allclose(product, rows[:, 1:].T @ rows[:, 1:])


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_matrix_stays_one_for_other_programs(suffix):
    rows = reduce("sample", "A.npy", name := f"s.{suffix}") @ A
    if suffix in ("npy", "mtx"):
        saved = np.load(name) if suffix == "npy" else scipy.io.mmread(name)
    else:
        saved = np.loadtxt(name, delimiter="," if suffix == "csv" else None)
        assert ".npy" in refusal(f"lstsq {name} --target 4 --intercept")
    np.testing.assert_allclose(saved, rows)
    assert_fit(f"lstsq {name} --target 4", rows)


def test_two_sketched_files_fit_with_an_intercept():
    S = reduce("sketch", "A.npy", "SA.npy")
    reduce("sketch", "b.npy", "Sb.npy")
    assert np.load("Sb.npy").shape == (200,)
    rows = S @ np.column_stack([np.ones(len(A)), A, np.load("b.npy")])
    assert_fit("lstsq SA.npy Sb.npy --intercept", rows)
    assert_fit("lstsq SA.npy Sb.npy", rows[:, 1:])


def test_a_damaged_note_is_refused():
    reduce("sample", "A.npy", "s.npy")
    Path("s.npy").write_bytes(Path("s.npy").read_bytes()[:-20])
    assert "damaged note" in refusal("leverage s.npy")


def test_weights_count_in_leverage_and_must_not_be_negative():
    run(f"leverage t.csv {MODEL} --weights w -o scores.npy")
    hat = (np.linalg.qr(model(weights=True)[:, :-1])[0] ** 2).sum(axis=1)
    np.testing.assert_allclose(np.load("scores.npy"), hat)
    TABLE.assign(w=TABLE.w.where(TABLE.index != 6, -1)).to_csv("t.csv", index=False)
    assert "row 7, column 'w'" in refusal(f"sample t.csv {MODEL} --weights w --samples 9")


def dependent_columns(kind):
    """Return features with a direction of mere rounding, a target, and the slopes of least norm."""
    u, v, noise = np.random.default_rng(1).uniform(0, 60, (3, 20_000))
    if kind == "times":
        start = 1.7e9 + 1000 * u
        return [start, v, start + v], 3 * v + noise / 60, [-1, 2, 1]
    if kind == "constant":
        return [0.1 * u / u, u], u + noise / 60, [0, 1]
    celsius = u.astype(np.float32)
    return [celsius, celsius + np.float32(273.15)], 2 * u + noise / 60, [1, 1]


@pytest.mark.parametrize("suffix", ["csv", "npy", "parquet"])
@pytest.mark.parametrize("kind", ["kelvin", "kelvin matrix", "times", "constant"])
@pytest.mark.parametrize("command", ["sample {} --samples 200", "sketch {} --rows 100"])
def test_rounding_does_not_become_signal(command, kind, suffix):
    features, y, slopes = dependent_columns(kind)
    if kind == "kelvin matrix":
        np.save("in.npy", np.column_stack([*features, y]).astype(np.float32))
        source, model, suffix = "in.npy", "--target 3 --intercept", suffix.replace("csv", "mtx")
    else:
        pd.DataFrame({**dict(zip("abc", features, strict=False)), "y": y}).to_parquet("in.parquet")
        source, model = "in.parquet --target y", "--target y"
    run(f"{command.format(source)} --seed 0 -o small.{suffix}")
    fit = result(f"lstsq small.{suffix} {model}")
    assert fit["rank"] == len(slopes)
    np.testing.assert_allclose(fit["coefficients"][1:], slopes, atol=0.01)


@pytest.mark.parametrize("command", ["sample t.npy --samples 20", "sketch t.npy --rows 20"])
def test_integers_of_a_matrix_are_not_rounded_flat(command):
    np.save("t.npy", np.arange(100)[:, None] + np.array([0, 17 * 10**17]))
    assert "column 2 holds integers so large" in refusal(f"{command} -o small.npy")
    run(f"{command} --no-intercept -o small.npy")
