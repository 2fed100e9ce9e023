"""The frames of pandas, polars and Arrow as sources, without a detour through Python objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketchla._types import FLOAT32, FLOAT64, Array
from sketchla.rows import fold, threads
from sketchla.rows.casts import (
    dropped_from,
    not_numbers,
    numbers_in,
    stored_rounding,
    working_dtype,
)
from sketchla.rows.csr import checked
from sketchla.rows.labels import Labels
from sketchla.rows.source import ArrayRows, Rows, SparseRows
from sketchla.rows.thread_pool import run_tasks


def _from_columns(columns: Sequence[Array], titles: Sequence[Any], m: int, name: str) -> Rows:
    """Copy columns of several types into one array, and note what each type had rounded."""
    numeric = []
    for column, title in zip(columns, titles, strict=True):
        if column.dtype.kind not in "fiubcO" or column.ndim != 1:
            raise not_numbers(name, column.dtype if column.ndim == 1 else "arrays", title)
        numeric.append(numbers_in(column, name, title) if column.dtype.kind == "O" else column)
    types = {column.dtype for column in numeric}
    has_floats = any(dtype.kind in "fc" for dtype in types)
    dtype = working_dtype(np.result_type(*types, FLOAT32), name) if has_floats else FLOAT64
    rows = ArrayRows(np.empty((m, len(columns)), dtype, order="F"), name)
    rows.stored_eps = np.array([stored_rounding(column.dtype) for column in numeric])
    is_wide = np.zeros(len(columns), bool)

    def copy_column(j: int, _: object) -> Array | None:
        rows.array[:, j] = numeric[j]
        return dropped_from(columns[j], rows.array[:, j])

    workers = max(1, min(threads.thread_count(), rows.array.nbytes // fold.THREAD_BYTES))
    for j, dropped in enumerate(run_tasks(copy_column, len(columns), workers)):
        if dropped is not None:
            if rows.dropped is None:
                rows.dropped, rows.wide_integers = np.zeros(rows.shape, order="F"), is_wide
            rows.dropped[:, j], is_wide[j] = dropped, True
    return rows


def _pandas_column(column: Any) -> Array:
    dtype = getattr(column.dtype, "numpy_dtype", None)
    if dtype is None:
        return np.asarray(column)
    # A nullable or Arrow type. Whatever is missing becomes NaN, which a pass then reports.
    if column.hasnans:
        return np.asarray(column.to_numpy(np.result_type(dtype, FLOAT32), na_value=np.nan))
    return np.asarray(column.to_numpy(dtype))


def from_pandas(frame: Any, name: str) -> Rows:
    """Convert a pandas DataFrame. One of a single NumPy type is seldom copied."""
    kinds = list(frame.dtypes)
    for title, kind in zip(frame.columns, kinds, strict=True):
        if kind.kind not in "fiubc" and str(kind) != "object":
            raise not_numbers(name, kind, title)
    rows: Rows
    if kinds and all(getattr(kind, "fill_value", None) == 0 for kind in kinds):
        common = np.result_type(*[kind.subtype for kind in kinds])
        matrix = frame.astype(type(kinds[0])(common, 0)).sparse.to_coo()
        rows = SparseRows(checked(matrix, name), name)
        rows.stored_eps = np.array([stored_rounding(kind.subtype) for kind in kinds])
    elif len(set(kinds)) == 1 and isinstance(kinds[0], np.dtype) and kinds[0].kind != "O":
        rows = ArrayRows(frame.to_numpy(), name)
    else:
        columns = [_pandas_column(column) for _, column in frame.items()]
        rows = _from_columns(columns, frame.columns, len(frame), name)
    rows.labels = Labels(frame.index, ".index"), Labels(frame.columns, ".columns")
    return rows


def _polars_column(column: Any, name: str) -> Array:
    import polars

    if not (column.dtype.is_numeric() or column.dtype in (polars.Boolean, polars.Object)):
        raise not_numbers(name, column.dtype, column.name)
    if column.dtype.is_decimal():
        column = column.cast(polars.Float64)
    if str(column.dtype).endswith("Int128"):  # NumPy has no such type
        return np.array(column.to_list(), object)
    return np.asarray(column.to_numpy())


def from_polars(frame: Any, name: str) -> Rows:
    """Convert a polars DataFrame."""
    columns = [_polars_column(column, name) for column in frame.get_columns()]
    rows = _from_columns(columns, frame.columns, len(frame), name)
    rows.labels = Labels(), Labels(frame.columns)
    return rows


def from_arrow(table: Any, name: str) -> Rows:
    """Convert an Arrow Table or RecordBatch."""
    columns = [column.to_numpy(zero_copy_only=False) for column in table.columns]
    rows = _from_columns(columns, table.column_names, len(table), name)
    rows.labels = Labels(), Labels(table.column_names)
    return rows
