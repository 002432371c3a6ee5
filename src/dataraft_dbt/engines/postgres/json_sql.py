"""Looking inside a JSON value. `to_jsonb` takes json, jsonb and rows alike."""

from __future__ import annotations

from dataraft_dbt.engines.json_sql import JsonSql
from dataraft_dbt.engines.postgres.casts import try_cast
from dataraft_dbt.sql.text import literal
from dataraft_dbt.sql.types import DataType, engine_type


class _PostgresJson(JsonSql, frozen=True, kw_only=True):
    def member_named(self, value: str, name: str) -> str:
        return self.member.format(value, literal(name))

    def converted(self, value: str, as_type: str) -> str:
        text = self.convert.format(value)
        if as_type == "double":  # as a decimal, since floats have no `%`
            return f"cast({try_cast(text, DataType('double'))} as text)::numeric"
        return try_cast(text, engine_type(as_type))


def _all(path: str) -> str:
    return f"array(select jsonb_path_query(to_jsonb({{0}}), 'strict {path}', silent => true))"


JSON = _PostgresJson(
    member="(to_jsonb({0}) -> {1})",
    kind="nullif(jsonb_typeof(to_jsonb({0})), 'null')",
    items=_all("$[*]"),
    keys=_all("$.keyvalue().key"),
    values=_all("$.*"),
    convert="(to_jsonb({0}) #>> array[]::text[])",
)
