"""`sketchla demo`."""

import math
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np

import sketchla as sla
from sketchla.cli import options, report

PRODUCT_SHAPE = 100_000, 1_000
LSTSQ_SHAPE = 300_000, 200
PCA_SHAPE = 20_000, 2_000
COMPONENTS = 20
RTOL = 0.05


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result and the best time of two runs; the first compiles what the second uses."""
    best = math.inf
    for _ in range(2):
        start = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - start)
    return result, best


def _comparison(task: str, seconds: tuple[float, float], errors: list[float]) -> dict[str, Any]:
    sides = zip(("numpy", "sketchla"), seconds, errors, strict=True)
    timings = {name: {"seconds": taken, "error": float(error)} for name, taken, error in sides}
    return {"task": task, **timings, "speedup": seconds[0] / seconds[1]}


def _product(rng: np.random.Generator) -> dict[str, Any]:
    m, n = PRODUCT_SHAPE
    x = rng.random((m, n))
    x *= rng.lognormal(size=(m, 1))
    exact, theirs = _timed(lambda: x.T @ x)
    product, ours = _timed(lambda: sla.gram(x, rtol=RTOL, rng=rng))
    error = np.linalg.norm(product.value - exact) / np.linalg.norm(exact)
    task = f"Product X.T @ X, X {m:,} x {n:,} with positive entries, to within {RTOL:.0%}"
    return _comparison(task, (theirs, ours), [0.0, float(error)])


def _least_squares(rng: np.random.Generator) -> dict[str, Any]:
    m, n = LSTSQ_SHAPE
    # The lower half repeats the upper with opposite noise, so the optimum is known exactly.
    half, noise = rng.standard_normal((m // 2, n)), rng.standard_normal(m // 2)
    a, truth = np.vstack([half, half]), rng.standard_normal(n)
    b = a @ truth + np.concatenate([noise, -noise])
    reference, theirs = _timed(lambda: np.linalg.lstsq(a, b)[0])
    x, ours = _timed(lambda: sla.lstsq(a, b, rng=rng).x)
    errors = [float(np.linalg.norm(v - truth) / np.linalg.norm(truth)) for v in (reference, x)]
    return _comparison(f"Least squares, A {m:,} x {n:,}, to full accuracy", (theirs, ours), errors)


def _pca(rng: np.random.Generator) -> dict[str, Any]:
    m, n = PCA_SHAPE
    # Variances fall as 1/j, slowly and with no gap, which is hard for an iteration.
    x = rng.random((m, n))
    x /= np.sqrt(np.arange(1, n + 1))
    # For tall data the covariance matrix is several times quicker than `numpy.linalg.svd`.
    exact, theirs = _timed(lambda: np.linalg.eigh(np.cov(x.T))[0][::-1][:COMPONENTS])
    variances, ours = _timed(lambda: sla.pca(x, COMPONENTS, rng=rng).variances)
    error = float(np.abs(variances / exact - 1).max())
    task = f"PCA, X {m:,} x {n:,}, {COMPONENTS} components, against eigh of the covariance matrix"
    return _comparison(task, (theirs, ours), [0.0, error])


@click.command()
@options.seed
@options.as_json
def demo(seed: int | None, as_json: bool) -> None:
    """Time a product, a least-squares solve and a PCA beside NumPy's, on generated data.

    \b
    Example:
      sketchla demo --seed 0
    """
    rng, results = np.random.default_rng(seed), {}
    if not as_json:
        click.echo("Each time is the better of two runs; the first warms the compiled kernels.\n")
    for name, compare in (("product", _product), ("lstsq", _least_squares), ("pca", _pca)):
        result = results[name] = compare(rng)
        if not as_json:
            click.echo(result["task"])
            theirs, ours = result["numpy"], result["sketchla"]
            lines = [
                [title, f"{side['seconds']:.3f} s", f"{side['error']:.1e}", f"{speed:.1f}x"]
                for title, side, speed in (
                    ("NumPy", theirs, 1),
                    ("sketchla", ours, result["speedup"]),
                )
            ]
            report.print_table(["", "time", "true relative error", "speed"], lines)
    if as_json:
        report.print_json(results)
