"""From compiled loops back to NumPy, where Numba is switched off, broken or cannot compile.

Importing this module does not load Numba.
"""

import functools
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_given_up = False


class CannotCompile(Exception):
    """A kernel has not run, and has changed nothing. Its cause is None if Numba is switched off."""


@functools.cache
def _import_failure() -> Exception | None:
    try:
        for module in "jit", "simd":
            importlib.import_module(f"sketchla.kernels.{module}")
    except Exception as error:  # a Numba that does not fit NumPy or LLVM fails in many ways
        return error
    return None


def compiles() -> bool:
    """Tell whether kernels can run, as far as is known. This loads Numba."""
    if _given_up or _import_failure():
        return False
    from sketchla.kernels.jit import is_switched_off

    return not is_switched_off()


def first_that_runs(
    compiled: Callable[..., T], plain: Callable[..., T], /, *arguments: Any, **options: Any
) -> T:
    """Call `compiled`; or `plain`, from now on, if a kernel cannot be compiled."""
    global _given_up
    if not _given_up:
        try:
            return compiled(*arguments, **options)
        except Exception as error:
            if not (isinstance(error, CannotCompile) or _import_failure()):
                raise
            cause, _given_up = _import_failure() or error.__cause__, True
        if cause:
            message = f"Numba cannot compile sketchla's loops, so slower NumPy code runs: {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return plain(*arguments, **options)


def falls_back(kind: type[T]) -> type[T]:
    """Let each method that a class of compiled blocks overrides fall back on its parent's."""

    def guarded(compiled: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compiled)
        def method(*arguments: Any, **options: Any) -> Any:
            return first_that_runs(compiled, plain, *arguments, **options)

        return method

    for name, compiled in list(vars(kind).items()):
        plain = getattr(kind.__base__, name, None)
        if inspect.isfunction(compiled) and plain and not name.startswith("__"):
            setattr(kind, name, guarded(compiled, plain))
    return kind
