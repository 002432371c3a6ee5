"""What happens to be true of a table today, as keys that a contract could adopt."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.sql.types import INTEGERS, NUMBERS, TEXTS, Field

_FEW_VALUES = 12
_ROWS_PER_VALUE = 5  # fewer, and the values are the data rather than its categories


def observe(engine: Engine, table: Readable) -> dict[str, dict[str, Any]]:
    """Give, for each column, the contract keys that its present values would satisfy."""
    return {
        field.name: _observe(engine, table, field) if table.rows else {} for field in table.fields
    }


def _observe(engine: Engine, table: Readable, field: Field) -> dict[str, Any]:
    """Find whether a column is never NULL or unique, and its range or its few values."""
    column, kind, source = (
        engine.dialect.quote(field.name),
        field.data_type,
        f"{table.table} as this",
    )
    [(present,)] = engine.rows(f"select count({column}) from {source}")
    found: dict[str, Any] = {"nullable": False} if present == table.rows else {}
    may_show = present and field.name.lower() not in table.sensitive
    if kind.name in NUMBERS and may_show:
        ends = [engine.dialect.text(f"{end}({column})", kind) for end in ("min", "max")]
        [(low, high)] = engine.rows(f"select {', '.join(ends)} from {source}")
        if low[-1].isdigit() and high[-1].isdigit():  # neither NaN nor infinity
            found |= {"min": _number(low), "max": _number(high)}
    if kind.name in TEXTS | INTEGERS | {"uuid"} and present > 1:
        value = engine.dialect.identity(column, kind)
        groups = f"select {value} as v from {source} where {column} is not null group by 1"
        [(distinct,)] = engine.rows(f"select count(*) from ({groups}) as g")
        if distinct == present:
            found["unique"] = True
        elif (
            may_show
            and kind.name in TEXTS
            and distinct <= min(_FEW_VALUES, present // _ROWS_PER_VALUE)
        ):
            found["values"] = sorted(text for (text,) in engine.rows(groups))
    return found


def _number(text: str) -> int | float | str:
    """Give a number's text as an int or a float if that is exact, and otherwise unchanged."""
    if text.lstrip("-").isdigit():
        return int(text)
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else text
