"""What the library asks of any database. `atomic.py` and `staged.py` add what a change needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from dataraft_dbt.engines.errors import Forbidden, QueryError
from dataraft_dbt.engines.grants import Grants
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.location import Location, Profile
from dataraft_dbt.engines.registry import EngineKind
from dataraft_dbt.engines.relations import Relation, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


class Engine(ABC):
    """An open database. Its queries run in UTC, and one that fails spoils no later one.

    The abstract methods are required. The others have defaults that suit a plain server. Every
    method raises the kinds in `errors.py`, and never a driver's own error.

    Attributes:
        kind: The engine's facts, from `registry.py`.
        grants: Its roles, if it has any that we can grant to.
        database: The name of the lake's database or catalog.
        label: Names the lake in messages, with no secret in it. It equals `label_of`.
        address: Opens the lake again once this connection is gone; None if nothing can.
        is_ours: We opened the connection, rather than borrowed it.
    """

    kind: ClassVar[EngineKind]
    dialect: Dialect
    grants: Grants | None = None
    database: str
    label: str
    address: Location | None
    is_ours: bool

    @abstractmethod
    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        """Connect, or borrow a connection that is in no transaction. No wait outlasts `timeout`."""
        self.may_write, self.timeout = write, timeout

    @abstractmethod
    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query that has a small result, and give all its rows."""

    @abstractmethod
    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        """Stream a query's result, in Arrow types that lose nothing."""

    @abstractmethod
    def describe(self, sql: str) -> tuple[Field, ...]:
        """Give the columns of a query, without running it.

        Markers store these types, and are read without the engine. So give each a spelling that
        `sql/types.py` reads rightly: a 64-bit float is `double`, whatever the database calls it.
        """

    @abstractmethod
    def exists(self, relation: Relation) -> bool:
        """Say whether a table or view has the name, even if it is broken or closed to us."""

    @abstractmethod
    def names(self, schema: str) -> set[str]:
        """List the tables and views in one of the lake's schemas. A missing schema has none."""

    @abstractmethod
    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        """Give the query of each of the relations that exists, or "" for one that is not a view.

        A query names its tables with their schemas.

        The database may have changed the query's case, spaces, quotes and parentheses.
        """

    @abstractmethod
    def close(self) -> None:
        """Close what we opened. A caller's connection stays open, and as it was."""

    @property
    def bytes_billed(self) -> int | None:
        """How many bytes our statements have been billed so far, if the database bills by them."""
        return None

    def schemas(self) -> dict[str, bool]:
        """List the schemas of the lake's database, each with whether we act as its owner."""
        here = f"catalog_name = {self.dialect.literal(self.database)}"
        rows = self.rows(f"select schema_name from information_schema.schemata where {here}")
        return {name: True for (name,) in rows}

    # Which database it is

    @classmethod
    def label_of(cls, location: Location) -> str:
        """Give the `label` that an engine at this location would have, which holds no secret."""
        if isinstance(location, Profile):
            given = location.settings
            host, port = given.get("host"), given.get("port")
            database = given.get("database") or given.get("dbname") or given.get("catalog")
        elif isinstance(location, str):
            try:
                url = urlsplit(location)
                host, port = url.hostname, url.port
            except ValueError:  # its text may quote a password, and connecting says what is wrong
                return f"{cls.kind.scheme}://"
            database = unquote(url.path.strip("/").partition("/")[0])
        else:
            with closing(cls(location, write=False, timeout=0)) as borrowed:
                return borrowed.label
        return f"{cls.kind.scheme}://{host}:{port or cls.kind.default_port}/{database}"

    def other_with_same_name(self, profile: Profile) -> str | None:
        """Give the label of the profile's database, if that is clearly not this lake's.

        The caller knows that the two have the same name. None means the same, or no telling.
        """
        if self.label_of(profile) == self.label:
            return None
        # One server can have many addresses, so only it can say whether it is the same.
        with suppress(LakeError):
            other = type(self)(profile, write=False, timeout=min(self.timeout, 5))
            with closing(other):
                identity = self.kind.identity_query
                if other.rows(identity) != self.rows(identity):
                    return other.label
        return None

    def locate(self, built: Relation) -> Relation | None:
        """Give this connection's name for a relation that dbt built, or None if out of reach."""
        is_here = (built.database or self.database).lower() == self.database.lower()
        return replace(built, database=None) if is_here else None

    # Seeing dbt's relations as dbt does

    def learn_dbt_session(  # noqa: B027
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        """Remember the folder, the profile and the `on-run-start` SQL of dbt's session.

        `profile` is None if the lake was opened by it, or if it isn't at hand.
        """

    def learn_dbt_models(self, configs: Mapping[Relation, Mapping[str, Any]]) -> None:  # noqa: B027
        """Remember dbt's config of the live relations that are about to be read."""

    def working_on(self, source: Relation | None) -> AbstractContextManager[None]:
        """Run all statements, for a block, on the compute that dbt built a live relation on.

        None, or a relation that `learn_dbt_models` wasn't told of, changes nothing. It holds for
        every thread, so no worker may call it.
        """
        return nullcontext()

    def as_dbt(self, sql: str) -> AbstractContextManager[None]:
        """Have `rows` and `describe` use a session like dbt's, for a block that runs `sql`."""
        return nullcontext()

    def as_built(self, relation: Relation, copy: str) -> str:
        """Give what follows FROM, inside `as_dbt`, to read a copy in the types that dbt built.

        `relation` is the live relation, and `copy` is what follows FROM to read the copy as it is
        stored.

        An engine may give the live table instead, if this transaction sees the same rows in it.
        """
        return copy

    def built_types(self, relation: Relation, stored: Sequence[Field]) -> dict[str, str]:
        """Give, by column, the type that dbt built, where `stored` are the columns of a copy."""
        return {field.name: field.type for field in stored}

    def require_no_policy(self, sources: Sequence[Relation]) -> None:  # noqa: B027
        """Raise `PublicationRefused` if a live relation shows different readers different values.

        A copy would lose the policy. An engine may find that out while it freezes instead.
        """

    # Stored rows

    def measure(self, table: Relation) -> tuple[int, str]:
        """Count a table's rows and compute its digest, `<method>:<hex>`.

        Digests are stored, so the result for the same rows must never change.

        It may be called from another thread. By default it rests on `Dialect.hash_sums`.
        """
        fields = self.fields(table)
        [(rows, *sums)] = self.rows(self.dialect.hash_sums(self.whole(table), fields))
        return rows, self.dialect.digest(fields, rows, sums)

    def readable(self, view: View) -> str:
        """Give what follows FROM to read a release from its parts, which outlast its view."""
        return Layout(self.dialect, view.snapshot, self.database).readable()

    def reading_from(self, other: Engine, view: View) -> AbstractContextManager[str]:
        """Give what follows FROM to read another lake's release here, for one block.

        That lake is only read. By default this connection must reach the same tables.
        """
        if (sql := self._shared_with(other, view)) is None:
            raise LakeError(
                f"The releases in {other.label} can't be read from {self.label}. Build where "
                "they can, with a role that may read them."
            )
        return nullcontext(sql)

    def reading_table_from(self, other: Engine, table: Relation) -> AbstractContextManager[str]:
        """Do as `reading_from` does, for a table that dbt built in another lake's database.

        Reading it raises `QueryError` if it is gone, or out of this connection's reach.
        """
        if type(other.dialect) is not type(self.dialect):
            raise LakeError(f"The tables in {other.label} can't be read from {self.label}.")
        return nullcontext(other.whole(table))

    def _shared_with(self, other: Engine, view: View) -> str | None:
        """Give what follows FROM for another lake's release, if this connection reaches its parts.

        Parts have random names, so one that is found here is the same table.
        """
        if type(other.dialect) is type(self.dialect):
            sql = other.readable(view)
            with suppress(QueryError):
                self.rows(f"select * from {sql} as t limit 0")
                return sql
        return None

    # For `doctor`

    def execute(self, statement: str) -> None:
        """Run a statement that writes, outside any change to the lake, and commit it."""
        self.rows(statement)

    def qualified_schema(self, name: str) -> str:
        """Give the quoted name of a schema of the lake's database, as DDL and GRANT take it."""
        return self.dialect.quote(self.database, name)

    def missing_privilege(self, error: Forbidden) -> str | None:
        """Name the privilege that the error shows our role to lack, as GRANT takes it."""
        return None

    def qualified(self, relation: Relation) -> str:
        """Give the relation's full, quoted name. One without a database is in the lake's."""
        database = relation.database or self.database
        return self.dialect.quote(database, relation.schema, relation.name)

    def whole(self, relation: Relation) -> str:
        """Give what follows FROM to read all rows of a relation, even if it asks for a filter."""
        return self.qualified(relation)

    def rename_sql(self, kind: str, old: Relation, new: Relation) -> str:
        """Give the statement that renames a `table`, a `view` or the like."""
        return f"alter {kind} {self.qualified(old)} rename to {self.qualified(new)}"

    def fields(self, relation: Relation) -> tuple[Field, ...]:
        """Give the columns of a table or view."""
        return self.describe(f"select * from {self.qualified(relation)}")
