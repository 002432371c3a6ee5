"""A query's rows as a stream of Arrow batches, and Arrow's values back as SQL.

Snowflake picks each chunk's types by its values, and no one Arrow type suits all that a
NUMBER(38,0) or a TIMESTAMP(9) can hold. So the chunks wait in a file until all have been seen.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from dataraft_dbt.engines.part_file import Inexact, PartFile, text_column
from dataraft_dbt.engines.snowflake.session import Session, fields_of
from dataraft_dbt.engines.staged import in_pieces
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.arrow_values import ARROW_TYPES
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import Field

_IN_MEMORY = 128 * 2**20
_TEXT = pyarrow.large_string()
_WIDER = {"hugeint": [pyarrow.decimal128(38, 0)], "timestamp": [pyarrow.timestamp("ns")]}
_USUAL = ARROW_TYPES | {"hugeint": pyarrow.int64(), "blob": pyarrow.large_binary()}
_READ_BY = {"BINARY": "to_binary({}, 'HEX')", "JSON": "parse_json({})"}
_READ_BY |= {kind: f"cast(parse_json({{}}) as {kind})" for kind in ("ARRAY", "OBJECT")}


def stream(session: Session, sql: str) -> pyarrow.RecordBatchReader:
    """Open a query's rows as an Arrow reader."""
    with session.cursor(sql) as cursor:
        fields, chunks = fields_of(cursor), cursor.get_result_batches()
        if any(field.type == "DECFLOAT" for field in fields):
            raise LakeError(
                "Snowflake's connector can't give a DECFLOAT as Arrow. Select the other columns, "
                "or cast it to NUMBER or VARCHAR in the model."
            )
        for chunk in chunks:
            chunk._number_to_decimal = True  # or decimals become floats, on a caller's connection
        return in_one_schema(fields, (c.to_arrow() for c in chunks if c.rowcount))


def in_one_schema(fields: Sequence[Field], tables: Iterable[Any]) -> pyarrow.RecordBatchReader:
    """Join Arrow tables in one stream, each column in the first of its `_choices` that is exact."""
    choices, count = list(map(_choices, fields)), 0
    with ExitStack() as stack:
        spool = stack.enter_context(SpooledTemporaryFile(_IN_MEMORY))
        for table in tables:
            choices = [_fitting(*pair) for pair in zip(choices, table.columns, strict=True)]
            with pyarrow.ipc.new_stream(spool, table.schema) as writer:
                writer.write_table(table)
            count += 1
        closing = stack.pop_all()
    schema = pyarrow.schema((f.name, kinds[0]) for f, kinds in zip(fields, choices, strict=True))

    def batches() -> Iterator[Any]:
        with closing:
            yield None
            spool.seek(0)
            for _ in range(count):
                for batch in pyarrow.ipc.open_stream(spool):
                    yield pyarrow.record_batch(list(map(_cast, batch, schema.types)), schema=schema)

    started = batches()
    next(started)  # so that the file is closed even if nothing is read
    return pyarrow.RecordBatchReader.from_batches(schema, started)


def _choices(field: Field) -> list[Any]:
    """List the Arrow types that a column may take, the usual one first and text last."""
    kind = field.data_type
    if kind.name == "decimal":
        return [pyarrow.decimal128(*map(int, kind.parameters))]
    return [
        *([_USUAL[kind.name]] if kind.name in _USUAL else []),
        *_WIDER.get(kind.name, ()),
        _TEXT,
    ]


def _fitting(kinds: list[Any], column: Any) -> list[Any]:
    """Keep those Arrow types that hold all of this column's values."""

    def fits(kind: Any) -> bool:
        with suppress(pyarrow.ArrowInvalid):
            return _cast(column, kind) is not None
        return False

    # Only the times have a wider type that holds less in some way.
    if fits(kinds[0]) and not pyarrow.types.is_timestamp(column.type):
        return kinds
    return [kind for kind in kinds[:-1] if fits(kind)] + kinds[-1:]


def _cast(column: Any, kind: Any) -> Any:
    """Cast a column to an Arrow type. A nested one becomes JSON text."""
    if pyarrow.types.is_nested(column.type):  # a vector, or a structured type
        texts = (None if v is None else json.dumps(v, default=str) for v in column.to_pylist())
        return pyarrow.array(texts, kind)
    if pyarrow.types.is_integer(column.type) and pyarrow.types.is_decimal(kind):
        column = column.cast(pyarrow.decimal128(38, 0))
    return column.cast(kind)


def loading(dialect: Dialect, table: str, file: PartFile) -> Iterator[str]:
    """Yield the statements that make a table of a mirror's file. The values go as text."""
    fields, names = file.fields, [field.name for field in file.fields]
    if odd := [f for f in fields if not f.data_type.is_known or f.type in ("MAP", "GEOMETRY")]:
        raise Inexact(odd, "a mirror holds only its text")
    kinds = ["VARIANT" if field.type == "JSON" else field.type for field in fields]
    listed = ", ".join(map("{} {}".format, map(dialect.quote, names), kinds))
    yield f"create table {table} ({listed})"
    values = ", ".join(
        _READ_BY.get(f.type, f"cast({{}} as {f.type})").format(f"cast(column{n} as varchar)")
        for n, f in enumerate(fields, 1)
    )
    with pyarrow.parquet.ParquetFile(file.path) as parquet:
        for batch in parquet.iter_batches(16_000):  # the most rows that VALUES is sure to take
            columns = [
                _texts(batch[text_column(names, name)] if name in file.texts else batch[place])
                for place, name in enumerate(names)
            ]
            rows = (f"({dialect.literals(row)})" for row in zip(*columns, strict=True))
            for piece in in_pieces(rows):
                yield f"insert into {table} select {values} from (values {piece})"


def _texts(column: Any) -> list[str | None]:
    """Give a column's values as texts, with bytes in hexadecimal."""
    if pyarrow.types.is_binary(column.type) or pyarrow.types.is_large_binary(column.type):
        return [None if value is None else value.hex() for value in column.to_pylist()]
    texts: list[str | None] = column.cast(_TEXT).to_pylist()
    return texts
