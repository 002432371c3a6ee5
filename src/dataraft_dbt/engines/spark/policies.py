"""Reading a view's query for whatever may show different readers different values."""

from __future__ import annotations

from dataraft_dbt.engines.policies import CANT_TELL, calls_in
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.spark.catalog import Description

_ABOUT_THE_READER = (
    *("current_user", "session_user", "user", "is_member", "is_account_group_member"),
    "current_recipient",
)


def read_view(
    view: Relation, found: Description, lake: str, dialect: str
) -> tuple[list[str], set[Relation]]:
    """List what may make a view differ by reader, and the relations that it reads.

    `lake` is the lake's catalog. Any other kind of relation gives neither.
    """
    if found.details.get("Type") == "METRIC_VIEW":
        return [f"is a metric view, {CANT_TELL}"], set()
    if found.kind != "view":  # a materialized view's rows are the same for all
        return [], set()
    calls, tables = read_query(found.query, dialect)
    home = found.details.get("View Catalog and Namespace", "").replace("`", "").split(".")
    home = home if len(home) == 2 else [view.database or lake, view.schema]
    named = ([*home[: 3 - len(parts)], *parts] for parts in tables)
    return calls, {Relation(s, name, None if c == lake else c) for c, s, name in named}


def read_query(query: str, dialect: str) -> tuple[list[str], set[tuple[str, ...]]]:
    """List what in a view's query may differ by reader, and the dotted names of its tables."""
    from sqlglot import TokenType, exp, parse_one, tokenize
    from sqlglot.errors import SqlglotError

    try:
        tokens, tree = tokenize(query, read=dialect), parse_one(query, read=dialect)
    except (SqlglotError, RecursionError):
        return [f"has SQL that dataraft can't read, {CANT_TELL}"], set()
    faults = calls_in(query, dialect, _ABOUT_THE_READER)
    words = ["" if t.token_type == TokenType.STRING else t.text.lower() for t in tokens]
    for before, word, after in zip(["", *words], words, words[1:], strict=False):
        if after == "(" and (before == "." or word == "identifier"):
            faults.append(f"calls {word}(), {CANT_TELL}")
    # The name of a CTE is among them, and is then found to be no table.
    tables = (table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier))
    names = {tuple(part.name.lower() for part in table.parts) for table in tables}
    return faults, {name for name in names if len(name) <= 3}
