"""The triggers with which DuckDB refuses to change a table, in a file that can hold them."""

from __future__ import annotations

from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.standard import literal, quote

GUARD = "write_guard"
_REFUSAL = "select error('dataraft: releases and their ledger are immutable')"


def trigger(database: str, store: str, table: Relation, event: str) -> str:
    """Give the statement that creates a trigger which refuses one kind of change to a table.

    Its body names no database, because the file may be renamed.
    """
    body = _REFUSAL
    if table.schema == store and event == "update":
        # DuckDB won't ALTER the values of a table that a trigger reads.
        body += f" union all select 1 from {quote(store, table.name)} where false"
    return (
        f"create or replace trigger no_{event} before {event} "
        f"on {quote(database, table.schema, table.name)} "
        f"for each statement insert into {quote(store, GUARD)} {body}"
    )


def guarded_parts(session: Session, database: str, store: str) -> dict[str, bool]:
    """Map each part that refuses all writes to whether it refuses ALTER too. Older ones don't."""
    return dict(
        session.run(
            "select table_name, bool_or(contains(sql, ' UNION ALL ')) from duckdb_triggers() "
            f"where schema_name = {literal(store)} and database_name = {literal(database)} "
            "group by 1 having count(*) = 3"
        )
    )
