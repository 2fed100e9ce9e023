"""The compile policy. Importing this module loads Numba, so small problems never do."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

from sketchla.kernels.fallback import CannotCompile

Kernel = Callable[..., Any]

# No fast-math flag is set: they hide NaN or undo compensated sums. Vector code is explicit.
# Kernels allocate nothing, so they are spared the runtime's reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def is_switched_off() -> bool:
    """Tell whether the user has set `NUMBA_DISABLE_JIT`."""
    return bool(numba.config.DISABLE_JIT)


def _refuse(*_: object) -> None:
    raise CannotCompile


def kernel(function: Kernel) -> Kernel:
    """Compile on first call, without the GIL, and cache on disk where that is possible.

    A call that cannot be compiled raises `CannotCompile`, which `fallback` turns into NumPy code.
    """
    if is_switched_off():
        return _refuse
    try:
        dispatcher = numba.njit(**_OPTIONS)(function)
        compile_for = dispatcher.compile
    except Exception as error:
        raise CannotCompile from error

    def compile_or_refuse(signature: Any) -> Any:
        try:
            return compile_for(signature)
        except Exception as error:
            raise CannotCompile from error

    dispatcher.compile = compile_or_refuse
    with contextlib.suppress(Exception):  # no folder is writable, or Numba's cache has changed
        from sketchla.kernels.cache import KernelCache

        dispatcher._cache = KernelCache(function)
    compiled: Kernel = dispatcher
    return compiled


def _helper(function: Kernel, *, forceinline: bool) -> Kernel:
    try:
        compile_lazily = numba.njit(forceinline=forceinline, no_cpython_wrapper=True, **_OPTIONS)
        compiled: Kernel = compile_lazily(function)
    except Exception as error:
        raise CannotCompile from error
    return compiled


def inline(function: Kernel) -> Kernel:
    """Compile a helper that only kernels call."""
    return _helper(function, forceinline=True)


def subroutine(function: Kernel) -> Kernel:
    """Compile a hot loop that only kernels call, and that needs all the registers to itself."""
    return _helper(function, forceinline=False)


def has_feature(name: str) -> bool:
    """Tell whether the processor that Numba compiles for has this feature."""
    features = numba.config.CPU_FEATURES
    return f"+{name}" in (get_host_cpu_features() if features is None else features).split(",")
