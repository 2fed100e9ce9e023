"""Replace 20,190 rows by a small weighted sample that serves every regression on their columns.

Data: the RAND Corporation's Health Insurance Experiment, as used by Cameron and Trivedi in
Microeconometrics (2005). Public domain; statsmodels ships it as `randhie`.

Needs statsmodels. Run: python examples/coreset.py
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import randhie

import sketchla as sla

EPS = 0.25

# The sample has to see every column that a fit will use: the target and the ones too.
table = randhie.load_pandas().data.assign(ones=1.0)
S = sla.sample_rows(table, eps=EPS, rng=0)
coreset, weights = table.iloc[S.indices], S.weights**2
distortion = sla.distortion(S, table)

# Fit each column on all the others, and judge the coreset's fit on the whole table.
residual_ratios = {}
for target in table.columns.drop("ones"):
    X, y = table.drop(columns=target), table[target]
    fit = sla.lstsq(coreset[X.columns], coreset[target], weights=weights)
    residual_ratios[target] = np.linalg.norm(X @ fit.x - y) / sla.lstsq(X, y).residual_norm

print(f"{len(coreset):,} of {len(table):,} rows; distortion {distortion:.3f}, asked for {EPS}")
print(f"in poor health: {table.hlthp.mean():.1%} of all, {coreset.hlthp.mean():.1%} of the kept")
print("\nResidual of the coreset's fit over the best possible, by target")
print(pd.Series(residual_ratios).round(4).to_string())
