"""Casts to and from text that give what DuckDB's give."""

from __future__ import annotations

from typing import Any

from sqlglot import exp

from dataraft_dbt.engines.inference import type_of
from dataraft_dbt.engines.rewriting import verbatim
from dataraft_dbt.engines.trino.types import spelled
from dataraft_dbt.sql.types import FLOATS, NUMBERS, TEXTS

_FLOAT = (
    "case when is_nan(:a) then 'nan' when is_infinite(:a) then if(:a > 0, 'inf', '-inf') "
    "when :a = 0 then format('%s', :a) when abs(:a) >= 0.0001 and abs(:a) < 1e16 "
    r"then regexp_replace(cast(cast(:a as decimal(38,21)) as varchar), '(\.\d+?)0*$', '$1') "
    "when :a is not null then regexp_replace(replace(replace(replace(format('%s', :a), "
    r"'.0E', 'E'), 'E', 'e+'), '+-', '-'), 'e-(\d)$', 'e-0$1') end"
)
_CLOCK = r"regexp_replace(cast(cast({} as {}(6)) as varchar), '\.?0*$', '')"
_TEXTS = {
    **dict.fromkeys(FLOATS, _FLOAT),
    "time": _CLOCK.format(":a", "time"),
    "timestamp": _CLOCK.format(":a", "timestamp"),
    "timestamptz": _CLOCK.format(":a at time zone 'UTC'", "timestamp") + " || '+00'",
}
_NUMBER = r"'^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$'"


def cast(node: Any) -> exp.Expression | None:
    kind, value = node.meta["type"], node.this
    if kind.name in TEXTS and type_of(value) in _TEXTS:
        return verbatim("trino", _TEXTS[type_of(value)], value)
    if kind.name in NUMBERS - FLOATS and (type_of(value) in TEXTS or value.is_string):
        to = node.to.sql("trino")
        last = f"{'try_cast' if isinstance(node, exp.TryCast) else 'cast'}(trim(:a) as {to})"
        # Trino reads neither a fraction as an integer, nor an exponent as an exact number.
        loose = f"if(regexp_like(trim(:a), {_NUMBER}), try_cast(cast(trim(:a) as double) as {to}))"
        return verbatim("trino", f"coalesce(try_cast(trim(:a) as {to}), {loose}, {last})", value)
    if kind.name in ("timestamp", "timestamptz", "time") and not kind.parameters:
        # A bare time type has milliseconds in Trino.
        node.set("to", exp.DataType.build(spelled(kind), dialect="trino"))
    return None
