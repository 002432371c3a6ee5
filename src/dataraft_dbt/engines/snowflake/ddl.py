"""What GET_DDL says of a table or view. It shows any role that a policy or a tag is there."""

from __future__ import annotations

import re

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.text import plain_name

QUOTED = re.compile(r'"(?:[^"]|"")*"' + r"|'(?:[^'\\]|\\.|'')*'", re.S)
_TOKEN = re.compile(rf"{QUOTED.pattern}|[\w$#]+|\S", re.S)
_KIND = re.compile(r"(?i)\bcreate or replace ((?:\w+ )*?(?:table|view))\b")
_POLICY = re.compile(r"(?i)\b(masking|row access|aggregation|projection|join|privacy) policy\b")
_CLUSTERING = re.compile(r"(?i)\bcluster by\s*(?:linear\s*)?\(")
_TAG = re.compile(r"(?i)\btag\s*\([^()]*=")


class Definition:
    """The CREATE statement of a table or view, taken apart.

    Attributes:
        heading: The text before any query, with quoted names and texts blanked.
        query: The text after AS, which is empty for a plain table.
        kind: The words up to TABLE or VIEW, such as `transient`, `table`.
    """

    def __init__(self, text: str) -> None:
        self.text, end, depth = text, len(text), 0
        for token in _TOKEN.finditer(text):
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if not depth and token[0].lower() == "as":  # in parentheses it is a computed column's
                end = token.start()
                break
        self.heading = QUOTED.sub(lambda found: " " * len(found[0]), text[:end])
        self.query = text[end + len("as") :]
        kind = _KIND.search(self.heading)
        self.kind = kind[1].lower().split() if kind else ["view"]

    @property
    def is_plain_view(self) -> bool:
        """Whether it is a view that stores no rows, so that a read of it reads what it names."""
        return "view" in self.kind and "materialized" not in self.kind

    @property
    def has_rely(self) -> bool:
        """Whether it has a constraint marked RELY."""
        return bool(re.search(r"(?i)\brely\b", self.heading))

    @property
    def clustering_key(self) -> str:
        """The expressions that it is clustered by as SQL, or an empty text."""
        found = _CLUSTERING.search(self.heading)
        items = self._items(found.end() - 1) if found else []
        return ", ".join(self.text[span].strip() for span in items)

    @property
    def policy(self) -> str | None:
        """The kind of the first policy on it or on a column, such as `masking policy`."""
        found = _POLICY.search(self.heading)
        return found[0].lower() if found else None

    @property
    def has_tags(self) -> bool:
        """Whether it or a column has a tag. Those of its schema and its database don't
        show here.
        """
        return bool(_TAG.search(self.heading))

    @property
    def tagged_columns(self) -> list[str]:
        """The names of a view's columns that have a tag."""
        columns = self._items(self.heading.find("("))
        tagged = [self.text[span] for span in columns if _TAG.search(self.heading[span])]
        names = [_TOKEN.findall(column)[0] for column in tagged]
        return [plain_name(n) if n.startswith('"') else n.upper() for n in names]

    def _items(self, opening: int) -> list[slice]:
        """Give the span of each item in the list whose parenthesis opens at this index."""
        items, start, depth = [], opening + 1, 0
        for place, sign in enumerate(self.heading[start:], start):
            if sign in ",)" and not depth:
                items.append(slice(start, place))
                start = place + 1
            depth += {"(": 1, ")": -1}.get(sign, 0)
            if depth < 0:
                break
        return items


def relations_in(query: str, view: Relation) -> set[Relation]:
    """Find the relations that a view's query names. Raises `ValueError` if it can't be parsed."""
    import sqlglot
    from sqlglot import exp
    from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

    try:
        tree = normalize_identifiers(sqlglot.parse_one(query, read="snowflake"), "snowflake")
    except sqlglot.errors.SqlglotError:
        raise ValueError(f"the query of {view} can't be parsed") from None
    own = {cte.alias for cte in tree.find_all(exp.CTE)}
    return {
        Relation(table.db or view.schema, table.name, table.catalog or view.database)
        for table in tree.find_all(exp.Table)
        if isinstance(table.this, exp.Identifier) and (table.db or table.name not in own)
    }
