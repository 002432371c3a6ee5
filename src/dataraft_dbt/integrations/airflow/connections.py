"""From Airflow's connections to a lake, and to a dbt Cloud account."""

from __future__ import annotations

import json
import os
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.integrations.airflow.compat import BaseHook
from dataraft_dbt.lake.arguments import refuse_blanks
from dataraft_dbt.lake.locate import LakeConfig

if TYPE_CHECKING:
    from dataraft_dbt.dbt.artifacts import BuildResult
    from dataraft_dbt.dbt.cloud.client import DbtCloud

# Extras that only Airflow's own PostgreSQL hook understands. The rest are libpq's.
_HOOK_EXTRAS = frozenset({"cursor", "sqlalchemy_scheme", "sqlalchemy_query", "dialect"})
# The extras of Airflow's Trino hook, and what a lake's URL calls each.
_TRINO_EXTRAS = {
    "protocol": "http_scheme",
    "verify": "cert",
    "kerberos__ca_bundle": "cert",
    "kerberos__config": "krb5_config",
    "certs__client_cert_path": "client_certificate",
    "certs__client_key_path": "client_private_key",
    **{key: key for key in ("source", "timezone", "roles")},
    **{key: key for key in ("session_properties", "client_tags", "extra_credential")},
    **{f"kerberos__{key}": key for key in ("principal", "service_name", "hostname_override")},
    **{f"kerberos__{key}": key for key in ("mutual_authentication", "force_preemptive")},
    **{f"kerberos__{key}": key for key in ("sanitize_mutual_error_response", "delegate")},
}
_SNOWFLAKE_EXTRAS = {
    "private_key_file": "private_key_path",
    "private_key_content": "private_key",
    **{key: key for key in ("warehouse", "role", "authenticator", "token", "host", "port")},
    **{key: key for key in ("protocol", "proxy_host", "proxy_port", "workload_identity_provider")},
}
_TRINO_METHODS = {"jwt": "jwt", "certs": "certificate", "kerberos": "kerberos"}


def render_lake(operator: Any, context: Any) -> None:
    """`lake` is no template field, since Airflow stores and shows those, and a URL is secret."""
    if isinstance(operator.lake, str) and "{{" in operator.lake:
        operator.lake = str(operator.render_template(operator.lake, context))


def find_lake(operator: Any, build: BuildResult | None = None) -> LakeConfig:
    """From an operator's `lake` or `lake_conn_id`, or else the dbt profile."""
    refuse_blanks({"lake_conn_id": operator.lake_conn_id})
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
        return _url("trino", connection, extra.get("catalog"), _trino_options(connection))
    if kind == "snowflake":
        return _snowflake_url(connection)
    if kind in ("duckdb", "fs", "generic") and (path := extra.get("path") or connection.host):
        return str(path)
    raise ConfigError(
        f"The connection {conn_id!r} names no lake. Give one of type postgres, snowflake or trino, "
        "or one of type duckdb, fs or generic whose host is the path of a DuckDB file."
    )


def _trino_options(connection: Any) -> dict[str, Any]:
    """Read as the Trino provider reads them, so that one connection serves both."""
    extra = connection.extra_dejson
    options = {ours: extra[theirs] for theirs, ours in _TRINO_EXTRAS.items() if theirs in extra}
    options |= {"method": _TRINO_METHODS.get(extra.get("auth")), "schema": connection.schema}
    if str(extra.get("impersonate_as_owner")).lower() == "true":
        options["impersonation_user"] = os.environ.get("AIRFLOW_CTX_DAG_OWNER")
    if options["method"] == "jwt":
        options["jwt_token"] = extra.get("jwt__token") or _jwt_in(extra.get("jwt__file"))
    if options["method"] == "kerberos":
        from airflow.configuration import conf

        options.setdefault("principal", conf.get("kerberos", "principal"))
    return {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in options.items()}


def _snowflake_url(connection: Any) -> str:
    """Read as the Snowflake provider reads it, so that one connection serves both."""
    extra = {
        k.removeprefix("extra__snowflake__"): v for k, v in connection.extra_dejson.items() if v
    }
    if not (extra.get("account") and extra.get("database")):
        raise ConfigError(
            f"The connection {connection.conn_id!r} lacks the extra `account` or `database`."
        )
    # The secrets for another issuer of tokens must not go to Snowflake.
    others = [key for key in ("token_endpoint", "azure_conn_id") if key in extra]
    others += ["grant_type"] * (extra.get("grant_type") == "client_credentials")
    if others:
        raise ConfigError(
            f"The connection {connection.conn_id!r} logs in through its extra `{others[0]}`, which "
            "is not supported. Give it a private key, or a refresh token of Snowflake's own."
        )
    options = {ours: extra[theirs] for theirs, ours in _SNOWFLAKE_EXTRAS.items() if theirs in extra}
    login, password = connection.login, connection.password
    if options.keys() & {"private_key", "private_key_path"}:
        options["private_key_passphrase"], password = password, None
    elif refresh_token := extra.get("refresh_token"):
        options |= {"authenticator": "oauth", "token": refresh_token}
        options |= {"oauth_client_id": login, "oauth_client_secret": password}
        login = password = None
    account = ".".join(filter(None, [extra["account"], extra.get("region")]))
    server = SimpleNamespace(host=account, port=None, login=login, password=password)
    return _url("snowflake", server, extra["database"], options)


def _jwt_in(file: str | None) -> str:
    if not file:
        raise ConfigError("The Trino connection has no token. Add `jwt__token` or `jwt__file`.")
    try:
        return user_path(file).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError):
        raise ConfigError(f"Can't read a token from {file}. Check `jwt__file`.") from None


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
    from dataraft_dbt.dbt.cloud.client import DbtCloud

    connection = BaseHook.get_connection(conn_id)
    account_id = account_id or connection.login
    if not (connection.host and connection.password and account_id):
        raise ConfigError(
            f"The connection {conn_id!r} needs your account's host, such as ab123.us1.dbt.com, the "
            "token as its password, and the account's id as its login unless `account_id` is given."
        )
    return DbtCloud(
        account_id,
        connection.password,
        host=connection.host,
        proxy=(connection.extra_dejson.get("proxies") or {}).get("https"),
    )
