"""How each engine looks inside a JSON value."""

from __future__ import annotations

from msgspec import Struct

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import literal


class JsonSql(Struct, frozen=True, kw_only=True):
    """Templates in which `{0}` is the JSON value.

    Attributes:
        member: The member at the JSON pointer `{1}`.
        kind: One of string, number, boolean, array and object; NULL for either sort of null.
        items: An array's items as a SQL list; `keys` and `values` likewise for an object.
        convert: A scalar as the SQL type `{1}`, or NULL if it isn't one.
    """

    member: str
    kind: str
    items: str
    keys: str
    values: str
    convert: str

    def converted(self, value: str, as_type: str) -> str:
        return self.convert.format(value, as_type)

    def member_named(self, value: str, name: str) -> str:
        return self.member.format(value, literal("/" + name.replace("~", "~0").replace("/", "~1")))


_BY_DIALECT = {
    "duckdb": JsonSql(
        member="json_extract({0}, {1})",
        kind="nullif(regexp_replace(replace(lower(json_type({0})), 'varchar', 'string'), "
        "'u?bigint|double', 'number'), 'null')",
        items="json_extract({0}, '$[*]')",
        keys="json_extract(to_json(json_keys({0})), '$[*]')",
        values="json_extract({0}, '$.*')",
        convert="try_cast(json_extract_string({0}, '$') as {1})",
    ),
}


def json_sql(dialect: str) -> JsonSql:
    if dialect == "postgres":
        from dataraft_dbt.engines.postgres.json_sql import JSON

        return JSON
    if dialect not in _BY_DIALECT:
        raise ContractError(f"a rule can't look inside JSON on {dialect}. Write it as a SQL rule.")
    return _BY_DIALECT[dialect]
