"""Live relations into candidates, inside one open transaction."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import cached_property
from itertools import count
from typing import Any

import duckdb
from msgspec.structs import replace

from dataraft_dbt.engines.duckdb import catalog, floats, guards, positional_match
from dataraft_dbt.engines.duckdb.dialect import DuckDbDialect
from dataraft_dbt.engines.duckdb.session import Session
from dataraft_dbt.engines.freezer import Differing, Freezer, Live, Placed, row_column
from dataraft_dbt.engines.relations import Part, Relation, Snapshot
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.standard import quote, quote_all
from dataraft_dbt.sql.types import TIMESTAMPS, Field

_LARGE_ROWS = 500_000
_SAMPLE_ROWS = 30_000
_MOST_NUMBERS_PER_ROW = 10
# What DuckDB would pick for values that rarely repeat, or for text something as small and faster.
_FOR_DIVERSE = dict.fromkeys(("int", "bigint", "decimal", *TIMESTAMPS), "bitpacking") | {
    "varchar": "zstd"
}


class DuckDbFreezer(Freezer):
    """Makes candidates in a DuckDB file.

    `measure` sees only what is committed. `new_name` names a candidate.
    """

    dialect = DuckDbDialect()
    database: str
    has_ordered_places = True
    scans_agree = True

    def __init__(
        self,
        session: Session,
        measure: Callable[[str], tuple[int, str]],
        lake: catalog.Database,
        store: str,
        sources: Sequence[Relation],
        worker: Executor,
        new_name: Callable[[], str],
    ) -> None:
        self._session, self._lake, self._worker = session, lake, worker
        self._measure, self._new_name = measure, new_name
        self.database, self.store = lake.name, store
        self.made = set()
        self._tables = catalog.definitions(session, "table", map(self._in_full, sources))
        self._scratches = (quote("temp", "main", f"dataraft {number}") for number in count())

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._session.run(sql)

    def open(self, relation: Relation) -> Live:
        relation = self._in_full(relation)
        table = quote(relation.database, relation.schema, relation.name)
        fields, definition = self._fields(table), self._tables.get(relation)
        if (
            definition is not None
            and " GENERATED ALWAYS " not in definition
            and relation.database == self.database
            and self._has_unique_rowids(table, fields)
        ):
            return Live(relation=relation, rows=Placed(table, "rowid"), fields=fields)
        copy = self.keep(f"select * from {table}", fields)
        rows = Placed(self.table(copy), quote(copy.row_column))
        return Live(relation=relation, rows=rows, fields=self._fields(rows.table)[:-1], copy=copy)

    def keep(self, query: str, fields: Sequence[Field] = ()) -> Part:
        part = self._new_part(fields)
        if fields:
            numbers = f"row_number() over () as {quote(part.row_column)}"
            query = f"select {quote_all(f.name for f in fields)}, {numbers} from ({query})"
        return replace(part, rows=self._create(self.table(part), query))

    def copy(self, live: Live) -> Part:
        """Copy a live table into a new part. A large one is sampled first, to pick its
        compression.
        """
        table = live.rows.table
        [(rows,)] = self.run(f"select count(*) from {table}")
        if rows < _LARGE_ROWS:
            return super().copy(live)
        part = self._new_part(live.fields)
        number, gaps = self._numbering(table, rows)
        query = f"select *, {number} as {quote(part.row_column)} from {table}"
        # A nested type's text, and any collation, would not survive being written out.
        is_nested = any(field.data_type.members for field in live.fields)
        if self._lake.has_zstd and not (is_nested or catalog.may_collate(self._session, table)):
            self.run(f"create table {self.table(part)} ({self._definition(live, rows)})")
            self._session.run_long(f"insert into {self.table(part)} {query}")
        else:
            self._create(self.table(part), query)
        return replace(part, rows=rows, gaps=gaps)

    def scratch(self, query: str) -> str:
        table = next(self._scratches)
        self._session.run_long(f"create temp table {table} as {query}")
        return table

    def can_compare(self, live: Live, previous: Snapshot) -> bool:
        # Values of other types can't be proved the same: a variant's text hides its own type.
        leaves = [leaf for field in live.fields for leaf in field.data_type.leaves()]
        if not all(leaf.is_known and leaf.name not in ("variant", "geometry") for leaf in leaves):
            return False
        if not self._stored.issuperset(part.table for part in previous.parts):
            return False
        tables = [self.table(piece.part) for piece in previous.slices]
        columns = (*live.fields, Field(row_column(live.fields), "BIGINT"))
        # A union spreads one part's collation to the others.
        return all(self._fields(table) == columns for table in tables) and not catalog.may_collate(
            self._session, live.rows.table, *tables
        )

    def is_intact(self, part: Part) -> bool:
        if self._guarded.get(part.table):
            return True
        try:
            is_intact = self._measure(self.table(part)) == (part.rows, part.digest)
        except LakeError:
            return False
        if is_intact and part.table in self._guarded:  # so that it is measured only this once
            table = Relation(self.store, part.table)
            self.run(guards.trigger(self.database, self.store, table, "update"))
        return is_intact

    def keeps_exactly(self, query: str, fields: Sequence[Field]) -> bool:
        merges_zeros = duckdb.__version__.startswith("1.")
        return not any(map(self.run, floats.confusions(query, fields, merges_zeros=merges_zeros)))

    def side_by_side(
        self, live: Placed, stored: Placed, fields: Sequence[Field], removed: str | None, most: int
    ) -> Differing | None:
        comparison = positional_match.Comparison(self, (live, stored), fields, removed, most)
        has_rowids = self.scans_agree and live.place == "rowid"
        found = comparison.by_rowid() if has_rowids else None
        return found or comparison.in_order(scans_agree=self.scans_agree)

    @cached_property
    def threads(self) -> int:  # type: ignore[override]
        """The number of threads that DuckDB may use."""
        return int(self.run("select current_setting('threads')")[0][0])

    @cached_property
    def _stored(self) -> set[str]:
        """The names of the tables in the store."""
        return catalog.names(self._session, "table", self.database, self.store)

    @cached_property
    def _guarded(self) -> dict[str, bool]:
        """The parts that triggers guard against writes, and whether each refuses ALTER too."""
        if not self._lake.has_triggers:
            return {}
        return guards.guarded_parts(self._session, self.database, self.store)

    def _numbering(self, table: str, rows: int) -> tuple[str, int]:
        """Give SQL that numbers all of a table's rows, and how many numbers it leaves out.

        Numbers that follow `rowid` let later releases find a row after others were deleted.
        """
        [(first, last)] = self.run(f"select min(rowid), max(rowid) from {table}")
        if self.scans_agree and last < _MOST_NUMBERS_PER_ROW * rows:
            return "rowid + 1", last + 1 - rows
        # row_number() reads on one thread. Positions with no gaps give the same numbers.
        return f"rowid - {first} + 1" if last - first + 1 == rows else "row_number() over ()", 0

    def _has_unique_rowids(self, table: str, fields: Sequence[Field]) -> bool:
        """Say whether `rowid` numbers the table's rows, and isn't hidden by a column of
        that name.
        """
        return all(field.name.lower() != "rowid" for field in fields)

    def _create(self, table: str, query: str) -> int:
        return int(self._session.run_long(f"create table {table} as {query}")[0][0])

    def _new_part(self, fields: Sequence[Field]) -> Part:
        """Name a new candidate, and describe it as an empty part."""
        # It will need a digest, whose libraries load while DuckDB copies.
        self._worker.submit(importlib.import_module, "dataraft_dbt.engines.duckdb.digest")
        self.made.add(name := self._new_name())
        return Part(
            table=name, rows=0, digest="", row_column=row_column(fields) if fields else None
        )

    def _definition(self, live: Live, rows: int) -> str:
        """Give a part's column definitions, with a compression named for diverse columns.

        That spares DuckDB trying each method on them.
        """
        share = min(100, 100 * _SAMPLE_ROWS / rows)
        sample = f"{live.rows.table} using sample {share:f} percent (system, 1)"
        known = [f for f in live.fields if f.data_type.name in _FOR_DIVERSE]
        counts = "".join(f"approx_count_distinct({quote(field.name)}), " for field in known)
        [(*distinct, sampled)] = self.run(f"select {counts} count(*) from {sample}")
        diverse = [field for field, n in zip(known, distinct, strict=True) if 2 * n > sampled]
        numbers = Field(row_column(live.fields), "BIGINT")
        compression = {
            f: f" using compression {_FOR_DIVERSE[f.data_type.name]}" for f in (*diverse, numbers)
        }
        return ", ".join(
            f"{quote(f.name)} {f.type}{compression.get(f, '')}" for f in (*live.fields, numbers)
        )

    def _fields(self, table: str) -> tuple[Field, ...]:
        """Give a table's columns."""
        return self._session.describe(f"select * from {table}")

    def _in_full(self, relation: Relation) -> Relation:
        """Give a relation with its database named."""
        return replace(relation, database=relation.database or self.database)
