"""What a fit says about itself in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sketchla._types import Array
from sketchla.regression.estimates import Estimates
from sketchla.regression.summary import Summary, listed
from sketchla.tables.wording import counted

#: A longer list of baselines is cut short.
_MOST_BASELINES = 20


@dataclass(frozen=True)
class Description:
    """The model and the table of a fit, apart from its estimates. All fields are plain data."""

    target: str
    #: The coefficients' names, any intercept first.
    names: list[str]
    has_intercept: bool
    baselines: tuple[str, ...]
    weights: str | None
    errors: str
    clusters: list[str]
    absorbed: list[str]
    #: All the table's rows, and those dropped for a missing value or as alone in a level.
    rows: int
    incomplete: int
    singletons: int
    #: How the table was read.
    notes: tuple[str, ...]
    #: The library of the user's frame, and the options with which a file was read.
    library: str | None
    dialect: dict[str, Any]
    family: str = "gaussian"
    #: For other families: the deviance, and the rows dropped since absorbed effects predict them.
    deviance: float | None = None
    uninformative: int = 0

    def in_order(self, values: Array) -> Array:
        """Put the values of `Estimates`, whose intercept is last, in the order of the names."""
        return np.roll(values, self.has_intercept, tuple(range(values.ndim)))

    def named(self, mask: Array) -> list[str]:
        """Return the names that a mask of `Estimates` selects."""
        return [self.names[j] for j in np.flatnonzero(self.in_order(mask))]

    def levels_absorbed(self, fit: Estimates) -> dict[str, int]:
        """Count the levels of each absorbed category that have an effect."""
        counts = (int(np.count_nonzero(~np.isnan(effects))) for effects in fit.effects)
        return dict(zip(self.absorbed, counts, strict=True))

    def _facts(self, fit: Estimates) -> dict[str, str]:
        weightless = (
            self.rows - self.incomplete - self.singletons - self.uninformative - fit.rows_used
        )
        reasons = {
            "with a missing value": self.incomplete,
            "alone in an absorbed level": self.singletons,
            "that the absorbed effects predict perfectly": self.uninformative,
            "of weight zero": weightless,
        }
        why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        clusters = zip(self.clusters, fit.cluster_counts, strict=False)
        by = " and ".join(f"{name} ({counted(count, 'cluster')})" for name, count in clusters)
        absorbed = self.levels_absorbed(fit).items()
        freedom, is_linear = fit.degrees_of_freedom, self.deviance is None
        more = ", ..." * (len(self.baselines) > _MOST_BASELINES)
        facts = {
            "errors": f"clustered by {by}" if by and self.errors != "none" else self.errors,
            "absorbed": ", ".join(f"{name} ({counted(k, 'level')})" for name, k in absorbed),
            "baselines": ", ".join(self.baselines[:_MOST_BASELINES]) + more,
            "weights": self.weights or "",
            "R-squared" if is_linear else "deviance explained": _number(fit.r_squared),
            "within R-squared": _number(fit.within_r_squared),
            "residual norm": _number(fit.residual_norm if is_linear else None),
            "deviance": _number(self.deviance),
            "rank": "" if fit.rank is None or self.absorbed else f"{fit.rank:,}",
            "degrees of freedom": f"{freedom:,.0f}" if np.isfinite(freedom) else "",
            "rows used": f"{fit.rows_used:,}",
            "rows dropped": why or "0",
        }
        return {name: text for name, text in facts.items() if text}

    def _findings(self, fit: Estimates) -> list[str]:
        others = "the other terms" + " and the absorbed effects" * bool(self.absorbed)
        findings = {
            f"Not determined by the data, being a combination of {others}": fit.undetermined,
            f"Barely determined, being almost a combination of {others}": fit.nearly_undetermined,
            "The two-way variance is not positive, so the larger one-way error is given": (
                fit.variance_replaced
            ),
        }
        lacks_error = np.isnan(fit.standard_errors) & ~fit.undetermined
        if not fit.degrees_of_freedom > 0 and self.errors != "none":
            findings["No error, since no residual degrees of freedom are left"] = lacks_error
        elif self.errors in ("HC2", "HC3"):
            findings[f"No {self.errors} error, since a row of leverage 1 decides it"] = lacks_error
        notes = [f"{what}: {listed(self.named(m))}." for what, m in findings.items() if m.any()]
        is_exact = fit.residual_norm == 0 or 1 in (fit.r_squared, fit.within_r_squared)
        if is_exact and np.isfinite(fit.standard_errors).any():
            notes.append("The fit is all but exact, so the errors may reflect only rounding.")
        return notes

    def summary(self, fit: Estimates, columns: dict[str, Any]) -> Summary:
        """Return the summary around a table of coefficients."""
        if self.errors == "none":
            columns = {name: columns[name] for name in ("name", "coefficient")}
        kind = "Regression" if self.deviance is None else f"{self.family.title()} regression"
        return Summary(f"{kind} of {self.target}", columns, self._facts(fit), self._findings(fit))


def _number(value: float | None, style: str = ".6g") -> str:
    return "" if value is None else "n/a" if value != value else format(value, style)
