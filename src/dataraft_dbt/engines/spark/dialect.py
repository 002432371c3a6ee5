"""Spark's spellings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from dataraft_dbt.engines.names import fitted
from dataraft_dbt.engines.pattern_tokens import to_java
from dataraft_dbt.engines.spark import types
from dataraft_dbt.engines.spark.exact_values import as_number, encoded
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL, Dialect
from dataraft_dbt.sql.text import Cell
from dataraft_dbt.sql.types import DataType, Field, accepts

_MAX_DIGITS = 38


class SparkDialect(Dialect):
    """The SQL that shared code asks for, as Spark spells it.

    Attributes:
        widened: The types that a table stores as wider ones.
    """

    name = "spark"
    max_aggregates = 400
    has_text_lengths = False
    counts_distinct_quickly = False  # each one repeats all the rows
    any_order = " order by 1"
    hash_method = "sha256-spark-rows-1"
    widened: ClassVar = dict.fromkeys(("tinyint", "smallint"), DataType("int"))

    def quote(self, *names: str | None) -> str:
        return types.quote(*names)

    def literal(self, value: Cell) -> str:
        return types.literal(value)

    def object_name(self, name: str) -> str:
        return fitted(name, r"[a-z0-9_]{1,128}")  # what a Hive metastore takes

    def takes_column(self, name: str, kind: str = "int") -> bool:
        return kind != "time"

    def paging(self, limit: int | None, offset: int | None) -> str:
        return super().paging(limit, None) + super().paging(None, offset)

    def commenting(self, view: str, texts: Iterable[tuple[str, str]]) -> list[str]:
        return []  # no statement comments on a view's column

    def json_text(self, document: str, key: str) -> str:
        return f"get_json_object({document}, {self.literal(f'$.{key}')})"

    def seconds_since(self, utc: str) -> str:
        then = as_number(utc, DataType("timestamp"))
        return f"((unix_micros(current_timestamp()) - {then}) div 1000000)"

    def row_hash(self, fields: Sequence[Field]) -> str:
        """Give SQL for a row's SHA-256. Spark's own hashes can't tell which column was NULL."""
        pieces = (encoded(self.quote(field.name), field.data_type) for field in fields)
        return f"sha2(concat({', '.join(pieces)}), 256)"

    def sums_of_hashes(self, hashes: str) -> list[str]:
        words = (f"conv(substr({hashes}, {start}, 15), 16, 10)" for start in (1, 16, 31, 46))
        return [f"sum(cast(cast({word} as bigint) as decimal(22, 0)))" for word in words]

    def unhashed(self, hashes: str, fields: Sequence[Field]) -> list[str] | None:
        leaves = {leaf.name for field in fields for leaf in field.data_type.leaves()}
        return None if "variant" in leaves else []  # whose text hides a value's type

    def search(self, text: str, pattern: str) -> str:
        return f"({text} rlike {self.literal(to_java(pattern))})"

    def is_nan(self, number: str) -> str:
        return f"if({number} is null, null, isnan({number}))"

    def text(self, value: str, kind: DataType) -> str:
        if kind.name == "blob":
            return f"hex({value})"
        if kind.name == "timestamptz":
            utc = f"convert_timezone(current_timezone(), 'UTC', cast({value} as timestamp_ntz))"
            return f"concat(cast({utc} as string), '+00')"
        if kind.members or kind.name == "variant":
            return f"to_json({value}, {_JSON_OPTIONS})"
        if kind.name in ("varchar", "char"):
            return self.uncollated(value, kind)
        return f"cast({value} as string)"

    def trimmed(self, text: str, end: Literal["leading", "trailing"], character: str) -> str:
        return f"trim({end} {self.literal(character)} from {text})"  # `ltrim` takes the text last

    def identity(self, value: str, kind: DataType) -> str:
        """Give SQL for a key. A nested value may hold a map, which can't be grouped."""
        is_nested = bool(kind.members) or kind.name == "variant"
        return self.distinguishing(value, kind)[0] if is_nested else self.uncollated(value, kind)

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        if kind.name in EQUAL_IS_IDENTICAL or kind.name == "varchar":
            return [self.uncollated(value, kind)]
        return [f"nullif({encoded(value, kind)}, '~')"]

    def is_in_query(self, value: str, query: str) -> str:
        """Give `in` with its NULLs. Outside WHERE, Spark's own is false where it is unknown."""
        rows, nulls = (
            f"(select {count} from ({query}) as among(v))"
            for count in ("count(*)", "count_if(v is null)")
        )
        is_unknown = f"{nulls} > 0 or ({value} is null and {rows} > 0)"
        return (
            f"case when {value} in ({query}) then true when {is_unknown} then null else false end"
        )

    def items(self, value: str) -> str:
        return f"nullif(size({value}), -1)"

    def any_item(self, items: str, item: str, condition: str) -> str:
        return f"coalesce(exists({items}, {item} -> {condition}), false)"

    def repeats_item(self, items: str, item: str) -> str:
        return f"coalesce(size(array_distinct({items})) < size({items}), false)"

    def map_value(self, value: str, key: str) -> str:
        return f"try_element_at({value}, {key})"

    def number(self, text: str) -> str:
        digits = len(text.lstrip("-0").replace(".", ""))
        # A longer number lies beyond every exact column, where a float compares just as well.
        return f"{text}d" if digits > _MAX_DIGITS else text

    def type_name(self, kind: DataType) -> str:
        return types.spelled(kind)

    def stored_type(self, field: Field) -> DataType:
        return types.stored_type(field, self.widened)

    def has_type(self, field: Field, declared: DataType) -> bool:
        """Say whether a column has a declared type. Spark's own `timestamp` has a time zone."""

        def as_stored(leaf: DataType) -> DataType:
            zoned = DataType("timestamptz") if leaf == DataType("timestamp") else leaf
            return self.widened.get(leaf.name, zoned)

        kinds = declared, declared.map_leaves(as_stored)
        return any(accepts(kind, field.data_type) for kind in kinds)

    def common_type(self, declared: str) -> str:
        return types.common_type(re.sub(r"\s*([<>,:])\s*", r"\1", declared.strip()))

    def spellings(self) -> Mapping[Any, Any]:
        from dataraft_dbt.engines.spark.rule_sql import SPELLINGS

        return SPELLINGS


# Without these, JSON would lose microseconds and members that are NULL.
_JSON_OPTIONS = (
    "map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSx', 'timeZone', 'UTC', "
    "'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS', 'ignoreNullFields', 'false')"
)
