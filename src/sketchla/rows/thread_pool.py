"""The threads that share a pass with the caller.

They sleep between passes, since a new thread can take half a millisecond to reach a free core.
Sleeping ones are dismissed before a fork, so a child inherits nothing that could hang.
"""

import contextlib
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

from sketchla.rows.threads import allowed_cores

T = TypeVar("T")

#: A thread keeps the CPU affinity of the caller that started it, so they are filed under that.
_sleeping: "defaultdict[frozenset[int], deque[_Worker]]" = defaultdict(deque)


class _Worker(threading.Thread):
    def __init__(self, home: "deque[_Worker]") -> None:
        super().__init__(name="sketchla", daemon=True)
        self.home = home
        self.orders: SimpleQueue[tuple[Callable[[], None], threading.Event] | None]
        self.orders = SimpleQueue()
        self.start()

    def run(self) -> None:
        while order := self.orders.get():
            work, done = order
            work()
            # A sleeping thread must not keep the user's arrays alive.
            del order, work
            self.home.append(self)
            done.set()


def _wake(home: deque[_Worker]) -> _Worker:
    try:
        return home.pop()
    except IndexError:
        return _Worker(home)


def _dismiss() -> None:
    for home in list(_sleeping.values()):
        with contextlib.suppress(IndexError):
            while worker := home.pop():
                worker.orders.put(None)
                worker.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss, after_in_child=_sleeping.clear)


def run_tasks(task: Callable[[int, threading.Event], T], count: int, workers: int) -> list[T]:
    """List `task(index, cancelled)` for each index; an error or Ctrl-C cancels the rest.

    A thread takes the next task when it is free, so a slow core does not hold the others up.
    """
    results: dict[int, T] = {}
    errors: list[BaseException] = []
    cancelled, waiting = threading.Event(), deque([*range(count), *[-1] * workers])

    def work() -> None:
        try:
            while (index := waiting.popleft()) >= 0 and not cancelled.is_set():
                results[index] = task(index, cancelled)
        except BaseException as error:
            errors.append(error)
            cancelled.set()

    finished: list[threading.Event] = []
    try:
        home = _sleeping[allowed_cores()]
        # Once the interpreter is shutting down, no other thread runs.
        wanted = 1 if sys.is_finalizing() else workers
        # A limit on processes or on address space may refuse a thread; the rest then do its share.
        with contextlib.suppress(RuntimeError):
            for _ in range(1, wanted):
                _wake(home).orders.put((work, done := threading.Event()))
                finished.append(done)
        work()
        for done in finished:
            done.wait()
    except BaseException:
        # A program that exits on Ctrl-C would crash under a worker that is still in BLAS.
        cancelled.set()
        for done in finished:
            done.wait()
        raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(count)]
