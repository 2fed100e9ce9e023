"""A Hessian in a form that gives Newton steps: a factor, or a preconditioner for iteration."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sketchla._cached import cached
from sketchla._plans import Unsuitable, run_plan
from sketchla._types import Array
from sketchla.design.design import Design, with_norms
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factor, Factored
from sketchla.factors.methods import FactorMethod, factor_design
from sketchla.factors.plan import plan_schur
from sketchla.factors.schur import SchurComplement
from sketchla.generalized.objective import Objective
from sketchla.generalized.plan import Iterated, Method, most_products, plan_factor
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.diagonal import Iterate, prepare_iteration
from sketchla.least_squares.refinement import PLAIN_DEFECT
from sketchla.linalg.conjugate_gradients import Form, Progress, conjugate_gradients
from sketchla.linalg.small import projected_off
from sketchla.rows.patterns import disjoint_in_order


def centred_classes(x: Array) -> Array:
    """Remove what all classes share, which changes nothing. One column stays as it is."""
    k = x.shape[1]
    # A product is several times quicker than the mean of a short axis.
    return x - x @ np.full((k, 1), 1 / k) if k > 1 else x


@dataclass
class Hessian:
    """The Hessian at some point. It serves at others while the predictors have not moved far."""

    #: Its Gram matrix is the Hessian.
    design: Design
    #: Applies its inverse, or something like it, on unit-norm columns.
    inverse: Form
    factor: Factor | None
    #: Orthonormal directions of stored rounding, which a diagonal preconditioner stays off.
    deflated: Array = field(default_factory=lambda: np.empty(0))

    @cached
    def norms(self) -> Array:
        """The column that turns coefficients into those of unit-norm columns."""
        norms: Array = (self.design.norms / self.design.units)[:, None]
        return norms

    @property
    def most_rank(self) -> int:
        """The factor's rank, or else the number of columns that have any curvature."""
        if self.factor:
            return self.factor.preconditioner.rank
        return len(self.norms) - (0 if self.design.zero is None else int(self.design.zero.sum()))

    def shortest(self, x: Array) -> Array:
        """Return the least coefficients that have the predictors of x, as far as is known."""
        if self.design.zero is not None:
            x = x * ~self.design.zero[:, None]
        if not (self.factor and self.factor.null):
            return x
        return self.factor.null.remove(x * self.norms) / self.norms

    def length(self, step: Array) -> float:
        """Return a step's norm in the metric that `inverse` inverts, or about that."""
        unit = step * self.norms
        image = self.factor.preconditioner.image_times(unit) if self.factor else unit
        return float(np.linalg.norm(np.asarray(image)))

    def _on_unit_columns(self, descent: Array) -> Array:
        return projected_off(self.deflated, centred_classes(descent) / self.norms)

    def solve(self, descent: Array) -> tuple[Array, float]:
        """Return the step that `inverse` gives, and its squared decrement."""
        step, squares = self.inverse(self._on_unit_columns(descent))
        return np.asarray(step) / self.norms, float(squares.sum())

    def residual_norm(self, descent: Array, squares: float) -> float:
        """Measure a gradient, given the second result of `solve`, which may slight some columns."""
        return max(squares**0.5, float(np.linalg.norm(self._on_unit_columns(descent))))

    def iterate(
        self, times: Callable[[Array], Array], descent: Array, reduction: float, floor: float
    ) -> tuple[Array, float]:
        """Do the same for another Hessian, until the residual is reduced or reaches a floor."""

        def product(flat: Array) -> tuple[Array, Array]:
            v = flat.reshape(descent.shape)
            image = times(v)
            curvature, length = np.vdot(v, image), np.linalg.norm(v * self.norms)
            # A step along a null direction would only add rounding, hugely magnified.
            is_null = curvature <= (self.design.default_cutoff * length) ** 2
            return image.reshape(-1, 1), np.array([0 if is_null else curvature])

        def inverse(flat: Array) -> tuple[Array, Array]:
            step, size = self.solve(flat.reshape(descent.shape))
            return step.reshape(-1, 1), np.array([size])

        def finished(progress: Progress) -> Array:
            size, residual = float(progress.size[0]), progress.residual.reshape(descent.shape)
            return np.array([size <= floor**2 and self.residual_norm(residual, size) <= floor])

        step = conjugate_gradients(
            product,
            inverse,
            descent.reshape(-1, 1),
            finished,
            reduction=reduction,
            steps=1 << 30,  # `times` has the limit
        ).reshape(descent.shape)
        return step, float(np.vdot(step, descent))


def _factored(design: Design, method: FactorMethod | None) -> Factored:
    if method is None:
        return exact_factor(design)
    factored = factor_design(method, design, None, 0)
    if factored.factor.defect > PLAIN_DEFECT:
        raise Unsuitable("its factor is too rough")
    return factored


def _by_laplacian(design: Design, disjoint: Array) -> Form | None:
    """Precondition weakly connected categories by an approximate Cholesky factor, if one fits."""
    schur = SchurComplement(design, disjoint, disjoint_in_order(design.rows, disjoint))
    if not any(stage.kind == "laplacian" for stage in plan_schur(schur, most_products(schur.size))):
        return None
    split, inverse = schur.split, schur.preconditioner("laplacian")

    def form(g: Array) -> tuple[Array, Array]:
        top, (rest, size) = g[split.columns], inverse(split.reduced(g))
        return split.scatter(top - split.coupling @ rest, rest), size + squared_norms(top)

    return form


def hessian_at(
    objective: Objective, x: Array, method: Method, earlier: Factor | None, *, slow: bool = False
) -> Hessian:
    """Factor the Hessian, or prepare to iterate with it, which may have proved `slow`."""
    is_diagonal = isinstance(method, Iterated) and method.disjoint is None
    design = objective.weighted_design(x, many_passes=not is_diagonal)
    if isinstance(method, Iterated):
        design = with_norms(design)
        solver = prepare_iteration(Iterate("scaled", 0, method.disjoint), design)
        inverse = None
        if slow and method.disjoint is not None and not solver.deflated.size:
            inverse = _by_laplacian(design, method.disjoint)
        return Hessian(design, inverse or solver.preconditioner, None, solver.deflated)
    plan, task = [*plan_factor(design, method, earlier), None], f"cannot factor {design.rows.name}"
    design, factor, _ = run_plan(plan, partial(_factored, design), task, "add a ridge")
    return Hessian(design, factor.preconditioner, factor)
