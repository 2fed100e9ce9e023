"""The steps of a solve: each method of the plan makes a preconditioner, and iterates with it."""

import math

import numpy as np

from sketchla._cached import cached
from sketchla._checks import overflow, require_memory
from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array, DType, double, real
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.operators import Operator, RowsOperator
from sketchla.psd import plan
from sketchla.psd.approximation import start_approximation
from sketchla.psd.cholesky import PANEL, DenseCholesky, dense_cholesky, small_eigenvalue
from sketchla.psd.growing import Approximation
from sketchla.psd.iteration import Iteration, not_definite
from sketchla.psd.preconditioner import NystromPreconditioner
from sketchla.rows import Rows, in_memory
from sketchla.rows.spans import spans_of

_RTOL = 1e-8
#: A factor stops growing once it leaves this many ridges of the trace. The eigenvalues that are
#: left are then about as small as the ridge, which is all that a preconditioner needs.
_RIDGES_LEFT = 20
#: Conjugate gradients take at least this many steps for each √condition.
_STEPS_PER_ROOT = 4
#: A factor whose shift is larger than this next to the small eigenvalues needs too many steps.
_MOST_SHIFT_RATIO = 0.25


def _fewest_steps(
    found: Approximation, iteration: Iteration, method: plan.Method, ridge: float
) -> float:
    """Guess the steps at a higher rank: from the ridge, or from the pace at the present rank."""
    now, then = found.foreseen_level(found.rank), found.foreseen_level(method.rank)
    if not then:
        return 0.0
    by_ridge = _STEPS_PER_ROOT * math.sqrt(then / ridge) if ridge else math.inf
    return min(by_ridge, iteration.foreseen_steps * math.sqrt(then / now))


class Solver:
    """Makes the preconditioners of a plan. Each Nyström factor extends the one before."""

    def __init__(self, matrix: Operator, ridges: Array, rng: np.random.Generator) -> None:
        self.matrix, self.ridges, self.rng = matrix, ridges, rng
        self._approximation: Approximation | None = start_approximation(matrix, rng)
        diagonal = self._approximation.diagonal + ridges
        if not np.isfinite(diagonal.sum()):
            raise overflow(f"the trace of {matrix.name} plus the ridge")
        if diagonal.min() < -EPS * diagonal.max():
            raise not_definite(matrix.name)
        self.diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
        self.least_ridge_share = float((ridges / self.diagonal).min())

    def start(self, b: Array, rtol: float | None) -> tuple[Iteration, Array]:
        """Return the iteration, for columns of b in units that keep all its sums in range."""
        units = reciprocal_power_of_two(np.abs(b).max(axis=0))
        units *= reciprocal_power_of_two(np.abs(b * units / np.sqrt(self.diagonal)[:, None]).max(0))
        # A user's float32 code may stay in float32, whatever it is given.
        is_exact = isinstance(self.matrix, RowsOperator)
        rounding = EPS if is_exact else float(np.finfo(real(self.matrix.dtype)).eps)
        system = self.matrix, self.ridges, self.diagonal, b * units
        return Iteration(*system, rtol or _RTOL, strict=rtol is not None, rounding=rounding), units

    def attempt(self, iteration: Iteration, method: plan.Method) -> tuple[str, int]:
        """Finish the iteration by one method, and return its name and rank."""
        if method.dtype is None:
            low_rank = self._nystrom(iteration, method)
            form, rank = low_rank.form, low_rank.factor.shape[1]
        else:
            whole = self._cholesky(method, method.dtype)
            form, rank = whole.form, self.matrix.shape[0]
            if method.is_last and not method.shift:
                iteration.refine(whole.solve)
        iteration.run(form, method.steps, patient=method.is_last)
        return method.name, rank

    def _nystrom(self, iteration: Iteration, method: plan.Method) -> NystromPreconditioner:
        if method.rank == 0:
            return NystromPreconditioner(np.empty((len(self.ridges), 0)), self.diagonal)
        found = self._approximation or start_approximation(self.matrix, self.rng)
        self._approximation, ridge = found, float(np.median(self.ridges))
        if method.is_optional and _fewest_steps(found, iteration, method, ridge) > method.steps:
            raise Unsuitable("the spectrum decays too slowly for a low rank")
        if not found.is_flat(ridge):
            found.extend(method.rank, _RIDGES_LEFT * ridge)
        return found.preconditioner(self.ridges)

    def _cholesky(self, method: plan.Method, dtype: DType) -> DenseCholesky:
        self._approximation = None  # the factor needs its memory
        if method.is_optional:
            least = small_eigenvalue(self._entries, self.diagonal, self.rng)
            if method.shift > _MOST_SHIFT_RATIO * least:
                raise Unsuitable("its small eigenvalues are below float32's rounding")
        whole = dense_cholesky(self._entries, self.ridges, dtype, method.shift)
        if whole is None and method.is_last:
            raise not_definite(self.matrix.name)
        if whole is None:
            raise Unsuitable("its Cholesky factor does not exist in float32")
        return whole

    @cached
    def _entries(self) -> Rows:
        matrix, n = self.matrix, self.matrix.shape[0]
        if isinstance(matrix, RowsOperator):
            return matrix.rows
        size = n * n * double(matrix.dtype).itemsize
        require_memory(size, f"storing {matrix.name}", 'use method="nystrom"')
        entries = np.empty((n, n), double(matrix.dtype))
        for span in spans_of(n, PANEL):
            identity = np.eye(n, span.stop - span.start, -span.start, entries.dtype)
            entries[:, span] = matrix.times(identity)
        return in_memory(entries, matrix.name)
