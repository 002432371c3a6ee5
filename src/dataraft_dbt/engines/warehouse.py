"""The base of a remote warehouse: a `StagedEngine` that sends its statements over two sessions."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, Protocol, TypeVar

from dataraft_dbt.engines.errors import BrokenView, Forbidden, NotFound
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.sql.types import Field


class WarehouseSession(Protocol):
    """Runs statements under one set of settings. Threads may share it."""

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement, and give its rows."""

    def describe(self, sql: str) -> tuple[Field, ...]:
        """Give the columns of a query, as `Engine.describe` does."""


S = TypeVar("S", bound=WarehouseSession)


class Warehouse(StagedEngine, Generic[S]):
    """A subclass opens the two sessions, and gets the methods that choose between them.

    Attributes:
        _pinned: The session with our own settings, such as UTC.
        _like_dbts: The session with dbt's settings, in which dbt's tests run.
    """

    _pinned: S
    _like_dbts: S
    _testing_thread: int | None = None

    @property
    def session(self) -> S:
        """The session for this thread: dbt's inside `as_dbt`, and otherwise our own."""
        return self._like_dbts if self._testing_thread == threading.get_ident() else self._pinned

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query in the engine's session, and give its rows."""
        return self.session.run(sql)

    def describe(self, sql: str) -> tuple[Field, ...]:
        """Give a query's columns without reading a row."""
        return self.session.describe(sql)

    def exists(self, relation: Relation) -> bool:
        """Say whether a relation exists, even if it is broken or closed to this role."""
        try:
            with suppress(BrokenView, Forbidden):
                self.rows(f"select 1 from {self.qualified(relation)} limit 0")
        except NotFound:
            return False
        return True

    @contextmanager
    def as_dbt(self, sql: str) -> Iterator[None]:
        """Run this thread's queries in the session that is like dbt's, for one block."""
        self._testing_thread = threading.get_ident()
        try:
            yield
        finally:
            self._testing_thread = None


def pattern_of_tokens(tokens: Collection[str]) -> str:
    """Give SQL for a pattern that matches any of the tokens, to search a history of statements.

    Each token is written in halves, so that the search doesn't find its own statement.
    """
    return " || '|' || ".join(f"'{token[:6]}' || '{token[6:]}'" for token in tokens)
