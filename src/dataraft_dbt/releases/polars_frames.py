"""A release's Arrow data as a polars frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.arrow_values import DECIMAL128_DIGITS, has_endless_time, leaves, number_types
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    from polars import DataFrame

_INTERVAL = pyarrow.struct([(part, pyarrow.int64()) for part in ("months", "days", "nanoseconds")])


def polars_frame(polars: Any, table: pyarrow.Table, fields: Sequence[Field]) -> DataFrame:
    """Convert a release's Arrow table to a polars frame, with no value changed."""
    kinds = number_types(table.to_batches(), table.schema, fields, DECIMAL128_DIGITS)
    columns = zip(table.columns, kinds, fields, strict=True)
    frame: DataFrame = polars.DataFrame([_series(polars, *column) for column in columns])
    return frame


def _series(polars: Any, column: pyarrow.ChunkedArray, kind: Any, field: Field) -> Any:
    """Convert one Arrow column to a polars series."""
    if pyarrow.types.is_interval(column.type):
        # polars has no interval with months in it.
        spans = [span and tuple(span) for span in column.to_pylist()]
        return polars.from_arrow(pyarrow.array(spans, _INTERVAL)).alias(field.name)
    if "_union<" in str(column.type) or "month_day_nano_interval" in str(column.type):
        raise ConfigError(f"polars has no type for {field.name}. Leave it out with `select`.")
    if kind is None or any(has_endless_time(v) for v, _ in leaves(column, field.data_type)):
        return _objects(polars, column, field)
    return polars.from_arrow(pyarrow.table({field.name: column.cast(kind)})).to_series()


def _objects(polars: Any, column: pyarrow.ChunkedArray, field: Field) -> Any:
    """Make a series of Python objects, for a column whose values polars would change."""
    from dataraft_dbt.sql.frames import to_pandas

    values = to_pandas(pyarrow.table({field.name: column}), [field])[field.name]
    absent = column.is_null().to_pylist()
    objects = [None if is_null else value for value, is_null in zip(values, absent, strict=True)]
    return polars.Series(field.name, objects, dtype=polars.Object)
