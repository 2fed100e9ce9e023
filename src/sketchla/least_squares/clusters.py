"""Clusters of rows whose errors may be correlated: from the user's labels to codes and counts."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sketchla._types import Array
from sketchla.rows import Rows, require_aligned
from sketchla.rows.labels import Labels

# Codes are used as they are while their range is at most this many times the rows.
_SPARSEST_CODES = 2


class Grouping(NamedTuple):
    """One partition of the rows."""

    codes: Array
    #: One more than the largest code, and how many codes have a row that is used.
    size: int
    groups: int


def _compact(labels: Array) -> Array:
    """Number the labels from zero, perhaps with gaps."""
    if labels.dtype.kind in "iu" and labels.size and labels.min() >= 0:
        if labels.max() < _SPARSEST_CODES * labels.size:
            return labels if labels.dtype.kind == "i" else labels.astype(np.int64)
    elif labels.dtype.kind == "O":
        seen: dict[Any, int] = {}
        return np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()], np.intp)
    return np.unique(labels, return_inverse=True)[1]


def _is_missing(label: Any) -> bool:
    # NaN and NaT differ from themselves, and a comparison with pandas's NA gives NA.
    equal = label == label
    return label is None or not (isinstance(equal, bool | np.bool_) and equal)


def label_codes(variable: Any, a: Rows, name: str) -> Array:
    """Number a label of any type for each row of a, from zero and perhaps with gaps."""
    m = a.shape[0]
    if hasattr(variable, "iloc"):
        axes = Labels(variable.index, ".index"), Labels()
        require_aligned(a, SimpleNamespace(name=name, shape=(len(variable), 1), labels=axes))
    labels = np.asarray(variable.numpy(force=True) if hasattr(variable, "detach") else variable)
    if isinstance(variable, list | tuple) and labels.dtype.kind in "US":
        labels = np.array(variable, object)  # NumPy would make text of a NaN
    if labels.shape != (m,):
        raise ValueError(f"{name} has shape {labels.shape}; give one label for each of {m} rows")
    codes = _compact(labels)
    if labels.dtype.kind == "O":
        firsts = np.unique(codes, return_index=True)[1]
        missing = firsts[[_is_missing(label) for label in labels[firsts]]] if m else firsts
    else:
        missing = np.flatnonzero(
            np.ma.getmaskarray(variable) if np.ma.isMA(variable) else labels != labels
        )
    if missing.size:
        raise ValueError(
            f"{name} has no label in row {missing.min()}; drop such rows or label them"
        )
    return codes


def cluster_codes(clusters: Any, a: Rows) -> list[Array]:
    """Read one vector of labels of any type, or two: as a pair or as the columns of a table."""
    m = a.shape[0]
    if clusters is None:
        return []
    if isinstance(clusters, list | tuple) and len(clusters) != m:
        variables = list(clusters) if clusters and np.ndim(clusters[0]) else [clusters]
    elif np.ndim(clusters) == 2:
        table = clusters.iloc if hasattr(clusters, "iloc") else np.asarray(clusters)
        variables = [table[:, j] for j in range(np.shape(clusters)[1])]
    else:
        variables = [clusters]
    return [label_codes(variable, a, "clusters") for variable in variables]


def _grouping(codes: Array, used: Array | None) -> Grouping:
    present = np.zeros(int(codes.max(initial=0)) + 1, bool)
    present[codes if used is None else codes[used]] = True
    return Grouping(codes, len(present), int(np.count_nonzero(present)))


def groupings(clusters: Sequence[Array], used: Array | None) -> list[Grouping]:
    """Return each clustering, and after two of them their intersection."""
    if len(clusters) > 2:
        raise ValueError(
            f"errors can be clustered one or two ways, not {len(clusters)}; give fewer"
        )
    found = [_grouping(codes, used) for codes in clusters]
    if any(grouping.groups < 2 for grouping in found):
        raise ValueError(
            "all the rows in use lie in one cluster, and clustered errors need at least two; "
            "cluster by something finer"
        )
    if len(found) == 2:
        pairs = found[0].codes.astype(np.int64) * found[1].size + found[1].codes
        found.append(_grouping(_compact(pairs), used))
    return found
