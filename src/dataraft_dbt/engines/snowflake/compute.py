"""The virtual warehouse on which each model's work runs: the one that dbt built it on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.snowflake.login_cache import Login
from dataraft_dbt.errors import log


class Compute:
    """Chooses the connection for a thread's statements.

    A session has one warehouse for all its threads, so each further warehouse gets a login of its
    own, from `log_in`. That is None for a caller's connection, whose warehouse does all the work.
    """

    def __init__(self, connection: Any, log_in: Callable[[str], Login] | None) -> None:
        self._main, self._log_in = connection, log_in
        self._logins: dict[str, Login] = {}
        self._of_source: dict[Relation, Any] = {}
        self._thread = threading.local()

    def connection(self) -> Any:
        """Give the connection that this thread is to use now."""
        return getattr(self._thread, "connection", self._main)

    def assign(self, warehouses: Mapping[Relation, object]) -> None:
        """Connect to each live relation's warehouse. None stands for the main connection's."""
        self._of_source = {one: self._on(str(name)) for one, name in warehouses.items() if name}

    @contextmanager
    def working_on(self, source: Relation | None) -> Iterator[None]:
        """Send this thread's statements to a live relation's warehouse, for one block."""
        before = self.connection()
        self._thread.connection = self._of_source.get(source, before) if source else before
        try:
            yield
        finally:
            self._thread.connection = before

    def close(self) -> None:
        """End the further logins."""
        for login in self._logins.values():
            login.end()

    def _on(self, name: str) -> Any:
        """Give a connection to the warehouse, or the main one if the role may not use that."""
        name = name if name.startswith('"') else name.upper()  # dbt adds no quotes
        if self._log_in is None or name.strip('"') == self._main.warehouse:
            return self._main
        if name not in self._logins:
            self._logins[name] = self._log_in(name)
            if not self._logins[name].connection.warehouse:
                log.warning(
                    "This role can't use the `snowflake_warehouse` %s, so its models are copied "
                    "and checked on the connection's own. Grant the role USAGE on it.",
                    name,
                )
        connection = self._logins[name].connection
        return connection if connection.warehouse else self._main
