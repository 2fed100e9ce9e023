"""Two rules of docs/architecture.md that the layers of imports cannot express."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "sketchla"
FLAGS = {"is_sparse", "on_gpu", "on_device", "slow_to_read", "is_distributed", "is_zero_copy"}
BLOCK_CLASS = re.compile(r"\w*(Dense|Sparse|Tensor)Block")
CAUGHT = "ConvergenceError"


def names(node):
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)}


def storage_reads(node):
    """Yield what a node reads of the storage. A source that sets its own flags reads nothing."""
    match node:
        case ast.Attribute(attr=flag, ctx=ast.Load()) | ast.Constant(str(flag)) if flag in FLAGS:
            yield flag
        case ast.Attribute(attr=name) | ast.alias(name=name) if BLOCK_CLASS.fullmatch(name):
            yield name
        case ast.keyword(arg="like"):
            yield "like="


def catches(node):
    match node:
        case ast.ExceptHandler(type=kinds) if kinds and CAUGHT in names(kinds):
            yield CAUGHT
        case ast.Call(func=called) if "suppress" in names(called) and CAUGHT in names(node):
            yield CAUGHT


def found(rule, text):
    return [(node.lineno, what) for node in ast.walk(ast.parse(text)) for what in rule(node)]


def offenders(rule, allowed):
    """`allowed` names files, and folders of the package."""
    paths = [path.relative_to(SOURCE) for path in sorted(SOURCE.rglob("*.py"))]
    assert paths
    return [
        f"{path}:{line}: {what}"
        for path in paths
        if not {path.name, path.parts[0]} & allowed
        for line, what in found(rule, (SOURCE / path).read_text(encoding="utf-8"))
    ]


def test_only_plans_rows_and_kernels_know_the_storage():
    # What _format1.py reads is the data of old pickles, which had a field of the same name.
    assert offenders(storage_reads, {"plan.py", "rows", "kernels", "_format1.py"}) == []


def test_only_the_command_line_catches_a_convergence_error():
    assert offenders(catches, {"cli"}) == []


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (storage_reads, "if model.a.is_sparse: pass"),
        (storage_reads, "getattr(rows, 'on_gpu')"),
        (storage_reads, "np.zeros(3, like=y)"),
        (storage_reads, "from sketchla.kernels.dense.block import DenseBlock as Plain"),
        (storage_reads, "isinstance(b, block.CompiledSparseBlock)"),
        (catches, "try: pass\nexcept (KeyError, ConvergenceError): pass"),
        (catches, "try: pass\nexcept sla.ConvergenceError as error: pass"),
        (catches, "with contextlib.suppress(ConvergenceError): pass"),
    ],
)
def test_a_violation_is_found(rule, text):
    assert len(found(rule, text)) == 1


def test_the_flags_are_those_that_sources_have():
    from sketchla.rows import Rows

    assert all(hasattr(Rows, flag) for flag in FLAGS)
