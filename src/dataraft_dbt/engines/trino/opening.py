"""From a URL, a dbt profile or the caller's connection to an engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.engines.protocol import Engine
from dataraft_dbt.errors import ConfigError, LakeError, import_extra

_FORM = "trino://user:password@host:port/catalog, with special characters percent-encoded"
_URL_OPTIONS = ("http_scheme", "cert", "jwt_token", "timezone")
_PASSED_ON = ("roles", "schema", "session_properties", "http_headers", "client_tags", "timezone")
_KERBEROS = ("principal", "service_name", "force_preemptive", "hostname_override", "delegate")


def open_trino(location: Any, *, write: bool, timeout: float) -> Engine:
    trino = import_extra("trino", "trino")
    from dataraft_dbt.engines.trino.engine import TrinoEngine

    if isinstance(location, str):
        location = Profile("trino", _url_settings(location))
    if isinstance(location, Profile):
        connection = _connect(trino, location.settings)
        return TrinoEngine(connection, address=location, write=write, timeout=timeout)
    if not isinstance(location, trino.dbapi.Connection):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Give its connection.")
    if location.transaction is not None:
        raise LakeError("The Trino connection is inside a transaction. Commit or roll back first.")
    return TrinoEngine(location, address=None, write=write, timeout=timeout)


def _url_settings(url: str) -> dict[str, Any]:
    # No message quotes the URL: a badly encoded password can end up in any part of it.
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        parts = None
    if parts is None or not parts.hostname or parts.fragment or "@" in parts.path + parts.query:
        raise ConfigError(f"Can't read the lake's URL. Write it as {_FORM}.")
    options: dict[str, Any] = dict(parse_qsl(parts.query))
    if options.keys() - set(_URL_OPTIONS):
        raise ConfigError(f"The lake's URL has an unknown option. Use: {', '.join(_URL_OPTIONS)}.")
    catalog, _, schema = parts.path.strip("/").partition("/")
    return {
        "method": "jwt" if "jwt_token" in options else "ldap" if parts.password else "none",
        "host": f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,
        "port": port,
        "user": unquote(parts.username or "") or None,
        "password": unquote(parts.password or ""),
        "database": unquote(catalog),
        "schema": unquote(schema) or None,
        "timezone": "UTC",
        **options,
    }


def _connect(trino: Any, settings: Mapping[str, Any]) -> Any:
    method = settings.get("method") or "none"
    # As in dbt, credentials travel only over TLS.
    scheme = settings.get("http_scheme") if method == "none" else "https"
    try:
        return trino.dbapi.connect(
            host=settings["host"],
            port=int(settings["port"]) if settings.get("port") else None,
            user=settings.get("impersonation_user") or settings.get("user"),
            catalog=settings.get("database") or settings.get("catalog"),
            http_scheme=scheme,
            auth=_authentication(trino.auth, method, settings),
            verify=True if settings.get("cert") is None else settings["cert"],
            source="dataraft-dbt",
            **{key: settings[key] for key in _PASSED_ON if settings.get(key)},
        )
    except (KeyError, ValueError, TypeError, RuntimeError, trino.exceptions.Error) as error:
        cause = type(error).__name__  # its text could quote a credential
    raise ConfigError(
        f"The Trino settings are incomplete or wrong ({cause}). Check the host, port, time zone "
        f"and what the method {method!r} needs."
    )


def _authentication(auth: Any, method: str, settings: Mapping[str, Any]) -> Any:
    if method == "none":
        return None
    if method == "ldap":
        return auth.BasicAuthentication(settings["user"], settings["password"])
    if method == "jwt":
        return auth.JWTAuthentication(settings["jwt_token"])
    if method == "certificate":
        keys = settings["client_certificate"], settings["client_private_key"]
        return auth.CertificateAuthentication(*keys)
    if method in ("oauth", "oauth_console"):
        return auth.OAuth2Authentication()
    if method in ("kerberos", "gssapi"):
        kind = auth.KerberosAuthentication if method == "kerberos" else auth.GSSAPIAuthentication
        options = {"service_name": "trino", **{k: settings[k] for k in _KERBEROS if k in settings}}
        return kind(config=settings.get("krb5_config"), ca_bundle=settings.get("cert"), **options)
    raise ConfigError(f"Trino has no method {method!r} here. Pass an open connection instead.")
