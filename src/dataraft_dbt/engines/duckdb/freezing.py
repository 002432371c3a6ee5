"""Live relations into candidates, copying only the rows that no part holds yet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.duckdb.sharing import Shared, Stable, shared_prefix
from dataraft_dbt.engines.errors import QueryError, unreadable
from dataraft_dbt.engines.names import new_candidate
from dataraft_dbt.engines.relations import Part, Relation, Slice, Snapshot
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import literal, quote, quote_all
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import TIMESTAMPS, Field


class Freezer:
    """Works inside one open transaction of `session`; `reader` sees only what is committed."""

    def __init__(
        self, session: Session, reader: Session, lake: catalog.Database, store: str
    ) -> None:
        self._session, self._reader, self._lake, self._store = session, reader, lake, store
        self._definitions: dict[Relation, str] = {}

    def freeze(self, sources: Sequence[tuple[Relation, Snapshot | None]]) -> list[Snapshot]:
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

    def _freeze(self, relation: Relation, previous: Snapshot | None) -> Snapshot:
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
            return Snapshot(store=self._store, fields=self._fields(whole), slices=_whole(whole))
        tail = None if shared.rest is None else self._copy(source, fields, shared.rest)
        if whole:
            self._session.run(f"drop table {self._table(whole)}")
        return Snapshot(store=self._store, fields=fields, slices=shared.slices + _whole(tail))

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
        part = Part(table=new_candidate(), rows=0, digest="", row_column=row_column)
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


def _whole(part: Part | None) -> tuple[Slice, ...]:
    return (Slice(part, part.rows),) if part else ()


_LARGE_ROWS = 500_000
_SAMPLE_ROWS = 30_000
_IN_ORDER = "row_number() over ()"
# What DuckDB would pick for values that rarely repeat, or for text something as small and faster.
_FOR_DIVERSE = dict.fromkeys(("int", "bigint", "decimal", *TIMESTAMPS), "bitpacking") | {
    "varchar": "zstd"
}


class Copy:
    """Fills `table` with `fields` and, last, the `row_column`. Each method returns its rows."""

    def __init__(
        self, session: Session, table: str, fields: Sequence[Field], row_column: str
    ) -> None:
        self._session, self._table = session, table
        self._fields, self._row_column = fields, row_column

    def of_anything(self, rows: str) -> int:
        """Reads `rows` just once."""
        return self._write(f"create table {self._table} as", rows, _IN_ORDER)

    def of_table(self, source: Stable, start: int, lake: catalog.Database) -> int:
        """The rows from the position `start` on. Looking at a large table first saves time."""
        rows = source.rows_from(start)
        [(count,)] = self._session.run(f"select count(*) from {rows}")
        if count < _LARGE_ROWS:
            return self.of_anything(rows)
        [(first, last)] = self._session.run(
            f"select min({source.position}), max({source.position}) from {rows}"
        )
        # row_number() reads on one thread. Positions with no gaps give the same numbers.
        number = f"{source.position} - {first} + 1" if last - first + 1 == count else _IN_ORDER
        # A nested type's text, and any collation, would not survive being written out.
        is_nested = any(field.data_type.members for field in self._fields)
        if is_nested or not lake.has_zstd or catalog.may_collate(self._session, source.table):
            return self._write(f"create table {self._table} as", rows, number)
        sample = f"{rows} using sample {min(100, 100 * _SAMPLE_ROWS / count):f} percent (system, 1)"
        self._session.run(f"create table {self._table} ({', '.join(self._columns(sample))})")
        return self._write(f"insert into {self._table}", rows, number)

    def _columns(self, sample: str) -> list[str]:
        """Naming a column's compression spares DuckDB trying each method on it."""
        known = [f for f in self._fields if f.data_type.name in _FOR_DIVERSE]
        counts = "".join(f"approx_count_distinct({quote(field.name)}), " for field in known)
        [(*distinct, sampled)] = self._session.run(f"select {counts} count(*) from {sample}")
        diverse = [field for field, n in zip(known, distinct, strict=True) if 2 * n > sampled]
        numbers = Field(self._row_column, "BIGINT")
        compression = {
            f: f" using compression {_FOR_DIVERSE[f.data_type.name]}" for f in (*diverse, numbers)
        }
        return [
            f"{quote(f.name)} {f.type}{compression.get(f, '')}" for f in (*self._fields, numbers)
        ]

    def _write(self, into: str, rows: str, number: str) -> int:
        columns = quote_all(field.name for field in self._fields)
        [(count,)] = self._session.run_long(
            f"{into} select {columns}, {number} as {quote(self._row_column)} from {rows}"
        )
        return int(count)
