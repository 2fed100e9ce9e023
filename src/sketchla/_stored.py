"""The stored format: public objects pickle as plain data with a version, under public names."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

#: Raise this whenever a release stores something that the release before it would misread.
FORMAT = 2
FORMAT_KEY = "sketchla_format"

State: TypeAlias = dict[str, Any]

#: For each public class of format 1, which had no version: its old state → its state in format 2.
UPGRADES: dict[str, Callable[[State], State]] = {}


class Stored:
    """A mixin for public classes without `__slots__`. By default their attributes are stored.

    A class that holds private objects names them in `_not_stored`, or overrides `_state` and
    `_restore`. The keys of a released state are a promise: `_restore` must go on reading them.
    """

    #: Attributes that a pickle leaves behind. Each needs a default on the class.
    _not_stored: ClassVar[tuple[str, ...]] = ()

    def _state(self) -> State:
        """Return containers, numbers, strings, arrays, public objects and the user's own input."""
        return {name: value for name, value in vars(self).items() if name not in self._not_stored}

    def _restore(self, state: State) -> None:
        """Fill an object whose `__init__` has not run."""
        vars(self).update(state)

    def __getnewargs__(self) -> tuple[int]:
        # Format 1 gave `__new__` no argument, which is how its pickles are told from later ones.
        return (FORMAT,)

    def __getstate__(self) -> State:
        return {**self._state(), FORMAT_KEY: FORMAT}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop(FORMAT_KEY, 1)
        if version > FORMAT:
            raise ValueError(
                f"this {type(self).__name__} was stored by a newer sketchla, in format {version}, "
                f"and this one reads formats up to {FORMAT}; upgrade sketchla"
            )
        if version == 1:
            for kind in type(self).__mro__:
                if upgrade := UPGRADES.get(f"{kind.__module__}.{kind.__name__}"):
                    state = upgrade(state)
        self._restore(state)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def publish(package: str) -> None:
    """Make the stored classes that a package exports pickle under that package's name."""
    module = sys.modules[package]
    for name in module.__all__:
        kind = getattr(module, name)
        if isinstance(kind, type) and issubclass(kind, Stored | Exception):
            # doctest would now skip the class in its own file, unless that file lists it.
            vars(sys.modules[kind.__module__]).setdefault("__test__", {})[name] = kind
            kind.__module__ = package
