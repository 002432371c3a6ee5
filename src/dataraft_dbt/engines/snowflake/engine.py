"""A database in Snowflake."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, cast

from dataraft_dbt.engines.errors import Forbidden, QueryError
from dataraft_dbt.engines.location import Location
from dataraft_dbt.engines.part_file import PartFile
from dataraft_dbt.engines.registry import SNOWFLAKE
from dataraft_dbt.engines.relations import Relation, Snapshot, Table
from dataraft_dbt.engines.snowflake import commit
from dataraft_dbt.engines.snowflake.compute import Compute
from dataraft_dbt.engines.snowflake.connection import (
    label_for,
    profile_of,
    require_known_connector,
)
from dataraft_dbt.engines.snowflake.ddl import QUOTED
from dataraft_dbt.engines.snowflake.dialect import SnowflakeDialect
from dataraft_dbt.engines.snowflake.freezer import Freezer
from dataraft_dbt.engines.snowflake.grants import SnowflakeGrants
from dataraft_dbt.engines.snowflake.login_cache import Login
from dataraft_dbt.engines.snowflake.session import PINNED, Session, block
from dataraft_dbt.engines.snowflake.view_attachments import Safeguards, safeguards_of
from dataraft_dbt.engines.staged import Action, ViewDefinition
from dataraft_dbt.engines.warehouse import Warehouse, pattern_of_tokens
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import Row
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow

_MOST_FUSED = 32  # more are done sooner side by side
# SHOW VIEWS gives the whole CREATE statement.
_HEADING = re.compile(rf"""(?is)(?:{QUOTED.pattern}|[^"'])*?\bas\b""")


class SnowflakeEngine(Warehouse[Session]):
    """The engine for a lake in a Snowflake database."""

    dialect: SnowflakeDialect = SnowflakeDialect()
    kind = SNOWFLAKE
    grants: SnowflakeGrants
    block_size = 10

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        require_known_connector()
        self.address = profile = profile_of(location)
        theirs = profile and profile.settings.get("query_tag")
        own = {
            "QUERY_TAG": f"{theirs} dataraft" if theirs else "dataraft",
            "LOCK_TIMEOUT": max(int(timeout), 1),
        }
        # A block's statements are sure to get only the settings of the session.
        self._login = Login(profile.settings, own, timeout, write=write) if profile else None
        self._connection = cast(Any, self._login.connection if self._login else location)
        self.is_ours, self.database = profile is not None, self._connection.database
        self.label = label_for(self._connection.account, self.database)
        self._pinned = Session(self._connection, self.label, own | PINNED)
        self._like_dbts = Session(self._connection, self.label, own)
        self._compute = Compute(self._pinned, self._login, self.dialect.quote)
        self.grants = SnowflakeGrants(self, self._pinned)
        self._freezer = Freezer(self, self._like_dbts)
        self._safeguards: dict[Relation, Safeguards] = {}
        if not self.database:
            self.close()
            raise LakeError(
                "The Snowflake session has no database. Name one that exists, and on which its "
                "role has the privilege USAGE."
            )
        if not self.is_ours:
            self._require_no_transaction()

    def _require_no_transaction(self) -> None:
        """Refuse a connection in a transaction or without autocommit. Our DDL would commit its
        work.
        """
        if self.rows("select current_transaction()") != [(None,)]:
            raise LakeError("The connection is inside a transaction. Commit or roll it back first.")
        settings = self._pinned.show("parameters like 'AUTOCOMMIT'") if self.may_write else []
        if any(row["value"].lower() != "true" for row in settings):
            raise LakeError("The connection doesn't autocommit. Call its `autocommit(True)` first.")

    @classmethod
    def label_of(cls, location: Location) -> str:
        profile = profile_of(location)
        given = profile.settings if profile else {}
        return label_for(
            *(given.get(key) or getattr(location, key, "") for key in ("account", "database"))
        )

    def batches(self, sql: str) -> pyarrow.RecordBatchReader:
        from dataraft_dbt.engines.snowflake.arrow import stream

        return stream(self.session, sql)

    def names(self, schema: str) -> set[str]:
        return {row["name"] for row in self._listed("terse objects", schema)}

    def schemas(self) -> dict[str, bool]:
        """Map each schema to whether this very role owns it.

        What a role above the owner made there would be its own, and closed to the owner.
        """
        [(role,)] = self.rows("select current_role()")
        listed = self._pinned.show(f"schemas in database {self.dialect.quote(self.database)}")
        return {row["name"]: row["owner"] == role for row in listed}

    def definitions(self, relations: Sequence[Relation]) -> dict[Relation, str]:
        """Give the views' queries from SHOW, as the information schema shows them only to the
        owner.
        """
        found = {}
        for schema in {relation.schema for relation in relations}:
            wanted = {r.name: r for r in relations if r.schema == schema}
            like = self.dialect.literal(re.sub(r"\W", "%", min(wanted)))
            narrowed = f" like {like}" if len(wanted) == 1 else ""
            texts = {row["name"]: row["text"] for row in self._listed(f"views{narrowed}", schema)}
            if not texts.keys() >= wanted.keys():
                others = self._listed(f"terse objects{narrowed}", schema)
                texts |= {row["name"]: "" for row in others if row["kind"] != "VIEW"}
            for name in texts.keys() & wanted.keys():
                heading = _HEADING.match(texts[name] or "")
                found[wanted[name]] = texts[name][heading.end() :] if heading else ""
        return found

    def close(self) -> None:
        if self._login:
            self._login.end()

    def locate(self, built: Relation) -> Relation | None:
        return super().locate(built) or built  # a session reaches all its account's databases

    def learn_dbt_models(self, configs: Mapping[Relation, Mapping[str, Any]]) -> None:
        self._compute.assign({one: configs[one].get("snowflake_warehouse") for one in configs})

    def compute_of(self, source: Relation | None) -> str | None:
        return self._compute.warehouse_of(source)

    def working_on(self, source: Relation | None) -> AbstractContextManager[None]:
        return self._compute.working_on(source)

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        return self._freezer.freeze(sources, targets)

    def notes_on_copy(self, source: Relation) -> tuple[str, ...]:
        note = (
            f"{source} reads a share or a table without Time Travel, so it was copied a moment "
            "after the rest of its bundle."
        )
        return (note,) if source in self._freezer.timeless else ()

    def fields_if_reusable(
        self, parts: Mapping[Relation, Relation]
    ) -> dict[Relation, tuple[Field, ...]]:
        return self._freezer.fields_if_reusable(parts)

    def lasting_copy_sql(self, candidate: Relation, part: Relation) -> str | None:
        """Give the statement that copies a transient candidate.

        No one can build a past release again, so it needs the Fail-safe of a permanent table.
        """
        if (order := self._freezer.transient.get(candidate)) is None:
            return None
        old, new = self.qualified(candidate), self.qualified(part)
        return f"create table {new} as select * from {old}{order}"

    def prepare_replacing(self, views: Mapping[Relation, Relation]) -> None:
        self._safeguards |= safeguards_of(self, self._pinned, views)

    def view_sql(self, view: ViewDefinition) -> str:
        if not view.columns:
            return super().view_sql(view)
        kept = self._safeguards.get(view.relation, Safeguards())
        texts = {column: self.dialect.literal(text) for column, text in view.comments.items()}
        columns = ", ".join(
            self.dialect.quote(name) + (f" comment {texts[name]}" if name in texts else "")
            for name in view.columns
        )
        heading = f"{self.qualified(view.relation)} ({columns})"
        if view.replaces:  # COPY GRANTS is an error without OR REPLACE
            heading += " copy grants copy tags" if kept.has_tags else " copy grants"
        if "" in texts:
            heading += f" comment = {texts['']}"
        verb = "create or replace" if view.replaces else "create"
        return f"{verb} {'secure view' if kept.is_secure else 'view'} {heading} as {view.query}"

    def load(self, table: Relation, file: PartFile) -> None:
        from dataraft_dbt.engines.snowflake.arrow import loading

        for statement in loading(self.dialect, self.qualified(table), file):
            self.rows(statement)

    def insert_once(self, table: Table, query: str, rows: Sequence[Row]) -> None:
        commit.insert_once(self, self._pinned, table, query, rows)

    def fused(self, actions: Sequence[Action]) -> str | None:
        statements = [action for action in actions if isinstance(action, str)]
        if not 1 < len(statements) == len(actions) <= _MOST_FUSED:
            return None
        return f"execute immediate {self.dialect.literal(block(statements))}"

    def create_schemas(self, names: Sequence[str]) -> None:
        """Create the schemas that are missing. Creating one takes a privilege even if it exists."""
        listing = f"terse schemas in database {self.dialect.quote(self.database)}"
        there = {row["name"] for row in self._pinned.show(listing)} if names else set()
        exact = "default_ddl_collation = ''"  # or the ledger's keys would get the account's
        for name in (name for name in names if name not in there):
            self.execute(f"create schema if not exists {self.qualified_schema(name)} {exact}")

    def execute(self, statement: str) -> None:
        """Run a statement, and undo the switch to a new schema that Snowflake makes on
        creating it.
        """
        database, schema = self.dialect.quote(self.database), self._connection.schema
        self.rows(statement)
        if statement.startswith("create schema"):
            back = f"schema {self.qualified_schema(schema)}" if schema else f"database {database}"
            with suppress(QueryError):
                self.rows(f"use {back}")

    def missing_privilege(self, error: Forbidden) -> str | None:
        if found := re.search(r"must have (.+?) granted on (\w+ \S+?)\.?( |$)", error.text):
            return f"{found[1]} ON {found[2]}"
        is_schema = "to operate on database" in error.text
        return f"CREATE SCHEMA ON DATABASE {self.database}" if is_schema else None

    def recently_mentioned(self, tokens: Collection[str], seconds: int) -> set[str]:
        pattern = pattern_of_tokens(tokens)
        rows = self.rows(
            f"select distinct regexp_substr(lower(query_text), {pattern}) from table("
            f"{self.dialect.quote(self.database)}.information_schema.query_history("
            f"end_time_range_start => dateadd(second, {-seconds}, current_timestamp()), "
            "result_limit => 10000))"
        )
        return {token for (token,) in rows}

    def _listed(self, what: str, schema: str) -> list[dict[str, Any]]:
        """List all of a schema's objects of one kind."""
        inside = self.dialect.quote(self.database, schema)
        return self._pinned.show_all(f"{what} in schema {inside}", self.dialect.literal)
