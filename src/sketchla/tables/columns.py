"""From the names that the user typed to the columns of a table."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from sketchla.tables.settings import Selection
from sketchla.tables.sources import Source
from sketchla.tables.wording import quoted


@dataclass(frozen=True)
class Roles:
    """The positions of the columns in each role. The last two have one column or none."""

    features: list[int]
    categories: list[int]
    target: list[int]
    weights: list[int]

    @property
    def numbers(self) -> list[int]:
        """The columns that must hold numbers."""
        return self.features + self.target + self.weights


def _key(name: str) -> str:
    # numpy.savetxt puts a # before the first name.
    return " ".join(unicodedata.normalize("NFKC", name).casefold().removeprefix("# ").split())


def _matches(source: Source, name: str) -> list[int]:
    exact = [j for j, other in enumerate(source.names) if other == name.strip()]
    return exact or [j for j, other in enumerate(source.names) if _key(other) == _key(name)]


def _find(source: Source, name: str) -> int:
    found, names = _matches(source, name), source.names
    if len(found) > 1:
        numbers = " and ".join(str(j + 1) for j in found)
        raise ValueError(
            f"{source.path}: columns {numbers} are all called {quoted(name)}; give a number instead"
        )
    if found:
        return found[0]
    if name.strip().isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    if not source.has_header:
        advice = f"its first row looks like data, so use numbers, 1 to {len(names)}, or --header"
    elif close := difflib.get_close_matches(name, names, 1):
        advice = f"did you mean {quoted(close[0])}?"
    else:
        advice = f"it has {', '.join(map(quoted, names[:20]))}{', ...' * (len(names) > 20)}"
    raise ValueError(f"{source.path} has no column {quoted(name)}; {advice}")


def _find_all(source: Source, lists: Iterable[str]) -> list[int]:
    # A name that holds a comma is taken whole.
    groups = ([text] if _matches(source, text) else text.split(",") for text in lists)
    return [_find(source, name) for group in groups for name in group if name.strip()]


def assign_roles(source: Source, selection: Selection) -> Roles:
    """Find the named columns. By default the features are all that have no other role."""
    target = [_find(source, selection.target)] if selection.target else []
    weights = [_find(source, selection.weights)] if selection.weights else []
    categories = list(dict.fromkeys(_find_all(source, selection.categorical)))
    if selection.features:
        features = _find_all(source, selection.features)
    else:
        taken = {*target, *weights, *source.index}
        features = [j for j in range(len(source.names)) if j not in taken]
    features = [j for j in dict.fromkeys(features) if j not in categories]
    if target and target[0] in features + categories:
        name = quoted(source.names[target[0]])
        raise ValueError(f"{name} is the target, so it cannot also be a feature; leave it out")
    if not (features or categories or target):
        raise ValueError(f"{source.path} has no column to use; name some with --features")
    return Roles(features, categories, target, weights)
