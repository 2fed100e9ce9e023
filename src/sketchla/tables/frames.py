"""Frames of pandas, polars, Arrow and whatever else Narwhals knows: their cells, and new ones."""

import importlib.util
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sketchla._types import FLOAT64, Array
from sketchla.rows import Rows, as_rows
from sketchla.rows.casts import EXACT_INTEGERS
from sketchla.tables.cells import NO_LEVEL, Cells, Header
from sketchla.tables.columns import Roles
from sketchla.tables.refusals import labels_advice
from sketchla.tables.sources import is_index
from sketchla.tables.wording import quoted

#: Whole numbers are their own codes if they span at most this many values for each row.
_WIDEST_SPAN = 4
#: The libraries in which results come where there is no frame to follow, in order of preference.
_LIBRARIES = "pandas", "polars", "pyarrow"


def as_frame(table: Any, name: str) -> tuple[Any, Header]:
    """Return a Narwhals frame, which may be lazy, and its columns."""
    if type(table).__name__ == "RecordBatch":
        table = importlib.import_module("pyarrow").Table.from_batches([table])
    try:
        frame = nw.from_native(table)
    except TypeError as error:
        raise TypeError(
            f"{name} is of type {type(table).__name__}; "
            "pass a pandas, polars or Arrow frame, or the path of a CSV or Parquet file"
        ) from error
    except nw.exceptions.DuplicateError as error:
        given = Counter(map(str, getattr(table, "column_names", table.columns)))
        raise ValueError(
            f"{name} has columns with the same name, {given.most_common(1)[0][0]!r}; rename them"
        ) from error
    names = list(
        map(str, frame.collect_schema() if isinstance(frame, nw.LazyFrame) else frame.columns)
    )
    index = {j for j, text in enumerate(names) if is_index(text)}
    return frame, Header(name, names, index=index, row_labels=nw.maybe_get_index(frame))


def make_frame(columns: Mapping[str, Any], library: str | None, index: Any = None) -> Any:
    """Return a frame of a library. pandas gets `index`: a column's name, or row labels."""
    installed = filter(importlib.util.find_spec, _LIBRARIES)
    library = library if library in _LIBRARIES else next(installed, None)
    if library is None:
        raise ModuleNotFoundError("a frame needs pandas, polars or pyarrow; install one of them")
    importlib.import_module(library)
    native: Any = nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]
    if library != "pandas" or index is None:
        return native
    return native.set_index(index) if isinstance(index, str) else native.set_axis(index)


def _counted(values: Array) -> tuple[Array, Array] | None:
    """Code whole numbers of a narrow range by subtraction, which is far quicker than hashing."""
    low, high = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
    span = min(_WIDEST_SPAN * len(values), np.iinfo(np.int32).max)
    if not (high - low < span and max(-low, high) < EXACT_INTEGERS):
        return None
    if values.dtype.kind == "f":
        values = values.astype(FLOAT64, copy=False)
        if (values - np.floor(values) > 0).any():
            return None
        values = np.where(np.isnan(values), low + NO_LEVEL, values)
    codes = np.empty(len(values), np.int32)
    np.subtract(values, low, out=codes, dtype=np.result_type(values, np.int64), casting="unsafe")
    return codes, np.arange(int(low), int(high) + 1)


def _hashed(column: Any) -> tuple[Array, Array, bool]:
    """Return codes and levels from the column's own library, and whether it orders the levels."""
    native = column.to_native()
    if column.implementation.is_pandas_like():
        if hasattr(native.dtype, "categories"):
            return np.asarray(native.cat.codes), np.asarray(native.cat.categories), True
        codes, levels = native.factorize()
        return codes, np.asarray(levels.to_numpy(getattr(levels.dtype, "numpy_dtype", None))), False
    if column.dtype == nw.Enum:
        codes = native.to_physical().cast(int).fill_null(NO_LEVEL)
        return codes.to_numpy(), native.dtype.categories.to_numpy(), True
    # Arrow hashes text five times as fast as polars, which can do without it.
    if column.implementation.is_polars() and not importlib.util.find_spec("pyarrow"):
        levels = native.unique().drop_nulls()
        codes = native.replace_strict(
            levels, range(len(levels)), default=NO_LEVEL, return_dtype=int
        )
        return codes.to_numpy(), levels.to_numpy(), False
    cells = native if column.implementation.is_pyarrow() else native.to_frame().to_arrow()[0]
    encoded = cells.dictionary_encode().combine_chunks()
    codes = encoded.indices.cast("int32").fill_null(NO_LEVEL).to_numpy()
    return codes, encoded.dictionary.to_numpy(zero_copy_only=False), encoded.type.ordered


def _coded(column: Any, ordered: bool) -> tuple[Array, Array]:
    """Return the code of each row's label, and the levels."""
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        values = column.to_numpy()
        if values.dtype.kind != "O" and (found := _counted(values)):
            return found
    codes, levels, is_ordered = _hashed(column)
    if levels.dtype.kind == "f":
        # Only pandas takes NaN for missing, and -0.0 for 0.0.
        is_number = ~np.isnan(levels)
        distinct = np.unique(levels[is_number] + 0)
        places = np.where(is_number, np.searchsorted(distinct, levels), NO_LEVEL)
        return np.append(places, NO_LEVEL)[codes], distinct
    if ordered and not is_ordered:
        try:
            order = np.argsort(levels)
        except TypeError:
            order = np.argsort(levels.astype(str))
        codes, levels = np.append(np.argsort(order), NO_LEVEL)[codes], levels[order]
    if levels.dtype.kind == "O" and set(map(type, levels)) - {str}:
        # Labels that are written alike, as 1 and "1" are, share a level as they would in a file.
        names: dict[str, int] = {}
        places = np.array([names.setdefault(str(level), len(names)) for level in levels])
        codes, levels = np.append(places, NO_LEVEL)[codes], np.array(list(names), object)
    return codes, levels


class FrameCells(Cells):
    """The columns in use of a frame."""

    def __init__(self, frame: Any, header: Header, roles: Roles) -> None:
        used = list(dict.fromkeys(roles.numbers + roles.labels))
        places: Sequence[int] = used
        if isinstance(frame, nw.LazyFrame):
            frame, places = frame.select(nw.nth(used)).collect(), range(len(used))
        self.header = replace(header, library=str(frame.implementation))
        self.roles, self.count = roles, len(frame)
        if not self.count:
            raise ValueError(f"{header.path} has no rows; check the filter that made it")
        names = frame.columns
        self._columns = {j: frame.get_column(names[i]) for j, i in zip(used, places, strict=True)}
        self._numbers: dict[int, tuple[Rows, Array | None]] = {}
        self._codes: dict[int, Array] = {}

    def _not_numbers(self, j: int, held: object) -> TypeError:
        name, column = self.header.names[j], self._columns[j]
        advice = "convert it to numbers"
        if (
            self.roles.target
            and j in self.roles.features
            and not (column.dtype.is_temporal() or column.dtype.is_nested())
        ):
            advice = f"{labels_advice(name)}, or else {advice}"
        return TypeError(f"{self.header.path}: column {quoted(name)} holds {held}; {advice}")

    def _source(self, j: int) -> tuple[Rows, Array | None]:
        """Return a column of numbers, and a mask of the missing ones if they are not NaN in it."""
        if j not in self._numbers:
            column, missing = self._columns[j], None
            if column.dtype in (nw.String, nw.Categorical, nw.Enum) and not self.is_empty(j):
                raise self._not_numbers(j, "text" if column.dtype == nw.String else "categories")
            # NaN would turn the whole column into floats, and round its large integers.
            if column.dtype.is_integer() and column.null_count():
                column, missing = column.fill_null(0), column.is_null().to_numpy()
            try:
                rows = as_rows(column.to_frame().to_native(), str(self.header.path))
            except TypeError as error:
                if not self.is_empty(j):
                    held = "text or other objects" if column.dtype == nw.Object else column.dtype
                    raise self._not_numbers(j, held) from error
                rows = as_rows(np.full(self.count, np.nan), str(self.header.path))
            if rows.dtype.kind == "c":
                raise self._not_numbers(j, "complex numbers")
            self._numbers[j] = rows, missing
        return self._numbers[j]

    def fetch_numbers(self, columns: Sequence[int], start: int, out: Array) -> None:
        stop = start + out.shape[1]
        for j, row in zip(columns, out, strict=True):
            rows, missing = self._source(j)
            row[:] = rows.read(start, stop).dense(FLOAT64)[:, 0]
            if missing is not None:
                row[missing[start:stop]] = np.nan

    def fetch_remainders(self, columns: Sequence[int], start: int, out: Array) -> None:
        out[:] = 0
        for j, row in zip(columns, out, strict=True):
            if np.any((rows := self._source(j)[0]).wide_integers):
                row[:] = rows.remainders().read(start, start + len(row)).dense(FLOAT64)[:, 0]

    def levels(self, j: int, ordered: bool) -> Array:
        column = self._columns[j]
        # A column of pandas objects has no type to tell it by.
        if column.dtype.is_nested() or not isinstance(column.item(0), Hashable):
            raise TypeError(
                f"{self.header.path}: column {quoted(self.header.names[j])} holds collections; "
                "give each row one label"
            )
        self._codes[j], levels = _coded(column, ordered)
        return levels

    def fetch_codes(self, columns: Sequence[int], start: int, out: Array) -> None:
        for j, row in zip(columns, out, strict=True):
            row[:] = self._codes[j][start : start + len(row)]

    def is_empty(self, j: int) -> bool:
        column = self._columns[j]
        if column.dtype.is_float():
            return bool(np.isnan(column.to_numpy()).all())
        return bool(column.null_count() == self.count)

    def rounding(self, j: int) -> float:
        return float(self._source(j)[0].rounding[0])
