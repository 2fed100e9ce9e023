"""A stored matrix with a stored penalty, as the plain problem of one on top of the other."""

from sketchla._cached import cached
from sketchla.design.design import Design
from sketchla.design.model import DOUBLE_CUTOFF, Model
from sketchla.design.tall import tall_design
from sketchla.least_squares.problem import Problem
from sketchla.rows import Rows
from sketchla.rows.stacked import StackedRows, scaled_entries, with_zeros


class PenalisedProblem(Problem):
    """[A; √ridge·L] without a ridge, above enough rows of zeros to make it tall."""

    def __init__(self, model: Model, penalty: Rows) -> None:
        (m, n), self._given = model.a.shape, model._replace(ridge=0.0)
        zeros = max(0, n + model.intercept - m - penalty.shape[0])
        #: The rows below A.
        self.below = with_zeros(scaled_entries(penalty, model.ridge**0.5), zeros, 0)
        super().__init__(self._given._replace(a=StackedRows(model.a, self.below)))

    @cached
    def unpenalised(self) -> Design:
        """The design without the rows below."""
        return tall_design(self._given)

    @cached
    def tall(self) -> Design:
        design, rcond = self.unpenalised, self.model.rcond
        rows = StackedRows(design.rows, with_zeros(self.below, 0, design.has_ones))
        # Under a heavy penalty the data are a small part of each column, yet far above rounding.
        cutoff = DOUBLE_CUTOFF if rcond is None else rcond
        return design._replace(
            rows=rows, cutoff=cutoff, default_cutoff=DOUBLE_CUTOFF, rounding=None
        )
