"""Copying live relations, from one moment as far as Iceberg has one."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.errors import Conflict, NotFound, QueryError, unreadable
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, copied
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.engines.trino.session import Session
from dataraft_dbt.engines.trino.types import storable
from dataraft_dbt.errors import LakeBusy, log
from dataraft_dbt.sql.types import Field

_PARTITIONING = re.compile(r"(?m)^ +((?:partitioning|sorted_by) = ARRAY\[(?:'(?:[^']|'')*',?)+\])")
_UNFIT_PARTITIONING = re.compile(r"open writers for partitions|Unable to parse partitioning")


class _Live(Struct, frozen=True):
    """A live relation as it was seen. `version` is its Iceberg snapshot, if one is needed."""

    relation: Relation
    fields: tuple[Field, ...]
    version: int | None = None


class Freezer:
    """Makes candidates in Trino. `session` is like dbt's, as a view's values are computed in it."""

    def __init__(self, engine: StagedEngine, session: Session) -> None:
        self._engine, self._session = engine, session

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        if len(sources) == 1:
            lives = [_Live(sources[0], self._fields(sources[0]))]
        else:
            lives = self._at_one_moment(sources)
        pairs = zip(lives, targets, strict=True)
        return self._engine.each_table(lambda pair: self._copy(*pair), pairs)

    def create_like(self, table: Relation, query: str, like: Relation) -> None:
        name = self._engine.qualified
        self._create(name(table), query, self._partitioning(name(like)))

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
        describe = self._session.describe
        source, table = map(self._engine.qualified, (live.relation, target))
        pinned = source if live.version is None else f"{source} for version as of {live.version}"
        try:
            # A snapshot has the columns that it was written with, which may have changed since.
            is_altered = pinned != source and describe(f"select * from {pinned}") != live.fields
            columns = ", ".join(map(storable, live.fields))
            select = f"select {columns} from {source if is_altered else pinned}"
            rows = self._create(table, select, self._partitioning(source))
        except QueryError as error:
            self._require_unchanged(live)
            raise unreadable(live.relation, error) from None
        if is_altered or live.version is None:
            self._require_unchanged(live)
        part = Part(table=target.name, rows=rows, digest="")
        return copied(target.schema, describe(f"select * from {table}"), part)

    def _partitioning(self, source: str) -> str:
        """Give the clause that partitions and sorts a table like this one. A view has none."""
        with suppress(QueryError):
            [(definition,)] = self._session.run(f"show create table {source}")
            # The properties come last, so a comment that looks like one doesn't count.
            if found := _PARTITIONING.findall(definition.rpartition("\nWITH (\n")[2]):
                return f"with ({', '.join(found)})"
        return ""

    def _create(self, table: str, select: str, partitioning: str) -> int:
        try:
            return int(self._session.run(f"create table {table} {partitioning} as {select}")[0][0])
        except QueryError as error:
            if not (partitioning and _UNFIT_PARTITIONING.search(error.text)):
                raise
        log.warning("Trino can't write %s in the model's partitions, so it has none.", table)
        return self._create(table, select, "")

    def _require_unchanged(self, live: _Live) -> None:
        """Raise `Conflict` if a source has another version or other columns than when
        it was seen.
        """
        has_moved = live.version is not None and self._version(live.relation) != live.version
        if has_moved or self._fields(live.relation) != live.fields:
            raise Conflict(f"{live.relation} was rebuilt while it was being copied. Try again.")

    def _fields(self, source: Relation) -> tuple[Field, ...]:
        """Give a source's columns."""
        try:
            return self._session.describe(f"select * from {self._engine.qualified(source)}")
        except QueryError as error:
            raise unreadable(source, error) from None

    def _version(self, source: Relation) -> int | None:
        """Give the id of a table's current Iceberg snapshot, or None for a view."""
        refs = self._engine.qualified(replace(source, name=f"{source.name}$refs"))
        try:
            rows = self._session.run(f"select snapshot_id from {refs} where name = 'main'")
        except NotFound:
            return None
        except QueryError as error:
            raise unreadable(source, error) from None
        return int(rows[0][0]) if rows else None
