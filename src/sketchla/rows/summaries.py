"""Passes that several algorithms share: column sizes, Gram matrices and triangular factors."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import not_finite, overflow
from sketchla._types import (
    EPS32,
    FLOAT64,
    LEAST_SAFE_NORM,
    MOST_SAFE_NORM,
    Array,
    DType,
    double,
    is_single,
    single,
)
from sketchla.kernels import blas
from sketchla.kernels.block import Block, reciprocal_power_of_two
from sketchla.rows.passes import MergeTree, accumulate, collect, reduce, total
from sketchla.rows.source import Rows
from sketchla.rows.view import View


def _peaks(block: Block) -> Array:
    return block.peaks(0)


def column_peaks(rows: Rows) -> Array:
    """Return each column's largest magnitude; it is not finite where the column is not."""
    return reduce(_peaks, np.maximum, rows, row_bytes=8 * rows.entries // max(1, rows.shape[0]))


def _first_not_finite(start: int, block: Block) -> tuple[int, int] | None:
    bad = np.flatnonzero(~np.isfinite(np.asarray(block.peaks(1))))[:1]
    if not bad.size:
        return None
    return start + int(bad[0]), int(np.isfinite(block.take(bad).dense(block.dtype)).argmin())


def not_finite_in(rows: Rows) -> ValueError:
    """Build the error for NaN or infinity in a source. A pass finds the entry to name."""
    for leaf in rows.leaves():
        hints = {"row_bytes": 8 * leaf.entries // max(1, leaf.shape[0])}
        for place in filter(None, collect(_first_not_finite, leaf, **hints)):
            names = [axis.describe(i) for axis, i in zip(leaf.labels, place, strict=True)]
            row, column = names[::-1] if leaf.flipped else names
            where = f"row {row}" if leaf.is_vector else f"column {column}, row {row}"
            return not_finite(leaf.name, where)
    return not_finite(rows.name)


def finite_column_peaks(rows: Rows) -> Array:
    """Return each column's largest magnitude, refusing NaN and infinity."""
    peaks = column_peaks(rows)
    if not np.isfinite(peaks).all():
        raise not_finite_in(rows)
    return peaks


def _not_exact_integers(limits: Array, block: Block) -> Array:
    values = block.dense(block.dtype)
    inexact: Array = ((values != np.rint(values)) | (np.abs(values) > limits)).any(axis=0)
    return inexact


def with_exact_integers(rows: Rows) -> Rows:
    """Note which columns of half precision hold only integers that their type did not round.

    Years in float16 differ by no more than that type's rounding, and are signal all the same.
    """
    eps = rows.stored_eps
    if eps is None or 0 in rows.shape or (eps if isinstance(eps, float) else eps.max()) <= EPS32:
        return rows
    rounding, marked = rows.rounding, copy.copy(rows)
    step = partial(_not_exact_integers, 2 / rounding)
    either: Callable[[Array, Array], Array] = np.logical_or
    inexact = reduce(step, either, rows, row_bytes=16 * rows.shape[1])
    marked.stored_eps = np.where(inexact, rounding, np.minimum(rounding, EPS32))
    return marked


def why_not_finite(what: str, *sources: Rows) -> ValueError:
    """Build the error for a result that is not finite: a source is at fault, or it overflowed."""
    for rows in sources:
        if not np.isfinite(column_peaks(rows)).all():
            return not_finite_in(rows)
    return overflow(what)


def _scale_columns(factors: Array, dtype: DType, block: Block) -> Block:
    return block.scaled(dtype, columns=factors)


def scale_columns(rows: Rows, factors: Array, dtype: DType | None = None) -> Rows:
    """Return a view with each column multiplied by its factor, by default in double precision."""
    dtype = double(rows.dtype) if dtype is None else dtype
    return View(partial(_scale_columns, factors, dtype), [rows], rows.shape[1], dtype)


def _times(matrix: Array, upper: bool, block: Block) -> Block:
    return block.times(matrix, upper=upper)


def laid_out_for(rows: Rows, matrix: Array) -> Array:
    """Return a matrix in the memory order in which these rows multiply it fastest."""
    return np.asarray(matrix, order="C" if rows.is_sparse else "F", like=matrix)


def product_view(rows: Rows, matrix: Array, *, upper: bool = False) -> Rows:
    """Return a view of rows·matrix; `upper` promises that the matrix is upper triangular."""
    build = partial(_times, laid_out_for(rows, matrix), upper)
    return View(build, [rows], matrix.shape[1], double(rows.dtype), dense=True)


def _squares(block: Block) -> tuple[Array]:
    return (block.column_squares(),)


def column_squares(rows: Rows) -> Array:
    """Return each column's squared norm, with no guard against overflow."""
    # A narrow view of wide sources is cut into blocks by what they hold.
    held = sum(leaf.entries for leaf in rows.leaves()) // max(1, rows.shape[0])
    squares: Array = total(_squares, rows, row_flops=64 * held)[0]
    return squares


def column_norms(rows: Rows) -> Array:
    """Return each column's norm at any scale, refusing NaN and infinity."""
    norms: Array = np.sqrt(column_squares(rows))
    if not ((norms > LEAST_SAFE_NORM) & (norms < MOST_SAFE_NORM)).all():
        peaks = finite_column_peaks(rows)
        if ((peaks > 1e130) | ((peaks > 0) & (peaks < 1e-130))).any():
            factors = reciprocal_power_of_two(peaks)
            norms = np.sqrt(column_squares(scale_columns(rows, factors))) / factors
    return norms


def pair_flops(left: Rows, right: Rows) -> float:
    """Estimate what one row adds to leftᵀ·right, in operations at the speed of BLAS."""
    m = max(1, left.shape[0])
    dense = 2.0 * left.shape[1] * right.shape[1]
    slowdown = (1, 12, 40)[left.is_sparse + right.is_sparse]
    flops = min(2.0 * left.entries / m * right.entries / m * slowdown, dense * slowdown)
    return flops * (4 if left.dtype.kind == "c" else 1)


def _add_gram(
    dtype: DType, quantized: bool, sums: list[Array], _: int, a: Block, b: Block | None = None
) -> None:
    a.add_normal_equations(sums, b, dtype, quantized=quantized)


def _gram_hints(a: Rows) -> dict[str, Any]:
    return {"least_rows": 8 * a.shape[1], "row_flops": pair_flops(a, a) / 2}


def gram_matrix(
    a: Rows, b: Sequence[Rows] = (), dtype: DType | None = None, *, quantized: bool = False
) -> list[Array]:
    """Return the upper triangle of AᴴA and, given b, also Aᴴb and b's squared column norms.

    The products are computed in `dtype` and added up in double precision. For `quantized`, see
    `Block.add_normal_equations`.
    """
    n, wide = a.shape[1], double(a.dtype)
    layouts: list[tuple[tuple[int, ...], DType]] = [((n, n), wide)]
    for rows in b:
        layouts += [((n, rows.shape[1]), wide), ((rows.shape[1],), FLOAT64)]
    step = partial(_add_gram, wide if dtype is None else dtype, quantized)
    hints = _gram_hints(a)
    for rows in b:
        hints["row_flops"] += pair_flops(a, rows)
        hints["row_bytes"] = 8 * rows.shape[1]
    gram, *right = accumulate(step, layouts, a, *b, order="F", **hints)
    return [gram, *map(np.asarray, right)]


def _add_shifted_gram(dtype: DType, shift: Array, sums: list[Array], _: int, a: Block) -> None:
    a.add_shifted_gram(sums[0], dtype, shift, sums[1])


def shifted_gram(a: Rows, shift: Array | None, dtype: DType | None = None) -> Array:
    """Return what `gram_matrix` does for A − shift. The lower triangle means nothing."""
    n, wide = a.shape[1], double(a.dtype)
    dtype = single(wide) if dtype is not None and is_single(dtype) else wide
    if shift is None:
        return gram_matrix(a, dtype=dtype)[0]
    step, layouts = partial(_add_shifted_gram, dtype, shift), [((n, n), wide), ((n,), wide)]
    gram, owed = accumulate(step, layouts, a, order="F", **_gram_hints(a))
    if owed.any():
        blas.add_product(gram, -np.stack([shift, owed], axis=1).conj(), np.stack([owed, shift]))
    return gram


def block_triangle(a: Block, b: Block | None = None) -> tuple[Array, Array]:
    """Return what `triangular_factor` does, for one block."""
    squares = b.column_squares() if b else np.zeros(0)
    rows = a.qr_rows()
    if a.shape[0] <= 2 * rows:
        return a.triangle(b), squares
    tree = MergeTree(blas.merge_triangles)
    for span, tile in a.runs(rows):
        tree.add(tile.triangle(b.take(span) if b else None))
    return tree.result(), squares


def _merge_triangles(top: tuple[Array, Array], bottom: tuple[Array, Array]) -> tuple[Array, Array]:
    return blas.merge_triangles(top[0], bottom[0]), top[1] + bottom[1]


def triangular_factor(a: Rows, b: Sequence[Rows] = ()) -> tuple[Array, Array]:
    """Return [R, Qᴴb] from the QR of A, and b's squared column norms."""
    n = a.shape[1]
    if a.shape[0] < 4 * n and not a.slow_to_read:
        # Too square for blocks to pay: LAPACK's own threads do better.
        return reduce(block_triangle, _merge_triangles, a, *b, whole=True)
    return reduce(block_triangle, _merge_triangles, a, *b, **qr_hints(n))


def qr_hints(n: int) -> dict[str, int]:
    """Return the cost hints of a pass that factors blocks of n columns."""
    return {
        "least_rows": 8 * n,
        "row_flops": 4 * n * n,
        "row_bytes": 8 * n,
        "state_bytes": 80 * n * n,
    }
