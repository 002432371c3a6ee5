"""Statements that every engine spells alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataraft_dbt.engines.protocol import Engine
from dataraft_dbt.engines.storage import Change, Table
from dataraft_dbt.sql.text import Cell, literals, quote, quote_all


def create_table(engine: Engine, table: Table) -> str:
    lines = [f"{quote(column.name)} {column.type}" for column in table.columns]
    if table.key:
        lines.append(f"primary key ({quote_all(table.key)})")
    return f"create table {engine.qualified(table.relation)} ({', '.join(lines)})"


def values(rows: Sequence[tuple[Cell, ...]]) -> str:
    return "values " + ", ".join(f"({literals(row)})" for row in rows)


def row_changes(engine: Engine, change: Change) -> Iterator[str]:
    for table, rows in change.insert.items():
        if rows:
            yield f"insert into {engine.qualified(table.relation)} {values(rows)}"
    for table, (column, doomed) in change.delete.items():
        if doomed:
            condition = f"{quote(column)} in ({literals(doomed)})"
            yield f"delete from {engine.qualified(table.relation)} where {condition}"
