"""A reader's session, kept for its next read: a login may open a browser or ask for a code."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from snowflake.connector import Error

from dataraft_dbt.documents.working_directory import THREAD_NAME
from dataraft_dbt.engines.snowflake.connection import is_on, log_in

IDLE_SECONDS = 300
_IDLE: dict[str, tuple[Any, threading.Timer]] = {}
_LOCK = threading.Lock()


class Login:
    """A connection of ours, which one engine has to itself until it calls `end`.

    Attributes:
        is_reusable: A later read may have it, which takes its session to be as after the login.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        parameters: Mapping[str, Any],
        timeout: float,
        *,
        write: bool,
    ) -> None:
        by_default = not is_on(settings, "client_session_keep_alive")  # as for dbt
        may_reuse = is_on(settings, "reuse_connections", by_default) and not write
        self._key = repr((os.getpid(), sorted(settings.items()), parameters))
        idle = _take(self._key) if may_reuse else None
        self.connection = idle or log_in(settings, parameters, timeout)
        # A session that lacks them would go on lacking them once they are granted.
        has_warehouse = self.connection.warehouse or not settings.get("warehouse")
        self.is_reusable = bool(may_reuse and self.connection.database and has_warehouse)
        self._has_ended = False

    def end(self) -> None:
        """Give the connection back: keep it for the next read if it may be reused, or close it."""
        if self._has_ended:
            return
        self._has_ended = True
        with _LOCK:
            if self.is_reusable and self._key not in _IDLE:
                timer = threading.Timer(IDLE_SECONDS, _expire, [self._key])
                timer.name = THREAD_NAME
                timer.daemon = True  # the connector closes what is open at exit
                _IDLE[self._key] = self.connection, timer
                timer.start()
                return
        self.connection.close()


def _take(key: str) -> Any:
    """Take the idle connection for these settings, if there is one that still works."""
    with _LOCK:
        if key not in _IDLE:
            return None
        connection, timer = _IDLE.pop(key)
    timer.cancel()
    if connection.is_valid():
        return connection
    _close(connection)
    return None


def _expire(key: str) -> None:
    """Close the connection that has been idle for too long."""
    with _LOCK:
        connection, _ = _IDLE.pop(key, (None, None))
    if connection:
        _close(connection)


def _close(connection: Any) -> None:
    """Close a connection, and ignore a failure."""
    with suppress(Error, OSError):
        connection.close(retry=False)
