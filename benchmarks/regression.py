"""The numerics of absorbed effects and errors. Each function without arguments is one suite.

`regress.py` has the models, and compares with pyfixest.
"""

from functools import partial

import numpy as np
from harness import best, figure, peak_megabytes
from regress import models, panel
from scipy import sparse

import sketchla as sla


def written_out(table, features, absorb):
    """The features, and an indicator for every level."""
    codes = [table[name].factorize()[0] for name in absorb]
    parts = [sparse.eye_array(own.max() + 1, format="csr")[own] for own in codes]
    return sparse.hstack([sparse.csr_array(table[features].to_numpy(float)), *parts], format="csr")


def indicators():
    """`lstsq` on indicators against `regress`; and HC1 errors of the slopes against that fit."""
    for label, whole, target, features, absorb, cluster in models():
        table = whole.dropna(subset=[target, *features, *absorb])
        options = {"features": features, "absorb": absorb, "cluster": cluster}
        solve = partial(sla.lstsq, written_out(table, features, absorb), table[target].to_numpy())
        seconds, absorbed = best(solve), best(partial(sla.regress, table, target, **options))
        figure(f"{label}: lstsq over regress", seconds / absorbed, "×", 1.5, at_most=True)
        if label == "flights":
            # A result keeps what its errors have computed, so each call gets a new one.
            fits, slopes = [solve() for _ in range(3)], slice(len(features))
            errors = best(lambda: fits.pop().standard_errors("HC1", columns=slopes))
            figure(f"{label}: HC1 errors over the fit", errors / seconds, "×", 1, at_most=True)


def ten_million():
    """Time and memory for each row, with a million workers and 100,000 firms."""
    options = {"features": list("abc"), "absorb": ["worker", "firm"], "cluster": "firm"}
    for label, nested in ("well mixed", False), ("nearly nested", True):
        costs = []
        for workers, firms in (200_000, 10_000), (1_000_000, 100_000):
            table = panel(nested=nested, workers=workers, firms=firms)
            call = partial(sla.regress, table, "y", **options)
            costs.append(np.array([best(call), peak_megabytes(call)]) / len(table))
        for what, ratio in zip(["time", "memory"], costs[1] / costs[0], strict=True):
            figure(f"{label}: {what} a row, 10M over 2M", ratio, "×", 2, at_most=True)
