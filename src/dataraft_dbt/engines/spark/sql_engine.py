"""What Spark with Iceberg and Databricks have in common."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.engines.errors import (
    BrokenView,
    Collision,
    Forbidden,
    NotFound,
    QueryError,
    unreadable,
)
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.policies import CANT_TELL, faults_beneath, require_no_faults
from dataraft_dbt.engines.relations import Relation, Table
from dataraft_dbt.engines.spark.catalog import Description, description_of
from dataraft_dbt.engines.spark.dialect import SparkDialect
from dataraft_dbt.engines.spark.policies import read_view
from dataraft_dbt.engines.spark.session import Session, Taken
from dataraft_dbt.engines.staged import Action, ViewDefinition
from dataraft_dbt.engines.warehouse import Warehouse
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


class SparkSqlEngine(Warehouse[Session]):
    """An engine that speaks Spark's SQL. A subclass connects, and knows its format of tables."""

    dialect: SparkDialect
    renames_broken_views = False
    renames_across_schemas = False

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        self._inspected: dict[Relation, Description] = {}

    @abstractmethod
    def _session_like_dbts(self, profile: Mapping[str, Any]) -> Session:
        """Make a session with the lake's credentials, and the settings of a profile of dbt's."""

    @abstractmethod
    def table_options(self, fields: Sequence[Field], like: Relation | None) -> str:
        """Give the USING clause and the properties of a new table that has these columns.

        `like` is the table whose layout it gets, if any.
        """

    def creating(self, table: Relation, fields: Sequence[Field], like: Relation | None) -> str:
        """Give CREATE TABLE up to its AS, for a table that is partitioned as `like` is."""
        found = (self._inspected.pop(like, None) or self.description(like)) if like else None
        layout = found.layout if found else ""
        options = self.table_options(fields, like if layout else None)
        return f"create table {self.qualified(table)} {options}{layout}"

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a statement. An INSERT that other writers keep from committing is repeated."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return super().rows(sql)
            except Collision:
                if not sql.startswith("insert") or time.monotonic() > deadline:
                    raise

    def learn_dbt_session(
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        super().learn_dbt_session(project, profile, hooks)
        if profile and self.is_ours:
            self._like_dbts.close()
            self._like_dbts = self._session_like_dbts(profile)

    def require_no_policy(self, sources: Sequence[Relation]) -> None:
        self._inspected = {}
        found = self.each(lambda one: faults_beneath(one, partial(self._inspect, one)), sources)
        require_no_faults(chain(*found))

    def guards_on(self, relation: Relation, kind: str) -> list[str]:
        """List the catalog's policies on a relation, each as the end of a sentence about it."""
        return []

    def _inspect(self, source: Relation, relation: Relation) -> tuple[list[str], set[Relation]]:
        """List what may make a source, or what it reads, differ by reader, and what that reads."""
        try:
            if (found := self.description(relation)) is None:
                return [], set()  # copying it says why it can't be read
            guards = self.guards_on(relation, found.kind)
        except QueryError as error:
            if relation == source or not isinstance(error, Forbidden):
                raise unreadable(source, error) from None
            return [f"is closed to the publisher, {CANT_TELL}"], set()
        self._inspected[relation] = found
        calls, reads = read_view(relation, found, self.database, self.dialect.name)
        return guards + calls, reads

    def putting_view(self, view: ViewDefinition) -> Action:
        return partial(self._create_or_alter, view) if view.replaces else self.view_sql(view)

    def _create_or_alter(self, view: ViewDefinition) -> None:
        """Create a view, or alter it if it exists.

        CREATE OR REPLACE won't do. Spark drops the view first, and Databricks drops its grants.
        """
        with suppress(Taken):
            self.rows(self.view_sql(replace(view, replaces=False)))
            return
        name, comment = self.qualified(view.relation), view.comments.get("")
        self.rows(f"alter view {name} as {view.query}")
        if self.comment_on(view.relation) != comment:
            self.rows(self.commenting_on(name, comment or ""))

    def rename_sql(self, kind: str, old: Relation, new: Relation) -> str:
        target = self.dialect.quote(new.schema, new.name)  # a view's can't name its catalog
        return f"alter {kind} {self.qualified(old)} rename to {target}"

    def commenting_on(self, view: str, text: str) -> str:
        """Give the statement that sets a view's own comment."""
        return f"alter view {view} set tblproperties ('comment' = {self.dialect.literal(text)})"

    def comment_on(self, view: Relation) -> str | None:
        found = self.description(view)
        return (found and found.details.get("Comment")) or None

    def description(self, relation: Relation) -> Description | None:
        """Describe a table or view, or give None if there is none."""
        try:
            rows = self._pinned.run(f"describe table extended {self.qualified(relation)}")
        except NotFound:
            return None
        return description_of(rows)

    def inspected(self, source: Relation) -> Description | None:
        """Describe a source as `require_no_policy` has just found it, until its copy is begun."""
        return self._inspected.get(source) or self.description(source)

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        from dataraft_dbt.engines.spark.arrow import stream

        return stream(self.session, sql)

    def exists(self, relation: Relation) -> bool:
        try:
            with suppress(BrokenView, Forbidden):  # a query would blame a view for what it reads
                self.rows(f"describe table {self.qualified(relation)}")
        except NotFound:
            return False
        return True

    def names(self, schema: str) -> set[str]:
        try:
            listed = self.rows(f"show tables in {self.qualified_schema(schema)}")
        except NotFound:
            return set()
        return {name for _, name, is_temporary in listed if not is_temporary}

    def schemas(self) -> dict[str, bool]:
        listed = self.rows(f"show schemas in {self.dialect.quote(self.database)}")
        return {name.strip("`"): True for (name,) in listed}

    def create_schemas(self, names: Sequence[str]) -> None:
        """Create the schemas that are missing. Creating one takes a privilege even if it exists."""
        for name in sorted({*names} - self.schemas().keys()) if names else ():
            try:
                self.rows(f"create schema if not exists {self.qualified_schema(name)}")
            except QueryError:
                if name not in self.schemas():  # a race has a loser
                    raise

    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        found = zip(relations, self.each(self.description, relations), strict=True)
        return {relation: one.query if one.kind == "view" else "" for relation, one in found if one}

    def close(self) -> None:
        self._pinned.close()
        self._like_dbts.close()

    def is_reusable(self, part: Relation, candidate: Relation) -> bool:
        old, new = self.description(part), self.description(candidate)
        if not (old and new and (old.kind, old.layout) == (new.kind, new.layout)):
            return False
        # Only the server's own spelling shows a collation.
        queries = (f"select * from {self.qualified(table)}" for table in (part, candidate))
        had, has = map(self._pinned.own_types, queries)
        return had == has

    def create_like(self, table: Relation, query: str, like: Relation) -> None:
        self.rows(f"{self.creating(table, self.fields(like), like)} as {query}")

    def load(self, table: Relation, file: PartFile) -> None:
        from dataraft_dbt.engines.spark.arrow import loading

        dialect = self.dialect
        nulls = (
            f"{dialect.cast('null', f.data_type)} as {dialect.quote(f.name)}" for f in file.fields
        )
        self.rows(f"{self.creating(table, file.fields, None)} as select {', '.join(nulls)} limit 0")
        for statement in loading(self.qualified(table), file):
            self.rows(statement)

    def insert_once(self, table: Table, query: str, rows: Sequence[Row]) -> None:
        """Insert ledger entries with a MERGE that fails if their places are taken.

        Two inserts never conflict, so it also updates the ledger's first row to the value that it
        has. Of two writers who began with the same ledger, only one can do that.
        """
        entries, quote = self.qualified(table.relation), self.dialect.quote
        names, keys = [one.name for one in table.columns], self.dialect.quote_all(table.key)
        first_row = f"select *, true from (select * from {entries} order by {keys} limit 1)"
        same_key = " and ".join(f"old.{quote(name)} = new.{quote(name)}" for name in table.key)
        key = quote(table.key[0])
        self.rows(
            f"merge into {entries} as old "
            f"using (select *, false as is_old from ({query}) union all {first_row}) as new "
            f"on {same_key} when matched then update "
            f"set {key} = if(new.is_old, old.{key}, raise_error('taken')) "
            f"when not matched and not new.is_old then insert ({self.dialect.quote_all(names)}) "
            f"values ({', '.join(quote('new', name) for name in names)})"
        )

    def properties(self, table: Relation) -> dict[str, str]:
        """Read a table's properties."""
        return dict(self._pinned.run(f"show tblproperties {self.qualified(table)}"))
