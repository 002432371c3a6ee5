"""The lake that an Airflow connection of type databricks leads to."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from dataraft_dbt.engines.databricks.connection import address_in
from dataraft_dbt.engines.urls import url_of
from dataraft_dbt.errors import ConfigError


def location_of(connection: Any) -> str:
    """Give the connection as a URL, with the credentials that the Databricks provider would use."""
    extra, login, secret = connection.extra_dejson, connection.login, connection.password
    if not (extra.get("http_path") and extra.get("catalog")):
        raise ConfigError(
            f"The connection {connection.conn_id!r} lacks the extra `http_path` or `catalog`."
        )
    options, token = {"http_path": extra["http_path"]}, extra.get("token")
    if not token and extra.get("azure_tenant_id"):
        options |= {"azure_client_id": login, "azure_client_secret": secret}
        options["azure_tenant_id"] = extra["azure_tenant_id"]
    elif not token and str(extra.get("service_principal_oauth")).lower() == "true":
        options |= {"client_id": login, "client_secret": secret}
    else:
        token = token or secret
    host, port, _ = address_in({"host": extra.get("host") or connection.host})
    server = SimpleNamespace(
        conn_id=connection.conn_id,
        host=host,
        port=connection.port or port,
        login="token",
        password=token,
    )
    return url_of("databricks", server, extra["catalog"], options)
