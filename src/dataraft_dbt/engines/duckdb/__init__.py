"""DuckDB: one file, held by one process at a time."""
