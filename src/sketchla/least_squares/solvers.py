"""Solvers that hold a factor and move to a stronger route when a check fails."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sketchla._checks import ConvergenceError, memory_limit, not_finite, read_rng
from sketchla._types import Array, Seed, double
from sketchla.kernels.block import Block
from sketchla.least_squares.iterative import Diagonal, IterativeSystem
from sketchla.least_squares.probed_null import probe_null_space
from sketchla.least_squares.refinement import Accuracy, refine
from sketchla.least_squares.tall import FactoredSystem, TallSystem
from sketchla.least_squares.wide import (
    FactoredWideSystem,
    GradedWideSystem,
    WideSystem,
    adjoint_times,
)
from sketchla.rows import Rows, per_row
from sketchla.rows.summaries import column_norms, finite_column_peaks
from sketchla.subspace.costs import Costs
from sketchla.subspace.design import (
    Design,
    Ranged,
    in_range,
    needs_split,
    split_complex,
    tall_design,
    weighted_targets,
)
from sketchla.subspace.factor import Factor, Start, Unsuitable
from sketchla.subspace.model import Model
from sketchla.subspace.routes import Route, factor_bytes, first_success, routes, run_route
from sketchla.subspace.wide_design import WideDesign
from sketchla.subspace.wide_range import UnitColumns, rank_holds_for_columns, unit_columns

#: Seconds of factoring from which sparse input tries the iterative route first.
_SLOW_FACTOR = 3.0
#: Steps after which it pays to find the null space, so that the columns can be scaled.
_UNSCALED_STEPS = 1500


@dataclass(slots=True)
class Solution:
    """What a solver found, in double precision with one column for each right-hand side."""

    x: Array
    intercept: Array
    residual_norms: Array
    history: list[float]


class Solver(ABC):
    """Solves for one model. `rank` and `cond` are None on the route without a factor."""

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


class _FactoringSolver(Solver):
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


def _tall_solution(system: TallSystem, history: list[float]) -> Solution:
    x, residual_norms = system.solution()
    design = system.design
    if not design.has_ones:
        return Solution(x, np.zeros(x.shape[1], x.dtype), residual_norms, history)
    intercept = x[-1] if design.shift is None else x[-1] - design.shift @ x[:-1]
    return Solution(x[:-1], intercept, residual_norms, history)


class TallSolver(_FactoringSolver):
    """Factors the design itself."""

    def solve(self, b: Rows, accuracy: Accuracy) -> Solution:
        targets = Ranged(weighted_targets(self.model, b))

        def attempt(route: Route) -> Solution:
            factor, start = run_route(route, self.design, targets)
            assert start is not None
            system = FactoredSystem(factor, targets, start, accuracy)
            history = refine(system, accuracy)
            self._adopt(factor)
            return _tall_solution(system, history)

        return first_success(self._candidates(), attempt, self.requested, "A")


def _row_norms(block: Block) -> Array:
    return block.row_norms()


class WideSolver(_FactoringSolver):
    """Factors the adjoint, and falls back on a dense copy if the columns' sizes defeat that."""

    def __init__(self, model: Model, method: str, k: int, rng: Seed) -> None:
        self.wide = WideDesign(model)
        super().__init__(model, self.wide.design, method, k, rng)
        self._column_norms: Array | None = None
        self._parts: UnitColumns | None = None

    def _adopt(self, factor: Factor) -> None:
        if factor is not self.factor and not rank_holds_for_columns(self.wide, factor):
            raise ConvergenceError(
                f"method={self.requested!r} cannot solve with A: the rank that its rows show does "
                "not hold on unit-norm columns; use method='auto'"
            )
        super()._adopt(factor)
        self.rank = self._rank(factor.whitener.rank)

    def _rank(self, rank: int) -> int:
        return (self.model.a.shape[1] if self.model.ridge else rank) + self.model.intercept

    def _last_resort(self, error: ConvergenceError) -> UnitColumns:
        if self.requested not in ("auto", "direct"):
            raise error
        parts = self._parts = unit_columns(self.wide)
        self.method, self.rank = "direct", self._rank(len(parts.values))
        self.cond = float(parts.values[0] / parts.values[-1]) if parts.values.size else 1.0
        return parts

    def prepare(self) -> None:
        if self.design.rows.shape[1] == 0:
            finite_column_peaks(self.wide.transposed)
            self.rank = self._rank(0)
            return
        try:
            super().prepare()
        except ConvergenceError as error:
            self._last_resort(error)

    def _refined(self, b: Array, accuracy: Accuracy) -> tuple[WideSystem, list[float]]:
        def attempt(route: Route) -> tuple[WideSystem, list[float]]:
            factor = run_route(route, self.design, None)[0]
            self._adopt(factor)
            if self._column_norms is None:
                self._column_norms = per_row(_row_norms, self.wide.rows)
            system = FactoredWideSystem(factor, self._column_norms, b, accuracy.aim)
            return system, refine(system, accuracy)

        parts = self._parts
        if parts is None:
            try:
                return first_success(self._candidates(), attempt, self.requested, "A")
            except ConvergenceError as error:
                parts = self._last_resort(error)
        system = GradedWideSystem(parts, self.model.a.shape[1], b)
        try:
            return system, refine(system, accuracy)
        except Unsuitable as failure:
            raise ConvergenceError(f"cannot solve with A: {failure}; rescale its columns") from None

    def solve(self, b: Rows, accuracy: Accuracy) -> Solution:
        values = b.read(0, b.shape[0]).dense(double(b.dtype))
        if not np.isfinite(values).all():
            raise not_finite(b.name)
        values = split_complex(values) if needs_split(self.model, b) else values
        k, centring, dtype = values.shape[1], self.wide.centring, self.design.dtype
        if self.design.rows.shape[1] == 0:
            self.prepare()
            x, residual_norms, history = (
                np.zeros((self.model.a.shape[1], k), dtype),
                np.zeros(k),
                [0.0],
            )
        else:
            system, history = self._refined(self.wide.prepare(values), accuracy)
            x, residual_norms = system.solution()
        intercept = np.zeros(k, dtype)
        if centring:
            fitted = adjoint_times(self.wide.transposed, x.conj()).conj()
            intercept = centring.means((values - fitted).T)
        return Solution(x, intercept, residual_norms, history)


class IterativeSolver(Solver):
    """Solves without a factor. If it has a fallback, it gives up once that would be quicker."""

    method, rank, cond = "iterative", None, None

    def __init__(self, model: Model, fallback: "partial[Solver] | None", seconds: float) -> None:
        super().__init__(model)
        self._fallback, self._seconds = fallback, seconds
        self._diagonal: Diagonal | None = None
        self._successor: Solver | None = None

    def prepare(self) -> None:
        if self._diagonal is None:
            self._diagonal = in_range(partial(Diagonal, tall_design(self.model)))

    def solve(self, b: Rows, accuracy: Accuracy) -> Solution:
        if self._successor is None:
            try:
                return self._iterate(b, accuracy)
            except Unsuitable as failure:
                if self._fallback is None:
                    remedy = "add a ridge, rescale its columns, or use a method with a factor"
                    raise ConvergenceError(f"cannot solve with A: {failure}; {remedy}") from None
                self._successor = self._fallback()
        solver = self._successor
        solution = solver.solve(b, accuracy)
        self.method, self.rank, self.cond = solver.method, solver.rank, solver.cond
        return solution

    def _iterate(self, b: Rows, accuracy: Accuracy) -> Solution:
        self.prepare()
        assert self._diagonal is not None
        model, first, targets = self.model, self._diagonal, Ranged(weighted_targets(self.model, b))

        def attempt(diagonal: Diagonal, steps: int) -> Solution:
            system = in_range(partial(IterativeSystem, diagonal, targets, accuracy, steps))
            solution = _tall_solution(system, refine(system, system.accuracy))
            self._diagonal = diagonal
            return solution

        if self._fallback:
            return attempt(first, int(0.6 * self._seconds / Costs(model.a, b.shape[1]).step))
        steps = min(200 + 40 * min(model.a.shape), 50_000)
        if not (model.ridge or model.is_wide or first.scaled):
            with contextlib.suppress(Unsuitable):
                return attempt(first, min(steps, _UNSCALED_STEPS))
            with contextlib.suppress(Unsuitable):
                scaled = Diagonal(first.design, scaled=True)
                scaled.null = probe_null_space(scaled, steps // 10 + 200)
                return attempt(scaled, steps)
        return attempt(first, steps)


def _factoring_solver(model: Model, method: str, k: int, rng: Seed) -> Solver:
    if model.is_wide:
        return WideSolver(model, method, k, rng)
    return TallSolver(model, tall_design(model), method, k, rng)


def choose_solver(model: Model, method: str, sides: int | None, rng: Seed) -> Solver:
    """Return the solver for one solve with this many right-hand sides, or for many solves."""
    # Planning for several sides favours a better factor over a cheaper one.
    once, k = sides is not None, 8 if sides is None else sides
    a, rng = model.a, None if rng is None else read_rng(rng)
    if a.shape[0] == 0 or a.shape[1] + model.intercept == 0:
        return EmptySolver(model)
    if method == "iterative":
        if model.rcond is not None:
            raise ValueError("method='iterative' has no factor to apply rcond to; drop one of them")
        return IterativeSolver(model, None, 0.0)
    if method == "auto" and a.is_sparse and model.rcond is None and min(a.shape) > 500:
        if factor_bytes(min(a.shape), double(a.dtype).itemsize) > memory_limit() / 2:
            return IterativeSolver(model, None, 0.0)
        seconds = Costs(WideDesign(model).rows if model.is_wide else a).gram()
        step = Costs(a, k).step
        # A single ridge fit has no rank to find and no standard errors, so it loses nothing.
        if seconds > (50 * step if model.ridge and once else max(_SLOW_FACTOR, 300 * step)):
            return IterativeSolver(
                model, partial(_factoring_solver, model, method, k, rng), seconds
            )
    return _factoring_solver(model, method, k, rng)
