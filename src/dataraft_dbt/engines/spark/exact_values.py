"""SQL for exact forms of a value, which no setting and no version of Java changes."""

from __future__ import annotations

from collections.abc import Callable

from dataraft_dbt.engines.spark.types import quote
from dataraft_dbt.sql.types import FLOATS, DataType

_PLAIN_SCALE = 6  # with more places, a small decimal's text has an exponent unless ANSI mode is on


def as_number(value: str, kind: DataType) -> str | None:
    """Give SQL for a date's days or a timestamp's microseconds since 1970. None for other types."""
    if kind.name == "timestamp":  # `unix_micros` would take it in the session's time zone
        minutes = f"unix_date(cast({value} as date)) * 1440L + hour({value}) * 60 + minute({value})"
        return f"(({minutes}) * 60000000L + cast(extract(second from {value}) * 1000000 as bigint))"
    return {"date": f"unix_date({value})", "timestamptz": f"unix_micros({value})"}.get(kind.name)


def encoded(value: str, kind: DataType, depth: int = 0) -> str:
    """Give SQL for a text that is equal only for identical values, and no prefix of another's."""
    return f"coalesce(concat({_present(value, kind, depth)}, ','), '~')"


def _present(value: str, kind: DataType, depth: int) -> str:
    """Give SQL for the text of a value that is not NULL."""
    item = f"item{depth}"
    if kind.name == "struct":
        pieces = (encoded(f"{value}.{quote(name)}", one, depth) for name, one in kind.members)
        return f"if({value} is null, null, concat('(', {', '.join(pieces)}, ')'))"
    if kind.name == "list":
        items = f"transform({value}, {item} -> {encoded(item, kind.members[0][1], depth + 1)})"
        return f"concat('[', array_join({items}, ''), ']')"
    if kind.name == "map":
        pair = encoded(item, entry_type(kind), depth + 1)
        items = f"array_sort(transform(map_entries({value}), {item} -> {pair}))"
        return f"concat('[', array_join({items}, ''), ']')"
    if kind.name in FLOATS:
        # The hash of one 64-bit number is as unique as the number. It drops only a zero's sign.
        bits = f"cast(xxhash64(cast({value} as double)) as string)"
        return (
            f"case when {value} = 0 then cast({value} as string) when {value} <> 0 then {bits} end"
        )
    if kind.name == "decimal" and int(kind.parameters[1]) > _PLAIN_SCALE:
        digits = f"regexp_replace(cast({value} as string), 'E.*|[.]', '')"
        return f"regexp_replace({digits}, '^(-?)0+', '$1')"
    if kind.name in ("varchar", "char", "variant"):
        text = f"to_json({value})" if kind.name == "variant" else without_collation(value)
        return f"concat(cast(octet_length({text}) as string), ':', {text})"
    if kind.name == "blob":
        return f"hex({value})"
    return f"cast({as_number(value, kind) or value} as string)"


def without_collation(text: str) -> str:
    """Give SQL for a text that compares by its bytes. Not every server knows COLLATE."""
    return f"cast(cast({text} as binary) as string)"


def entry_type(kind: DataType) -> DataType:
    """Give the type of the entries of a map."""
    (_, key), (_, value) = kind.members
    return DataType("struct", members=(("key", key), ("value", value)))


def with_leaves(
    value: str, kind: DataType, change: Callable[[str, DataType], str], depth: int = 0
) -> str:
    """Give SQL for a value with each plain part changed, and each map as a list of its entries.

    A struct's members are named `m0`, `m1` and so on.
    """
    item = f"item{depth}"
    if kind.name == "struct":
        members = (
            f"'m{place}', {with_leaves(f'{value}.{quote(name)}', one, change, depth)}"
            for place, (name, one) in enumerate(kind.members)
        )
        return f"if({value} is null, null, named_struct({', '.join(members)}))"
    if kind.name == "list":
        inner = with_leaves(item, kind.members[0][1], change, depth + 1)
        return f"transform({value}, {item} -> {inner})"
    if kind.name == "map":
        inner = with_leaves(item, entry_type(kind), change, depth + 1)
        return f"transform(map_entries({value}), {item} -> {inner})"
    return change(value, kind)
