"""`regress`: from a table and the names of its columns to a fit."""

import os
import warnings
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from sketchla._checks import choice, flag
from sketchla.generalized.families import FAMILIES
from sketchla.least_squares.spread import KINDS
from sketchla.regression.result import RegressionResult

if TYPE_CHECKING:
    from sketchla.tables.cells import Header
    from sketchla.tables.columns import Roles
    from sketchla.tables.settings import Selection

Name = str | int
FAMILY_NAMES = "gaussian", *FAMILIES


def _name(value: object, argument: str) -> str:
    """pandas may name columns by numbers."""
    if isinstance(value, bool) or not (
        isinstance(value, str) or (hasattr(value, "__index__") and not hasattr(value, "__len__"))
    ):
        raise TypeError(
            f"{argument} takes the names of columns, not {type(value).__name__}; "
            "put the values in the table, and give that column's name"
        )
    return str(value)


def _names(value: Any, argument: str) -> tuple[str, ...]:
    if value is None:
        return ()
    # A Series holds a column's values, whereas an Index may well hold names.
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    is_column = type(value).__name__ in ("Series", "ChunkedArray", "DataFrame")
    return tuple(
        _name(name, argument) for name in (value if is_list and not is_column else [value])
    )


def _choose(selection: "Selection", header: "Header") -> tuple["Roles", "Selection"]:
    from sketchla.tables.columns import assign_roles
    from sketchla.tables.settings import MARKS

    if header.names and header.names[0] in MARKS:
        raise ValueError(
            f"{header.path} holds the weighted rows of a sample or a sketch; "
            "fit its file with the command sketchla lstsq"
        )
    return assign_roles(header, selection), selection


def regress(
    table: Any,
    target: Name,
    features: Name | Iterable[Name] | None = None,
    *,
    categorical: Name | Iterable[Name] | None = None,
    absorb: Name | Iterable[Name] | None = None,
    weights: Name | None = None,
    errors: str = "classical",
    cluster: Name | Iterable[Name] | None = None,
    family: str = "gaussian",
    intercept: bool = True,
    drop_missing: bool = False,
    progress: bool = False,
    **text_options: Any,
) -> RegressionResult:
    """Fit a linear, logistic or Poisson regression to the columns of a table.

    Parameters
    ----------
    table : frame or path
        A pandas, polars or Arrow frame, or a CSV, TSV or Parquet file, which may be larger than
        memory. Files need ``pip install "sketchla[tables]"``.
    target : str
        The column to explain.
    features : list of str, optional
        Columns of numbers. The default is every column that has no other role.
    categorical : list of str, optional
        Columns of labels. Each level gets a coefficient, except the first, which is the baseline.
    absorb : list of str, optional
        Columns of labels whose effects are fitted but not listed, so they may have millions of
        levels. They include the intercept. Rows that are alone in a level are dropped.
    weights : str, optional
        The column that weighs the squared residuals, or the rows' log-likelihoods.
    errors : {"classical", "HC0", "HC1", "HC2", "HC3"}
        The kind of standard error. "classical" assumes that the weighted errors have one variance.
    cluster : str or pair of str, optional
        Columns of labels by which the errors are clustered, one way or two.
    family : {"gaussian", "logistic", "poisson"}
        The last two are the models of `glm`. They drop each absorbed level whose target is always
        0, or in a logistic model always 1, since it says nothing of the coefficients.
    intercept : bool
        Fit a constant term. Without one, the first of `categorical` keeps all its levels.
    drop_missing : bool
        Leave out the rows that lack a value in a column in use, instead of raising an error.
    progress : bool
        Show a progress bar.
    **text_options
        For a file that has two readings: `delimiter`, `header`, `skip_rows`, `skip_footer`,
        `decimal_comma`, `thousands`, `missing` and `encoding`, as on the command line.

    Returns
    -------
    RegressionResult
        Print it for the summary.

    Examples
    --------
    >>> import pandas as pd, sketchla as sla
    >>> table = pd.DataFrame(
    ...     {"wage": [10, 13, 14, 21, 22, 25], "age": [1, 2, 3, 1, 2, 3], "firm": list("aaabbb")}
    ... )
    >>> fit = sla.regress(table, "wage", absorb="firm")
    >>> round(fit.coefficients["age"], 6), round(fit.standard_errors["age"], 3)
    (2.0, 0.333)
    """
    # The readers are slow to import, and most programs never need them.
    from sketchla.regression.fit import fit_table
    from sketchla.tables.read import read_table
    from sketchla.tables.settings import Dialect, Selection

    selection = Selection(
        target=_name(target, "target"),
        features=None if features is None else _names(features, "features"),
        categorical=_names(categorical, "categorical"),
        absorb=_names(absorb, "absorb"),
        cluster=_names(cluster, "cluster"),
        weights=None if weights is None else _name(weights, "weights"),
        intercept=flag(intercept, "intercept"),
        drop_missing=flag(drop_missing, "drop_missing"),
    )
    if isinstance(errors, str) and errors.startswith("cluster"):
        raise ValueError(f"errors cannot be {errors!r}; name the clusters' column as cluster=")
    choice(errors, "errors", KINDS)
    choice(family, "family", FAMILY_NAMES)
    if "clusters" in text_options:  # as `standard_errors` spells it
        raise TypeError("regress has no clusters=; name the clusters' column as cluster=")
    dialect = Dialect.from_keywords(text_options)
    if text_options and not isinstance(table, str | os.PathLike):
        name, remedy = next(iter(text_options)), "change the frame itself instead"
        if name == "missing":
            remedy = "to leave out rows that lack a value, pass drop_missing=True"
        raise TypeError(f"{name}= is for files; {remedy}")
    found = read_table(table, "table", partial(_choose, selection), dialect, progress)
    fitted = fit_table(found, errors, dialect, family=family, progress=progress)
    for note in fitted.about.notes:
        warnings.warn(note, stacklevel=2)
    return RegressionResult(fitted)
