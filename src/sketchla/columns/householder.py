"""Householder QR by LAPACK: of small and wide matrices, of triangles, and when all else fails."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from sketchla._checks import require_memory
from sketchla._types import Array, double
from sketchla.columns.plan import keeps_q_lazy
from sketchla.kernels import blas
from sketchla.kernels.block import Block
from sketchla.rows import Rows, blas_threads, collect, deliver_rows
from sketchla.rows.spans import on_threads
from sketchla.rows.summaries import not_finite_in, qr_hints, triangular_factor, why_not_finite

#: R's rows over their diagonal entries have a condition of about n on most matrices, and of up to
#: 2ⁿ on Kahan's. From this many times n² on, the diagonal may hide a small singular value.
_HIDES_RANK = 10
#: Kahan's matrix needs its columns to tie at every step. Weights up to this break the ties.
_TIE_BREAK = 1.05
#: BLAS's threads are worth waking for this many operations.
_THREADED_FLOPS = 1e8


class Factors(NamedTuple):
    """A[:, order] = Q·R, where R's diagonal is not negative."""

    #: None if it was not asked for.
    Q: Any
    R: Array
    #: None without pivoting.
    order: Array | None = None


def _signs(R: Array) -> Array:
    # LAPACK's diagonal is real, even for complex input.
    return np.where(R.diagonal().real < 0, -1, 1).astype(R.real.dtype)


def r_by_blocks(rows: Rows) -> Array:
    """Return the R of a tall matrix in double precision, from a tree of its blocks' factors."""
    R = np.asarray(triangular_factor(rows)[0])
    R *= _signs(R)[:, None]
    return np.triu(R)


def _lapack_qr(a: Array, pivoting: bool, wants_q: bool) -> Factors:
    """Overwrite a, if it is in Fortran order."""
    with blas_threads(None if a.size * min(a.shape) > _THREADED_FLOPS else 1):
        Q, R, *order = linalg.qr(
            a, True, mode="economic" if wants_q else "raw", pivoting=pivoting, check_finite=False
        )
    signs = _signs(R)
    if wants_q:
        Q *= signs
    R = np.triu(R * signs[:, None])
    return Factors(Q if wants_q else None, R, order[0].astype(np.intp) if order else None)


def _growth(R: Array) -> float:
    """Estimate by how much the diagonal of a pivoted R may overstate its singular values."""
    rank = np.count_nonzero(R.diagonal())
    unit = np.asfortranarray(R[:rank, :rank] / R.diagonal()[:rank, None])
    return float(1 / np.float64(blas.lapack_routine("trcon", R.dtype)(unit)[0])) if rank else 1.0


def householder(a: Array, *, pivoting: bool = False, wants_q: bool = True) -> Factors:
    """Factor an array, which may be overwritten."""
    found = _lapack_qr(a, pivoting, wants_q)
    if found.order is None or not (growth := _growth(found.R)) > _HIDES_RANK * len(found.R) ** 2:
        return found
    weights = np.linspace(1 / _TIE_BREAK, 1, a.shape[1], dtype=found.R.real.dtype)
    Q, R, order = _lapack_qr(found.R * weights, True, wants_q)
    R /= weights[order]
    if not _growth(R) < growth:
        return found
    return Factors(blas.product(found.Q, Q) if wants_q else None, R, found.order[order])


def _entries(_: int, block: Block) -> Array:
    return block.dense(block.dtype)


def dense_copy(rows: Rows) -> Array:
    """Return the entries in Fortran order, refusing NaN and infinity."""
    (m, n), start = rows.shape, 0
    require_memory(2 * m * n * rows.dtype.itemsize, f"a copy of {rows.name}", "use fewer columns")
    copy = np.empty((m, n), rows.dtype, order="F")
    for part in collect(_entries, rows, row_bytes=n * rows.dtype.itemsize):
        if not np.isfinite(part).all():
            raise not_finite_in(rows)
        copy[start : start + len(part)] = part
        start += len(part)
    return copy


def by_lapack(rows: Rows, pivoting: bool, wants_q: bool) -> Factors:
    """Factor a copy of the whole matrix."""
    Q, R, order = householder(dense_copy(rows), pivoting=pivoting, wants_q=wants_q)
    return Factors(rows.deliver_per_row(Q) if wants_q else None, R, order)


def _require_finite(R: Array, rows: Rows) -> None:
    if not np.isfinite(R).all():
        raise why_not_finite(f"the norm of {rows.name}", rows)


def _by_stored_blocks(rows: Rows, pivoting: bool) -> Factors:
    """Store the Q of each run of rows, factor their stacked Rs, and multiply the two Qs."""
    Q, dtype = np.empty(rows.shape, rows.dtype), double(rows.dtype)

    def factor_runs(start: int, block: Block) -> list[tuple[slice, Array]]:
        found = []
        for _, run in block.runs(block.qr_rows()):
            own, R = linalg.qr(run.dense(dtype), mode="economic", check_finite=False)
            span, start = slice(start, start + len(own)), start + len(own)
            Q[span, : len(R)] = own
            found.append((span, R))
        return found

    parts = collect(factor_runs, rows, **qr_hints(rows.shape[1]))
    spans, triangles = zip(*itertools.chain(*parts), strict=True)
    _require_finite(stacked := np.concatenate(triangles), rows)
    rotation, R, order = householder(stacked, pivoting=pivoting)
    pieces = np.split(rotation, np.cumsum([len(own) for own in triangles[:-1]]))
    piece_at = {span.start: piece for span, piece in zip(spans, pieces, strict=True)}

    def rotate(span: slice) -> None:
        piece = piece_at[span.start]
        Q[span] = blas.product(Q[span, : len(piece)], piece)

    on_threads(rotate, spans)
    return Factors(rows.deliver_per_row(Q), R, order)


def by_blocks(rows: Rows, pivoting: bool, wants_q: bool) -> Factors:
    """Merge the factors of blocks in a tree (TSQR)."""
    if wants_q and not keeps_q_lazy(rows):
        return _by_stored_blocks(rows, pivoting)
    if wants_q:
        import dask.array

        Q, lazy = dask.array.linalg.tsqr(deliver_rows(rows, rows.dtype))
        R = lazy.compute()
    else:
        R = r_by_blocks(rows)
    _require_finite(R, rows)
    if not (pivoting or wants_q):
        return Factors(None, R)
    rotation, R, order = householder(R, pivoting=pivoting, wants_q=wants_q)
    return Factors(Q @ rotation if wants_q else None, R, order)
