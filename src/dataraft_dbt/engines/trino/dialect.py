"""Trino's spellings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dataraft_dbt.engines.dialect import EQUAL_IS_IDENTICAL, Dialect
from dataraft_dbt.engines.trino.digest import encoded
from dataraft_dbt.engines.trino.patterns import to_java
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.sql.text import literal
from dataraft_dbt.sql.types import FLOATS, DataType

if TYPE_CHECKING:
    from dataraft_dbt.engines.translation.values import Signature, Spelling

_MAX_DIGITS = 38


class TrinoDialect(Dialect):
    name = "trino"
    max_aggregates = 200  # each scan is compiled into one Java class, which has a size limit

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

    def spellings(self) -> Mapping[Signature, Spelling]:
        from dataraft_dbt.engines.trino.rule_sql import SPELLINGS

        return SPELLINGS

    def _json(self, value: str, kind: DataType) -> str:
        if any(leaf.name == "blob" for leaf in kind.leaves()):
            return f"cast(to_hex(nullif({encoded(value, kind)}, X'00')) as json)"
        plain = ("boolean", "int", "bigint", "real", "double", "decimal", "json")
        texts = kind.map_leaves(lambda leaf: leaf if leaf.name in plain else DataType("varchar"))
        return f"cast(cast({value} as {spelled(texts)}) as json)"
