"""SciPy's sparse matrices: the check of their index arrays, and the conversion to CSR."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._types import Array, DType
from sketchla.kernels.fallback import first_that_runs
from sketchla.rows import threads
from sketchla.rows.thread_pool import run_tasks

#: Entries from which SciPy's conversion of CSC, which misses the cache on each, is worth avoiding.
_THREADED_FROM = 1 << 22
#: So many rows can be filled side by side in cache. A run is longer only if each visit to a column
#: would otherwise find fewer entries than this.
_RUN_ROWS, _ENTRIES_PER_VISIT = 8192, 64


def malformed(name: str, fault: str) -> ValueError:
    """Build the error for index arrays that describe no matrix."""
    return ValueError(f"{name} is a malformed sparse matrix: {fault}; build it again")


def require_indices(indices: Array, count: int, size: int, name: str) -> None:
    """Refuse anything but `count` integers from 0 up to `size`."""
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        raise malformed(name, "it does not have one integer index for each entry")
    # Seen as unsigned, a negative index is huge, so one scan checks both ends.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if count and unsigned.max() >= min(size, np.iinfo(indices.dtype).max + 1):
        raise malformed(name, f"an index lies outside 0 to {size - 1}")


def require_starts(starts: Array, lines: int, held: int, name: str) -> None:
    """Refuse an `indptr` that does not cut at most `held` entries into so many rows or columns."""
    if starts.shape != (lines + 1,) or starts.dtype.kind not in "iu":
        raise malformed(name, f"its indptr is not {lines + 1} integers")
    if starts[0] != 0 or starts[-1] > held or (starts[1:] < starts[:-1]).any():
        raise malformed(name, f"its indptr does not rise from 0 to at most {held}")


def checked(matrix: Any, name: str) -> Any:
    """Return a matrix as CSR, CSC or COO, sharing its arrays, once its indices are known safe.

    SciPy checks little when it builds one, and neither its loops nor ours check bounds.
    """
    if matrix.format in ("csr", "csc", "bsr"):
        shape = (1, *matrix.shape)[-2:]
        if matrix.format == "bsr":
            shape = tuple(np.floor_divide(shape, matrix.blocksize))
        elif matrix.data.ndim != 1:
            raise malformed(name, "its data is not a vector")
        lines, size = shape[::-1] if matrix.format == "csc" else shape
        require_starts(matrix.indptr, lines, min(len(matrix.data), len(matrix.indices)), name)
        count = int(matrix.indptr[-1])
        require_indices(matrix.indices[:count], count, size, name)
    elif matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            require_indices(indices, len(matrix.data), size, name)
    elif matrix.format == "lil" and list(map(len, matrix.rows)) != list(map(len, matrix.data)):
        raise malformed(name, "it does not have one index for each entry")
    elif matrix.format == "dia" and len(matrix.offsets) != len(matrix.data):
        raise malformed(name, "it does not have one offset for each diagonal")
    if matrix.format in ("csr", "csc", "coo"):
        # The user may go on to resize their own object.
        return copy.copy(matrix)
    try:
        return matrix.tocoo()
    except ValueError as error:
        raise malformed(name, str(error)) from error


def plain_csr(matrix: Any) -> sparse.csr_array:
    """Return a CSR array whose three arrays are contiguous, sharing them where they are."""
    csr = sparse.csr_array(matrix)
    csr.data, csr.indices, csr.indptr = map(
        np.ascontiguousarray, (csr.data, csr.indices, csr.indptr)
    )
    return csr


def _transposed(csr: sparse.csr_array) -> sparse.csr_array:
    """Transpose canonical CSR on threads, a cached run of the result's rows at a time."""
    from sketchla.kernels.sparse import loops

    (m, n), workers = csr.shape, threads.thread_count()
    out = np.zeros(n + 1, csr.indptr.dtype), np.empty_like(csr.indices), np.empty_like(csr.data)
    run = max(_RUN_ROWS, _ENTRIES_PER_VISIT * m * n // max(1, csr.nnz))

    def work(index: int, _: object) -> None:
        ends = n * index // workers, n * (index + 1) // workers
        scratch = np.empty(m, np.int64), np.empty(min(run, n), np.int64)
        loops.transpose((csr.indptr, csr.indices, csr.data), *ends, *scratch, out)

    run_tasks(work, workers, workers)
    return sparse.csr_array(out[::-1], shape=(n, m))


def canonical_csr(matrix: Any, dtype: DType) -> sparse.csr_array:
    """Convert CSR, CSC or COO to CSR with sorted indices and no duplicates. The input stays."""
    if matrix.dtype != dtype:
        # Cast before duplicates are added up, so that small integers cannot wrap.
        matrix = copy.copy(matrix)
        matrix.data = matrix.data.astype(dtype)
    if matrix.format == "csc" and matrix.nnz >= _THREADED_FROM:
        transpose = plain_csr(matrix.T)
        if transpose.has_canonical_format:
            return first_that_runs(_transposed, lambda csr: csr.T.tocsr(), transpose)
    csr = plain_csr(matrix)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr
