"""Checks on options and on memory, and the errors that the library raises."""

import importlib
import math
import numbers
from collections.abc import Collection
from types import ModuleType

import numpy as np

from sketchla import _limits
from sketchla._types import Seed


class ConvergenceError(np.linalg.LinAlgError):
    """A solver could not reach the accuracy that it promises.

    Examples
    --------
    >>> import numpy as np, sketchla as sla
    >>> issubclass(sla.ConvergenceError, np.linalg.LinAlgError)
    True
    """


def count(value: object, name: str, least: int = 1) -> int:
    """Return an option that must be a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def non_negative(value: object, name: str) -> float:
    """Return an option that must be a finite number, zero or more."""
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return float(value)


def fraction(value: object, name: str) -> float:
    """Return an option that must lie strictly between 0 and 1."""
    number = non_negative(value, name)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return number


def flag(value: object, name: str) -> bool:
    """Return an option that must be True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(value: object, name: str, options: Collection[str]) -> str:
    """Return an option that must be one of a few words."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def read_rng(rng: Seed) -> np.random.Generator:
    """Return the generator for an `rng` argument."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be None, a whole number that is not negative, or a Generator, not {rng!r}"
        ) from error


def exactly_one(**options: object) -> None:
    """Refuse a call that gives none, or several, of some rival options."""
    given = [name for name, value in options.items() if value is not None]
    if len(given) != 1:
        got = " and ".join(given) or "none"
        raise ValueError(f"give exactly one of {', '.join(options)}; got {got}")


def not_finite(name: str, where: str = "") -> ValueError:
    """Build the error for NaN or infinity in an argument; `not_finite_in` finds where."""
    place = where and f" in {where}"
    return ValueError(f"{name} contains NaN or infinity{place}; drop or fill those entries first")


def overflow(what: str) -> ValueError:
    """Build the error for a result that finite input pushes out of range."""
    return ValueError(f"{what} overflows its floating-point type; rescale the input")


def memory_limit() -> float:
    """Return the bytes that this process can hope to use."""
    return min(_limits.physical_memory(), _limits.free_address_space())


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise `MemoryError` before a job that cannot fit has started."""
    if size > 1 << 26 and size > memory_limit():
        raise MemoryError(
            f"{what} would need {size / 1e9:,.1f} GB, and this process may use "
            f"{memory_limit() / 1e9:,.1f} GB; {remedy}"
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{module} is not installed; run: pip install "sketchla[{extra}]"', name=module
        ) from error
