"""Arrow streams from any engine into a private DuckDB, and from there into Parquet and CSV."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex

import duckdb
import pyarrow

from dataraft_dbt.engines.duckdb.arrow import TEXT
from dataraft_dbt.engines.duckdb.errors import translated_errors
from dataraft_dbt.sql.text import literal, quote
from dataraft_dbt.sql.types import DataType, Field, engine_type

# Types of other engines that DuckDB has no twin for. They stay as they arrive.
_FOREIGN = frozenset({"jsonb", "inet", "cidr", "macaddr", "xml", "money"})


def scratch_database() -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB that spills into the system's temporary folder."""
    spill = Path(tempfile.gettempdir()) / f"dataraft-{token_hex(8)}"
    connection = duckdb.connect(config={"temp_directory": str(spill)})
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def restored(field: Field) -> str:
    """A column that came through Arrow or Parquet, back in the type that it has in its release."""
    kind, column = field.data_type, quote(field.name)
    if not all(map(_has_twin, kind.leaves())):
        return column
    return f"cast({column} as {kind.map_leaves(_without_precision)}) as {column}"


def _has_twin(leaf: DataType) -> bool:
    if leaf.name == "decimal":
        sizes = [int(size) for size in leaf.parameters]
        return bool(sizes) and 0 <= sizes[1] <= sizes[0] <= 38
    if leaf.name == "enum":
        return bool(leaf.parameters)
    return (
        leaf.is_known and leaf.name not in _FOREIGN and not (leaf.name == "bit" and leaf.parameters)
    )


def _without_precision(leaf: DataType) -> DataType:
    if leaf.name in ("decimal", "enum", "geometry"):
        return leaf
    is_finer = leaf.name == "timestamp" and leaf.parameters and int(leaf.parameters[0]) > 6
    return DataType("timestamp_ns" if is_finer else leaf.name)


def write_parquet(reader: pyarrow.RecordBatchReader, path: Path) -> int:
    """Returns the rows written."""
    with scratch_database() as connection, translated_errors():
        # Asking about the reader itself would use it up.
        shape, columns = connection.from_arrow(pyarrow.Table.from_batches([], reader.schema)), []
        for name, kind in zip(shape.columns, map(str, shape.types), strict=True):
            stored, column = _for_parquet(engine_type(kind)), quote(name)
            is_cast = stored != engine_type(kind)
            columns.append(f"cast({column} as {stored}) as {column}" if is_cast else column)
        copy = _copy(columns, path, "format parquet, compression zstd")
        return _consume(connection, reader, copy)


def _for_parquet(kind: DataType) -> DataType:
    """Parquet's intervals keep only milliseconds, and pyarrow can't read a NULL fixed-size list."""
    if kind.members:
        return DataType(kind.name, (), tuple((n, _for_parquet(m)) for n, m in kind.members))
    return TEXT if kind.name == "interval" else kind


def write_csv(reader: pyarrow.RecordBatchReader, path: Path) -> int:
    with scratch_database() as connection, translated_errors():
        copy = _copy(["*"], path, "format csv, header true, compression none")
        return _consume(connection, reader, copy)


def duckdb_relation(table: pyarrow.Table, fields: Sequence[Field]) -> duckdb.DuckDBPyRelation:
    # Before DuckDB 2, a relation would outlive any connection but the default one.
    return duckdb.from_arrow(table).project(", ".join(map(restored, fields)))


def _copy(columns: Sequence[str], path: Path, options: str) -> str:
    return f"copy (select {', '.join(columns)} from arriving) to {literal(str(path))} ({options})"


def _consume(
    connection: duckdb.DuckDBPyConnection, reader: pyarrow.RecordBatchReader, statement: str
) -> int:
    """Run the one statement that reads the stream, which it knows as `arriving`."""
    connection.register("arriving", reader)
    [(rows,)] = connection.execute(statement).fetchall()
    connection.unregister("arriving")
    return int(rows)
