"""Blocks on a PyTorch device. The rows stay there; only small results come to the host."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch

from sketchla._types import FLOAT64, Array, DType, double, is_single
from sketchla.kernels.block import Block

_TORCH_TYPES = {"f": torch.float32, "d": torch.float64, "F": torch.complex64, "D": torch.complex128}
_RUN = 128


def working_dtype(tensor: Any) -> DType:
    """Return the NumPy type in which a tensor's entries are used."""
    if tensor.is_complex():
        return np.dtype("D" if tensor.dtype == torch.complex128 else "F")
    return np.dtype("f" if tensor.is_floating_point() and tensor.dtype != torch.float64 else "d")


def to_device(array: Array, device: Any) -> Any:
    """Copy a NumPy array to a device."""
    return torch.from_numpy(np.array(array, order="C")).to(device)


def _to_host(tensor: Any) -> Array:
    array: Array = tensor.numpy(force=True)
    return array


def _multiplies_in_full_precision(device: Any) -> bool:
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    reduced = backend.matmul.fp32_precision not in ("none", "ieee")
    return not (reduced or torch.is_autocast_enabled(device.type))


class TensorBlock(Block):
    """A block held in a dense tensor of any numeric type."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.dtype = working_dtype(data)
        self.shape = data.shape[0], data.shape[1]

    def _as(self, dtype: DType) -> Any:
        return self.data.to(_TORCH_TYPES[dtype.char])

    def _upload(self, array: Array) -> Any:
        return to_device(array, self.data.device)

    def _beside(self, other: Block, dtype: DType) -> Any:
        if isinstance(other, TensorBlock):
            return other._as(dtype).to(self.data.device)
        return self._upload(other.dense(dtype))

    def _product_type(self, dtype: DType) -> DType:
        """No matmul setting lowers double precision, so it is the way round them."""
        trusted = not is_single(dtype) or _multiplies_in_full_precision(self.data.device)
        return dtype if trusted else double(dtype)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.data[rows if isinstance(rows, slice) else self._upload(rows)])

    def columns(self, columns: Array) -> Self:
        return type(self)(self.data[:, self._upload(columns)])

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        return cls(torch.cat([block.data for block in blocks]))

    def dense(self, dtype: DType) -> Array:
        return _to_host(self._as(dtype))

    def conj(self) -> Self:
        return type(self)(self.data.conj())

    def squared(self) -> Self:
        return type(self)(self._as(double(self.dtype)).abs().square())

    def scaled(
        self,
        dtype: DType,
        *,
        rows: Array | None = None,
        shift: Array | None = None,
        columns: Array | None = None,
        ones: bool = False,
    ) -> Self:
        out = self._as(double(dtype))
        if shift is not None:
            out = out - self._upload(shift)
        if ones:
            out = torch.cat([out, out.new_ones((len(out), 1))], dim=1)
        if rows is not None:
            out = out * self._upload(rows)[:, None]
        if columns is not None:
            out = out * self._upload(columns)
        return type(self)(out.to(_TORCH_TYPES[dtype.char]))

    def mapped(self, dtype: DType, function: Callable[..., Any], *constants: Array) -> Block:
        return type(self)(function(self._as(dtype), *map(self._upload, constants)))

    def _squares(self, axis: int) -> Array:
        wide = _TORCH_TYPES[double(self.dtype).char]
        return _to_host(torch.linalg.vector_norm(self._as(self.dtype), dim=axis, dtype=wide) ** 2)

    def row_squares(self) -> Array:
        return self._squares(1)

    def column_squares(self) -> Array:
        return self._squares(0)

    def peaks(self, axis: int) -> Array:
        if self.shape[axis] == 0:
            return np.zeros(self.shape[1 - axis])
        return _to_host(self._as(self.dtype).abs().amax(dim=axis)).astype(FLOAT64)

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        a = self._as(out.dtype)
        sums = a.new_zeros(out.shape)
        for rows, signs in zip(targets.astype(np.int64), values.astype(out.dtype), strict=True):
            sums.index_add_(0, self._upload(rows), a * self._upload(signs)[:, None])
        out += _to_host(sums)

    def add_gram(self, out: Array, dtype: DType) -> None:
        a = self._as(self._product_type(dtype))
        out += _to_host((a.mH @ a).triu())

    def add_cross(self, out: Array, other: Block) -> None:
        dtype = self._product_type(out.dtype)
        out += _to_host(self._as(dtype).T @ self._beside(other, dtype))

    def times(self, matrix: Array, *, upper: bool = False) -> Block:
        dtype = self._product_type(matrix.dtype)
        return type(self)(self._as(dtype) @ self._upload(matrix.astype(dtype)))

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        a, (m, n) = self._as(x.dtype), self.shape
        r = a @ self._upload(-x)
        if b:
            r += self._beside(b, x.dtype)
        runs = m // _RUN
        whole = runs * _RUN
        parts = a[:whole].reshape(runs, _RUN, n).mH @ r[:whole].reshape(runs, _RUN, x.shape[1])
        adjoint = parts.sum(dim=0) + a[whole:].mH @ r[whole:]
        return _to_host(adjoint), _to_host(r.abs().square().sum(dim=0))

    def qr_rows(self) -> int:
        return 16 * super().qr_rows()

    def triangle(self, b: Block | None) -> Array:
        dtype, n = double(self.dtype), self.shape[1]
        both = self._as(dtype)
        if b:
            both = torch.cat([both, self._beside(b, dtype)], dim=1)
        top = _to_host(torch.linalg.qr(both, mode="r").R[:n])
        out = np.zeros((n, both.shape[1]), dtype, order="F")
        out[: len(top)] = top
        return out
