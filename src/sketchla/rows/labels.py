"""The labels that a frame carries on its axes, and the check that operands agree on them."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

#: The number of labels, the sum of their hashes, and that sum weighted by position.
Digest = tuple[int, int, int]


@dataclass(frozen=True)
class Labels:
    """The labels of one axis. They serve checks and messages only, so pickles leave them out."""

    #: A pandas index, or names that take no part in alignment.
    values: Any = None
    #: What follows the argument's name to reach them, such as ".index"; empty if they do not align.
    attribute: str = ""
    #: Stands in for labels that stay on Dask's workers.
    digest: Digest | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, ()

    def describe(self, position: int) -> str:
        """Name a position by its label, or by its number if it has none."""
        if self.values is None:
            return str(position)
        label = self.values[position]
        return repr(label.item() if isinstance(label, np.number) else label)

    def matches(self, other: "Labels") -> bool:
        """Tell whether both hold the same labels in the same order."""
        if self.digest or other.digest:
            return (self.digest or digest(self.values)) == (other.digest or digest(other.values))
        return bool(self.values.equals(other.values))

    def reorders(self, other: "Labels") -> bool:
        """Tell whether both hold the same labels, in different orders."""
        if not (self.attribute and other.attribute) or self.matches(other):
            return False
        if self.digest or other.digest:
            ours, theirs = (labels.digest or digest(labels.values) for labels in (self, other))
            return ours[:2] == theirs[:2]
        return set(self.values) == set(other.values)


def digest(index: Any) -> Digest:
    """Summarize a pandas index so that any change of a label or of their order shows."""
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(index).to_numpy()
    return len(hashes), int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def join_digests(first: Digest, second: Digest) -> Digest:
    """Return the digest of one index followed by another."""
    weighted = first[2] + second[2] + first[0] * second[1]
    return first[0] + second[0], (first[1] + second[1]) % 2**64, weighted % 2**64


class _Labelled(Protocol):
    name: str
    shape: tuple[int, int]
    labels: tuple[Labels, Labels]


def columns_of(rows: _Labelled) -> _Labelled:
    """Return what `require_aligned` needs of a source's transpose, without making one."""
    return SimpleNamespace(name=rows.name, shape=rows.shape[::-1], labels=rows.labels[::-1])


def require_aligned(*sources: _Labelled | None) -> None:
    """Refuse sources that label their rows differently; None and unlabelled sources pass.

    For a product A @ B, give the transpose of A. Unequal lengths are the caller's to report.
    """
    labelled = [rows for rows in sources if rows and rows.labels[0].attribute]
    for rows in labelled[1:]:
        first = labelled[0]
        ours, theirs = first.labels[0], rows.labels[0]
        if rows.shape[0] == first.shape[0] and not ours.matches(theirs):
            wanted = first.name + ours.attribute
            if ours.digest or theirs.digest:
                remedy = "take both from one frame"
            elif theirs.attribute in (".index", ".columns"):
                remedy = f"pass {rows.name}.reindex({theirs.attribute[1:]}={wanted})"
            else:
                remedy = f"pass {rows.name}.loc[{wanted}]"
            raise ValueError(
                f"{wanted} and {rows.name}{theirs.attribute} differ in their labels or their "
                f"order; to align them {remedy}, or pass {rows.name}.values to match by position"
            )


def require_one_order(square: _Labelled) -> None:
    """Refuse a square source whose two axes hold the same labels in different orders.

    Its diagonal would pair different labels. Axes with other labels are matched by position.
    """
    name, (index, columns) = square.name, square.labels
    if not index.reorders(columns):
        return
    if index.attribute == columns.attribute:
        axes, remedy = f"the two sets of points of {name}", "sort both by their labels"
    else:
        axes = f"{name}{index.attribute} and {name}{columns.attribute}"
        remedy = f"pass {name}.loc[{name}{columns.attribute}]"
    raise ValueError(
        f"{axes} hold the same labels in different orders; to align them {remedy}, or pass "
        "plain arrays to match by position"
    )
