"""BigQuery's spellings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from dataraft_dbt.engines.bigquery.types import BIGNUMERIC, NUMERIC, in_common_names, spelled
from dataraft_dbt.engines.names import fitted
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL, Dialect
from dataraft_dbt.sql.patterns import to_re2
from dataraft_dbt.sql.text import Cell, Row
from dataraft_dbt.sql.types import FLOATS, INTEGERS, TEXT, DataType, Field, accepts

_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_IN_A_NAME, _IN_A_TEXT = (str.maketrans(_ESCAPES | {sign: f"\\{sign}"}) for sign in "`'")
_CELLS = {str: "string", int: "int64", date: "date", datetime: "datetime"}
_ALL_ROWS = 2**62
# The JSON of these hides nothing. That of a float hides the sign of a zero.
_HASHED_WHOLE = EQUAL_IS_IDENTICAL | {"varchar"}


class BigQueryDialect(Dialect):
    """The SQL that shared code asks for, as BigQuery spells it."""

    name = "bigquery"
    max_aggregates = 500
    is_case_sensitive = True
    has_text_lengths = False
    has_except_all = False
    has_values_lists = False
    finds_grouped_expressions = False
    without_copies = " distinct"
    any_order = " order by null"
    reading_privileges = frozenset(
        f"roles/bigquery.{role}" for role in ("dataviewer", "dataeditor", "dataowner", "admin")
    )
    hash_method = "sha256-bigquery-rows-1"

    def quote(self, *names: str | None) -> str:
        return ".".join(f"`{name.translate(_IN_A_NAME)}`" for name in names if name)

    def literal(self, value: Cell) -> str:
        written = super().literal(value)  # which refuses a NUL
        if isinstance(value, str):
            return f"'{value.translate(_IN_A_TEXT)}'"
        return written.replace("timestamp", "datetime")

    def moment(self, when: datetime, kind: DataType) -> str:
        plain = self.literal(when)
        in_utc = plain.replace("datetime", "timestamp").removesuffix("'") + "+00'"
        return in_utc if kind.name == "timestamptz" else plain

    def object_name(self, name: str) -> str:
        return fitted(name, r"[\w-]{1,250}")

    def schema_name(self, name: str) -> str:
        """Name a dataset without a leading underscore, for which BigQuery would hide it."""
        if not re.fullmatch(r"_?[A-Za-z0-9]\w*", name, re.ASCII):
            raise ConfigError(
                f"BigQuery can't have a dataset {name!r}. Use only the letters A to Z, digits and "
                "`_` in the `namespace` and the `layers`."
            )
        return name.lower().removeprefix("_")

    def unquoted(self, name: str) -> str:
        return name

    def takes_column(self, name: str, kind: str = "int") -> bool:
        return not re.search(r'[!"$()*,./;?@\[\\\]^`{}~]', name)

    def rows_literal(self, rows: Iterable[Row], names: Sequence[str]) -> str:
        """Write the rows as an array of structs, in which even a NULL needs its column's type."""
        listed = list(rows)
        kinds = [
            next((_CELLS[type(cell)] for cell in column if cell is not None), "string")
            for column in zip(*listed, strict=True)
        ]

        def cells(row: Row) -> list[str]:
            pairs = zip(row, kinds, strict=True)
            return [f"cast(null as {k})" if c is None else self.literal(c) for c, k in pairs]

        first, *others = map(cells, listed)
        named = list(map("{} as {}".format, first, names))
        structs = ", ".join(f"struct({', '.join(row)})" for row in (named, *others))
        return f"unnest([{structs}])"

    def paging(self, limit: int | None, offset: int | None) -> str:
        if offset is None:
            return super().paging(limit, offset)
        return f" limit {_ALL_ROWS if limit is None else limit} offset {offset}"

    def commenting(self, view: str, texts: Iterable[tuple[str, str]]) -> list[str]:
        return []

    def json_text(self, document: str, key: str) -> str:
        return f"json_value({document}, {self.literal(f'$.{key}')})"

    def seconds_since(self, utc: str) -> str:
        return f"timestamp_diff(current_timestamp(), timestamp({utc}, 'UTC'), second)"

    def row_hash(self, fields: Sequence[Field]) -> str:
        members = ", ".join(f"{self.quote(f.name)} as c{place}" for place, f in enumerate(fields))
        return f"to_hex(sha256(to_json_string(struct({members}))))"

    def sums_of_hashes(self, hashes: str) -> list[str]:
        return [f"sum({_word(hashes, start)})" for start in (1, 13, 25, 37, 49)]

    def unhashed(self, hashes: str, fields: Sequence[Field]) -> list[str] | None:
        """Give, for each column of floats, a sum over the rows in which it is a negative zero."""
        floats = [self.quote(field.name) for field in fields if field.type == "double"]
        others = (field.data_type for field in fields if field.type != "double")
        if any(leaf.name not in _HASHED_WHOLE for kind in others for leaf in kind.leaves()):
            return None
        word = _word(hashes, 1)
        return [f"sum(if({f} = 0 and ieee_divide(1, {f}) < 0, {word}, 0))" for f in floats]

    def cast(self, value: str, kind: DataType) -> str:
        """Give SQL for the value as a type. A cast takes no size, so a decimal is rounded."""
        plain = super().cast(value, kind)
        is_sized = kind.name == "decimal" and kind.parameters
        return f"round({plain}, {kind.parameters[1]})" if is_sized else plain

    def mod(self, number: str, divisor: str) -> str:
        return f"mod({number}, {self.number(divisor)})"

    def truncated(self, time: str, unit: str) -> str:
        return f"datetime_trunc({time}, {unit})"

    def search(self, text: str, pattern: str) -> str:
        return f"regexp_contains({text}, {self.literal(to_re2(pattern))})"

    def is_nan(self, number: str) -> str:
        return f"is_nan({number})"

    def text(self, value: str, kind: DataType) -> str:
        if kind.name == "varchar":
            return f"collate({value}, '')"
        if kind.name == "timestamptz":
            return f"({self.text(f'''datetime({value}, 'UTC')''', DataType('timestamp'))} || '+00')"
        if kind.name in ("timestamp", "time"):  # whose fraction has three digits or six
            return rf"regexp_replace(cast({value} as string), r'(\.\d*[1-9])0+$', r'\1')"
        if kind.name == "blob":
            return f"to_hex({value})"
        if kind.members or kind.name == "json" or not kind.is_known:
            return f"if({value} is null, null, to_json_string({value}))"
        return f"cast({value} as string)"

    def uncollated(self, value: str, kind: DataType) -> str:
        return self.text(value, kind) if kind.name == "varchar" else value

    def identity(self, value: str, kind: DataType) -> str:
        is_plain = kind.name in EQUAL_IS_IDENTICAL | FLOATS
        return value if is_plain else self.text(value, kind)

    def window_key(self, identity: str, kind: DataType) -> str:
        """Give a float as its text, since BigQuery partitions no window by floats."""
        return self.text(f"({identity} + 0)", kind) if kind.name in FLOATS else identity

    def items(self, value: str) -> str:
        return f"array_length({value})"

    def any_item(self, items: str, item: str, condition: str) -> str:
        return f"exists (select 1 from unnest({items}) as {item} where {condition})"

    def repeats_item(self, items: str, item: str) -> str:
        groups = f"group by to_json_string({item}) having count(*) > 1"
        return f"exists (select 1 from unnest({items}) as {item} {groups})"

    def number(self, text: str) -> str:
        """Write a number in the narrowest exact type. With a point alone, it would be a float."""
        if "e" in text or ("." not in text and abs(int(text)) < 2**63):
            return text
        whole, _, fraction = format(Decimal(text), "f").lstrip("-").partition(".")
        digits, scale = len(whole), len(fraction.rstrip("0"))
        if digits > 38 or scale > 38:  # beyond every exact column, where a float compares as well
            return f"cast('{text}' as float64)"
        return f"{spelled(DataType('decimal', (str(digits + scale), str(scale))))} '{text}'"

    def type_name(self, kind: DataType) -> str:
        return spelled(kind)

    def has_type(self, field: Field, declared: DataType) -> bool:
        """Say whether a column has a declared type, or the type of BigQuery's that holds it."""

        def stored(leaf: DataType) -> DataType:
            if leaf.name == "decimal" and leaf.parameters:
                return NUMERIC if spelled(leaf) == "numeric" else BIGNUMERIC
            if leaf.name in INTEGERS and spelled(leaf) == "int64":
                return DataType("bigint")
            return {"real": DataType("double"), "varchar": TEXT}.get(leaf.name, leaf)

        actual = field.data_type
        is_wider = declared.name == "decimal" and actual == BIGNUMERIC
        return is_wider or accepts(declared.map_leaves(stored), actual)

    def common_type(self, declared: str) -> str:
        return in_common_names(declared)

    def enforced_type(self, declared: str, *, is_view: bool) -> str:
        return re.sub(r"decimal\(.*?\)", "decimal", declared)

    def spellings(self) -> Mapping[Any, Any]:
        from dataraft_dbt.engines.bigquery.rule_sql import SPELLINGS

        return SPELLINGS


def _word(hashes: str, start: int) -> str:
    """Give SQL for 48 bits of a hash, as a number whose sum can't overflow."""
    return f"cast(cast('0x' || substr({hashes}, {start}, 12) as int64) as numeric)"
