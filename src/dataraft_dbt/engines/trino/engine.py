"""An Iceberg catalog in Trino."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.registry import TRINO
from dataraft_dbt.engines.relations import Relation, Snapshot, Table
from dataraft_dbt.engines.trino import policies
from dataraft_dbt.engines.trino.connection import connection_for
from dataraft_dbt.engines.trino.dialect import TrinoDialect
from dataraft_dbt.engines.trino.freezer import Freezer
from dataraft_dbt.engines.trino.part_loader import loading
from dataraft_dbt.engines.trino.session import Session, StaleView
from dataraft_dbt.engines.warehouse import Warehouse, pattern_of_tokens
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.sql.standard import literal, quote, quote_all
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


class TrinoEngine(Warehouse[Session]):
    """The engine for a lake in an Iceberg catalog of Trino."""

    dialect = TrinoDialect()
    kind = TRINO

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        connection, self.address = connection_for(location)
        if not connection.catalog:
            raise ConfigError("The Trino connection names no catalog. Name the Iceberg catalog.")
        self._connection, self.is_ours = connection, self.address is not None
        self.database = connection.catalog.lower()
        self.label = f"trino://{connection.host}:{connection.port}/{self.database}"
        self._pinned = Session(connection, self.label, timeout, "UTC")
        self.learn_dbt_session(None, None, ())

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        from dataraft_dbt.engines.trino.arrow import stream

        return stream(self.session, sql)

    def exists(self, relation: Relation) -> bool:
        try:
            return super().exists(relation)
        except StaleView:
            return True
        except QueryError as error:
            raise LakeError(
                f"Can't look into {self.label}: {error}. Check the catalog's name and your rights."
            ) from None

    def names(self, schema: str) -> set[str]:
        return {name for (name,) in self.rows(f"select table_name {self._in('tables', schema)}")}

    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        found = self._queries_of(relations)
        others = [relation for relation in relations if relation not in found]
        there = list(compress(others, self.each(self.exists, others)))
        # A publisher may have made a view between the first two looks.
        found |= dict.fromkeys(there, "") | self._queries_of(there)
        return {relation: found[relation] for relation in relations if relation in found}

    def _queries_of(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        """Give the query of each of the relations that is a view, with a statement per schema."""
        found: dict[Relation, str] = {}
        for database, schema in {(one.database, one.schema) for one in relations}:
            wanted = [one for one in relations if (one.database, one.schema) == (database, schema)]
            named = self.dialect.is_in("table_name", {one.name.lower() for one in wanted})
            listing = f"select table_name, view_definition {self._in('views', schema, database)}"
            queries = dict(self.rows(f"{listing} and {named}"))
            found |= {one: query for one in wanted if (query := queries.get(one.name.lower()))}
        return found

    def close(self) -> None:
        if self.is_ours:
            self._connection.close()

    def locate(self, built: Relation) -> Relation | None:
        if here := super().locate(built):
            return here
        catalog = str(built.database).lower()
        return (
            replace(built, database=catalog) if (catalog,) in self.rows("show catalogs") else None
        )

    def learn_dbt_session(
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        """Make sessions like dbt's. For a view, a caller's own time zone comes before the
        profile's.
        """
        super().learn_dbt_session(project, profile, hooks)
        own = Session(self._connection, self.label, self.timeout, None)
        self._like_dbts = own.like(profile) if profile else own
        self._for_views = self._like_dbts if self.is_ours else own

    def require_no_policy(self, sources: Sequence[Relation]) -> None:
        policies.require_none(self, self._for_views, sources, self._queries_of)

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        return Freezer(self, self._for_views).freeze(sources, targets)

    def create_like(self, table: Relation, query: str, like: Relation) -> None:
        Freezer(self, self._pinned).create_like(table, query, like)

    def fields_if_reusable(
        self, parts: Mapping[Relation, Relation]
    ) -> dict[Relation, tuple[Field, ...]]:
        views = self._queries_of(list(parts))
        return super().fields_if_reusable({one: parts[one] for one in parts if one not in views})

    def require_fit(self, table: Table) -> None:
        properties = replace(table.relation, name=f"{table.relation.name}$properties")
        if weak := self.rows(
            f"select key, value from {self.qualified(properties)} where key like "
            "'write.%.isolation-level' and lower(value) <> 'serializable' order by key"
        ):
            raise LakeError(
                f"The ledger {table.relation} has {', '.join(f'{k}={v}' for k, v in weak)}, so two "
                "writers could both commit. Nothing was changed. Set that Iceberg table property "
                "to `serializable`, or unset it."
            )

    def load(self, table: Relation, file: PartFile) -> None:
        for statement in loading(self.qualified(table), file):
            self.rows(statement)

    def insert_once(self, table: Table, query: str, rows: Sequence[Row]) -> None:
        """Insert ledger entries with a MERGE that fails if their places are taken.

        The statement fails on a key that was taken before it began, and Iceberg on any row added
        since.
        """
        same_key = " and ".join(f"old.{quote(name)} = new.{quote(name)}" for name in table.key)
        names = [column.name for column in table.columns]
        self.rows(
            f"merge into {self.qualified(table.relation)} as old "
            f"using ({query}) as new "
            f"on {same_key} when matched then update set {quote(table.key[0])} = fail('taken') "
            f"when not matched then insert ({quote_all(names)}) "
            f"values ({', '.join(quote('new', name) for name in names)})"
        )

    def comment_on(self, view: Relation) -> str | None:
        rows = self.rows(
            "select comment from system.metadata.table_comments where "
            f"catalog_name = {literal(self.database)} and schema_name = {literal(view.schema)} "
            f"and table_name = {literal(view.name)}"
        )
        return next((comment for (comment,) in rows), None)

    def recently_mentioned(self, tokens: Collection[str], seconds: int) -> set[str]:
        pattern = pattern_of_tokens(tokens)
        rows = self.rows(
            f"select distinct regexp_extract(query, {pattern}) from system.runtime.queries "
            f"""where "end" is null or "end" > now() - interval '{seconds}' second"""
        )
        return {token for (token,) in rows}

    def _in(self, listing: str, schema: str, database: str | None = None) -> str:
        """Give the FROM and WHERE for one schema's rows in a table of the information schema."""
        table = quote(database or self.database, "information_schema", listing)
        return f"from {table} where table_schema = {literal(schema.lower())}"
