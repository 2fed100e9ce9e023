"""The solver for more unknowns than rows."""

import numpy as np

from sketchla._checks import ConvergenceError, not_finite
from sketchla._types import Array, Seed, double
from sketchla.design.model import Model
from sketchla.design.wide import WideDesign
from sketchla.factors.factor import Factor, Unsuitable
from sketchla.factors.plan import Route, first_success, run_route
from sketchla.factors.wide_range import UnitColumns, rank_holds_for_columns, unit_columns
from sketchla.kernels.block import Block
from sketchla.least_squares.refinement import Accuracy, refine
from sketchla.least_squares.solvers import FactoringSolver, Solution
from sketchla.least_squares.targets import needs_split, split_complex
from sketchla.least_squares.wide import FactoredWideSystem, GradedWideSystem, WideSystem
from sketchla.operators import RowsOperator
from sketchla.rows import Rows, per_row
from sketchla.rows.summaries import finite_column_peaks


def _row_norms(block: Block) -> Array:
    return block.row_norms()


class WideSolver(FactoringSolver):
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
        values = b.dense(double(b.dtype))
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
            fitted = RowsOperator(self.wide.transposed).adjoint_times(x.conj()).conj()
            intercept = centring.means((values - fitted).T)
        return Solution(x, intercept, residual_norms, history)
