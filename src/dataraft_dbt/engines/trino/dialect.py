"""Trino's spellings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dataraft_dbt.engines.names import fitted
from dataraft_dbt.engines.pattern_tokens import to_java
from dataraft_dbt.engines.trino.types import spelled, stored_type
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL, Dialect
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import FLOATS, DataType, Field

_MAX_DIGITS = 38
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


class TrinoDialect(Dialect):
    """The SQL that shared code asks for, as Trino spells it."""

    name = "trino"
    max_aggregates = 200  # each scan is compiled into one Java class, which has a size limit
    hash_method = "sha256-trino-rows-1"

    def object_name(self, name: str) -> str:
        return fitted(name, r"[a-z0-9_-]{1,128}")  # what every catalog takes

    def stored_type(self, field: Field) -> DataType:
        return stored_type(field)

    def json_text(self, document: str, key: str) -> str:
        return f"json_extract_scalar({document}, {literal(f'$.{key}')})"

    def seconds_since(self, utc: str) -> str:
        return f"date_diff('second', with_timezone({utc}, 'UTC'), current_timestamp)"

    def row_hash(self, fields: Sequence[Field]) -> str:
        """Give SQL for a row's SHA-256. Trino's own `checksum` can't tell swapped values apart."""
        return f"sha256({_joined([encoded(quote(f.name), f.data_type) for f in fields])})"

    def sums_of_hashes(self, hashes: str) -> list[str]:
        words = (f"from_big_endian_64(substr({hashes}, {start}, 8))" for start in (1, 9, 17, 25))
        return [f"sum(cast({word} as decimal(19, 0)))" for word in words]

    def unhashed(self, hashes: str, fields: Sequence[Field]) -> list[str]:
        return []

    def search(self, text: str, pattern: str) -> str:
        return f"regexp_like({text}, {literal(to_java(pattern))})"

    def is_nan(self, number: str) -> str:
        return f"is_nan({number})"

    def text(self, value: str, kind: DataType) -> str:
        if kind.name == "blob":
            return f"to_hex({value})"
        if kind.name in FLOATS:
            return f"if({value} is not null, format('%s', {value}))"  # a cast gives 1.5E0
        if kind.name == "json":
            return f"json_format({value})"
        return (
            f"json_format({self._json(value, kind)})" if kind.members else super().text(value, kind)
        )

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        if kind.name in EQUAL_IS_IDENTICAL or kind.name == "varchar":
            return [value]
        return [f"nullif({encoded(value, kind)}, X'00')"]

    def any_item(self, items: str, item: str, condition: str) -> str:
        return f"coalesce(any_match({items}, {item} -> {condition}), false)"

    def repeats_item(self, items: str, item: str) -> str:
        return f"coalesce(cardinality(array_distinct({items})) < cardinality({items}), false)"

    def map_value(self, value: str, key: str) -> str:
        return f"element_at({value}, {key})"

    def number(self, text: str) -> str:
        if "e" in text:
            return text
        digits = len(text.lstrip("-0").replace(".", ""))
        # A longer number lies beyond every exact column, where a float compares just as well.
        return f"{text}e0" if digits > _MAX_DIGITS else f"decimal '{text}'" if digits > 18 else text

    def type_name(self, kind: DataType) -> str:
        return spelled(kind)

    def spellings(self) -> Mapping[Any, Any]:
        from dataraft_dbt.engines.trino.rule_sql import SPELLINGS

        return SPELLINGS

    def _json(self, value: str, kind: DataType) -> str:
        """Give SQL for a nested value as JSON."""
        if any(leaf.name == "blob" for leaf in kind.leaves()):
            return f"cast(to_hex(nullif({encoded(value, kind)}, X'00')) as json)"
        plain = ("boolean", "int", "bigint", "real", "double", "decimal", "json")
        texts = kind.map_leaves(lambda leaf: leaf if leaf.name in plain else DataType("varchar"))
        return f"cast(cast({value} as {spelled(texts)}) as json)"


def encoded(value: str, kind: DataType, depth: int = 0) -> str:
    """Give SQL for bytes that are equal only for identical values, and no prefix of another's."""
    return f"coalesce(concat(X'01', {_present(value, kind, depth)}), X'00')"


def _present(value: str, kind: DataType, depth: int) -> str:
    """Give SQL for the bytes of a value that is not NULL."""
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
    """Give SQL that concatenates the pieces, nested if they are too many for one call."""
    if len(pieces) > _MAX_PIECES:
        starts = range(0, len(pieces), _MAX_PIECES)
        return _joined([_joined(pieces[start : start + _MAX_PIECES]) for start in starts])
    return f"concat({', '.join(pieces)})" if len(pieces) > 1 else pieces[0]
