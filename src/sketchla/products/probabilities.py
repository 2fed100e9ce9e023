"""The rules that give each term a probability, and the textbook estimator's error under them.

The estimator and its optimal rule are Drineas, Kannan and Mahoney's (SIAM J. Comput. 36, 2006).
"""

import numpy as np

from sketchla._checks import choice, count, overflow, read_rng
from sketchla._types import FLOAT64, Array, MatrixLike, Seed, double
from sketchla.design.model import Model
from sketchla.kernels.block import Block, times_power_of_two
from sketchla.products.operands import Operands
from sketchla.products.terms import Sizes, Terms, frobenius
from sketchla.rows import Job, Rows, View, as_rows, require_aligned
from sketchla.subspace.leverage import model_leverage

RULES = ("optimal", "uniform", "approximate", "leverage")
# The approximate rule reads four runs of eight coordinates, and gives this share to uniform.
_UNIFORM_SHARE = 0.2


def _coordinates(block: Block) -> Block:
    starts = np.linspace(0, block.shape[1] - 8, 4).astype(np.intp)
    return block.columns((starts[:, None] + np.arange(8)).ravel())


def _few_coordinates(rows: Rows) -> Rows:
    return rows if rows.shape[1] <= 32 else View(_coordinates, [rows], 32, rows.dtype)


def _normalised(weights: Array) -> Array:
    weight = weights.sum()
    return weights / weight if weight else np.full(len(weights), 1 / max(len(weights), 1))


def _given(terms: Terms, probabilities: MatrixLike, sizes: Sizes | None) -> Array:
    rows = as_rows(probabilities, "probabilities")
    if rows.shape != (terms.count, 1) or rows.dtype.kind == "c":
        raise ValueError(
            f"probabilities must hold one real number for each of the {terms.count} terms"
        )
    require_aligned(*terms.stored, rows)
    given = rows.dense(FLOAT64)[:, 0]
    if not ((given >= 0).all() and abs(given.sum() - 1) <= 1e-5):
        raise ValueError("probabilities must be finite, not negative, and add up to 1")
    if not given.all():
        sizes = sizes or terms.scan()
        missed = np.flatnonzero((given == 0) & (sizes.left > 0) & (sizes.right > 0))
        if missed.size:
            raise ValueError(
                f"probabilities is 0 for term {missed[0]}, which is not zero, so the result would "
                "be biased; mix in a uniform share"
            )
    return _normalised(given)


def rule_probabilities(
    terms: Terms, rule: MatrixLike, rng: np.random.Generator, sizes: Sizes | None = None
) -> tuple[Array, Sizes | None]:
    """Return the probabilities, and the terms' sizes if they were given or had to be scanned."""
    if not isinstance(rule, str):
        return _given(terms, rule, sizes), sizes
    if choice(rule, "probabilities", RULES) == "optimal":
        sizes = sizes or terms.scan()
        return _normalised(sizes.relative), sizes
    uniform = _normalised(np.ones(terms.count))
    if rule == "approximate":
        rough = Terms(*map(_few_coordinates, terms.sources)).scan().relative
        return (1 - _UNIFORM_SHARE) * _normalised(rough) + _UNIFORM_SHARE * uniform, sizes
    if rule == "leverage":
        scores = [_normalised(model_leverage(Model(rows), 0.5, rng)) for rows in terms.sources]
        # A score can round to zero for a term that is not zero.
        return _normalised(np.maximum(np.mean(scores, axis=0), 1e-9 * uniform)), sizes
    return uniform, sizes


def sampling_probabilities(
    A: MatrixLike,
    B: MatrixLike,
    probabilities: MatrixLike = "optimal",
    *,
    rng: Seed = None,
    progress: bool = False,
) -> Array:
    """Return the probability with which `matmul` draws each column of A, and its row of B.

    Parameters
    ----------
    A, B : matrices or vectors of shapes (m, n) and (n, p)
    probabilities : {"optimal", "uniform", "approximate", "leverage"} or array
        See `matmul`.
    rng : int, Generator or None
        The seed, used only by "leverage".
    progress : bool
        Show a progress bar.

    Returns
    -------
    ndarray of shape (n,)
        In float64, adding up to 1. They are uniform if every term is zero.

    Examples
    --------
    >>> import sketchla as sla
    >>> sla.sampling_probabilities([[1, 3]], [[1], [1]])
    array([0.25, 0.75])
    """
    terms = Operands.of(A, B).terms
    with Job(progress, "probabilities"):
        return np.asarray(rule_probabilities(terms, probabilities, read_rng(rng))[0])


def matmul_mse(
    A: MatrixLike,
    B: MatrixLike,
    *,
    samples: int,
    probabilities: MatrixLike = "optimal",
    rng: Seed = None,
    progress: bool = False,
) -> float:
    """Return the mean squared Frobenius error of ``matmul(..., replace=True)``.

    It is (Σ cⱼ²/pⱼ − ‖AB‖²)/samples, where cⱼ is the norm of term j and pⱼ its probability. This
    function computes the exact product, so it costs more than ``A @ B``.

    Parameters
    ----------
    A, B : matrices or vectors of shapes (m, n) and (n, p)
    samples : int
    probabilities : {"optimal", "uniform", "approximate", "leverage"} or array
        See `matmul`.
    rng : int, Generator or None
        The seed, used only by "leverage".
    progress : bool
        Show a progress bar.

    Returns
    -------
    float

    Examples
    --------
    >>> import sketchla as sla
    >>> round(sla.matmul_mse([[3, 4]], [[1, 0], [0, 1]], samples=2, probabilities="uniform"), 9)
    12.5
    """
    samples, terms = count(samples, "samples"), Operands.of(A, B).terms
    with Job(progress, "mean squared error"):
        sizes = terms.scan()
        p = rule_probabilities(terms, probabilities, read_rng(rng), sizes)[0]
        filled = np.flatnonzero(sizes.relative)
        second_moment = (sizes.relative[filled] ** 2 / p[filled]).sum()
        norm = frobenius(times_power_of_two(terms.add_up(double(terms.dtype)), -sizes.exponent))
        mse = np.ldexp(max(second_moment - norm**2, 0) / samples, 2 * sizes.exponent)
    if not np.isfinite(mse):
        raise overflow("the mean squared error")
    return float(mse)
