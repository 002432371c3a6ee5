"""Rows into a table. Trino takes them only as statements, whose length it limits."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.staged import in_pieces
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import DataType


def loading(table: str, file: PartFile) -> Iterator[str]:
    """Yield the statements that make a table of a part's file.

    The rows go as JSON, since a long VALUES is slow to plan.
    """
    import pyarrow.parquet

    kinds = [field.data_type for field in file.fields]
    columns = ", ".join(f"{quote(f.name)} {spelled(f.data_type)}" for f in file.fields)
    yield f"create table {table} ({columns})"
    values = ", ".join(_decoded(f"cells[{n}]", kind) for n, kind in enumerate(kinds, 1))
    with pyarrow.parquet.ParquetFile(file.path) as parquet:
        rows = (
            json.dumps(list(map(_encoded, row, kinds)), ensure_ascii=False, separators=(",", ":"))
            for batch in parquet.iter_batches(4096)
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        )
        for piece in in_pieces(rows):
            listed = f"cast(json_parse({literal(f'[{piece}]')}) as array(array(json)))"
            yield f"insert into {table} select {values} from unnest({listed}) as t(cells)"


def _encoded(value: Any, kind: DataType) -> Any:
    """Convert a value to text, or to nested lists of texts, for JSON."""
    members = [member for _, member in kind.members]
    if value is None:
        return None
    if kind.name == "list":
        return [_encoded(item, members[0]) for item in value]
    if kind.name == "map":
        return [list(map(_encoded, pair, members)) for pair in value]
    if kind.name == "struct":
        return list(map(_encoded, value.values(), members))
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, bytes):
        return value.hex()
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _decoded(value: str, kind: DataType, depth: int = 0) -> str:
    """Give SQL that turns the JSON of `_encoded` back into a value of this type."""
    items, item = f"cast({value} as array(json))", f"item{depth}"

    def members_of(listed: str) -> str:
        members = enumerate((member for _, member in kind.members), 1)
        return ", ".join(_decoded(f"{listed}[{n}]", member, depth + 1) for n, member in members)

    if kind.name == "list":
        return f"transform({items}, {item} -> {_decoded(item, kind.members[0][1], depth + 1)})"
    if kind.name == "map":
        pairs = f"cast({value} as array(array(json)))"
        return f"map_from_entries(transform({pairs}, {item} -> row({members_of(item)})))"
    if kind.name == "struct":
        return f"if({items} is not null, cast(row({members_of(items)}) as {spelled(kind)}))"
    text = f"cast({value} as varchar)"
    return f"from_hex({text})" if kind.name == "blob" else f"cast({text} as {spelled(kind)})"
