"""The commands, the matrix formats and the output files."""

import gzip
import importlib
import io
import json
import pickle
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from click.testing import CliRunner
from scipy import sparse

import sketchla as sla
from sketchla.cli import main
from sketchla.factors.methods import Sketched
from sketchla.subspace.plan import Projected

RNG = np.random.default_rng(0)
A, B = RNG.random((60, 4)), RNG.random(60)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Run in a folder that holds A.npy and b.npy, and check that nothing is left behind."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    np.save("A.npy", A), np.save("b.npy", B)
    yield
    assert not list(tmp_path.rglob("*sketchla-*"))


def invoke(command):
    return CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)


def run(command):
    done = invoke(command)
    assert (done.exit_code, done.stderr) == (0, "")
    return done


def result(command):
    return json.loads(run(f"{command} --json").stdout, parse_constant=pytest.fail)


def refusal(command):
    done = invoke(command)
    assert done.exit_code != 0, done.stdout
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    return done.stderr


def contents(path):
    """Read a file back through the command line, as its product with the identity."""
    np.save("eye.npy", np.eye(result(f"leverage {path}")["rows_used"]))
    run(f"matmul eye.npy {path} --samples 100000 -o back.npy")
    return np.load("back.npy")


def test_the_module_prints_its_version_without_loading_extras():
    command = [sys.executable, "-X", "importtime", "-m", "sketchla", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"sketchla {sla.__version__}\n"
    assert not re.search(r"\| +(numba|duckdb|matplotlib|pandas)$", done.stderr, re.M)


@pytest.mark.parametrize("command", main.commands)
def test_each_help_has_an_example(command):
    assert re.search(rf"Examples?:\s+sketchla {command}", run(f"{command} --help").stdout)


def test_commands_give_what_the_library_gives():
    product = sla.matmul(A.T, B, samples=20, rng=1)
    found = result("matmul A.npy b.npy --transpose-a --samples 20 --seed 1")
    np.testing.assert_allclose(found["value"], product.value)
    assert found["estimated_error"] == pytest.approx(product.error)
    np.testing.assert_allclose(
        result("sketch A.npy --rows 9 --seed 1")["value"], sla.OSNAP(9, 60, rng=1) @ A
    )
    chosen = sla.sample_rows(A, samples=9, rng=1)
    assert result("sample A.npy --samples 9 --seed 1")["rows"] == list(chosen.indices + 1)
    scores = sla.leverage_scores(A)
    assert result("leverage A.npy --top 1")["rows"] == [scores.argmax() + 1]
    fit = sla.lstsq(A, B, ridge=2, intercept=True)
    found = result("lstsq A.npy b.npy --ridge 2 --intercept")
    np.testing.assert_allclose(found["coefficients"], [fit.intercept, *fit.x])


def test_a_tolerance_of_zero_gives_the_exact_product():
    found = result("matmul A.npy b.npy --transpose-a --rtol 0")
    np.testing.assert_allclose(found["value"], A.T @ B)
    assert found["exact"]


def test_several_complex_right_hand_sides():
    x = np.arange(8).reshape(4, 2) + 1j
    np.save("B.npy", A @ x)
    assert "coefficient 2" in run("lstsq A.npy B.npy --errors HC3").stdout
    last = result("lstsq A.npy B.npy -o x.mtx")["coefficients"][3][1]
    assert last == pytest.approx({"real": 7, "imag": 1})
    np.testing.assert_allclose(scipy.io.mmread("x.mtx"), x)
    assert "complex" in refusal("lstsq A.npy B.npy -o x.csv")
    assert not Path("x.csv").exists()


def test_undetermined_coefficients_are_pointed_out():
    np.save("twice.npy", A[:, [0, 0, 1]])
    command = "lstsq twice.npy b.npy --errors classical"
    assert "only 2 combinations of the 3" in run(command).stdout
    assert result(command)["standard_errors"][:2] == [None, None]


@pytest.mark.parametrize("suffix", ["npy", "mtx", "csv", "tsv"])
@pytest.mark.parametrize("zipped", [False, True])
def test_outputs_read_back_exactly(suffix, zipped):
    value = result("sketch A.npy --rows 9 --seed 1")["value"]
    run(f"sketch A.npy --rows 9 --seed 1 -o S.{suffix}")
    if zipped:
        Path(f"S.{suffix}.gz").write_bytes(gzip.compress(Path(f"S.{suffix}").read_bytes()))
    np.testing.assert_array_equal(contents(f"S.{suffix}" + ".gz" * zipped), value)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_npz(form):
    sparse.save_npz("S.npz", sparse.csr_array(A[:6]).asformat(form))
    np.testing.assert_array_equal(contents("S.npz"), A[:6])


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_matrix_market_symmetries(symmetry, dense):
    z = A[:4] + 1j * A[4:8]
    z = z + {"symmetric": z.T, "skew-symmetric": -z.T, "hermitian": z.conj().T}.get(symmetry, 0)
    scipy.io.mmwrite("Z.mtx", z if dense else sparse.coo_array(z), symmetry=symmetry)
    np.testing.assert_allclose(contents("Z.mtx"), z)


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_matrix_market_unsigned_integers(form):
    counts = np.array([[1, 0], [3, 4_000_000_000]], np.uint32)
    scipy.io.mmwrite("U.mtx", form(counts))
    assert "unsigned-integer" in Path("U.mtx").read_text()
    np.testing.assert_array_equal(contents("U.mtx"), counts)


def test_published_matrix_market_files(data):
    for path in (data / "formats").iterdir():
        if path.name == "skew_fp64.mtx":
            assert "entry 2 is NaN or infinity" in refusal(f"leverage {path}")
        else:
            np.testing.assert_allclose(
                contents(path), sparse.coo_array(scipy.io.mmread(path)).toarray()
            )
    fit = result(f"lstsq {data}/lsq/illc1033.mtx {data}/lsq/illc1033_rhs1.mtx")
    assert fit["residual_norm"] == pytest.approx(0.7521578687)


def npy(shape, payload=b"", kind="<f8"):
    file = io.BytesIO()
    header = {"shape": shape, "fortran_order": False, "descr": kind}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + payload


def npz(**changes):
    whole, changed = io.BytesIO(), io.BytesIO()
    sparse.save_npz(whole, sparse.eye_array(2, format="csr"))
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name[:-4]) or old.read(name))
    return changed.getvalue()


def archive(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr(member, "")
    return file.getvalue()


def mtx(body, kind="coordinate real general"):
    return f"%%MatrixMarket matrix {kind}\n{body}\n".encode()


DAMAGED = {
    "short.npy": (npy((10**12, 9), bytes(80)), "truncated"),
    "objects.npy": (npy((1,), pickle.dumps([1]), "|O"), "must hold numbers"),
    "nan.npy": (npy((2,), np.array([1, np.nan]).tobytes()), "NaN"),
    "cube.npy": (npy((1, 1, 1), bytes(8)), "3 dimensions"),
    "pickle.npy": (pickle.dumps(A), "not a .npy file"),
    "array.pkl": (pickle.dumps(A), "nor a format"),
    "short.npz": (npz(data=npy((10**12,))), "promises"),
    "objects.npz": (npz(data=npy((2,), pickle.dumps([1, 2]), "|O")), "pickled"),
    "index.npz": (
        npz(indices=npy((2,), np.array([0, 7], "<i4").tobytes(), "<i4")),
        "outside 0 to 1",
    ),
    "cut.npz": (npz()[:200], "not a whole"),
    "short.mtx": (mtx("900 900 5000\n1 1 1"), "too short"),
    "cut.mtx": (mtx("2 2 3\n1 1 1\n2 2 1"), "holds 2"),
    "long.mtx": (mtx("2 2 1\n1 1 1\n2 2 1"), "holds 2"),
    "huge.mtx": (mtx(f"{10**15} 2 1\n1 1 1"), "GB"),
    "huge array.mtx": (mtx("9000000 9000000\n1", "array real general"), "GB"),
    "comma.mtx": (mtx("2 2 2\n1 1 1\n2 2 1,5"), "line 4 is '2 2 1,5'"),
    "fortran.mtx": (mtx("1 1 1\n1 1 1.0D+03"), "1.0D+03"),
    "zero based.mtx": (mtx("2 2 1\n0 1 1"), "start at 1"),
    "both.mtx": (mtx("2 2 2\n1 2 1\n2 1 1", "coordinate real symmetric"), "both triangles"),
    "bare.mtx": (b"2 2 1\n1 1 1\n", "%%MatrixMarket"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_files_are_refused(name):
    content, cause = DAMAGED[name]
    Path(name).write_bytes(content)
    assert cause in refusal(f"leverage '{name}'")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("leverage absent.npy", "does not exist"),
        ("leverage A.npy --features x", "not a table"),
        ("leverage A.npy --encoding rot13", "not a text encoding"),
        ("matmul A.npy b.npy", "exactly one of --rtol and --samples"),
        ("matmul A.npy b.npy --rtol 2", "--rtol"),
        ("matmul A.npy b.npy --rtol 0.1", "--transpose-a"),
        ("lstsq A.npy", "--target"),
        ("lstsq A.npy b.npy --drop-missing", "same rows"),
        ("sketch A.npy --rows 2000000000000", "2**31"),
        ("sketch A.npy --rows 5 -o S.xlsx", "must end in"),
        ("sketch A.npy --rows 5 -o absent/S.npy", "cannot write"),
        ("sample A.npy --eps 0.5 -o S.csv --indices S.csv", "two outputs"),
    ],
)
def test_bad_commands_get_one_line(command, cause):
    assert cause in refusal(command)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_never_overwritten(link):
    link(Path("alias.npy"), "A.npy")
    assert "is an input" in refusal("sketch A.npy --rows 5 -o alias.npy")
    np.testing.assert_array_equal(np.load("A.npy"), A)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive("[Content_Types].xml"), "workbook; save the sheet as CSV"),
        (archive("content.xml"), "workbook; save the sheet as CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "workbook; save the sheet as CSV"),
        (archive("t.csv"), "unzip it"),
        (archive("arr_0.npy"), "numpy.save"),
        (b"ARROW1\0\0", "save it as Parquet"),
    ],
    ids=["xlsx", "ods", "xls", "zip", "savez", "feather"],
)
def test_other_formats_are_named(content, cause):
    Path("book").write_bytes(content)
    assert cause in refusal("lstsq book --target y")


@pytest.mark.parametrize(
    ("command", "cause"),
    [("leverage t.csv", "set TMPDIR"), ("sketch A.npy --rows 999 -o S.npy", "cannot write S.npy")],
)
def test_a_full_disk_is_named(command, cause):
    resource = pytest.importorskip("resource")
    Path("t.csv").write_text("1,2\n3,5\n" * 5000)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    try:
        message = refusal(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert cause in message
    assert not Path("S.npy").exists()


def test_output_in_a_legacy_encoding():
    Path("t.csv").write_text("y,Łódź\n1,2\n3,5\n4,4\n", encoding="utf-8")
    runner = CliRunner(charset="cp1252")
    done = runner.invoke(main, ["lstsq", "t.csv", "--target", "y"], catch_exceptions=False)
    assert "\\u0141ód\\u017a" in done.stdout
    assert all(run(f"{command} --help").stdout.isascii() for command in ["", *main.commands])


def test_an_interrupted_command_writes_nothing(monkeypatch):
    def interrupt(*_, **__):
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", interrupt)
    Path("x.npy").write_text("old")
    assert invoke("lstsq A.npy b.npy -o x.npy --plot fit.png").exit_code == 130
    assert Path("x.npy").read_text() == "old"
    assert not Path("fit.png").exists()


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [("duckdb", "leverage t.csv", "tables"), ("matplotlib", "leverage A.npy --plot p.png", "plot")],
)
def test_a_missing_extra_names_its_install_command(module, command, extra, monkeypatch):
    Path("t.csv").write_text("1,2\n")
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install "sketchla[{extra}]"' in refusal(command)


@pytest.mark.parametrize(
    "command",
    ["matmul A.npy A.npy --transpose-a --rtol 0.1", "lstsq A.npy b.npy", "leverage A.npy"],
)
def test_plots(command):
    run(f"{command} --plot p.png")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("top", "named"), [(2, 2), (12, 12), (60, 15)])
def test_the_leverage_plot_names_the_listed_rows(top, named):
    listed = result(f"leverage A.npy --top {top} --plot p.svg")["rows"]
    drawn = re.findall(r"\d+\. row (\d+)", Path("p.svg").read_text(encoding="utf-8"))
    assert list(map(int, drawn)) == listed[:named]


@pytest.mark.parametrize("name", ["far.npy", "far.npz"])
def test_leverage_is_approximate_with_an_intercept_too(monkeypatch, name):
    # At this size the cost model would choose exact scores.
    projected = Projected(Sketched(400, 4, by_cholesky=True), 6)
    monkeypatch.setattr("sketchla.subspace.plan._size_projection", lambda *_: projected)
    X = np.random.default_rng(0).standard_normal((3000, 5))
    np.save("far.npy", X + 1e6), sparse.save_npz("far.npz", sparse.csr_array(X + 1e6))
    exact = (np.linalg.qr(np.c_[np.ones(3000), X])[0] ** 2).sum(axis=1)
    run(f"leverage {name} --intercept --rtol 0.5 --seed 0 -o scores.npy")
    assert 0.01 < np.abs(np.load("scores.npy") / exact - 1).max() < 0.5


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    monkeypatch.setattr("sketchla.cli.report.on_terminal", lambda: True)
    assert "pass 1" in invoke("lstsq A.npy b.npy").stderr


def test_the_demo_reports_true_errors(monkeypatch):
    demo = importlib.import_module("sketchla.cli.demo")
    monkeypatch.setattr(demo, "PRODUCT_SHAPE", (20_000, 300))
    monkeypatch.setattr(demo, "LSTSQ_SHAPE", (2_000, 20))
    monkeypatch.setattr(demo, "PCA_SHAPE", (1_000, 100))
    found = result("demo --seed 0")
    assert found["pca"]["sketchla"]["error"] < 1e-6
    assert found["product"]["sketchla"]["error"] < demo.RTOL
    assert max(found["lstsq"][side]["error"] for side in ("numpy", "sketchla")) < 1e-13
    assert run("demo").stdout.count("NumPy") == 3


def test_the_examples_in_the_docs_print_what_they_show():
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    tall = np.random.default_rng(0).random((5000, 4))
    np.save("A.npy", tall), np.save("B.npy", tall[:4]), np.save("b.npy", tall[:, 0])
    steps = re.findall(r"^\$ (\w+) ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)", page, re.M)
    assert len(steps) == page.count("\n$ ") > 0
    for program, arguments, shown in steps:
        if program == "cat":
            Path(arguments).write_text(shown, encoding="utf-8")
        else:
            assert invoke(arguments.replace("\\\n", "")).output == shown
    for command in re.findall(r"^sketchla ([^#\n]+\.npy[^#\n]*)", page, re.M):
        assert run(command).stdout
