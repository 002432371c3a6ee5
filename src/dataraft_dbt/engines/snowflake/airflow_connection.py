"""The lake that an Airflow connection of type snowflake leads to."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from dataraft_dbt.engines.urls import url_of
from dataraft_dbt.errors import ConfigError

_SNOWFLAKE_EXTRAS = {
    "private_key_file": "private_key_path",
    "private_key_content": "private_key",
    **{key: key for key in ("warehouse", "role", "authenticator", "token", "host", "port")},
    **{key: key for key in ("protocol", "proxy_host", "proxy_port", "workload_identity_provider")},
}


def location_of(connection: Any) -> str:
    """Give the connection as a URL, read as the Snowflake provider reads it."""
    extra = {
        k.removeprefix("extra__snowflake__"): v for k, v in connection.extra_dejson.items() if v
    }
    if not (extra.get("account") and extra.get("database")):
        raise ConfigError(
            f"The connection {connection.conn_id!r} lacks the extra `account` or `database`."
        )
    # The secrets for another issuer of tokens must not go to Snowflake.
    others = [key for key in ("token_endpoint", "azure_conn_id") if key in extra]
    if extra.get("grant_type") == "client_credentials":
        others.append("grant_type")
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
    return url_of("snowflake", server, extra["database"], options)
