"""`regress` from a pandas frame to clustered errors, beside pyfixest."""

import contextlib
import importlib.util
import warnings

import numpy as np
from harness import best, compare
from targets import FLIGHTS

import sketchla as sla


def panel(*, nested, workers=200_000, firms=10_000, years=10):
    """Each year a fifth of the workers move to any firm, or 2% to one of the 100 nearest."""
    import pandas as pd

    rng, shape = np.random.default_rng(0), (workers, years)
    near = rng.integers(1, 51, shape) * rng.choice([-1, 1], shape)
    steps = near if nested else rng.integers(firms, size=shape)
    steps *= rng.random(shape) < (0.02 if nested else 0.2)
    steps[:, 0] = rng.integers(firms, size=workers)
    firm = (steps.cumsum(axis=1) % firms).ravel()
    worker, year = np.divmod(np.arange(firm.size), years)
    effects = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm] + year / 10
    x = rng.standard_normal((firm.size, 3)) + effects[:, None] / 2
    y = x @ [1, -2, 0.5] + effects + rng.standard_normal(firm.size)
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=y, worker=worker, firm=firm, year=year)


def models():
    """Yield a label, a frame, its target, features and absorbed columns, and the cluster."""
    import pandas as pd

    if FLIGHTS.exists():
        table = pd.read_csv(FLIGHTS).assign(date=lambda t: 100 * t.month + t.day)
        absorb = ["tailnum", "date", "dest"]
        yield "flights", table, "arr_delay", ["dep_delay", "air_time"], absorb, "date"
    for label, nested in [("well mixed", False), ("nearly nested", True)]:
        yield label, panel(nested=nested), "y", list("abc"), ["worker", "firm", "year"], "firm"


def absorbed():
    """The better of pyfixest's two ways to demean is the peer. One that gives up does not count."""
    if not importlib.util.find_spec("pyfixest"):
        print("skipped: pyfixest is not installed")
        return
    import pyfixest

    for label, table, target, features, absorb, cluster in models():
        formula = f"{target} ~ {' + '.join(features)} | {' + '.join(absorb)}"

        def ours():
            options = {"absorb": absorb, "cluster": cluster, "drop_missing": True}
            return sla.regress(table, target, features, **options).standard_errors

        # Given the name of an absorbed column, pyfixest 0.60 may take another one for nested.
        copied = table.assign(group=table[cluster])

        def theirs(**setting):
            return pyfixest.feols(formula, copied, vcov={"CRV1": "group"}, **setting).se()

        seconds = []
        for setting in ({}, {"demeaner": pyfixest.LsmrDemeaner()}):
            with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
                reference = theirs(**setting)
                seconds.append(best(lambda: theirs(**setting)))
        gap = np.abs(np.divide(list(ours().values()), reference) - 1).max()
        compare(f"regress, {label}", best(ours), "pyfixest", min(seconds), 2, f"errors {gap:.0e}")
