"""The name under which the database keeps a node's table."""

from __future__ import annotations

import re

from dataraft_dbt.dbt.manifest import Node
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.sql.text import folded

_NAME = r'("(?:[^"]|"")+"|[^".\s]+)'
_RELATION = re.compile(rf"{_NAME}\.{_NAME}\.{_NAME}")


def relation_of(node: Node) -> Relation:
    """Only `relation_name` shows which parts dbt quoted. The database has folded the others."""
    if not (found := _RELATION.fullmatch(node.relation_name or "")):
        return Relation(node.schema or "", node.alias, node.database)
    database, schema, name = map(stored_name, found.groups())
    return Relation(schema, name, database)


def stored_name(written: str) -> str:
    """What a name in SQL stands for: `"Orders"` for Orders, and `Orders` for orders."""
    is_quoted = len(written) > 2 and written[0] == written[-1] == '"'
    return written[1:-1].replace('""', '"') if is_quoted else folded(written)
