"""The engine protocol on a Trino connection."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.engines.connect import Profile
from dataraft_dbt.engines.protocol import Engine, Transaction, built_elsewhere, select_snapshot
from dataraft_dbt.engines.storage import Part, Relation, Table, View
from dataraft_dbt.engines.trino import digest, names, recovery
from dataraft_dbt.engines.trino.catalog import Catalog, tokens
from dataraft_dbt.engines.trino.dialect import TrinoDialect
from dataraft_dbt.engines.trino.opening import open_trino
from dataraft_dbt.engines.trino.session import Rejected, Session, each
from dataraft_dbt.engines.trino.transaction import TrinoTransaction
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.sql.text import quote
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

_CLUSTER = "select node_id, http_uri from system.runtime.nodes where coordinator order by 1"


class TrinoEngine(Engine):
    dialect = TrinoDialect()

    def __init__(
        self, connection: Any, *, address: Profile | None, write: bool, timeout: float
    ) -> None:
        if not connection.catalog:
            raise ConfigError("The Trino connection names no catalog. Name the Iceberg catalog.")
        self._connection, self._write, self._timeout = connection, write, timeout
        self.address, self.is_ours = address, address is not None
        self.database = connection.catalog.lower()
        self.label = f"trino://{connection.host}:{connection.port}/{self.database}"
        self._session = Session(connection, self.label, timeout, "UTC")
        self._catalog = Catalog(self._session, self.database)
        self._for_tests = self._for_views = Session(connection, self.label, timeout, None)

    def reach_sources(
        self,
        project_dir: Path | None,
        profile: Mapping[str, Any] | None = None,
        hooks: Sequence[str] = (),
    ) -> None:
        """For a view, the time zone of a caller's connection comes before the profile's."""
        self._for_tests = self._for_views = Session(
            self._connection, self.label, self._timeout, None
        )
        if profile:
            self._for_tests = self._for_tests.like(profile)
            self._for_views = self._for_tests if self.is_ours else self._for_views

    @contextmanager
    def as_dbt(self, sql: str) -> Iterator[None]:
        pinned, self._session = self._session, self._for_tests
        try:
            yield
        finally:
            self._session = pinned

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self._session.run(sql)

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        from dataraft_dbt.engines.trino.arrow import stream

        return stream(self._session, sql)

    def describe(self, sql: str) -> tuple[Field, ...]:
        return self._session.describe(sql)

    def exists(self, relation: Relation) -> bool:
        try:
            return self._catalog.exists(relation)
        except Rejected as error:
            raise LakeError(
                f"Can't look into {self.label}: {error}. Check the catalog's name and your rights."
            ) from None

    def names(self, schema: str) -> set[str]:
        return self._catalog.names(schema)

    def locate(self, built: Relation) -> Relation:
        catalog = (built.database or self.database).lower()
        if catalog == self.database:
            return replace(built, database=None)
        if (catalog,) not in self.rows("show catalogs"):
            raise built_elsewhere(built, self)
        return replace(built, database=catalog)

    def namesake(self, profile: Mapping[str, Any]) -> str | None:
        ours = self._connection.host, str(self._connection.port)
        if (profile.get("host"), str(profile.get("port"))) == ours:
            return None
        # One cluster can have many addresses, so only it can say whether it is the same.
        with suppress(LakeError):
            other = open_trino(Profile("trino", profile), write=False, timeout=0)
            with closing(other):
                return other.label if other.rows(_CLUSTER) != self.rows(_CLUSTER) else None
        return None

    def object_name(self, name: str) -> str:
        return names.object_name(name)

    def foreign(self, relations: Sequence[Relation], store: str) -> list[Relation]:
        verdicts = each(lambda relation: self._catalog.is_foreign(relation, store), relations)
        return [r for r, is_foreign in zip(relations, verdicts, strict=True) if is_foreign]

    def shows(self, view: View) -> bool:
        found, store = self._catalog.definition(view.relation), view.snapshot.store
        relay = names.RELAY.search("".join(found or ()))
        if relay and found == tokens(f"select * from {quote(self.database, store, relay[0])}"):
            found = self._catalog.definition(Relation(store, relay[0]))
        return found == tokens(select_snapshot(view.snapshot, self.database))

    def measure_part(self, store: str, part: Part) -> tuple[int, str]:
        table = Relation(store, part.table)
        return digest.measure(self._session, self.qualified(table), self.fields(table))

    def unfinished(self, store: str, entries: Table) -> Collection[Relation]:
        return recovery.unfinished(self._catalog, store, entries.relation)

    @contextmanager
    def transaction(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation] = ()
    ) -> Iterator[Transaction]:
        if not self._write:
            raise LakeError(f"{self.label} is open read-only. Open it for writing.")
        as_dbt = Catalog(self._for_views, self.database)
        transaction = TrinoTransaction(self._catalog, as_dbt, store, self._timeout)
        try:
            yield transaction
        finally:
            transaction.end()

    def close(self) -> None:
        if self.is_ours:
            self._connection.close()
