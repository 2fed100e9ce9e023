"""From scikit-learn's conventions for input to the library's."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.utils.validation import validate_data

from sketchla._checks import count
from sketchla._types import MatrixLike, Seed
from sketchla.rows import as_rows

RandomState: TypeAlias = "Seed | np.random.RandomState"


def validated(estimator: Any, X: MatrixLike, **options: Any) -> Any:
    """Check shapes and feature names, and leave NaN to the pass that reads X anyway."""
    # scikit-learn would drop a mask and use the numbers under it.
    for name, value in ("X", X), ("y", options.get("y")):
        if isinstance(value, np.ma.MaskedArray):
            as_rows(value, name)
    return validate_data(estimator, X, accept_sparse=True, ensure_all_finite=False, **options)


def seed(random_state: RandomState) -> Seed:
    """Return a `random_state` as an `rng`."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**63, dtype=np.uint64))
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.BitGenerator | np.random.SeedSequence
    ):
        return random_state
    return count(random_state, "random_state", 0)
