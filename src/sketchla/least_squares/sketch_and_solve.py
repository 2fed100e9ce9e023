"""Approximate least squares from one sketch."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import exactly_one, fraction
from sketchla._stored import Stored
from sketchla._types import Array, MatrixLike, Seed, double, real
from sketchla.design.model import read_model
from sketchla.kernels.block import Block
from sketchla.kernels.dense.block import as_block
from sketchla.least_squares.factorization import lstsq
from sketchla.least_squares.fit import present
from sketchla.least_squares.plan import sketch_pays
from sketchla.least_squares.problem import read_targets
from sketchla.least_squares.result import brief
from sketchla.rows import Job, View, in_memory
from sketchla.rows.summaries import column_norms
from sketchla.sketches.base import Sketch, require_sketch
from sketchla.sketches.row_sample import RowSample
from sketchla.sketches.sparse import SparseStack


@dataclass(frozen=True, repr=False, eq=False)
class SketchedSolution(Stored):
    """An approximate least-squares solution.

    Attributes
    ----------
    x : array of shape (n,) or (n, k)
    residual_norm : float or array of shape (k,)
        The true ‖Ax − b‖, not the sketch's.
    rows : int
        The rows of the problem that was solved.
    exact : bool
        Whether the full problem was solved, because a sketch would not have been quicker.

    Examples
    --------
    >>> import sketchla as sla
    >>> sla.sketch_and_solve([[1.0], [1.0]], [1.0, 3.0], eps=0.1).exact
    True
    """

    x: Any
    residual_norm: Any
    rows: int
    exact: bool

    def __repr__(self) -> str:
        return (
            f"SketchedSolution(x={brief(self.x)}, residual_norm={brief(self.residual_norm)}, "
            f"rows={self.rows}, exact={self.exact})"
        )


def rows_for(n: int, eps: float) -> int:
    """Size a sketch by the excess squared residual, which is about χ²ₙ/(d − n) of the best."""
    return n + math.ceil(1.5 * (n + 4 * math.sqrt(n) + 6) / (2 * eps + eps**2))


def _residual_rows(x: Array, a: Block, b: Block) -> Block:
    return as_block(a.entries_of(b, x.dtype) - a.entries_of(a.times(x), x.dtype))


def sketch_and_solve(
    A: MatrixLike,
    b: MatrixLike,
    *,
    eps: float | None = None,
    sketch: Sketch | None = None,
    rng: Seed = None,
    progress: bool = False,
) -> SketchedSolution:
    """Minimise ‖S(Ax − b)‖ in the place of ‖Ax − b‖.

    The residual is nearly optimal, but **single coefficients can be far off**: x may move a long
    way in any direction that changes Ax little. Use it to predict, and `lstsq` to read
    coefficients.

    Parameters
    ----------
    A : matrix of shape (m, n)
    b : vector of length m, or matrix with m rows
    eps : float, optional
        Keep each residual within a factor 1 + eps of the best, in at least 95% of seeds. The sketch
        has at most 2(n + 10)/eps rows.
    sketch : Sketch, optional
        Use this sketch instead.
    rng : int, Generator or None
        The seed, used only with `eps`.
    progress : bool
        Show a progress bar.

    Returns
    -------
    SketchedSolution

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> rng = np.random.default_rng(0)
    >>> A, b = rng.standard_normal((20_000, 10)), rng.standard_normal(20_000)
    >>> rough = sla.sketch_and_solve(A, b, eps=0.1, rng=0)
    >>> rough.rows, rough.residual_norm < 1.1 * sla.lstsq(A, b).residual_norm
    (215, True)
    """
    exactly_one(eps=eps, sketch=sketch)
    model = read_model(A)
    a, (m, n) = model.a, model.a.shape
    targets = read_targets(b, model)
    with Job(progress, "sketch and solve"):
        if sketch is None:
            d = rows_for(n, fraction(eps, "eps"))
            if not sketch_pays(a, d, 8):
                fit = lstsq(a, targets, rng=rng)
                return SketchedSolution(fit.x, fit.residual_norm, m, True)
            sketch = SparseStack(d, m, rng=rng)
        if require_sketch(sketch, "sketch").shape[0] < min(m, n) and not isinstance(
            sketch, RowSample
        ):
            raise ValueError(f"{sketch!r} cannot keep A's {n} columns apart; give it more rows")
        small_a, small_b = map(in_memory, sketch.checked_sketches(a, targets), "Ab")
        small_a.stored_eps = a.stored_eps
        dtype = np.promote_types(a.dtype, targets.dtype)
        x = lstsq(small_a, small_b, rcond=model.default_cutoff, rng=0).x.astype(dtype)
        build = partial(_residual_rows, x.astype(double(dtype)))
        residuals = View(build, [a, targets], targets.shape[1], double(dtype))
        norms = column_norms(residuals)
        norms = present(norms, norms.dtype if targets.is_vector else real(dtype), a, targets)
    return SketchedSolution(present(x, dtype, a, targets), norms, sketch.shape[0], False)
