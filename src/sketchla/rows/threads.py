"""How many threads a call may use, and the share of them that BLAS gets meanwhile.

After a threaded call BLAS's workers spin for about 0.1 s and would take half of each core from the
next pass, so BLAS runs on one thread except where a step asks for more.
"""

import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class _Library:
    """One loaded BLAS."""

    def __init__(self, controller: Any) -> None:
        self.get = controller.get_num_threads
        # From 3.8, threadpoolctl's public setter makes its first caller the only thread that it
        # obeys, which would lock the user's other threads out.
        self.set = getattr(controller, "_real_set_num_threads", controller.set_num_threads)
        layer = getattr(controller, "threading_layer", None)
        suspect = controller.internal_api == "mkl" or layer == "openmp"
        #: Whether a limit holds only for the thread that set it.
        self.per_thread = suspect and self._limit_stays_here()

    def _limit_stays_here(self) -> bool:
        """Try it: the answer depends on the versions of both the library and threadpoolctl."""

        def elsewhere() -> int:
            with ThreadPoolExecutor(1) as other:
                return int(other.submit(self.get).result())

        own, before = self.get(), elsewhere()
        self.set(2 if before == 1 else 1)
        after = elsewhere()
        self.set(own)
        return after == before


@functools.cache
def _blas_libraries() -> list[_Library]:
    from threadpoolctl import ThreadpoolController

    return list(map(_Library, ThreadpoolController().select(user_api="blas").lib_controllers))


class _Requests:
    """The BLAS thread counts that calls in progress have asked for; the latest is in force."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.active: list[blas_threads] = []

    def _binding(self, library: _Library) -> "list[blas_threads]":
        return self._own() if library.per_thread else self.active

    def _own(self) -> "list[blas_threads]":
        return [request for request in self.active if request.thread == threading.get_ident()]

    def settings(self) -> list[int]:
        """Return the thread counts that the user chose for this thread."""
        return [
            requests[0].saved[index] if (requests := self._binding(library)) else library.get()
            for index, library in enumerate(_blas_libraries())
        ]

    def replace(self, active: "list[blas_threads]", settings: list[int]) -> None:
        """Put the latest of these requests in force, or the user's settings if there is none."""
        self.active = active
        for library, saved in zip(_blas_libraries(), settings, strict=True):
            requests = self._binding(library)
            library.set(min(requests[-1].count, saved) if requests else saved)

    def after_fork(self) -> None:
        """Forget the calls of threads that the child does not have."""
        self.lock = threading.Lock()
        if self.active:
            self.replace(self._own(), self.settings())


_requests = _Requests()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_requests.after_fork)


def allowed_cores() -> frozenset[int]:
    """Return the cores on which this thread may run."""
    knows = hasattr(os, "sched_getaffinity")
    return frozenset(os.sched_getaffinity(0) if knows else range(os.cpu_count() or 1))


def thread_count() -> int:
    """Return how many threads the CPU affinity and any `threadpoolctl` limit allow."""
    cores = len(allowed_cores())
    with _requests.lock:
        return min([cores, *_requests.settings()])


class blas_threads:
    """A context in which BLAS has this many threads, or by default all that the user allows."""

    def __init__(self, count: int = 1 << 16) -> None:
        self.count, self.thread = count, threading.get_ident()
        self.saved: list[int] = []

    def __enter__(self) -> None:
        with _requests.lock:
            self.saved = _requests.settings()
            _requests.replace([*_requests.active, self], self.saved)

    def __exit__(self, *_: object) -> None:
        with _requests.lock:
            _requests.replace(
                [other for other in _requests.active if other is not self], self.saved
            )
