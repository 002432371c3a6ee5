"""From a URL, a dbt profile or the caller's connection to an engine."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import trino

from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.urls import url_settings
from dataraft_dbt.errors import ConfigError, LakeError

_COLLECTIONS = ("roles", "session_properties", "http_headers", "client_tags", "extra_credential")
_PASSED_ON = ("schema", "timezone", "source", *_COLLECTIONS)
_KERBEROS = (
    *("principal", "service_name", "hostname_override", "mutual_authentication"),
    *("force_preemptive", "sanitize_mutual_error_response", "delegate"),
)
_URL_OPTIONS = (
    *("method", "http_scheme", "cert", "jwt_token", "impersonation_user", "client_certificate"),
    *("client_private_key", "keytab", "krb5_config", *_KERBEROS, *_PASSED_ON),
)


def connection_for(location: Location) -> tuple[Any, Profile | None]:
    """Give a connection, and a profile that opens the lake again if there is one.

    The profile's repr shows no password.
    """
    if isinstance(location, str):
        location = Profile("trino", _url_settings(location))
    if isinstance(location, Profile):
        return _connect(location.settings), location
    if not isinstance(location, trino.dbapi.Connection):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Give its connection.")
    if location.transaction is not None:
        raise LakeError("The Trino connection is inside a transaction. Commit or roll back first.")
    return location, None


def _url_settings(url: str) -> dict[str, Any]:
    """Parse a URL into the settings that a dbt profile would have."""
    given = url_settings(url, "trino://user:password@host:port/catalog", _URL_OPTIONS)
    options = {key: _url_value(key, text) for key, text in given.pop("options").items()}
    method = "jwt" if "jwt_token" in options else "ldap" if given["password"] else "none"
    return {"method": method, "timezone": "UTC", **given, **options}


def _url_value(key: str, text: str) -> Any:
    """Parse the value of one of a URL's options."""
    if key not in _COLLECTIONS:
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ConfigError(f"The option `{key}` of the lake's URL must be JSON.") from None


def _connect(settings: Mapping[str, Any]) -> Any:
    """Make a connection from a profile's settings. An error shows no secret."""
    method = settings.get("method") or "none"
    # As in dbt, credentials travel only over TLS.
    scheme = settings.get("http_scheme") if method == "none" else "https"
    if method in ("kerberos", "gssapi") and not find_spec(f"requests_{method}"):
        raise ConfigError(f"The method {method!r} needs `pip install 'trino[{method}]'`.")
    options = {"source": "dataraft-dbt"} | {k: settings[k] for k in _PASSED_ON if settings.get(k)}
    try:
        return trino.dbapi.connect(  # type: ignore[no-untyped-call]
            host=settings["host"],
            port=int(settings["port"]) if settings.get("port") else None,
            user=settings.get("impersonation_user") or settings.get("user"),
            catalog=settings.get("database") or settings.get("catalog"),
            http_scheme=scheme,
            auth=authentication(trino.auth, method, settings),
            verify=True if settings.get("cert") is None else settings["cert"],
            max_attempts=int(settings.get("retries") or trino.constants.DEFAULT_MAX_ATTEMPTS),
            **options,
        )
    except ConfigError:
        raise
    except Exception as error:  # each method's library has errors of its own
        cause = type(error).__name__  # its text could quote a credential
    raise ConfigError(
        f"The Trino settings are incomplete or wrong ({cause}). Check the host, port, time zone "
        f"and what the method {method!r} needs."
    )


def authentication(auth: Any, method: str, settings: Mapping[str, Any]) -> Any:
    """Make the client's authentication for a method, as dbt-trino does and with its defaults."""
    if method == "none":
        return None
    if method == "ldap":
        return auth.BasicAuthentication(settings["user"], settings["password"])
    if method == "jwt":
        return auth.JWTAuthentication(settings["jwt_token"])
    if method == "certificate":
        keys = settings["client_certificate"], settings["client_private_key"]
        return auth.CertificateAuthentication(*keys)
    if method == "oauth":
        return auth.OAuth2Authentication()
    if method == "oauth_console":
        return auth.OAuth2Authentication(auth.ConsoleRedirectHandler())
    options = {key: settings[key] for key in _KERBEROS if key in settings}
    options |= {"config": settings.get("krb5_config"), "ca_bundle": settings.get("cert")}
    if method == "kerberos":
        if settings.get("keytab"):
            os.environ["KRB5_CLIENT_KTNAME"] = settings["keytab"]  # the client takes no argument
        defaults = {"service_name": "trino", "mutual_authentication": False}
        return auth.KerberosAuthentication(**defaults | options)
    if method == "gssapi":
        mutual = str(options.get("mutual_authentication", "disabled")).upper()
        if mutual not in ("REQUIRED", "OPTIONAL", "DISABLED"):
            raise ConfigError("`mutual_authentication` must be REQUIRED, OPTIONAL or DISABLED.")
        options["mutual_authentication"] = getattr(auth.GSSAPIAuthentication, f"MUTUAL_{mutual}")
        return auth.GSSAPIAuthentication(**options)
    raise ConfigError(f"Trino has no method {method!r} here. Pass an open connection instead.")
