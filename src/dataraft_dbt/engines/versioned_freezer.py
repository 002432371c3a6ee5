"""Copying live relations from one moment, where each table has versions that can be read."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from dataraft_dbt.engines.errors import Conflict, QueryError, unreadable
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, copied
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.engines.warehouse import WarehouseSession
from dataraft_dbt.errors import LakeBusy
from dataraft_dbt.sql.types import Field

E = TypeVar("E", bound=StagedEngine)
S = TypeVar("S", bound=WarehouseSession)


class Version(NamedTuple):
    """A version of a table. `table_id` is needed where a new table of the name repeats numbers."""

    number: int
    table_id: str = ""


class _Live(NamedTuple):
    """A live relation as it was seen, with its version if one is needed."""

    relation: Relation
    fields: tuple[Field, ...]
    version: Version | None = None


class VersionedFreezer(ABC, Generic[E, S]):
    """Makes candidates. `session` is like dbt's, as a view's values are computed in it."""

    def __init__(self, engine: E, session: S) -> None:
        self._engine, self._session = engine, session

    @abstractmethod
    def version_of(self, source: Relation) -> Version | None:
        """Give a table's current version, or None for a relation that has none."""

    @abstractmethod
    def at_version(self, table: str, number: int) -> str:
        """Give what follows FROM to read one version of a table."""

    @abstractmethod
    def create(self, target: Relation, fields: tuple[Field, ...], rows: str, like: Relation) -> int:
        """Create a table of all that `rows` has, partitioned as `like` is, and count its rows.

        `rows` follows FROM, and has these `fields`.
        """

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        """Do what `StagedEngine.freeze` asks."""
        if len(sources) == 1:  # one statement reads one version
            lives = [_Live(sources[0], self._fields(sources[0]))]
        else:
            lives = self._at_one_moment(sources)
        pairs = zip(lives, targets, strict=True)
        return self._engine.each_table(lambda pair: self._copy(*pair), pairs)

    def _at_one_moment(self, sources: Sequence[Relation]) -> list[_Live]:
        """Find versions of all the sources that were current at one moment.

        Versions that two rounds of reading agree on were all current between those rounds.
        """
        each, timeout = self._engine.each, self._engine.timeout
        deadline, before = time.monotonic() + timeout, each(self._version, sources)
        while True:
            fields, after = each(self._fields, sources), each(self._version, sources)
            if before == after:
                return list(map(_Live, sources, fields, after))
            if time.monotonic() > deadline:
                raise LakeBusy(
                    f"The bundle's tables kept changing for {timeout:g} s, so there was no one "
                    "state to copy. Publish when their writers have finished."
                )
            before = after

    def _copy(self, live: _Live, target: Relation) -> Snapshot:
        """Copy one source into its target table, and give the snapshot."""
        describe, version = self._session.describe, live.version
        source, table = map(self._engine.qualified, (live.relation, target))
        pinned = source if version is None else self.at_version(source, version.number)
        try:
            # A version has the columns that it was written with, which may have changed since.
            is_altered = pinned != source and describe(f"select * from {pinned}") != live.fields
            rows = self.create(target, live.fields, source if is_altered else pinned, live.relation)
        except QueryError as error:
            self._require_unchanged(live)
            raise unreadable(live.relation, error) from None
        if is_altered or version is None:
            self._require_unchanged(live)
        elif version.table_id:
            now = self._version(live.relation)
            if now is None or now.table_id != version.table_id:
                raise _rebuilt(live.relation)
        part = Part(table=target.name, rows=rows, digest="")
        return copied(target.schema, describe(f"select * from {table}"), part)

    def _require_unchanged(self, live: _Live) -> None:
        """Raise `Conflict` if a source has another version or other columns than it had."""
        has_moved = live.version is not None and self._version(live.relation) != live.version
        if has_moved or self._fields(live.relation) != live.fields:
            raise _rebuilt(live.relation)

    def _fields(self, source: Relation) -> tuple[Field, ...]:
        """Give a source's columns."""
        try:
            return self._session.describe(f"select * from {self._engine.qualified(source)}")
        except QueryError as error:
            raise unreadable(source, error) from None

    def _version(self, source: Relation) -> Version | None:
        """Give a source's current version, if it has one."""
        try:
            return self.version_of(source)
        except QueryError as error:
            raise unreadable(source, error) from None


def _rebuilt(source: Relation) -> Conflict:
    """Word the error for a source that changed under its copy."""
    return Conflict(f"{source} was rebuilt while it was being copied. Try again.")
