"""Having pandera run one check, on data in the dtypes that its schema declares."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy
import pyarrow
from msgspec import Struct

from dataraft_dbt.contracts.pandera.dtypes import is_categorical, sql_type
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import FLOATS, Field, accepts, declared_types


class Runner(Struct, frozen=True, kw_only=True):
    """Runs one of a schema's checks through pandera.

    `dtypes` are by column name, and `regex_dtypes` by pattern. `coerced` has keys of both.
    """

    schema: Any
    flavour: str
    dtypes: Mapping[str, Any]
    regex_dtypes: Mapping[str, Any]
    coerced: Collection[str]

    def run(
        self, check: Any, on_column: bool, table: pyarrow.Table, fields: Sequence[Field]
    ) -> Sequence[int] | bool:
        """Run a check on an Arrow table. Return the failing rows' positions, or False for all."""
        spelling = {folded(name): name for name in self.dtypes}
        names = [spelling.get(folded_among(field.name, spelling), field.name) for field in fields]
        columns = {
            name: self._series(name, table.select([index]), field)
            for index, (name, field) in enumerate(zip(names, fields, strict=True))
        }
        judge = _judge_polars if self.flavour == "polars" else _judge_pandas
        # pandera changes a check as it calls it.
        return judge(self.schema, copy.copy(check), columns, names[0] if on_column else None)

    def _series(self, name: str, table: pyarrow.Table, field: Field) -> Any:
        """Convert a column to a series, of its declared dtype if it has that or is coerced."""
        pattern = next((one for one in self.regex_dtypes if re.match(one, name)), "")
        key = name if self.dtypes.get(name) else pattern
        dtype = self.dtypes.get(name) or self.regex_dtypes.get(pattern)
        declared = sql_type(dtype, self.flavour)
        kinds = declared_types(declared) if declared else ()
        load = _polars_column if self.flavour == "polars" else _pandas_column
        if any(accepts(kind, field.data_type) for kind in kinds):
            return load(table, field, dtype)
        series = load(table, field, None)
        if dtype is None or key not in self.coerced:
            return series
        if self.flavour == "polars":
            return series.cast(dtype.type)
        is_never_null = isinstance(dtype.type, numpy.dtype) and dtype.type.kind in "iub"
        return series if is_never_null and series.hasnans else dtype.coerce(series)


def _pandas_column(table: pyarrow.Table, field: Field, dtype: Any) -> Any:
    """Convert one Arrow column to a pandas series, as it would be loaded for this dtype."""
    import pandas

    from dataraft_dbt.sql.frames import to_pandas

    native, column = getattr(dtype, "type", None), table.column(0)
    if isinstance(native, pandas.ArrowDtype):
        return column.cast(native.pyarrow_dtype).to_pandas(types_mapper=pandas.ArrowDtype)
    declared = sql_type(dtype, "pandas")
    if declared == "string" and not is_categorical(dtype):
        series = column.cast(pyarrow.large_string()).to_pandas()
    elif declared == "date" or field.data_type.name in FLOATS:
        series = column.to_pandas(date_as_object=True)  # NULL and NaN are one, as pandera has it
    else:
        series = to_pandas(table, [field]).iloc[:, 0]
    return series.astype(native) if pandas.api.types.is_extension_array_dtype(native) else series


def _polars_column(table: pyarrow.Table, field: Field, dtype: Any) -> Any:
    """Convert one Arrow column to a polars series of this dtype."""
    import polars

    from dataraft_dbt.sql.frames import to_pandas

    if field.data_type.name == "interval":
        series = polars.Series(to_pandas(table, [field]).iloc[:, 0])
    else:
        series = polars.DataFrame(table).to_series()
    if dtype is None or dtype.type.is_nested() or getattr(dtype, "time_zone_agnostic", False):
        return series
    return series.cast(dtype.type)


def _judge_pandas(
    schema: Any, check: Any, columns: dict[str, Any], name: str | None
) -> Sequence[int] | bool:
    """Run a check on pandas columns. Return the failing rows' positions, or False if unknown."""
    import pandas

    frame = pandas.DataFrame(columns)
    schema.get_backend(frame)  # registers the backend of checks too
    rows = frame.index
    result = check(frame, name)
    if result.check_passed:
        return []
    output = result.check_output
    if isinstance(output, pandas.DataFrame):
        output = output.all(axis="columns")
    is_by_row = isinstance(output, pandas.Series) and output.index.equals(
        result.checked_object.index
    )
    if not is_by_row:
        return False
    failing = rows.get_indexer(output.index[~output.astype(bool)])
    return failing[failing >= 0].tolist() or False


def _judge_polars(
    schema: Any, check: Any, columns: dict[str, Any], name: str | None
) -> Sequence[int] | bool:
    """Run a check on polars columns. Return the failing rows' positions, or False if unknown."""
    import polars

    frame = polars.DataFrame(columns)
    schema.get_backend(frame.lazy())
    result = check(frame.lazy(), name)
    if result.check_passed.collect().item():
        return []
    output = result.check_output.collect().to_series()
    is_by_row = result.failure_cases is not None and len(output) == frame.height
    return (is_by_row and output.not_().arg_true().to_list()) or False
