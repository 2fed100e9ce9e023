"""The operations on a whole factor or product, for one that stays on a device.

Short operands and results are on the host. Products are in double precision, which no setting of
PyTorch lowers.
"""

from typing import Any

import numpy as np
import torch

from sketchla._types import Array, double
from sketchla.kernels import blas, block
from sketchla.kernels.dense import block as dense
from sketchla.kernels.device.array import DeviceArray, stands_in_for, to_host, torch_type, wrap


def squares(tensor: Any, axis: int) -> Any:
    """Return the squared norms along an axis, in float64."""
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return torch.linalg.vector_norm(tensor, dim=axis, dtype=wide).square_()


def first_rows_of_r(tensor: Any, rows: int) -> Any:
    """Return the first rows of the R of a QR, padded with zeros if there are too few."""
    top = torch.geqrf(tensor)[0][:rows].triu()
    return torch.nn.functional.pad(top, (0, 0, 0, rows - len(top)))


def _hermitian(upper: Any) -> Any:
    above = upper.triu(1)
    whole = above + above.mH
    whole.diagonal().copy_(upper.diagonal().real)
    return whole


@stands_in_for(block.squared_norms)
def _squared_norms(a: DeviceArray) -> Array:
    return to_host(squares(a.tensor, 0))


@stands_in_for(blas.product)
def _product(a: DeviceArray, b: Array) -> Array:
    dtype = np.promote_types(a.dtype, b.dtype)
    return to_host(a.operand(a, double(dtype)) @ a.operand(b, double(dtype))).astype(dtype)


@stands_in_for(blas.mirror)
def _mirror(upper: DeviceArray) -> Array:
    return wrap(_hermitian(upper.tensor))


@stands_in_for(blas.times_upper)
def _times_upper(a: DeviceArray, upper: Array) -> Array:
    return wrap(a.tensor @ a.operand(upper))


@stands_in_for(blas.inverse_upper)
def _inverse_upper(upper: DeviceArray) -> Array:
    identity = torch.eye(len(upper), dtype=torch_type(upper.dtype), device=upper.tensor.device)
    return wrap(torch.linalg.solve_triangular(upper.tensor, identity, upper=True))


@stands_in_for(blas.merge_triangles)
def _merge_triangles(top: DeviceArray, bottom: Array) -> Array:
    return wrap(first_rows_of_r(torch.cat([top.tensor, top.operand(bottom)]), len(top)))


@stands_in_for(blas.cholesky)
def _cholesky(upper: DeviceArray) -> tuple[Array, int]:
    lower, failed = torch.linalg.cholesky_ex(_hermitian(upper.tensor))
    return wrap(lower.mH.resolve_conj()), int(failed)


@stands_in_for(blas.solve_upper)
def _solve_upper(upper: DeviceArray, b: Array, *, adjoint: bool = False) -> Array:
    dtype = np.promote_types(upper.dtype, b.dtype)
    triangle, right = upper.operand(upper, dtype), upper.operand(b, dtype)
    return to_host(
        torch.linalg.solve_triangular(
            triangle.mH if adjoint else triangle, right, upper=not adjoint
        )
    )


def bag_sums(tensor: Any, rows: Any, weights: Any, starts: Any = None) -> Any:
    """Add up weighted rows in bags: the rows of `rows`, or its runs from each of `starts`."""
    if not tensor.numel():
        return tensor.new_zeros((len(rows if starts is None else starts), tensor.shape[1]))
    if tensor.is_complex():
        pairs = torch.view_as_real(tensor.resolve_conj()).flatten(1)
        return torch.view_as_complex(bag_sums(pairs, rows, weights, starts).unflatten(1, (-1, 2)))
    return torch.nn.functional.embedding_bag(
        rows, tensor.contiguous(), starts, mode="sum", per_sample_weights=weights
    )


@stands_in_for(dense.spread_rows)
def _spread_rows(y: DeviceArray, targets: Array, values: Array) -> Array:
    return wrap(bag_sums(y.tensor, y.operand(targets).T, y.operand(values).T))
