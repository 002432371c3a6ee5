"""The lake that an Airflow connection to Google Cloud leads to."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote, urlencode

from dataraft_dbt.errors import ConfigError

_OPTIONS = {
    "key_path": "keyfile",
    "keyfile_dict": "keyfile_json",
    "scope": "scopes",
    "impersonation_chain": "impersonate_service_account",
    "quota_project_id": "quota_project",
    **{key: key for key in ("location", "priority", "maximum_bytes_billed", "api_endpoint")},
}
# Passing over one of these would log in as someone else.
_OTHER_LOGINS = ("key_secret_name", "credential_config_file", "idp_issuer_url", "is_anonymous")


def location_of(connection: Any) -> str:
    """Give the connection as a URL, read as the Google provider reads it."""
    prefix = "extra__google_cloud_platform__"
    extra = {k.removeprefix(prefix): v for k, v in connection.extra_dejson.items() if v}
    if not extra.get("project"):
        raise ConfigError(f"The connection {connection.conn_id!r} lacks the extra `project`.")
    if others := [key for key in _OTHER_LOGINS if key in extra]:
        raise ConfigError(
            f"The connection {connection.conn_id!r} logs in through its extra `{others[0]}`, which "
            "is not supported. Give it a key, or leave it to the worker's default credentials."
        )
    options = {ours: _text(extra[theirs]) for theirs, ours in _OPTIONS.items() if theirs in extra}
    return f"bigquery://{quote(extra['project'], safe='')}?{urlencode(options, quote_via=quote)}"


def _text(value: Any) -> str:
    """Give an extra as an option of the URL."""
    if isinstance(value, dict):
        return json.dumps(value)
    return ",".join(value) if isinstance(value, list) else str(value)
