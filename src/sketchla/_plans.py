"""The one loop that runs a plan: a list of methods, from the cheapest to the strongest."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from sketchla._checks import ConvergenceError

Method = TypeVar("Method")
Result = TypeVar("Result")


class Unsuitable(Exception):
    """A method failed a check against the matrix. The message says why. Only `run_plan` sees it."""


def run_plan(
    plan: Sequence[Method], attempt: Callable[[Method], Result], task: str, remedy: str
) -> Result:
    """Return the result of the first method that passes its checks, or tell the user why not."""
    reason = "no method applies"
    for method in plan:
        try:
            return attempt(method)
        except Unsuitable as failure:
            reason = str(failure)
    raise ConvergenceError(f"{task}: {reason}; {remedy}")
