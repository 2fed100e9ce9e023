"""`.npy` files, read a slice at a time.

They are never mapped: a map counts against `ulimit -v`, and kills the process if the file shrinks.
"""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from sketchla._types import Array, DType
from sketchla.rows.casts import working_dtype

#: One more call to the operating system costs as much as reading this many unwanted bytes.
_CALL_BYTES = 1 << 15
#: Lines that are read whole for a part of each go through a buffer that stays in cache.
_BUFFER_BYTES = 1 << 19
#: To save calls, a block that cuts across the file's lines may grow to this size.
_STRIP_BYTES = 1 << 25


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, DType]:
    """Return the shape, whether the order is Fortran's, and the type."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = (
        np.lib.format.read_array_header_1_0
        if is_first_version
        else np.lib.format.read_array_header_2_0
    )
    shape, by_columns, dtype = read(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return shape, by_columns, dtype


def _read_at(file: io.FileIO, position: int, space: memoryview) -> int:
    if hasattr(os, "preadv"):  # one call, so threads wait for the interpreter half as often
        return os.preadv(file.fileno(), [space], position)
    file.seek(position)
    return file.readinto(space)


class NpyFile:
    """The array that starts `start` bytes into a file. Several threads may read it at once.

    The file is seen as lines of entries: rows in C order, columns in Fortran order.
    """

    def __init__(self, path: str | os.PathLike[str], name: str, start: int = 0) -> None:
        self.path, self.name, self.start = Path(path).absolute(), name, start
        with self.path.open("rb") as file:
            file.seek(start)
            try:
                self.shape, self.by_columns, self.dtype = read_npy_header(file)
            except ValueError as error:
                raise ValueError(
                    f"{name}: {path} is not a whole .npy file; save the array with numpy.save"
                ) from error
            self.offset = file.tell()
            file.seek(start)
            self.header = file.read(self.offset - start)
        working_dtype(self.dtype, name)
        if self.path.stat().st_size < self.offset + self._promised:
            raise self._truncated()
        first, rest = math.prod(self.shape[:1]), math.prod(self.shape[1:])
        self._lines, self._width = (rest, first) if self.by_columns else (first, rest)
        run = max(1, min(_CALL_BYTES, _STRIP_BYTES // max(1, self._lines)) // self.dtype.itemsize)
        self.chunks = (run, 1) if self.by_columns else (1, run)

    @property
    def _promised(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _truncated(self) -> ValueError:
        held = max(self.path.stat().st_size - self.offset, 0)
        return ValueError(
            f"{self.name}: {self.path} is truncated: its header promises {self._promised:,} bytes "
            f"of data and it holds {held:,}; write or copy the file again"
        )

    def _fill(self, file: io.FileIO, entries: Sequence[int], out: Array) -> None:
        """Fill a contiguous array with equal runs, one from each of these entries on."""
        space, itemsize = out.reshape(-1).view(np.uint8).data, self.dtype.itemsize
        filled, run = 0, len(space) // max(1, len(entries))
        for entry in entries:
            position, end = self.offset + entry * itemsize - filled, filled + run
            while filled < end:
                if not (count := _read_at(file, position + filled, space[filled:end])):
                    raise self._truncated()
                filled += count

    def _read(self, lines: range, part: range) -> Array:
        out, width = np.empty((len(lines), len(part)), self.dtype), self._width
        with io.FileIO(self.path) as file:
            file.seek(self.start)
            if (header := file.read(len(self.header))) != self.header:
                if len(header) < len(self.header):
                    raise self._truncated()
                raise ValueError(
                    f"{self.name}: {self.path} has changed since it was opened; start again"
                )
            if len(part) == width:
                self._fill(file, [lines.start * width], out)
            elif (width - len(part)) * self.dtype.itemsize > _CALL_BYTES:
                self._fill(file, [line * width + part.start for line in lines], out)
            else:
                step = max(1, _BUFFER_BYTES // (width * self.dtype.itemsize))
                buffer = np.empty((step, width), self.dtype)
                for first in range(0, len(out), step):
                    whole = buffer[: len(out) - first]
                    self._fill(file, [lines[first] * width], whole)
                    out[first : first + step] = whole[:, part.start : part.stop]
        return out

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Array:
        """Read a run along the first axis, or runs of a matrix's rows and columns."""
        first, rest = index if isinstance(index, tuple) else (index, slice(None))
        lines, part = (rest, first) if self.by_columns else (first, rest)
        out = self._read(range(self._lines)[lines], range(self._width)[part])
        out = out.T if self.by_columns else out
        if isinstance(index, tuple):
            return out
        return out.reshape(len(out), *self.shape[1:], order="F" if self.by_columns else "C")
