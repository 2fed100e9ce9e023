"""`KernelRidge` and `Nystroem`."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from sklearn import kernel_approximation, kernel_ridge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, check_random_state

from sketchla._checks import choice, count, fraction, read_rng
from sketchla._stored import Stored
from sketchla._types import FLOAT64, Array, DType, MatrixLike
from sketchla.psd.approximation import read_square
from sketchla.psd.kernel import Kernel
from sketchla.psd.named import PARAMETERS
from sketchla.psd.nystrom import approximate
from sketchla.psd.pivoted import PivotedCholesky
from sketchla.psd.solve import solve_psd
from sketchla.rows import Job, as_rows, deliver_rows
from sketchla.rows.summaries import finite_column_peaks, product_view
from sketchla.sklearn._inputs import RandomState, seed, validated
from sketchla.sklearn._linear import target_penalties


def _by_rows(X: Any) -> Any:
    return X.tocsr() if sparse.issparse(X) else X


def _kernel(estimator: Any, X: Any, Y: Any = None) -> Kernel:
    """Return the estimator's kernel. As in scikit-learn, parameters that it lacks are ignored."""
    kernel, extra = estimator.kernel, estimator.kernel_params or {}
    if callable(kernel):
        return Kernel(X, partial(pairwise_kernels, metric=kernel, **extra), Y)
    names = PARAMETERS[choice(kernel, "kernel", [*PARAMETERS, "precomputed"])]
    own = {name: getattr(estimator, name, None) for name in names}
    given = {name: extra.get(name) if value is None else value for name, value in own.items()}
    return Kernel(X, kernel, Y, **given)


def _square(estimator: Any, X: Any) -> Any:
    """Return the kernel matrix of the training data, under the name that messages should use."""
    is_given = estimator.kernel == "precomputed"
    return as_rows(X, "X") if is_given else as_rows(_kernel(estimator, X), "K")


def _times(entries: Any, weights: Array, dtype: DType) -> Array:
    """Multiply a precomputed kernel by weights in double precision, a block at a time."""
    rows = as_rows(entries, "X")
    with Job():
        finite_column_peaks(rows)
        return np.asarray(deliver_rows(product_view(rows, weights.astype(FLOAT64)), dtype))


class KernelRidge(Stored, kernel_ridge.KernelRidge):  # type: ignore[misc]
    """Kernel ridge regression by `sketchla.solve_psd`, in place of scikit-learn's class.

    Neither `fit` nor `predict` stores a large kernel matrix.

    Parameters
    ----------
    alpha, kernel, gamma, degree, coef0, kernel_params
        As in scikit-learn. `kernel` may also be "matern", with ``kernel_params={"nu": ...}``.
    tol : float, optional
        The relative residual to reach; by default 1e-8, or what rounding allows.
    verbose : bool
        Whether `fit` and `predict` show progress.

    Attributes
    ----------
    dual_coef_, X_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sketchla.sklearn import KernelRidge
    >>> model = KernelRidge(alpha=1e-6, kernel="rbf").fit([[0], [1], [2]], [0, 1, 4])
    >>> model.predict([[1], [2]]).round(3)
    array([1., 4.])
    """

    def __init__(
        self,
        alpha: MatrixLike = 1,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        tol: float | None = None,
        verbose: bool = False,
    ) -> None:
        options = {"gamma": gamma, "degree": degree, "coef0": coef0, "kernel_params": kernel_params}
        super().__init__(alpha, kernel=kernel, **options)
        self.tol = tol
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: MatrixLike = None) -> Self:
        """Solve for the dual coefficients.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the square kernel matrix.
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : number or array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        X, y = validated(self, X, y=y, multi_output=True, y_numeric=True)
        X, targets = _by_rows(X), y.reshape(len(y), -1)
        alphas = target_penalties(self.alpha, targets.shape[1])
        tol = None if self.tol is None else fraction(self.tol, "tol")
        weights = _check_sample_weight(sample_weight, X, dtype=FLOAT64, ensure_non_negative=True)
        K = _square(self, X)
        # A weight divides its row's ridge. Rows that weigh nothing beside the others drop out.
        used = np.flatnonzero(weights > weights.max() * np.finfo(float).tiny ** 0.5)
        if not used.size:
            raise ValueError("sample_weight is all zero; give at least one row a positive weight")
        if len(used) < len(y) == K.shape[1]:
            K = _square(self, X[np.ix_(used, used)] if self.kernel == "precomputed" else X[used])
        coef = np.zeros(targets.shape, np.result_type(K.dtype, as_rows(y, "y").dtype))
        solve = partial(solve_psd, K, rtol=tol, rng=0, progress=bool(self.verbose))
        for alpha in np.unique(alphas):
            own = np.ix_(used, alphas == alpha)
            coef[own] = solve(as_rows(targets[own], "y"), ridge=alpha / weights[used]).x
        self.X_fit_, self.dual_coef_ = X, coef.reshape(y.shape)
        return self

    def predict(self, X: MatrixLike) -> Array:
        """Return the predictions.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the kernel between these samples and those of `fit`.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_targets)
        """
        check_is_fitted(self)
        X, coef = validated(self, X, reset=False), self.dual_coef_
        if self.kernel != "precomputed":
            return np.asarray(_kernel(self, X, self.X_fit_).dot(coef, progress=bool(self.verbose)))
        dtype = np.result_type(as_rows(X, "X").dtype, coef.dtype)
        return _times(X, coef.reshape(len(coef), -1), dtype).reshape(-1, *coef.shape[1:])


class Nystroem(Stored, kernel_approximation.Nystroem):  # type: ignore[misc]
    """Features whose inner products approximate a kernel, in place of scikit-learn's class.

    `sketchla.nystrom` chooses the samples by pivoting, so fewer reach the same accuracy.

    Parameters
    ----------
    kernel, gamma, coef0, degree, kernel_params, n_components, random_state
        As in scikit-learn. `kernel` may also be "matern", with ``kernel_params={"nu": ...}``.
    n_jobs : ignored
    verbose : bool
        Whether `fit` and `transform` show progress.

    Attributes
    ----------
    components_, component_indices_
        The chosen samples and their positions. They are fewer than `n_components` if they already
        give the kernel to rounding; the last features are then zero.
    normalization_ : array of shape (n_components, len(components_))
        `transform` returns ``kernel(X, components_) @ normalization_.T``.
    relative_error_ : float
        The share of the training kernel's trace that the features miss.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import numpy as np
    >>> from sketchla.sklearn import Nystroem
    >>> features = Nystroem(n_components=8, random_state=0)
    >>> features.fit_transform(np.linspace(0, 1, 500)[:, None]).shape
    (500, 8)
    >>> features.relative_error_ < 1e-6
    True
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | None = None,
        coef0: float | None = None,
        degree: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        options = {"gamma": gamma, "degree": degree, "coef0": coef0, "kernel_params": kernel_params}
        super().__init__(
            kernel, n_components=n_components, random_state=random_state, n_jobs=n_jobs, **options
        )
        self.verbose = verbose

    def _factor(self, X: MatrixLike) -> Array:
        """Choose the samples, and return the features of X that this gives along the way."""
        X = _by_rows(validated(self, X))
        width = min(count(self.n_components, "n_components"), X.shape[0])
        # In scikit-learn, None means NumPy's global state, so that `np.random.seed` repeats a run.
        state = check_random_state(None) if self.random_state is None else self.random_state
        K = read_square(_square(self, X), "X")
        with Job(bool(self.verbose), "nystrom"):
            found = approximate(K, width, 0.0, read_rng(seed(state)))
        assert isinstance(found, PivotedCholesky)
        # The factor is still in double precision, which inverting its triangle needs.
        factor = found.take_factor()
        lower = factor[found.pivots]
        self.normalization_ = np.zeros((width, len(lower)))
        self.normalization_[: len(lower)] = linalg.solve_triangular(
            lower, np.eye(len(lower)), lower=True, check_finite=False
        )
        self.components_, self.component_indices_ = X[found.pivots], found.pivots
        self.relative_error_, self._n_features_out = found.relative_error, width
        missing = width - len(lower)
        factor = factor.astype(as_rows(X, "X").dtype, copy=False)
        return np.pad(factor, ((0, 0), (0, missing))) if missing else factor

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Choose the samples.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the square kernel matrix.
        y : ignored

        Returns
        -------
        self
        """
        self._factor(X)
        return self

    def fit_transform(self, X: MatrixLike, y: object = None) -> Array:
        """Choose the samples and return the features of X, in the time of `fit` alone."""
        return self._factor(X)

    def transform(self, X: MatrixLike) -> Array:
        """Return the features.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the kernel between these samples and all those of `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
        """
        check_is_fitted(self)
        X, weights = _by_rows(validated(self, X, reset=False)), self.normalization_.T
        dtype = as_rows(X, "X").dtype
        if self.kernel == "precomputed":
            return _times(X[:, self.component_indices_], weights, dtype)
        with Job(bool(self.verbose), "transform"):
            return _kernel(self, X, self.components_)._as_rows("K").times(weights, dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.array_api_support = False
        return tags
