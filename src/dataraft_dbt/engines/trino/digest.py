"""A part's digest: the sum of each row's SHA-256, hashed with the columns' names and types.

A sum doesn't depend on row order. Trino's own `checksum` can't tell swapped values apart.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from dataraft_dbt.engines.trino.session import Session
from dataraft_dbt.sql.text import quote
from dataraft_dbt.sql.types import DataType, Field

METHOD = "sha256-trino-rows-1"

_MAX_PIECES = 40  # concat takes only so many arguments
_FIXED_WIDTH = {
    "boolean": "if({}, X'01', X'00')",
    "int": "to_big_endian_32({})",
    "bigint": "to_big_endian_64({})",
    "real": "to_ieee754_32({})",
    "double": "to_ieee754_64({})",
    "date": "to_big_endian_64(date_diff('day', date '1970-01-01', {}))",
    "uuid": "cast({} as varbinary)",
}
# No UTF-8 text holds this byte, so it marks where a value ends.
_END = "X'ff'"


def measure(session: Session, table: str, fields: Sequence[Field]) -> tuple[int, str]:
    row = _joined([encoded(quote(field.name), field.data_type) for field in fields])
    words = (f"from_big_endian_64(substr(h, {start}, 8))" for start in (1, 9, 17, 25))
    sums = ", ".join(f"sum(cast({word} as decimal(19, 0)))" for word in words)
    [(rows, *totals)] = session.run(
        f"select count(*), {sums} from (select sha256({row}) as h from {table}) as hashed"
    )
    summary = [[[f.name, str(f.data_type)] for f in fields], rows, [int(t or 0) for t in totals]]
    return rows, f"{METHOD}:{hashlib.sha256(json.dumps(summary).encode()).hexdigest()}"


def encoded(value: str, kind: DataType, depth: int = 0) -> str:
    """Bytes that are equal just for the very same value. None is the start of another's."""
    return f"coalesce(concat(X'01', {_present(value, kind, depth)}), X'00')"


def _present(value: str, kind: DataType, depth: int) -> str:
    item, members = f"item{depth}", [member for _, member in kind.members]
    if kind.name in _FIXED_WIDTH:
        return _FIXED_WIDTH[kind.name].format(value)
    if kind.name == "blob":
        return f"sha256({value})"
    if kind.name == "struct":
        pieces = [encoded(f"{value}[{n}]", m, depth) for n, m in enumerate(members, 1)]
        return f"if({value} is not null, {_joined(pieces)})"
    if kind.name == "list":
        items = f"transform({value}, {item} -> to_hex({encoded(item, members[0], depth + 1)}))"
        text = f"array_join({items}, ',')"
    elif kind.name == "map":
        pair = _joined([encoded(f"{item}[{n}]", m, depth + 1) for n, m in enumerate(members, 1)])
        items = f"transform(map_entries({value}), {item} -> to_hex({pair}))"
        text = f"array_join(array_sort({items}), ',')"
    elif kind.name == "timestamptz":
        text = f"cast({value} at time zone 'UTC' as varchar)"
    else:
        text = f"json_format({value})" if kind.name == "json" else f"cast({value} as varchar)"
    return f"to_utf8({text}), {_END}"


def _joined(pieces: Sequence[str]) -> str:
    if len(pieces) > _MAX_PIECES:
        starts = range(0, len(pieces), _MAX_PIECES)
        return _joined([_joined(pieces[start : start + _MAX_PIECES]) for start in starts])
    return f"concat({', '.join(pieces)})" if len(pieces) > 1 else pieces[0]
