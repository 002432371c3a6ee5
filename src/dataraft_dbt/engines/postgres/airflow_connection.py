"""The lake that an Airflow connection of type postgres leads to."""

from __future__ import annotations

from typing import Any

from dataraft_dbt.engines.urls import url_of

# Extras that only Airflow's own PostgreSQL hook understands. The rest are libpq's.
_HOOK_EXTRAS = frozenset({"cursor", "sqlalchemy_scheme", "sqlalchemy_query", "dialect"})


def location_of(connection: Any) -> str:
    """Give the connection as a URL, with those of its extras that libpq takes."""
    options = {k: v for k, v in connection.extra_dejson.items() if k not in _HOOK_EXTRAS}
    return url_of("postgresql", connection, connection.schema, options)
