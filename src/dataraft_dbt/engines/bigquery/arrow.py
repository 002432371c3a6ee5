"""A query's rows as Arrow batches, and a mirror's file as a load job."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import pyarrow
import pyarrow.parquet
from google.cloud import bigquery

from dataraft_dbt.engines.bigquery.session import LABELS, Session
from dataraft_dbt.engines.bigquery.types import BIGNUMERIC, NUMERIC, fields_of, spelled
from dataraft_dbt.engines.part_file import Inexact, PartFile
from dataraft_dbt.sql.arrow_values import ARROW_TYPES
from dataraft_dbt.sql.types import DataType

_ARROW = ARROW_TYPES | {
    "blob": pyarrow.large_binary(),
    "interval": pyarrow.month_day_nano_interval(),
}


def stream(session: Session, sql: str) -> pyarrow.RecordBatchReader:
    """Open a query's rows as an Arrow reader, with a batch for each page of the result."""
    with session.result(sql) as rows:
        fields = fields_of(column.to_api_repr() for column in rows.schema)
    kinds = [field.data_type for field in fields]
    schema = pyarrow.schema((field.name, _arrow(field.data_type)) for field in fields)

    def batches() -> Iterator[Any]:
        with session.errors():
            for page in rows.pages:
                columns = zip(*page, strict=True)
                if arrays := list(map(_array, columns, kinds)):
                    yield pyarrow.record_batch(arrays, schema=schema)

    return pyarrow.RecordBatchReader.from_batches(schema, batches())


def _arrow(kind: DataType) -> Any:
    """Give the Arrow type that carries a type. Where there is none, it is text."""
    if kind.name == "list":
        return pyarrow.list_(_arrow(kind.members[0][1]))
    if kind.name == "struct":
        return pyarrow.struct((name, _arrow(member)) for name, member in kind.members)
    if kind == NUMERIC:
        return pyarrow.decimal128(38, 9)
    return _ARROW.get(kind.name, pyarrow.large_string())


def _array(values: tuple[Any, ...], kind: DataType) -> Any:
    """Make an Arrow array of one column's values, as the client gives them."""
    return pyarrow.array([_converted(value, kind, _carried) for value in values], _arrow(kind))


def _converted(value: Any, kind: DataType, convert: Callable[[Any, DataType], Any]) -> Any:
    """Convert each plain value inside a value, but for NULL."""
    if value is None:
        return None
    if kind.name == "list":
        return [_converted(item, kind.members[0][1], convert) for item in value]
    if kind.name == "struct":
        return {name: _converted(value[name], member, convert) for name, member in kind.members}
    return convert(value, kind)


def _carried(value: Any, kind: DataType) -> Any:
    """Turn a plain value of the client's into one that its Arrow type takes."""
    if kind == BIGNUMERIC:
        return format(value, "f")
    if kind.name == "interval":
        seconds = (value.hours * 60 + value.minutes) * 60 + value.seconds
        nanoseconds = (seconds * 10**6 + value.microseconds) * 1000
        return pyarrow.MonthDayNano((value.years * 12 + value.months, value.days, nanoseconds))
    if kind.name == "json" or (not kind.is_known and not isinstance(value, str)):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return value


def load(session: Session, table: Any, file: PartFile) -> None:
    """Create the table with the rows of a mirror's file, by a load job, which is free."""
    fields = file.fields
    odd = [
        f for f in fields for k in f.data_type.leaves() if k.name == "interval" or not k.is_known
    ]
    if odd:
        raise Inexact(odd, "a mirror holds it in a form that BigQuery doesn't load")
    kind = DataType("struct", members=tuple((field.name, field.data_type) for field in fields))
    config = bigquery.LoadJobConfig(
        schema=[_column(*member) for member in kind.members],
        source_format="NEWLINE_DELIMITED_JSON",
        write_disposition="WRITE_EMPTY",
        labels=LABELS,
    )
    with TemporaryFile() as lines, pyarrow.parquet.ParquetFile(file.path) as parquet:
        for batch in parquet.iter_batches():
            columns = (batch[place].to_pylist() for place in range(len(fields)))
            for values in zip(*columns, strict=True):
                row = {field.name: value for field, value in zip(fields, values, strict=True)}
                lines.write(json.dumps(_converted(row, kind, _loaded)).encode() + b"\n")
        options = {"job_config": config, "size": lines.tell(), "rewind": True}
        send = partial(session.client.load_table_from_file, lines, table, **options)
        with session.errors():
            session.finish(lambda job_id: send(job_id=job_id))


def _column(name: str, kind: DataType) -> Any:
    """Describe one column for a load job."""
    mode = "REPEATED" if kind.name == "list" else "NULLABLE"
    item = kind.members[0][1] if kind.name == "list" else kind
    members = [_column(*member) for member in item.members]
    return bigquery.SchemaField(name, spelled(item).upper(), mode, fields=members)


def _loaded(value: Any, kind: DataType) -> Any:
    """Turn a plain value of Arrow's into the JSON that BigQuery loads as that very value."""
    if kind.name == "json":
        return json.loads(value)
    if kind.name == "blob":
        return base64.b64encode(value).decode()
    if kind.name == "double":
        return repr(value).replace("nan", "NaN").replace("inf", "Infinity")
    if kind.name == "decimal" and not isinstance(value, str):
        return format(value, "f")
    return value if kind.name == "boolean" else str(value)
