"""The base of a remote warehouse: a `StagedEngine` that sends its statements over two sessions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from dataraft_dbt.engines.errors import BrokenView, Forbidden, NotFound
from dataraft_dbt.engines.location import Profile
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
_AS_DBT: ContextVar[object] = ContextVar("the engine that is inside `as_dbt`", default=None)


class Warehouse(StagedEngine, Generic[S]):
    """A subclass opens the two sessions, and gets the methods that choose between them.

    Attributes:
        _pinned: The session with our own settings, such as UTC.
        _like_dbts: The session with dbt's settings, in which dbt's tests run.
    """

    _pinned: S
    _like_dbts: S
    _dbts_profile: Mapping[str, Any] | None = None

    @property
    def threads(self) -> int:
        """The `threads` of dbt's profile, or else the engine's default. To dbt 2, 0 is no limit."""
        own = self.address.settings if isinstance(self.address, Profile) else {}
        given = str((self._dbts_profile or own).get("threads"))
        return (int(given) if given.isdecimal() else 0) or super().threads

    @property
    def session(self) -> S:
        """The session for this thread: dbt's inside `as_dbt`, and otherwise our own."""
        return self._like_dbts if _AS_DBT.get() is self else self._pinned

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

    def learn_dbt_session(
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        self._dbts_profile = profile

    @contextmanager
    def as_dbt(self, sql: str) -> Iterator[None]:
        """Run this thread's queries in the session that is like dbt's, for one block."""
        token = _AS_DBT.set(self)
        try:
            yield
        finally:
            _AS_DBT.reset(token)


def pattern_of_tokens(tokens: Collection[str]) -> str:
    """Give SQL for a pattern that matches any of the tokens, to search a history of statements.

    Each token is written in halves, so that the search doesn't find its own statement.
    """
    return " || '|' || ".join(f"'{token[:6]}' || '{token[6:]}'" for token in tokens)
