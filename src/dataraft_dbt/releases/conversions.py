"""A release's Arrow data in other libraries' forms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow

from dataraft_dbt.engines.duckdb.files import restored, scratch_database
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.types import Field

_INTERVAL = pyarrow.struct([(part, pyarrow.int64()) for part in ("months", "days", "nanoseconds")])


def duckdb_relation(
    reader: pyarrow.RecordBatchReader, fields: Sequence[Field]
) -> duckdb.DuckDBPyRelation:
    connection = scratch_database()
    connection.register("arriving", reader)
    columns = ", ".join(map(restored, fields))
    connection.execute(f"create table release as select {columns} from arriving")
    connection.unregister("arriving")
    return connection.table("release")


def polars_frame(polars: Any, table: pyarrow.Table) -> Any:
    """polars has no interval with months in it, so those become structs."""
    for index, field in enumerate(table.schema):
        if pyarrow.types.is_interval(field.type):
            spans = [span and tuple(span) for span in table.column(index).to_pylist()]
            table = table.set_column(index, field.name, pyarrow.array(spans, _INTERVAL))
        elif "_union<" in str(field.type) or "month_day_nano_interval" in str(field.type):
            raise ConfigError(f"polars has no type for {field.name}. Leave it out with `select`.")
    return polars.from_arrow(table)
