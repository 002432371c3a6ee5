"""A query's rows as a stream of Arrow batches, and a mirror's rows back into a table.

Drivers round or reformat times and nested values. So a time travels as its number, and a nested
value as JSON in which each plain part is an exact text.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any

import pyarrow
import pyarrow.parquet

from dataraft_dbt.engines.part_file import Inexact, PartFile
from dataraft_dbt.engines.spark.exact_values import as_number, entry_type, with_leaves
from dataraft_dbt.engines.spark.session import Session
from dataraft_dbt.engines.spark.types import literal, quote, spelled
from dataraft_dbt.engines.staged import in_pieces
from dataraft_dbt.sql.arrow_values import ARROW_TYPES, arrow_type
from dataraft_dbt.sql.types import FLOATS, INTEGERS, DataType

_TYPES = ARROW_TYPES | {"blob": pyarrow.large_binary()}
_NUMBERED = {"date": pyarrow.int32(), "timestamp": pyarrow.int64(), "timestamptz": pyarrow.int64()}
_FROM_TEXT: dict[str, Any] = {"boolean": "true".__eq__, "decimal": Decimal, "blob": bytes.fromhex}
_FROM_TEXT |= dict.fromkeys([*INTEGERS, *_NUMBERED], int) | dict.fromkeys(FLOATS, float)
_READ_BY = {
    "date": "date_from_unix_date(cast({} as int))",
    "timestamptz": "timestamp_micros(cast({} as bigint))",
    "timestamp": "cast(timestamp_micros(cast({} as bigint)) as timestamp_ntz)",
    "blob": "unhex({})",
}


def stream(session: Session, sql: str) -> pyarrow.RecordBatchReader:
    """Open a query's rows as an Arrow reader."""
    fields = session.describe(sql)
    kinds = [field.data_type for field in fields]
    schema = pyarrow.schema([(field.name, arrow_type(field.data_type, _TYPES)) for field in fields])
    names = [f"c{place}" for place in range(len(fields))]
    source = f"(\n{sql}\n) as streamed({', '.join(names)})"
    query = f"select {', '.join(map(_sent, names, kinds))} from {source}"

    def batches() -> Iterator[Any]:
        with closing(session.results(query)) as results:
            yield next(results)
            for columns in results:
                yield pyarrow.record_batch(list(map(_array, columns, kinds)), schema=schema)

    started = batches()
    next(started)  # so that a query that fails does so here
    return pyarrow.RecordBatchReader.from_batches(schema, started)


def _sent(value: str, kind: DataType) -> str:
    """Give SQL for a column as it travels."""
    if kind.members:
        return f"to_json(array({with_leaves(value, kind, _as_text)}))"
    if kind.name in _TYPES or kind.name == "decimal":
        return (
            f"cast({value} as double)" if kind.name == "real" else as_number(value, kind) or value
        )
    return _as_text(value, kind)


def _as_text(value: str, kind: DataType) -> str:
    """Give SQL for a plain value's exact text."""
    if kind.name in ("blob", "variant"):
        return f"{'hex' if kind.name == 'blob' else 'to_json'}({value})"
    wide = f"cast({value} as double)" if kind.name == "real" else value
    return f"cast({as_number(value, kind) or wide} as string)"


def _array(column: Any, kind: DataType) -> Any:
    """Build an Arrow array from a column as it has travelled."""
    if kind.members:
        texts = column if isinstance(column, list) else column.to_pylist()
        column = [_from_json(json.loads(text)[0], kind) for text in texts]
    if isinstance(column, list):
        return pyarrow.array(column, arrow_type(kind, _TYPES))
    return column.cast(arrow_type(kind, _TYPES))


def _from_json(value: Any, kind: DataType) -> Any:
    """Turn the JSON of a nested value into what Arrow takes. A map's entries are sorted."""
    if value is None:
        return None
    if kind.name == "list":
        return [_from_json(item, kind.members[0][1]) for item in value]
    if kind.name == "map":
        return [_from_json(entry, entry_type(kind)) for entry in sorted(value, key=json.dumps)]
    if kind.name == "struct":
        return tuple(_from_json(value.get(f"m{n}"), m) for n, (_, m) in enumerate(kind.members))
    return _FROM_TEXT.get(kind.name, str)(value)


def loading(table: str, file: PartFile) -> Iterator[str]:
    """Yield the statements that add a part's file to an empty table, in a session in UTC.

    The rows go as JSON, since a long VALUES is slow to plan.
    """
    if odd := [f for f in file.fields if any(k.name == "variant" for k in f.data_type.leaves())]:
        raise Inexact(odd, "a mirror holds only its text")
    row = DataType("struct", members=tuple((field.name, field.data_type) for field in file.fields))
    values = ", ".join(_decoded(f"cells.m{n}", kind) for n, (_, kind) in enumerate(row.members))
    numbered = [arrow_type(field.data_type, _TYPES | _NUMBERED) for field in file.fields]
    with pyarrow.parquet.ParquetFile(file.path) as parquet:
        rows = (
            json.dumps(_to_json(cells, row), ensure_ascii=False, separators=(",", ":"))
            for batch in parquet.iter_batches(4096)
            for cells in zip(
                *(batch[n].cast(kind).to_pylist() for n, kind in enumerate(numbered)), strict=True
            )
        )
        for piece in in_pieces(rows):
            listed = f"from_json({literal(f'[{piece}]')}, 'array<{_json_type(row)}>')"
            yield f"insert into {table} select {values} from explode({listed}) as t(cells)"


def _to_json(value: Any, kind: DataType) -> Any:
    """Convert a value to the JSON in which it travels."""
    if value is None:
        return None
    if kind.name in ("list", "map"):
        item = entry_type(kind) if kind.name == "map" else kind.members[0][1]
        return [_to_json(one, item) for one in value]
    if kind.name == "struct":
        cells = zip(value.values() if isinstance(value, dict) else value, kind.members, strict=True)
        return {f"m{n}": _to_json(cell, member) for n, (cell, (_, member)) in enumerate(cells)}
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value.hex() if isinstance(value, bytes) else str(value)


def _json_type(kind: DataType) -> str:
    """Spell the type of a value's JSON."""
    if kind.name in ("list", "map"):
        item = entry_type(kind) if kind.name == "map" else kind.members[0][1]
        return f"array<{_json_type(item)}>"
    members = ",".join(f"m{n}:{_json_type(one)}" for n, (_, one) in enumerate(kind.members))
    return f"struct<{members}>" if members else "string"


def _decoded(value: str, kind: DataType, depth: int = 0) -> str:
    """Give SQL that turns the JSON of `_to_json` back into a value of this type."""
    item = f"item{depth}"
    if kind.name == "list":
        return f"transform({value}, {item} -> {_decoded(item, kind.members[0][1], depth + 1)})"
    if kind.name == "map":
        entry = _decoded(item, entry_type(kind), depth + 1)
        return f"map_from_entries(transform({value}, {item} -> {entry}))"
    if kind.name == "struct":
        members = (
            f"{_decoded(f'{value}.m{place}', one, depth)} as {quote(name)}"
            for place, (name, one) in enumerate(kind.members)
        )
        return f"if({value} is null, null, struct({', '.join(members)}))"
    return _READ_BY.get(kind.name, f"cast({{}} as {spelled(kind)})").format(value)
