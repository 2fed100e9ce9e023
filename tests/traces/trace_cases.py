"""Matrices with known spectra, and a way to force the random route on them."""

import numpy as np

from sketchla.operators import Operator
from sketchla.rows import Job
from sketchla.traces.plan import Sample
from sketchla.traces.trace import find_trace, read_problem

FUNCTIONS = {None: np.positive, "inverse": np.reciprocal, "log": np.log}
SPECTRA = {
    "flat": lambda n: np.linspace(2, 3, n),
    "decaying": lambda n: 1 / np.arange(1, n + 1),
    "spiked": lambda n: np.r_[1e3, 300, np.linspace(2, 3, n - 4), 0.02, 0.005],
    "condition 1e8": lambda n: np.geomspace(1, 1e-8, n),
}


class Plain(Operator):
    """An array without the overhead of passes or of checks."""

    def __init__(self, array):
        self.array, self.name, self.shape, self.dtype = array, "A", array.shape, array.dtype

    def times(self, vectors):
        return self.array @ vectors

    adjoint_times = times


def with_spectrum(values, dtype=float, seed=0):
    rng, n = np.random.default_rng(seed), len(values)
    entries = rng.standard_normal((n, n)) + (
        1j * rng.standard_normal((n, n)) if dtype is complex else 0
    )
    Q = np.linalg.qr(entries)[0]
    A = (Q * values) @ Q.conj().T
    return (A + A.conj().T) / 2


def sampled(A, function=None, seed=0, *, method=None, **options):
    """Estimate a trace with no exact method to fall back on."""
    problem = read_problem(A, function, **options)
    n, is_stored = problem.matrix.shape[0], isinstance(A, np.ndarray) or hasattr(A, "nnz")
    plan = [Sample(most_rank=n // 2, reads_entries=is_stored)._replace(**method or {})]
    with Job() as job:
        return find_trace(problem, plan, np.random.default_rng(seed), job)
