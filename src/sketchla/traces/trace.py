"""`trace` and `logdet`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sketchla._checks import flag, fraction, non_negative, overflow, read_rng
from sketchla._plans import run_plan
from sketchla._types import Array, MatrixLike, Seed
from sketchla.operators.hermitian import require_hermitian
from sketchla.psd.approximation import read_square
from sketchla.rows import Job
from sketchla.traces.exact import exact_trace
from sketchla.traces.forms import Evaluator, Quadrature, plain_forms
from sketchla.traces.functions import read_function
from sketchla.traces.hutchinson import Estimate, Hutchinson
from sketchla.traces.plan import Exact, Method, Sample, methods
from sketchla.traces.problem import Problem
from sketchla.traces.result import TraceResult
from sketchla.traces.spectrum import Interval, enclose_spectrum


def trace(
    A: MatrixLike,
    function: str | Callable[[Array], Any] | None = None,
    *,
    ridge: float = 0.0,
    rtol: float = 0.01,
    atol: float = 0.0,
    confidence: float = 0.95,
    rng: Seed = None,
    progress: bool = False,
) -> TraceResult:
    """Estimate the trace of A + ridge·I, or of a function of it.

    The exact value is returned where that is cheaper, and the result says so.

    Parameters
    ----------
    A : (n, n) matrix, LinearOperator or Kernel
        With a function it must be symmetric or Hermitian. An operator needs no adjoint.
    function : {"inverse", "log", "sqrt", "exp"} or function, optional
        The first two need a positive definite matrix, and "sqrt" a semidefinite one. A function
        of your own maps an array of eigenvalues to real numbers.
    ridge : float
        Added to the diagonal.
    rtol, atol : float
        The error is at most the larger of rtol times the value and atol. With both zero the value
        is exact.
    confidence : float
        The probability with which that holds.
    rng : int, Generator or None
        The seed of the probes.
    progress : bool
        Show a progress bar, and the estimate so far.

    Returns
    -------
    TraceResult

    Raises
    ------
    ConvergenceError
        If the tolerance is out of reach, as `rtol` is for a large matrix whose value is near zero.

    References
    ----------
    Meyer, Musco, Musco and Woodruff, arXiv:2010.09649, for deflation. Ubaru, Chen and Saad (2017),
    for Lanczos quadrature.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> from scipy.sparse.linalg import LinearOperator
    >>> n = 20_000
    >>> A = LinearOperator((n, n), lambda x: 3 * x + np.roll(x, 1) + np.roll(x, -1), dtype=float)
    >>> t = sla.trace(A, "inverse", rng=0)
    >>> t.exact, bool(abs(t.value - n / 5**0.5) < t.error < 0.01 * t.value)
    (False, True)
    """
    problem = read_problem(A, function, ridge, rtol, atol, confidence)
    generator = read_rng(rng)
    with Job(flag(progress, "progress"), "trace") as job:
        return find_trace(problem, methods(problem), generator, job)


def logdet(
    A: MatrixLike,
    ridge: float = 0.0,
    *,
    rtol: float = 1e-3,
    atol: float = 0.0,
    confidence: float = 0.95,
    rng: Seed = None,
    progress: bool = False,
) -> TraceResult:
    """Estimate the logarithm of the determinant of A + ridge·I, which must be positive definite.

    The exact value is returned where that is cheaper, and the result says so.

    Parameters
    ----------
    A, ridge, rtol, atol, confidence, rng, progress
        As for `trace`. To compare two likelihoods, give `atol` and set `rtol` to zero.

    Returns
    -------
    TraceResult

    Examples
    --------
    >>> import sketchla as sla
    >>> sla.logdet([[2.0, 1.0], [1.0, 2.0]], ridge=1.0)
    TraceResult(2.0794415, exact=True, method='cholesky', products=8)
    """
    options = {"rtol": rtol, "atol": atol, "confidence": confidence}
    return trace(A, "log", ridge=ridge, **options, rng=rng, progress=progress)


def read_problem(
    A: MatrixLike,
    function: object = None,
    ridge: float = 0.0,
    rtol: float = 0.01,
    atol: float = 0.0,
    confidence: float = 0.95,
) -> Problem:
    """Check the user's arguments."""
    if non_negative(rtol, "rtol") >= 1:
        raise ValueError(f"rtol must be below 1, not {rtol}")
    return Problem(
        read_square(A, "A"),
        read_function(function),
        non_negative(ridge, "ridge"),
        float(rtol),
        non_negative(atol, "atol"),
        fraction(confidence, "confidence"),
    )


def _sample(
    problem: Problem, method: Sample, norm: float, rng: np.random.Generator, job: Job
) -> Estimate:
    if method.nystrom_rank:
        job.report("approximating")
        matrix = problem.whitened(method.nystrom_rank, rng, is_semidefinite=method.is_semidefinite)
    else:
        matrix = problem.rescaled(
            norm, reads_entries=method.reads_entries, is_semidefinite=method.is_semidefinite
        )
    function = problem.function
    evaluate: Evaluator = partial(plain_forms, matrix.matrix)
    if function:
        if matrix.floor is not None and function.ends == ("low",):
            interval = Interval(matrix.floor, math.inf)
        else:
            job.report("bounding the spectrum")
            interval = enclose_spectrum(problem, matrix, method.bounding_width, rng)
        evaluate = Quadrature(matrix, function, interval, method)
    return Hutchinson(problem, matrix, evaluate, rng, job).run(method)


def find_trace(
    problem: Problem, plan: Sequence[Method], rng: np.random.Generator, job: Job
) -> TraceResult:
    """Run a plan."""
    counted, norm = problem.counted, 0.0
    if problem.function:
        probe = require_hermitian(problem.matrix, rng, "use Aᴴ·A, whose eigenvalues are real")
        norm, counted.products = probe.norm, probe.vectors.shape[1]

    def attempt(method: Method) -> TraceResult:
        # The estimates share one budget, so that together they never take long for nothing.
        counted.limit = math.inf if isinstance(method, Exact) else method.most_products
        if isinstance(method, Exact):
            value, error, name = exact_trace(problem, method), 0.0, str(method.name)
        else:
            found = _sample(problem, method, norm, rng, job)
            value, error = found.value, float(found.noise + found.bias + found.rounding)
            name = "lanczos" if problem.function else "hutchinson"
        if not np.isfinite(value):
            raise overflow("the trace")
        is_exact = isinstance(method, Exact)
        return TraceResult(np.array(value).item(), error, is_exact, name, counted.products)

    return run_plan(plan, attempt, "cannot estimate the trace of A", "raise rtol, or add a ridge")
