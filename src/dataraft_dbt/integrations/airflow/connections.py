"""From Airflow's connections to a lake, and to a dbt Cloud account."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from dataraft_dbt.errors import ConfigError
from dataraft_dbt.integrations.airflow.compat import BaseHook
from dataraft_dbt.lake.config import LakeConfig

if TYPE_CHECKING:
    from dataraft_dbt.dbt.artifacts import BuildResult
    from dataraft_dbt.dbt.cloud.client import DbtCloud

# Extras that only Airflow's own PostgreSQL hook understands. The rest are libpq's.
_HOOK_EXTRAS = frozenset({"cursor", "sqlalchemy_scheme", "sqlalchemy_query", "dialect"})


def find_lake(operator: Any, build: BuildResult | None = None) -> LakeConfig:
    """From an operator's `lake` or `lake_conn_id`, or else the dbt profile."""
    if operator.lake is not None and operator.lake_conn_id:
        raise ConfigError("Give either `lake` or `lake_conn_id`.")
    if isinstance(operator.lake, LakeConfig):
        return operator.lake
    return LakeConfig.from_project(
        operator.project_dir,
        target=operator.target,
        profiles_dir=operator.profiles_dir,
        location=lake_location(operator.lake_conn_id) if operator.lake_conn_id else operator.lake,
        build=build,
    )


def lake_location(conn_id: str) -> str:
    connection = BaseHook.get_connection(conn_id)
    kind, extra = connection.conn_type, connection.extra_dejson
    if kind == "postgres":
        options = {key: value for key, value in extra.items() if key not in _HOOK_EXTRAS}
        return _url("postgresql", connection, connection.schema, options)
    if kind == "trino":
        certificate = extra["verify"] if isinstance(extra.get("verify"), str) else None
        options = {"http_scheme": extra.get("protocol"), "cert": certificate}
        return _url("trino", connection, extra.get("catalog"), options)
    if kind in ("duckdb", "fs", "generic") and (path := extra.get("path") or connection.host):
        return str(path)
    raise ConfigError(
        f"The connection {conn_id!r} names no lake. Give one of type postgres or trino, or one of "
        "type duckdb, fs or generic whose host is the path of a DuckDB file."
    )


def _url(scheme: str, connection: Any, database: str | None, options: dict[str, Any]) -> str:
    if not connection.host:
        raise ConfigError(f"The connection {connection.conn_id!r} has no host. Add it.")
    user = quote(connection.login or "", safe="")
    user += f":{quote(connection.password, safe='')}" if connection.password else ""
    host = connection.host
    host = f"[{host}]" if host.count(":") > 1 else quote(host, safe=":")
    host += f":{connection.port}" if connection.port else ""
    query = urlencode({k: v for k, v in options.items() if v is not None}, quote_via=quote)
    url = f"{scheme}://{user}{'@' * bool(user)}{host}/{quote(database or '', safe='')}"
    return f"{url}?{query}" if query else url


def cloud_account(conn_id: str, account_id: int | str | None) -> DbtCloud:
    """Read as the dbt Cloud provider reads it, so that one connection serves both."""
    from dataraft_dbt.dbt.cloud.client import DEFAULT_HOST, DbtCloud

    connection = BaseHook.get_connection(conn_id)
    if not (connection.password and (account_id := account_id or connection.login)):
        raise ConfigError(
            f"The connection {conn_id!r} needs the token as its password, and the account's id "
            "as its login unless `account_id` is given."
        )
    return DbtCloud(
        account_id,
        connection.password,
        host=connection.host or DEFAULT_HOST,
        proxy=(connection.extra_dejson.get("proxies") or {}).get("https"),
    )
