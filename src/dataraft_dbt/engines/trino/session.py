"""Running statements, with the client's errors as ours."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from trino import exceptions
from trino.client import ClientSession
from trino.transaction import IsolationLevel

from dataraft_dbt.engines.errors import (
    REMEDY,
    BrokenView,
    Collision,
    Forbidden,
    NoAnswer,
    NotFound,
    QueryError,
)
from dataraft_dbt.engines.workers import require_not_stopped
from dataraft_dbt.errors import LakeBusy, LakeError
from dataraft_dbt.sql.types import Field


class StaleView(QueryError):
    """The columns under a view have changed."""


# These are raised before any row is read, so their text quotes none.
_ABOUT_THE_SQL: dict[str, type[QueryError]] = {
    **dict.fromkeys(("TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND", "NOT_FOUND"), NotFound),
    "INVALID_VIEW": BrokenView,
    "VIEW_IS_STALE": StaleView,
    **dict.fromkeys(
        "CATALOG_NOT_FOUND COLUMN_NOT_FOUND FUNCTION_NOT_FOUND TYPE_NOT_FOUND TYPE_MISMATCH "  # noqa: SIM905
        "SYNTAX_ERROR AMBIGUOUS_NAME EXPRESSION_NOT_AGGREGATE NOT_SUPPORTED "
        "QUERY_TEXT_TOO_LARGE".split(),
        QueryError,
    ),
}
_CLIENT_ERRORS = (exceptions.Error, exceptions.HttpError, OSError, ValueError, OverflowError)
_LEAST_WAIT = 5.0  # a healthy server holds each poll for a second or so


class Session:
    """Runs our statements on a private twin of a connection. Threads may share it."""

    def __init__(self, connection: Any, label: str, timeout: float, zone: str | None) -> None:
        self._label, self._timeout = label, max(timeout, _LEAST_WAIT)
        twin = self._connection = copy.copy(connection)
        # The client has no public way to derive one connection from another.
        twin._client_session = copy.copy(connection._client_session)
        twin._client_session._timezone = zone or connection._client_session.timezone
        twin._http_session = copy.copy(connection._http_session)
        twin._http_session.headers = connection._http_session.headers.copy()
        twin._isolation_level = IsolationLevel.AUTOCOMMIT
        twin.request_timeout = self._timeout

    def like(self, profile: Mapping[str, Any]) -> Session:
        """Make a session with these credentials, and the time zone and schema of dbt's profile."""
        zone = ClientSession("", timezone=profile.get("timezone")).timezone  # or the machine's
        session = Session(self._connection, self._label, self._timeout, zone)
        session._connection._client_session.schema = profile.get("schema")
        return session

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        with self.cursor(sql) as cursor:
            return [tuple(row) for row in cursor]

    def describe(self, sql: str) -> tuple[Field, ...]:
        with self.cursor(f"select * from (\n{sql}\n) as described limit 0") as cursor:
            cursor.fetchall()
            return tuple(Field(column.name, column.type_code) for column in cursor.description)

    def tables_read(self, sql: str) -> list[dict[str, Any]]:
        """Run a query, and give the server's record of each table and view that it read."""
        with self.cursor(sql) as cursor:
            cursor.fetchall()
            request = self._connection._create_request()
            answer = request.get(request.get_url(f"/v1/query/{cursor.query_id}"))
            if not answer.ok:
                raise LakeError(
                    f"Can't learn whether {self._label} filters or masks a model: /v1/query "
                    f"answered {answer.status_code}. Let the publisher view its own queries there."
                )
            return list(answer.json()["referencedTables"])

    @contextmanager
    def cursor(self, sql: str) -> Iterator[Any]:
        """Provide the cursor of a running statement, which is cancelled if it is left
        unfinished.
        """
        require_not_stopped()
        deadline = time.monotonic() + self._timeout

        def watch(stats: dict[str, Any]) -> None:
            require_not_stopped()
            if stats.get("state") == "QUEUED" and time.monotonic() > deadline:
                raise LakeBusy(
                    f"Waited {self._timeout:g} s in the queue of {self._label}. Try again, or "
                    "raise `lock_timeout`."
                )

        cursor = self._connection.cursor(legacy_primitive_types=False, stats_callback=watch)
        try:
            yield cursor.execute(sql)
            return
        except _CLIENT_ERRORS as error:
            ours = self._translated(error)
        finally:
            with suppress(*_CLIENT_ERRORS):
                cursor.close()
        raise ours from None  # outside the handler, as the client's error may hold credentials

    def _translated(self, error: Exception) -> LakeError:
        """Turn an error of the client into one of ours, whose message quotes no data."""
        if isinstance(error, exceptions.TrinoQueryError):
            code, text = error.error_name or "ERROR", error.message
            is_final = error.error_type == "USER_ERROR"
            if code == "PERMISSION_DENIED":
                return Forbidden(f"{text[:500]}. {REMEDY}", text)
            if code in _ABOUT_THE_SQL:
                return _ABOUT_THE_SQL[code](text[:500], text, is_final)
            # The server's code for this also covers outcomes that are unknown.
            is_collision = "Found conflicting files" in str(error.failure_info)
            kind = Collision if is_collision else QueryError
            return kind(f"Trino reported {code}", text, is_final)
        if isinstance(error, exceptions.TrinoDataError | OverflowError):
            return QueryError("a value lies outside what Python can hold", str(error))
        is_denied = isinstance(error, exceptions.HttpError) and str(error).startswith("error 40")
        cause = str(error)[:9] if is_denied else type(error).__name__
        return NoAnswer(
            f"Can't reach {self._label} ({cause}). Check its address, certificate and your "
            "credentials, and that it is running."
        )
