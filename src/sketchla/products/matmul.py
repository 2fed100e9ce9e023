"""`matmul` and `gram`."""

import numpy as np

from sketchla._checks import count, exactly_one, flag, fraction, read_rng, require_memory
from sketchla._types import MatrixLike, Seed, double
from sketchla.products.plan import plan_product
from sketchla.products.probabilities import rule_probabilities
from sketchla.products.result import Product, sampled_product
from sketchla.products.sample import Sample
from sketchla.products.terms import Operands, Sizes, Terms
from sketchla.products.tolerance import Search
from sketchla.rows import Job, as_rows, in_memory
from sketchla.rows.summaries import why_not_finite
from sketchla.sketches.base import Sketch, require_sketch
from sketchla.sketches.sampling import CappedSampler


def _exact(operands: Operands, sizes: Sizes | None, rtol: float = 1e-4) -> Product:
    value = operands.terms.exact(sizes, rtol)
    try:
        value = operands.presenter()(value, operands.dtype)
    except ValueError:
        raise why_not_finite("the product", *operands.terms.sources) from None
    return Product(value, 0.0, operands.terms.count, True)


def _by_sketch(operands: Operands, sketch: Sketch) -> Product:
    sketched = Terms(tuple(map(in_memory, sketch.checked_sketches(*operands.terms.sources))))
    value = operands.presenter()(sketched.add_up(double(operands.dtype)), operands.dtype)
    return Product(value, None, sketch.shape[0], False)


def _by_tolerance(operands: Operands, rtol: float, confidence: float, rng: Seed) -> Product:
    search = Search(operands.terms, operands.dtype, rtol, confidence)
    if not (search.timing.worth_a_probe or search.timing.worth_a_scan):
        return _exact(operands, None, rtol)
    generator = read_rng(rng)
    plan = plan_product(operands.terms, search.timing, rtol, generator)
    if not (plan.hopeful or search.timing.worth_a_scan):
        return _exact(operands, None, rtol)
    found = search.run(plan, generator)
    if found is None:
        return _exact(operands, search.sizes, rtol)
    return sampled_product(*found, operands.presenter(), operands.dtype)


def _by_count(operands: Operands, s: int, rule: MatrixLike, replace: bool, rng: Seed) -> Product:
    terms, generator = operands.terms, read_rng(rng)
    p, sizes = rule_probabilities(terms, rule, generator)
    needed = np.count_nonzero(sizes.relative if sizes else p)
    if needed == 0 or (s >= needed and not replace):
        return _exact(operands, sizes)
    if replace:
        require_memory(48.0 * s, f"a sample of {s:,} terms", "ask for fewer")
        p = np.asarray(p)
        ends = np.cumsum(p)
        indices = np.searchsorted(ends, np.sort(generator.random(s)) * ends[-1], "right")
        expected, chance = s * p[indices], np.ones(s)
    else:
        indices, expected = CappedSampler(p, generator).draw(s)
        chance = 1 - expected
    sample = Sample.take(terms, sizes, indices, expected, chance, operands.dtype)
    value = sample.total()
    return sampled_product(
        sample, value, sample.variance(value), operands.presenter(), operands.dtype
    )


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
    with Job(progress, "product"):
        # Scaling commutes with a sketch, so it would change nothing there.
        if flag(balanced, "balanced") and sketch is None:
            operands.balance()
        if rtol is not None:
            return _by_tolerance(operands, fraction(rtol, "rtol"), confidence, rng)
        if samples is not None:
            return _by_count(operands, count(samples, "samples"), probabilities, replace, rng)
        return _by_sketch(operands, require_sketch(sketch, "sketch"))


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
    """Estimate A @ B from some of its n terms: column j of A times row j of B.

    Give exactly one of `rtol`, `samples` and `sketch`.

    Parameters
    ----------
    A, B : matrices or vectors of shapes (m, n) and (n, p)
        Dense, sparse, on disk, Dask or tensors.
    rtol : float, optional
        Keep ‖value − AB‖ ≤ rtol·‖AB‖ in the Frobenius norm, on any input. Where sampling cannot
        pay, the exact product is returned.
    confidence : float
        The share of seeds in which `rtol` must hold.
    samples : int, optional
        Use this many terms. The estimate is unbiased.
    probabilities : {"optimal", "uniform", "approximate", "leverage"} or array of shape (n,)
        With `samples`, how terms are drawn: by their norms; all alike; by norms guessed from 32
        coordinates; by the mean leverage of Aᵀ and B; or as given. "uniform", "approximate" and an
        array skip the scan, and so find NaN only in what they read.
    replace : bool
        With `samples`, draw independently: the textbook estimator. By default the terms are
        distinct and the large ones are kept exactly, which is more accurate.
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
    """
    options = rtol, confidence, samples, probabilities, replace, sketch, balanced, rng, progress
    return _approximate(Operands(as_rows(X, "X")), *options)
