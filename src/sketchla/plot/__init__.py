"""Pictures of errors, leverage, convergence and spectra, on Matplotlib axes."""

from sketchla.plot.least_squares import convergence, leverage_profile
from sketchla.plot.lowrank import scores, scree
from sketchla.plot.products import error_curve
from sketchla.plot.regression import coefficients, residuals
from sketchla.plot.ridge import ridge_coefficients, ridge_scores

__all__ = [
    "coefficients",
    "convergence",
    "error_curve",
    "leverage_profile",
    "residuals",
    "ridge_coefficients",
    "ridge_scores",
    "scores",
    "scree",
]
