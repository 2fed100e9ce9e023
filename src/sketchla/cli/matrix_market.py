"""Matrix Market files.

SciPy's reader stops at the first character that it does not understand, so it takes 1,5 and 1.0D+03
for 1. NumPy's `loadtxt` refuses them, so it reads the entries here.
"""

import itertools
import re
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from sketchla._checks import require_memory
from sketchla._types import Array
from sketchla.tables.files import opened
from sketchla.tables.wording import quoted

_BANNER = re.compile(
    r"%%?matrixmarket\s+matrix\s+(coordinate|array)\s+"
    r"(real|double|(?:unsigned-)?integer|complex|pattern)\s+(general|symmetric|skew-symmetric|hermitian)"
)
#: A double holds every integer below this.
_EXACT_IN_FLOAT64 = 2**53 - 1


def _next_line(file: IO[str], comments: bool) -> str:
    lines = (line.strip() for line in file)
    return next((line for line in lines if line and (comments or line[0] != "%")), "")


def _first_bad_line(path: Path, encoding: str, width: int) -> str:
    with opened(path, encoding) as file:
        lines = ((number, line.partition("%")[0]) for number, line in enumerate(file, 1))
        for number, line in itertools.islice((pair for pair in lines if pair[1].strip()), 1, None):
            try:
                if len([float(word) for word in line.split()]) == width and line.isascii():
                    continue
            except ValueError:
                pass
            return f"line {number:,} is {quoted(line.strip())}"
    return "an entry is malformed"


def _exact_integers(path: Path, encoding: str, field: str, column: int) -> Array:
    """Read the values again as integers, so that a fit can centre them before they are rounded."""
    with opened(path, encoding) as file:
        _next_line(file, comments=False)
        try:
            dtype = np.int64 if field == "integer" else np.uint64
            return np.loadtxt(file, dtype, comments="%", usecols=column, ndmin=1)
        except ValueError as error:
            raise ValueError(f"{path} holds more than 64-bit integers; call it real") from error


def _mirrored(values: Array, symmetry: str) -> Array:
    return -values if "skew" in symmetry else values.conj() if symmetry == "hermitian" else values


def _dense(values: Array, m: int, n: int, symmetry: str) -> Array:
    if symmetry == "general":
        return values.reshape((m, n), order="F")
    matrix = np.zeros((n, n), values.dtype)
    columns, rows = np.triu_indices(n, int("skew" in symmetry))
    matrix[columns, rows] = _mirrored(values, symmetry)
    matrix[rows, columns] = values
    return matrix


def _sparse(path: Path, places: Array, values: Array, shape: tuple[int, int], symmetry: str) -> Any:
    wrong = ~((places >= 1) & (places <= shape) & (places == np.floor(places))).all(axis=1)
    if wrong.any():
        entry = int(wrong.argmax())
        raise ValueError(
            f"{path}: entry {entry + 1:,} is at ({places[entry, 0]:g}, {places[entry, 1]:g}), "
            f"outside a {shape[0]} × {shape[1]} matrix whose indices start at 1"
        )
    rows, columns = places.astype(np.int64).T - 1
    matrix = sparse.csr_array((values, (rows, columns)), shape)
    if symmetry == "general":
        return matrix
    off = rows != columns
    mirror = sparse.csr_array((_mirrored(values[off], symmetry), (columns[off], rows[off])), shape)
    if (matrix != 0).multiply(mirror != 0).nnz:
        raise ValueError(f"{path} is {symmetry} but stores both triangles; call it general")
    return matrix + mirror


def read_matrix_market(path: Path, plain: Path, encoding: str) -> Any:
    """Return a dense array or a CSR array, as the banner says. `plain` is the file unzipped."""
    with opened(path, encoding) as file:
        banner = _BANNER.match(_next_line(file, comments=True).lower())
        if not banner or banner.groups()[:2] == ("array", "pattern"):
            raise ValueError(
                f"{path} must start with a line like %%MatrixMarket matrix coordinate real general"
            )
        layout, field, symmetry = banner.groups()
        indices = 2 if layout == "coordinate" else 0
        sizes = _next_line(file, comments=False).split()
        if len(sizes) != 2 + bool(indices) or not all(s.isdecimal() and len(s) < 19 for s in sizes):
            wanted = "rows, columns and entries" if indices else "rows and columns"
            raise ValueError(f"{path}: {quoted(' '.join(sizes))} should give the {wanted}")
        m, n, count = int(sizes[0]), int(sizes[1]), int(sizes[-1])
        if symmetry != "general" and m != n:
            raise ValueError(f"{path} is {symmetry} but {m} × {n}; call it general")
        if not indices:
            count = m * n if symmetry == "general" else n * (n + 1 - 2 * ("skew" in symmetry)) // 2
        width = indices + {"pattern": 0, "complex": 2}.get(field, 1)
        promise = f"{path} promises {count:,} entries"
        require_memory(8 * (3 * count * width + m + n), f"{promise}, which", "check its header")
        if 2 * count * width > plain.stat().st_size:
            raise ValueError(f"{promise} and is too short to hold them; copy it again")
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                entries = np.loadtxt(file, comments="%", ndmin=2)
            entries = entries.reshape(len(entries), width)
        except UnicodeError:
            raise
        except ValueError as error:
            raise ValueError(
                f"{path}: {_first_bad_line(path, encoding, width)}; "
                f"each entry must be {width} plain number{'s' * (width > 1)}"
            ) from error
    if len(entries) != count:
        raise ValueError(f"{promise} and holds {len(entries):,}; copy it again or fix its header")
    if not np.isfinite(entries).all():
        entry = np.isfinite(entries).all(axis=1).argmin() + 1
        raise ValueError(f"{path}: entry {entry:,} is NaN or infinity; drop or fill it first")
    values = np.ones(count) if field == "pattern" else entries[:, indices]
    if "integer" in field and np.abs(values).max(initial=0) > _EXACT_IN_FLOAT64:
        values = _exact_integers(path, encoding, field, indices)
    if field == "complex":
        values = values + 1j * entries[:, -1]
    if indices:
        return _sparse(path, entries[:, :2], values, (m, n), symmetry)
    return _dense(values, m, n, symmetry)
