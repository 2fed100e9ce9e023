"""From scikit-learn's conventions for input to the library's."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.utils.validation import validate_data

from sketchla._checks import count
from sketchla._types import MatrixLike, Seed
from sketchla.rows import Rows, as_rows
from sketchla.rows.labels import Labels

RandomState: TypeAlias = "Seed | np.random.RandomState"


def validated(estimator: Any, X: MatrixLike, **options: Any) -> Any:
    """Check shapes and feature names, and leave NaN to the pass that reads X anyway."""
    # scikit-learn would drop a mask and use the numbers under it.
    for name, value in ("X", X), ("y", options.get("y")):
        if isinstance(value, np.ma.MaskedArray):
            as_rows(value, name)
    return validate_data(estimator, X, accept_sparse=True, ensure_all_finite=False, **options)


def stored_rows(given: MatrixLike, checked: MatrixLike, name: str) -> Rows:
    """Return what `validated` has checked, but read a frame's columns in their own types.

    scikit-learn's conversion would round large integers, and hide which columns were float32.
    """
    kinds = getattr(given, "dtypes", ())
    names = {str(kind).lower() for kind in (kinds if np.iterable(kinds) else [kinds])}
    numeric = all(kind.startswith(("int", "uint", "float", "double", "bool")) for kind in names)
    converted = numeric and names - {checked.dtype.name} and checked.dtype == np.float64
    return by_position(as_rows(given if converted else checked, name))


def by_position(rows: Rows) -> Rows:
    """Drop the labels of the rows, which scikit-learn does not align."""
    rows.labels = Labels(), rows.labels[1]
    return rows


def seed(random_state: RandomState) -> Seed:
    """Return a `random_state` as an `rng`."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**63, dtype=np.uint64))
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.BitGenerator | np.random.SeedSequence
    ):
        return random_state
    return count(random_state, "random_state", 0)
