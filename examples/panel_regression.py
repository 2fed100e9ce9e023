"""Fit a panel with absorbed effects and clustered errors, and check what drives the result.

Data: Grunfeld's investment data for 11 US firms from 1935 to 1954, as recreated by Kleiber and
Zeileis (2008). Public domain; statsmodels ships it as `grunfeld`.

Needs statsmodels. Run: python examples/panel_regression.py
"""

import pandas as pd
from statsmodels.datasets import grunfeld

import sketchla as sla

firms = grunfeld.load_pandas().data
FEATURES = ["value", "capital"]

# Pooling compares large firms with small ones. Absorbing the firm compares each with itself.
pooled = sla.regress(firms, "invest", FEATURES)
fit = sla.regress(firms, "invest", FEATURES, absorb=["firm", "year"], cluster="firm")
print(fit)

# Cook's distance finds the firm whose rows move the fit most; the fit without it shows how far.
checked = firms.join(fit.influence())
driver = checked.groupby("firm")["cooks_distance"].sum().idxmax()
others = firms[firms["firm"] != driver]
without = sla.regress(others, "invest", FEATURES, absorb=["firm", "year"], cluster="firm")
fits = {"pooled": pooled, "within": fit, f"without {driver}": without}
columns = ["coefficient", "standard_error"]
compared = pd.concat({name: f.table().loc[FEATURES, columns].T for name, f in fits.items()})
print(f"\n{compared.round(3)}")

# A year's effect cannot be known in advance, so the forecast absorbs only the firm.
is_late = firms["year"] > 1951
forecast = sla.regress(firms[~is_late], "invest", FEATURES, absorb="firm").predict(firms[is_late])
misses = (forecast / firms["invest"][is_late] - 1).abs()
print(f"\nForecasts for 1952 to 1954 miss by a median of {misses.median():.0%}.")
