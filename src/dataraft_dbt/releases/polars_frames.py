"""A release's Arrow data as a polars frame."""

from __future__ import annotations

from typing import Any

import pyarrow

from dataraft_dbt.errors import ConfigError

_INTERVAL = pyarrow.struct([(part, pyarrow.int64()) for part in ("months", "days", "nanoseconds")])


def polars_frame(polars: Any, table: pyarrow.Table) -> Any:
    """polars has no interval with months in it, so those become structs."""
    for index, field in enumerate(table.schema):
        if pyarrow.types.is_interval(field.type):
            spans = [span and tuple(span) for span in table.column(index).to_pylist()]
            table = table.set_column(index, field.name, pyarrow.array(spans, _INTERVAL))
        elif "_union<" in str(field.type) or "month_day_nano_interval" in str(field.type):
            raise ConfigError(f"polars has no type for {field.name}. Leave it out with `select`.")
    return polars.from_arrow(table)
