"""Refusing a model that shows different readers different values, itself or in what it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dataraft_dbt.engines.errors import Forbidden, QueryError, differs_by_reader, unreadable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.spark.catalog import Description
from dataraft_dbt.engines.spark.sql_engine import SparkSqlEngine

GuardsOn = Callable[[Relation, Description], list[str]]
"""Lists what the catalog has put on a table or view, each as the end of a sentence about it."""

_ABOUT_THE_READER = frozenset(
    "current_user session_user user is_member is_account_group_member current_recipient".split()  # noqa: SIM905
)
_CANT_TELL = "so there is no telling whether it differs by reader"


def require_none(
    engine: SparkSqlEngine, sources: Sequence[Relation], guards_on: GuardsOn = lambda *_: []
) -> None:
    """Refuse a source if it, or anything that it reads, has a guard or asks who reads it."""

    def faults_of(source: Relation) -> list[str]:
        faults, waiting, seen = [], [source], {source}
        while waiting:
            relation = waiting.pop()
            try:
                guards, reads = _inspect(engine, relation, guards_on)
            except QueryError as error:
                if relation == source or not isinstance(error, Forbidden):
                    raise unreadable(source, error) from None
                guards, reads = [f"is closed to the publisher, {_CANT_TELL}"], set()
            waiting += sorted(reads - seen, key=str)
            seen |= reads
            subject = str(source) if relation == source else f"{source} reads {relation}, which"
            faults += [f"{subject} {guard}" for guard in guards]
        return faults

    if faults := [fault for found in engine.each(faults_of, sources) for fault in found]:
        raise differs_by_reader(faults)


def _inspect(
    engine: SparkSqlEngine, relation: Relation, guards_on: GuardsOn
) -> tuple[list[str], set[Relation]]:
    """List what may make one relation differ by reader, and the relations that it reads."""
    if (found := engine.description(relation)) is None:
        return [], set()  # copying it says why it can't be read
    guards = guards_on(relation, found)
    if found.details.get("Type") == "METRIC_VIEW":
        return [*guards, f"is a metric view, {_CANT_TELL}"], set()
    if found.kind != "view":  # a materialized view's rows are the same for all
        return guards, set()
    calls, tables = read_query(found.query, engine.dialect.name)
    home = found.details.get("View Catalog and Namespace", "").replace("`", "").split(".")
    home = home if len(home) == 2 else [relation.database or engine.database, relation.schema]
    named = ([*home[: 3 - len(parts)], *parts] for parts in tables)
    reads = {Relation(s, name, None if c == engine.database else c) for c, s, name in named}
    return guards + calls, reads


def read_query(query: str, dialect: str) -> tuple[list[str], set[tuple[str, ...]]]:
    """List what in a view's query may differ by reader, and the dotted names of its tables."""
    from sqlglot import TokenType, exp, parse_one, tokenize
    from sqlglot.errors import SqlglotError

    try:
        tokens, tree = tokenize(query, read=dialect), parse_one(query, read=dialect)
    except (SqlglotError, RecursionError):
        return [f"has SQL that dataraft can't read, {_CANT_TELL}"], set()
    faults = []
    words = ["" if t.token_type == TokenType.STRING else t.text.lower() for t in tokens]
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word in _ABOUT_THE_READER and (after == "(" or word in ("current_user", "session_user")):
            faults.append(f"calls {word}()")
        elif after == "(" and (before == "." or word == "identifier"):
            faults.append(f"calls {word}(), {_CANT_TELL}")
    # The name of a CTE is among them, and is then found to be no table.
    tables = (table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier))
    names = {tuple(part.name.lower() for part in table.parts) for table in tables}
    return faults, {name for name in names if len(name) <= 3}
