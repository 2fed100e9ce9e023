"""Opens the pickles of format 1, which named private classes and had no version.

Such a pickle is read in three steps:

1. It names a public class by the module that defined it, and calls `__new__` with no arguments.
2. It builds that object's state out of private classes. Until step 3, and on this thread alone,
   their modules answer every name with an inert `_Remains`, whatever they hold today.
3. It calls `__setstate__`, where a function below turns those remains into a state of format 2.

The functions use NumPy and SciPy alone, so the rest of the library is free to change.
"""

import contextlib
import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

import sketchla
from sketchla._stored import UPGRADES, State
from sketchla._types import Array

#: Where format 1 looks for the public classes.
_HOMES = {
    "_checks": "ConvergenceError",
    "least_squares.factorization": "Factorization",
    "least_squares.result": "LstsqResult",
    "least_squares.sketch_and_solve": "SketchedSolution",
    "products.result": "Product",
    "sketches.gaussian": "Gaussian",
    "sketches.row_sample": "RowSample",
    "sketches.sparse": "CountSketch OSNAP SparseStack",
    "sketches.srtt": "SRTT",
    "streaming.lstsq": "StreamingLstsq",
    "streaming.matmul": "StreamingMatmul",
}

_BLOCKS = "kernels.dense kernels.sparse kernels.tensor kernels.device_array"
#: The modules whose private names the state of each class may hold.
_PRIVATE_MODULES = {
    "Factorization": f"""{_BLOCKS} rows.dask rows.source rows.stores rows.summaries
        least_squares.choice least_squares.dual least_squares.iterative
        least_squares.iterative_solver least_squares.solvers least_squares.wide_solver
        subspace.design subspace.factor subspace.model subspace.null_space subspace.whitener
        subspace.wide_design subspace.wide_range""",
    "Product": f"{_BLOCKS} products.result products.sample products.terms",
    "StreamingLstsq": "rows.passes streaming.lstsq streaming.summary",
    "StreamingMatmul": "products.terms streaming.matmul",
}

#: Protocols 0 and 1 skip `__new__`, so these names stay reserved for what they could store.
_RESERVED = {"rows.passes": "Tree", "streaming.lstsq": "_Layout", "streaming.summary": "Summary"}

#: The object that each thread is loading. One whose file turned out to be broken drops out.
_loading: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_redirected: set[ModuleType] = set()
_lock = threading.Lock()


class _Remains:
    """Stands for any private class or function, and only keeps the data that it is given."""

    #: A stream of fits named this method of its summaries.
    merged = None

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, list):  # A frozen dataclass with slots gave its fields in order.
            state = {"fields": state}
        elif isinstance(state, tuple):  # Any other class with slots gave (None, its fields).
            state = state[1]
        vars(self).update(state)

    def __getattr__(self, name: str) -> Any:  # This tells the type checker that any name may do.
        raise AttributeError(name)


class _Redirected(ModuleType):
    """What a module is during step 2. The library's own code still gets the real names."""

    def __getattribute__(self, name: str) -> Any:
        if threading.get_ident() in _loading and not name.startswith("__"):
            asker = sys._getframe(1).f_globals.get("__name__", "")
            if asker.partition(".")[0] != "sketchla":
                return _Remains
        return super().__getattribute__(name)


def _module(path: str) -> ModuleType:
    """Return today's module of this path, or an empty one in its place."""
    name = f"sketchla.{path}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not name.startswith(str(error.name)):
            raise
        return sys.modules.setdefault(name, ModuleType(name))


def _begin_loading(target: object, paths: list[str]) -> None:
    modules = []
    for path in paths:
        # Without Dask its module cannot be imported, and the pickle has no use for it.
        with contextlib.suppress(ImportError):
            modules.append(_module(path))
    with _lock:
        _loading[threading.get_ident()] = target
        _redirected.update(modules)
        for module in modules:
            module.__class__ = _Redirected


def _ending_the_load(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def wrapper(self: object, *args: Any, **options: Any) -> None:
        if _loading.pop(threading.get_ident(), None) is not None:
            with _lock:
                while _redirected and not _loading:
                    _redirected.pop().__class__ = ModuleType
        method(self, *args, **options)

    return wrapper


def _watch(kind: Any, paths: list[str]) -> None:
    """Redirect these modules from a bare `__new__` of this class until the object is filled."""

    @functools.wraps(kind.__init__, assigned=())  # This keeps the signature that `help` shows.
    def allocate(cls: type[object], *args: Any, **options: Any) -> object:
        target = object.__new__(cls)
        if not (args or options):
            _begin_loading(target, paths)
        return target

    kind.__new__ = staticmethod(allocate)
    kind.__setstate__ = _ending_the_load(kind.__setstate__)
    # `StreamingLstsq()` starts in the same way as its pickle.
    kind.__init__ = _ending_the_load(kind.__init__)


def _on_device(array: Array, device: Any) -> Any:
    return array if device is None else importlib.import_module("torch").tensor(array).to(device)


def _dask_array(rows: _Remains) -> Any:
    import dask.array

    meta = sparse.csr_array((0, 0), dtype=rows.dtype) if rows.is_sparse else None
    chunks = np.empty(rows.grid.shape, object)
    for (i, j), task in np.ndenumerate(rows.grid):
        shape = (rows.chunks[0][i], rows.chunks[1][j])[: 2 - rows.is_vector]
        chunks[i, j] = dask.array.from_delayed(task.astype(rows.dtype), shape, rows.dtype, meta)
    return dask.array.block((chunks[:, 0] if rows.is_vector else chunks).tolist())


def _users_matrix(rows: _Remains) -> Any:
    """Return what a source of rows was made from. A vector in memory comes back as one column."""
    if hasattr(rows, "grid"):
        return _dask_array(rows)
    if hasattr(rows, "store"):
        return str(rows.store.path) if isinstance(rows.store, _Remains) else rows.store
    if hasattr(rows, "array"):
        return _on_device(rows.array, getattr(rows, "device", None))
    return rows.matrix if hasattr(rows, "matrix") else rows.block.data


def _factorization(old: State) -> State:
    model, solver = old["_model"], old["_solver"]
    had_to_iterate = hasattr(solver, "_fallback") and solver._fallback is None
    arguments = {
        "A": _users_matrix(model.a),
        "weights": model.weights and _users_matrix(model.weights),
        "ridge": model.ridge,
        "intercept": model.intercept,
        "method": getattr(solver, "requested", "iterative" if had_to_iterate else "auto"),
        "rcond": model.rcond,
    }
    return {"arguments": arguments, "shape": old["shape"]}


def _even_columns(data: Any) -> tuple[Any, Array]:
    """Return a block in double precision with columns that peak near 1, and their exponents."""
    if hasattr(data, "numpy"):
        data = data.numpy(force=True)
    data = data.astype(np.promote_types(data.dtype, np.float64))
    peaks = abs(data).max(axis=0)
    exponents = np.frexp(peaks.toarray().ravel() if sparse.issparse(peaks) else peaks)[1]
    exponents = np.maximum(exponents, np.finfo(float).minexp)
    return data * np.ldexp(1.0, -exponents), exponents


def _largest_hit(sample: _Remains) -> float:
    """Return the norm of the largest weighted term that was left to chance."""
    return float(sample.sizes[sample.chance > 0].max(initial=0))


def _column_hits(sample: _Remains, block: Any, exponents: Array) -> Array:
    """Return what one undrawn term may add to each column's square, in the block's units.

    The operands are gone. A column that holds less than two terms' worth of the sample may lack a
    whole term, and any other is taken to lack entries like those that it shows.
    """
    free, squares = (sample.chance > 0).astype(float), abs(block) ** 2
    seen, whole = free @ squares, np.ldexp(_largest_hit(sample), -2 * exponents)
    hits: Array = np.where(seen < 2 * whole, whole, free @ squares**2 / seen)
    return np.nan_to_num(hits)


def _standard_errors(sample: _Remains, presenter: _Remains, dtype: Any) -> Any:
    """Return each entry's error by Deville's estimator, but at least that of one undrawn term."""
    blocks = [_even_columns(block.data) for block in sample.blocks]
    (left, left_exponents), (right, right_exponents) = blocks[0], blocks[-1]
    chance, mass = sample.chance, sample.chance.sum()

    def total(left: Any, right: Any) -> Any:
        product = left.T @ (right * chance[:, None])
        return product.toarray() if sparse.issparse(product) else product

    variance = total(abs(left) ** 2, abs(right) ** 2)
    freedom = 1 - np.square(chance / mass).sum() if mass else 0.0
    if sample.centred and freedom >= 1e-9:
        mean = total(left if blocks[1:] else left.conj(), right)
        variance = np.maximum(variance - abs(mean) ** 2 / mass, 0) / freedom
    hits = [np.sqrt(_column_hits(sample, *block)) for block in blocks]
    errors = np.maximum(np.sqrt(variance), np.outer(hits[0], hits[-1]))
    exponents = sample.exponent + left_exponents[:, None] + right_exponents
    if presenter.factors:
        (rows, row_exponents), (columns, column_exponents) = (
            np.frexp(presenter.factors[side]) for side in (0, -1)
        )
        errors = errors * rows[:, None] * columns
        exponents = exponents + row_exponents[:, None] + column_exponents
    errors = np.ldexp(errors, exponents).astype(np.finfo(dtype).dtype)
    return _on_device(errors, presenter.device)[presenter.index]


def _product(old: State) -> State:
    pending = old.pop("_errors")
    if not pending:
        return {**old, "standard_errors": None}
    with np.errstate(all="ignore"):
        sample = pending.args[0]
        error = max(old["error"], float(np.ldexp(_largest_hit(sample), sample.exponent)))
        return {**old, "error": error, "standard_errors": _standard_errors(*pending.args)}


def _merged_summary(summaries: list[list[Any]]) -> State:
    """Merge triangular factors of [1, A − shift, b] about the shift of the heaviest."""
    shift = max(summaries, key=lambda summary: abs(summary[0][:1, :1]).sum())[1]
    dtype = np.result_type(*[triangle for triangle, _, _ in summaries])
    triangles = [np.array(triangle, dtype) for triangle, _, _ in summaries]
    if shift is not None:
        for triangle, (_, own_shift, _) in zip(triangles, summaries, strict=True):
            triangle[0, 1 : 1 + len(shift)] += triangle[0, 0] * (own_shift - shift)
    merged = np.asfortranarray(np.linalg.qr(np.vstack(triangles), "r"))
    return {"triangle": merged, "shift": shift, "rows": sum(rows for _, _, rows in summaries)}


def _streaming_lstsq(old: State) -> State:
    layout, summaries = old["_layout"], [level.fields for _, level in old["_summaries"].levels]
    summary = _merged_summary(summaries) if summaries else None
    if layout:
        n, k, is_vector, dtype, was_single, device = layout.fields
        rounding = np.full(n, np.finfo("f" if was_single else "d").eps, float)
        layout = {"n": n, "k": k, "is_vector": is_vector, "dtype": dtype}
        layout |= {"rounding": rounding, "device": device}
        if summary and summary["shift"] is not None:  # b was not shifted
            summary["shift"] = np.append(summary["shift"], np.zeros(k))
    return {
        "options": {name: old[name] for name in ("ridge", "intercept", "rcond")},
        "layout": layout,
        "summary": summary,
        "waiting": old["_waiting"],
    }


def _priority_sample(fields: list[Any], samples: int) -> State:
    """Fill in what format 1 did not record of a stream's terms, assuming the worst."""
    names = "left", "right", "size", "survival", "priority", "threshold", "earlier_threshold"
    part = dict(zip(names, fields, strict=True))
    left, size, earlier = part["left"], part["size"], part["earlier_threshold"]
    # A merge replaced the first uniform numbers, so equal terms are then taken to share theirs.
    content = size + (abs(left) * np.cos(np.arange(left.shape[1]))).sum(axis=1)
    part["draw"] = size - part["priority"] if earlier == -np.inf else content
    # All that was dropped, about `samples` times the threshold, may lie in any one column.
    dropped = np.log(samples) + max(part["threshold"], earlier)
    columns = left.shape[1] + part["right"].shape[1]
    return {**part, "position": np.full(len(size), -1), "dropped": np.full((3, columns), dropped)}


def _streaming_matmul(old: State) -> State:
    parts, presenter = [old["_kept"], *old.get("_waiting", ())], old["_present"]
    return {
        "samples": old["samples"],
        "key": old["_key"],
        "keys_used": sorted(old["_keys_used"]),
        "seen": old["_seen"],
        "dtype": old["_dtype"],
        "parts": [_priority_sample(part.fields, old["samples"]) for part in parts if part],
        "output": presenter and {"index": presenter.index, "device": presenter.device},
    }


def _without_private(old: State) -> State:
    return {name: value for name, value in old.items() if not name.startswith("_")}


def install() -> None:
    """Teach the public classes to read format 1."""
    for path, names in _HOMES.items():
        for name in names.split():
            vars(_module(path)).setdefault(name, getattr(sketchla, name))
    for path, name in _RESERVED.items():
        vars(_module(path)).setdefault(name, _Remains)
    for name, paths in _PRIVATE_MODULES.items():
        _watch(getattr(sketchla, name), paths.split())
    UPGRADES.update(
        {
            "sketchla.Factorization": _factorization,
            "sketchla.LstsqResult": _without_private,
            "sketchla.Product": _product,
            "sketchla.SRTT": _without_private,
            "sketchla.StreamingLstsq": _streaming_lstsq,
            "sketchla.StreamingMatmul": _streaming_matmul,
            # `tol` was ignored then, so it must not start to act now.
            "sketchla.sklearn.LinearRegression": lambda old: {**old, "tol": None},
        }
    )
