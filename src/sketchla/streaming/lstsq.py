"""Least squares in one pass, from the triangular factor of [1, A, b]."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sketchla._checks import overflow, require_memory
from sketchla._types import EPS, EPS32, Array, DType, MatrixLike, double, is_single, real
from sketchla.kernels import blas
from sketchla.kernels.block import Block
from sketchla.kernels.dense import DenseBlock
from sketchla.least_squares.factorization import Factorization, read_targets
from sketchla.least_squares.result import LstsqResult
from sketchla.least_squares.solvers import Solver, TallSolver
from sketchla.least_squares.standard_errors import counted_rows
from sketchla.rows import Job, View, deliver, in_memory
from sketchla.rows.passes import Tree
from sketchla.rows.summaries import finite_column_peaks, triangular_factor
from sketchla.subspace.design import Design, weighted_means
from sketchla.subspace.model import (
    DOUBLE_CUTOFF,
    SINGLE_CUTOFF,
    Model,
    all_weights_zero,
    read_model,
    root_weights,
)
from sketchla.subspace.routes import factor_bytes


@dataclass(frozen=True, slots=True)
class _Layout:
    """What the blocks so far have been like."""

    n: int
    k: int
    is_vector: bool
    dtype: DType
    #: Whether any block of A was in single precision, which sets the rank cutoff.
    coarse: bool
    device: Any

    def joined(self, other: "_Layout", what: str) -> "_Layout":
        """Return the layout of both, refusing other widths."""
        if (other.n, other.k) != (self.n, self.k):
            raise ValueError(
                f"{what} has {other.n} columns in A and {other.k} in b, "
                f"but so far there were {self.n} and {self.k}"
            )
        dtype = np.promote_types(self.dtype, other.dtype)
        return replace(self, dtype=dtype, coarse=self.coarse or other.coarse)


def _side_by_side(
    dtype: DType, shift: Array | None, a: Block, b: Block, weights: Block | None = None
) -> Block:
    first, n = int(shift is not None), a.shape[1]
    out = np.ones((a.shape[0], first + n + b.shape[1]), dtype, order="F")
    a.copy_into(out[:, first : first + n])
    b.copy_into(out[:, first + n :])
    if shift is not None:
        out[:, first : first + n] -= shift
    if weights:
        out *= root_weights(weights)[:, None]
    return DenseBlock(out)


def _merge(top: Array, bottom: Array) -> Array:
    dtype = np.promote_types(top.dtype, bottom.dtype)
    return blas.merge_triangles(np.array(top, dtype, order="F"), np.array(bottom, dtype, order="F"))


def _triangle(rows: list[Array]) -> Array:
    return DenseBlock(np.concatenate(rows)).triangle(None)


class StreamingLstsq:
    """Solve least squares in one pass over the rows, as accurately as Householder QR.

    The state is a few triangular factors of [1, A, b], so memory is O(n² log m).

    Parameters
    ----------
    ridge, intercept, rcond
        As in `lstsq`. Weights come with each block.

    Examples
    --------
    >>> import sketchla as sla
    >>> stream = sla.StreamingLstsq(intercept=True)
    >>> fit = stream.update([0, 1], [1, 3]).update([2], [5]).result()
    >>> fit.x.round(6), round(fit.intercept, 6)
    (array([2.]), 1.0)
    """

    def __init__(
        self, *, ridge: float = 0.0, intercept: bool = False, rcond: float | None = None
    ) -> None:
        model = read_model(np.empty((0, 0)), None, ridge, intercept, rcond)
        self.ridge, self.intercept, self.rcond = model.ridge, model.intercept, model.rcond
        #: How many rows with a positive weight have been added.
        self.rows = 0
        self._layout: _Layout | None = None
        self._shift: Array | None = None
        self._triangles: Tree[Array] = Tree(_merge)
        # Short blocks wait here, since each merge of triangles costs n³.
        self._waiting: list[Array] = []
        self._waiting_rows = 0

    def update(
        self, A: MatrixLike, b: MatrixLike, weights: MatrixLike = None, *, progress: bool = False
    ) -> Self:
        """Add some rows. A rejected block changes nothing.

        Parameters
        ----------
        A : matrix of shape (rows, n)
        b : vector or matrix with the same rows
        weights : vector, optional
        progress : bool
            Show a progress bar.

        Returns
        -------
        StreamingLstsq
            This accumulator.

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.StreamingLstsq().update([1, 1], [0, 4], weights=[3, 1]).result().x.round(6)
        array([1.])
        """
        model = read_model(A, weights)
        a, targets = model.a, read_targets(b, model.a.shape[0])
        dtype = np.promote_types(a.dtype, targets.dtype)
        layout = _Layout(
            a.shape[1], targets.shape[1], targets.is_vector, dtype, is_single(a.dtype), a.device
        )
        layout = self._layout.joined(layout, "this block") if self._layout else layout
        width = self.intercept + layout.n + layout.k
        require_memory(factor_bytes(width, 16), f"a factor of {width:,} columns", "use lstsq")
        with Job(progress, "update"):
            counted, shift = counted_rows(model), self._shift
            if self.intercept and shift is None and counted:
                shift = weighted_means(model)[0]
            offsets = np.zeros(layout.n) if self.intercept and shift is None else shift
            build = partial(_side_by_side, double(layout.dtype), offsets)
            rows = View(build, [a, *model.beside(targets)], width, double(layout.dtype))
            rows.is_sparse = rows.on_device = False
            short = a.shape[0] < width + 256
            part = rows.read(0, a.shape[0]).data if short else triangular_factor(rows)[0]
            if not np.isfinite(part).all():
                finite_column_peaks(a), finite_column_peaks(targets)
                raise overflow("this block")
        self._layout, self._shift, self.rows = layout, shift, self.rows + counted
        if not short:
            self._triangles.add(part)
            return self
        self._waiting.append(part)
        self._waiting_rows += len(part)
        if self._waiting_rows >= width + 256:
            self._triangles.add(_triangle(self._waiting))
            self._waiting, self._waiting_rows = [], 0
        return self

    def _factor(self) -> Array:
        """Return the triangle of everything so far, leaving the state as it is."""
        triangles = copy.copy(self._triangles)
        triangles.levels = list(triangles.levels)
        if self._waiting:
            triangles.add(_triangle(self._waiting))
        return triangles.result()

    def merge(self, other: "StreamingLstsq") -> Self:
        """Add the rows that another accumulator has seen; it stays as it is.

        Parameters
        ----------
        other : StreamingLstsq
            With the same options.

        Returns
        -------
        StreamingLstsq
            This accumulator.

        Examples
        --------
        >>> import sketchla as sla
        >>> a, b = (sla.StreamingLstsq().update([1], [y]) for y in (1, 3))
        >>> a.merge(b).result().x.round(6)
        array([2.])
        """
        if not isinstance(other, StreamingLstsq):
            raise TypeError(f"other must be a StreamingLstsq, not {type(other).__name__}")
        if (other.ridge, other.intercept, other.rcond) != (self.ridge, self.intercept, self.rcond):
            raise ValueError("other has a different ridge, intercept or rcond; make them the same")
        if other._layout is None:
            return self
        layout = self._layout.joined(other._layout, "other") if self._layout else other._layout
        triangle = np.array(other._factor(), double(layout.dtype), order="F")
        if self._shift is None:
            self._shift = other._shift
        elif other._shift is not None:
            triangle[0, 1 : 1 + layout.n] += triangle[0, 0] * (other._shift - self._shift)
        self._triangles.add(triangle)
        self._layout, self.rows = layout, self.rows + other.rows
        return self

    def result(self) -> LstsqResult:
        """Return the fit so far. More blocks may follow.

        Its backward error is measured against the factor, since the rows are gone. For the same
        reason its only standard errors are the classical ones.

        Returns
        -------
        LstsqResult

        Examples
        --------
        >>> import sketchla as sla
        >>> sla.StreamingLstsq().update([1, 1], [1, 3]).result().standard_errors().round(6)
        array([1.])
        """
        layout = self._layout
        if layout is None:
            raise ValueError("no block has been added yet; call update first")
        if self.intercept and not self.rows:
            raise all_weights_zero()
        triangle, first = self._factor().astype(double(layout.dtype)), int(self.intercept)
        a, b = triangle[:, first : first + layout.n], triangle[:, first + layout.n :]
        model = Model(in_memory(a, "A"), None, self.ridge, self.intercept, self.rcond)
        rows = in_memory(np.hstack([a, triangle[:, :first]]), "A")
        design = Design(rows, model, has_ones=self.intercept, shift=self._shift)
        design.default_cutoff = SINGLE_CUTOFF if layout.coarse else DOUBLE_CUTOFF
        design.cutoff = design.default_cutoff if self.rcond is None else self.rcond
        solver = TallSolver(model, design, "direct", 1, 0) if rows.shape[1] else Solver(model)
        fit = Factorization(model, solver).solve(b[:, 0] if layout.is_vector else b)
        cast = partial(_cast, layout.device)
        freedom = self.rows - (fit.rank or 0)
        ratio = ((len(triangle) - (fit.rank or 0)) / freedom) ** 0.5 if freedom > 0 else np.nan
        return replace(
            fit,
            x=cast(layout.dtype, fit.x),
            intercept=cast(layout.dtype, fit.intercept),
            residual_norm=cast(real(layout.dtype), fit.residual_norm),
            backward_error=fit.backward_error + (EPS32 if is_single(layout.dtype) else EPS) / 2,
            passes=1,
            _errors=partial(_classical_only, fit, ratio, partial(cast, real(layout.dtype))),
        )


def _cast(device: Any, dtype: DType, values: Any) -> Any:
    return deliver(values.astype(dtype), device) if isinstance(values, np.ndarray) else values


def _classical_only(
    fit: LstsqResult, ratio: float, cast: Callable[[Any], Any], kind: str, progress: bool
) -> tuple[Any, Any]:
    """Return the factor's own errors, with the stream's degrees of freedom in place of its own."""
    if kind != "classical":
        raise ValueError(f"{kind} errors need a second pass over the rows; use lstsq")
    x, intercept = fit.standard_errors(intercept=True)
    return cast(x * ratio), cast(intercept * ratio)
