"""Oblivious embeddings sized by their guarantee, and the measurement of the outcome."""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from sketchla._checks import fraction
from sketchla._types import Array, MatrixLike, Seed
from sketchla.design.model import read_model
from sketchla.design.tall import tall_design
from sketchla.design.wide import WideDesign
from sketchla.factors.exact import exact_factor
from sketchla.linalg.small import singular_values
from sketchla.rows import Job, as_rows, in_memory
from sketchla.sketches.base import Sketch, require_sketch
from sketchla.sketches.gaussian import Gaussian
from sketchla.sketches.sparse import OSNAP, CountSketch, SparseStack
from sketchla.sketches.srtt import SRTT
from sketchla.subspace.leverage import wide_complement


def _gaussian_rows(n: int, eps: float) -> float:
    # The singular values stay within (√n + t)/√d of 1, but for a Gaussian tail in t.
    return (math.sqrt(n) + 2) ** 2 / eps**2


def _sparse_rows(n: int, eps: float) -> float:
    return min(1.5 * _gaussian_rows(n, eps), 2 * (n + 10) / eps**2)


def _srtt_rows(n: int, eps: float) -> float:
    # Mixing leaves leverage at most about twice uniform; then this is row sampling.
    return max(_sparse_rows(n, eps), n * math.log(20 * n) / eps**2)


def _countsketch_rows(n: int, eps: float) -> float:
    # Chebyshev's inequality on ‖UᵀSᵀSU − I‖², whose mean is at most (n² + n)/d.
    return 20 * (n * n + n) / (2 * eps - eps**2) ** 2


_ROWS: dict[type[Sketch], Callable[[int, float], float]] = {
    OSNAP: _sparse_rows,
    SparseStack: _sparse_rows,
    Gaussian: _gaussian_rows,
    SRTT: _srtt_rows,
    CountSketch: _countsketch_rows,
}


def embedding(
    A: MatrixLike, eps: float = 0.25, kind: type[Sketch] = OSNAP, *, rng: Seed = None
) -> Sketch:
    """Draw a sketch that keeps ‖A·x‖ within a factor 1 ± eps for every x.

    Such a sketch is called a subspace embedding. The bound holds with a probability of at least
    95%, for any matrix of A's shape. Only the shape is read.

    Parameters
    ----------
    A : matrix of shape (m, n)
    eps : float
        The largest relative change in length to allow.
    kind : {OSNAP, SparseStack, Gaussian, SRTT, CountSketch}
        The class of the sketch. `OSNAP` gets at most 2(n + 10)/eps² rows.
    rng : int, Generator or None
        The seed.

    Returns
    -------
    Sketch

    Raises
    ------
    ValueError
        If this kind needs m rows or more. The message names a kind that does not, if there is one.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> A = np.random.default_rng(0).standard_normal((20_000, 10))
    >>> S = sla.embedding(A, eps=0.25, rng=0)
    >>> S.shape, sla.distortion(S, A) < 0.25
    ((639, 20000), True)
    """
    (m, n), eps = as_rows(A, "A").shape, fraction(eps, "eps")
    if not isinstance(kind, type) or kind not in _ROWS:
        names = ", ".join(f"sketchla.{known.__name__}" for known in _ROWS)
        raise TypeError(f"kind must be one of the classes {names}, not {kind!r}")
    sizes = {known: math.floor(rows(max(n, 1), eps)) for known, rows in _ROWS.items()}
    d = sizes[kind]
    if d >= m:
        fitting = [f"kind={k.__name__}, which needs {s:,}" for k, s in sizes.items() if s < m]
        remedy = (
            f"use {fitting[0]}" if fitting else "no kind needs fewer: raise eps, or use A itself"
        )
        raise ValueError(
            f"{kind.__name__} needs {d:,} rows to embed {n:,} columns with eps={eps}, and A has "
            f"only {m:,}; {remedy}"
        )
    options = {"nnz": min(d, max(16, math.ceil(3 / eps)))} if kind in (OSNAP, SparseStack) else {}
    return kind(d, m, **options, rng=rng)  # type: ignore[call-arg]


def _sketched_basis(S: Sketch, A: MatrixLike) -> Array:
    """Return S·U for an orthonormal basis U of A's columns."""
    model = read_model(A)
    S.require_rows(model.a)
    if 0 in model.a.shape:
        return np.zeros((S.shape[0], 0))
    if model.is_wide:
        columns, is_range = wide_complement(WideDesign(model))
        if not is_range:
            columns = linalg.qr(columns)[0][:, columns.shape[1] :]
        return S.sketch_rows(in_memory(columns))[0]
    design, factor, _ = exact_factor(tall_design(model))
    sketched = np.asarray(S.sketch_rows(design.rows)[0]) / design.norms
    return factor.preconditioner.adjoint_times(sketched.conj().T).conj().T


def distortion(S: Sketch, A: MatrixLike, *, progress: bool = False) -> float:
    """Measure the least eps with (1 − eps)‖A·x‖ ≤ ‖S·A·x‖ ≤ (1 + eps)‖A·x‖ for every x.

    This costs about as much as exact leverage scores.

    Parameters
    ----------
    S : Sketch
    A : matrix of shape (m, n)
    progress : bool
        Show a progress bar.

    Returns
    -------
    float
        That eps. It is at least 1 if S·A has a lower rank than A.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> sla.distortion(sla.CountSketch(3, 100, rng=0), np.eye(100, 5)) >= 1
    True
    """
    with Job(progress, "distortion"):
        basis = _sketched_basis(require_sketch(S, "S"), A)
    d, rank = basis.shape
    if rank == 0 or d == 0:
        return float(rank > 0)
    values = singular_values(basis)
    return float(max(values[0] - 1, 1 - (values[-1] if d >= rank else 0)))
