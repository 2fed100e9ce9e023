"""Hutchinson's estimator, with deflation for as long as that pays.

For any orthonormal Q, tr F = tr QᴴFQ + E[zᴴFz], where z is a vector of random signs less its part
along Q. Q comes from earlier probes, as in Hutch++ (arXiv:2010.09649), and grows by doubling, much
as in Persson, Cortinovis and Kressner (arXiv:2109.10659).
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from sketchla._checks import overflow
from sketchla._plans import Unsuitable
from sketchla._types import Array, DType, double
from sketchla.linalg.orthogonalize import orthogonalize
from sketchla.linalg.small import safe_norms
from sketchla.lowrank.threads import TALL
from sketchla.rows import Job
from sketchla.traces.error_bar import mean_and_error
from sketchla.traces.forms import Evaluator, Forms
from sketchla.traces.plan import WIDTH, Sample
from sketchla.traces.problem import Problem, Transformed

#: The shares of the tolerance that go to the bias of the probes, and of each doubling of Q.
_PROBE_BIAS, _BASIS_BIAS = 0.15, 0.05
#: A bias below this share of one probe's noise could matter only after a million probes.
_NEGLIGIBLE = 1e-3
#: A vector of Q costs about as much as this many probes: its probe, its image and its own form.
_DEFLATION_COST = 3
#: A value that cannot be told from zero is given up once it needs this many probes.
_HOPELESS = 5000


def random_signs(rng: np.random.Generator, length: int, width: int, dtype: DType) -> Array:
    """Return ±1 in C order. Among independent entries, they give the least variance."""
    bits = np.unpackbits(rng.integers(256, size=-(-length * width // 8), dtype=np.uint8))
    signs = 1 - 2 * bits[: length * width].view(np.int8)
    return signs.reshape(length, width).astype(dtype)


class Estimate(NamedTuple):
    """A value, and the parts of its error."""

    value: complex
    noise: float
    bias: float
    rounding: float
    probes: int


@dataclass
class _Stage:
    """A basis Q, its own forms, and the probes that were drawn beside it."""

    basis: Array
    #: The forms of Q added up, with the offset, and their bias and moments likewise.
    known: complex
    bias: float = 0.0
    moments: Array | float = 0.0
    drawn: list[Forms] = field(default_factory=list)


class Hutchinson:
    """One estimate in progress."""

    def __init__(
        self,
        problem: Problem,
        transformed: Transformed,
        evaluate: Evaluator,
        rng: np.random.Generator,
        job: Job,
    ) -> None:
        self._problem, self._evaluate, self._rng, self._job = problem, evaluate, rng, job
        self._length, self._dtype = problem.matrix.shape[0], double(problem.matrix.dtype)
        self._moments = np.array([self._length, *transformed.moments], float)
        self._offset = transformed.offset
        #: The products that the latest probe took.
        self._cost = 1.0

    def _allowed_bias(self, known: complex, values: Array) -> float:
        noise = float(safe_norms((values - values.mean())[:, None])[0]) / math.sqrt(len(values))
        return max(
            _PROBE_BIAS * self._problem.tolerance(known + values.mean()), _NEGLIGIBLE * noise
        )

    def _draw(self, stage: _Stage) -> tuple[Array, Forms]:
        """Add a block of probes to a stage; return it and its forms."""
        probes = random_signs(self._rng, self._length, WIDTH, self._dtype)
        counted = self._problem.counted
        if stage.basis.size:
            TALL.subtract(probes, stage.basis, TALL.inner(stage.basis, probes))
        before = counted.products
        forms = self._evaluate(probes, partial(self._allowed_bias, stage.known))
        self._cost = (counted.products - before) / WIDTH
        # The images would keep the probes in memory.
        stage.drawn.append(forms._replace(images=partial(np.empty, 0)))
        return probes, forms

    def _estimate(self, stage: _Stage) -> Estimate:
        values, biases, rounding, moments = (
            np.concatenate([forms[part] for forms in stage.drawn]) for part in range(4)
        )
        known = len(self._moments)
        if not np.isfinite(values.mean() + stage.known):
            raise overflow("the trace")
        expected = self._moments - np.resize(stage.moments, known)
        mean, noise = mean_and_error(
            values, moments[:, :known], expected, self._moments, self._problem.confidence
        )
        found = Estimate(
            stage.known + mean, noise, stage.bias + biases.mean(), rounding.mean(), len(values)
        )
        self._job.report(f"{found.value:.6g} ± {found.noise + found.bias:.2g}")
        return found

    def _probes_needed(self, found: Estimate, leeway: float = 0.0) -> float:
        """Predict the probes for the tolerance, were the value larger by this many errors."""
        tolerance = self._problem.tolerance(abs(found.value) + leeway * found.noise)
        if found.noise + found.bias <= max(tolerance - found.rounding, 2 * found.rounding):
            return found.probes
        room = np.float64(max(tolerance - found.bias - found.rounding, tolerance / 2))
        return max(found.probes + 1, found.probes * float((found.noise / room) ** 2))

    def _deflated(self, stage: _Stage, rank: int, value: complex) -> _Stage:
        """Return a stage whose basis has grown to this rank."""
        grown = _Stage(np.empty((self._length, rank), self._dtype, "F"), stage.known, stage.bias)
        grown.basis[:, : stage.basis.shape[1]], grown.moments = stage.basis, stage.moments
        allowed = _BASIS_BIAS * self._problem.tolerance(value) / rank
        for start in range(stage.basis.shape[1], rank, WIDTH):
            probes, forms = self._draw(stage)
            # A multiple of the identity adds no noise, so only the rest of F is worth finding.
            block = forms.images() - probes * (forms.values.mean() / forms.moments[:, 0].mean())
            block /= safe_norms(block).max() or 1.0
            orthogonalize(block, grown.basis[:, :start], self._rng, TALL)
            grown.basis[:, start : start + WIDTH] = block
        for start in range(stage.basis.shape[1], rank, WIDTH):
            block = np.ascontiguousarray(grown.basis[:, start : start + WIDTH])
            forms = self._evaluate(block, lambda _: allowed)
            grown.known += forms.values.sum()
            grown.bias += forms.biases.sum()
            grown.moments = grown.moments + forms.moments.sum(axis=0)
        self._draw(grown)
        return grown

    def _best_stage(self, most_rank: int) -> _Stage:
        """Double the basis until a doubling fails to save the probes that it cost."""
        stage = _Stage(np.empty((self._length, 0), self._dtype), self._offset)
        self._draw(stage)
        while True:
            found, rank = self._estimate(stage), stage.basis.shape[1]
            cost = _DEFLATION_COST * max(rank, WIDTH) + WIDTH
            if self._probes_needed(found) < 4 * cost or max(2 * rank, WIDTH) > most_rank:
                return stage
            grown = self._deflated(stage, max(2 * rank, WIDTH), found.value)
            before, after = self._estimate(stage), self._estimate(grown)
            needed = self._probes_needed(after._replace(value=before.value))
            # A few probes tell the noise only roughly, so a tie is no reason to stop.
            if needed > self._probes_needed(before) * 1.5 + cost:
                return stage
            stage = grown
            if needed > self._probes_needed(before) - cost and needed < 16 * cost:
                return stage

    def run(self, method: Sample) -> Estimate:
        """Draw probes until the error is within the tolerance."""
        stage = self._best_stage(method.most_rank)
        while True:
            found = self._estimate(stage)
            needed, at_least = self._probes_needed(found), self._probes_needed(found, leeway=1)
            if needed <= found.probes:
                return found
            if abs(found.value) <= found.noise + found.bias and at_least > _HOPELESS:
                raise _too_near_zero(found, method)
            if found.bias > self._problem.tolerance(abs(found.value) + found.noise):
                raise Unsuitable("it is too ill-conditioned for quadrature to reach that accuracy")
            # The noise of few probes may be overstated several times.
            self._problem.counted.require((at_least / 4 - found.probes) * self._cost)
            for _ in range(math.ceil(min(needed - found.probes, found.probes) / WIDTH)):
                self._draw(stage)


def _too_near_zero(found: Estimate, method: Sample) -> Exception:
    reason = (
        f"the value, {found.value:.3g} ± {found.noise + found.bias:.2g}, is too near zero for any "
        "relative error"
    )
    return method.giving_up(reason, "give the absolute error that will do as atol")
