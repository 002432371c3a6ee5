"""From a URL, a dbt profile or the caller's connection to a session."""

from __future__ import annotations

import base64
import json
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import snowflake.connector
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from snowflake.connector import errors

from dataraft_dbt.documents.paths import user_path
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.urls import url_settings
from dataraft_dbt.errors import ConfigError, LakeError

_PASSED_ON = (
    *("warehouse", "role", "authenticator", "token", "host", "port", "protocol", "proxy_host"),
    *("proxy_port", "workload_identity_provider", "workload_identity_entra_resource"),
)
_URL_OPTIONS = (
    *("private_key", "private_key_path", "private_key_passphrase", "oauth_client_id"),
    *("oauth_client_secret", "query_tag", "client_session_keep_alive", "insecure_mode"),
    *("connect_retries", "connect_timeout", "retry_all", "retry_on_database_errors"),
    *("reuse_connections", "s3_stage_vpce_dns_name", *_PASSED_ON),
)
_LEAST_WAIT = 10
_PASSING_FAULTS = (
    *(errors.InternalError, errors.InternalServerError, errors.ServiceUnavailableError),
    *(errors.GatewayTimeoutError, errors.RequestTimeoutError, errors.BadGatewayError),
    errors.OtherHTTPRetryableError,
)


def profile_of(location: Location) -> Profile | None:
    """Give a profile that opens the lake again, or None for a connection. It shows no password."""
    if isinstance(location, str):
        given = url_settings(location, "snowflake://user:password@account/database", _URL_OPTIONS)
        account, options = given.pop("host"), given.pop("options")
        return Profile("snowflake", {"account": account, **given, **options})
    if isinstance(location, Profile):
        return location
    if not isinstance(location, snowflake.connector.SnowflakeConnection):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Give its connection.")
    return None


def label_for(account: object, database: object) -> str:
    """Name a lake for messages, however its account's region and dashes were written."""
    name = str(account).partition(".")[0].lower().replace("_", "-")
    return f"snowflake://{name}/" + str(database).strip('"').upper()


def require_known_connector() -> None:
    """Refuse any connector but version 4. In version 5 our reads would turn decimals to floats."""
    if not (found := snowflake.connector.__version__).startswith("4."):
        raise ConfigError(
            f"snowflake-connector-python is at {found}, and only version 4 is supported. Run "
            '`pip install "snowflake-connector-python>=4,<5"`.'
        )


def log_in(settings: Mapping[str, Any], parameters: Mapping[str, Any], timeout: float) -> Any:
    """Connect as dbt-snowflake does with these settings. `parameters` apply to the session."""
    if not (settings.get("account") and settings.get("database")):
        raise ConfigError("The Snowflake settings lack the `account` or the `database`. Add it.")
    keys = ("user", "password", "database", "schema", *_PASSED_ON)
    options: dict[str, Any] = {key: str(settings[key]) for key in keys if settings.get(key)}
    options["account"] = str(settings["account"]).replace("_", "-")
    method = options.get("authenticator", "").lower()
    if (
        method == "oauth"
        and settings.get("oauth_client_id")
        and settings.get("oauth_client_secret")
    ):
        options["token"] = _access_token(options, settings)
    if method == "programmatic_access_token" and "token" not in options:  # as Airflow keeps it
        options["token"] = options.pop("password", None)
    if method == "jwt":
        options["authenticator"] = "oauth"
    if method:  # so that a browser or a second factor is asked for once, and not for each read
        options |= {"client_store_temporary_credential": True, "client_request_mfa_token": True}
    if method != "workload_identity":  # it would probe the clouds' metadata addresses
        options["platform_detection_timeout_seconds"] = 0.0
    options["private_key"] = _private_key(settings)
    if is_on(settings, "client_session_keep_alive"):
        options["client_session_keep_alive"] = True
    if is_on(settings, "insecure_mode"):
        options["disable_ocsp_checks"] = True  # the connector's name for it today
    if endpoint := settings.get("s3_stage_vpce_dns_name"):
        parameters = {**parameters, "S3_STAGE_VPCE_DNS_NAME": endpoint}
    options |= {
        "application": "dataraft",
        "autocommit": True,
        "login_timeout": int(max(timeout, _LEAST_WAIT)),
        "log_imported_packages_in_telemetry": False,
        "session_parameters": {"CLIENT_TELEMETRY_ENABLED": False, **parameters},
    }
    try:
        return _connect(options, settings)
    except (snowflake.connector.Error, OSError, ValueError, TypeError) as error:
        code = getattr(error, "errno", None)
        cause = f"{type(error).__name__} {code or ''}".strip()  # its text may quote a credential
    raise LakeError(
        f"Can't log in to {label_for(options['account'], options['database'])} ({cause}). Check "
        "the account, the role and your credentials, for a dbt profile with `dbt debug`."
    )


def _connect(options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """Connect, with the profile's retries. dbt's `connect_timeout` is the pause between them."""
    retried: tuple[type[Exception], ...] = _PASSING_FAULTS
    if is_on(settings, "retry_all"):
        retried = (errors.Error,)
    elif is_on(settings, "retry_on_database_errors"):
        retried = (errors.DatabaseError, *retried)
    retries, pause = _count(settings, "connect_retries"), _count(settings, "connect_timeout")
    for attempt in range(1 if retries is None else retries):
        with suppress(*retried):
            return snowflake.connector.connect(**options)
        time.sleep(attempt**2 if pause is None else pause)
    return snowflake.connector.connect(**options)


def is_on(settings: Mapping[str, Any], key: str, default: bool = False) -> bool:
    """Read a boolean setting, which a URL gives as text."""
    text = str(default if settings.get(key) is None else settings[key]).lower()
    if text not in ("true", "false"):
        raise ConfigError(f"The Snowflake setting `{key}` must be true or false.")
    return text == "true"


def _count(settings: Mapping[str, Any], key: str) -> int | None:
    """Read a setting that is a whole number, if it is set."""
    if (given := settings.get(key)) is None:
        return None
    if not str(given).isdecimal():
        raise ConfigError(f"The Snowflake setting `{key}` must be a whole number, 0 or more.")
    return int(given)


def _private_key(settings: Mapping[str, Any]) -> Any:
    """Load the private key that the settings give, as text or by its path."""
    text, path = settings.get("private_key"), settings.get("private_key_path")
    if text and path:
        raise ConfigError("Give either `private_key` or `private_key_path`.")
    if not (text or path):
        return None
    passphrase = str(settings.get("private_key_passphrase") or "").encode() or None
    try:
        key = user_path(path).read_bytes() if path else str(text).encode()
        key = key if b"-----BEGIN" in key else base64.b64decode(key)  # of DER, or of PEM in Airflow
        if b"-----BEGIN" in key:
            return serialization.load_pem_private_key(key, passphrase)
        return serialization.load_der_private_key(key, passphrase)
    except OSError as error:
        raise ConfigError(f"Can't read the key {path}: {error.strerror}. Check the path.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ConfigError(
            "Can't read the private key. Check `private_key_passphrase`, and that the key is "
            "PKCS#8, in PEM or as base64 of DER, and encrypted with AES if at all."
        ) from None


def _access_token(options: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """Exchange the settings' OAuth refresh token for an access token."""
    host = options.get("host") or f"{options['account']}.snowflakecomputing.com"
    url = f"{options.get('protocol', 'https')}://{host}:{options.get('port', 443)}"
    form = {"grant_type": "refresh_token", "refresh_token": options.get("token", "")}
    request = urllib.request.Request(f"{url}/oauth/token-request", urlencode(form).encode())
    client = f"{settings['oauth_client_id']}:{settings['oauth_client_secret']}".encode()
    request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(client).decode()}")
    try:
        with urllib.request.urlopen(request, timeout=60) as answer:
            return str(json.load(answer)["access_token"])
    except (OSError, ValueError, KeyError) as error:
        getattr(error, "close", bool)()  # a refusal holds its connection
        raise LakeError(
            f"{host} gave no access token for the refresh token. It may have expired; get another."
        ) from None
