"""Estimators for scikit-learn."""

from sketchla._checks import import_extra
from sketchla._stored import publish

import_extra("sklearn", "sklearn")

from sketchla.sklearn.projection import RandomProjection  # noqa: E402
from sketchla.sklearn.regression import LinearRegression, Ridge  # noqa: E402

__all__ = ["LinearRegression", "RandomProjection", "Ridge"]

publish(__name__)
