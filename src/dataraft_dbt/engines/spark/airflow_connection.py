"""The lake that an Airflow connection of type hiveserver2 leads to."""

from __future__ import annotations

from typing import Any

from dataraft_dbt.engines.urls import url_of


def location_of(connection: Any) -> str:
    """Give the connection as a URL, with the extras that Airflow's HiveServer2 hook reads."""
    extra = connection.extra_dejson
    auth = str(extra.get("auth_mechanism") or "NONE").replace("GSSAPI", "KERBEROS")
    service = extra.get("kerberos_service_name", "hive") if auth == "KERBEROS" else None
    return url_of("spark", connection, None, {"auth": auth, "kerberos_service_name": service})
