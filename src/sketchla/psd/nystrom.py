"""`nystrom`: a low-rank factor of a positive semidefinite matrix."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from sketchla._checks import (
    ConvergenceError,
    count,
    exactly_one,
    flag,
    fraction,
    read_rng,
    require_memory,
)
from sketchla._stored import Stored
from sketchla._types import MatrixLike, Seed, double
from sketchla.linalg.small import safe_norms
from sketchla.operators import Operator, as_operator
from sketchla.operators.hermitian import Probe, require_hermitian
from sketchla.operators.kernel import KernelOperator
from sketchla.psd.approximation import read_square, start_approximation
from sketchla.psd.growing import Approximation
from sketchla.psd.pivoted import PivotedCholesky, negligible_share
from sketchla.psd.sketched import SketchedCholesky
from sketchla.rows import Job, deliver
from sketchla.rows.entries import entry_rounding

#: A kernel that may be unsymmetric or indefinite is tested on this many of its points, since a
#: product with all of it would cost more than the approximation.
_TESTED_POINTS = 400
#: A Gaussian probe overstates a norm by more than this with probability below 1e-8.
_PROBE_SPREAD = 6
_REMEDY = "use svd"


@dataclass(frozen=True, eq=False, repr=False)
class NystromResult(Stored):
    """A ≈ factor·factorᴴ, and the difference is positive semidefinite.

    Attributes
    ----------
    factor : (n, k) array
        It has fewer columns than were asked for if nothing but rounding is left of A.
    pivots : (k,) array or None
        The rows and columns on which the approximation equals A. ``factor[pivots]`` is lower
        triangular. None for an operator.
    relative_error : float
        The trace of the difference, over that of A. For an operator it is an estimate.

    Examples
    --------
    >>> import sketchla as sla
    >>> sla.nystrom([[4.0, 0.0], [0.0, 0.0]], k=2).factor.tolist()
    [[2.0], [0.0]]
    """

    factor: Any
    pivots: Any
    relative_error: float

    def __repr__(self) -> str:
        return f"NystromResult(k={self.factor.shape[1]}, relative_error={self.relative_error:.2g})"


def nystrom(
    A: MatrixLike,
    k: int | None = None,
    *,
    error: float | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> NystromResult:
    """Approximate a positive semidefinite matrix by factor·factorᴴ.

    A `Kernel` or a stored matrix gets randomly pivoted Cholesky, which computes only k of a
    kernel's columns. An operator is multiplied by about 2k + 100 vectors.

    Parameters
    ----------
    A : (n, n) Kernel, matrix or LinearOperator
    k : int, optional
        The rank.
    error : float, optional
        In place of k: the share of the trace that may be left.
    rng : int, Generator or None
    progress : bool

    Returns
    -------
    NystromResult

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> K = sla.Kernel(np.linspace(0, 1, 1000), "rbf", gamma=1.0)
    >>> n = sla.nystrom(K, error=1e-8, rng=0)
    >>> n.factor.shape[1] < 10, n.relative_error <= 1e-8
    (True, True)
    """
    matrix, generator = read_square(A, "A"), read_rng(rng)
    exactly_one(k=k, error=error)
    n = matrix.shape[0]
    rank, share = (n, fraction(error, "error")) if k is None else (count(k, "k"), 0.0)
    if rank > n:
        raise ValueError(f"k is {rank:,}, but A has only {n:,} rows; ask for at most that many")
    if k is not None:
        require_memory(n * rank * double(matrix.dtype).itemsize, f"k={rank:,}", "ask for fewer")
    with Job(flag(progress, "progress"), "nystrom"):
        found = approximate(matrix, rank, share, generator)
    left = found.relative_error
    if k is None and left > share:
        raise ConvergenceError(
            f"nystrom: the {left:.1e} of A's trace that is left is rounding; ask for a larger error"
        )
    factor = found.take_factor().astype(matrix.dtype, copy=False)
    if not isinstance(found, PivotedCholesky):
        return NystromResult(factor, None, left)
    device = found.rows.device
    return NystromResult(deliver(factor, device), deliver(found.pivots, device), left)


def approximate(
    matrix: Operator, rank: int, share: float, rng: np.random.Generator
) -> Approximation:
    """Return the checked approximation of this rank, or one that leaves this share of the trace."""
    # The checks draw from their own stream, so a kernel and its stored copy get the same pivots.
    checking, probe = np.random.default_rng(rng.integers(2**63)), None
    if isinstance(matrix, KernelOperator):
        _test_some_points(matrix, checking)
    else:
        probe = require_hermitian(matrix, checking, _REMEDY)
    found = start_approximation(matrix, rng, refined=True)
    if isinstance(found, SketchedCholesky):
        _extend_sketch(found, rank, share)
    else:
        found.extend(rank, share * found.trace)
    if found.is_indefinite or (probe and _leaves_too_much(found, probe)):
        raise _indefinite(matrix.name)
    return found


def _extend_sketch(found: SketchedCholesky, rank: int, share: float) -> None:
    # The estimate of the trace improves as the factor grows, so the target moves.
    reached = -1
    while found.rank > reached:
        reached = found.rank
        found.extend(rank + math.isqrt(rank) + 5, share * found.trace)
    found.truncate(rank, share * found.trace)


def _indefinite(name: str) -> ValueError:
    return ValueError(
        f"{name} is not positive semidefinite: it has a negative eigenvalue; "
        'use eigh(which="magnitude") for such a matrix'
    )


def _test_some_points(matrix: KernelOperator, rng: np.random.Generator) -> None:
    rows = matrix.rows
    if rows.is_semidefinite:
        return
    chosen = rng.choice(rows.shape[0], min(rows.shape[0], _TESTED_POINTS), replace=False)
    tile = rows.tile(chosen, chosen)
    require_hermitian(as_operator(tile.astype(rows.dtype), rows.name), rng, _REMEDY)
    values = linalg.eigvalsh(tile, check_finite=False)
    if values[0] < -negligible_share(entry_rounding(rows)) * np.abs(tile.diagonal()).max():
        raise _indefinite(rows.name)


def _leaves_too_much(found: Approximation, probe: Probe) -> bool:
    """Tell whether A − F·Fᴴ is larger than a semidefinite matrix of its trace can be."""
    factor = found.factor
    left = probe.products - factor @ (probe.vectors.conj().T @ factor).conj().T
    noise = negligible_share(float(np.finfo(found.matrix.dtype).eps)) * probe.norm
    return float(np.median(safe_norms(left))) > _PROBE_SPREAD * found.trace_left + noise
