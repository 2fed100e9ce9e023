"""The ridge path of a wide matrix, from the spectrum of its adjoint.

With M = AAᴴ + λI and y = M⁻¹b, the solution is x = Aᴴy.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sketchla._plans import Unsuitable, run_plan
from sketchla._types import Array, DType
from sketchla.design.design import Design
from sketchla.design.wide import WideDesign
from sketchla.factors.exact import exact_factor
from sketchla.factors.factor import Factored
from sketchla.factors.wide import column_svd, rank_of_columns
from sketchla.kernels import blas
from sketchla.kernels.block import reciprocal_power_of_two
from sketchla.least_squares.problem import Targets
from sketchla.least_squares.ridge_path.fits import FAILURE, Fits, batches, fit_one_by_one
from sketchla.least_squares.ridge_path.spectrum import Spectrum, decompose
from sketchla.least_squares.wide import WideSolver, WideSystem
from sketchla.linalg.small import projected_off, safe_norms
from sketchla.operators import RowsOperator
from sketchla.rows.patterns import select_columns

# A factor of the rows rounds each column by eps times the longest, which a higher condition could
# magnify beyond 1e-10.
_HIGHEST_COND = 3e5


class WideBand(NamedTuple):
    """M⁻¹ for some consecutive ridges: a spectrum, and 1/λ along the null space of Aᴴ."""

    spectrum: Spectrum
    #: What turns the spectrum's vectors into the user's units.
    weights: Array
    #: Orthonormal, in the user's units.
    null: Array
    cond: float
    #: The factor behind the spectrum, if there is one.
    factored: Factored | None = None


def _by_factor(anchor: float, wide: WideDesign, ridges: Array) -> WideBand:
    design = Design.of(wide.rows, wide.model._replace(ridge=anchor))._replace(rounding=None)
    factored = rank_of_columns(wide, exact_factor(design))
    if not factored or factored.factor.cond > _HIGHEST_COND or (anchor and factored.factor.null):
        raise Unsuitable("its rows are too ill-conditioned for their factor")
    spectrum, null = decompose(factored, anchor, ridges), factored.factor.null
    if not spectrum.ridges.size:
        raise Unsuitable("the ridge is beyond the reach of the factor without one")
    basis = np.asarray(null.orthonormal_user_basis()) if null else spectrum.vectors[:, :0]
    return WideBand(spectrum, factored.design.user_weights, basis, factored.factor.cond, factored)


def _by_graded_svd(wide: WideDesign, ridges: Array) -> WideBand:
    """Decompose a dense copy so that each singular value is accurate at its own scale.

    Sorting and pivoting before the SVD achieve that (Drmač, ACM TOMS 44, 2017).
    """
    svd = column_svd(wide)
    m, rank = svd.right.shape
    graded = blas.product(svd.matrix, svd.right) * svd.norms[:, None]
    graded = graded[np.argsort(-safe_norms(graded.T))]
    vectors, values = svd.right, np.zeros(0)
    if rank:
        R, order = linalg.qr(graded, mode="r", pivoting=True, overwrite_a=True)
        rotation, values, _ = linalg.svd(R[:rank].conj().T, lapack_driver="gesvd")
        vectors = blas.product(svd.right[:, order], rotation)
    null = linalg.qr(svd.right)[0][:, rank:] if rank else np.eye(m)
    return WideBand(Spectrum(vectors / values, 1 / values, 0.0, ridges), np.ones(m), null, svd.cond)


def band_methods(ridges: Array) -> list[Callable[[WideDesign, Array], WideBand]]:
    """List the ways to decompose for the first ridge, and as many more as that serves."""
    # Under a tiny ridge, dependent rows look ill-conditioned. Without it they are exactly null.
    anchors = dict.fromkeys([float(ridges[0]), 0.0])
    return [*(partial(_by_factor, anchor) for anchor in anchors), _by_graded_svd]


class WidePathSystem(WideSystem):
    """A wide system with a ridge for each right-hand side."""

    def __init__(
        self, wide: WideDesign, band: WideBand, ridges: Array, dtype: DType, b: Array
    ) -> None:
        assert band.factored is not None
        (self.design, factor, _), self.band = band.factored, band
        self.adjoint, self.column_norms = (
            RowsOperator(self.design.rows),
            np.asarray(wide.column_norms),
        )
        self.gains, self.defect = band.spectrum.gains(ridges), factor.defect
        filled = int(np.count_nonzero(self.column_norms))
        self._set_targets(wide, filled, factor.preconditioner.rank, factor.cond, dtype)
        self.scale = reciprocal_power_of_two(np.abs(b).max(axis=0))
        self.b = self.projected = b * self.scale
        self.b_norms, self.penalties = safe_norms(self.b), np.outer(band.weights, ridges)
        self.x = np.zeros((len(self.column_norms), len(ridges)), self.design.dtype)
        self.y = np.zeros(b.shape, self.design.dtype)
        self.correct(np.ones(len(ridges), bool))

    def measure(self) -> None:
        self.residual = self.b - self.adjoint.adjoint_times(self.x) / self.design.units[:, None]
        null = self.band.null
        self.projected = projected_off(null, self.residual - self.penalties * self.y)
        self._set_errors(self.projected, self.x * self.column_norms[:, None])

    def correct(self, active: Array, *, plain: bool = True) -> None:
        gradient = projected_off(self.band.null, self.projected) * self.band.weights[:, None]
        step = self.band.spectrum.solve(gradient * active, self.gains)
        self.y += step
        self.x += self.adjoint.times(step / self.design.norms[:, None])

    def solution(self) -> tuple[Array, Array]:
        return self.x / self.scale, safe_norms(self.residual) / self.scale


def _fit_together(band: WideBand, wide: WideDesign, targets: Targets, ridges: Array) -> Fits:
    if band.factored is None:
        raise Unsuitable("it has no factor to refine with")
    k, method = targets.rows.shape[1], band.factored.factor.method
    repeated = select_columns(targets.rows, np.tile(np.arange(k), len(ridges)))
    system = partial(WidePathSystem, wide, band, np.repeat(ridges, k))
    solver = WideSolver(wide, system, method, len(band.spectrum.values), band.cond)
    return Fits.of(solver.solve(Targets(repeated, wide.model, targets.dtype)), method)


def _fit_band(band: WideBand, wide: WideDesign, targets: Targets, ridges: Array) -> Fits:
    plan = [
        partial(_fit_together, band, wide, targets),
        partial(fit_one_by_one, wide.model, targets),
    ]

    def fit(batch: slice) -> Fits:
        return run_plan(plan, lambda method: method(ridges[batch]), *FAILURE)

    return Fits.join([fit(batch) for batch in batches(len(ridges), targets.rows.shape[1])])


class WidePath(NamedTuple):
    """Fits that are made when they are wanted. The scores need none, and they take most time."""

    wide: WideDesign
    targets: Targets
    bands: list[WideBand]

    def whole(self) -> Fits:
        """Solve under every ridge."""
        wide, targets, bands = self
        return Fits.join([_fit_band(band, wide, targets, band.spectrum.ridges) for band in bands])

    def chosen(self, places: Array) -> Fits:
        """Solve for each target under one ridge, given its place."""
        wide, targets, bands = self
        each, parts = [(band, ridge) for band in bands for ridge in band.spectrum.ridges], []
        for place in np.unique(places):
            (band, ridge), own = each[place], np.flatnonzero(places == place)
            some = Targets(select_columns(targets.rows, own), wide.model, targets.dtype)
            parts.append(_fit_band(band, wide, some, np.array([ridge])))
        fits, order = Fits.join(parts), np.argsort(np.argsort(places, kind="stable"))
        return Fits(fits.x[:, order], fits.intercept[order], fits.error, fits.method)
