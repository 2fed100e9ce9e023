"""A sample's sum as the user gets it: semidefinite if it is a Gram matrix, and with error bars."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sketchla._cached import cached
from sketchla._types import Array, is_single, real
from sketchla.products.operands import Output
from sketchla.products.precision import diagonal_lift, epsilon, lift_diagonal, sum_rounding
from sketchla.products.sample import Sample
from sketchla.products.undrawn import ENTRY_SHARE, Floors
from sketchla.rows import Job

# Deflation's known terms come from a long sum and a solve, which round more than the sample's sum.
_LEAST_ROUNDING = 1e-12


class Estimate:
    """The sum of a sample. Its error bars are worked out when they are first asked for.

    `survey` finds what the undrawn terms could hide. `missable` is the part of that which `error`
    needs, in the sample's unit, if it is known without one.
    """

    def __init__(
        self,
        sample: Sample,
        total: Array,
        variance: float,
        output: Output,
        survey: Callable[[], Floors],
        missable: float | None,
    ) -> None:
        self._sample, self._output = sample, output
        self._variance, self._missable = variance, missable
        self._survey: Callable[[], Floors] | Floors = survey
        self._lift = self._bias = 0.0
        if len(sample.blocks) == 1:
            self._lift = diagonal_lift(len(total), len(sample.sizes), total.dtype, output.dtype)
            self._bias = lift_diagonal(total, self._lift)
        exponent: Array | int = sample.exponent
        # Only a sum with a tiny entry can have lost one, and that is the quicker check.
        tiny = 1e-28 if is_single(total.dtype) else 1e-280
        if np.abs(total).min(initial=1) <= tiny and sample.may_underflow(total.dtype):
            rescaled, _, exponent = sample.rescaled(sample.peaks())
            total = rescaled.total()
            if self._lift:
                lift_diagonal(total, self._lift)
        self.value = output(total, exponent)

    def _floors(self) -> Floors:
        survey = self._survey
        if not isinstance(survey, Floors):
            # Replacing the function lets go of the operands.
            survey = self._survey = survey()
        return survey

    @cached
    def error(self) -> float:
        """The estimated Frobenius norm of the error."""
        with Job():
            seen = max(np.sqrt(self._variance), self._missable or 0)
            error = np.ldexp(np.hypot(seen, self._bias), self._sample.exponent)
            surveyed = np.exp(self._floors().whole) if self._missable is None else 0
        return float(max(error, surveyed))

    def standard_errors(self) -> Any:
        """Return each entry's error: from the sample, or from the undrawn terms, with rounding."""
        with Job():
            sample, unit = self._sample, self._sample.exponent * np.log(2)
            roots = [np.exp((own - unit) / 2) for own in self._floors().columns]
            rescaled, factors, exponents = sample.rescaled(
                list(map(np.maximum, sample.peaks(), roots))
            )
            floors = ENTRY_SHARE * np.outer(roots[0] * factors[0], roots[-1] * factors[-1])
            # Typical rounding is far below its worst case.
            share = sum_rounding(len(sample.sizes), sample.dtype) / 8 + epsilon(self._output.dtype)
            share = max(share, _LEAST_ROUNDING)
            squares = [block.column_squares() for block in rescaled.blocks]
            rounding = share**2 * np.outer(squares[0], squares[-1])
            if self._lift:
                rounding += np.diag((self._lift * squares[0]) ** 2)
            errors = np.sqrt(np.maximum(rescaled.entry_variances(), floors**2) + rounding)
            return replace(self._output, dtype=real(self._output.dtype))(errors, exponents)
