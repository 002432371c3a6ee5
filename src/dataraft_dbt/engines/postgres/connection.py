"""From a URL, a dbt profile or the caller's connection to an engine."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGconn

from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.postgres.session import Session, set_local
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.sql.text import plain_name

_OLDEST_SERVER = 14
_ALIASES = {"database": "dbname", "pass": "password"}
_PASSED_ON = (
    *("host", "port", "user", "password", "dbname", "connect_timeout", "keepalives_idle"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert"),
)


def session_for(location: Location, timeout: float) -> tuple[Session, Profile | None]:
    """Open a session, and give with it a profile that opens the lake again if there is one.

    The profile's repr shows no password.
    """
    if isinstance(location, str):
        location = Profile("postgres", {"libpq": _url_parameters(location)})
    if isinstance(location, Profile):
        return open_session(location.settings, timeout), location
    if not isinstance(location, psycopg.Connection):
        raise ConfigError("A PostgreSQL lake is a URL, or a `Connection` of psycopg 3. Give one.")
    return borrow_session(location, timeout), None


def borrow_session(connection: psycopg.Connection[Any], timeout: float) -> Session:
    """Wrap the caller's connection in a session."""
    if connection.closed:
        return Session(connection, "", timeout)  # which says so
    return Session(connection, _label_if_supported(connection.pgconn), timeout)


def _label_if_supported(server: PGconn) -> str:
    """Give a server's address for messages. Refuse Redshift, and a PostgreSQL that is too old.

    It works in bytes, because psycopg may not know the name that Redshift gives its encoding.
    """
    address = b"postgresql://%b:%b/%b" % (server.host, server.port, server.db)
    label = address.decode(errors="replace")
    is_old = server.server_version < _OLDEST_SERVER * 10_000
    # Redshift sends this parameter at login, and claims to be PostgreSQL 8. A pooler may drop it.
    if server.parameter_status(b"padb_version") or (is_old and b"Redshift" in _version(server)):
        raise ConfigError(
            f"{label} is Amazon Redshift, which is not supported: it doesn't enforce the key that "
            "keeps two publishers from both committing. Nothing was written. Use PostgreSQL."
        )
    if is_old:
        raise LakeError(f"{label} is older than PostgreSQL {_OLDEST_SERVER}. Upgrade it.")
    return label


def _version(server: PGconn) -> bytes:
    """Ask the server for its version text."""
    answer = server.exec_(b"select version()")
    return (answer.ntuples and answer.get_value(0, 0)) or b""


def open_session(settings: Mapping[str, Any], timeout: float) -> Session:
    """Connect with a profile's settings. An error shows no password."""
    wait = os.environ.get("PGCONNECT_TIMEOUT") or max(2, round(timeout))
    given = {"connect_timeout": wait, "fallback_application_name": "dataraft"}
    given |= connection_parameters(settings) | {"client_encoding": "UTF8"}
    connection = None
    try:
        connection = psycopg.connect(autocommit=True, **given)  # type: ignore[arg-type]
        session = borrow_session(connection, timeout)
        if role := settings.get("role"):
            session.role = _role(str(role))
            with connection.transaction():  # to learn now whether we may
                connection.execute(set_local({"role": session.role}).encode())
        return session
    except BaseException as error:
        if connection:
            connection.close()
        if not isinstance(error, psycopg.Error | UnicodeError):
            raise
        cause = str(error).strip().partition("\n")[0]
    for secret in filter(None, [given.get("password"), given.get("sslpassword")]):
        cause = cause.replace(str(secret), "***")
    # Out here, since the driver's error holds the connection and its password.
    raise LakeError(f"Can't connect to PostgreSQL: {cause}. Check the URL or the dbt profile.")


def connection_parameters(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a dbt profile's settings to libpq's parameters."""
    named = {_ALIASES.get(key, key): value for key, value in settings.items()}
    found = {key: named[key] for key in _PASSED_ON if named.get(key) not in (None, "", 0)}
    if path := named.get("search_path"):
        found["options"] = "-c search_path=" + str(path).replace(" ", "\\ ")
    return found | dict(named.get("libpq", {}))


def _role(name: str) -> str:
    """Give the role that a profile's `role` means. dbt writes it into its SQL unquoted."""
    return plain_name(name) if name.startswith('"') else name.lower()


def _url_parameters(url: str) -> dict[str, Any]:
    """Parse a URL into libpq's parameters. An error doesn't quote the URL."""
    # No message quotes the URL: a badly encoded password can end up in any part of it.
    rest = url.partition("://")[2]
    credentials = rest.rpartition("@")[0]
    try:
        if not set(credentials) & set("@/"):
            return dict(conninfo_to_dict(f"postgresql://{rest}"))
    except (psycopg.Error, UnicodeError):
        pass
    raise ConfigError(
        "Can't read the lake's URL. Write it as postgresql://user:password@host:port/database, "
        "with special characters percent-encoded and only libpq's options."
    )
