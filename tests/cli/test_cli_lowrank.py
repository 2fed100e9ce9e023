"""`sketchla pca` and `sketchla svd`, against NumPy's dense SVD."""

import importlib
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse
from test_cli import in_scratch_folder, invoke, refusal, result, run  # noqa: F401

from sketchla.tables import spool

RNG = np.random.default_rng(0)
X = (3 + RNG.standard_normal((90, 6)) * [9, 5, 3, 2, 1, 0.5]) * (RNG.random((90, 6)) < 0.7)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
WRITERS = {
    "X.npy": lambda name: np.save(name, X),
    "X.npz": lambda name: sparse.save_npz(name, sparse.csr_array(X)),
    "X.mtx": lambda name: scipy.io.mmwrite(name, sparse.coo_array(X)),
    "X.csv": lambda name: FRAME.to_csv(name, index=False),
    "X.tsv.gz": lambda name: FRAME.to_csv(name, sep="\t"),
    "X.parquet": FRAME.to_parquet,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(importlib.import_module("sketchla.cli.lowrank"), "BLOCK_CELLS", 200)


def truncated(matrix, k):
    """Return the scores, values and components, with each component's largest entry positive."""
    _, s, Vh = np.linalg.svd(matrix, full_matrices=False)
    peaks = Vh[np.arange(len(s)), np.abs(Vh).argmax(axis=1)]
    Vh = (Vh / (peaks / np.abs(peaks))[:, None])[:k]
    return matrix @ Vh.conj().T, s, Vh


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-7 * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("command", ["svd", "pca"])
def test_every_input_format(command, name):
    WRITERS[name](name)
    scores, s, Vh = truncated(X - X.mean(axis=0) * (command == "pca"), 3)
    found = result(f"{command} {name} -k 3 -o V.npy --scores Z.npy")
    assert_close(np.load("V.npy"), Vh), assert_close(np.load("Z.npy"), scores)
    if command == "pca":
        assert_close(found["variances"], s[:3] ** 2 / 89), assert_close(found["mean"], X.mean(0))
        assert_close(found["explained"], s[:3] ** 2 / (s**2).sum())
    else:
        assert_close(found["singular_values"], s[:3])
        assert_close(found["relative_error"], np.linalg.norm(s[3:]) / np.linalg.norm(s))


@pytest.mark.parametrize("suffix", ["npy", "mtx", "csv", "tsv"])
def test_scores_keep_the_rows_of_the_file(suffix, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    frame = FRAME.assign(label="text")
    frame.loc[[0, 33, 34, 89], "b"] = np.nan
    frame.to_csv("t.csv", index=False)
    kept = frame.dropna()[["c", "a", "b"]]
    scores, _, Vh = truncated(((kept - kept.mean()) / kept.std()).to_numpy(), 2)
    assert "--features" in refusal("pca t.csv -k 2 --drop-missing")
    run(f"pca t.csv -k 2 --features c,a,b --scale --drop-missing -o V.csv --scores Z.{suffix}")
    assert_close(pd.read_csv("V.csv")[["c", "a", "b"]], Vh)
    readers = {"npy": np.load, "mtx": scipy.io.mmread, "csv": pd.read_csv, "tsv": pd.read_table}
    expected = pd.DataFrame(scores, kept.index).reindex(frame.index)
    assert_close(readers[suffix](f"Z.{suffix}"), expected)


def test_the_rank_can_follow_from_a_goal():
    np.save("X.npy", X)
    s, centred = truncated(X, 6)[1], truncated(X - X.mean(axis=0), 6)[1]
    least = next(k for k in range(7) if np.linalg.norm(s[k:]) <= 0.3 * np.linalg.norm(s))
    assert len(result("svd X.npy --error 0.3")["components"]) == least
    least = np.argmax(np.cumsum(centred**2) >= 0.9 * (centred**2).sum()) + 1
    assert len(result("pca X.npy --explained 0.9")["components"]) == least


@pytest.mark.parametrize("shape", [(90, 3), (3, 90)])
def test_complex_scores_times_components_give_the_matrix(shape):
    Z = (X[:, :3] + 1j * X[:, 3:]).reshape(shape)
    np.save("Z.npy", Z)
    run("svd Z.npy -k 3 -o V.npy --scores S.mtx --plot p.png")
    assert_close(scipy.io.mmread("S.mtx") @ np.load("V.npy"), Z)
    assert "complex" in refusal("svd Z.npy -k 2 -o W.npy --scores S.csv")
    assert not Path("W.npy").exists()


def test_large_integers_keep_their_spread():
    small = RNG.integers(0, 50, (90, 2)) * [2, 1]
    pd.DataFrame(small + np.array([17 * 10**17, 0]), columns=["t", "x"]).to_csv("t.csv")
    found = result("pca t.csv -k 2 --scores Z.npy")
    assert_close(np.load("Z.npy"), truncated(small - small.mean(axis=0), 2)[0])
    assert found["mean"] == pytest.approx([1.7e18, small[:, 1].mean()])


def test_scores_are_never_held_whole(monkeypatch):
    from sketchla.cli.outputs import Outputs

    monkeypatch.setattr(importlib.import_module("sketchla.cli.lowrank"), "BLOCK_CELLS", 20_000)
    np.save("X.npy", RNG.random((100_000, 8)))
    write, peaks = Outputs.row_blocks, []

    def watched(*arguments):
        tracemalloc.start()
        write(*arguments)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    monkeypatch.setattr(Outputs, "row_blocks", watched)
    run("pca X.npy -k 8 --scores Z.npy")
    assert peaks[0] < np.load("Z.npy").nbytes / 3


@pytest.mark.parametrize(("k", "panels"), [(1, 1), (3, 2)])
@pytest.mark.parametrize("command", ["svd", "pca"])
def test_the_plot_has_the_scores_if_there_are_two(command, k, panels):
    run(f"{command} A.npy -k {k} --plot p.svg")
    picture = Path("p.svg").read_text(encoding="utf-8")
    assert picture.count('id="axes_') == panels
    assert ("Scores of 60 rows" in picture) == (k > 1)


def test_a_terminal_sees_progress(monkeypatch):
    monkeypatch.setattr("sketchla.cli.report.on_terminal", lambda: True)
    shown = invoke("pca A.npy -k 2 --scores Z.npy").stderr
    assert "pca, pass 1" in shown
    assert "scores" in shown


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("pca A.npy", "exactly one of --k and --explained"),
        ("svd A.npy -k 2 --error 0.1", "exactly one of --k and --error"),
        ("svd A.npy -k 5", "-k of 4 or less"),
        ("svd A.npy -k 2 -o Z.npy --scores Z.npy", "two outputs"),
        ("pca A.npy -k 2 --scores A.npy", "is an input"),
        ("pca small.npy -k 2", "weighted rows"),
        ("pca nan.npy -k 1", "NaN"),
    ],
)
def test_bad_commands_get_one_line(command, cause):
    run("sample A.npy --samples 9 -o small.npy")
    np.save("nan.npy", [[1, np.nan], [2, 3]])
    assert cause in refusal(command)
