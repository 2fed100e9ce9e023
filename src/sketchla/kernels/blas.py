"""SciPy's BLAS and LAPACK, called without the GIL and on strided blocks without a copy.

SciPy's Python wrappers hold the GIL and copy any block that is not contiguous, so passes call the
function pointers that SciPy exports for Cython. `device.linalg` adds the versions for a device.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy.linalg import cython_blas, cython_lapack, lapack

from sketchla._types import Array, DType, real

_PREFIX = {"f": "s", "d": "d", "F": "c", "D": "z"}
_BELOW = np.tri(128, k=-1, dtype=bool)
_ON_OR_ABOVE = ~_BELOW
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _routine(name: str) -> tuple[Callable[..., None], Any]:
    """Return a routine and the C integer type that it takes."""
    capsule = cython_blas.__pyx_capi__.get(name) or cython_lapack.__pyx_capi__[name]
    signature = _capsule_name(capsule)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * signature.count(b"*"))
    integer = ctypes.c_int64 if b"int64" in signature else ctypes.c_int
    return prototype(_capsule_pointer(capsule, signature)), integer


def _call(name: str, dtype: DType, *arguments: bytes | int | Array) -> None:
    routine, integer = _routine(_PREFIX[dtype.char] + name)
    routine(
        *[
            value.ctypes.data
            if isinstance(value, np.ndarray)
            else value
            if isinstance(value, bytes)
            else ctypes.byref(integer(value))
            for value in arguments
        ]
    )


@functools.cache
def _one(dtype: DType) -> Array:
    return np.ones(1, dtype)


def has_contiguous_rows(a: Array) -> bool:
    """Tell whether BLAS and the kernels can read the matrix row by row."""
    step, size = a.strides[0], a.itemsize
    return a.strides[1] == size and step % size == 0 and a.shape[1] <= step // size < 2**31


def _operand(a: Array, dtype: DType) -> tuple[Array, bool, int]:
    """Return the matrix, whether Fortran sees its transpose, and its leading dimension."""
    if a.dtype == dtype and has_contiguous_rows(a.T):
        return a, False, a.strides[1] // a.itemsize
    if a.dtype == dtype and has_contiguous_rows(a):
        return a, True, a.strides[0] // a.itemsize
    if a.strides[0] < a.strides[1]:
        return np.array(a, dtype, order="F"), False, a.shape[0]
    return np.array(a, dtype, order="C"), True, a.shape[1]


def zeros(shape: tuple[int, ...], dtype: DType, order: Literal["C", "F"] = "C") -> Array:
    """Return zeros for BLAS to add to; it is slow to fault in the untouched pages of `np.zeros`."""
    out = np.empty(shape, dtype, order)
    out.fill(0)
    return out


def add_product(out: Array, a: Array, b: Array, *, negated: bool = False) -> None:
    """out += a·b in out's type, or out −= a·b, for a contiguous out."""
    sign = -_one(out.dtype) if negated else _one(out.dtype)
    if not out.flags.f_contiguous:
        out, a, b = out.T, b.T, a.T
    if not (out.size and a.size):
        return
    if out.shape[0] == 1 and out.shape[1] > 1:
        out, a, b = out.T, b.T, a.T
    if out.shape[1] == 1:
        a, flipped, lda = _operand(a, out.dtype)
        (m, n), one = a.shape[:: -1 if flipped else 1], _one(out.dtype)
        vector = np.ascontiguousarray(b, out.dtype)
        _call(
            "gemv", out.dtype, b"T" if flipped else b"N", m, n, sign, a, lda, vector, 1, one, out, 1
        )
    else:
        a, a_flipped, lda = _operand(a, out.dtype)
        b, b_flipped, ldb = _operand(b, out.dtype)
        modes = b"T" if a_flipped else b"N", b"T" if b_flipped else b"N"
        (m, n), one = out.shape, _one(out.dtype)
        _call("gemm", out.dtype, *modes, m, n, a.shape[1], sign, a, lda, b, ldb, one, out, m)


@functools.singledispatch
def product(a: Array, b: Array) -> Array:
    """Return a·b. Large ones use SciPy's BLAS, so NumPy's threads are not left spinning."""
    if a.size * b.shape[1] < 1 << 16:
        small: Array = a @ b
        return small
    out = zeros((a.shape[0], b.shape[1]), np.result_type(a, b))
    add_product(out, a, b)
    return out


def add_gram(out: Array, a: Array) -> None:
    """Add aᴴa to the upper triangle of `out`, which is in Fortran order."""
    if a.size:
        is_complex = out.dtype.kind == "c"
        a, flipped, lda = _operand(a, out.dtype)
        if flipped and is_complex:
            a, flipped, lda = _operand(a.conj(), out.dtype)
        (m, n), one = a.shape, _one(real(out.dtype))
        mode = b"N" if flipped else b"C"
        _call(
            "herk" if is_complex else "syrk", out.dtype, b"U", mode, n, m, one, a, lda, one, out, n
        )


@functools.singledispatch
def mirror(upper: Array) -> Array:
    """Fill in the lower triangle of a Hermitian matrix, in place and a cached panel at a time."""
    for start in range(0, len(upper), len(_BELOW)):
        own = slice(start, start + len(_BELOW))
        corner = upper[own, own]
        np.copyto(corner, corner.conj().T, where=_BELOW[: len(corner), : len(corner)])
        upper[own, :start] = upper[:start, own].conj().T
    return upper


def _with_upper(routine: str, a: Array, upper: Array) -> Array:
    out = np.array(a, upper.dtype, order="F" if a.strides[0] < a.strides[1] else "C")
    if out.size:
        upper, (m, n), one = np.asfortranarray(upper), out.shape, _one(out.dtype)
        if out.flags.f_contiguous:
            _call(routine, out.dtype, b"R", b"U", b"N", b"N", m, n, one, upper, n, out, m)
        else:
            _call(routine, out.dtype, b"L", b"U", b"T", b"N", n, m, one, upper, n, out, n)
    return out


@functools.singledispatch
def times_upper(a: Array, upper: Array) -> Array:
    """Return a·upper at half the cost of a full product."""
    return _with_upper("trmm", a, upper)


def over_upper(a: Array, upper: Array) -> Array:
    """Return a·upper⁻¹ by substitution."""
    return _with_upper("trsm", a, upper)


@functools.singledispatch
def inverse_upper(upper: Array) -> Array:
    """Return P with upper·P − I small. LAPACK's inverse only promises that of P·upper − I."""
    n, upper, one = len(upper), np.asfortranarray(upper), _one(upper.dtype)
    out, width = np.eye(n, dtype=upper.dtype, order="F"), max(128, n // 8)
    for start in range(0, n, width):
        # Solving by panels skips the zeros below the diagonal, which is two thirds of the work.
        end, panel = min(start + width, n), out[:, start:]
        _call("trsm", out.dtype, b"L", b"U", b"N", b"N", end, end - start, one, upper, n, panel, n)
    return out


@functools.cache
def lapack_routine(name: str, dtype: DType) -> Callable[..., Any]:
    """Return SciPy's ordinary wrapper, which is quicker to call on a small factor."""
    routine: Callable[..., Any] = getattr(lapack, _PREFIX[dtype.char] + name)
    return routine


@functools.singledispatch
def cholesky(upper: Array) -> tuple[Array, int]:
    """Return R from the upper triangle given, and the pivot that failed (from 1) or 0."""
    R, failed = lapack_routine("potrf", upper.dtype)(upper) if upper.size else (upper, 0)
    return R, failed


@functools.singledispatch
def solve_upper(upper: Array, b: Array, *, adjoint: bool = False) -> Array:
    """Solve with an upper triangular matrix or with its adjoint; a singular one gives NaN."""
    if not b.size:
        return b
    routine = lapack_routine("trtrs", np.promote_types(upper.dtype, b.dtype))
    solution, singular = routine(upper, b, 0, 2 * adjoint)
    return np.full_like(solution, np.nan) if singular else np.asarray(solution)


def divide_by_lower(block: Array, lower: Array) -> None:
    """Overwrite a block, whose rows are contiguous, with lower⁻¹·block."""
    assert block.strides[1] == block.itemsize or block.shape[1] == 1
    lower, (m, n), one = np.ascontiguousarray(lower, block.dtype), block.shape, _one(block.dtype)
    stride = max(n, block.strides[0] // block.itemsize)
    _call("trsm", block.dtype, b"R", b"U", b"N", b"N", n, m, one, lower, m, block, stride)


def triangle(a: Array, rows: int) -> Array:
    """Return the first `rows` rows of the R of a's QR. Overwrites a, which is in Fortran order."""
    m, n = a.shape
    steps = min(m, n)
    out = np.zeros((rows, n), a.dtype, order="F")
    if steps == 0:
        return out
    if m * n * n < 1 << 18:
        a = lapack_routine("geqrf", a.dtype)(a, overwrite_a=True)[0]
    else:
        width = min(steps, 8 if n < 32 else 16 if n < 128 else 32 if n < 700 else 128)
        reflectors, work = np.empty((2, width * n), a.dtype)
        _call("geqrt", a.dtype, m, n, width, a, m, reflectors, width, work, 0)
    if n <= 32:
        np.copyto(out[:steps], a[: min(steps, rows)], where=_ON_OR_ABOVE[: min(steps, rows), :n])
    else:
        _call("lacpy", a.dtype, b"U", min(m, rows), n, a, m, out, rows)
    return out


@functools.singledispatch
def merge_triangles(top: Array, bottom: Array) -> Array:
    """Return the first rows of the R of two such results stacked. Overwrites both."""
    n, width = top.shape[0], max(1, min(top.shape[0], 32))
    extra = top.shape[1] - n
    reflectors, work = np.empty((2, width * top.shape[1]), top.dtype)
    if n:
        _call("tpqrt", top.dtype, n, n, n, width, top, n, bottom, n, reflectors, width, work, 0)
    if n and extra:
        mode = b"C" if top.dtype.kind == "c" else b"T"
        shapes = n, extra, n, n, width
        operands = bottom, n, reflectors, width, top[:, n:], n, bottom[:, n:], n
        _call("tpmqrt", top.dtype, b"L", mode, *shapes, *operands, work, 0)
    return top
