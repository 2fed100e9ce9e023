"""The context of a public call: its count of passes, its progress bar and its BLAS threads."""

import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from sketchla.rows.threads import blas_threads

#: Weak, so that a job whose `__exit__` Ctrl-C cut off dies, and gives BLAS its threads back.
_current: ContextVar["weakref.ref[Job] | None"] = ContextVar("sketchla_job", default=None)


class Job:
    """The context of one public call. A call made inside another reports to the outer one too."""

    def __init__(self, progress: bool = False, label: str = "sketchla") -> None:
        self.passes: dict[str, int] = {}
        self._label, self._progress = label, progress
        self._bar: Any = None
        self._started, self._note = 0, ""

    def __enter__(self) -> Self:
        self._outer = current_job()
        #: How NumPy treated floating-point errors before the library was called.
        self.user_errors: Any = self._outer.user_errors if self._outer else np.geterr()
        self._token = _current.set(weakref.ref(self))
        # NaN and overflow are found afterwards, from the sums.
        self._quiet = np.errstate(all="ignore")
        self._quiet.__enter__()
        self._limit = blas_threads(1)
        try:
            self._limit.__enter__()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._limit.__exit__()
        finally:
            self._quiet.__exit__(None, None, None)
            _current.reset(self._token)
        if self._bar is not None:
            self._bar.close()

    def begin_pass(self, names: set[str], rows: int) -> None:
        """Note a pass over the named arguments."""
        for name in names:
            self.passes[name] = self.passes.get(name, 0) + 1
        if self._progress:
            from tqdm.auto import tqdm

            if self._bar is None:
                self._bar = tqdm(total=rows, unit=" rows", unit_scale=True, leave=False)
            self._started += 1
            self._bar.set_description(f"{self._label}, pass {self._started}", refresh=False)
            self._bar.set_postfix_str(self._note, refresh=False)
            self._bar.reset(rows)
        if self._outer:
            self._outer.begin_pass(names, rows)

    def report(self, text: str) -> None:
        """Show a short note beside the bar from now on, such as how many values have converged."""
        self._note = text
        if self._bar is not None:
            self._bar.set_postfix_str(text)
        if self._outer:
            self._outer.report(text)

    def advance(self, rows: int) -> None:
        """Note that some rows of the pass are done."""
        if self._bar is not None:
            self._bar.update(rows)
        if self._outer:
            self._outer.advance(rows)


def current_job() -> Job | None:
    """Return the job of the call in progress on this thread."""
    reference = _current.get()
    return reference() if reference else None


@contextlib.contextmanager
def user_settings() -> Iterator[None]:
    """Run a user's own function as if outside the call, with their BLAS threads and warnings."""
    job, token = current_job(), _current.set(None)
    try:
        with blas_threads(), np.errstate(**job.user_errors if job else {}):
            yield
    finally:
        _current.reset(token)
