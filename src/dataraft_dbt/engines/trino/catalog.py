"""What the lake's catalog holds."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.engines.trino.session import MISSING, Rejected, Session
from dataraft_dbt.sql.text import literal, literals, quote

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
        # Even IF NOT EXISTS needs the right to create one, so look first.
        wanted = set(schemas)
        listed = f"select schema_name from {self._listing}.schemata where schema_name in "
        for schema in sorted(
            wanted - {s for (s,) in self.session.run(f"{listed}({literals(wanted)})")}
        ):
            self.create(f"create schema if not exists {quote(self.name, schema)}")

    def create(self, statement: str) -> None:
        """Run an IF NOT EXISTS or the like. The loser of a race fails, and then has no more to do."""
        try:
            self.session.run(statement)
        except Rejected:
            self.session.run(statement)


def tokens(sql: str) -> list[str]:
    """SQL in a form that outlasts the server's reformatting."""
    return [token if token[0] == '"' else token.lower() for token in _TOKEN.findall(sql)]


def _in(schema: str) -> str:
    return f"where table_schema = {literal(schema.lower())}"
