"""What the rest of the library asks of a database. `writing.py` adds what a change needs."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from dataraft_dbt.engines.errors import Forbidden, QueryError
from dataraft_dbt.engines.grants import Grants
from dataraft_dbt.engines.kinds import EngineKind
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.location import Location, Profile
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
        kind: The engine's facts, from `kinds.py`.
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
        """Run a query with a small result."""

    @abstractmethod
    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        """Stream a query's result, in Arrow types that lose nothing."""

    @abstractmethod
    def describe(self, sql: str) -> tuple[Field, ...]:
        """The columns of a query, without running it.

        Markers store these types, and are read without the engine. So give each a spelling that
        `sql/types.py` reads rightly: a 64-bit float is `double`, whatever the database calls it.
        """

    @abstractmethod
    def exists(self, relation: Relation) -> bool:
        """Whether a table or view has the name, even one that is broken or closed to us."""

    @abstractmethod
    def names(self, schema: str) -> set[str]:
        """The tables and views of one of the lake's schemas; none if there is no such schema."""

    @abstractmethod
    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        """For each that exists: a view's query, with its tables' schemas, or "" if it is no view.

        The database may have changed the query's case, spaces, quotes and parentheses.
        """

    @abstractmethod
    def close(self) -> None:
        """Close what we opened. A caller's connection stays open, and as it was."""

    def schemas(self) -> dict[str, bool]:
        """Those of the lake's database, each with whether we may change it as its owner would."""
        here = f"catalog_name = {self.dialect.literal(self.database)}"
        rows = self.rows(f"select schema_name from information_schema.schemata where {here}")
        return {name: True for (name,) in rows}

    # Which database it is

    @classmethod
    def label_of(cls, location: Location) -> str:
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
        """The label of another database of this one's name, if the profile clearly leads to one."""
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
        """Where a relation that dbt built is on this connection; None if that can't reach it."""
        is_here = (built.database or self.database).lower() == self.database.lower()
        return replace(built, database=None) if is_here else None

    # Seeing dbt's relations as dbt does

    def learn_dbt_session(  # noqa: B027
        self, project: Path | None, profile: Mapping[str, Any] | None, hooks: Sequence[str]
    ) -> None:
        """What dbt's session had: its folder, its profile and its `on-run-start` SQL.

        `profile` is None if the lake was opened by it, or if it isn't at hand.
        """

    def as_dbt(self, sql: str) -> AbstractContextManager[None]:
        """Meanwhile `rows` and `describe` use a session like dbt's, fit to run `sql`."""
        return nullcontext()

    def as_built(self, relation: Relation, copy: str) -> str:
        """What that session puts after FROM for a copy's rows, in the types that dbt built."""
        return copy

    def require_no_policy(self, sources: Sequence[Relation]) -> None:  # noqa: B027
        """Raise `PublicationRefused` if a live relation shows different readers different values.

        A copy would lose the policy. An engine may find that out while it freezes instead.
        """

    # Stored rows

    def measure(self, table: Relation) -> tuple[int, str]:
        """A table's rows and digest, `<method>:<hex>`. Stored digests must hold for ever.

        It may be called from another thread. By default it rests on `Dialect.hash_sums`.
        """
        fields = self.fields(table)
        [(rows, *sums)] = self.rows(self.dialect.hash_sums(self.qualified(table), fields))
        columns = [(field.name, self.dialect.hashed_type(field)) for field in fields]
        summary = json.dumps([columns, rows, [int(total or 0) for total in sums]])
        return rows, f"{self.dialect.hash_method}:{hashlib.sha256(summary.encode()).hexdigest()}"

    def readable(self, view: View) -> str:
        """What to put after FROM to read a release: its parts, which outlast its view."""
        return Layout(self.dialect, view.snapshot, self.database).readable()

    def reading_from(self, other: Engine, view: View) -> AbstractContextManager[str]:
        """Meanwhile, what to put after FROM here to read a release of another lake.

        That lake is only read. By default this connection must reach the same tables.
        """
        if (sql := self._shared_with(other, view)) is None:
            raise LakeError(
                f"The releases in {other.label} can't be read from {self.label}. Build where "
                "they can, with a role that may read them."
            )
        return nullcontext(sql)

    def _shared_with(self, other: Engine, view: View) -> str | None:
        """Stored tables have random names, so one that is found here is the same table."""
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
        return self.dialect.quote(self.database, name)

    def missing_privilege(self, error: Forbidden) -> str | None:
        """What the error shows our role to lack, as it is written between GRANT and TO."""
        return None

    def qualified(self, relation: Relation) -> str:
        database = relation.database or self.database
        return self.dialect.quote(database, relation.schema, relation.name)

    def fields(self, relation: Relation) -> tuple[Field, ...]:
        return self.describe(f"select * from {self.qualified(relation)}")
