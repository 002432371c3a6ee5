"""From a URL or a dbt profile to connections to Spark's Thrift server."""

from __future__ import annotations

import getpass
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any

from pyhive import exc, hive
from thrift.Thrift import TException
from thrift.transport import TSocket, TSSLSocket, TTransport

from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.spark.session import apply
from dataraft_dbt.engines.spark.thrift_client import ThriftClient, unreachable
from dataraft_dbt.engines.urls import url_settings
from dataraft_dbt.errors import ConfigError

CATALOG = "spark_catalog"
CACHING = f"spark.sql.catalog.{CATALOG}.cache-enabled"
PINNED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    # A plain CREATE TABLE makes an Iceberg table.
    "spark.sql.sources.default": "iceberg",
    "spark.sql.legacy.createHiveTableByDefault": "false",
    # Iceberg would take a maximum from its statistics, which leave out NaN.
    "spark.sql.iceberg.aggregate-push-down.enabled": "false",
}
_FORM = "spark://user:password@host:port"
_LONGEST_SILENCE = 600  # seconds. The server answers a poll within a few, and a write when it ends


def profile_of(location: Location) -> Profile | None:
    """Give the profile that a location is or stands for, or None for a caller's connection."""
    if isinstance(location, str):
        given = url_settings(location, _FORM, ("auth", "kerberos_service_name", "use_ssl"))
        if given.pop("database") not in ("", CATALOG):
            raise ConfigError(f"A lake in Spark is in the catalog {CATALOG}. Write {_FORM}.")
        settings = {"method": "thrift", "auth": "LDAP" if given["password"] else None}
        settings |= given | given["options"] | {"port": given["port"] or 10_000}
        return Profile("spark", settings)
    if not isinstance(location, Profile | hive.Connection):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Give its connection.")
    return location if isinstance(location, Profile) else None


def label_for(settings: Mapping[str, Any]) -> str:
    """Name the lake that a profile leads to."""
    return f"spark://{settings.get('host')}:{settings.get('port') or 443}/{CATALOG}"


def address_of(connection: Any) -> dict[str, Any]:
    """Give the host and port of a caller's connection, from the socket under its transports."""
    layer = connection.client._iprot.trans
    while inner := getattr(layer, "_trans", getattr(layer, "_TBufferedTransport__trans", None)):
        layer = inner
    return {key: getattr(layer, key, None) for key in ("host", "port")}


def open_client(
    settings: Mapping[str, Any],
    timeout: float,
    profile: Mapping[str, Any],
    pinned: Mapping[str, str],
) -> ThriftClient:
    """Log in by the `settings`. The session has a profile's parameters, and then the `pinned`."""
    parameters = dict(profile.get("server_side_parameters") or {})
    parameters["spark.sql.ansi.enabled"] = "false"  # as dbt does
    connect = partial(_connect, settings, timeout, parameters)
    client = ThriftClient(connect(), label_for(settings), connect)
    try:
        apply(client, pinned)
    except BaseException:
        client.close()
        raise
    return client


def _connect(settings: Mapping[str, Any], timeout: float, parameters: Mapping[str, Any]) -> Any:
    """Make a PyHive connection from a profile's settings."""
    if (method := settings.get("method")) != "thrift":
        raise ConfigError(
            f"A lake in Spark needs `method: thrift`, and the profile has {method!r}. Give a "
            f"Thrift server as the lake, {_FORM}. For Databricks, build with dbt-databricks."
        )
    # Each session would otherwise keep reading the ledger as it first saw it.
    configuration = {**parameters, f"set:hiveconf:{CACHING}": "false"}
    host, port = str(settings.get("host")).rstrip("/"), int(settings.get("port") or 443)
    try:
        if str(settings.get("use_ssl")).lower() == "true":
            socket = TSSLSocket.TSSLSocket(host, port, ssl_context=ssl.create_default_context())
        else:
            socket = TSocket.TSocket(host, port)
        socket.setTimeout(max(timeout, 30) * 1000)
        connection = hive.connect(
            username=settings.get("user"),
            thrift_transport=_transport(socket, host, settings),
            configuration={str(key): str(value) for key, value in configuration.items()},
        )
    except (TException, exc.Error, OSError, EOFError) as error:
        failure = unreachable(label_for(settings), error)
    else:
        socket.setTimeout(_LONGEST_SILENCE * 1000)
        return connection
    raise failure  # outside the handler, as the driver's error may hold credentials


def _transport(socket: Any, host: str, settings: Mapping[str, Any]) -> Any:
    """Wrap a socket in the transport that logs in by the profile's `auth`."""
    auth = str(settings.get("auth") or "NONE").upper()
    if auth == "NOSASL":
        return TTransport.TBufferedTransport(socket)
    if auth not in ("NONE", "LDAP", "CUSTOM", "KERBEROS"):
        raise ConfigError("Spark's `auth` must be NONE, NOSASL, LDAP, CUSTOM or KERBEROS.")
    from thrift_sasl import TSaslClientTransport

    mechanism = "GSSAPI" if auth == "KERBEROS" else "PLAIN"
    login = partial(
        hive.get_installed_sasl,
        host=host,
        sasl_auth=mechanism,
        service=settings.get("kerberos_service_name"),
        username=settings.get("user") or getpass.getuser(),
        password=settings.get("password") or "none",  # the mechanism needs one
    )
    return TSaslClientTransport(login, mechanism, socket)
