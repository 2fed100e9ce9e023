"""Randomized CholeskyQR (Balabanov, arXiv:2210.09953; Melnichenko et al., arXiv:2311.08316).

The R of a sketch of A makes B = A·R⁻¹ well-conditioned, so that the Cholesky factor of BᴴB turns
B into an orthonormal Q. B comes from substitution, which makes B·R equal A to rounding at any
condition. Its Gram matrix shows how good the sketch was, so a poor one costs only time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, EPS32, Array, double, is_single
from sketchla.columns.householder import Factors, householder, r_by_blocks
from sketchla.design.design import Design, measure
from sketchla.factors.cholesky import cholesky, scale_gram
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms
from sketchla.rows import Rows, View, accumulate, collect, deliver_rows, in_memory
from sketchla.rows.summaries import gram_matrix, product_view
from sketchla.sketches.base import Sketch

#: Q's error is ε times the square of B's condition, so this keeps it near Householder's.
_FINAL_COND = 4.0
#: The same for a result in single precision, whose arithmetic is in double.
_FINAL_COND_IN_SINGLE = 0.1 * (EPS32 / EPS) ** 0.5
#: Up to this condition a Cholesky factor preconditions as well as that of a QR.
_CHOLESKY_COND = 1e6
#: How far the terms of B·R may exceed the columns of A that they add up to. The residual grows so.
_MOST_GROWTH = 8
#: One solve is enough unless the sketch was poor or A is singular to rounding.
_MOST_SOLVES = 3


def _hints(n: int) -> dict[str, int]:
    # Each block lays the n×n matrix out anew, which must be a small part of its work.
    return {"least_rows": 16 * n, "row_flops": n * n}


def _solved(upper: Array, block: Block) -> Block:
    return block.solved(upper)


def _add_gram(sums: list[Array], _: int, block: Block) -> None:
    block.add_gram(sums[0], sums[0].dtype)


class LazyBasis:
    """B as a view of A, which takes no memory. A pass computes it again, rounded the same way."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.n, self.dtype = rows, rows.shape[1], double(rows.dtype)

    def solve(self, upper: Array) -> None:
        """Replace B by B·upper⁻¹."""
        self.rows = View(partial(_solved, upper), [self.rows], self.n, self.dtype, dense=True)

    def gram(self) -> Array:
        """Return the upper triangle of BᴴB, from the same blocks as `times` will use."""
        layouts = [((self.n, self.n), self.dtype)]
        return accumulate(_add_gram, layouts, self.rows, order="F", **_hints(self.n))[0]

    def times(self, matrix: Array, upper: bool, source: Rows) -> Any:
        """Return B·matrix in the source's kind of array."""
        product = product_view(self.rows, matrix, upper=upper)
        return deliver_rows(product, source.dtype, **_hints(self.n))


class StoredBasis:
    """B in the array that becomes Q. It is A itself until the first step."""

    def __init__(self, rows: Rows, out: Array) -> None:
        self.rows, self.out = rows, out

    def _replace(self, step: Callable[[Block, Array], object]) -> None:
        def fill(start: int, block: Block) -> None:
            step(block, self.out[start : start + block.shape[0]])

        collect(fill, self.rows, **_hints(self.rows.shape[1]))
        self.rows = in_memory(self.out, "Q")

    def solve(self, upper: Array) -> None:
        """Replace B by B·upper⁻¹."""
        self._replace(lambda block, out: block.solved(upper, out))

    def gram(self) -> Array:
        """Return the upper triangle of BᴴB."""
        return gram_matrix(self.rows)[0]

    def times(self, matrix: Array, upper: bool, source: Rows) -> Any:
        """Return B·matrix in the source's kind of array."""
        self._replace(lambda block, out: block.times_into(out, matrix, upper=upper))
        return source.deliver_per_row(self.out)


def _cholesky_factor(gram: Array) -> tuple[Array, float] | None:
    """Return the factor and the condition of the unit-norm columns, unless that is too high."""
    norms = np.sqrt(gram.diagonal().real)
    if not (np.isfinite(norms).all() and norms.all()):
        return None
    found = cholesky(scale_gram(np.asarray(gram), 1 / norms), _CHOLESKY_COND)
    return found and (found.preconditioner.R * norms, found.cond)


def _sketch_pass(sketch: Sketch, design: Design, _: Design | None) -> tuple[Array, Array, Array]:
    sketched = sketch.sketch_rows(design.rows)[0]
    return sketched, squared_norms(sketched), np.empty(0)


def _sketched_factor(sketched: Array) -> tuple[Array, float]:
    """Return the R of a sketch and its condition, or infinity if that is high."""
    if found := _cholesky_factor(gram_matrix(in_memory(sketched))[0]):
        return found
    R = r_by_blocks(in_memory(sketched))
    if not R.diagonal().all():
        raise Unsuitable("its columns are dependent")
    return R, np.inf


def by_cholesky_qr(
    rows: Rows, sketch: Sketch, pivoting: bool, wants_q: bool, lazy: bool
) -> Factors:
    """Factor a tall matrix whose columns are independent, if only through rounding."""
    (m, n), plain = rows.shape, Design(rows, np.ones(rows.shape[1]))
    sketched, design, _ = measure(partial(_sketch_pass, sketch), plain, None)
    basis = (
        LazyBasis(design.rows) if lazy else StoredBasis(design.rows, np.empty((m, n), rows.dtype))
    )
    step, cond = _sketched_factor(sketched)
    R, final_cond = None, _FINAL_COND_IN_SINGLE if is_single(rows.dtype) else _FINAL_COND
    for _ in range(_MOST_SOLVES):
        if cond > final_cond:
            basis.solve(step)
            R = step if R is None else blas.times_upper(step, R)
        if not (found := _cholesky_factor(basis.gram())):
            raise Unsuitable("its columns are dependent")
        step, cond = found
        product = step if R is None else blas.times_upper(step, R)
        if R is not None:
            terms = squared_norms(step) @ np.abs(R) ** 2
            if (terms > _MOST_GROWTH**2 * squared_norms(product)).any():
                raise Unsuitable("its sketch lost a direction")
        if cond <= final_cond:
            break
    else:
        raise Unsuitable("its columns could not be made orthonormal")
    R, rotation, order = np.triu(product) / design.units, None, None
    if pivoting:
        # R has the Gram matrix of A, so its pivots are exactly A's.
        rotation, R, order = householder(R, pivoting=True, wants_q=wants_q)
    if not wants_q:
        return Factors(None, R, order)
    last = blas.inverse_upper(step) if rotation is None else blas.solve_upper(step, rotation)
    return Factors(basis.times(last, rotation is None, rows), R, order)
