"""The methods of factoring, as the data that plans are made of, and the running of one."""

from typing import NamedTuple, TypeAlias

import numpy as np

from sketchla._checks import read_rng, require_memory
from sketchla._plans import Unsuitable
from sketchla._types import Array, Seed, single
from sketchla.design.design import Design
from sketchla.factors.factor import Factored, cholesky_qr_step
from sketchla.factors.gram import factor_by_gram, factor_by_schur
from sketchla.factors.null_space import NullSpace
from sketchla.factors.qr import factor_by_projected_qr, factor_by_qr, factor_by_sketch
from sketchla.factors.rank import (
    cleaned_null_space,
    drop_stored_rounding,
    null_space_is_clear,
    ridge_may_hide_rounding,
)
from sketchla.kernels.block import squared_norms
from sketchla.rows import blas_threads
from sketchla.sketches.sparse import SparseStack

# A null vector is left to the ridge if that adds more than this to its squared norm.
_FAINT_SHARE = 1e-4


class Gram(NamedTuple):
    """Cholesky of AᴴA: the fastest, up to a condition of about 1e7, or 1e3 in single precision."""

    single: bool = False
    #: Columns that share no row. They are eliminated, which leaves the Schur complement to factor.
    disjoint: Array | None = None
    #: Whether the ridge is too faint to keep rounding from growing along A's null space.
    faint_ridge: bool = False
    #: With `single`: whether to multiply 16-bit integers, which is quicker and rougher still.
    quantized: bool = False


class Sketched(NamedTuple):
    """The factor of a sparse sketch of A, which works at any condition."""

    rows: int
    nnz: int
    #: Whether to try the Cholesky factor of the sketch before its QR.
    by_cholesky: bool = False
    #: Whether a CholeskyQR step follows, which leaves refinement only two or three passes.
    improve: bool = False


class Direct(NamedTuple):
    """Householder QR of A: the slowest, and the one that always works."""

    #: As in `Gram`.
    disjoint: Array | None = None


FactorMethod: TypeAlias = Gram | Sketched | Direct


def factor_bytes(n: int, itemsize: int) -> int:
    """Return the memory that an n×n factor takes while it is being made."""
    return 4 * n * n * itemsize


def _run(method: FactorMethod, design: Design, b: Design | None, rng: Seed) -> Factored:
    match method:
        case Direct(None):
            return factor_by_qr(design, b)
        case Direct(disjoint) if disjoint is not None:
            return factor_by_projected_qr(design, disjoint)
        case Gram(faint_ridge=True) if design.penalty is not None:
            plain = method._replace(faint_ridge=False)
            return _with_faint_ridge(plain, design, design.penalty, rng) or _run(
                plain, design, b, rng
            )
        case Gram(True, None, quantized=quantized):
            return factor_by_gram(design, b, single(design.dtype), quantized=quantized)
        case Gram(False, None):
            return factor_by_gram(design, b, design.dtype)
        case Gram(_, disjoint) if disjoint is not None:
            return factor_by_schur(design, disjoint)
    assert isinstance(method, Sketched)
    sketch = SparseStack(method.rows, design.rows.shape[0], method.nnz, rng=read_rng(rng))
    return factor_by_sketch(design, b, sketch, by_cholesky=method.by_cholesky)


def _with_faint_ridge(
    method: FactorMethod, design: Design, penalty: Array, rng: Seed, plain: Factored | None = None
) -> Factored | None:
    """Find any null space of A alone, to which the solution under any ridge is orthogonal."""
    bare = design._replace(penalty=None, zero=None, norms=penalty[:0])
    bare, found, _ = drop_stored_rounding(_run(method, bare, None, rng))
    if plain and not null_space_is_clear(plain.design, plain.factor, found):
        return None
    if not (null := cleaned_null_space(bare, found)):
        return None
    # A strong penalty on one column of each null vector makes the factor well-conditioned, and
    # changes the solution only along the null space.
    sizes, pinned = bare.norms / bare.units * design.units, penalty.copy()
    shares = squared_norms(null.basis * (penalty / sizes)[:, None])
    pivots = null.pivots[shares < _FAINT_SHARE]
    pinned[pivots] = np.maximum(sizes, penalty)[pivots]
    new, factor, _ = _run(method, design._replace(penalty=pinned, norms=penalty[:0]), None, rng)
    new = new._replace(penalty=penalty * (new.units / design.units))
    ratios = new.norms / new.units * design.units / sizes
    basis = null.basis * ratios[:, None] / ratios[null.pivots]
    null = NullSpace(basis, null.pivots.copy(), new.user_weights, null.noise, null.level)
    if factor.null:
        raise Unsuitable("its null space is not clear")
    defect = factor.defect + shares[shares < _FAINT_SHARE].max(initial=0)
    return Factored(new, factor._replace(null=null, defect=defect))


def factor_design(method: FactorMethod, design: Design, b: Design | None, rng: Seed) -> Factored:
    """Run a method; given right-hand sides, it may find a first solution in the same pass."""
    disjoint = getattr(method, "disjoint", None)
    n, name = design.rows.shape[1] - (0 if disjoint is None else len(disjoint)), design.rows.name
    if n < 150:
        factored = drop_stored_rounding(_run(method, design, b, rng))
    else:
        size, remedy = factor_bytes(n, design.dtype.itemsize), "use fewer columns"
        require_memory(size, f"the {n:,}×{n:,} factor of {name}", remedy)
        # BLAS's idle threads slow the passes that follow, so the n×n work must outweigh those.
        with blas_threads() if n >= 2000 or n**3 >= 100 * design.rows.entries else blas_threads(1):
            factored = drop_stored_rounding(_run(method, design, b, rng))
    if isinstance(method, Sketched) and method.improve:
        return cholesky_qr_step(factored, single(design.dtype))
    return factored


def factor_for_solving(
    method: FactorMethod, design: Design, b: Design | None, rng: Seed
) -> Factored:
    """Run a method, and keep x off the null directions that a faint ridge would let in."""
    factored = factor_design(method, design, b, rng)
    if design.penalty is None or getattr(method, "faint_ridge", False):
        return factored
    if not ridge_may_hide_rounding(*factored[:2]):
        return factored
    method = method._replace(single=False) if isinstance(method, Gram) else method
    return _with_faint_ridge(method, design, design.penalty, rng, factored) or factored
