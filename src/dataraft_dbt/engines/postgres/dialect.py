"""PostgreSQL's spellings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dataraft_dbt.engines.names import split_for_shortening
from dataraft_dbt.engines.postgres.casts import spelled, try_cast
from dataraft_dbt.engines.sharing_dialect import SharingDialect
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL, JsonSql
from dataraft_dbt.sql.standard import literal, quote
from dataraft_dbt.sql.types import FLOATS, DataType, Field, engine_type


class _PostgresJson(JsonSql, frozen=True, kw_only=True):
    """PostgreSQL's SQL for looking inside JSON."""

    def member_named(self, value: str, name: str) -> str:
        return self.member.format(value, literal(name))

    def converted(self, value: str, as_type: str) -> str:
        text = self.convert.format(value)
        if as_type == "double":  # as a decimal, since floats have no `%`
            return f"cast({try_cast(text, DataType('double'))} as text)::numeric"
        return try_cast(text, engine_type(as_type))


def _all(path: str) -> str:
    """Give a template for the array of all the values at a JSON path."""
    return f"array(select jsonb_path_query(to_jsonb({{0}}), 'strict {path}', silent => true))"


JSON = _PostgresJson(
    member="(to_jsonb({0}) -> {1})",
    kind="nullif(jsonb_typeof(to_jsonb({0})), 'null')",
    items=_all("$[*]"),
    keys=_all("$.keyvalue().key"),
    values=_all("$.*"),
    convert="(to_jsonb({0}) #>> array[]::text[])",
)


_CAN_BE_GROUPED = EQUAL_IS_IDENTICAL | FLOATS | {"interval", "timetz", "jsonb"}
# Their wire format is quicker to make than text, and as fixed across versions and restores.
_SENT_AS_BINARY = frozenset(
    {"boolean", "smallint", "int", "bigint", "decimal", "varchar", "char", "blob", "uuid"}
    | {"date", "time", "timestamp", "timestamptz", "interval"}
)
_MAX_NAME_BYTES = 63
_CACHED_PATTERNS = 32
_PATTERN = re.compile(r"~\*? ('(?:[^']|'')*')")


class PostgresDialect(SharingDialect):
    """The SQL that shared code asks for, as PostgreSQL spells it."""

    name = "postgres"
    counts_distinct_quickly = False  # it sorts, and with one process
    has_dbt_types = True
    is_case_sensitive = True
    json = JSON
    fence = " offset 0"
    joins_on_any_condition = False
    hash_method = "sha256-sum-pg1"

    def stored_type(self, field: Field) -> DataType:
        """Give a column's type without an array's depth, which only its values have."""
        return engine_type(re.sub(r"(\[\])+", "[]", field.type))

    def object_name(self, name: str) -> str:
        """Fold a name to lower case, and shorten a long one, which the server would cut
        silently.
        """
        if len(name.lower().encode()) <= _MAX_NAME_BYTES:
            return name.lower()
        stem, ending = split_for_shortening(name.lower())
        return stem.encode()[: _MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending

    def json_text(self, document: str, key: str) -> str:
        # The server refuses a document with a NUL anywhere in it.
        return rf"replace({document}, '\u0000', '\u0020')::json ->> {literal(key)}"

    def seconds_since(self, utc: str) -> str:
        now = "statement_timestamp() at time zone 'UTC'"
        return f"floor(extract(epoch from ({now}) - {utc}))::bigint"

    def hash_sums(self, table: str, fields: Sequence[Field]) -> str:
        cells = ", ".join(
            quote("t", f.name) + ("" if f.data_type.name in _SENT_AS_BINARY else "::text")
            for f in fields
        )
        hashed = f"'x' || encode(substr(sha256(record_send(row({cells}))), 1, 16), 'hex')"
        # Without the OFFSET, each row would be hashed once for each sum.
        return (
            "select count(*), sum(bits::bit(64)::bigint), sum((bits << 64)::bit(64)::bigint) "
            f"from (select ({hashed})::bit(128) as bits from {table} as t offset 0) as hashes"
        )

    def bit_of(self, bits: str, number: str) -> str:
        """Give SQL for one bit of a number, spelled as the server gives it back in a view."""
        return f"({bits} >> ({number} & 63::bigint)::integer) & 1::bigint"

    def same_row(self, one: str, other: str, fields: Sequence[Field]) -> str:
        """Compare two rows by their stored bytes, which serves every type and tells 1.0
        from 1.00.
        """
        rows = (", ".join(quote(alias, field.name) for field in fields) for alias in (one, other))
        return " *= ".join(f"row({row})::record" for row in rows)

    def row_hash(self, fields: Sequence[Field]) -> str:
        values = ", ".join(self.identity(quote(f.name), f.data_type) for f in fields)
        return f"hash_record_extended(row({values}), 0)"

    def needs_its_text(self, field: Field) -> bool:
        """Say whether a column has a `numeric` with no size, where each value has its own scale."""
        return DataType("decimal") in field.data_type.leaves()

    def hashed_type(self, field: Field) -> str:
        return field.type

    def enforced_type(self, declared: str, *, is_view: bool) -> str:
        """Give what dbt enforces of a type: no array's size or depth, and in a view no
        size at all.
        """
        if "[" in declared:
            return "list"
        if not is_view:
            return declared
        name = declared.partition("(")[0]
        return "string" if name in ("varchar", "char") else name

    def fits_one_scan(self, aggregates: Sequence[str]) -> bool:
        # With more patterns than the server keeps compiled, it compiles each anew for every row.
        patterns = set(_PATTERN.findall(" ".join(aggregates)))
        is_cached = len(patterns) <= _CACHED_PATTERNS or len(aggregates) == 1
        return is_cached and super().fits_one_scan(aggregates)

    def search(self, text: str, pattern: str) -> str:
        from dataraft_dbt.engines.postgres.patterns import for_testing

        return f"({text} ~ {literal(for_testing(pattern))})"

    def is_nan(self, number: str) -> str:
        return f"({number} = 'NaN')"

    def can_be_nan(self, kind: DataType) -> bool:
        return kind.name in FLOATS or kind.name == "decimal"

    def text(self, value: str, kind: DataType) -> str:
        return f'(cast({value} as text) collate "C")'

    def identity(self, value: str, kind: DataType) -> str:
        is_plain = all(leaf.name in _CAN_BE_GROUPED for leaf in kind.leaves())
        return value if is_plain else self.text(value, kind)

    def items(self, value: str) -> str:
        return f"coalesce(array_length({value}, 1), cardinality({value}))"

    def type_name(self, kind: DataType) -> str:
        return spelled(kind)

    def spellings(self) -> Mapping[Any, Any]:
        from dataraft_dbt.engines.postgres.rule_sql import SPELLINGS

        return SPELLINGS
