"""The factor from a QR decomposition: of A itself, of a sketch, or of what elimination leaves."""

from functools import partial

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array
from sketchla.design.design import Design, measure, with_norms
from sketchla.factors.cholesky import cholesky
from sketchla.factors.elimination import eliminate
from sketchla.factors.factor import Factor, Factored, Start
from sketchla.factors.gram import unit_gram
from sketchla.factors.preconditioner import Elimination, Triangular
from sketchla.factors.rank import null_level, weak_directions_are_real, with_dropped_vectors
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.linalg.small import adjoint_product, robust_svd, with_diagonal_below
from sketchla.rows import in_memory
from sketchla.rows.summaries import gram_matrix, product_view, triangular_factor
from sketchla.sketches.base import Sketch

# Up to this condition the Gram matrix of a sketch adds only 1e-6 to the sketch's own distortion.
_CHOLESKY_UP_TO = 1e5
# From this condition on, the rounding in a sketch is near its smallest singular value.
_DOUBTFUL_SKETCH = 3e12


def _from_triangle(
    design: Design, R: Array, projected: Array, method: str, split: Elimination | None = None
) -> tuple[Factor, Array, tuple[Array, float] | None]:
    """Return the factor of R, Qᴴb in its coordinates, and any dropped vectors with their level."""
    P, dropped = Triangular(R, R, elimination=split), None
    # A pivot bounds the smallest singular value, so a tiny one spares the estimate.
    largest, smallest = P.extremes() if np.abs(R.diagonal()).min() > design.cutoff else (1.0, 0.0)
    if not smallest > 4 * design.cutoff * largest:
        u, values, vh = robust_svd(R)
        largest = max(values[0], largest if split else 1.0)
        rank = int(np.count_nonzero(values > design.cutoff * largest))
        smallest = values[rank - 1] if rank else 1.0
        if rank < len(R):
            diagonal = np.asfortranarray(np.diag(values[:rank]), R.dtype)
            image = values[:rank, None] * vh[:rank]
            P = Triangular(diagonal, image, vh[:rank].conj().T, elimination=split)
            projected = adjoint_product(u[:, :rank], projected)
            dropped = P.lift(vh[rank:].conj().T), float(values[rank])
    if split:
        largest, smallest = P.extremes()
    cond = float(largest / smallest)
    return Factor(P, method, float(largest), cond, 4 * EPS * cond), projected, dropped


def _penalised(design: Design, both: Array) -> tuple[Array, Array]:
    """Split [R, Qᴴb] of the stored rows into those of the unit-norm columns with their penalty."""
    if design.penalty is not None:
        both = with_diagonal_below(both, design.penalty)
    return both[:, : len(both)] / design.norms, np.asarray(both[:, len(both) :])


def _qr_pass(design: Design, b: Design | None) -> tuple[Array, Array, Array]:
    both, b_squares = triangular_factor(design.rows, [b.rows] if b else [])
    return both, squared_norms(both[:, : len(both)]), b_squares


def factor_by_qr(design: Design, b: Design | None) -> Factored:
    """Factor the design by a Householder QR of each block, merged in a tree (TSQR)."""
    both, design, b = measure(_qr_pass, design, b)
    factor, projected, dropped = _from_triangle(design, *_penalised(design, both), "direct")
    if dropped:
        factor = with_dropped_vectors(design, factor, *dropped)
    return Factored(design, factor, b and Start(b, factor.preconditioner.times(projected)))


def factor_by_projected_qr(design: Design, disjoint: Array) -> Factored:
    """Eliminate columns that share no row, and take the QR of what they leave of the others."""
    design = with_norms(design)
    split = eliminate(design, disjoint)
    identity = np.eye(split.coupling.shape[1], dtype=design.dtype)
    # As in Gram–Schmidt, a second projection removes the rounding of the first.
    left_over = design.normal_times(split.scatter(-split.coupling @ identity, identity))[0]
    split = split._replace(coupling=split.coupling + left_over[split.columns])
    directions = split.scatter(-split.coupling, identity) / design.norms[:, None]
    R = triangular_factor(product_view(design.rows, directions))[0]
    if design.penalty is not None:
        below = triangular_factor(in_memory(design.penalty[:, None] * directions))[0]
        R = blas.merge_triangles(R, below)
    factor, _, dropped = _from_triangle(design, R, R[:, :0], "direct", split)
    return Factored(design, with_dropped_vectors(design, factor, *dropped) if dropped else factor)


def _sketch_pass(
    sketch: Sketch, design: Design, b: Design | None
) -> tuple[list[Array], Array, Array]:
    parts = sketch.sketch_rows(design.rows, *([b.rows] if b else []))
    return parts, squared_norms(parts[0]), squared_norms(parts[-1][:, : None if b else 0])


def _sketch_by_cholesky(design: Design, parts: list[Array]) -> tuple[Factor, Array] | None:
    """Factor a sketch from its Gram matrix, three times as fast, if its condition allows."""
    gram, *right = gram_matrix(in_memory(parts[0]), [in_memory(part) for part in parts[1:]])
    found = cholesky(unit_gram(design, gram), 1 / max(1 / _CHOLESKY_UP_TO, 4 * design.cutoff))
    if not found:
        return None
    g = right[0] / design.norms[:, None] if right else np.empty((len(gram), 0))
    factor = Factor(found.preconditioner, "sketch", found.largest, found.cond, 0.0)
    return factor, found.preconditioner.adjoint_times(g)


def _sketch_by_qr(design: Design, parts: list[Array]) -> tuple[Factor, Array]:
    both, _ = triangular_factor(in_memory(parts[0]), [in_memory(part) for part in parts[1:]])
    factor, projected, dropped = _from_triangle(design, *_penalised(design, both), "sketch")
    if design.cutoff > design.default_cutoff and 3 * factor.cond * design.cutoff > 1:
        raise Unsuitable("a singular value is too near rcond for a sketch to tell")
    if dropped:
        level = null_level(design, factor, dropped[0])[0] / dropped[0].shape[1] ** 0.5
        if not level <= 2 * min(design.cutoff, design.default_cutoff) * factor.largest:
            raise Unsuitable("its sketch lost a direction that is not null")
        factor = with_dropped_vectors(design, factor, *dropped)
    if factor.cond > _DOUBTFUL_SKETCH and not weak_directions_are_real(design, factor):
        raise Unsuitable("rounding hides its smallest singular values")
    return factor, projected


def factor_by_sketch(
    design: Design, b: Design | None, sketch: Sketch, *, by_cholesky: bool
) -> Factored:
    """Factor a sketch of the design (Rokhlin and Tygert, 2008). The norms are the sketch's."""
    parts, design, b = measure(partial(_sketch_pass, sketch), design, b)
    for sketched, part in zip((design, b), parts, strict=False):
        zero = sketched.zero if sketched and sketched.penalty is None else None
        if zero is not None and ((squared_norms(part) == 0) & ~zero).any():
            raise Unsuitable("a column cancelled in its sketch")
    found = _sketch_by_cholesky(design, parts) if by_cholesky else None
    factor, projected = found or _sketch_by_qr(design, parts)
    # A sketch of d rows distorts norms by about √(n/d), and their squares by twice that.
    factor = factor._replace(defect=2 * (len(design.norms) / sketch.shape[0]) ** 0.5 + 0.1)
    return Factored(design, factor, b and Start(b, factor.preconditioner.times(projected)))
