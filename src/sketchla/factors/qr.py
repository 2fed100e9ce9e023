"""The factor from a QR decomposition: of A itself, or of a sketch of it."""

import numpy as np
from scipy import linalg

from sketchla._types import EPS, Array
from sketchla.design.tall import Design, Ranged
from sketchla.factors.factor import (
    Factor,
    Start,
    Unsuitable,
    attach_dropped,
    check_weak_directions,
    null_level,
)
from sketchla.factors.gram import full_cholesky, scale_gram
from sketchla.factors.whitener import Whitener
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import adjoint_product, with_diagonal_below
from sketchla.rows import blas_threads, in_memory
from sketchla.rows.summaries import gram_matrix, triangular_factor
from sketchla.sketches.base import Sketch


def robust_svd(a: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD, by the slower driver where the fast one does not converge."""
    if 0 < a.size < 1 << 12:
        u, values, vh, failed = blas.lapack_routine("gesdd", a.dtype)(a, 1, 0)
        if not failed:
            return u, values, vh
    with blas_threads(1) if a.size < 1 << 17 else blas_threads():
        try:
            u, values, vh = linalg.svd(a, full_matrices=False, check_finite=False)
        except linalg.LinAlgError:
            u, values, vh = linalg.svd(a, full_matrices=False, lapack_driver="gesvd")
    return u, values, vh


def _from_triangle(
    design: Design, both: Array, norms: Array, route: str
) -> tuple[Factor, Array, tuple[Array, float] | None]:
    """Return the factor of [R, Qᴴb], its solution, and the dropped vectors and their level."""
    n = len(both)
    if design.penalty is not None:
        both = with_diagonal_below(both, design.penalty)
    R, projected = both[:, :n] / norms, np.asarray(both[:, n:])
    whitener, dropped = Whitener(R, R), None
    # A pivot bounds the smallest singular value, so a tiny one spares the estimate.
    may_be_full = np.abs(R.diagonal()).min() > design.cutoff
    largest, smallest = whitener.extremes() if may_be_full else (1.0, 0.0)
    if not smallest > 4 * design.cutoff * largest:
        u, values, vh = robust_svd(R)
        rank = int(np.count_nonzero(values > design.cutoff * values[0]))
        largest, smallest = (values[0], values[rank - 1]) if rank else (1.0, 1.0)
        if rank < n:
            diagonal = np.asfortranarray(np.diag(values[:rank]), R.dtype)
            whitener = Whitener(diagonal, values[:rank, None] * vh[:rank], vh[:rank].conj().T)
            projected = adjoint_product(u[:, :rank], projected)
            dropped = vh[rank:].conj().T, float(values[rank])
    cond = float(largest / smallest)
    factor = Factor(design, norms, whitener, route, float(largest), cond, 4 * EPS * cond)
    return factor, whitener.unwhiten(projected), dropped


def factor_directly(design: Design, b: Ranged | None) -> tuple[Factor, Start | None]:
    """Factor the design by a blocked Householder QR."""
    both, b_squares = triangular_factor(design.rows, [b.rows] if b else [])
    norms = design.column_norms(squared_norms(both[:, : len(both)]))
    if b:
        b.vet(b_squares)
    factor, x, dropped = _from_triangle(design, both, norms, "direct")
    if dropped:
        attach_dropped(factor, *dropped)
    return factor, Start(x, b_squares) if b else None


def _by_cholesky(
    design: Design, sketched: list[Array], norms: Array
) -> tuple[Factor, Array] | None:
    """Factor a sketch from its Gram matrix, three times as fast, if its condition allows."""
    sources = [in_memory(part) for part in sketched]
    gram, *right = gram_matrix(sources[0], sources[1:])
    scale_gram(gram, 1 / norms)
    np.fill_diagonal(gram, 1 if design.zero is None else ~design.zero)
    try:
        whitener = full_cholesky(gram)
    except Unsuitable:
        return None
    largest, smallest = whitener.extremes() if whitener else (1.0, 0.0)
    if whitener is None or not smallest > largest * max(1e-5, 4 * design.cutoff):
        return None
    g = right[0] / norms[:, None] if right else np.empty((len(norms), 0))
    factor = Factor(design, norms, whitener, "sketch", largest, largest / smallest, 0.0)
    return factor, whitener.unwhiten(whitener.whiten(g))


def factor_by_sketch(
    design: Design, b: Ranged | None, sketch: Sketch, *, looks_easy: bool
) -> tuple[Factor, Start | None]:
    """Factor a sketch of the design. The norms that it reports are the sketch's."""
    sketched = sketch.sketch_rows(design.rows, *([b.rows] if b else []))
    squares = squared_norms(sketched[0])
    norms = design.column_norms(squares)
    b_squares = squared_norms(sketched[1]) if b else np.zeros(0)
    if b:
        b.vet(b_squares)
    for ranged, sizes in ((design, squares + (design.penalty is not None)), (b, b_squares)):
        if ranged and ranged.zero is not None and ((sizes == 0) & ~ranged.zero).any():
            raise Unsuitable("a column cancelled in its sketch")
    easy = _by_cholesky(design, sketched, norms) if looks_easy else None
    if easy:
        factor, x = easy
    else:
        both, _ = triangular_factor(in_memory(sketched[0]), [in_memory(s) for s in sketched[1:]])
        factor, x, dropped = _from_triangle(design, both, norms, "sketch")
        if design.cutoff > design.default_cutoff and 3 * factor.cond * design.cutoff > 1:
            raise Unsuitable("a singular value is too near rcond for a sketch to tell")
        if dropped:
            level = null_level(factor, dropped[0])[0] / dropped[0].shape[1] ** 0.5
            if not level <= 2 * min(design.cutoff, design.default_cutoff) * factor.largest:
                raise Unsuitable("its sketch lost a direction that is not null")
            attach_dropped(factor, *dropped)
        if factor.cond > 3e12:
            check_weak_directions(factor)
    factor.defect = 2 * (len(norms) / sketch.shape[0]) ** 0.5 + 0.1
    return factor, Start(x, b_squares) if b else None
