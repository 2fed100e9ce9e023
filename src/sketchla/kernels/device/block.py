"""Blocks on a PyTorch device. The rows stay there, and so do results with one entry for each."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch

from sketchla._types import FLOAT64, Array, DType, double, is_single
from sketchla.kernels.block import Block, to_host_if_small
from sketchla.kernels.dense.block import accurate_run, as_block
from sketchla.kernels.device.array import (
    DeviceArray,
    stands_in_for,
    to_device,
    to_host,
    torch_type,
    wrap,
)
from sketchla.kernels.device.linalg import bag_sums, first_rows_of_r, squares

#: Rows that a product of either precision adds one after another.
_SINGLE_RUN, _DOUBLE_RUN = 1024, 8192
#: Entries of a result that keep a whole GPU busy, in a product and in a sketch.
_BUSY_PRODUCT, _BUSY_SKETCH = 1 << 21, 1 << 20


def working_dtype(tensor: Any) -> DType:
    """Return the NumPy type in which a tensor's entries are used."""
    if tensor.is_complex():
        return np.dtype("D" if tensor.dtype == torch.complex128 else "F")
    return np.dtype("f" if tensor.is_floating_point() and tensor.dtype != torch.float64 else "d")


def _multiplies_in_full_precision(device: Any) -> bool:
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    reduced = backend.matmul.fp32_precision not in ("none", "ieee")
    return not (reduced or torch.is_autocast_enabled(device.type))


def _inner(a: Any, b: Any, run: int) -> Any:
    """Return aᵀb, from short runs of rows so that rounding does not build up."""
    runs, whole = len(a) // run, len(a) - len(a) % run
    out = a[whole:].T @ b[whole:]
    if out.numel() >= _BUSY_PRODUCT:
        for start in range(0, whole, run):
            out.addmm_(a[start : start + run].T, b[start : start + run])
    elif runs:
        left, right = (part[:whole].unflatten(0, (runs, run)) for part in (a, b))
        out += (left.mT @ right).sum(dim=0)
    return out


def _product(a: Any, b: Any) -> Any:
    return _inner(a, b, _SINGLE_RUN if a.real.dtype == torch.float32 else _DOUBLE_RUN)


class TensorBlock(Block):
    """A block held in a dense tensor of any numeric type."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.dtype = working_dtype(data)
        self.shape = data.shape[0], data.shape[1]

    @property
    def home(self) -> Array:
        return wrap(self.data.new_empty(0, dtype=torch.float64))

    def _as(self, dtype: DType) -> Any:
        return self.data.to(torch_type(dtype))

    def _upload(self, array: Array, dtype: DType | None = None) -> Any:
        return to_device(array, self.data.device, dtype)

    def _tensor_of(self, other: Block, dtype: DType) -> Any:
        if isinstance(other, TensorBlock):
            return other._as(dtype).to(self.data.device)
        return self._upload(other.dense(dtype))

    def entries_of(self, other: Block, dtype: DType) -> Array:
        return wrap(self._tensor_of(other, dtype))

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
        return to_host(self._as(dtype))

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
        (m, n), wide = self.shape, double(dtype)
        out = self.data.new_empty((m, n + ones), dtype=torch_type(wide))
        if shift is None:
            out[:, :n] = self.data
        else:
            torch.sub(self._as(self.dtype), self._upload(shift, wide), out=out[:, :n])
        out[:, n:] = 1
        if rows is not None:
            out *= self._upload(rows)[:, None]
        if columns is not None:
            out *= self._upload(columns)
        return type(self)(out.to(torch_type(dtype)))

    def mapped(self, dtype: DType, function: Callable[..., Any], *constants: Array) -> Block:
        return type(self)(function(self._as(dtype), *map(self._upload, constants)))

    def row_squares(self) -> Array:
        return wrap(squares(self._as(self.dtype), 1))

    def rough_row_norms(self) -> Array:
        # PyTorch adds in double precision only from a copy, which takes five times as long.
        if is_single(self.dtype) and len(self.data):
            norms = torch.linalg.vector_norm(self._as(self.dtype), dim=1)
            least, largest = torch.stack(norms.aminmax()).tolist()
            if least > 1e-12 and largest < 1e15:
                return wrap(norms.double())
        return self.row_norms()

    def column_squares(self) -> Array:
        return to_host(squares(self._as(self.dtype), 0))

    def peaks(self, axis: int) -> Array:
        if self.shape[axis] == 0:
            return np.zeros(self.shape[1 - axis])
        return to_host(self._as(self.dtype).abs().amax(dim=axis)).astype(FLOAT64)

    def add_sketch(self, out: Array, targets: Array, values: Array) -> None:
        """Sort the entries by target, so that each sum has a fixed order and needs no atomics."""
        (m, n), d, device = self.shape, len(out), self.data.device
        if not m * n:
            return
        # A small result is first made for several parts of the block, to give more threads work.
        parts = max(1, min(_BUSY_SKETCH // out.size, m * len(targets) // (16 * d)))
        part = torch.arange(m, dtype=torch.int32, device=device) // -(-m // parts)
        bags, order = (self._upload(targets) + d * part).ravel().sort(stable=True)
        starts = torch.searchsorted(bags, torch.arange(parts * d, dtype=bags.dtype, device=device))
        sums = bag_sums(self._as(out.dtype), order % m, self._upload(values).take(order), starts)
        out += wrap(sums.view(parts, d, n).sum(dim=0) if parts > 1 else sums)

    def add_gram(self, out: Array, dtype: DType) -> None:
        a, n = self._as(self._product_type(dtype)), self.shape[1]
        # PyTorch has no symmetric product, but panels skip most of the lower triangle.
        width = 128 * max(1, n // 512)
        for start in range(0, n, width):
            end = start + width
            panel = _product(a[:, :end].conj(), a[:, start:end])
            out[:end, start:end] += wrap(panel.triu_(-start))

    def add_cross(self, out: Array, other: Block) -> None:
        dtype = self._product_type(out.dtype)
        out += wrap(_product(self._as(dtype), self._tensor_of(other, dtype)))

    def _shifted(self, dtype: DType, shift: Array | None) -> Any:
        return self._as(dtype) if shift is None else self.scaled(dtype, shift=shift).data

    def times(self, matrix: Array, *, upper: bool = False, shift: Array | None = None) -> Block:
        dtype = self._product_type(matrix.dtype)
        return type(self)(self._shifted(dtype, shift) @ self._upload(matrix, dtype))

    def solved(self, upper: Array, out: Array | None = None) -> Block:
        if out is not None:
            return super().solved(upper, out)
        triangle, a = self._upload(upper), self._as(upper.dtype)
        return type(self)(torch.linalg.solve_triangular(triangle, a, upper=True, left=False))

    @staticmethod
    def _adjoint(a: Any, r: Any) -> Array:
        # Many right-hand sides take longer runs, or their partial sums would outweigh the block.
        return to_host(_inner(a.conj(), r, max(accurate_run(a.shape[1]), 2 * r.shape[1])))

    def adjoint_times(self, vectors: Array, shift: Array | None = None) -> Array:
        dtype = self._product_type(vectors.dtype)
        product = self._adjoint(self._shifted(dtype, shift), self._upload(vectors, dtype))
        return product.astype(vectors.dtype, copy=False)

    def residual(self, b: Block | None, x: Array) -> tuple[Array, Array]:
        a = self._as(x.dtype)
        r = a @ self._upload(-x)
        if b:
            r += self._tensor_of(b, x.dtype)
        return self._adjoint(a, r), to_host(squares(r, 0))

    def cached_runs(self) -> Iterator[tuple[slice, Self]]:
        # A pass has sized the block for copies, and each run would cost launches.
        return self.runs(self.shape[0])

    def qr_rows(self) -> int:
        # A GPU adds in trees, so it can bear the long runs that it needs for speed.
        return max(2048, 8 * self.shape[1]) if self.data.is_cpu else 64 * super().qr_rows()

    def triangle(self, b: Block | None) -> Array:
        dtype = double(self.dtype)
        both = self._as(dtype)
        if b:
            both = torch.cat([both, self._tensor_of(b, dtype)], dim=1)
        return to_host_if_small(wrap(first_rows_of_r(both, self.shape[1])), "F")


@stands_in_for(as_block)
def _as_block(array: DeviceArray) -> Block:
    return TensorBlock(array.tensor)
