"""Leave-one-out errors of a tall matrix, in one pass: each is a residual over 1 − leverage."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._types import EPS32, FLOAT64, Array, single
from sketchla.design.design import Design
from sketchla.kernels import blas
from sketchla.kernels.block import Block, squared_norms, times_power_of_two
from sketchla.least_squares.problem import Problem, Targets
from sketchla.least_squares.ridge_path.fits import ROW_TOLERANCE, Fits, HeldOut, residuals
from sketchla.least_squares.ridge_path.high_leverage import HighLeverage, Pairs
from sketchla.least_squares.ridge_path.plan import single_pays
from sketchla.least_squares.ridge_path.tall import Band
from sketchla.rows import collect
from sketchla.rows.summaries import laid_out_for

# The most that a factor's defect may change the errors, on average over the rows.
_MEAN_TOLERANCE = 1e-10
# Where only the scores are wanted, single precision may change one row's error by this much. That
# rounding differs from row to row, so it moves a score by about 1e-12.
_SINGLE_TOLERANCE = 5e-8
# Few rows have a leverage this many times the mean, so little is computed twice.
_FEW_ABOVE = 2
# Columns whose norms lie between these are far from the ends of single precision's range.
_SINGLE_NORMS = 1e-12, 1e15
# Below this, dividing by 1 − leverage would magnify the rounding of the residual too much.
_LEAST_COMPLEMENT = 1e-4
# Rows that are multiplied at once: enough for BLAS, and their image stays in cache.
_RUN_ROWS = 512


def allowed_defect(problem: Problem) -> float:
    """Return the defect up to which a factor gives leverages that are exact enough.

    A defect changes each leverage by that share at most, and their mean is n/m at most.
    """
    m, n = problem.tall.rows.shape
    return min(ROW_TOLERANCE, _MEAN_TOLERANCE * m / n)


class _Errors(NamedTuple):
    """What some rows add. The errors of the `doubtful` pairs count as zero."""

    squares: Array
    doubtful: Pairs
    errors: Array | None


class _Leverages(NamedTuple):
    """Computes the leverage of some rows under each ridge."""

    vectors: Array
    gains: Array
    #: The vectors in single precision, and the leverage up to which those are accurate enough.
    rough: Array | None
    rough_up_to: float

    def _from(self, vectors: Array, a: Block) -> Array:
        image = a.times(vectors).dense(vectors.dtype)
        image = np.abs(image) if image.dtype.kind == "c" else image
        return blas.product(np.square(image, dtype=FLOAT64), self.gains)

    def __call__(self, a: Block) -> Array:
        if self.rough is None:
            return self._from(self.vectors, a)
        leverages = self._from(self.rough, a)
        if (high := np.flatnonzero(leverages[:, 0] > self.rough_up_to)).size:
            leverages[high] = self._from(self.vectors, a.take(high))
        return leverages


def _leverages(band: Band, *, each_row: bool) -> _Leverages:
    design, spectrum = band.factored.design, band.spectrum
    (m, n), (low, high) = design.rows.shape, _SINGLE_NORMS
    vectors = laid_out_for(design.rows, spectrum.vectors / design.norms[:, None])
    # The sums in A·P cancel by the typical length of a column of P, which magnifies their rounding.
    noise = EPS32 * max(1.0, (squared_norms(spectrum.vectors).sum() / n) ** 0.5)
    up_to = _SINGLE_TOLERANCE / (noise + _SINGLE_TOLERANCE)
    in_range = low < design.norms.min() <= design.norms.max() < high
    suits = not each_row and in_range and _FEW_ABOVE * n / m < up_to and single_pays(design.rows)
    rough = vectors.astype(single(vectors.dtype)) if suits else None
    return _Leverages(vectors, spectrum.gains(spectrum.ridges), rough, up_to)


def _run_errors(leverage: _Leverages, x: Array, doubt: float, a: Block, b: Block) -> _Errors:
    """A leverage h is in doubt once 1 − h is below doubt·h."""
    leverages = leverage(a)
    complements = 1 - leverages
    doubtful = complements < np.maximum(_LEAST_COMPLEMENT, doubt * leverages)
    errors = residuals(x, a, b).reshape(*leverages.shape, -1)
    errors /= np.where(doubtful, np.inf, complements)[:, :, None]
    errors = errors.reshape(len(errors), -1)
    rows, ridges = doubtful.nonzero()
    return _Errors(squared_norms(errors), Pairs(rows, ridges, complements[doubtful]), errors)


def _stacked(parts: list[_Errors], keep: bool) -> _Errors:
    squares, doubtful, errors = zip(*parts, strict=True)
    pairs = Pairs(*map(np.concatenate, zip(*doubtful, strict=True)))
    return _Errors(np.sum(squares, axis=0), pairs, np.concatenate(errors) if keep else None)


def _block_errors(
    operands: tuple[_Leverages, Array, float], keep: bool, start: int, a: Block, b: Block
) -> _Errors:
    parts = []
    for span, run in a.runs(_RUN_ROWS):
        parts.append(_run_errors(*operands, run, b.take(span)))
        parts[-1].doubtful.rows[:] += start + (span.start or 0)
    return _stacked(parts, keep)


def leave_one_out(
    band: Band, problem: Problem, targets: Targets, b: Design, fits: Fits, *, keep: bool
) -> HeldOut:
    """Return the errors under each of the band's ridges; b is the targets' design, measured."""
    (design, factor, _), spectrum = band
    count, k = len(spectrum.ridges), len(b.norms)
    assert fits.centred is not None
    units = np.tile(b.units, count)
    exponents = np.frexp(units)[1] - np.frexp(design.units)[1][:, None]
    x = times_power_of_two(np.asarray(fits.centred), exponents)
    # Doubting only leverages above a half limits the doubtful rows to twice the rank.
    doubt, (m, n) = min(factor.defect / ROW_TOLERANCE, 1), design.rows.shape
    operands = _leverages(band, each_row=keep), laid_out_for(design.rows, x), doubt
    flops = 2 * (n + count * k) * (design.rows.entries / m + count)
    hints = {"least_rows": _RUN_ROWS, "row_flops": flops, "row_bytes": x[0].nbytes}
    parts = collect(partial(_block_errors, operands, keep), design.rows, b.rows, **hints)
    squares, doubtful, errors = _stacked(parts, keep)
    norms = np.sqrt(squares)
    if doubtful.rows.size:
        found = HighLeverage(band, problem, targets, b, x).errors(doubtful)
        np.hypot.at(norms.reshape(count, k), doubtful.ridges, np.abs(found))
        if errors is not None:
            errors.reshape(-1, count, k)[doubtful.rows, doubtful.ridges] = found
    return HeldOut(norms / units, None if errors is None else errors / units)
