"""Casts that carry every DuckDB value into Arrow whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import FLOATS, INTEGER_RANGES, TIMESTAMPS, DataType, Field

TEXT = DataType("varchar")
_HUGE = frozenset({"hugeint", "uhugeint"})
_NARROWED = DataType("decimal", ("38", "0"))
_HOURS_IN_NANOSECONDS = 2**63 // 3_600_000_000_000  # as many as an Arrow interval holds
EXACT_IN_ARROW = frozenset(
    {*INTEGER_RANGES.keys() - _HUGE, *FLOATS, *TIMESTAMPS, "decimal", "boolean", "varchar"}
    | {"blob", "date", "time", "time_ns", "interval"}
)


def cast_leaves(field: Field, change: Callable[[DataType], DataType]) -> str:
    """Give SQL that casts a column, with `change` applied to each plain type inside its own."""
    kind, column = field.data_type, quote(field.name)
    changed = kind.map_leaves(change)
    return column if changed == kind else f"cast({column} as {changed})"


def lossless_query(session: Session, sql: str) -> str:
    """Wrap a query so that Arrow holds all its values.

    128-bit integers become decimal(38,0) if they fit, and what Arrow can't hold becomes text.
    """
    fields = session.describe(sql)
    too_wide = _too_wide(session, sql, fields)
    columns = [
        f"{cast_leaves(field, _widely if field in too_wide else _narrowly)} as {quote(field.name)}"
        for field in fields
    ]
    return f"select {', '.join(columns)} from ({sql})"


def _too_wide(session: Session, sql: str, fields: Sequence[Field]) -> list[Field]:
    """List the columns with an integer or an interval that is too large for its Arrow type."""
    found = []
    for field in fields:
        names = {leaf.name for leaf in field.data_type.leaves()}
        if "interval" in names and _most_hours(session, sql, field) >= _HOURS_IN_NANOSECONDS:
            found.append(field)
        elif names & _HUGE:
            try:
                session.run(f"select max(hash({cast_leaves(field, _narrowly)})) from ({sql})")
            except QueryError:
                found.append(field)
    return found


def _most_hours(session: Session, sql: str, field: Field) -> int:
    """Give the largest number of hours in the time part of a column's intervals."""
    column = quote(field.name)
    if field.data_type.members:
        clocks = rf"regexp_extract_all(cast({column} as varchar), '(\d{{7,10}}):\d\d:', 1)"
        hours = f"list_max(cast({clocks} as bigint[]))"
    else:
        hours = f"abs(hour({column}))"
    return session.run(f"select max({hours}) from ({sql})")[0][0] or 0


def _narrowly(leaf: DataType) -> DataType:
    """Give the type that carries a plain type into Arrow, if no value is too large for it."""
    if leaf.name in _HUGE:
        return _NARROWED
    return leaf if leaf.name in EXACT_IN_ARROW or leaf.name in ("enum", "json") else TEXT


def _widely(leaf: DataType) -> DataType:
    """Give the type that carries a plain type into Arrow, whatever the size of its values."""
    return TEXT if leaf.name in _HUGE or leaf.name == "interval" else _narrowly(leaf)
