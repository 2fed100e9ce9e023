"""Work on runs of rows or columns that is not a pass over the blocks of a source."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from sketchla.rows import threads
from sketchla.rows.job import current_job
from sketchla.rows.thread_pool import run_tasks

T = TypeVar("T")

#: A shorter run does not repay waking a thread.
_SHORTEST_SHARE = 128


def spans_of(stop: int, length: int, start: int = 0) -> list[slice]:
    """Cut a range into runs of this length; the last may be shorter."""
    return [slice(first, min(first + length, stop)) for first in range(start, stop, length)]


def even_spans(start: int, stop: int, longest: int) -> list[slice]:
    """Cut a range into equal runs, of which each thread gets as many."""
    length, workers = stop - start, threads.thread_count()
    workers = min(workers, 1 + length // _SHORTEST_SHARE)
    count = workers * -(-length // (workers * longest))
    return spans_of(stop, -(-length // count), start) if length else []


def on_threads(
    work: Callable[[slice], T], spans: Sequence[slice], shown_as: str | None = None
) -> list[T]:
    """List work(span) for each span. Given an argument's name, it shows as a pass over that."""
    job = None if shown_as is None else current_job()
    if job and shown_as is not None:
        job.begin_pass({shown_as}, sum(span.stop - span.start for span in spans))

    def task(index: int, _: object) -> T:
        with np.errstate(all="ignore"):
            result = work(spans[index])
        if job:
            job.advance(spans[index].stop - spans[index].start)
        return result

    if len(spans) < 2:
        return [task(index, None) for index in range(len(spans))]
    return run_tasks(task, len(spans), min(len(spans), threads.thread_count()))
