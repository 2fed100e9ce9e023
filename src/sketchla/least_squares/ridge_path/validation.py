"""Fitting a whole path and scoring it, by leaving out each row or each fold."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from sketchla._checks import read_rng, require_memory
from sketchla._plans import run_plan
from sketchla._types import Array, Seed
from sketchla.design.design import with_norms
from sketchla.design.wide import WideDesign
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.ridge_path.fits import (
    FAILURE,
    Fits,
    HeldOut,
    errors_on,
    reweighted,
    row_weights,
)
from sketchla.least_squares.ridge_path.krylov import KrylovPaths
from sketchla.least_squares.ridge_path.leave_one_out import allowed_defect, leave_one_out
from sketchla.least_squares.ridge_path.plan import DEFAULT_FOLDS, factor_pays
from sketchla.least_squares.ridge_path.tall import Band, fit_band
from sketchla.least_squares.ridge_path.wide import WideBand, WidePath, band_methods
from sketchla.least_squares.ridge_path.wide_leave_one_out import wide_leave_one_out
from sketchla.rows.summaries import column_peaks, not_finite_in

# Where a factor only preconditions, this defect still gains five digits a pass.
_ROUGH_DEFECT = 1e-5
# A sparse product with this many vectors takes no longer than one with two.
_FREE_VECTORS = 8

#: The fits under some ridges, and their errors if they are scored.
_Path: TypeAlias = tuple[Fits | WidePath, list[HeldOut]]


class ScoredPath(NamedTuple):
    """The fits to all rows and their held-out errors."""

    fits: Fits | WidePath
    held_out: HeldOut
    #: The weight of each row.
    weights: Array
    #: The fold of each row, or None if each was left out alone.
    folds: Array | None


def _tall_path(targets: Targets, ridges: Array, scored: bool, keep: bool) -> _Path:
    problem, b, parts, errors = Problem(targets.model), with_norms(targets.design), [], []
    while ridges.size:
        band = Band.of(problem, ridges, allowed_defect(problem) if scored else _ROUGH_DEFECT)
        parts.append(fits := fit_band(band, problem.model, targets, b))
        errors += [leave_one_out(band, problem, targets, b, fits, keep=keep)] if scored else []
        ridges = ridges[len(band.spectrum.ridges) :]
    return Fits.join(parts), errors


def _wide_path(targets: Targets, ridges: Array, scored: bool, keep: bool) -> _Path:
    wide, bands, errors = WideDesign(targets.model), [], []
    if not np.isfinite(column_peaks(targets.rows)).all():
        raise not_finite_in(targets.given)

    def attempt(method: Callable[[WideDesign, Array], WideBand]) -> tuple[WideBand, list[HeldOut]]:
        band = method(wide, ridges)
        return band, [wide_leave_one_out(band, wide, targets, keep=keep)] if scored else []

    while ridges.size:
        band, own = run_plan(band_methods(ridges), attempt, *FAILURE)
        bands.append(band)
        errors += own
        ridges = ridges[len(band.spectrum.ridges) :]
    return WidePath(wide, targets, bands), errors


def _by_factors(targets: Targets, ridges: Array, *, scored: bool, keep: bool = False) -> _Path:
    """Cover the ridges with as few factors as their range allows, which is nearly always one."""
    return (_wide_path if targets.model.is_wide else _tall_path)(targets, ridges, scored, keep)


def fit_paths(
    targets: Targets, ridges: Array, trainings: Iterable[Array | None], folds: int
) -> Iterator[Fits]:
    """Fit a path under each of some weights, about `folds` of them. None stands for the model's."""
    k, trainings = targets.rows.shape[1], iter(trainings)
    if factor_pays(targets.model, k, folds):
        for weights in trainings:
            yield _by_factors(reweighted(targets, weights), ridges, scored=False)[0].whole()
        return
    paths = KrylovPaths(targets, ridges)
    while group := list(itertools.islice(trainings, max(1, _FREE_VECTORS // k))):
        yield from paths.fit(group)


def _deal(weights: Array, folds: int, rng: Seed) -> Array:
    """Deal the rows into folds at random, so that each gets its share of those with a weight."""
    order = read_rng(rng).permutation(len(weights))
    labels = np.empty(len(weights), np.intp)
    labels[order[np.argsort(weights[order] == 0, kind="stable")]] = np.arange(len(order)) % folds
    return labels


def score_path(
    targets: Targets, ridges: Array, folds: int | Array | None, rng: Seed, *, keep: bool = False
) -> ScoredPath:
    """Fit and score a path. `folds` is a count, a label from 0 up for each row, or None."""
    model, k = targets.model, targets.rows.shape[1]
    size = (6 * model.a.shape[1] + 3 * keep * model.a.shape[0]) * len(ridges) * k * 8
    require_memory(size, f"a path of {len(ridges):,} ridges", "use fewer ridges or targets")
    weights = row_weights(model) if model.weights else np.broadcast_to(1.0, model.a.shape[0])
    if (counted := np.count_nonzero(weights)) < 2:
        raise ValueError(
            f"a row can be held out only if another is left, and {model.a.name} has {counted} "
            "sample(s) whose weight is not zero; give at least two"
        )
    if folds is None and factor_pays(model, k, None):
        factored, parts = _by_factors(targets, ridges, scored=True, keep=keep)
        return ScoredPath(factored, HeldOut.join(parts), weights, None)
    if isinstance(folds, int) and folds > counted:
        raise ValueError(f"folds is {folds}, but only {counted} rows count; use fewer folds")
    labels = folds if isinstance(folds, np.ndarray) else _deal(weights, folds or DEFAULT_FOLDS, rng)
    filled = np.unique(labels[weights > 0])
    if len(filled) < 2:
        raise ValueError("folds puts all the rows that count in one fold; give at least two labels")
    trainings = itertools.chain([None], (weights * (labels != fold) for fold in filled))
    paths = fit_paths(targets, ridges, trainings, len(filled))
    fits, norms, errors = next(paths), np.zeros(len(ridges) * k), None
    for fold, path in zip(filled, paths, strict=True):
        found = errors_on(weights * (labels == fold), targets, path, keep=keep)
        norms = np.hypot(norms, found.norms)
        errors = found.errors if errors is None else errors + found.errors
    return ScoredPath(fits, HeldOut(norms, errors), weights, labels)
