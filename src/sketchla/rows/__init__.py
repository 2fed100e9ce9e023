"""Input as row blocks, and passes over them on threads or on Dask."""

from sketchla.rows.convert import as_rows
from sketchla.rows.gather import gather
from sketchla.rows.job import Job
from sketchla.rows.labels import require_aligned
from sketchla.rows.passes import accumulate, collect, deliver_rows, per_row, reduce, total
from sketchla.rows.source import Rows, deliver, in_memory
from sketchla.rows.threads import blas_threads
from sketchla.rows.view import View

__all__ = [
    "Job",
    "Rows",
    "View",
    "accumulate",
    "as_rows",
    "blas_threads",
    "collect",
    "deliver",
    "deliver_rows",
    "gather",
    "in_memory",
    "per_row",
    "reduce",
    "require_aligned",
    "total",
]
