"""From a table's model to its estimates. Python and the command line both come through here."""

import collections
from dataclasses import asdict

from sketchla._types import Seed
from sketchla.least_squares.absorb import Categories
from sketchla.regression.description import Description
from sketchla.regression.estimate import estimate
from sketchla.regression.fitted import Fitted, FittedRows
from sketchla.regression.terms import Terms
from sketchla.rows import Job
from sketchla.tables.levels import Category
from sketchla.tables.settings import INTERCEPT, Dialect
from sketchla.tables.table import Table
from sketchla.tables.wording import in_shell, option, quoted

#: What holds for one file alone, and so not for a file to predict.
_OWN_TO_A_FILE = "skip_rows", "skip_footer"


def _without_singletons(table: Table) -> Table:
    """Drop the rows that are alone in a level now, so that no baseline is found only in those."""
    roles = table.roles
    if not (roles.absorbed and roles.categories):
        return table
    used = table.spool.numbers.column(len(roles.numbers) - 1) > 0 if roles.weights else None
    alone = Categories([table.category(j).codes for j in roles.absorbed]).singletons(used)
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


def fit_table(
    table: Table,
    errors: str,
    dialect: Dialect,
    *,
    method: str = "auto",
    rng: Seed = None,
    progress: bool = False,
) -> Fitted:
    """Fit the model of a table that has a target. `errors` may also be "none"."""
    incomplete, table = len(table.dropped), _without_singletons(table)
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
    with Job(progress, "regress"):
        estimates = estimate(
            data.rows,
            data.target,
            weights=data.weights,
            absorbed=codes,
            clusters=[category.codes for category in clusters],
            errors=errors,
            intercept=bool(data.intercept),
            method=method,
            rng=rng,
        )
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
        target=header.names[roles.target[0]],
        names=names,
        has_intercept=bool(data.intercept),
        baselines=data.baselines,
        weights=header.names[roles.weights[0]] if roles.weights else None,
        errors="none" if estimates.rank is None else errors,
        clusters=[category.name for category in clusters],
        absorbed=[category.name for category in absorbed],
        rows=table.rows + len(table.dropped),
        incomplete=incomplete,
        singletons=len(table.dropped) - incomplete + estimates.singletons,
        notes=data.notes,
        library=header.library,
        dialect={k: v for k, v in asdict(dialect).items() if k not in _OWN_TO_A_FILE},
    )
    rows = FittedRows(data.rows, codes, table.dropped, header.row_labels)
    return Fitted(estimates, terms, description, rows)
