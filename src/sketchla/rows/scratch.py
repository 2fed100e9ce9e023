"""Temporary files that last as long as the source that reads them."""

import contextlib
import errno
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sketchla._types import Array, DType


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves its parent's files alone
        shutil.rmtree(path, ignore_errors=True)


class Scratch:
    """A folder that is removed with this object. A pickled copy borrows it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="sketchla-"))
        weakref.finalize(self, _remove, self.path, os.getpid())

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[None]:
        """Explain a full disk."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                raise
            raise OSError(
                error.errno,
                f"{self.path.parent} has no room for a working copy of {name}; "
                "set TMPDIR to a folder that has",
            ) from error


class ScratchVector:
    """A vector in a scratch folder, which is written and read in runs."""

    def __init__(self, scratch: Scratch, label: str, dtype: DType) -> None:
        self.scratch, self.path, self.dtype = scratch, scratch.path / label, dtype
        self.path.touch()

    def write(self, runs: Iterable[tuple[int, Array]]) -> None:
        """Store each run of values from its position on."""
        with self.path.open("r+b") as file:
            for start, values in runs:
                file.seek(start * self.dtype.itemsize)
                file.write(np.ascontiguousarray(values, self.dtype).data)

    def __getitem__(self, run: slice) -> Array:
        offset = run.start * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, run.stop - run.start, offset=offset)
