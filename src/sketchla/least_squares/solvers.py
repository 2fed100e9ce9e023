"""Solvers that hold a factor and move to a stronger route when a check fails."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sketchla._types import Array, Seed, double
from sketchla.design.model import Model
from sketchla.design.tall import Design, Ranged
from sketchla.factors.factor import Factor, Start
from sketchla.factors.plan import Route, first_success, routes, run_route
from sketchla.least_squares.refinement import Accuracy, refine
from sketchla.least_squares.tall import FactoredSystem, TallSystem
from sketchla.least_squares.targets import weighted_targets
from sketchla.rows import Rows
from sketchla.rows.summaries import column_norms


@dataclass(slots=True)
class Solution:
    """What a solver found, in double precision with one column for each right-hand side."""

    x: Array
    intercept: Array
    residual_norms: Array
    history: list[float]


class Solver(ABC):
    """Solves for one model. `rank` and `cond` are None if it could not find them."""

    method = "direct"
    rank: int | None = 0
    cond: float | None = 1.0

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def prepare(self) -> None:
        """Factor now, with no right-hand side."""

    @abstractmethod
    def solve(self, b: Rows, accuracy: Accuracy) -> Solution:
        """Solve to this accuracy."""


class EmptySolver(Solver):
    """Serves a matrix with no rows or no unknowns."""

    def prepare(self) -> None:
        pass

    def solve(self, b: Rows, accuracy: Accuracy) -> Solution:
        targets = weighted_targets(self.model, b)
        zeros = np.zeros((self.model.a.shape[1] + 1, targets.shape[1]), double(self.model.a.dtype))
        return Solution(zeros[1:], zeros[0], column_norms(targets), [0.0])


class FactoringSolver(Solver):
    """Keeps the factor that worked, and makes a new one if a later solve fails with it."""

    def __init__(self, model: Model, design: Design, method: str, k: int, rng: Seed) -> None:
        super().__init__(model)
        self.design, self.requested = design, method
        self.factor: Factor | None = None
        self._k, self._rng = k, rng

    def _adopt(self, factor: Factor) -> None:
        self.factor, self.method = factor, factor.route
        self.rank, self.cond = factor.whitener.rank, factor.cond

    def _candidates(self) -> Iterator[Route]:
        if self.factor:
            yield partial(_reuse, self.factor)
        yield from routes(self.design, self.requested, self._k, self._rng)

    def prepare(self) -> None:
        def attempt(route: Route) -> None:
            self._adopt(run_route(route, self.design, None)[0])

        first_success(self._candidates(), attempt, self.requested, "A")


def _reuse(factor: Factor, design: Design, b: Ranged | None) -> tuple[Factor, Start | None]:
    if not b:
        return factor, None
    zero = np.zeros((len(factor.norms), b.rows.shape[1]), design.dtype)
    gradient, squares, _ = design.residual(zero, b)
    b.vet(squares)
    whitened = factor.whitener.whiten(gradient / factor.norms[:, None])
    return factor, Start(factor.whitener.unwhiten(whitened), squares)


def tall_solution(system: TallSystem, history: list[float]) -> Solution:
    x, residual_norms = system.solution()
    design = system.design
    if not design.has_ones:
        return Solution(x, np.zeros(x.shape[1], x.dtype), residual_norms, history)
    intercept = x[-1] if design.shift is None else x[-1] - design.shift @ x[:-1]
    return Solution(x[:-1], intercept, residual_norms, history)


class TallSolver(FactoringSolver):
    """Factors the design itself."""

    def solve(self, b: Rows, accuracy: Accuracy) -> Solution:
        targets = Ranged(weighted_targets(self.model, b))

        def attempt(route: Route) -> Solution:
            factor, start = run_route(route, self.design, targets)
            assert start is not None
            system = FactoredSystem(factor, targets, start, accuracy)
            history = refine(system, accuracy)
            self._adopt(factor)
            return tall_solution(system, history)

        return first_success(self._candidates(), attempt, self.requested, "A")
