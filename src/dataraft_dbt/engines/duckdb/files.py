"""Arrow streams from any engine into a private DuckDB, and from there into Parquet and CSV."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from secrets import token_hex

import duckdb
import pyarrow
from msgspec.structs import replace

from dataraft_dbt.engines.duckdb.arrow import TEXT
from dataraft_dbt.engines.duckdb.session import first_line, interruptible, translated_errors
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.sql.arrow_values import DECIMAL128_DIGITS, number_types, require_types
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import INTEGERS, DataType, Field, engine_type, second_digits

# Types that a cast from text wouldn't bring back. They stay as they arrive.
_NO_TWIN = frozenset({"jsonb", "inet", "cidr", "macaddr", "xml", "money", "variant"})
_CALENDAR = frozenset({"date", "timestamp", "timestamptz"})


@interruptible()
def scratch_database() -> duckdb.DuckDBPyConnection:
    """Open an in-memory DuckDB that spills into the system's temporary folder."""
    spill = Path(tempfile.gettempdir()) / f"dataraft-{token_hex(8)}"
    connection = duckdb.connect(config={"temp_directory": str(spill)})
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def restored(rows: duckdb.DuckDBPyRelation, fields: Sequence[Field]) -> list[str]:
    """Give SQL that casts columns from Arrow or Parquet back to the types of their release.

    They go by position: DuckDB renames one whose name differs from another's only in case.
    """
    columns = zip(rows.columns, _types_of(rows), fields, strict=False)
    return [_restored(rows, quote(name), arrived, field) for name, arrived, field in columns]


def _restored(rows: duckdb.DuckDBPyRelation, column: str, arrived: DataType, field: Field) -> str:
    """Give SQL that casts one column back to its release's type, if DuckDB has that type."""
    kind = field.data_type
    if "varying" in field.type and any(leaf.name == "bit" for leaf in kind.leaves()):
        return column  # DuckDB has no empty string of bits
    if kind.name.startswith("time") and kind.parameters and second_digits(kind) > 6:
        return column  # it came in a type that keeps its digits
    if kind.name in _CALENDAR and arrived == TEXT:
        text = rf"regexp_replace({column}, '^(\S+)(.*) BC$', '\1 (BC)\2')"
        value = f"cast({text} as {kind.name})"
        # PostgreSQL's calendar goes on for longer than DuckDB's.
        [(fits,)] = rows.aggregate(f"count({column}) = count(try_{value})").fetchall()
        return value if fits else column
    twin = _twin(kind, arrived)
    return column if twin == arrived else f"cast({column} as {twin})"


def _twin(kind: DataType, arrived: DataType) -> DataType:
    """Give DuckDB's type for a release's type, or the type that `arrived` if it has none.

    The type of a PostgreSQL array doesn't say how deep it is, or whether it came as text.
    """
    if kind.name == "list":
        if arrived.name != "list":
            return arrived
        item, found = kind.members[0][1], arrived.members[0][1]
        if item.name in _CALENDAR and found == TEXT:
            return arrived
        is_deeper = found.name == "list" and item.name != "list"
        return replace(kind, members=(("", _twin(kind if is_deeper else item, found)),))
    if kind.name == "decimal" or not all(map(_has_twin, kind.leaves())):
        return arrived
    return kind.map_leaves(_without_precision)


def _has_twin(leaf: DataType) -> bool:
    """Say whether DuckDB has a type that holds the same values as this plain type."""
    if leaf.name == "enum":
        return bool(leaf.parameters)
    return (
        leaf.is_known and leaf.name not in _NO_TWIN and not (leaf.name == "bit" and leaf.parameters)
    )


def _without_precision(leaf: DataType) -> DataType:
    """Strip a plain type of its length or precision, unless DuckDB needs that."""
    return leaf if leaf.name in ("decimal", "enum", "geometry") else DataType(leaf.name)


def write_parquet(reader: pyarrow.RecordBatchReader, path: Path) -> int:
    """Write a stream to a Parquet file, and return the number of rows."""
    with scratch_database() as connection, translated_errors():
        if any("decimal256" in str(kind) for kind in reader.schema.types):
            return _write_with_arrow(connection, reader, path)
        # Asking about the reader itself would use it up.
        shape = connection.from_arrow(pyarrow.Table.from_batches([], reader.schema))
        copy = _copy(_storable(shape), path, "format parquet, compression zstd")
        return _consume(connection, reader, copy)


def _write_with_arrow(
    connection: duckdb.DuckDBPyConnection, reader: pyarrow.RecordBatchReader, path: Path
) -> int:
    """Write Parquet with pyarrow, which is slower but has decimals of over 38 digits."""
    import pyarrow.parquet

    def stored(rows: pyarrow.Table) -> pyarrow.Table:
        for place, field in enumerate(rows.schema):
            if "decimal256" not in str(field.type):
                column = connection.from_arrow(rows.select([place]))
                column = pyarrow.table(column.project(*_storable(column)))
                rows = rows.set_column(place, field.name, column.column(0))
        return rows

    written, schema = 0, stored(pyarrow.Table.from_batches([], reader.schema)).schema
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in reader:
            writer.write_table(stored(pyarrow.Table.from_batches([batch])))
            written += batch.num_rows
    return written


def as_in_csv(column: pyarrow.Array) -> pyarrow.Array:
    """Convert a column to the text that `write_csv` would write."""
    with scratch_database() as connection, translated_errors():
        rows = connection.from_arrow(pyarrow.table({"value": column}))
        return pyarrow.table(rows.project("cast(value as varchar)")).column(0).combine_chunks()


def _storable(rows: duckdb.DuckDBPyRelation) -> list[str]:
    """Give SQL for each column in a type that Parquet holds exactly."""
    columns = []
    for name, kind in zip(rows.columns, _types_of(rows), strict=True):
        stored, column = _for_parquet(kind), quote(name)
        columns.append(column if stored == kind else f"cast({column} as {stored}) as {column}")
    return columns


def _types_of(rows: duckdb.DuckDBPyRelation) -> list[DataType]:
    """List the types of a DuckDB relation's columns."""
    return [engine_type(str(kind)) for kind in rows.types]


def _for_parquet(kind: DataType) -> DataType:
    """Give the type to store in Parquet: text for an interval, and lists without a fixed size.

    Parquet's intervals keep only milliseconds, and pyarrow can't read a NULL list of a fixed size.
    """
    if kind.members:
        return DataType(kind.name, (), tuple((n, _for_parquet(m)) for n, m in kind.members))
    return TEXT if kind.name == "interval" else kind


def write_csv(reader: pyarrow.RecordBatchReader, path: Path) -> int:
    """Write a stream to a CSV file, and return the number of rows."""
    with scratch_database() as connection, translated_errors():
        copy = _copy(["*"], path, "format csv, header true, compression none")
        return _consume(connection, reader, copy)


def duckdb_relation(table: pyarrow.Table, fields: Sequence[Field]) -> duckdb.DuckDBPyRelation:
    """Wrap an Arrow table as a DuckDB relation with its release's types."""
    numbers = number_types(table.to_batches(), table.schema, fields, DECIMAL128_DIGITS)
    # DuckDB has integers of any length, which it reads from their text.
    kinds = [
        arrived if any(leaf.name in INTEGERS for leaf in field.data_type.leaves()) else number
        for field, number, arrived in zip(fields, numbers, table.schema.types, strict=True)
    ]
    schema = require_types(fields, kinds, "DuckDB")
    # Before DuckDB 2, a relation would outlive any connection but the default one.
    rows = duckdb.from_arrow(table if schema == table.schema else table.cast(schema))
    columns = zip(restored(rows, fields), rows.columns, strict=True)
    return rows.project(", ".join(f"{value} as {quote(name)}" for value, name in columns))


def _copy(columns: Sequence[str], path: Path, options: str) -> str:
    """Give the COPY statement that writes the stream `arriving` to a file."""
    return f"copy (select {', '.join(columns)} from arriving) to {literal(str(path))} ({options})"


def _consume(
    connection: duckdb.DuckDBPyConnection, reader: pyarrow.RecordBatchReader, statement: str
) -> int:
    """Run the one statement that reads the stream as `arriving`, and return its row count.

    Raises whatever the stream raises, Ctrl-C included, and `OSError` if the file can't be written.
    """
    failures: list[BaseException] = []

    def batches() -> Iterator[pyarrow.RecordBatch]:
        try:
            yield from reader
        except (Exception, KeyboardInterrupt) as error:
            failures.append(error)  # DuckDB keeps only its text
            raise

    connection.register(
        "arriving", pyarrow.RecordBatchReader.from_batches(reader.schema, batches())
    )
    try:
        [(rows,)] = connection.execute(statement).fetchall()
    except duckdb.Error as error:
        if failures:
            # DuckDB's own streams report their failures as OSError.
            cause = failures[0]
            raise (QueryError(first_line(cause)) if type(cause) is OSError else cause) from None
        if isinstance(error, duckdb.IOException):
            raise OSError(first_line(error)) from None
        raise
    connection.unregister("arriving")
    return int(rows)
