"""Estimators for scikit-learn."""

from sketchla._checks import import_extra
from sketchla._stored import publish

import_extra("sklearn", "sklearn")

from sketchla.sklearn.decomposition import PCA, TruncatedSVD  # noqa: E402
from sketchla.sklearn.generalized import LogisticRegression, PoissonRegressor  # noqa: E402
from sketchla.sklearn.kernels import KernelRidge, Nystroem  # noqa: E402
from sketchla.sklearn.projection import RandomProjection  # noqa: E402
from sketchla.sklearn.regression import LinearRegression, Ridge  # noqa: E402
from sketchla.sklearn.ridge_classifiers import RidgeClassifier, RidgeClassifierCV  # noqa: E402
from sketchla.sklearn.ridge_cv import RidgeCV  # noqa: E402

__all__ = [
    "PCA",
    "KernelRidge",
    "LinearRegression",
    "LogisticRegression",
    "Nystroem",
    "PoissonRegressor",
    "RandomProjection",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "TruncatedSVD",
]

publish(__name__)
