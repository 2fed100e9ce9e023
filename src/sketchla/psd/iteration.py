"""Conjugate gradients on (A + ridge)·x = b, restarted until the true residual is small."""

import math
from collections.abc import Callable

import numpy as np

from sketchla._plans import Unsuitable
from sketchla._types import EPS, Array
from sketchla.linalg.conjugate_gradients import Form, Progress, conjugate_gradients
from sketchla.linalg.small import safe_norms
from sketchla.operators import Operator
from sketchla.psd.preconditioner import forms
from sketchla.rows.job import current_job

#: The recurrence aims this far below the target, so that the true residual seldom misses it.
_AIM = 0.9
#: A restart that does not shrink the residual by this much has met rounding.
_LEAST_GAIN = 0.5
#: A rate of convergence is judged after this many steps, or a fifth of those allowed.
_STEPS_TO_JUDGE = 6
#: Products err by less than this many roundings of trace(A)·‖x‖.
_ROUNDINGS = 8
#: However ill-conditioned the matrix, a larger relative residual is not a solution.
_LARGEST_RESIDUAL = 0.01


def not_definite(name: str) -> ValueError:
    """Build the error for a system that has a negative eigenvalue."""
    return ValueError(
        f"{name} plus the ridge is not positive definite: it has a negative eigenvalue; "
        "raise ridge if that is only rounding, and otherwise use lstsq"
    )


class Iteration:
    """The best x so far, which passes from one preconditioner to the next.

    If not `strict`, a residual that rounding keeps above rtol is accepted.
    """

    def __init__(
        self,
        matrix: Operator,
        ridge: Array,
        diagonal: Array,
        b: Array,
        rtol: float,
        *,
        strict: bool,
        rounding: float,
    ) -> None:
        self.matrix, self.ridge, self.diagonal = matrix, ridge[:, None], diagonal[:, None]
        self.b, self.rtol, self.strict, self.rounding = b, rtol, strict, rounding
        self.x, self.residual, self.steps = np.zeros_like(b), b.copy(), 0
        self._b_norms = np.where(b.any(axis=0), safe_norms(b), 1.0)
        #: How many more steps the preconditioner that was last given up would have needed.
        self.foreseen_steps = math.inf
        #: The relative residual of each column of x.
        self.errors = b.any(axis=0).astype(float)

    def times(self, vectors: Array) -> Array:
        """Return (A + ridge)·vectors."""
        return np.asarray(self.matrix.times(vectors) + self.ridge * vectors)

    def errors_of(self, x: Array) -> Array:
        """Return the relative residuals of another x."""
        return np.asarray(safe_norms(self.b - self.times(x)) / self._b_norms)

    def _noise_in_forms(self, vectors: Array) -> Array:
        """Return the curvatures below which these directions count as null."""
        sizes = forms(vectors, self.diagonal * vectors)
        return _ROUNDINGS * EPS * math.sqrt(len(vectors)) * sizes

    def _form(self, vectors: Array) -> tuple[Array, Array]:
        products = self.times(vectors)
        curvatures, noise = forms(vectors, products), self._noise_in_forms(vectors)
        if (curvatures < -math.sqrt(len(vectors)) * self.rounding / EPS * noise).any():
            raise not_definite(self.matrix.name)
        # A null direction ends the iteration, which would otherwise diverge along it.
        return products, np.where(curvatures > noise, curvatures, 0)

    def run(self, preconditioner: Form, steps: int, *, patient: bool) -> None:
        """Iterate until x is good enough. Unless `patient`, give up as soon as that looks slow."""
        pace = _Pace(steps, patient)
        while (open_ := np.flatnonzero(self.errors > self.rtol)).size:
            before = self.errors[open_]
            self._correct(open_, preconditioner, pace)
            missed = self.errors[open_] > self.rtol
            if pace.gave_up and missed.any():
                self.foreseen_steps = pace.foreseen
                raise Unsuitable(
                    f"the relative residual is {self.errors.max():.1e} after {self.steps:,} steps"
                )
            if missed.any() and (self.errors[open_] > _LEAST_GAIN * before)[missed].all():
                self._accept_rounding(open_[missed])
                return

    def _correct(self, columns: Array, preconditioner: Form, pace: "_Pace") -> None:
        job, norms = current_job(), self._b_norms[columns]
        pace.restart()

        def finished(progress: Progress) -> Array:
            errors = safe_norms(progress.residual) / norms
            self.steps += 1
            if job:
                job.report(f"step {self.steps}, residual {errors.max():.1e}")
            is_slow = pace.is_too_slow(float(errors.max()) / (_AIM * self.rtol))
            return np.asarray((errors <= _AIM * self.rtol) | is_slow)

        residual, most = self.residual[:, columns], 2 * pace.steps
        correction = conjugate_gradients(
            self._form, preconditioner, residual, finished, reduction=EPS, steps=most
        )
        self._keep_if_better(columns, correction)

    def refine(self, solve: Callable[[Array], Array]) -> None:
        """Take one step with an exact inverse. It costs half a step of conjugate gradients."""
        if (columns := np.flatnonzero(self.errors > self.rtol)).size:
            self.steps += 1
            self._keep_if_better(columns, solve(self.residual[:, columns]))

    def _keep_if_better(self, columns: Array, correction: Array) -> None:
        x = self.x[:, columns] + correction
        residual = self.b[:, columns] - self.times(x)
        errors = safe_norms(residual) / self._b_norms[columns]
        better = errors < self.errors[columns]
        kept = columns[better]
        self.x[:, kept], self.residual[:, kept] = x[:, better], residual[:, better]
        self.errors[kept] = errors[better]

    def _accept_rounding(self, columns: Array) -> None:
        """Return only if rounding explains residuals that no longer fall, and that is allowed."""
        x, errors = self.x[:, columns], self.errors[columns]
        noise = _ROUNDINGS * self.rounding * self.diagonal.sum() * safe_norms(x)
        energies = forms(x, self.b[:, columns] - self.residual[:, columns])
        is_sound = (errors <= noise / self._b_norms[columns]) & (errors < _LARGEST_RESIDUAL)
        if not (is_sound & (energies > self._noise_in_forms(x))).all():
            raise Unsuitable(
                f"{self.matrix.name} plus the ridge is singular to working precision, and the "
                f"relative residual stays at {errors.max():.1e}"
            )
        if self.strict:
            raise Unsuitable(f"rounding keeps the relative residual at {errors.max():.1e}")


class _Pace:
    """Foresees how many more steps the iteration needs, from the later half of those so far."""

    def __init__(self, steps: int, patient: bool) -> None:
        self.steps, self.patient, self.taken, self.gave_up = steps, patient, 0, False
        self.foreseen = math.inf

    def restart(self) -> None:
        """Forget the residuals so far."""
        self._distances: list[float] = []

    def is_too_slow(self, excess: float) -> bool:
        """Note a step that left the residual at `excess` times its target."""
        self.taken += 1
        if excess <= 1:
            return False
        distances = self._distances
        distances.append(min([math.log(excess), *distances[-1:]]))
        self.gave_up = self.taken >= self.steps * (1 if self.patient else 2)
        if not self.patient and len(distances) >= max(_STEPS_TO_JUDGE, self.steps // 5):
            half = len(distances) // 2
            rate = (distances[-1 - half] - distances[-1]) / half
            self.foreseen = distances[-1] / rate if rate else math.inf
            self.gave_up |= self.foreseen > self.steps
        return self.gave_up
