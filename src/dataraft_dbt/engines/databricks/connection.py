"""From a URL or a dbt profile to connections of Databricks' connector, with its errors as ours."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from databricks import sql as connector
from databricks.sql import exc

from dataraft_dbt.engines.errors import NoAnswer, QueryError
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.spark.session import Chunk, Client
from dataraft_dbt.engines.urls import url_settings
from dataraft_dbt.engines.workers import cancelled_by, require_not_stopped
from dataraft_dbt.errors import ConfigError, LakeError

_ON_A_WAREHOUSE = {"timezone": "UTC", "ansi_mode": "true"}
_ON_A_CLUSTER = {"spark.sql.session.timeZone": "UTC", "spark.sql.ansi.enabled": "true"}
_FORM = "databricks://token:TOKEN@host/catalog?http_path=/sql/1.0/warehouses/ID"
_SECRETS = ("client_id", "client_secret", "azure_client_id", "azure_client_secret")
_LOGIN = (*_SECRETS, "azure_tenant_id", "auth_type", "oidc_token_filepath")
_ROWS = 50_000


def profile_of(location: Location) -> Profile | None:
    """Give the profile that a location is or stands for, or None for a caller's connection."""
    if isinstance(location, str):
        given = url_settings(location, _FORM, ("http_path", *_LOGIN))
        host = given["host"] + (f":{given['port']}" if given["port"] else "")
        settings = {"host": host, "catalog": given["database"], "token": given["password"]}
        return Profile("databricks", settings | given["options"])
    if not (isinstance(location, Profile) or hasattr(location, "get_session_id_hex")):
        raise ConfigError(f"A {type(location).__name__} is not a lake. Give its SQL connection.")
    return location if isinstance(location, Profile) else None


def address_in(settings: Mapping[str, Any]) -> tuple[str, int, str]:
    """Give a profile's host, port and catalog. dbt takes a host with or without a scheme."""
    server = re.sub(r"(?i)^https?://", "", str(settings.get("host") or "")).partition("/")[0]
    host, _, port = server.lower().partition(":")
    catalog = settings.get("catalog") or settings.get("database")
    catalog = catalog or (settings.get("session_properties") or {}).get("databricks.catalog")
    return host, int(port) if port.isdecimal() else 443, str(catalog or "").strip().lower()


def label_for(host: str, port: int, catalog: str) -> str:
    """Name a lake."""
    return f"databricks://{host}:{port}/{catalog}"


def pinned_for(http_path: str) -> dict[str, str]:
    """Give our settings under the names that this kind of compute has for them."""
    return _ON_A_CLUSTER if "sql/protocolv1/" in http_path else _ON_A_WAREHOUSE


class Login:
    """Opens connections with a profile's credentials, and logs in only once for all of them."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._host, self._port, self._catalog = address_in(settings)
        if not (self._host and settings.get("http_path")):
            raise ConfigError(f"Databricks needs a `host` and an `http_path`, as in {_FORM}.")

    def open(self, profile: Mapping[str, Any], pinned: Mapping[str, str]) -> DatabricksClient:
        """Open a session with a profile's schema and properties, and the `pinned` settings."""
        replaced = {"databricks.catalog"}
        if pinned:
            replaced |= {key.lower() for key in _ON_A_WAREHOUSE | _ON_A_CLUSTER}
        given = profile.get("session_properties") or {}
        properties = {key: value for key, value in given.items() if key.lower() not in replaced}
        options: dict[str, Any] = {"_port": self._port, "enable_telemetry": False}
        options |= self._settings.get("connection_parameters") or {}
        if headers := options.get("http_headers"):
            options["http_headers"] = list(dict(headers).items())
        label = label_for(self._host, self._port, self._catalog)
        with _as_ours(label, is_statement=False):
            connection = connector.connect(
                self._host,
                self._settings["http_path"],
                session_configuration=properties | dict(pinned),
                catalog=self._catalog,
                schema=None if pinned else profile.get("schema"),
                user_agent_entry="dataraft-dbt",
                **options | self._credentials,
            )
        return DatabricksClient(connection, label)

    @cached_property
    def _credentials(self) -> dict[str, Any]:
        """The connector's arguments for logging in."""
        if token := self._settings.get("token"):
            return {"access_token": token}
        headers = self._signed_in()
        return {"credentials_provider": lambda: headers}

    def _signed_in(self) -> Callable[[], dict[str, str]]:
        """Log in through Databricks' SDK as dbt does, and give what signs each request."""
        from databricks.sdk.core import Config

        port = "" if self._port == 443 else f":{self._port}"
        ways = ways_to_log_in(self._settings)
        for options in ways:
            with suppress(ValueError, OSError):  # whose text lists the settings
                config = Config(host=f"https://{self._host}{port}", **options)
                config.authenticate()
                return config.authenticate
        tried = " or ".join(options["auth_type"] for options in ways)
        raise ConfigError(f"Can't log in to {self._host} by {tried}. Check the credentials.")


def ways_to_log_in(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """List the SDK's options to try in turn. Each names its way, so that it looks for no other."""
    given = {key: settings[key] for key in _LOGIN if settings.get(key)}
    if given.get("auth_type") in ("env-oidc", "file-oidc"):
        return [given]
    if "azure_client_secret" in given:
        azure = {key: value for key, value in given.items() if key.startswith("azure_")}
        return [azure | {"auth_type": "azure-client-secret"}]
    if "client_secret" in given:  # older profiles have Azure's secret under this key
        as_azures = {f"azure_{key}": given.get(key) for key in ("client_id", "client_secret")}
        is_its_own = str(given["client_secret"]).startswith("dose")
        others = [] if is_its_own else ways_to_log_in(as_azures)
        return [given | {"auth_type": "oauth-m2m"}, *others]
    if given.get("auth_type") == "oauth":
        return [{"client_id": "dbt-databricks"} | given | {"auth_type": "external-browser"}]
    raise ConfigError(
        "Databricks needs a `token`, a `client_id` with its `client_secret`, or an `auth_type` of "
        "oauth, env-oidc or file-oidc."
    )


class DatabricksClient(Client):
    """Sends statements over a connection of the connector."""

    def __init__(self, connection: Any, label: str) -> None:
        self._connection, self._label = connection, label

    def results(self, sql: str) -> Generator[Chunk, None, None]:
        with _as_ours(self._label):
            cursor = self._connection.cursor()
        try:
            with _as_ours(self._label), cancelled_by(lambda: self._cancel(cursor)):
                cursor.execute(sql)
            yield ()
            while cursor.description:
                with _as_ours(self._label):
                    table = _next_rows(cursor)
                if not table.num_rows:
                    return
                yield from (batch.columns for batch in table.to_batches())
        except KeyboardInterrupt:
            self._cancel(cursor)
            raise
        finally:
            with suppress(LakeError), _as_ours(self._label):
                cursor.close()
                if cursor in self._connection._cursors:  # or the connection keeps it to its end
                    self._connection._cursors.remove(cursor)

    def close(self) -> None:
        with _as_ours(self._label):
            self._connection.close()

    def _cancel(self, cursor: Any) -> None:
        """Cancel a cursor's statement, if the server has begun it."""
        if cursor.active_command_id is not None:
            with suppress(exc.Error):
                cursor.cancel()


def _next_rows(cursor: Any) -> Any:
    """Fetch some rows as an Arrow table, which is empty once there are no more."""
    names = [column[0] for column in cursor.description]
    if len(set(names)) == len(names):
        return cursor.fetchmany_arrow(_ROWS)
    # The connector that dbt-databricks installs can't join chunks in which a name repeats.
    result = cursor.active_result_set
    while not (table := result.results.next_n_rows(_ROWS)).num_rows:
        if result.has_been_closed_server_side or not result.has_more_rows:
            break
        result._fill_results_buffer()
    result._next_row_index += table.num_rows
    return table


@contextmanager
def _as_ours(label: str, *, is_statement: bool = True) -> Iterator[None]:
    """Turn the connector's errors in a block into those that a `Client` raises."""
    try:
        yield
        return
    except exc.DatabaseError as error:
        text = str(error.message or "")
        is_answer = not isinstance(error, exc.OperationalError)
        ours: LakeError = _unreachable(label, error)
        if is_answer:
            ours = QueryError("it failed", text)
            ours = ours if is_statement else LakeError(f"Can't open {label}: {text[:300]}")
    except (exc.Error, OSError) as error:
        ours = _unreachable(label, error)
    require_not_stopped()
    raise ours from None


def _unreachable(label: str, error: Exception) -> NoAnswer:
    """Word the error for a failed request. The connector's own text could hold a credential."""
    code = getattr(error, "context", {}).get("http-code")
    return NoAnswer(
        f"Can't reach {label} ({f'HTTP {code}' if code else type(error).__name__}). Check its "
        "host, `http_path` and your credentials, and that its compute is running."
    )
