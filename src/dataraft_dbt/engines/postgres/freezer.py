"""Live relations into candidates, inside the writer's transaction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dataraft_dbt.engines.freezer import Freezer, Live, Placed, row_column
from dataraft_dbt.engines.names import new_candidate
from dataraft_dbt.engines.postgres import catalog, changes
from dataraft_dbt.engines.postgres.columns import columns_of, stored_columns
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.session import PINNED, Session, set_local
from dataraft_dbt.engines.relations import Bookmark, Part, Relation, Snapshot
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.types import Field

_MAX_COLUMNS = 1590  # a table has at most 1,600, and comparing adds some
_MAY_READ = "has_table_privilege(c.oid, 'select')"


class PostgresFreezer(Freezer):
    """Makes candidates in PostgreSQL. Views are read with `settings`.

    Attributes:
        live_rows: For each source that is a plain table, a query of its rows as a release stores
            them. It gives the same rows until the transaction ends.
    """

    dialect = PostgresDialect()
    database = None
    max_parts = 4  # each is one more index to plan for, and to look into

    def __init__(
        self,
        session: Session,
        store: str,
        settings: dict[str, str],
        measure: Callable[[Relation], tuple[int, str]],
    ) -> None:
        self._session, self.store, self._settings, self._measure = session, store, settings, measure
        self.made = set()
        self.live_rows: dict[Relation, str] = {}
        self._placed_rows: dict[Relation, str] = {}  # of the tables that can have a bookmark

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._session.run(sql)

    def open(self, relation: Relation) -> Live:
        table = catalog.name_of(relation)
        columns = stored_columns(self._session, table)
        fields = [column.field for column in columns]
        listed = ", ".join(f"{c.stored} as {quote(c.field.name)}" for c in columns)
        place, copy = quote(row_column(fields)), None
        is_plain = f"c.relkind = 'r' and not (c.relhassubclass or c.relrowsecurity) and {_MAY_READ}"
        if len(fields) <= _MAX_COLUMNS and catalog.matches(self._session, relation, is_plain):
            placed = f"select {listed}, ctid as {place} from {table}"
            rows = Placed(f"({placed})", place)
            # Renaming an enum's label, for one, changes stored values and writes no row.
            if all(column.is_as_held for column in columns):
                self._placed_rows[relation] = placed
            self.live_rows[relation] = f"select {listed} from {table}"
        else:
            # A view's values can depend on the session's time zone, so it is read as dbt reads it.
            self.run(set_local(self._settings))
            copy = self.keep(f"select {listed} from {table}", fields)
            self.run(set_local(PINNED))
            rows = Placed(self.table(copy), place)
        sized = tuple(self._with_dimensions(rows.table, field) for field in fields)
        return Live(relation=relation, rows=rows, fields=sized, copy=copy)

    def keep(self, query: str, fields: Sequence[Field] = ()) -> Part:
        name, numbers = new_candidate(), None
        if 0 < len(fields) <= _MAX_COLUMNS:
            numbers = row_column(fields)
            query = f"select *, row_number() over () as {quote(numbers)} from ({query}) as t"
        self.run(f"create table {quote(self.store, name)} as {query}")
        self.made.add(name)
        return Part(table=name, rows=self._session.cursor.rowcount, digest="", row_column=numbers)

    def scratch(self, query: str) -> str:
        """Store a query's rows in an unlogged table of the store, and give its name.

        A role may lack the right to make temporary tables.
        """
        self.made.add(name := new_candidate())
        self.run(f"create unlogged table {quote(self.store, name)} as {query}")
        return quote(self.store, name)

    def can_compare(self, live: Live, previous: Snapshot) -> bool:
        if not all(self._is(part, _MAY_READ) for part in previous.parts):
            return False
        if catalog.has_a_domain(self._session, previous):  # until it is mended
            return False
        tables = [live.rows.table, *(self.table(piece.part) for piece in previous.slices)]
        first, *others = (
            [c.field for c in columns_of(self._session, f"select * from {table} as t")][:-1]
            for table in tables
        )
        return all(other == first for other in others)

    def is_intact(self, part: Part) -> bool:
        table = Relation(self.store, part.table)
        return self._is(part, catalog.IS_GUARDED) or self._measure(table) == (
            part.rows,
            part.digest,
        )

    def bookmark(self, live: Live, snapshot: Snapshot) -> Bookmark | None:
        if live.relation not in self._placed_rows:
            return None
        return changes.bookmark(self._session, live.relation, snapshot)

    def written_since(self, live: Live, previous: Snapshot) -> Placed | None:
        rows = self._placed_rows.get(live.relation)
        condition = rows and changes.written_since(self._session, live.relation, previous)
        return Placed(f"({rows} where {condition})", live.rows.place) if condition else None

    def _is(self, part: Part, condition: str) -> bool:
        """Say whether a part exists and meets a condition on the catalog."""
        return catalog.matches(self._session, Relation(self.store, part.table), condition)

    def _with_dimensions(self, table: str, field: Field) -> Field:
        """Give an array column the depth that its values have, which its type doesn't say."""
        if not field.type.endswith("[]"):
            return field
        [(depth,)] = self.run(f"select max(array_ndims({quote(field.name)})) from {table} as t")
        return Field(field.name, field.type + "[]" * ((depth or 1) - 1))
