"""How many threads a call may use, and the share of them that BLAS gets meanwhile.

After a threaded call BLAS's workers spin for about 0.1 s and would take half of each core from the
next pass, so BLAS runs on one thread except where a step asks for more.
"""

import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from sketchla._limits import cpu_quota

_THREAD_VARIABLES = "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"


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
        try:
            self.set(2 if before == 1 else 1)
            return elsewhere() == before
        finally:
            self.set(own)


@functools.cache
def _blas_libraries() -> list[_Library]:
    from threadpoolctl import ThreadpoolController

    return list(map(_Library, ThreadpoolController().select(user_api="blas").lib_controllers))


@dataclass(eq=False, slots=True)
class _Request:
    count: int
    thread: int
    #: The user's own setting for each library.
    saved: list[int]
    ended: bool = False


class _Requests:
    """The BLAS thread counts that calls in progress have asked for; the latest is in force.

    A request is listed before any library is changed, and until all are changed back. So the
    user's settings are never lost, wherever Ctrl-C strikes, and `end` can simply be run again.
    """

    def __init__(self) -> None:
        # The garbage collector may end a request on a thread that holds the lock.
        self.lock = threading.RLock()
        self.active: list[_Request] = []

    def _binding(self, library: _Library) -> list[_Request]:
        if not library.per_thread:
            return self.active
        return [request for request in self.active if request.thread == threading.get_ident()]

    def settings(self) -> list[int]:
        """Return the thread counts that the user chose for this thread."""
        return [
            requests[0].saved[index] if (requests := self._binding(library)) else library.get()
            for index, library in enumerate(_blas_libraries())
        ]

    def _enforce(self, settings: list[int]) -> None:
        """Put the latest open request in force, or the user's settings if there is none."""
        for library, saved in zip(_blas_libraries(), settings, strict=True):
            counts = [request.count for request in self._binding(library) if not request.ended]
            library.set(min(counts[-1], saved) if counts else saved)

    def begin(self, request: _Request) -> None:
        """Put a request in force."""
        with self.lock:
            request.saved, request.ended = self.settings(), False
            self.active = [*self.active, request]
            self._enforce(request.saved)

    def end(self, request: _Request) -> None:
        """Withdraw a request, if it is in force."""
        with self.lock:
            request.ended = True
            if request in self.active:
                self._enforce(self.settings())
                self.active = [other for other in self.active if not other.ended]

    def after_fork(self) -> None:
        """Forget the calls of threads that the child does not have."""
        self.lock = threading.RLock()
        for request in self.active:
            if request.thread != threading.get_ident():
                self.end(request)


_requests = _Requests()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_requests.after_fork)


def allowed_cores() -> frozenset[int]:
    """Return the cores on which this thread may run."""
    knows = hasattr(os, "sched_getaffinity")
    return frozenset(os.sched_getaffinity(0) if knows else range(os.cpu_count() or 1))


def _environment_limits() -> list[int]:
    """Return what the usual variables ask of a BLAS that `threadpoolctl` cannot see."""
    # OpenMP allows a list, with one count for each level of nesting.
    words = [os.environ.get(name, "").split(",")[0].strip() for name in _THREAD_VARIABLES]
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def thread_count() -> int:
    """Return how many threads the CPU affinity, a CPU quota and the user's BLAS limit allow."""
    cores = min(len(allowed_cores()), cpu_quota())
    with _requests.lock:
        return min([cores, *(_requests.settings() or _environment_limits())])


class blas_threads:
    """A context in which BLAS has this many threads, or by default all that the user allows."""

    def __init__(self, count: int | None = None) -> None:
        self._request = _Request(cpu_quota() if count is None else count, threading.get_ident(), [])

    def __enter__(self) -> None:
        try:
            _requests.begin(self._request)
        except BaseException:
            _requests.end(self._request)
            raise

    def __exit__(self, *_: object) -> None:
        try:
            _requests.end(self._request)
        except BaseException:
            _requests.end(self._request)
            raise

    def __del__(self) -> None:
        # No handler covers a Ctrl-C in the last instant of `__enter__` or the first of `__exit__`.
        if getattr(self, "_request", None) in _requests.active:
            _requests.end(self._request)
