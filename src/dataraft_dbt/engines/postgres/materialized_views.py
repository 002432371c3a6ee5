"""Whether a materialized view has a given query, by the server's own reading of both."""

from __future__ import annotations

from collections.abc import Mapping

import psycopg

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.sql.standard import literal, literals

_SCRATCH = "pg_temp.dataraft_query"


def has_query(session: Session, view: str, sql: str, settings: Mapping[str, str]) -> bool | None:
    """Say whether a materialized view, given by its quoted name, has this query.

    Gives None if there is no telling, as when this role or connection can't make a temporary view.
    """
    with session.in_use, session.atomically(first="savepoint comparing"):
        for pair in settings.items():
            session.run(f"select set_config({literals(pair)}, true)")
        statement = f"create temporary view {_SCRATCH} as (\n{sql.strip().rstrip(';')}\n)"
        try:
            # In binary mode the server takes only one statement.
            session.cursor.execute(statement.encode(), prepare=False, binary=True)
        except psycopg.Error:
            session.run("rollback to comparing")
            return None
        stored, wanted = _definition(session, view), _definition(session, _SCRATCH)
        session.run("rollback to comparing")
    if stored[0] is None:
        return None
    # The server spells out `*`, so the same SQL reads otherwise once its table has a new column.
    if "*" in sql and set(stored[1]) < set(wanted[1]):
        return None
    return stored[0] == wanted[0]


def _definition(session: Session, view: str) -> tuple[str | None, list[str]]:
    """Give a view's query as the server prints it, and its column names."""
    found = f"to_regclass({literal(view)})"
    [(query, columns)] = session.run(
        f"select pg_get_viewdef({found}), array(select attname::text from pg_attribute "
        f"where attrelid = {found} and attnum > 0)"
    )
    return query, columns
