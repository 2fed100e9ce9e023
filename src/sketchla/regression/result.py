"""The result of `regress`."""

import warnings
from typing import TYPE_CHECKING, Any

from sketchla._checks import fraction
from sketchla._stored import State, Stored
from sketchla._types import Array
from sketchla.regression.intervals import CONFIDENCE
from sketchla.rows import Job

if TYPE_CHECKING:
    from sketchla.regression.fitted import Fitted


class RegressionResult(Stored):
    """A regression of a table. It prints as a summary, in a terminal and in a notebook.

    A pickled copy holds no rows. It still prints and predicts, but has no residuals or influence.

    Attributes
    ----------
    coefficients, standard_errors : dict of str to float
        By name: "(intercept)", the features, and "category=level". Absorbed effects are in
        `effects`. A coefficient that the data do not determine is NaN.
    undetermined, nearly_undetermined : list of str
        The terms that are combinations of the others, and those that almost are.
    baselines : list of str
        The level that each category leaves out.
    r_squared : float
        In a logistic or Poisson model, the share of a constant's deviance that is explained.
    deviance : float or None
        That of a logistic or Poisson model.
    within_r_squared : float or None
        The share that the features explain of what the absorbed effects leave.
    degrees_of_freedom : float
        Those of the t distribution behind p values and intervals. In a logistic or Poisson model
        they are infinite, which makes it the normal distribution.
    rows_used, rows_dropped : int
        Dropped rows lack a value, have no weight, are alone in an absorbed level, or are predicted
        perfectly by absorbed effects.

    Examples
    --------
    >>> import pandas as pd, sketchla as sla
    >>> fit = sla.regress(pd.DataFrame({"y": [0, 1, 1, 3], "x": [0, 1, 2, 3]}), "y")
    >>> fit.table().loc["x", ["coefficient", "p"]].round(3).tolist()
    [0.9, 0.077]
    >>> fit.predict(pd.DataFrame({"x": [10]})).round(6)
    array([8.9])
    """

    def __init__(self, fitted: "Fitted") -> None:
        self._fitted, fit, about = fitted, fitted.estimates, fitted.about
        self.coefficients, self.standard_errors = (
            dict(zip(about.names, about.in_order(values).tolist(), strict=True))
            for values in (fit.coefficients, fit.standard_errors)
        )
        self.undetermined = about.named(fit.undetermined)
        self.nearly_undetermined = about.named(fit.nearly_undetermined)
        self.baselines, self.degrees_of_freedom = list(about.baselines), fit.degrees_of_freedom
        self.r_squared, self.within_r_squared = fit.r_squared, fit.within_r_squared
        self.deviance = about.deviance
        self.rows_used, self.rows_dropped = fit.rows_used, about.rows - fit.rows_used

    def _frame(self, columns: dict[str, Any], index: Any) -> Any:
        from sketchla.tables.frames import make_frame

        return make_frame(columns, self._fitted.about.library, index)

    def table(self, confidence: float = CONFIDENCE) -> Any:
        """Return the coefficients and their tests, as a frame of the table's own library.

        The columns are name, coefficient, standard_error, t, p, and lower and upper, which bound
        an interval of this `confidence`. In pandas the names are the index. For a file, the
        library is the first of pandas, polars and Arrow that is installed.
        """
        return self._frame(self._fitted.coefficients(fraction(confidence, "confidence")), "name")

    def covariance(self) -> Array:
        """Return the covariance matrix of the coefficients, in their order."""
        with Job():
            return self._fitted.about.in_order(self._fitted.estimates.covariance())

    def effects(self, category: str | int) -> Any:
        """Return a frame of an absorbed category's levels and their effects.

        In pandas the levels are the index. The first absorbed category carries the constant. With
        several, the data determine only differences between levels that rows connect.
        """
        absorbed, name = self._fitted.about.absorbed, str(category)
        if name not in absorbed:
            known = f"choose from {absorbed}" if absorbed else "fit with absorb= to get effects"
            raise ValueError(f"{category!r} is not an absorbed category; {known}")
        levels, effects = self._fitted.effects(absorbed.index(name))
        key = "level" if name == "effect" else name
        return self._frame({key: levels, "effect": effects}, key)

    def predict(self, new: Any = None, *, progress: bool = False, **text_options: Any) -> Array:
        """Return the prediction for each row of a table, whose columns are matched by name.

        In a logistic or Poisson model it is the mean: a probability, or an expected count.

        A row gets NaN if it lacks a value. It also does, with a warning that says why, if it has a
        level that the fit did not use, or if the data do not determine its prediction.

        Parameters
        ----------
        new : frame or path, optional
            Of any kind that `regress` takes. The default is the table that was fitted.
        progress : bool
            Show a progress bar.
        **text_options
            As in `regress`. Those of the fit still hold, except `skip_rows` and `skip_footer`.

        Returns
        -------
        array with an entry for each row
        """
        if new is None:
            return self._fitted.fitted_values(progress)
        values, notes = self._fitted.predict(new, text_options, progress)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return values

    def residuals(self, *, progress: bool = False) -> Array:
        """Return the target less its prediction for each of the table's rows; NaN if dropped."""
        return self._fitted.residuals(progress)

    def influence(self, *, progress: bool = False) -> Any:
        """Return a frame of each row's leverage and Cook's distance; NaN if it was dropped.

        Leverage is how much a row could move the fit, and Cook's distance how much it does. Both
        count the absorbed effects. A pandas frame's index is kept.
        """
        labels = self._fitted.own_rows("the influence").labels
        return self._frame(self._fitted.influence(progress), labels)

    def __repr__(self) -> str:
        return self._fitted.summary().text()

    def _repr_html_(self) -> str:
        return self._fitted.summary().html()

    def _state(self) -> State:
        return self._fitted.state()

    def _restore(self, state: State) -> None:
        from sketchla.regression.fitted import Fitted

        RegressionResult.__init__(self, Fitted.from_state(state))
