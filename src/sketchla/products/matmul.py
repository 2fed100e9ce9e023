"""`matmul` and `gram`."""

from sketchla._checks import count, exactly_one, flag, fraction, non_negative
from sketchla._types import MatrixLike, Seed
from sketchla.products.methods import by_count, by_sketch, by_tolerance, exact_product
from sketchla.products.operands import Operands
from sketchla.products.plan import plan_product, term_flops
from sketchla.products.result import Product
from sketchla.rows import Job, as_rows
from sketchla.sketches.base import Sketch, require_sketch


def _approximate(
    operands: Operands,
    rtol: float | None,
    confidence: float,
    samples: int | None,
    probabilities: MatrixLike,
    replace: bool,
    sketch: Sketch | None,
    balanced: bool,
    rng: Seed,
    progress: bool,
    center: bool = False,
) -> Product:
    exactly_one(rtol=rtol, samples=samples, sketch=sketch)
    confidence, replace = fraction(confidence, "confidence"), flag(replace, "replace")
    if samples is None and not (isinstance(probabilities, str) and probabilities == "optimal"):
        raise ValueError(
            "probabilities goes with samples=; rtol needs the optimal rule, since a rule that "
            "skips the scan can miss one huge term"
        )
    if samples is None and replace:
        raise ValueError("replace=True goes with samples=")
    if rtol is not None and non_negative(rtol, "rtol") >= 1:
        raise ValueError(f"rtol must be less than 1, not {rtol}; for 5%, pass 0.05")
    with Job(progress, "product"):
        if center:
            operands = operands.centred()
        # Scaling commutes with a sketch and with the exact sum, so it would change nothing there.
        if flag(balanced, "balanced") and sketch is None and rtol != 0:
            operands = operands.balanced()
        if samples is not None:
            return by_count(operands, count(samples, "samples"), probabilities, replace, rng)
        if rtol is None:
            return by_sketch(operands, require_sketch(sketch, "sketch"))
        if rtol == 0:
            return exact_product(operands, None, 0)
        terms, rtol = operands.terms, float(rtol)
        plan = plan_product(terms.sources, operands.output.dtype, term_flops(terms.stored), rtol)
        return by_tolerance(operands, plan, rtol, confidence, rng)


def matmul(
    A: MatrixLike,
    B: MatrixLike,
    *,
    rtol: float | None = None,
    confidence: float = 0.95,
    samples: int | None = None,
    probabilities: MatrixLike = "optimal",
    replace: bool = False,
    sketch: Sketch | None = None,
    balanced: bool = False,
    rng: Seed = None,
    progress: bool = False,
) -> Product:
    """Estimate the product A @ B by sampling, with an error bar.

    The product is a sum of n terms, each a column of A times the matching row of B. The estimate
    is a weighted sum of some of them.

    Give exactly one of `rtol`, `samples` and `sketch`.

    Parameters
    ----------
    A, B : matrices or vectors of shapes (m, n) and (n, p)
        Dense, sparse, on disk, Dask or tensors.
    rtol : float, optional
        The relative error to allow, in the Frobenius norm: ‖value − AB‖ ≤ rtol·‖AB‖ on any input.
        If sampling would not be quicker, all terms are added up: in single precision, with a
        random check, where that saves time, and otherwise exactly. ``rtol=0`` is always exact.
    confidence : float
        The probability with which `rtol` must hold.
    samples : int, optional
        Use this many terms. The estimate is unbiased.
    probabilities : {"optimal", "uniform", "approximate", "leverage"} or array of shape (n,)
        With `samples`, how likely each term is to be drawn. "optimal" goes by the terms' norms,
        "uniform" treats them alike, "approximate" guesses each norm from 32 coordinates, and
        "leverage" takes the mean of the leverage scores of Aᵀ and B. "uniform", "approximate" and
        an array do not read all of A and B until you ask for the result's error, so a NaN outside
        the sample is found only then.
    replace : bool
        With `samples`, draw with replacement, as the textbook estimator does. By default no term is
        drawn twice and the largest are always included, which is more accurate.
    sketch : Sketch, optional
        Return (A·Sᵀ)(S·B) for this sketch with n columns.
    balanced : bool
        Sample, and measure `rtol` and `error`, after scaling A's rows and B's columns to unit norm.
        Use it when they have different units: the Frobenius norm ignores small entries.
    rng : int, Generator or None
        The seed.
    progress : bool
        Show a progress bar.

    Returns
    -------
    Product

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> X = np.random.default_rng(0).random((20_000, 30))
    >>> p = sla.matmul(X.T, X, samples=1000, rng=0)
    >>> bool(np.linalg.norm(p.value - X.T @ X) < 2 * p.error < 0.1 * np.linalg.norm(p.value))
    True
    """
    options = rtol, confidence, samples, probabilities, replace, sketch, balanced, rng, progress
    return _approximate(Operands.of(A, B), *options)


def gram(
    X: MatrixLike,
    *,
    center: bool = False,
    rtol: float | None = None,
    confidence: float = 0.95,
    samples: int | None = None,
    probabilities: MatrixLike = "optimal",
    replace: bool = False,
    sketch: Sketch | None = None,
    balanced: bool = False,
    rng: Seed = None,
    progress: bool = False,
) -> Product:
    """Estimate XᴴX from some of X's rows. The value is Hermitian and positive semidefinite.

    Parameters
    ----------
    X : matrix of shape (n, m), or a vector
    center : bool
        Subtract each column's mean first, which gives n − 1 times the covariance matrix. X is not
        copied, sparse input stays sparse, and large offsets cost no accuracy. It takes one more
        pass.
    rtol, confidence, samples, probabilities, replace, sketch, balanced, rng, progress
        As in `matmul`.

    Returns
    -------
    Product

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> X = np.random.default_rng(0).random((50_000, 500))
    >>> p = sla.gram(X, rtol=0.05, rng=0)
    >>> p.exact, bool(np.linalg.norm(p.value - X.T @ X) < 0.05 * np.linalg.norm(X.T @ X))
    (False, True)
    >>> sla.gram([[1, 10], [3, 10]], center=True, rtol=0).value
    array([[2., 0.],
           [0., 0.]])
    """
    options = rtol, confidence, samples, probabilities, replace, sketch, balanced, rng, progress
    return _approximate(Operands.of_rows(as_rows(X, "X")), *options, flag(center, "center"))
