"""The kernel cache can be stale, damaged or full, and Numba can be off or broken."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import sketchla as sla
from sketchla.kernels import fallback, jit
from sketchla.kernels.dense.compiled import CompiledDenseBlock


def twice(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: sorted(path for path in tmp_path.rglob("*") if path.is_file())


def was_cached(argument):
    """Run the function as a new process would."""
    compiled = jit.kernel(twice)
    assert repr(compiled(argument)) == repr(2 * argument)
    return bool(compiled.stats.cache_hits)


def test_a_damaged_cache_is_mended(cache):
    assert not was_cached(3) and was_cached(3)
    (path,) = cache()
    good = path.read_bytes()
    flipped = bytearray(good)
    flipped[len(good) // 3] ^= 1
    for content in b"", good[:100], flipped:
        path.write_bytes(content)
        assert not was_cached(3) and was_cached(3)


def test_one_signature_never_gets_the_code_of_another(cache):
    assert not was_cached(3) and not was_cached(1.25)
    first, second = cache()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert not was_cached(3) and not was_cached(1.25)


def test_a_full_cache_is_done_without(cache, monkeypatch):
    def full(path, _):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert not was_cached(3) and not was_cached(3) and not cache()


def python(script, **environment):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_an_edit_to_another_file_is_noticed(tmp_path):
    package = tmp_path / "sketchla"
    shutil.copytree(Path(sla.__file__).parent, package, ignore=shutil.ignore_patterns("*.nb?"))
    (package / "kernels/probe.py").write_text(
        "from sketchla.kernels import jit, simd\n"
        "@jit.kernel\ndef probe():\n    return simd.PROBED\n"
    )
    script = "from sketchla.kernels.probe import probe; print(probe())"
    for value in 1, 2:
        with (package / "kernels/simd.py").open("a") as file:
            file.write(f"PROBED = {value}\n")
        done = python(script, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        assert done.stdout.split() == [str(value)] and list(tmp_path.rglob("probe.probe.*.nbc"))


#: Compares the large-problem paths with the small ones.
EVERY_KIND_OF_CALL = """
import numpy as np, sketchla as sla
from conftest import large_paths
from scipy import sparse
rng = np.random.default_rng(0)
A, b = rng.standard_normal((400, 20)), rng.standard_normal((400, 2))

def results(a):
    yield from (sla.lstsq(a, b, method=method, rng=0).x for method in ("gram", "sketch"))
    yield sla.leverage_scores(a)
    yield sla.gram(a, samples=50, rng=0).value
    yield sla.OSNAP(30, 400, rng=0) @ a
    yield a @ sla.OSNAP(9, 20, rng=0).T
    yield sla.svd(a, 2, method="krylov", rtol=1e-10, rng=0).s

for a in A, np.asfortranarray(A), sparse.csr_array(A * (A > 1)):
    expected = list(results(a))
    with large_paths(block_bytes=1 << 15):
        for value, truth in zip(results(a), expected, strict=True):
            np.testing.assert_allclose(value, truth, rtol=1e-8, atol=1e-11)
"""


@pytest.mark.parametrize(
    ("setup", "warns"),
    [
        ("os.environ['NUMBA_DISABLE_JIT'] = '1'", False),
        ("sys.modules['numba'] = None", True),
        ("import numba; numba.core.dispatcher.Dispatcher.compile = lambda *_: 1 / 0", True),
    ],
    ids=["switched off", "cannot be imported", "cannot compile"],
)
def test_without_numba_the_numpy_blocks_run(setup, warns):
    tests = str(Path(__file__).parents[1])
    done = python(f"import os, sys; sys.path.append({tests!r}); {setup}{EVERY_KIND_OF_CALL}")
    assert ("slower NumPy code runs" in done.stderr) == warns


def test_other_errors_are_not_taken_for_a_failure_to_compile():
    with pytest.raises(AttributeError):
        CompiledDenseBlock(np.ones((3, 3))).residual(None, None)
    assert fallback.compiles()
