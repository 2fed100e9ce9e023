"""The quadratic forms vᴴ·f(A)·v of a block of vectors, each with a bound on its error."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from sketchla._checks import overflow
from sketchla._types import EPS, Array
from sketchla.linalg.small import safe_norms
from sketchla.operators import Operator
from sketchla.traces.functions import LOG, Function
from sketchla.traces.plan import Sample
from sketchla.traces.problem import Transformed
from sketchla.traces.recurrence import GROWTH, Recurrence
from sketchla.traces.spectrum import Interval
from sketchla.traces.tridiagonal import Tridiagonals

#: The rounding of a form, as a share of ‖v‖·‖f(A)·v‖.
_ROUNDING = 64 * EPS
#: A user's function is looked at on grids of these sizes, to see how fine its features are.
_GRIDS = [1 << power for power in range(2, 13)]
#: The error at a jump falls only as 1/degree, while the rules cost its square. So it may take this
#: many times the usual share of the tolerance, and is given up at this degree.
_JUMP_ALLOWANCE, _MOST_DEGREE_AT_JUMP = 3.0, 600


class Forms(NamedTuple):
    """One entry, or row, for each vector."""

    values: Array
    #: Bounds on the errors of quadrature, and on those of rounding.
    biases: Array
    rounding: Array
    #: vᴴAᵖv for p = 0, and for p = 1 and 2 if there is a function.
    moments: Array
    #: Computes f(A)·V, about as accurately.
    images: Callable[[], Array]


class Evaluator(Protocol):
    """Computes forms, until their mean bias is at most what `allowed` makes of their values."""

    def __call__(self, vectors: Array, allowed: Callable[[Array], float]) -> Forms: ...


def plain_forms(matrix: Operator, vectors: Array, _: Callable[[Array], float]) -> Forms:
    """Evaluate vᴴAv."""
    images, lengths = matrix.times(vectors), safe_norms(vectors)
    values = np.einsum("ij,ij->j", vectors.conj(), images)
    rounding = _ROUNDING * lengths * safe_norms(images)
    return Forms(values, np.zeros(len(values)), rounding, lengths[:, None] ** 2, lambda: images)


def _on_grid(function: Function, low: float, high: float, size: int) -> Array:
    return function(low + (high - low) * np.sin(np.linspace(0, np.pi / 2, size)) ** 2)


def _jumps(function: Function, low: float, high: float) -> bool:
    """Tell whether a user's function has a step that a far finer grid does not divide."""
    sizes = _GRIDS[-1], 32 * _GRIDS[-1]
    coarse, fine = (np.abs(np.diff(_on_grid(function, low, high, size))).max() for size in sizes)
    return bool(fine > coarse / 2 > 0)


def _degree_that_sees(function: Function, low: float, high: float) -> int:
    """Return a degree whose nodes cannot all miss a narrow peak of a user's function."""
    ranges = np.array([np.ptp(_on_grid(function, low, high, size)) for size in _GRIDS])
    # The count of grids that show less than half of the range.
    coarse = int(np.flatnonzero(ranges < ranges[-1] / 2).max(initial=-1)) + 1
    return 2 * _GRIDS[coarse]


class Quadrature:
    """Lanczos quadrature (Ubaru, Chen and Saad, 2017), of whatever degree the bias asks for."""

    def __init__(
        self, transformed: Transformed, function: Function, interval: Interval, method: Sample
    ) -> None:
        self._transformed, self._function, self._interval = transformed, function, interval
        self._least_degree = self._last_degree = 1
        self._method, self._jumps = method, False
        if not function.name:
            ends = [end / transformed.factor for end in interval]
            self._least_degree = _degree_that_sees(function, *ends)
            self._jumps = _jumps(function, *ends)

    def _columns(self, matrices: Tridiagonals) -> Array:
        unit = 1 / self._transformed.factor
        return self._function.first_columns(matrices.times(unit), self._interval.low * unit)

    def _bracket(self, matrices: Tridiagonals, gauss: Array) -> tuple[Array, Array]:
        """Return the forms of unit vectors, and bounds on their errors."""
        function = self._function
        rivals = [matrices.with_node(getattr(self._interval, end)) for end in function.ends]
        if function.name:
            half = (self._columns(rivals[0])[:, 0] - gauss) / 2
            return gauss + half, np.abs(half)
        # Nothing is known of the derivatives, so the error is judged from three other rules.
        rivals.append(matrices.leading(matrices.degree // 2))
        return gauss, np.max([abs(self._columns(rule)[:, 0] - gauss) for rule in rivals], axis=0)

    def __call__(self, vectors: Array, allowed: Callable[[Array], float]) -> Forms:
        start = partial(Recurrence, self._transformed.matrix, self._transformed.shift, vectors)
        run = start()
        # One block needs about the degree of the block before it.
        matrices = run.advance(max(self._least_degree, int(self._last_degree / GROWTH**2)))
        while True:
            columns = self._columns(matrices)
            if not np.isfinite(columns).all():
                raise not_finite_on_spectrum(self._function)
            values, biases = (run.squares * part for part in self._bracket(matrices, columns[:, 0]))
            # Rounding x changes log x by as much as it would if log x were 1.
            sizes = safe_norms(columns.T) + (self._function is LOG)
            rounding = _ROUNDING * run.squares * sizes
            most = max(allowed(values) * (_JUMP_ALLOWANCE if self._jumps else 1), rounding.mean())
            if np.isfinite(biases).all() and biases.mean() <= most:
                break
            if self._jumps and matrices.degree >= _MOST_DEGREE_AT_JUMP:
                raise self._method.giving_up(
                    "function jumps inside the spectrum of A, which is too slow to resolve",
                    f"allow {np.ceil(1.5 * biases.mean() / most):.3g} times the error in rtol or "
                    "atol, or replace the jump by a smooth ramp",
                )
            matrices = run.advance()
        self._last_degree = matrices.degree
        if self._function.name == "inverse":
            # Rounding also moves each eigenvalue by a share of the largest, which 1/x magnifies.
            largest = matrices.diagonal.max() / self._transformed.factor
            biases += rounding * (largest * sizes)
        first, link = matrices.diagonal[:, 0], matrices.beside[:, 0]
        moments = run.squares[:, None] * np.column_stack([first**0, first, first**2 + link**2])
        coefficients = columns * np.sqrt(run.squares)[:, None]
        return Forms(values, biases, rounding, moments, lambda: start().combination(coefficients))


def not_finite_on_spectrum(function: Function) -> ValueError:
    """Build the error for a function that gave NaN or infinity."""
    if function.name:
        return overflow(f"the {function.name} of A")
    return ValueError(
        "function returned NaN or infinity between the least and the greatest eigenvalue of A; "
        "define it on all of that range"
    )
