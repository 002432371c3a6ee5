"""The lake that an Airflow connection of type trino leads to."""

from __future__ import annotations

import json
import os
from typing import Any

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.urls import url_of
from dataraft_dbt.errors import ConfigError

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
_TRINO_METHODS = {"jwt": "jwt", "certs": "certificate", "kerberos": "kerberos"}


def location_of(connection: Any) -> str:
    """Give the connection as a URL."""
    catalog = connection.extra_dejson.get("catalog")
    return url_of("trino", connection, catalog, _trino_options(connection))


def _trino_options(connection: Any) -> dict[str, Any]:
    """Give a connection's extras as options of our URL, read as the Trino provider reads them."""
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


def _jwt_in(file: str | None) -> str:
    """Read a token from its file."""
    if not file:
        raise ConfigError("The Trino connection has no token. Add `jwt__token` or `jwt__file`.")
    try:
        return user_path(file).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError):
        raise ConfigError(f"Can't read a token from {file}. Check `jwt__file`.") from None
