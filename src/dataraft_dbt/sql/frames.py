"""Arrow tables as pandas frames, in ordinary types wherever those lose nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
import pandas
import pyarrow
import pyarrow.compute as compute
from pyarrow import types

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.types import INTEGERS, DataType, Field


def to_pandas(table: pyarrow.Table, fields: Sequence[Field]) -> pandas.DataFrame:
    """`fields` give the SQL type behind each of the table's columns."""
    series = {}
    for name, column, field in zip(table.column_names, table.columns, fields, strict=True):
        try:
            series[name] = _series(column, field.data_type)
        except (OverflowError, ValueError):
            raise ConfigError(
                f"The column {name} holds a date or time that Python has no value for. Leave it "
                "out with `select`, or use `to_arrow()`."
            ) from None
    return pandas.DataFrame(series, copy=False)


def _series(column: pyarrow.ChunkedArray, kind: DataType) -> Any:
    if kind.name in INTEGERS and not types.is_integer(column.type):
        try:
            column = column.cast(pyarrow.int64())
        except pyarrow.ArrowInvalid:
            return _objects([None if n is None else int(n) for n in column.to_pylist()])
    if types.is_nested(column.type):
        # pyarrow's own conversion makes floats of the integers in a list that holds a NULL.
        return _objects([_python(value, kind) for value in column.to_pylist()])
    if types.is_interval(column.type):
        return _intervals(column)
    if column.null_count and types.is_integer(column.type):
        masked = str(column.type).replace("uint", "UInt").replace("int", "Int")
        return column.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(masked))
    if column.null_count and types.is_boolean(column.type):
        return column.to_pandas(types_mapper=lambda _: pandas.BooleanDtype())
    if column.null_count and types.is_floating(column.type) and _has_nan(column):
        absent = numpy.array(column.is_null())
        return pandas.Series(pandas.arrays.FloatingArray(numpy.array(column), absent))
    if types.is_dictionary(column.type):
        column = column.cast(pyarrow.dictionary(pyarrow.int32(), pyarrow.string()))
    if types.is_time64(column.type) and (column.type.unit == "ns" or _has_midnight(column)):
        return pandas.Series(pandas.arrays.ArrowExtensionArray(column))
    if types.is_date32(column.type) or types.is_timestamp(column.type):
        return _moments(column)
    return column.to_pandas()


def _moments(column: pyarrow.ChunkedArray) -> Any:
    """SQL's infinities arrive as the largest number of days or ticks, and pandas has none."""
    bits = column.type.bit_width
    ticks, end = column.cast(getattr(pyarrow, f"int{bits}")()), 2 ** (bits - 1) - 1
    extremes = compute.min_max(ticks).as_py()
    if extremes["max"] != end and (extremes["min"] or 0) > -end:
        return column.to_pandas(date_as_object=False)
    numbers = ticks.fill_null(0).to_numpy()
    finite = compute.if_else((numbers < end) & (numbers > -end), column, None)
    series = finite.to_pandas(date_as_object=False).astype(object)
    return series.mask(numbers == end, "infinity").mask(numbers <= -end, "-infinity")


def _has_midnight(column: pyarrow.ChunkedArray) -> bool:
    """SQL has the time 24:00, and Python doesn't."""
    return bool(compute.max(column.cast(pyarrow.int64())).as_py() == 86_400_000_000)


def _has_nan(column: pyarrow.ChunkedArray) -> bool:
    return bool(compute.any(compute.is_nan(column)).as_py())


def _python(value: Any, kind: DataType) -> Any:
    """A nested value with its wide integers as `int`, and its maps as `dict` where they can be."""
    if value is None or kind.name == "union":
        return value
    members = [member for _, member in kind.members]
    if kind.name == "list" and members:
        return [_python(item, members[0]) for item in value]
    if kind.name == "map" and members:
        pairs = [(_python(key, members[0]), _python(item, members[1])) for key, item in value]
        return pairs if members[0].members else dict(pairs)
    if isinstance(value, dict) and members:
        return {k: _python(v, m) for (k, v), m in zip(value.items(), members, strict=True)}
    return int(value) if kind.name in INTEGERS else value


def _intervals(column: pyarrow.ChunkedArray) -> Any:
    spans = column.to_pylist()
    if any(span is not None and span.months for span in spans):
        return column.to_pandas()  # a month has no fixed length, so these stay offsets
    micros = [span and span.days * 86_400_000_000 + span.nanoseconds // 1000 for span in spans]
    return pyarrow.array(micros, pyarrow.duration("us")).to_pandas()


def _objects(values: list[Any]) -> Any:
    return pandas.Series(values, dtype=object)
