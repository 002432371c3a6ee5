"""What the lake's catalog holds."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.engines.trino.session import MISSING, Rejected, Session
from dataraft_dbt.sql.text import literal, quote

_TOKEN = re.compile(r'"(?:[^"]|"")*"|\w+|\S')


class Catalog:
    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name = session, name
        self._listing = quote(name, "information_schema")

    def qualified(self, relation: Relation) -> str:
        return quote(relation.database or self.name, relation.schema, relation.name)

    def names(self, schema: str) -> set[str]:
        rows = self.session.run(f"select table_name from {self._listing}.tables {_in(schema)}")
        return {name for (name,) in rows}

    def definition(self, view: Relation) -> list[str] | None:
        """A view's query as `tokens`; None if there is no such view."""
        rows = self.session.run(
            f"select view_definition from {self._listing}.views {_in(view.schema)} "
            f"and table_name = {literal(view.name.lower())}"
        )
        return tokens(rows[0][0]) if rows else None

    def exists(self, relation: Relation) -> bool:
        try:
            sql = f"select 1 from {self.qualified(relation)} limit 0"
            return self.session.run_unless(sql, MISSING) is not None
        except Rejected as error:
            if error.code in ("INVALID_VIEW", "VIEW_IS_STALE", "PERMISSION_DENIED"):
                return True
            raise

    def is_foreign(self, relation: Relation, store: str) -> bool:
        found = self.definition(relation)
        if found is None:
            # A publisher may have made the view between these two looks.
            return self.exists(relation) and self.definition(relation) is None
        ours = re.escape(quote(store)) + r'\."(part|shown)_'
        return not re.search(ours, "".join(found))

    def create_schemas(self, schemas: Iterable[str]) -> None:
        for schema in sorted(set(schemas)):
            try:
                self.session.run(f"create schema if not exists {quote(self.name, schema)}")
            except Rejected:
                # It takes the right to create one even if it exists, and a race has a loser.
                listed = f"select 1 from {self._listing}.schemata where schema_name = "
                if not self.session.run(listed + literal(schema)):
                    raise

    def create_table(self, table: Relation, select: str) -> None:
        try:
            self.session.run(f"create table if not exists {self.qualified(table)} as {select}")
        except Rejected:
            if not self.exists(table):  # else another writer has just made it
                raise


def tokens(sql: str) -> list[str]:
    """SQL in a form that outlasts the server's reformatting."""
    return [token if token[0] == '"' else token.lower() for token in _TOKEN.findall(sql)]


def _in(schema: str) -> str:
    return f"where table_schema = {literal(schema.lower())}"
