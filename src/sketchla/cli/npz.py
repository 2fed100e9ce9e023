"""Sparse `.npz` files, as `scipy.sparse.save_npz` writes them."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

from scipy import sparse

from sketchla._checks import require_memory
from sketchla.rows.npy import read_npy_header


def _promised_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    with archive.open(member) as file:
        shape, _, dtype = read_npy_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    size = math.prod(shape) * dtype.itemsize
    if size > member.file_size:
        raise ValueError(f"a header promises {size:,} bytes where there are {member.file_size:,}")
    return size


def read_npz(path: Path, plain: Path) -> Any:
    """Return the sparse matrix in a file, after checking its headers and its indices."""
    try:
        with zipfile.ZipFile(plain) as archive:
            size = sum(_promised_bytes(archive, member) for member in archive.infolist())
        require_memory(2 * size, f"reading {path}", "use a machine with more memory")
        matrix = sparse.load_npz(plain)
        require_memory(8 * sum(matrix.shape), f"the shape of {path}", "check the file")
        if hasattr(matrix, "check_format"):
            # An index out of range would crash compiled loops.
            matrix.check_format(full_check=True)
    except (
        ValueError,
        KeyError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(
            f"{path} is not a whole sparse .npz file ({error}); "
            "write it with scipy.sparse.save_npz, or a dense array with numpy.save"
        ) from error
    return matrix
