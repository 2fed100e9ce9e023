"""CSV, TSV and Parquet files as matrices, read with DuckDB."""
