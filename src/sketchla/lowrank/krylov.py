"""Block Lanczos for the leading values, with a search for any that it may have missed.

It runs on A if that is Hermitian, and otherwise on AᴴA, or on [0, A; Aᴴ, 0] where the values
spread too widely for that. For why blocks pay, see Tropp and Webber (arXiv:2306.12418).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import Array, is_single
from sketchla.linalg.lanczos import BlockLanczos, Ritz
from sketchla.linalg.orthogonalize import gaussian_block
from sketchla.linalg.small import robust_svd
from sketchla.lowrank.candidate import (
    Candidate,
    TooFew,
    noise_of,
    tolerances_of_squares,
    with_rivals,
)
from sketchla.lowrank.goal import Goal
from sketchla.lowrank.plan import Method
from sketchla.lowrank.problem import Problem
from sketchla.lowrank.threads import TALL, lapack_threads
from sketchla.rows import Job

#: The share of the tolerance that Lanczos may use. Its estimates do not see its own rounding.
_MARGIN = 0.6
#: Values within this many tolerances of each other may stand for more than were found. A block
#: converges on half its width of values further apart, and misses one, with odds of 30^−(width/2).
_CLUSTER_WIDTH = 30
#: The probability that a search from a fresh block overlooks a larger value.
_MISS_PROBABILITY = 1e-9
#: Residuals of this share of the values show well enough that more values are needed.
_ROUGH = 0.05
#: A last, free power step is trusted to shrink a residual by no more than this.
_MOST_GAIN = 8
#: Beyond this condition number of the first product, its float32 rounding would fail the check.
_SPREAD_IN_SINGLE = 100
#: It gives up after this many steps, and as many products for each row as ARPACK allows restarts.
_LEAST_PATIENCE, _SWEEPS = 1000, 10
#: A restart keeps the wanted vectors and this share of the others. That must be two blocks or more:
#: dropping copies of the last value would filter out a slightly larger one too.
_KEPT_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class _State:
    """The Ritz pairs, the most wanted first, and how far they have come."""

    ritz: Ritz
    #: What orders the pairs, and what each pair's residual may be.
    keys: Array
    tolerances: Array
    noise: float
    #: The singular values or eigenvalues that the pairs stand for, and the largest magnitude.
    values: Array
    norm: float
    #: How many values are wanted; None if all that may be sought are too few.
    wanted: int | None
    #: How many pairs must converge.
    pairs: int
    #: By how much the step from v to Av/θ should shrink each residual; 1 where it is not taken.
    gains: Array

    @property
    def excess(self) -> Array:
        """Each needed residual over what it may be. The pair has converged at 1."""
        residuals, allowed = self.ritz.residuals, _MARGIN * self.tolerances * self.gains
        return np.where(residuals == 0, 0, residuals / allowed)[: self.pairs]


class _Search:
    """One run of the method."""

    def __init__(
        self, problem: Problem, goal: Goal, method: Method, rng: np.random.Generator, job: Job
    ) -> None:
        self.problem, self.goal, self.method, self.job = problem, goal, method, job
        self.is_normal = not (problem.order or method.augmented)
        #: The augmented matrix has the eigenvalues ±σ. Keeping both stops −σ from coming back.
        self.copies = 2 if method.augmented else 1
        self.by_magnitude = method.augmented or problem.order == "magnitude"
        length = sum(problem.shape) if method.augmented else problem.shape[1]
        start = gaussian_block(rng, length, method.width, method.dtype)
        self.lanczos = BlockLanczos(self._multiply, start, method.capacity, rng, TALL)
        self.steps, self.norm = 0, 0.0

    def _multiply(self, block: Array) -> Array:
        tall, n = self.problem.tall, self.problem.shape[1]
        if self.method.augmented:
            return np.vstack([tall.adjoint_times(block[n:]), tall.times(block[:n])])
        return tall.normal_times(block)[0] if self.is_normal else tall.times(block)

    def _advance(self, steps: int) -> None:
        for _ in range(steps):
            if self.lanczos.is_full:
                return
            passes = self.job.passes.get(self.problem.matrix.name, 0)
            most_steps = _LEAST_PATIENCE + _SWEEPS * self.lanczos.length / self.method.width
            if passes > self.method.most_passes or self.steps > most_steps:
                raise Unsuitable(f"the values had not converged after {self.steps:,} steps")
            self.lanczos.step()
            self.steps += 1

    def _assess(self) -> _State:
        with lapack_threads(self.lanczos.size):
            ritz, goal = self.lanczos.ritz(), self.goal
        keys = np.abs(ritz.values) if self.by_magnitude else ritz.values
        ritz, keys = ritz.take(order := np.argsort(-keys, kind="stable")), keys[order]
        each = np.sqrt(np.maximum(keys, 0)) if self.is_normal else ritz.values
        self.norm = max(self.norm, float(np.abs(each).max()))
        tolerances, noise = goal.tolerances(each, self.norm), 0.0
        if self.is_normal:
            tolerances = tolerances_of_squares(each, tolerances)
            noise = noise_of(self.problem.product_dtype, self.norm**2)
        if is_single(self.method.dtype):
            noise = noise_of(self.method.dtype, self.norm ** (1 + self.is_normal))
        values = np.abs(each[::2]) if self.method.augmented else each
        wanted = goal.wanted(values[: goal.k] ** 2, self.problem.total, noise)
        if wanted is None and (goal.cancels or goal.k == self.problem.shape[1]):
            wanted = goal.k  # only the check can tell, or there are no more
        pairs = self.copies * (wanted or goal.k)
        if wanted is None:
            tolerances = np.maximum(tolerances, _ROUGH * keys + noise)
        elif (ritz.residuals <= np.maximum(tolerances, noise))[:pairs].all():
            pairs = with_rivals(keys, pairs, noise, tolerances[pairs - 1])
        # The residuals lie in the next block, which A should stretch no more than the one before.
        gains = np.fmin(np.fmax(np.abs(keys) / self.lanczos.latest_norm(), 1), _MOST_GAIN)
        state = _State(ritz, keys, tolerances, noise, values, self.norm, wanted, pairs, gains)
        # Pairs that are kept during a search must have converged as they are.
        return replace(state, gains=np.ones(len(keys))) if self._may_have_missed(state) else state

    def _steps_to_next_test(self, excess: float, rate: float) -> int:
        """Balance the cost of a test against that of the steps which it may show to be needless."""
        cost = self.method.ritz_steps * (self.lanczos.size / self.method.capacity) ** 2
        balanced = math.sqrt(2 * self.steps * cost)
        predicted = math.log(excess) / rate if rate > 0 and excess > 1 else math.inf
        return max(1, math.ceil(min(balanced, predicted) - 0.5))

    def _may_have_missed(self, state: _State) -> bool:
        """A block finds no more copies of a value than it has columns, so look for a cluster."""
        span = self.method.width // 2 - 1
        count = min(state.pairs, len(state.keys) - span)
        widths = state.keys[:count] - state.keys[span : span + count]
        allowed = (state.tolerances * state.gains)[:count]
        return bool((widths <= _CLUSTER_WIDTH * allowed + state.noise).any())

    def _rules_out(self, state: _State, value: float) -> bool:
        """Tell whether an eigenvalue beyond this one would have shown by now."""
        sides = (value, -value) if self.by_magnitude else (value,)
        part = max(self.lanczos.hidden_part(state.ritz, side) for side in sides)
        # Times the length, the squared part of a fixed vector in a random block is χ² distributed,
        # and P(χ² < x) ≤ (x/2)^h / h! for 2h degrees of freedom.
        half = self.method.width / 2
        least = 2 * math.exp((math.log(_MISS_PROBABILITY) + math.lgamma(half + 1)) / half)
        return part**2 * self.lanczos.length <= least

    def run(self) -> _State:
        """Step until the wanted pairs have converged and no larger value can be hiding."""
        # While a fresh block searches: the key that a missed value would exceed, and how many do.
        bar: tuple[float, int] | None = None
        steps, before = math.ceil(self.copies * self.goal.k / self.method.width), math.inf
        if is_single(self.method.dtype):
            self._advance(1)
            self.lanczos.grade(_SPREAD_IN_SINGLE)
        while True:
            taken = self.steps
            self._advance(steps)
            state = self._assess()
            excess, converged = float(state.excess.max()), int((state.excess <= 1).sum())
            wanted = state.wanted or self.goal.k
            self.job.report(f"{min(converged // self.copies, wanted)} of {wanted} converged")
            if bar and np.count_nonzero(state.keys > bar[0]) > bar[1]:
                bar = None
            if excess <= 1 and bar is None:
                if state.wanted is None or not self._may_have_missed(state):
                    return state
                last = state.pairs - 1
                key = float(state.keys[last] + state.tolerances[last])
                bar = key, int(np.count_nonzero(state.keys > key))
                self.lanczos.deflate(state.ritz.take(slice(state.pairs)))
            elif excess <= 1 and bar and self._rules_out(state, bar[0]):
                return state
            elif self.lanczos.is_full:
                least = max(state.pairs, self.copies * self.goal.k)
                room = self.method.capacity - self.method.width - least
                self.lanczos.restart(state.ritz, least + int(_KEPT_SHARE * room))
            is_falling = 1 < excess < before < math.inf
            rate = math.log(before / excess) / (self.steps - taken) if is_falling else 0
            steps, before = self._steps_to_next_test(excess, rate), excess


def by_krylov(
    problem: Problem, goal: Goal, method: Method, rng: np.random.Generator, job: Job
) -> Candidate | TooFew:
    """Find the leading vectors by block Lanczos."""
    search = _Search(problem, goal, method, rng, job)
    state = search.run()
    if state.wanted is None:
        return TooFew(state.values[: goal.k])
    ritz = state.ritz.take(slice(state.pairs))
    vectors = search.lanczos.vectors(ritz, powered=state.gains[: state.pairs] > 1)
    if method.augmented:
        # ±σ have the vectors (v, ±u)/√2. Near zero they mix, but their first parts still span v.
        # Slightly falling weights keep the vectors apart and in order, which the check rounds less.
        weights = 1 - np.arange(state.pairs) // 2 / state.pairs
        vectors = robust_svd(vectors[: problem.shape[1]] * weights)[0]
    return Candidate(state.values, vectors, state.wanted, state.norm)
