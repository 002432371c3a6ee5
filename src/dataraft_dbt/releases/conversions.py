"""A release's Arrow data in other libraries' forms."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex
from typing import Any

import duckdb
import pyarrow

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.text import quote
from dataraft_dbt.sql.types import Field

# Types that travel through Arrow as text or as a wider type, and that DuckDB can take back.
_RESTORED = frozenset({"hugeint", "uhugeint", "bignum", "uuid", "timetz", "json", "bit", "enum"})


def scratch_database() -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB that spills into the system's temporary folder."""
    spill = Path(tempfile.gettempdir()) / f"dataraft-{token_hex(8)}"
    connection = duckdb.connect(config={"temp_directory": str(spill)})
    connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


def restored(field: Field) -> str:
    """The column of an Arrow table, back in the type that it has in the release."""
    kind, column = field.data_type, quote(field.name)
    leaves = list(kind.leaves())
    is_restored = any(leaf.name in _RESTORED for leaf in leaves)
    is_sized = all(leaf.parameters for leaf in leaves if leaf.name in ("enum", "decimal"))
    is_bounded_bit = any(leaf.name == "bit" and leaf.parameters for leaf in leaves)
    return (
        f"cast({column} as {kind})" if is_restored and is_sized and not is_bounded_bit else column
    )


def duckdb_relation(
    reader: pyarrow.RecordBatchReader, fields: Sequence[Field]
) -> duckdb.DuckDBPyRelation:
    connection = scratch_database()
    connection.register("arriving", reader)
    columns = ", ".join(f"{restored(field)} as {quote(field.name)}" for field in fields)
    connection.execute(f"create table release as select {columns} from arriving")
    connection.unregister("arriving")
    return connection.table("release")


def polars_frame(polars: Any, table: pyarrow.Table) -> Any:
    for index, field in enumerate(table.schema):
        if pyarrow.types.is_interval(field.type):
            spans = table.column(index).to_pylist()
            parts = pyarrow.struct(
                [(n, pyarrow.int64()) for n in ("months", "days", "nanoseconds")]
            )
            column = pyarrow.array([span and tuple(span) for span in spans], parts)
            table = table.set_column(index, field.name, column)
        elif "union<" in str(field.type) or "interval" in str(field.type):
            raise ConfigError(f"polars has no type for {field.name}. Leave it out with `select`.")
    return polars.from_arrow(table)
