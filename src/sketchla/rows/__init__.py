"""Input as row blocks, and passes over them on threads or on Dask."""

from sketchla.rows.convert import as_rows
from sketchla.rows.passes import accumulate, collect, gather, per_row, reduce, total
from sketchla.rows.progress import Job
from sketchla.rows.source import Rows, View, deliver, in_memory

__all__ = [
    "Job",
    "Rows",
    "View",
    "accumulate",
    "as_rows",
    "collect",
    "deliver",
    "gather",
    "in_memory",
    "per_row",
    "reduce",
    "total",
]
