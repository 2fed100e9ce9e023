"""The methods for a QR, and the sketches on which columns are chosen."""

from typing import NamedTuple, TypeAlias

from sketchla._checks import require_memory
from sketchla.factors.methods import factor_bytes
from sketchla.factors.plan import is_small
from sketchla.rows import Rows

#: A sketch of this many rows for each column leaves a condition near 3; more rows leave less.
_LEAST_ROWS, _MOST_ROWS = 4, 10
#: Beyond the least, a sketch has at most one row for this many of A's, so it is quick to factor.
_SHRINKAGE = 50
#: Entries in each column of a sketch. Fewer fail often on rows of high leverage.
_NNZ = 4
#: A sketch on which k columns are chosen has 4k + 200 rows. Its choice is then as good as A's own.
_ROWS_FOR_EACH_PIVOT, _SPARE_ROWS = 4, 200
#: What a second sketch multiplies the rows and the entries in each column by.
_SAFER = 3
#: A sketch of this many entries is too large for the cache of one core.
_THREADED_ENTRIES = 1 << 19


class Sketched(NamedTuple):
    """A method that starts from a sparse sketch of this many rows and entries in each column."""

    rows: int
    nnz: int


class Householder(NamedTuple):
    """LAPACK's QR, which always works: of a copy of the matrix, or of each of its blocks."""

    by_blocks: bool


QRMethod: TypeAlias = Sketched | Householder


def keeps_q_lazy(rows: Rows) -> bool:
    """Tell whether Q belongs on a cluster or a device, and not in this process's memory."""
    return rows.is_distributed or rows.on_device


def plan_qr(rows: Rows, wants_q: bool) -> list[QRMethod]:
    """List the methods for a QR, after refusing one that cannot fit."""
    (m, n), name = rows.shape, rows.name
    size = factor_bytes(min(m, n), rows.dtype.itemsize)
    require_memory(size, f"the R of {name}", "use fewer columns")
    if wants_q and not keeps_q_lazy(rows):
        remedy = 'ask for R alone with mode="r", or pass a Dask array'
        require_memory(m * min(m, n) * rows.dtype.itemsize, f"the Q of {name}", remedy)
    d = max(_LEAST_ROWS * n, min(_MOST_ROWS * n, m // _SHRINKAGE)) + 40
    is_tall = n > 0 and 2 * d <= m and not is_small(rows)
    by_blocks = rows.is_distributed or not wants_q or (is_tall and not rows.on_device)
    last = Householder(m > n > 0 and by_blocks)
    return [Sketched(d, _NNZ), last] if is_tall else [last]


def reduces_to_triangle(rows: Rows, k: int) -> bool:
    """Tell whether A's exact R costs about as much as a sketch and a fit of k columns."""
    m, n = rows.shape
    return m > n and (n <= 2 * k + 50 or is_small(rows))


def plan_selection(k: int) -> list[Sketched]:
    """List the sketches on which to choose up to k columns."""
    d = _ROWS_FOR_EACH_PIVOT * k + _SPARE_ROWS
    return [Sketched(d, _NNZ), Sketched(_SAFER * d, _SAFER * _NNZ)]


def pivoting_threads(entries: int) -> int | None:
    """Return BLAS's threads while columns are chosen on a sketch; None stands for all."""
    return None if entries >= _THREADED_ENTRIES else 1
