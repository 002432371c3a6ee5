"""A query's rows as a stream of Arrow batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow

from dataraft_dbt.engines.trino.session import Session
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.sql.arrow_values import ARROW_TYPES, arrow_type
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import DataType, Field, second_digits

_MAX_CELLS = 200_000
_MAX_BYTES = 16 * 2**20
_TEXT = pyarrow.large_string()
_TYPES = ARROW_TYPES | {"varchar": _TEXT, "json": _TEXT, "blob": pyarrow.large_binary()}


def stream(session: Session, sql: str) -> pyarrow.RecordBatchReader:
    """Open a query's rows as an Arrow reader."""
    fields = session.describe(sql)
    kinds = [field.data_type.map_leaves(_carried) for field in fields]
    schema = pyarrow.schema(
        [(f.name, arrow_type(k, _TYPES)) for f, k in zip(fields, kinds, strict=True)]
    )
    columns = ", ".join(map(_column, fields, kinds))

    def batches() -> Iterator[Any]:
        with session.cursor(f"select {columns} from (\n{sql}\n) as streamed") as cursor:
            yield None
            size = 64
            while rows := cursor.fetchmany(size):
                arrays = map(_array, zip(*rows, strict=True), schema.types)
                batch = pyarrow.record_batch(list(arrays), schema=schema)
                fitting = _MAX_BYTES * len(rows) // max(batch.nbytes, 1)
                size = max(1, min(size * 8, fitting, _MAX_CELLS // len(fields)))
                yield batch

    started = batches()
    next(started)  # so that a query that can't start fails here
    return pyarrow.RecordBatchReader.from_batches(schema, started)


def _array(values: tuple[Any, ...], kind: Any) -> Any:
    """Build an Arrow array from the client's values."""
    return pyarrow.array(_in_order(values) if "map<" in str(kind) else values, kind)


def _in_order(value: Any) -> Any:
    """Sort the entries of each map in a value, since Arrow's maps have an order and
    Trino's don't.
    """
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list):
        return list(map(_in_order, value))
    return tuple(map(_in_order, value)) if isinstance(value, tuple) else value


def _column(field: Field, kind: DataType) -> str:
    """Give SQL for a column, cast to the type that it travels as."""
    column = quote(field.name)
    return column if kind == field.data_type else f"cast({column} as {spelled(kind)})"


def _carried(leaf: DataType) -> DataType:
    """Give the type that a plain type travels as: text, if Arrow or the client would round it."""
    is_exact = leaf.name in _TYPES and not (leaf.name[:4] == "time" and second_digits(leaf) > 6)
    return leaf if is_exact or leaf.name == "decimal" else DataType("varchar")
