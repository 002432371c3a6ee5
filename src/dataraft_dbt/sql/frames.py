"""Arrow tables as pandas frames, in ordinary types wherever those lose nothing."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy
import pandas
import pyarrow
import pyarrow.compute as compute
from pyarrow import types

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.arrow_values import has_endless_time, is_text, leaves
from dataraft_dbt.sql.types import INTEGERS, DataType, Field


def to_pandas(table: pyarrow.Table, fields: Sequence[Field]) -> pandas.DataFrame:
    """Convert an Arrow table to a pandas frame. `fields` give its columns' SQL types."""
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
    """Convert one Arrow column to a pandas series that loses no value."""
    if kind.name == "decimal" and is_text(column.type):
        return _objects([_python(text, kind) for text in column.to_pylist()])
    if kind.name in INTEGERS and not types.is_integer(column.type):
        try:
            column = column.cast(pyarrow.int64())
        except pyarrow.ArrowInvalid:
            return _objects([None if n is None else int(n) for n in column.to_pylist()])
    if types.is_nested(column.type):
        if any(_is_beyond_python(values) for values, _ in leaves(column, kind)):
            raise OverflowError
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
    if types.is_time64(column.type) and _is_beyond_python(column):
        return _clocks(column)
    if has_endless_time(column):
        return _moments(column)
    return column.to_pandas(date_as_object=False)


def _is_beyond_python(values: Any) -> bool:
    """Say whether an array has a time that Python's own types can't hold."""
    if values.type == pyarrow.time64("ns"):
        ticks = values.cast(pyarrow.int64()).fill_null(0).to_numpy()
        if (ticks % 1000).any():
            return True
    return has_endless_time(values)


def _moments(column: pyarrow.ChunkedArray) -> Any:
    """Convert dates or timestamps to a series, with infinities as text, since pandas has none."""
    bits = column.type.bit_width
    ticks, end = column.cast(getattr(pyarrow, f"int{bits}")()), 2 ** (bits - 1) - 1
    numbers = ticks.fill_null(0).to_numpy()
    finite = compute.if_else((numbers < end) & (numbers > -end), column, None)
    series = finite.to_pandas(date_as_object=False).astype(object)
    return series.mask(numbers == end, "infinity").mask(numbers <= -end, "-infinity")


def _clocks(column: pyarrow.ChunkedArray) -> Any:
    """Convert times to durations since midnight, which can hold 24:00 and nanoseconds."""
    return column.cast(pyarrow.int64()).cast(pyarrow.duration(column.type.unit)).to_pandas()


def _has_nan(column: pyarrow.ChunkedArray) -> bool:
    """Say whether a column of floats has a NaN."""
    return bool(compute.any(compute.is_nan(column)).as_py())


def _python(value: Any, kind: DataType) -> Any:
    """Convert a nested value's numbers from text, and its maps to `dict` where they can be."""
    if value is None or kind.name == "union":
        return value
    members = [member for _, member in kind.members]
    if isinstance(value, list) and kind.name != "map":
        # A PostgreSQL array can be deeper than its type says.
        return [_python(item, members[0] if members else kind) for item in value]
    if kind.name == "map" and members:
        pairs = [(_python(key, members[0]), _python(item, members[1])) for key, item in value]
        return pairs if members[0].members else dict(pairs)
    if isinstance(value, dict) and members:
        return {k: _python(v, m) for (k, v), m in zip(value.items(), members, strict=True)}
    if kind.name == "decimal":
        return Decimal(value)
    return int(value) if kind.name in INTEGERS else value


def _intervals(column: pyarrow.ChunkedArray) -> Any:
    """Convert intervals to timedeltas, or to date offsets if any has months."""
    spans = column.to_pylist()
    if any(span is not None and span.months for span in spans):
        return column.to_pandas()  # a month has no fixed length, so these stay offsets
    micros = [span and span.days * 86_400_000_000 + span.nanoseconds // 1000 for span in spans]
    return pyarrow.array(micros, pyarrow.duration("us")).to_pandas()


def _objects(values: list[Any]) -> Any:
    """Make a series that holds these Python objects as they are."""
    return pandas.Series(values, dtype=object)
