"""Refusing a model that shows different readers different values, itself or in what it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from dataraft_dbt.engines.errors import QueryError, differs_by_reader, unreadable
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.spark.catalog import Description
from dataraft_dbt.engines.spark.sql_engine import SparkSqlEngine

_ABOUT_THE_READER = frozenset(
    {"current_user", "session_user", "is_member", "is_account_group_member", "current_recipient"}
)


def require_none(
    engine: SparkSqlEngine,
    sources: Sequence[Relation],
    guards_on: Callable[[Relation], list[str]] = lambda table: [],
) -> None:
    """Refuse a source if a view in it asks who reads it, or if `guards_on` a table in it lists any.

    Each guard is the end of a sentence about that table.
    """

    def faults_of(source: Relation) -> list[str]:
        faults, waiting, seen = [], [source], {source}
        while waiting:
            relation = waiting.pop()
            subject = str(source) if relation == source else f"{source} reads {relation}, which"
            try:
                if (found := engine.description(relation)) is None:
                    continue  # copying it says why it can't be read
                guards = guards_on(relation) if found.kind != "view" else []
            except QueryError as error:
                raise unreadable(source, error) from None
            if found.kind == "view":  # a materialized view's rows are the same for all
                asks, reads = _read_query(engine, relation, found)
                guards += [f"calls {name}()" for name in asks]
                waiting += sorted(reads - seen, key=str)
                seen |= reads
            faults += [f"{subject} {guard}" for guard in guards]
        return faults

    if faults := [fault for found in engine.each(faults_of, sources) for fault in found]:
        raise differs_by_reader(faults)


def _read_query(
    engine: SparkSqlEngine, view: Relation, found: Description
) -> tuple[list[str], set[Relation]]:
    """Give the functions about the reader that a view calls, and the names that it may read.

    Tokens are used, since a parser would know less SQL than the server does.
    """
    from sqlglot import TokenType, tokenize

    tokens = tokenize(found.query, read=engine.dialect.name)
    words = [token.text.lower() for token in tokens]
    is_name = [t.token_type not in (TokenType.STRING, TokenType.RAW_STRING) for t in tokens]
    asks = {word for word, is_one in zip(words, is_name, strict=True) if is_one} & _ABOUT_THE_READER
    if ("user", "(") in pairwise(words):
        asks.add("user")
    home = found.details.get("View Catalog and Namespace", "").replace("`", "").split(".")
    catalog, schema = home if len(home) == 2 else (view.database or engine.database, view.schema)
    reads = set()
    for before, parts in _dotted_names(words):
        if len(parts) == 3 or (len(parts) < 3 and before in ("from", "join", "table", ",")):
            database, inside, name = [catalog, schema][: 3 - len(parts)] + parts
            reads.add(Relation(inside, name, None if database == engine.database else database))
    return sorted(asks), _existing(engine, reads)


def _dotted_names(words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each word with those that dots join to it, and with the word before it."""
    start = 1
    while start < len(words):
        end = start + 1
        while words[end : end + 1] == ["."]:
            end += 2
        yield words[start - 1], list(words[start:end:2])
        start = end


def _existing(engine: SparkSqlEngine, names: set[Relation]) -> set[Relation]:
    """Keep those names that are tables or views. Most of the others are columns."""
    quote, found = engine.dialect.quote, set[Relation]()
    catalogs = {name.lower() for (name,) in engine.rows("show catalogs")}
    for database in {one.database for one in names} & {None, *catalogs}:
        catalog = database or engine.database
        schemas = {name.strip("`") for (name,) in engine.rows(f"show schemas in {quote(catalog)}")}
        for schema in {one.schema for one in names if one.database == database} & schemas:
            tables = engine.rows(f"show tables in {quote(catalog, schema)}")
            found |= {Relation(schema, name, database) for _, name, _ in tables} & names
    return found
