"""The one way from a path to a matrix."""

from pathlib import Path

from sketchla.cli.files import kind_of, unzipped
from sketchla.cli.matrix_market import read_matrix_market
from sketchla.cli.npz import read_npz
from sketchla.cli.tables.load import Data, load_table
from sketchla.cli.tables.settings import Dialect, Selection
from sketchla.rows import as_rows


def read(
    path: Path,
    name: str,
    dialect: Dialect,
    selection: Selection | None = None,
    *,
    whole: bool = False,
) -> Data:
    """Read the matrix that messages call `name`; see `load_table` for `whole`."""
    kind, selection = kind_of(path), selection or Selection()
    if kind in ("text", "parquet"):
        return load_table(path, kind == "parquet", name, dialect, selection, whole)
    if selection.names_columns or selection.drop_missing or (whole and selection.intercept):
        raise ValueError(
            f"{path} is a matrix, not a table; options that choose, add or drop columns and rows "
            "need CSV, TSV or Parquet"
        )
    if kind == "npy":
        return Data(as_rows(unzipped(path), name))
    matrix = read_npz(path) if kind == "npz" else read_matrix_market(path, dialect.encoding)
    return Data(as_rows(matrix, name))
