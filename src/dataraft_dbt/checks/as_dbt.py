"""A subject whose queries run in a session like dbt's."""

from __future__ import annotations

from typing import Any, cast

from msgspec.structs import replace

from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.engines.protocol import Engine
from dataraft_dbt.sql.types import Field


def as_dbt(subject: Subject) -> Subject:
    return replace(subject, engine=cast(Engine, _InDbtsSession(subject.engine)))


class _InDbtsSession:
    """One statement at a time: the ledger may be read in between, and needs our own settings."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._engine.as_dbt(sql):
            return self._engine.rows(sql)

    def describe(self, sql: str) -> tuple[Field, ...]:
        with self._engine.as_dbt(sql):
            return self._engine.describe(sql)
