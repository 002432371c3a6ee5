"""Live relations into candidates, copying only the rows that no part holds yet."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.copying import Copy
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.duckdb.sharing import Shared, Stable, shared_prefix
from dataraft_dbt.engines.protocol import QueryError, unreadable
from dataraft_dbt.engines.storage import Part, Relation, Slice, Snapshot
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal, quote, unused_name
from dataraft_dbt.sql.types import Field

CANDIDATE_PREFIX = "candidate_"


class Frozen(Struct, frozen=True):
    """Slices of older parts, and then a new table, which is not yet a part and has no digest."""

    fields: tuple[Field, ...]
    shared: tuple[Slice, ...]
    new: Part | None


class Freezer:
    """Works inside one open transaction of `session`; `reader` sees only what is committed."""

    def __init__(
        self, session: Session, reader: Session, lake: catalog.Database, store: str
    ) -> None:
        self._session, self._reader, self._lake, self._store = session, reader, lake, store
        self._definitions: dict[Relation, str] = {}

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Frozen]:
        sources = [(replace(r, database=r.database or self._lake.name), s) for r, s in sources]
        parts = [self._in_store(p.part) for _, old in sources if old for p in old.slices]
        self._definitions = catalog.definitions(
            self._session, "table", [*parts, *(relation for relation, _ in sources)]
        )
        frozen = []
        for relation, previous in sources:
            try:
                frozen.append(self._freeze(relation, previous))
            except QueryError as error:
                raise unreadable(relation, error) from None
        return frozen

    def _freeze(self, relation: Relation, previous: Snapshot | None) -> Frozen:
        live = quote(relation.database, relation.schema, relation.name)
        fields = self._session.describe(f"select * from {live}")
        definition = self._definitions.get(relation)
        is_stable = (
            definition is not None
            and " GENERATED ALWAYS " not in definition
            and relation.database == self._lake.name
            and all(field.name.lower() != "rowid" for field in fields)
        )
        if is_stable:
            whole, source = None, Stable(live, "rowid")
        else:
            # A view may give other rows each time, so read it once and compare the copy.
            whole = self._copy(live, fields)
            source = Stable(self._table(whole), quote(whole.row_column))
            fields = self._fields(whole)
        shared = self._share(source, fields, previous) if previous else None
        if shared is None:
            whole = whole or self._copy(source, fields)
            return Frozen(self._fields(whole), (), whole)
        tail = None if shared.rest is None else self._copy(source, fields, shared.rest)
        if whole:
            self._session.run(f"drop table {self._table(whole)}")
        return Frozen(fields, shared.slices, tail)

    def _share(self, source: Stable, fields: tuple[Field, ...], old: Snapshot) -> Shared | None:
        # Values of other types can't be proved the same: a variant's text hides its own type.
        leaves = [leaf for field in fields for leaf in field.data_type.leaves()]
        if not all(leaf.is_known and leaf.name not in ("variant", "geometry") for leaf in leaves):
            return None
        for piece in old.slices:
            if self._in_store(piece.part) not in self._definitions:
                return None
            columns = self._session.describe(f"select * from {self._table(piece.part)}")
            if columns != (*fields, Field(piece.part.row_column or "", "BIGINT")):
                return None
        # A union spreads one part's collation to the others.
        tables = [source.table, *(self._table(piece.part) for piece in old.slices)]
        if catalog.may_collate(self._session, *tables):
            return None
        return shared_prefix(self._session, source, replace(old, fields=fields), self._is_intact)

    def _is_intact(self, part: Part, differed: bool) -> bool:
        """A part that may have been tampered with would hand its bad digest to the new release."""
        if not differed and part.table in self._guarded:
            return True
        from dataraft_dbt.engines.duckdb.digest import measure

        try:
            return measure(self._reader, self._table(part)) == (part.rows, part.digest)
        except LakeError:
            return False

    @cached_property
    def _guarded(self) -> set[str]:
        if not self._lake.has_triggers:
            return set()
        rows = self._session.run(
            f"select table_name from duckdb_triggers() where schema_name = {literal(self._store)} "
            f"and database_name = {literal(self._lake.name)} group by 1 having count(*) = 3"
        )
        return {name for (name,) in rows}

    def _copy(self, source: Stable | str, fields: Sequence[Field], start: int = 0) -> Part:
        row_column = unused_name("_dataraft_row", [field.name for field in fields])
        name = CANDIDATE_PREFIX + secrets.token_hex(8)
        part = Part(table=name, rows=0, digest="", row_column=row_column)
        copy = Copy(self._session, self._table(part), fields, row_column)
        if isinstance(source, Stable):
            return replace(part, rows=copy.of_table(source, start, self._lake))
        return replace(part, rows=copy.of_anything(source))

    def _fields(self, part: Part) -> tuple[Field, ...]:
        return self._session.describe(f"select * from {self._table(part)}")[:-1]

    def _in_store(self, part: Part) -> Relation:
        return Relation(self._store, part.table, self._lake.name)

    def _table(self, part: Part) -> str:
        return quote(self._lake.name, self._store, part.table)
