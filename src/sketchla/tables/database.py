"""A private DuckDB database that spills to disk."""

import contextlib
import errno
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from sketchla._checks import import_extra, memory_limit
from sketchla.rows.threads import thread_count

#: The SQL type that a column's cells are read as.
Kind = Literal["VARCHAR", "FLOAT", "DOUBLE"]

#: What DuckDB may hold before it spills, unless the machine is small.
MEMORY_BYTES = 1 << 30
#: The least that DuckDB needs for each of its threads.
_THREAD_BYTES = 125_000_000


def literal(text: str) -> str:
    """Quote text for SQL. Bound parameters would make DuckDB import pandas, which is slow."""
    return "'" + text.replace("'", "''") + "'"


def _cause(message: str) -> str:
    """Restate DuckDB's message, whose own advice names options that users do not have here."""
    line = re.search(r"CSV Error on Line: (\d+)", message)
    if line and "Expected Number of Columns" in message:
        return f"line {line[1]} has more cells than the table; quote cells that hold the separator"
    if line and ("unterminated quote" in message or "Maximum line size" in message):
        return f"line {line[1]} has a quote that does not close its cell; close it or remove it"
    return message.partition("\n")[0]


@contextlib.contextmanager
def database(path: Path, scratch: Path) -> Iterator[Any]:
    """Open a database for reading this file, and turn its errors into one line each."""
    duckdb = import_extra("duckdb", "tables")
    memory = int(min(MEMORY_BYTES, memory_limit() / 2))
    settings = {
        "temp_directory": str(scratch / "spilled"),
        "memory_limit": f"{memory}B",
        "threads": max(1, min(thread_count(), memory // _THREAD_BYTES)),
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
    try:
        with duckdb.connect(config=settings) as connection:
            # Its own bar would go to standard output.
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        if re.search("Could not write file|max_temp_directory_size", str(error)):
            raise OSError(errno.ENOSPC, "No space left") from error
        raise ValueError(f"cannot read {path}: {_cause(str(error))}") from error
    except RuntimeError as error:
        if "interrupted" in str(error):
            raise KeyboardInterrupt from error
        raise
