"""Products of tall matrices on the library's threads, since BLAS's would slow the next pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sketchla.linalg.tall import TallProducts, one_by_one
from sketchla.rows import fold, threads
from sketchla.rows.thread_pool import run_tasks

#: From this order LAPACK's threads save more than their spinning then costs the next pass.
_THREADED_LAPACK_FROM = 1200


def _share(work: Callable[[slice], Any], spans: Sequence[slice], size: int) -> list[Any]:
    # These products do tens of operations for each byte, so a thread pays sooner than in a pass.
    worthwhile = min(len(spans), 4 * size // fold.THREAD_BYTES)
    if worthwhile < 2:
        return one_by_one(work, spans, size)

    def task(index: int, _: object) -> Any:
        with np.errstate(all="ignore"):
            return work(spans[index])

    return run_tasks(task, len(spans), min(worthwhile, threads.thread_count()))


TALL = TallProducts(_share)


def lapack_threads(n: int) -> threads.blas_threads:
    """Return the context for a factorization of this order."""
    return threads.blas_threads() if n >= _THREADED_LAPACK_FROM else threads.blas_threads(1)
