"""The solver that needs no factor."""

import contextlib
from functools import partial

import numpy as np

from sketchla._checks import ConvergenceError
from sketchla.design.model import Model
from sketchla.design.tall import Ranged, in_range, tall_design
from sketchla.factors.factor import Unsuitable
from sketchla.least_squares.dual import Dual
from sketchla.least_squares.iterative import Diagonal, IterativeSystem
from sketchla.least_squares.probed_null import probe_null_space
from sketchla.least_squares.rank_proof import prove_rank
from sketchla.least_squares.refinement import Accuracy, refine
from sketchla.least_squares.solvers import (
    Solution,
    Solver,
    tall_solution,
)
from sketchla.least_squares.targets import weighted_targets
from sketchla.rows import Rows
from sketchla.rows.costs import Costs

#: Steps after which it pays to find the null space, so that the columns can be scaled.
_UNSCALED_STEPS = 1500


class IterativeSolver(Solver):
    """Solves without a factor. If it has a fallback, it gives up once that would be quicker."""

    method, rank, cond = "iterative", None, None
    _dual: Dual | None = None

    def __init__(self, model: Model, fallback: "partial[Solver] | None", seconds: float) -> None:
        super().__init__(model)
        self._fallback, self._seconds = fallback, seconds
        self._diagonal: Diagonal | None = None
        self._successor: Solver | None = None

    def prepare(self) -> None:
        if self._diagonal is None:
            self._diagonal = in_range(partial(Diagonal, tall_design(self.model)))
            if self.model.ridge:
                self._dual = Dual.of(self._diagonal.design, self.model.ridge)

    def proves_rank(self, seconds: float) -> bool:
        """Try to find `rank` and `cond` in this time, for a model without a ridge."""
        design, dual = tall_design(self.model), None
        ones = np.zeros((design.rows.shape[1], 0))
        if self.model.is_wide:
            self._diagonal = in_range(partial(Diagonal, design))
            dual = self._dual = Dual.of(design, 0.0)
            if dual is None:
                return False
            design, ones = dual.transposed, dual.ones
        try:
            proof = in_range(partial(prove_rank, design, ones, seconds))
        except Unsuitable:
            return False
        if dual and (design.units != 1).any():
            return False
        self.rank, self.cond = proof.rank, proof.cond
        if dual is None:
            # With its null space known, the columns of a tall problem may be scaled.
            self._diagonal = Diagonal(design, scaled=True)
            self._diagonal.null = proof.null
        elif proof.null:
            dual.exclude(proof.null.orthonormal_user_basis())
        return True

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
            system = in_range(
                partial(IterativeSystem, diagonal, targets, accuracy, steps, self._dual)
            )
            solution = tall_solution(system, refine(system, system.accuracy))
            self._diagonal = diagonal
            return solution

        if self.rank is not None and accuracy.rounding:
            # A factor would give every digit of a single-precision x, and here they are cheap.
            accuracy = Accuracy(accuracy.aim / 300, accuracy.limit / 300, accuracy.rounding)
        if self._fallback:
            return attempt(first, int(0.6 * self._seconds / Costs(model.a, b.shape[1]).residual))
        steps = min(200 + 40 * min(model.a.shape), 50_000)
        if not first.scaled and (model.ridge or not model.is_wide):
            with contextlib.suppress(Unsuitable):
                return attempt(first, min(steps, _UNSCALED_STEPS))
            with contextlib.suppress(Unsuitable):
                scaled = Diagonal(first.design, scaled=True)
                if not model.ridge:
                    scaled.null = probe_null_space(scaled, steps // 10 + 200)
                return attempt(scaled, steps)
        return attempt(first, steps)
