"""The compile policy. Importing this module loads Numba, so small problems never do."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

Kernel = Callable[..., Any]

# No fast-math flag is set: they hide NaN or undo compensated sums. Vector code is explicit.
# Kernels allocate nothing, so they are spared the runtime's reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Kernel) -> Kernel:
    """Compile on first call, without the GIL, and cache on disk where that is possible.

    The cache misses edits to other files: delete `__pycache__` after changing `simd.py` or `pack`.
    """
    compiled: Kernel
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        compiled = numba.njit(**_OPTIONS)(function)
    return compiled


def inline(function: Kernel) -> Kernel:
    """Compile a helper that only kernels call."""
    compiled: Kernel = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return compiled


def has_feature(name: str) -> bool:
    """Tell whether the processor that Numba compiles for has this feature."""
    features = numba.config.CPU_FEATURES
    return f"+{name}" in (get_host_cpu_features() if features is None else features).split(",")
