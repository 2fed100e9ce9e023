"""Pictures of errors, leverage, convergence and spectra, on Matplotlib axes."""

from sketchla.plot.least_squares import convergence, leverage_profile
from sketchla.plot.lowrank import scores, scree
from sketchla.plot.products import error_curve

__all__ = ["convergence", "error_curve", "leverage_profile", "scores", "scree"]
