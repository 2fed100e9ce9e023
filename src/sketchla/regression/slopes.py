"""The least-squares fit behind a regression, in double precision, and what its factor tells."""

import contextlib

import numpy as np

from sketchla._types import FLOAT64, Array, Seed
from sketchla.design.model import Model
from sketchla.factors.exact import exact_factor
from sketchla.factors.rank import cleaned_null_space
from sketchla.least_squares.fit import ExactFactor, fit_residuals, with_offsets
from sketchla.least_squares.functionals import functionals
from sketchla.least_squares.plan import plan_solve
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.sandwich import Errors, Residuals, Sandwich
from sketchla.least_squares.solve import solve
from sketchla.least_squares.tall import TallSolver
from sketchla.linalg.small import fixed_probes
from sketchla.rows import Rows


class Slopes:
    """A solved model. If `factored`, it gets a factor wherever one fits in memory."""

    def __init__(self, model: Model, y: Rows, method: str, rng: Seed, *, factored: bool) -> None:
        problem, self.model = Problem(model), model
        self.targets = targets = Targets(y, model, FLOAT64)
        solver, solution = solve(plan_solve(problem, method, 1), problem, targets, method, rng)
        if factored and not isinstance(solver, TallSolver):
            with contextlib.suppress(MemoryError):
                solver = TallSolver(exact_factor(problem.tall))
                solution = solver.solve(targets)
        self.solver, self.solution = solver, solution
        x, intercept = solution.x[:, 0], with_offsets(targets, solution.x, solution.intercept)
        #: x, and then the intercept if there is one.
        self.coefficients = np.append(x, intercept) if model.intercept else x
        self._inference: tuple[Sandwich, Residuals] | None = None
        if isinstance(solver, TallSolver):
            sandwich = ExactFactor(problem, solver).sandwich()
            self._inference = sandwich, fit_residuals(solver.factored, targets, solution)

    @property
    def has_factor(self) -> bool:
        """Whether there are errors and leverage to be had."""
        return self._inference is not None

    @property
    def inference(self) -> tuple[Sandwich, Residuals]:
        """The sandwich, and the residuals for it."""
        if self._inference is None:
            raise ValueError("this fit has no factor; absorb its large categories to get one")
        return self._inference

    def undetermined(self) -> Array:
        """Mark the coefficients that the data do not determine, as far as is known."""
        if not self.has_factor:
            return np.zeros(len(self.coefficients), bool)
        return functionals(self.model, self.inference[0].rough).undetermined

    def norms_left(self) -> Array:
        """Return the norm of what the other columns leave of each column."""
        sandwich, residuals = self.inference
        unit = sandwich.spread(Residuals(residuals.b), Errors("classical", 0, dispersion=1.0))
        with np.errstate(divide="ignore"):
            return 1 / unit.errors[:, 0]

    def null_vector(self, sizes: Array) -> Array:
        """Return random coefficients of the design's columns that change no fitted value.

        Given a typical entry of each column, the largest term of each null direction is about 1.
        """
        design, factor, _ = self.inference[0].rough
        draws, vector = fixed_probes(len(sizes), 2), np.zeros(len(sizes))
        if null := cleaned_null_space(design, factor):
            basis = null.basis * (design.units / design.norms * sizes)[:, None]
            vector += basis / np.abs(basis).max(axis=0) @ draws[: basis.shape[1], 0]
        return (
            vector if design.zero is None else np.where(design.zero, draws[:, 1], vector)
        ) / sizes
