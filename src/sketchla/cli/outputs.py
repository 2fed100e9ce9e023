"""Output files, which are written whole or not at all, and never over an input."""

import contextlib
import csv
import itertools
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import IO, Any, Self

import numpy as np

from sketchla._checks import import_extra
from sketchla._types import Array, DType

PARQUET = ".parquet"
TABLES = (".csv", ".tsv", PARQUET)
MATRICES = (".npy", ".mtx", *TABLES)
PICTURES = (".png", ".svg", ".pdf")
_PANEL_INCHES = 7, 4.5
#: The rows of a text table that are held as Python objects.
_ROWS_AT_A_TIME = 1 << 16


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + cell
    return cell


def original_text(cell: str) -> str:
    """Undo `_inert`."""
    return cell[1:] if cell[1:] and _inert(cell[1:]) == cell else cell


def _require_real(path: Path, matrix: Array) -> None:
    if matrix.dtype.kind == "c":
        raise ValueError(f"{path}: a table cannot hold complex numbers; use .npy or .mtx")


def _write_npy(
    file: IO[bytes], blocks: Iterable[Array], shape: tuple[int, int], dtype: DType
) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks:
        file.write(np.ascontiguousarray(block, dtype).data)


def _write_mtx(
    file: IO[bytes], blocks: Iterable[Array], shape: tuple[int, int], dtype: DType
) -> None:
    """The format goes column by column. Lines of one length let each block go to its places."""
    field, parts = ("complex", 2) if dtype.kind == "c" else ("real", 1)
    file.write(f"%%MatrixMarket matrix array {field} general\n{shape[0]} {shape[1]}\n".encode())
    line = b" ".join([b"%24.16e"] * parts) + b"\n"
    origin, length, done = file.tell(), len(line % ((0.0,) * parts)), 0
    for block in blocks:
        for j, column in enumerate(block.T):
            numbers = np.column_stack([column.real, column.imag][:parts]).ravel()
            file.seek(origin + length * (j * shape[0] + done))
            file.write(line * len(column) % tuple(numbers.tolist()))
        done += len(block)


class Outputs:
    """The files of one command. Each is drafted beside its place, and all move in at the end."""

    def __init__(self, *inputs: Path | None) -> None:
        self._inputs = [path for path in inputs if path]
        self._drafts: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                for place, draft in self._drafts.items():
                    draft.replace(place)
        finally:
            for draft in self._drafts.values():
                draft.unlink(missing_ok=True)

    def claim(self, path: Path | None, suffixes: Collection[str]) -> None:
        """Refuse a path that cannot be written, before any work is done."""
        if path is None:
            return
        if path.exists() and any(path.samefile(given) for given in self._inputs):
            raise ValueError(f"{path} is an input; give the output another name")
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{path}: the name must end in one of {', '.join(suffixes)}")
        place = path.resolve()
        if place in self._drafts:
            raise ValueError(f"{path} is named for two outputs; give each its own name")
        if place.exists() and not (place.is_file() and os.access(place, os.W_OK)):
            raise ValueError(f"{path} is not a file that can be replaced; choose another name")
        if suffixes == PICTURES:
            import_extra("matplotlib", "plot")
        if path.suffix.lower() == PARQUET:
            import_extra("pyarrow", "tables")
        draft = place.with_name(f".sketchla-{secrets.token_hex(6)}")
        try:
            draft.touch(place.stat().st_mode & 0o777 if place.exists() else 0o666, exist_ok=False)
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from error
        self._drafts[place] = draft

    @contextlib.contextmanager
    def _draft(self, path: Path, mode: str) -> Iterator[IO[Any]]:
        text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
        try:
            with self._drafts[path.resolve()].open(mode, **text) as file:
                yield file
        except OSError as error:
            raise ValueError(
                f"cannot write {path} ({error.strerror or error}); choose a disk with more room"
            ) from error

    def _parquet(self, path: Path, names: Sequence[str], blocks: Iterable[Iterable[Array]]) -> None:
        """Write blocks that each hold an array for every column. NaN becomes null."""
        arrow, parquet = (
            import_extra("pyarrow", "tables"),
            import_extra("pyarrow.parquet", "tables"),
        )
        with self._draft(path, "wb") as file, contextlib.ExitStack() as stack:
            writer = None
            for block in blocks:
                arrays = [arrow.array(column, from_pandas=True) for column in block]
                titles = list(names or map(str, range(1, len(arrays) + 1)))
                table = arrow.Table.from_arrays(arrays, titles)
                writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
                writer.write_table(table)

    def columns(self, path: Path, columns: Mapping[str, Any]) -> None:
        """Write named columns of text or numbers as a table."""
        arrays = [np.asarray(column) for column in columns.values()]
        for array in arrays:
            _require_real(path, array)
        if path.suffix.lower() == PARQUET:
            self._parquet(path, list(columns), [arrays])
            return
        starts = range(0, len(arrays[0]), _ROWS_AT_A_TIME)
        blocks = ([array[i : i + _ROWS_AT_A_TIME].tolist() for array in arrays] for i in starts)
        rows = (row for block in blocks for row in zip(*block, strict=True))
        self._text(path, list(columns), rows)

    def _text(
        self, path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], note: str = ""
    ) -> None:
        """Write CSV or TSV, with every digit of each number, below any note as a comment."""
        with self._draft(path, "w") as file:
            writer = csv.writer(file, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
            if note:
                writer.writerow([f"# {note}"])
            if header:
                writer.writerow(map(_inert, header))
            writer.writerows(map(_inert, row) for row in rows)

    def matrix(self, path: Path, matrix: Array, names: Sequence[str] = (), note: str = "") -> None:
        """Write an array in the format that the name gives. Only tables keep the names."""
        suffix = path.suffix.lower()
        columns = matrix.reshape(-1, 1) if matrix.ndim < 2 else matrix
        if suffix in TABLES:
            _require_real(path, matrix)
            if suffix == PARQUET:
                self._parquet(path, names, [columns.T])
            else:
                self._text(path, names, (row.tolist() for row in columns), note)
            return
        with self._draft(path, "wb") as file:
            if suffix == ".npy":
                np.save(file, matrix, allow_pickle=False)
                # NumPy reads no further than the array's end.
                file.write(note.encode())
            else:
                from scipy.io import mmwrite

                mmwrite(file, columns, comment=note, symmetry="general")

    def row_blocks(
        self, path: Path, blocks: Iterable[Array], rows: int, names: Sequence[str]
    ) -> None:
        """Write a matrix of this many rows, holding only one block of them at a time."""
        blocks, suffix = iter(blocks), path.suffix.lower()
        first = next(blocks)
        blocks, shape = itertools.chain([first], blocks), (rows, first.shape[1])
        if suffix in TABLES:
            _require_real(path, first)
            if suffix == PARQUET:
                self._parquet(path, names, (block.T for block in blocks))
            else:
                self._text(path, names, (row.tolist() for block in blocks for row in block))
            return
        with self._draft(path, "wb") as file:
            (_write_npy if suffix == ".npy" else _write_mtx)(file, blocks, shape, first.dtype)

    def picture(self, path: Path, *panels: Callable[[ModuleType, Any], object]) -> None:
        """Write what each `panel(sketchla.plot, axes)` draws, side by side."""
        size = (_PANEL_INCHES[0] * len(panels), _PANEL_INCHES[1])
        figure = import_extra("matplotlib.figure", "plot").Figure(size, layout="constrained")
        for place, panel in enumerate(panels, 1):
            panel(import_extra("sketchla.plot", "plot"), figure.add_subplot(1, len(panels), place))
        with self._draft(path, "wb") as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
