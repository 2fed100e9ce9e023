"""The compile policy. Importing this module loads Numba, so small problems never do."""

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]

# No fast-math flag is set: they hide NaN or undo compensated sums. Vector code is explicit.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Kernel, *, allocates: bool = False) -> Kernel:
    """Compile on first call, without the GIL, and cache on disk where that is possible."""
    compiled: Kernel
    try:
        compiled = numba.njit(cache=True, _nrt=allocates, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        compiled = numba.njit(_nrt=allocates, **_OPTIONS)(function)
    return compiled


def inline(function: Kernel) -> Kernel:
    """Compile a helper that only kernels call."""
    compiled: Kernel = numba.njit(
        forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS
    )(function)
    return compiled
