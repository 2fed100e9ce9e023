"""Public objects pickle as plain data, and what earlier releases pickled still opens and works."""

import copy
import inspect
import pickle
import pickletools
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_cases import GROUPS, TALL, Y, check

import sketchla as sla
import sketchla.sklearn
from sketchla import _format1, _stored

HERE = Path(__file__).parent
PINNED = sorted(HERE.glob("format*/*.pickle")) + sorted(HERE.glob("format*/*.joblib"))
PUBLIC = {f"{module.__name__} {name}" for module in (sla, sla.sklearn) for name in module.__all__}


def private_names(value):
    """Protocol 3 writes each class and function as one opcode that holds its module and name."""
    opcodes = pickletools.genops(pickle.dumps(value, 3))
    names = {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    return {name for name in names if name.startswith("sketchla")} - PUBLIC


@pytest.mark.parametrize("group", GROUPS)
def test_objects_are_stored_under_public_names_and_work(group, tmp_path, monkeypatch):
    pytest.importorskip("numpy" if group == "core" else group)
    monkeypatch.chdir(tmp_path)
    cases = GROUPS[group]()
    assert not private_names(cases)
    check(pickle.loads(pickle.dumps(cases)))
    check(copy.deepcopy(cases))
    check({name: (kind, copy.copy(value), rest) for name, (kind, value, rest) in cases.items()})


def test_a_private_name_is_noticed():
    assert private_names([_stored.Stored()]) == {"sketchla._stored Stored"}


@pytest.mark.parametrize("module", [sla, sla.sklearn])
def test_every_public_class_is_stored(module):
    for kind in filter(inspect.isclass, (getattr(module, name) for name in module.__all__)):
        assert issubclass(kind, _stored.Stored | Exception)
        assert kind.__module__ == module.__name__


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_stored, "FORMAT", _stored.FORMAT + 1)
        stored = pickle.dumps(sla.StreamingLstsq())
    with pytest.raises(ValueError, match=r"StreamingLstsq was stored by a newer.*upgrade sketchla"):
        pickle.loads(stored)


def test_a_stored_path_does_not_depend_on_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", TALL)
    F = sla.factor("A.npy")
    monkeypatch.chdir(HERE)
    assert_allclose(pickle.loads(pickle.dumps(F)).solve(Y[:12]).x, np.linalg.pinv(TALL) @ Y[:12])


@pytest.mark.parametrize("path", PINNED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_pinned_objects_work(path, monkeypatch):
    pytest.importorskip("numpy" if path.stem == "core" else path.stem)
    monkeypatch.chdir(path.parent)
    if path.stem == "dask" and Path("dask-version.txt").read_text().strip() != version("dask"):
        pytest.skip("Dask opens only the graphs of its own version")
    with path.open("rb") as file:
        cases = pytest.importorskip(path.suffix[1:]).load(file)
    assert not private_names(cases)
    check(cases, format_1=path.parent.name == "format1")


def test_the_first_pinned_objects_work():
    table = np.cos(np.arange(240.0) ** 2).reshape(40, 6)
    A, b = np.column_stack([table[:, :4], table[:, 0]]), table[:, 5]
    stored = pickle.loads((HERE / "0.1.0.pickle").read_bytes())
    inverse = np.linalg.pinv(A, 1e-12)
    assert_allclose(stored["product stream"].update(A[25:].T, A[25:]).result().value, A.T @ A)
    assert_allclose(stored["fit stream"].update(A[25:], b[25:]).result().x, inverse @ b)
    assert_allclose(stored["tall"].solve(b).x, inverse @ b)
    assert_allclose(stored["tall"].leverage_scores(), (A @ inverse).diagonal())
    assert_allclose(stored["wide"].solve(b[:5]).x, inverse.T @ b[:5])
    assert_allclose(stored["fit"].x, inverse @ b)
    assert stored["fit"].rank == 4
    assert_allclose(stored["product"][0].standard_errors(), stored["product"][1])
    for S, entries in stored["sketches"]:
        assert_allclose(S @ A, entries @ A, atol=1e-13)


def test_a_stream_of_format_1_opens_from_the_oldest_protocols():
    """The file holds a stream of TALL's rows, 30 times over, in protocols 0 and 1."""
    rows, b = np.column_stack([np.ones(12), TALL]), Y[:12]
    with (HERE / "0.1.0-protocols.pickle").open("rb") as file:
        for _ in range(2):
            fit = pickle.load(file).update(TALL, b).result()
            assert_allclose(fit.intercept + TALL @ fit.x, rows @ np.linalg.pinv(rows) @ b)
            residual = np.linalg.norm(b - rows @ np.linalg.pinv(rows) @ b)
            assert_allclose(fit.residual_norm, 31**0.5 * residual)


def test_format_1_opens_before_the_library_is_imported():
    program = (
        "import pickle, sys; cases = pickle.load(open('core.pickle', 'rb')); "
        "sys.path.insert(0, '..'); import stored_cases; stored_cases.check(cases, format_1=True)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=HERE / "format1", check=True)


def test_format_1_ignores_what_its_private_names_mean_today(monkeypatch):
    monkeypatch.chdir(HERE / "format1")
    stored = Path("core.pickle").read_bytes()
    paths = {path for paths in _format1._PRIVATE_MODULES.values() for path in paths.split()}
    modules = [ModuleType(f"sketchla.{path}") for path in paths]
    with monkeypatch.context() as patch:
        for module in modules:
            vars(module).update({name: getattr(sla, name) for name in sla.__all__})
            vars(module).update(dict.fromkeys(["ArrayRows", "Model", "Sample", "_Kept"], range))
            patch.setitem(sys.modules, module.__name__, module)
        cases = pickle.loads(stored)
    check(cases, format_1=True)
    assert {type(module) for module in modules} == {ModuleType}


def test_loading_format_1_disturbs_nothing_else():
    module, seen = _format1._module("streaming.lstsq"), []
    half_loaded = sla.StreamingLstsq.__new__(sla.StreamingLstsq)
    assert module.StreamingLstsq is not sla.StreamingLstsq
    thread = threading.Thread(target=lambda: seen.append(module.StreamingLstsq))
    thread.start()
    thread.join()
    assert seen == [sla.StreamingLstsq]
    # This is what a broken file leaves behind.
    del half_loaded
    assert module.StreamingLstsq is sla.StreamingLstsq
    sla.StreamingLstsq()
    assert type(module) is ModuleType
    assert list(inspect.signature(sla.StreamingLstsq).parameters)[:1] == ["ridge"]
