"""From the names that the user typed to the columns of a table."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

from sketchla.tables.cells import Header
from sketchla.tables.settings import Selection
from sketchla.tables.wording import option, quoted


@dataclass(frozen=True)
class Roles:
    """The positions of the columns in each role. There is at most one target and one of weights."""

    features: list[int]
    categories: list[int] = field(default_factory=list)
    target: list[int] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)
    absorbed: list[int] = field(default_factory=list)
    clusters: list[int] = field(default_factory=list)

    @property
    def numbers(self) -> list[int]:
        """The columns that must hold numbers."""
        return self.features + self.target + self.weights

    @property
    def labels(self) -> list[int]:
        """The columns of labels, each once, the categories first."""
        return list(dict.fromkeys(self.categories + self.absorbed + self.clusters))


def _key(name: str) -> str:
    # numpy.savetxt puts a # before the first name.
    return " ".join(unicodedata.normalize("NFKC", name).casefold().removeprefix("# ").split())


def _matches(header: Header, name: str) -> list[int]:
    exact = [j for j, other in enumerate(header.names) if other == name]
    exact = exact or [j for j, other in enumerate(header.names) if other == name.strip()]
    return exact or [j for j, other in enumerate(header.names) if _key(other) == _key(name)]


def find_column(header: Header, name: str) -> int:
    """Return the position of the column that a name, or in a file a number, stands for."""
    found, names = _matches(header, name), header.names
    if len(found) > 1:
        numbers = " and ".join(str(j + 1) for j in found)
        advice = "give a number instead" if header.is_file else "rename them"
        raise ValueError(
            f"{header.path}: columns {numbers} are all called {quoted(name)}; {advice}"
        )
    if found:
        return found[0]
    if header.is_file and name.strip().isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    import difflib

    if name in map(str, getattr(header.row_labels, "names", ())):
        advice = "it is in the index, so call reset_index() first"
    elif "~" in name:
        advice = (
            f"formulas are not supported, so name the target alone and list {option('features')}"
        )
    elif not header.has_names:
        advice = (
            f"its first row looks like data, so use numbers, 1 to {len(names)}, "
            f"or {option('header', True)}"
        )
    elif close := difflib.get_close_matches(name, names, 1):
        advice = f"did you mean {quoted(close[0])}?"
    else:
        advice = f"it has {', '.join(map(quoted, names[:20]))}{', ...' * (len(names) > 20)}"
    raise ValueError(f"{header.path} has no column {quoted(name)}; {advice}")


def _find_all(header: Header, lists: Iterable[str]) -> list[int]:
    # A name that holds a comma is taken whole.
    groups = ([text] if _matches(header, text) else text.split(",") for text in lists)
    found = (find_column(header, name) for group in groups for name in group if name.strip())
    return list(dict.fromkeys(found))


def assign_roles(header: Header, selection: Selection) -> Roles:
    """Find the named columns. By default the features are all that have no other role."""
    target = [] if selection.target is None else [find_column(header, selection.target)]
    weights = [find_column(header, selection.weights)] if selection.weights else []
    categories = _find_all(header, selection.categorical)
    absorbed, clusters = _find_all(header, selection.absorb), _find_all(header, selection.cluster)
    if selection.features is None:
        taken = {*target, *weights, *absorbed, *clusters, *header.index}
        features = [j for j in range(len(header.names)) if j not in taken]
    else:
        features = _find_all(header, selection.features)
    features = [j for j in features if j not in categories]
    if target and target[0] in features + categories + absorbed:
        name = quoted(header.names[target[0]])
        role = "absorbed" if target[0] in absorbed else "a feature"
        raise ValueError(f"{name} is the target, so it cannot also be {role}; leave it out")
    if len(clusters) > 2:
        raise ValueError(f"{option('cluster')} names {len(clusters)} columns; give one or two")
    if not (features or categories or target or absorbed):
        raise ValueError(f"{header.path} has no column to use; name some with {option('features')}")
    return Roles(features, categories, target, weights, absorbed, clusters)
