"""What kind of file a path holds, and its contents as plain bytes or text."""

import contextlib
import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal

import click

Kind = Literal["npy", "npz", "mtx", "parquet", "text"]
_SIGNATURES: dict[bytes, Kind] = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1": "parquet"}


def scratch_folder() -> Path:
    """Return a new folder that is removed when the command ends."""
    folder = tempfile.TemporaryDirectory(prefix="sketchla-", ignore_cleanup_errors=True)
    return Path(click.get_current_context().with_resource(folder))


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
            "reads; if it is text, name its --encoding, such as cp1252 or utf-16"
        ) from error


def kind_of(path: Path) -> Kind:
    """Tell the format from the first bytes, since names are often wrong."""
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, which reads only once; save it to a file")
    with opened(path) as file:
        start = file.read(64)
    if not start:
        raise ValueError(f"{path} is empty; export it again")
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    suffixes = [suffix.lower() for suffix in path.suffixes if suffix.lower() != ".gz"][-1:]
    if b"%matrixmarket" in start.lower() or suffixes == [".mtx"]:
        return "mtx"
    if suffixes in ([".npy"], [".npz"], [".parquet"]):
        raise ValueError(f"{path} is not a {suffixes[0]} file, despite its name; save it again")
    return "text"


def unzipped(path: Path) -> Path:
    """Return the file itself or, if it is gzipped, a plain copy that allows random access."""
    if not _is_gzipped(path):
        return path
    plain = scratch_folder() / "unzipped"
    with opened(path) as source, plain.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return plain
