"""Threads for one pass, and the share of them that BLAS gets meanwhile.

Threads are started for each pass and never pooled, so a forked child inherits nothing that could
hang. BLAS limits are global to the process, so overlapping calls share one.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasLimit:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.saved: list[int] = []

    def settings(self) -> list[int]:
        """Return the thread counts that the user chose."""
        return self.saved if self.users else [library.num_threads for library in _blas_libraries()]

    def apply(self, counts: list[int]) -> None:
        for library, count in zip(_blas_libraries(), counts, strict=True):
            library.set_num_threads(count)

    def after_fork(self) -> None:
        if self.users:
            self.apply(self.saved)
        self.lock, self.users = threading.Lock(), 0


_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.after_fork)


def thread_count() -> int:
    """Return how many threads the CPU affinity and any `threadpoolctl` limit allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with _limit.lock:
        return min([cores or 1, *_limit.settings()])


@contextlib.contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Lower BLAS's thread count until the last overlapping user has left."""
    with _limit.lock:
        if not _limit.users:
            _limit.saved = _limit.settings()
            _limit.apply([min(count, saved) for saved in _limit.saved])
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if not _limit.users:
                _limit.apply(_limit.saved)


def run_workers(work: Callable[[int, threading.Event], T], workers: int) -> list[T]:
    """Run `work(index, cancelled)` on each worker; an error or Ctrl-C cancels the others."""
    results: dict[int, T] = {}
    errors: list[BaseException] = []
    cancelled = threading.Event()

    def run(index: int) -> None:
        try:
            results[index] = work(index, cancelled)
        except BaseException as error:
            errors.append(error)
            cancelled.set()

    threads = [threading.Thread(target=run, args=(index,)) for index in range(1, workers)]
    try:
        for thread in threads:
            thread.start()
        run(0)
        for thread in threads:
            thread.join()
    finally:
        cancelled.set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(workers)]
