"""What kind of file a path holds, and its contents as plain bytes or text."""

import contextlib
import gzip
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal

from sketchla.tables.wording import option

Kind = Literal["npy", "npz", "mtx", "parquet", "text"]
_SIGNATURES: dict[bytes, Kind] = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1": "parquet"}
#: Formats that are not read, each with what it is and the way out.
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\x89HDF": "an HDF5 file; pass its dataset to the Python functions",
    b"ARROW1": "an Arrow or Feather file; save it as Parquet",
    b"SQLite format": "an SQLite database; export the table as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; decompress it first",
    b"\xfd7zXZ": "compressed with xz; decompress it first",
}
#: A member by which an Excel or OpenDocument workbook is known among zip archives.
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextlib.contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[IO[Any]]:
    """Open a file that may be gzipped: as bytes, or as text if an encoding is given."""
    opener: Any = gzip.open if _is_gzipped(path) else open
    try:
        with opener(path, "rt" if encoding else "rb", encoding=encoding) as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is truncated or damaged; copy it again") from error
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {str(encoding).removesuffix('-sig')} text, nor a format that sketchla "
            f"reads; if it is text, name its {option('encoding')}, such as cp1252 or utf-16"
        ) from error


def _refuse_other_archives(path: Path) -> None:
    """Name what a zip archive holds, unless it is a sparse matrix."""
    try:
        with opened(path) as file, zipfile.ZipFile(file) as archive:
            members = set(archive.namelist())
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is not a whole zip archive; copy it again") from error
    if members & _WORKBOOK_MEMBERS:
        raise ValueError(f"{path} is a spreadsheet workbook; save the sheet as CSV")
    if not all(member.endswith(".npy") for member in members):
        raise ValueError(f"{path} is a zip archive; unzip it first")
    if "format.npy" not in members:
        raise ValueError(f"{path} holds dense arrays; save the one to use with numpy.save")


def kind_of(path: Path) -> Kind:
    """Tell the format from the first bytes, since names are often wrong."""
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, which reads only once; save it to a file")
    with opened(path) as file:
        start = file.read(64)
    if not start:
        raise ValueError(f"{path} is empty; export it again")
    for signature, what in _FOREIGN.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {what}")
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            if kind == "npz":
                _refuse_other_archives(path)
            return kind
    suffixes = [suffix.lower() for suffix in path.suffixes if suffix.lower() != ".gz"][-1:]
    if b"%matrixmarket" in start.lower() or suffixes == [".mtx"]:
        return "mtx"
    if suffixes in ([".npy"], [".npz"], [".parquet"]):
        raise ValueError(f"{path} is not a {suffixes[0]} file, despite its name; save it again")
    return "text"


def unzipped(path: Path, scratch: Path) -> Path:
    """Return the file itself or, if it is gzipped, a plain copy that allows random access."""
    if not _is_gzipped(path):
        return path
    plain = scratch / "unzipped"
    with opened(path) as source, plain.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return plain
