"""A private DuckDB database that spills to disk."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sketchla._checks import import_extra, memory_limit
from sketchla.cli.files import scratch_folder

#: What DuckDB may hold before it spills, unless the machine is small.
MEMORY_BYTES = 1 << 30


def literal(text: str) -> str:
    """Quote text for SQL. Bound parameters would make DuckDB import pandas, which is slow."""
    return "'" + text.replace("'", "''") + "'"


@contextlib.contextmanager
def database(path: Path) -> Iterator[Any]:
    """Open a database for reading this file, and turn its errors into one line each."""
    duckdb = import_extra("duckdb", "tables")
    settings = {
        "temp_directory": str(scratch_folder()),
        "memory_limit": f"{int(min(MEMORY_BYTES, memory_limit() / 2))}B",
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
    try:
        with duckdb.connect(config=settings) as connection:
            # Its own bar would go to standard output.
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        lines = str(error).partition("Possible")[0].partition("LINE 1")[0].splitlines()
        cause = " ".join(line[:200] for line in lines if line)
        raise ValueError(f"cannot read {path}: {cause}") from error
    except RuntimeError as error:
        if "interrupted" in str(error):
            raise KeyboardInterrupt from error
        raise
