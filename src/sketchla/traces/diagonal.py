"""`diagonal`."""

import math

import numpy as np

from sketchla._checks import count, flag, fraction, overflow, read_rng, require_memory
from sketchla._types import Array, MatrixLike, Seed, double, real
from sketchla.linalg.small import adjoint_product, orthonormal, safe_norms, singular_values
from sketchla.operators import Operator, RowsOperator
from sketchla.psd.approximation import read_square
from sketchla.rows import Job, deliver
from sketchla.traces.exact import exact_diagonal
from sketchla.traces.hutchinson import random_signs
from sketchla.traces.result import TraceResult

#: Fewer products say too little about their own noise.
_LEAST_PRODUCTS = 6
#: If the singular values of some random products are within this factor, no direction stands out.
_FLAT = 2.0


def diagonal(
    A: MatrixLike,
    products: int = 100,
    *,
    confidence: float = 0.95,
    rng: Seed = None,
    progress: bool = False,
) -> TraceResult:
    """Estimate the diagonal of a square operator from its products with random vectors.

    It is exact for a stored matrix or a `Kernel`, and for an operator of at most `products` rows.

    Parameters
    ----------
    A : (n, n) LinearOperator, matrix or Kernel
        It needs no adjoint. If it is symmetric, a few large eigenvalues add no error.
    products : int
        How many vectors to multiply. Four times as many halve the errors, or better.
    confidence : float
        The probability with which each entry lies within its own error.
    rng, progress
        As for `trace`.

    Returns
    -------
    TraceResult
        `value` and `error` have n entries.

    References
    ----------
    Baston and Nakatsukasa, arXiv:2201.10684.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> from scipy.sparse.linalg import aslinearoperator
    >>> u = np.linspace(1, 2, 500)
    >>> d = sla.diagonal(aslinearoperator(np.outer(u, u)), products=30, rng=0)
    >>> d.exact, np.allclose(d.value, u**2)
    (False, True)
    """
    matrix, generator = read_square(A, "A"), read_rng(rng)
    n, confidence = matrix.shape[0], fraction(confidence, "confidence")
    products = count(products, "products", min(n, _LEAST_PRODUCTS))
    rows = matrix.rows if isinstance(matrix, RowsOperator) else None
    is_exact = bool(rows) or n <= products
    with Job(flag(progress, "progress"), "diagonal"):
        if is_exact:
            values, errors, products = exact_diagonal(matrix), np.zeros(n), 0 if rows else n
        else:
            size = 5 * n * products * double(matrix.dtype).itemsize
            require_memory(size, f"{products:,} products", "ask for fewer")
            values, errors = _estimate(matrix, products, confidence, generator)
        values, errors = values.astype(matrix.dtype), errors.astype(real(matrix.dtype))
    if not np.isfinite(values).all():
        raise overflow("the diagonal")
    values, errors = (deliver(part, rows.device if rows else None) for part in (values, errors))
    return TraceResult(values, errors, is_exact, "diagonal" if is_exact else "hutchinson", products)


def _mean_and_errors(samples: Array, confidence: float) -> tuple[Array, Array]:
    """Average each row. Its entries are symmetric about their mean, so Student's t will do."""
    from scipy.special import stdtrit

    means, k = samples.mean(axis=1), samples.shape[1]
    spreads = safe_norms((samples - means[:, None]).T) / math.sqrt(k * (k - 1))
    return means, stdtrit(k - 1, (1 + confidence) / 2) * spreads


def _estimate(
    matrix: Operator, products: int, confidence: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Spend a third of the products on finding leading directions Q, and a third on A·Q."""
    n, dtype, third = matrix.shape[0], double(matrix.dtype), products // 3
    first = random_signs(rng, n, third, dtype)
    first_images = matrix.times(first)
    directions = first_images / (safe_norms(first_images).max() or 1.0)
    sizes = singular_values(adjoint_product(directions, directions))
    # The products of a matrix with no leading directions have about this condition.
    flat = _FLAT * (n**0.5 + third**0.5) / (n**0.5 - third**0.5)
    deflates = sizes[0] > flat**2 * sizes[-1]
    probes = random_signs(rng, n, products - third * (1 + deflates), dtype)
    images = matrix.times(probes)
    plain = _mean_and_errors(np.hstack([first * first_images, probes * images]), confidence)
    if not deflates:
        return plain
    basis = orthonormal(directions)
    known = matrix.times(np.ascontiguousarray(basis))
    images -= known @ adjoint_product(basis, probes)
    means, errors = _mean_and_errors(probes * images, confidence)
    # Deflation fills in what was zero, so on a nearly diagonal matrix it only adds noise.
    if safe_norms(errors[:, None]) >= safe_norms(plain[1][:, None]):
        return plain
    return means + np.einsum("ij,ij->i", known, basis.conj()), errors
