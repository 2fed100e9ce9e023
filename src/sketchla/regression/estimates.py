"""The numbers that a regression gives, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import numpy as np

from sketchla._types import Array
from sketchla.least_squares.spread import Spread
from sketchla.regression.predictor import Predictor
from sketchla.rows import Job, Rows


class Data(Protocol):
    """What a fit can still compute while it has its data."""

    @property
    def predictor(self) -> Predictor: ...
    def spread(self, *, correlation: bool) -> Spread: ...
    def residuals(self) -> Array: ...
    def leverage(self) -> Array: ...
    def cooks_distance(self) -> Array: ...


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
    method: str
    cond: float | None
    backward_error: float
    data: Data | None = None
    #: The fields of the `Predictor`, which otherwise waits with the data until it is wanted.
    predictor: dict[str, Any] | None = None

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
        state = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "data"}
        return state | {"predictor": self._predictor._asdict()}

    def with_solution_of(self, other: "Estimates") -> "Estimates":
        """Take the coefficients and the predictions from a more accurate fit of the same model."""
        return replace(self, solution=other.solution, predictor=other._predictor._asdict())

    @property
    def _predictor(self) -> Predictor:
        if self.predictor is not None:
            return Predictor(**self.predictor)
        with Job():
            return self._data("predictions").predictor

    @property
    def effects(self) -> list[Array]:
        """For each absorbed category, one for each level; NaN for a level without a row in use."""
        return self._predictor.effects()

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
        return self._predictor(x, codes)

    def residuals(self) -> Array:
        """Return each row's target less its fitted value, unweighted; NaN for a singleton."""
        return self._data("residuals").residuals()

    def leverage(self) -> Array:
        """Return the diagonal of the hat matrix, absorbed effects included; NaN for a singleton."""
        return self._data("leverage").leverage()

    def cooks_distance(self) -> Array:
        """Return how far each row moves the fitted values; NaN where its leverage is 1."""
        return self._data("Cook's distance").cooks_distance()
