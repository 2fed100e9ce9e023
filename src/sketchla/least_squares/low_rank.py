"""Preconditioning the normal equations by their Nyström approximation.

Frangella, Tropp and Udell, arXiv:2110.02820. The rank doubles while the steps that a doubling
should save cost more than it does.
"""

import math
from typing import NamedTuple

import numpy as np

from sketchla._types import Array
from sketchla.design.design import FAINT_RIDGE, Design
from sketchla.least_squares.iterative import IterativeSolver
from sketchla.operators import Operator
from sketchla.psd.approximation import start_approximation
from sketchla.psd.preconditioner import NystromPreconditioner

#: The rank of the first approximation.
FIRST_RANK = 32
#: Without a ridge, rounding leaks into the null space by ε over this share of the top eigenvalue.
_LEAST_LEVEL = 1e-5
#: Where singular values fall as 1/j, doubling the rank divides the largest one left by this.
_USUAL_GAIN = 4


class LowRank(NamedTuple):
    """Conjugate gradients with a Nyström preconditioner. Costs are counted in plain steps."""

    steps: int
    most_rank: int
    #: One more vector in a block of products, and in the factor that each step applies.
    vector_cost: float
    column_cost: float
    #: What making the factor takes, for each square of its rank.
    square_cost: float


class _Normal(Operator):
    """S·AᴴA·S for a design without its ridge."""

    def __init__(self, design: Design, scales: Array) -> None:
        self._design, self._scales = design._replace(penalty=None), scales
        self.name, self.shape, self.dtype = design.rows.name, (len(scales),) * 2, design.dtype

    def times(self, vectors: Array) -> Array:
        product: Array = self._scales * self._design.normal_times(vectors * self._scales)[0]
        return product

    adjoint_times = times


def _steps(condition: float, digits: float) -> float:
    """Return the steps that conjugate gradients take at most."""
    root = math.sqrt(max(condition, 1.01))
    return digits * math.log(10) / math.log1p(2 / (root - 1))


def prepare_low_rank(
    method: LowRank, design: Design, rtol: float, rng: np.random.Generator
) -> IterativeSolver:
    """Return the solver for a measured design."""
    # Only under a ridge can columns be scaled without changing which solution is found.
    is_unique = design.ridge_share > FAINT_RIDGE
    scales = np.ones(len(design.norms)) if is_unique else design.norms / design.norms.max()
    ridges = 0 * scales if design.penalty is None else (scales * design.penalty / design.norms) ** 2
    scales, ridge = scales[:, None], float(np.median(ridges))
    approximation = start_approximation(_Normal(design, scales), rng)
    rank, digits = FIRST_RANK, -math.log10(max(rtol, 1e-16))
    while True:
        approximation.extend(rank)
        squares = approximation.squares
        least = 0.0 if is_unique else _LEAST_LEVEL * squares.max(initial=0)
        # The mean of the eigenvalues that are left stands for their bulk, and is at most the last.
        level = max(approximation.trace_left / (len(scales) - approximation.rank), least)
        if approximation.rank < rank or rank == method.most_rank:
            break
        excess = _USUAL_GAIN * float(squares.min()) / (level + ridge)
        now = _steps(1 + excess, digits) * (1 + rank * method.column_cost)
        then = _steps(1 + excess / _USUAL_GAIN, digits) * (1 + 2 * rank * method.column_cost)
        if now - then < rank * method.vector_cost + 3 * rank**2 * method.square_cost:
            break
        rank = min(2 * rank, method.most_rank)
    nystrom = NystromPreconditioner(approximation.factor, ridges + (level or 1.0))

    def preconditioner(gradient: Array) -> tuple[Array, Array]:
        step, size = nystrom.form(gradient * scales)
        return step * scales, size

    return IterativeSolver(design, preconditioner, method.steps)
