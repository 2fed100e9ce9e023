"""The ridge path of a tall matrix: one spectrum preconditions the refinement of every x."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._plans import run_plan
from sketchla._types import Array, DType
from sketchla.design.design import Design
from sketchla.design.model import Model
from sketchla.design.tall import tall_design
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factored, Start
from sketchla.factors.rank import null_space_is_clear, ridge_may_hide_rounding
from sketchla.kernels import blas
from sketchla.kernels.block import squared_norms
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.refinement import reference_norm, refine, target_errors
from sketchla.least_squares.ridge_path.fits import FAILURE, Fits, batches, fit_one_by_one
from sketchla.least_squares.ridge_path.spectrum import Spectrum, decompose
from sketchla.least_squares.tall import TallSystem
from sketchla.linalg.small import adjoint_product
from sketchla.rows.patterns import select_columns


class Band(NamedTuple):
    """The factor for the smallest of some consecutive ridges, and its spectrum."""

    factored: Factored
    spectrum: Spectrum

    @classmethod
    def of(cls, problem: Problem, ridges: Array, defect: float = 0.0) -> "Band":
        """Factor to within this defect, for the first ridge and as many more as that serves."""
        anchor, tall = float(ridges[0]), problem.tall
        design = Design.of(tall.rows, problem.model._replace(ridge=anchor), tall.shift)
        factored = exact_factor(design, defect=defect)
        # A direction that is null under one ridge may not be under the next.
        return cls(
            factored, decompose(factored, anchor, ridges[: 1 if factored.factor.null else None])
        )

    def adjoint_times(self, b: Design) -> Array:
        """Return Aᴴb on unit-norm columns."""
        design = self.factored.design
        return design.residual(np.zeros((len(design.norms), len(b.norms)), design.dtype), b)[0]


class PathSystem(TallSystem):
    """A tall system with a ridge for each right-hand side, given Aᴴb."""

    def __init__(self, band: Band, ridges: Array, b: Design, right: Array, dtype: DType) -> None:
        (design, factor, _), self.spectrum = band
        self.gains, self.defect = self.spectrum.gains(ridges), factor.defect
        start = Start(b, self.spectrum.solve(right, self.gains))
        super().__init__(design._replace(ridges=ridges), start)
        self.norm = reference_norm(factor.largest, design.rows)
        self.aim, self.limit = target_errors(dtype, self.norm, factor.cond)

    def _assess(self) -> None:
        self.coordinates = adjoint_product(self.spectrum.vectors, self.gradient)
        squares = squared_norms(self.coordinates * np.sqrt(self.gains))
        self.remaining = np.sqrt(squares)
        self.errors = self._bound(self.x, self.gradient, self.squares, (1 + self.defect) * squares)

    def correct(self, active: Array, *, plain: bool = True) -> None:
        self.x = self.x + blas.product(
            self.spectrum.vectors, self.coordinates * self.gains * active
        )


def _repeated(b: Design, times: int) -> Design:
    """Return measured right-hand sides several times over."""
    if times == 1:
        return b
    columns = np.tile(np.arange(len(b.norms)), times)
    shift = None if b.shift is None else b.shift[columns]
    rows = select_columns(b.rows, columns)
    return b._replace(rows=rows, units=b.units[columns], norms=b.norms[columns], shift=shift)


def _without_rounding(x: Array, design: Design, bare: Factored) -> Array:
    """Project x off the null space that the same matrix has without a ridge."""
    ratios = (design.units / design.norms * bare.design.norms / bare.design.units)[:, None]
    return bare.factor.null.remove(x * ratios) / ratios if bare.factor.null else x


def _fit_together(
    band: Band, bare: Factored | None, b: Design, right: Array, dtype: DType, ridges: Array
) -> Fits:
    each, times = np.repeat(ridges, len(b.norms)), len(ridges)
    system = PathSystem(band, each, _repeated(b, times), np.tile(right, times), dtype)
    history = refine(system)
    if bare:
        system.x = _without_rounding(system.x, system.design, bare)
    return Fits.of(system.solution(history), band.factored.factor.method)


def fit_band(band: Band, model: Model, targets: Targets, b: Design) -> Fits:
    """Solve under each of the band's ridges; b is the targets' design, measured."""
    (design, factor, _), bare = band.factored, None
    if ridge_may_hide_rounding(design, factor):
        bare = exact_factor(tall_design(model._replace(ridge=0.0), design.shift))
        bare = bare if null_space_is_clear(design, factor, bare.factor) else None
    plan = [
        partial(_fit_together, band, bare, b, band.adjoint_times(b), targets.dtype),
        partial(fit_one_by_one, model, targets),
    ]
    ridges = band.spectrum.ridges

    def fit(batch: slice) -> Fits:
        return run_plan(plan, lambda method: method(ridges[batch]), *FAILURE)

    return Fits.join([fit(batch) for batch in batches(len(ridges), len(b.norms))])
