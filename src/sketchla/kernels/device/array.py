"""A tensor that answers to NumPy's operators and functions, so that no algorithm is written twice.

Results stay on the device, and NumPy operands are sent there. A function that is not listed below
sees an ordinary array-like and works on a copy on the host, as `np.asarray` does.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from sketchla._types import Array, DType

T = TypeVar("T")

_TYPES = {
    np.dtype(name): getattr(torch, name)
    for name in ("bool", "int32", "int64", "float32", "float64", "complex64", "complex128")
}
_NUMPY_TYPES = {kind: dtype for dtype, kind in _TYPES.items()}
# PyTorch has no unsigned arithmetic. Signed words wrap alike, and differ only in the right shift.
_TYPES |= {np.dtype("uint64"): torch.int64, np.dtype("uint32"): torch.int32}


def torch_type(dtype: Any) -> Any:
    """Return the PyTorch type that holds a NumPy type."""
    return _TYPES[np.dtype(dtype)]


def to_device(value: Any, device: Any, dtype: Any = None) -> Any:
    """Return an array or a number as a tensor. Only a `DeviceArray` may share its memory."""
    if isinstance(value, DeviceArray):
        return value.tensor.to(device, value.tensor.dtype if dtype is None else torch_type(dtype))
    array = np.array(value, dtype, order="C")
    if array.dtype.kind == "u":
        array = array.view(f"i{array.itemsize}")
    if array.ndim:
        # CUDA stages the bytes at once, so the copy need not wait for earlier work.
        return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
    return torch.full((), array.item(), dtype=torch_type(array.dtype), device=device)


def to_host(tensor: Any) -> Array:
    """Return a tensor as a NumPy array."""
    array: Array = tensor.numpy(force=True)
    return array


def wrap(tensor: Any, dtype: Any = None) -> Array:
    """Return a tensor as the array that the algorithms take it for; a single number, as NumPy's."""
    array: Any = DeviceArray(tensor, dtype)
    wrapped: Array = array if tensor.ndim else np.asarray(array)[()]
    return wrapped


def _on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    return np.asarray(value) if isinstance(value, DeviceArray) else value


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """The part of an ndarray that large results need. It has no memory order."""

    def __init__(self, tensor: Any, dtype: Any = None) -> None:
        self.tensor = tensor
        self.dtype: DType = _NUMPY_TYPES[tensor.dtype] if dtype is None else np.dtype(dtype)
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.ndim, self.size, self.itemsize = tensor.ndim, tensor.numel(), self.dtype.itemsize

    def operand(self, value: Any, dtype: Any = None) -> Any:
        """Return an array or a number as a tensor on this device."""
        return to_device(value, self.tensor.device, dtype)

    def _word(self, value: Any, dtype: DType) -> Any:
        """Return an operand; a single whole number stays Python's, which spares a launch."""
        if dtype.kind in "iu" and isinstance(value, int | np.integer):
            return (int(value) + 2**63) % 2**64 - 2**63
        return self.operand(value, dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_host(self.tensor).view(self.dtype), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        function = _UFUNCS.get(ufunc.__name__) if method == "__call__" else None
        if function is None or isinstance(out, np.ndarray):
            result = getattr(ufunc, method)(*_on_host(inputs), **options)
        else:
            # NumPy's own rules choose the types, in which Python's numbers count for little.
            types = [getattr(value, "dtype", type(value)) for value in inputs]
            wanted = (None,) * len(inputs) + (options.pop("dtype", None),)
            *types, dtype = ufunc.resolve_dtypes((*types, None), signature=wanted)
            convert = self._word if ufunc.__name__ in _ON_WORDS else self.operand
            operands = self.operand(inputs[0], types[0]), *map(convert, inputs[1:], types[1:])
            if out is inputs[0] and out.dtype == dtype and ufunc.__name__ in _ALIKE:
                function(*operands, out=out.tensor)
                return out
            result = wrap(function(*operands, **options), dtype)
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](self, *args, **options)
        return function(*_on_host(args), **options)

    def _index(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        return self.operand(index) if isinstance(index, np.ndarray | DeviceArray) else index

    def __getitem__(self, index: Any) -> Array:
        return wrap(self.tensor[self._index(index)], self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tensor[self._index(index)] = self.operand(value, self.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    @property
    def T(self) -> Array:
        return wrap(self.tensor.t(), self.dtype)

    @property
    def real(self) -> Array:
        return wrap(self.tensor.real)

    @property
    def imag(self) -> Array:
        return wrap(self.tensor.imag)

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        return wrap(self.tensor.to(torch_type(dtype), copy=copy), dtype)

    def copy(self, order: str = "C") -> Array:
        return self.astype(self.dtype)

    def view(self, dtype: Any) -> Array:
        return wrap(self.tensor.view(torch_type(dtype)), dtype)

    def ravel(self, order: str = "C") -> Array:
        return wrap(self.tensor.ravel(), self.dtype)

    def take(self, indices: Array) -> Array:
        return self[indices]

    def sort(self) -> None:
        self.tensor.copy_(self.tensor.sort().values)

    def conj(self) -> Array:
        return wrap(self.tensor.conj_physical())

    def diagonal(self) -> Array:
        """Return it on the host, like everything that has one entry for each column."""
        return to_host(self.tensor.diagonal().clone())

    def sum(self, axis: int | None = None) -> Array:
        return wrap(self.tensor.sum(axis))

    def all(self) -> Array:
        return wrap(self.tensor.all())

    def any(self, axis: int | None = None) -> Array:
        return wrap(self.tensor.any(axis))

    def argmax(self) -> Array:
        return wrap(self.tensor.argmax())

    def max(self, *, initial: float = -math.inf) -> Any:
        return np.maximum(wrap(self.tensor.max()) if self.size else initial, initial)

    def min(self, *, initial: float = math.inf) -> Any:
        return np.minimum(wrap(self.tensor.min()) if self.size else initial, initial)


def stands_in_for(function: Any) -> Callable[[T], T]:
    """Register the version of a `singledispatch` function whose first argument is on a device."""
    register: Callable[[T], T] = function.register(DeviceArray)
    return register


def _right_shift(words: Any, places: Any) -> Any:
    """Shift in zeros: only unsigned words are ever shifted."""
    return (words >> places).bitwise_and_(~(-1 << (64 - places)))


def _ldexp(values: Any, exponents: Any) -> Any:
    """Multiply by three exact powers of two, since a single one may be out of range."""
    exponents = exponents.long().clamp(-3000, 3000)
    third = exponents.div(3, rounding_mode="trunc")
    for part in (third, third, exponents - 2 * third):
        values = values * ((part + 1023) << 52).view(torch.float64)
    return values


_ON_WORDS = {"add", "multiply", "bitwise_and", "bitwise_or", "right_shift", "equal"}
_ALIKE = [
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt", "hypot"),
    *("minimum", "maximum", "isfinite", "less", "less_equal", "greater", "greater_equal"),
    *("not_equal", "bitwise_and", "bitwise_or", "bitwise_xor", "matmul"),
]
_UFUNCS: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _ALIKE} | {
    "equal": torch.eq,
    "invert": torch.bitwise_not,
    "ldexp": _ldexp,
    "ndtri": torch.special.ndtri,
    "power": torch.pow,
    "right_shift": _right_shift,
}


def _asarray(home: DeviceArray, a: Any, order: str | None = None) -> Array:
    return wrap(home.operand(a), a.dtype)


def _maker(function: Callable[..., Any]) -> Callable[..., Array]:
    def make(home: DeviceArray, shape: Any, dtype: Any = None, *_: Any, **__: Any) -> Array:
        dtype = np.dtype(dtype)
        return wrap(function(shape, dtype=torch_type(dtype), device=home.tensor.device), dtype)

    return make


def _joiner(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda home, parts: wrap(function([home.operand(part) for part in parts]))


def _fill_diagonal(home: DeviceArray, a: DeviceArray, values: Any) -> None:
    a.tensor.diagonal().copy_(home.operand(values, a.dtype))


def _where(home: DeviceArray, condition: Array, a: Any, b: Any) -> Array:
    dtype = np.result_type(*[getattr(value, "dtype", value) for value in (a, b)])
    return wrap(
        home.operand(a, dtype).where(home.operand(condition), home.operand(b, dtype)), dtype
    )


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.asarray: _asarray,
    np.zeros: _maker(torch.zeros),
    np.ones: _maker(torch.ones),
    np.empty: _maker(torch.empty),
    np.arange: lambda home, *ends: wrap(torch.arange(*ends, device=home.tensor.device)),
    np.stack: _joiner(torch.stack),
    np.concatenate: _joiner(torch.cat),
    np.fill_diagonal: _fill_diagonal,
    np.where: _where,
    np.clip: lambda _, a, low, high: wrap(a.tensor.clamp(low, high)),
    np.cumsum: lambda _, a, out: wrap(torch.cumsum(a.tensor, 0, out=out.tensor)),
    np.count_nonzero: lambda _, a: int(a.tensor.count_nonzero()),
    # Positions are for the host.
    np.flatnonzero: lambda _, a: to_host(a.tensor.ravel().nonzero()[:, 0]),
    np.searchsorted: lambda home, a, values, side: to_host(
        torch.searchsorted(a.tensor, home.operand(values), side=side)
    ),
}
