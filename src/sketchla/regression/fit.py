"""From a table's model to its estimates. Python and the command line both come through here."""

import collections
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from sketchla._types import Array, Seed
from sketchla.generalized.families import FAMILIES
from sketchla.least_squares.absorb import Categories
from sketchla.regression.description import Description
from sketchla.regression.estimate import estimate
from sketchla.regression.fitted import Fitted, FittedRows
from sketchla.regression.generalized import (
    refuse_pure_levels,
    require_in_range,
    without_uninformative_rows,
    working_regression,
)
from sketchla.regression.terms import Terms
from sketchla.rows import Job
from sketchla.tables.levels import Category
from sketchla.tables.settings import INTERCEPT, Dialect
from sketchla.tables.table import Table
from sketchla.tables.wording import in_shell, option, quoted

#: What holds for one file alone, and so not for a file to predict.
_OWN_TO_A_FILE = "skip_rows", "skip_footer"


def _used(table: Table) -> Array | None:
    """Mark the rows that have weight, if there are weights."""
    roles = table.roles
    return table.spool.numbers.column(len(roles.numbers) - 1) > 0 if roles.weights else None


def _without_singletons(table: Table, *, is_linear: bool) -> Table:
    """Drop the rows that are alone in a level now, so that no baseline is found only in those."""
    roles = table.roles
    if not roles.absorbed or (is_linear and not roles.categories):
        return table
    alone = Categories([table.category(j).codes for j in roles.absorbed]).singletons(_used(table))
    if alone.all() and not is_linear:
        raise ValueError(
            "no rows are left, since each is alone in a level; absorb coarser categories"
        )
    return table if alone.all() else table.keeping(~alone)


def _require_clusters(clusters: list[Category], errors: str) -> None:
    if clusters and errors not in ("classical", "HC1", "none"):
        raise ValueError(
            f"{option('cluster')} has its own kind of errors; leave out {option('errors', errors)}"
        )
    for cluster in clusters:
        if len(cluster.levels) == 1:
            raise ValueError(
                f"{option('cluster', cluster.name)} gives only one cluster, from which no error "
                "can be estimated; cluster by a column with more levels"
            )


def _has_constant_target(table: Table) -> bool:
    place, used = len(table.roles.features), _used(table)
    y = table.spool.numbers.column(place)[slice(None) if used is None else used]
    return place not in table.spool.remainders and y.min() == y.max()


def fit_table(
    table: Table,
    errors: str,
    dialect: Dialect,
    *,
    family: str = "gaussian",
    method: str = "auto",
    rng: Seed = None,
    progress: bool = False,
) -> Fitted:
    """Fit the model of a table that has a target. `errors` may also be "none"."""
    distribution, incomplete = FAMILIES.get(family), len(table.dropped)
    if distribution:
        require_in_range(table, distribution)
    table = _without_singletons(table, is_linear=not distribution)
    lone = len(table.dropped) - incomplete
    if distribution and table.roles.absorbed:
        table = without_uninformative_rows(table, distribution, _used(table))
    if distribution and table.roles.categories:
        refuse_pure_levels(table, distribution, _used(table))
    header, roles, data = table.header, table.roles, table.data("the features")
    names = [INTERCEPT] * bool(data.intercept) + list(data.names)
    if not (names or roles.absorbed):
        raise ValueError(f"the model has no term; name a column with {option('features')}")
    # The command line lists coefficients, but Python keeps them in dicts.
    twice = [name for name, count in collections.Counter(names).items() if count > 1]
    if twice and not in_shell.get():
        raise ValueError(f"two coefficients would be called {quoted(twice[0])}; rename a column")
    absorbed, clusters = (list(map(table.category, js)) for js in (roles.absorbed, roles.clusters))
    _require_clusters(clusters, errors)
    assert data.target is not None
    codes = [category.codes for category in absorbed]
    target, working = header.names[roles.target[0]], None
    with Job(progress, "regress"):
        if distribution:
            working = working_regression(data, target, distribution, codes, rng)
        regression = partial(
            estimate,
            data.rows,
            absorbed=codes,
            intercept=bool(data.intercept),
            method=method,
            rng=rng,
            drop_singletons=not working,
        )
        estimates = regression(
            working.y if working else data.target,
            weights=working.weights if working else data.weights,
            clusters=[category.codes for category in clusters],
            errors=errors,
            dispersion=1.0 if working else None,
        )
        if working and working.evened:
            eta, counted = working.evened
            estimates = estimates.with_solution_of(regression(eta, weights=counted, errors="none"))
    if working:
        explained = (
            1 - working.deviance / working.null_deviance if working.null_deviance else np.nan
        )
        estimates = replace(
            estimates, degrees_of_freedom=np.inf, r_squared=explained, within_r_squared=None
        )
    if (working or data.intercept or roles.absorbed) and _has_constant_target(table):
        # There is nothing to explain, and the share would be a ratio of rounding errors.
        estimates = replace(estimates, r_squared=np.nan)
    without_baseline = len(roles.categories) - len(data.baselines)
    terms = Terms(
        [header.names[j] for j in roles.features],
        [
            (header.names[j], levels, place >= without_baseline)
            for place, (j, levels) in enumerate(zip(roles.categories, data.levels, strict=True))
        ],
        [(category.name, category.levels) for category in absorbed],
    )
    description = Description(
        target=target,
        names=names,
        has_intercept=bool(data.intercept),
        baselines=data.baselines,
        weights=header.names[roles.weights[0]] if roles.weights else None,
        errors="none" if estimates.rank is None else errors,
        clusters=[category.name for category in clusters],
        absorbed=[category.name for category in absorbed],
        rows=table.rows + len(table.dropped),
        incomplete=incomplete,
        singletons=lone + estimates.singletons,
        notes=data.notes,
        library=header.library,
        dialect={k: v for k, v in asdict(dialect).items() if k not in _OWN_TO_A_FILE},
        family=family,
        deviance=working.deviance if working else None,
        uninformative=len(table.dropped) - incomplete - lone,
    )
    rows = FittedRows(data.rows, data.target, codes, table.dropped, header.row_labels)
    return Fitted(estimates, terms, description, rows)
