"""Regress murder rates with robust standard errors, and find the rows that drive the fit.

Data: the 50 US states and the District of Columbia in 2009, from the American Statistical
Abstracts and the US Census Bureau. Public domain; statsmodels ships it as `statecrime`.

Needs statsmodels. Run: python examples/robust_regression.py
"""

import numpy as np
import pandas as pd
from statsmodels.datasets import statecrime

import sketchla as sla

states = statecrime.load_pandas().data
X, y = states[["urban", "poverty", "hs_grad", "single"]], states["murder"]

# One factorization serves the solve, the standard errors and the leverage.
factored = sla.factor(X, intercept=True)
fit = factored.solve(y)
coefficients = pd.DataFrame(
    {"estimate": fit.x, "classical": fit.standard_errors(), "HC3": fit.standard_errors("HC3")},
    index=X.columns,
)

# Leverage says how far a row could move the fit, and Cook's distance how far it does.
assert fit.rank is not None  # Only the iterative route gives none.
leverage = factored.leverage_scores()
residuals = y - X @ fit.x - fit.intercept
variance = fit.residual_norm**2 / (len(y) - fit.rank)
cooks_distance = residuals**2 * leverage / (fit.rank * variance * (1 - leverage) ** 2)
influence = pd.DataFrame({"leverage": leverage, "cooks_distance": cooks_distance})

# A weight of zero leaves a row out.
strongest = cooks_distance.idxmax()
refit = sla.lstsq(X, y, weights=np.asarray(states.index != strongest), intercept=True)
coefficients[f"without {strongest}"] = refit.x

print("Murders per 100,000 people: coefficients and their standard errors")
print(coefficients.round(3).to_string())
print("\nThe most influential rows")
print(influence.nlargest(5, "cooks_distance").round(3).to_string())
