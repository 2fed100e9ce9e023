"""`RandomProjection`."""

import math
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.random_projection import johnson_lindenstrauss_min_dim
from sklearn.utils.validation import check_is_fitted, check_random_state

from sketchla._checks import choice, count, fraction
from sketchla._stored import Stored
from sketchla._types import MatrixLike
from sketchla.rows import Rows, as_rows
from sketchla.rows.summaries import finite_column_peaks
from sketchla.sketches.sparse import OSNAP, SparseSketch, SparseStack
from sketchla.sklearn._inputs import RandomState, seed, validated

_KINDS: dict[str, type[SparseSketch]] = {"osnap": OSNAP, "sparsestack": SparseStack}


class RandomProjection(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reduce the features with a sparse sketch, keeping the distances between samples.

    The fitted transformer stores a key and no matrix. Its output is dense.

    Parameters
    ----------
    n_components : int or "auto"
        The features to return. "auto" takes the Johnson–Lindenstrauss bound for `eps` and the
        number of samples.
    eps : float
        With "auto", the relative change in squared distances to aim for.
    nnz : int, optional
        How many components each feature is added to; 1 gives a CountSketch. The default is 8. With
        "auto" it is 2·ln(n_samples)/eps, which samples with few nonzero features need.
    kind : {"osnap", "sparsestack"}
        The sketch.
    random_state : int, RandomState, Generator or None
        The seed. None draws it from NumPy's global state, as scikit-learn does.

    Attributes
    ----------
    sketch_ : Sketch of shape (n_components_, n_features_in_)
        `transform` returns ``X @ sketch_.T``.
    n_components_ : int
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import numpy as np
    >>> from sketchla.sklearn import RandomProjection
    >>> RandomProjection(20, random_state=0).fit_transform(np.ones((3, 1000))).shape
    (3, 20)
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        eps: float = 0.1,
        nnz: int | None = None,
        kind: str = "osnap",
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.nnz = nnz
        self.kind = kind
        self.random_state = random_state

    def _size(self, samples: int, features: int) -> tuple[int, int | None]:
        """Return the sketch's rows and its entries a column."""
        if not isinstance(self.n_components, str):
            return count(self.n_components, "n_components"), self.nnz
        if self.n_components != "auto":
            raise ValueError(
                f"n_components must be an integer or 'auto', not {self.n_components!r}"
            )
        eps, samples = fraction(self.eps, "eps"), max(samples, 2)
        d = int(johnson_lindenstrauss_min_dim(samples, eps=eps))
        if d > features:
            raise ValueError(
                f"eps={eps} needs {d} components, and X has only {features} features; "
                "raise eps or give n_components"
            )
        # Each entry that two columns share moves a squared distance by 1/nnz.
        return d, math.ceil(2 * math.log(samples) / eps) if self.nnz is None else self.nnz

    def _draw(self, X: MatrixLike) -> Rows:
        """Draw the sketch for X's shape, and return X unread."""
        rows = as_rows(validated(self, X), "X")
        d, nnz = self._size(*rows.shape)
        kind = _KINDS[choice(self.kind, "kind", _KINDS)]
        # In scikit-learn, None means NumPy's global state, so that `np.random.seed` repeats a run.
        state = check_random_state(None) if self.random_state is None else self.random_state
        self.sketch_ = kind(d, rows.shape[1], nnz, rng=seed(state))
        self.n_components_ = self._n_features_out = d
        return rows

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Draw the sketch. It depends on X's shape and not on its values.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from sketchla.sklearn import RandomProjection
        >>> RandomProjection(2).fit([[1, 2, 3]]).sketch_
        OSNAP(2, 3)
        """
        # scikit-learn requires that `fit` refuses NaN.
        finite_column_peaks(self._draw(X))
        return self

    def transform(self, X: MatrixLike) -> Any:
        """Project the samples.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_components_)

        Examples
        --------
        >>> from sketchla.sklearn import RandomProjection
        >>> abs(RandomProjection(1).fit([[1, 2, 3]]).transform([[0, 5, 0]]))
        array([[5.]])
        """
        check_is_fitted(self, "sketch_")
        return as_rows(validated(self, X, reset=False), "X") @ self.sketch_.T

    def fit_transform(self, X: MatrixLike, y: object = None) -> Any:
        """Draw the sketch and project the samples, reading X once.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        array of shape (n_samples, n_components_)

        Examples
        --------
        >>> from sketchla.sklearn import RandomProjection
        >>> abs(RandomProjection(1).fit_transform([[0, 5, 0]]))
        array([[5.]])
        """
        rows = self._draw(X)
        return rows @ self.sketch_.T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
