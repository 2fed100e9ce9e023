"""`standard_errors` and `covariance`, which the results of all linear models share."""

import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sketchla._checks import flag, overflow
from sketchla._stored import Stored
from sketchla._types import Array
from sketchla.design.model import Model
from sketchla.least_squares.clusters import cluster_codes
from sketchla.least_squares.spread import Spread, check_kind
from sketchla.rows import Job, Rows


class ErrorSource(ABC):
    """What a result keeps of its data, for standard errors."""

    @property
    @abstractmethod
    def model(self) -> Model:
        """The matrix and the options of the fit."""

    @property
    def sides(self) -> int:
        """How many right-hand sides there are."""
        return 1

    def codes(self, clusters: Any) -> list[Array]:
        """Read the user's clusters."""
        return cluster_codes(clusters, self.model.a)

    @abstractmethod
    def spread(
        self, kind: str, clusters: list[Array], columns: Array, correlation: bool
    ) -> Spread | None:
        """Do the work for some columns, where n is the intercept; None if no error is defined."""

    @abstractmethod
    def present(self, values: Array) -> Any:
        """Give an array whose last axis runs over the right-hand sides the form of the input."""


def refuse_ridge(model: Model) -> None:
    """Refuse to give the errors of a penalised fit."""
    if model.ridge:
        raise ValueError("a ridge biases x, so standard errors would mislead; fit with ridge=0")


def _positions(columns: Any, a: Rows) -> Array:
    """Read a choice of columns: positions, a slice, a mask, or a frame's names."""
    n, names = a.shape[1], a.labels[1].values
    if columns is None or isinstance(columns, slice):
        return np.arange(n)[slice(None) if columns is None else columns]
    chosen = np.atleast_1d(columns)
    if chosen.dtype.kind in "OU" and names is not None and chosen.ndim == 1:
        places = {name: place for place, name in enumerate(names)}
        if unknown := [name for name in chosen.tolist() if name not in places]:
            raise ValueError(
                f"columns has {unknown[0]!r}, and A has no such column; check the name"
            )
        return np.array([places[name] for name in chosen.tolist()], np.intp)
    try:
        (positions,) = np.arange(n)[None, chosen.reshape(len(chosen)) if chosen.size else slice(0)]
    except (IndexError, ValueError):
        raise ValueError(
            f"columns must list positions among A's {n} columns, not {columns!r}"
        ) from None
    return np.asarray(positions)


class Inference(Stored):
    """A result whose coefficients have standard errors, as long as it has its data."""

    _errors: ErrorSource | None = None
    _not_stored = ("_errors",)

    def _spread(
        self, kind: str, clusters: Any, columns: Any, intercept: bool, progress: bool, matrix: bool
    ) -> tuple[ErrorSource, Array]:
        """Return errors or covariances, with the intercept last if that is wanted."""
        check_kind(kind, "kind", clustered=clusters is not None)
        if (source := self._errors) is None:
            raise ValueError(
                "this result no longer has its data; get standard errors before pickling"
            )
        model, codes = source.model, source.codes(clusters)
        chosen = _positions(columns, model.a)
        values = np.full(
            (len(chosen) + flag(intercept, "intercept"),) * (1 + matrix) + (source.sides,), np.nan
        )
        chosen = np.append(chosen, model.a.shape[1]) if intercept and model.intercept else chosen
        with Job(progress, "standard errors"):
            spread = source.spread(kind, codes, chosen, matrix) if len(chosen) else None
        if spread is None:
            return source, values
        if count := np.count_nonzero(spread.replaced):
            warnings.warn(
                f"the two-way clustered variance of {count} of the coefficients is not positive, "
                "so the largest one-way variance takes its place",
                RuntimeWarning,
                stacklevel=3,
            )
        found = spread.covariance() if matrix else spread.errors
        values = values.astype(found.dtype)
        values[(slice(len(chosen)),) * (1 + matrix)] = found
        return source, values

    def standard_errors(
        self,
        kind: str = "classical",
        *,
        clusters: Any = None,
        columns: Any = None,
        intercept: bool = False,
        progress: bool = False,
    ) -> Any:
        """Return the standard error of each coefficient.

        This reads the data again, so it must not have changed. A coefficient that the data does
        not determine gets NaN. So, under "HC2" and "HC3", does one that depends on a row of
        leverage 1.

        Parameters
        ----------
        kind : {"classical", "HC0", "HC1", "HC2", "HC3"}
            "classical" assumes that the weighted errors have one variance, or in `glm` the variance
            of the family; the others do not.
        clusters : vector of m labels, or two of them, optional
            Let the errors of rows with the same label be correlated. The correction for a small
            sample is that of statsmodels, and "HC0" leaves it out.
        columns : positions, slice, mask or names, optional
            Compute only the errors of these coefficients, which is quicker.
        intercept : bool
            Return a pair: the errors of x, and the error of the intercept.
        progress : bool
            Show a progress bar.

        Returns
        -------
        array of x's shape, or a pair

        Examples
        --------
        >>> import sketchla as sla
        >>> fit = sla.lstsq([0, 1, 2, 3], [0, 1, 1, 3], intercept=True)
        >>> fit.standard_errors("HC3").round(3)
        array([0.425])
        >>> fit.standard_errors(clusters=["a", "a", "b", "c"]).round(3)
        array([0.221])
        """
        source, errors = self._spread(kind, clusters, columns, intercept, progress, False)
        if intercept:
            return source.present(errors[:-1]), source.present(errors[-1])
        return source.present(errors)

    def covariance(
        self,
        kind: str = "classical",
        *,
        clusters: Any = None,
        columns: Any = None,
        intercept: bool = False,
        progress: bool = False,
    ) -> Any:
        """Return the covariance matrix of the coefficients, or of some of them.

        A coefficient whose standard error is NaN has a row and a column of NaN.

        Parameters
        ----------
        kind, clusters, columns, progress
            As in `standard_errors`.
        intercept : bool
            Add a last row and column for the intercept.

        Returns
        -------
        array of shape (c, c), or (c, c, k) for k right-hand sides

        Examples
        --------
        >>> import sketchla as sla
        >>> fit = sla.lstsq([0, 1, 2, 3], [0, 1, 1, 3], intercept=True)
        >>> fit.covariance(intercept=True).round(3)
        array([[ 0.07 , -0.105],
               [-0.105,  0.245]])
        """
        source, covariance = self._spread(kind, clusters, columns, intercept, progress, True)
        with np.errstate(over="ignore"):
            presented = source.present(covariance)
        if (abs(presented) == np.inf).any():
            raise overflow("the covariance")
        return presented
