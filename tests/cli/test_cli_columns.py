"""`sketchla columns`, against least squares on the columns that it lists."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from test_cli import in_scratch_folder, refusal, result, run  # noqa: F401

RNG = np.random.default_rng(0)
X = RNG.standard_normal((80, 3)) @ RNG.standard_normal((3, 6)) + RNG.normal(0, 1e-3, (80, 6))
FRAME = pd.DataFrame(X, columns=list("abcdef"))


@pytest.mark.parametrize("name", ["X.csv", "X.npy", "X.npz"])
def test_the_columns_explain_the_rest(name):
    FRAME.to_csv("X.csv", index=False), np.save("X.npy", X)
    sparse.save_npz("X.npz", sparse.csr_array(X))
    found = result(f"columns {name} --error 0.01 -o W.npy")
    places = np.array(found["columns"]) - 1
    assert len(places) == 3
    assert found["chosen"] == (list(FRAME.columns[places]) if name == "X.csv" else [])
    W = np.linalg.lstsq(X[:, places], X)[0]
    assert_allclose(np.load("W.npy"), W, atol=1e-10)
    error = np.linalg.norm(X - X[:, places] @ W) / np.linalg.norm(X)
    assert_allclose([found["relative_error"], found["errors"][-1]], error, rtol=1e-6)
    lines = run(f"columns {name} -k 3").stdout.splitlines()
    assert {line.split()[0] for line in lines[1:4]} == set(map(str, found["chosen"] or places + 1))


def test_standardized_columns_count_alike_in_any_units():
    (FRAME * [1e9, 1, 1e-9, 1, 1, 1] + [0, 1e6, 0, 0, 0, 0]).assign(g=0.1).to_csv(
        "X.csv", index=False
    )
    assert result("columns X.csv --error 0.01")["chosen"] == ["a"]
    found = result("columns X.csv --error 0.01 --standardize")
    Z, places = (X - X.mean(axis=0)) / X.std(axis=0), np.array(found["columns"]) - 1
    assert len(places) == 3
    W = np.column_stack([np.linalg.lstsq(Z[:, places], Z)[0], np.zeros(3)])
    assert_allclose(found["coefficients"], W, atol=1e-7)


def test_refusals():
    FRAME.to_csv("X.csv", index=False), FRAME[:1].to_csv("row.csv", index=False)
    assert "exactly one of --k and --error" in refusal("columns X.csv")
    assert "give a -k of 6 or less" in refusal("columns X.csv -k 7")
    assert "is an input" in refusal("columns X.csv -k 2 -o X.csv")
    assert "at least 2 rows" in refusal("columns row.csv -k 1 --standardize")
