"""The points of a kernel matrix, and a user's function of them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sketchla._checks import require_memory
from sketchla._types import FLOAT64, Array, DType, double
from sketchla.kernels.pairwise.tiles import Pairwise
from sketchla.rows.convert import as_rows
from sketchla.rows.job import current_job, user_settings
from sketchla.rows.source import Rows
from sketchla.rows.summaries import finite_column_peaks


def read_points(rows: Rows) -> Any:
    """Return finite points as an array or a CSR array, which may share memory with the input."""
    if rows.shape[1] == 0:
        raise ValueError(f"{rows.name} has no features; give at least one column")
    size = 0 if rows.is_zero_copy else rows.entries * rows.dtype.itemsize
    require_memory(size, f"holding the points of {rows.name}", "use fewer")
    if rows.shape[0] == 0:
        return np.empty(rows.shape, rows.dtype)
    points: Any = rows.read(0, rows.shape[0]).data if rows.is_sparse else rows.dense(rows.dtype)
    values = points.data if rows.is_sparse else points
    with np.errstate(all="ignore"):
        if not np.isfinite(values.sum()):
            finite_column_peaks(rows)
    return points


def without_rounded_offsets(sources: list[Rows], points: list[Any]) -> list[Any]:
    """Move all points alike, so that integers beyond 2⁵³ keep their differences."""
    if not any(np.any(rows.wide_integers) and rows.entries for rows in sources):
        return points
    dropped = [
        read_points(rows.remainders()) if np.any(rows.wide_integers) else 0 * held
        for rows, held in zip(sources, points, strict=True)
    ]
    rounded = sum(np.asarray(abs(part).sum(axis=0)) for part in dropped) > 0
    if not (np.any(rounded) and points[0].shape[0]):
        return points
    first = sparse.csr_array(points[0][:1]).toarray() * rounded
    return [
        held - sparse.csr_array(np.ones((held.shape[0], 1))) @ sparse.csr_array(first) + part
        for held, part in zip(points, dropped, strict=True)
    ]


def unit_rows(points: Any) -> Any:
    """Return the points scaled to length 1 in double precision; zero stays zero."""
    block = as_rows(points, "X").read(0, points.shape[0])
    norms = np.asarray(block.row_norms())
    return block.scaled(FLOAT64, rows=1 / np.where(norms > 0, norms, 1)).data


class UserPairwise(Pairwise):
    """Calls a user's function under the user's settings, and checks what it returns."""

    def __init__(self, function: Callable[[Any, Any], Any], dtype: DType | None) -> None:
        self.function, self.dtype, self.flipped = function, dtype, False
        # Other threads do not inherit how the caller treats floating-point errors.
        job = current_job()
        self._errors = job.user_errors if job else np.geterr()

    def transposed(self) -> "UserPairwise":
        """Return the rule for the same points, given in the other order."""
        twin = copy.copy(self)
        twin.flipped = not self.flipped
        return twin

    def call(self, x: Any, y: Any) -> Array:
        """Return the function's own result."""
        with user_settings(), np.errstate(**self._errors):
            # The copies are the function's to overwrite.
            result = self.function(x.copy(), y.copy())
        tile = np.asarray(result.toarray() if sparse.issparse(result) else result)
        shape = x.shape[0], y.shape[0]
        if tile.shape != shape:
            raise ValueError(
                f"kernel returned the shape {tile.shape} for blocks of {shape[0]} and {shape[1]} "
                f"points; make it return an entry for each pair, of shape {shape}"
            )
        is_real = self.dtype is not None and self.dtype.kind == "f"
        if tile.dtype.kind not in ("fiub" if is_real else "fiubc"):
            raise TypeError(
                f"kernel returned entries of type {tile.dtype}; "
                "make it return real numbers for all points, or complex ones for all"
            )
        if not np.isfinite(tile).all():
            raise ValueError("kernel returned NaN or infinity for finite points; check its formula")
        return tile

    def tile(self, x: Any, y: Any) -> Array:
        tile = self.call(y, x).T if self.flipped else self.call(x, y)
        return np.array(tile, double(tile.dtype if self.dtype is None else self.dtype), order="C")
