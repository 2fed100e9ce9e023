"""The numbers that a regression gives, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Protocol

import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.kernels.block import Block
from sketchla.least_squares.spread import Spread
from sketchla.rows import Rows, per_row


class Data(Protocol):
    """What a fit can still compute while it has its data."""

    def spread(self, *, correlation: bool) -> Spread: ...
    def residuals(self, estimates: "Estimates") -> Array: ...
    def leverage(self) -> Array: ...
    def cooks_distance(self) -> Array: ...


def _times(matrix: Array, block: Block) -> Array:
    return block.times(matrix).dense(FLOAT64)


@dataclass(frozen=True, eq=False)
class Estimates:
    """Vectors have an entry for each column, and then one for the intercept if there is one."""

    #: Coefficients that give the fitted values, whether or not the data determine them.
    solution: Array
    standard_errors: Array
    undetermined: Array
    #: The share of each centred column's norm that the effects and the other columns leave.
    unexplained: Array
    #: Where the two-way clustered variance was not positive, and a one-way one took its place.
    variance_replaced: Array
    #: That of the coefficients, unless there are so many that it waits until it is wanted.
    correlation: Array | None
    #: For t tests.
    degrees_of_freedom: float
    #: The parameters that the errors count, absorbed ones included; None if no factor was made.
    rank: int | None
    rows_used: int
    singletons: int
    cluster_counts: tuple[int, ...]
    r_squared: float
    within_r_squared: float | None
    residual_norm: float
    #: For each absorbed category, one for each level; NaN for a level without a row in use.
    effects: list[Array]
    #: Random coefficients and effects that change no fitted value by more than the tolerance. A new
    #: row that they do change has no determined prediction.
    null_solution: Array
    null_effects: list[Array]
    null_tolerance: float
    method: str
    cond: float | None
    backward_error: float
    data: Data | None = None

    #: A column is nearly determined by the others if they leave less than this share of it.
    NEARLY = 1e-4

    @property
    def coefficients(self) -> Array:
        """The solution, with NaN where the data do not determine it."""
        return np.where(self.undetermined, np.nan, self.solution)

    @property
    def nearly_undetermined(self) -> Array:
        """Which coefficients are determined, but only by a sliver of their column."""
        nearly: Array = ~self.undetermined & (self.unexplained < self.NEARLY)
        return nearly

    def state(self) -> dict[str, Any]:
        """Return the arguments that make a copy without the data."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "data"}

    def _data(self, what: str) -> Data:
        if self.data is None:
            raise ValueError(f"this fit no longer has its data; get {what} before pickling")
        return self.data

    def covariance(self) -> Array:
        """Return the covariance of the coefficients."""
        if self.correlation is None:
            spread = self._data("the covariance").spread(correlation=True)
        else:
            errors = self.standard_errors[:, None]
            spread = Spread(errors, self.correlation[..., None], self.variance_replaced)
        return spread.covariance()[: len(self.solution), : len(self.solution), 0]

    def predict(self, x: Rows, codes: Sequence[Array] = ()) -> Array:
        """Return the fitted value of each new row, or NaN where the data do not determine it.

        A code of −1 stands for a new level.
        """
        both, n = np.column_stack([self.solution, self.null_solution]), x.shape[1]
        values = np.zeros((x.shape[0], 2)) + both[n:].sum(axis=0)
        if n:
            values += np.asarray(per_row(partial(_times, both[:n]), x))
        for own, *parts in zip(codes, self.effects, self.null_effects, strict=True):
            table = np.vstack([np.column_stack(parts), [np.nan, 0]])
            values += table.take(np.where(own < len(table), own, -1), axis=0)
        return np.where(np.abs(values[:, 1]) > self.null_tolerance, np.nan, values[:, 0])

    def residuals(self) -> Array:
        """Return each row's target less its fitted value, unweighted; NaN for a singleton."""
        return self._data("residuals").residuals(self)

    def leverage(self) -> Array:
        """Return the diagonal of the hat matrix, absorbed effects included; NaN for a singleton."""
        return self._data("leverage").leverage()

    def cooks_distance(self) -> Array:
        """Return how far each row moves the fitted values; NaN where its leverage is 1."""
        return self._data("Cook's distance").cooks_distance()
