"""Whose a view is, and what it shows, from the query that the database gives back for it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from dataraft_dbt.engines.abilities import SharesRows
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import Forbidden, QueryError
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.names import PART, RELAY
from dataraft_dbt.engines.relations import Relation, View

_WORD = re.compile(r'"((?:[^"]|"")*)"|`((?:[^`]|``)*)`|(\w+)|([^\s();])')
_TEXT = re.compile(r"""("[^"]*"|`[^`]*`)|'[^']*'""")  # a quoted name may hold an apostrophe
_DOT = " ."


def foreign(engine: Engine, store: str, relations: Sequence[Relation]) -> list[Relation]:
    """List those of the relations that exist and are not views over the store."""
    found = engine.definitions(relations) if relations else {}
    return [relation for relation, query in found.items() if not read_from(store, query)]


def wrong(engine: Engine, views: Sequence[View]) -> list[View]:
    """List those of the views that are gone, or are not defined as we would define them."""
    queries = engine.definitions([view.relation for view in views]) if views else {}
    return [view for view in views if not _shows(engine, view, queries.get(view.relation, ""))]


def _shows(engine: Engine, view: View, query: str) -> bool:
    """Say whether a view that has this query shows the snapshot that it should."""
    store = view.snapshot.store
    if not isinstance(engine, SharesRows) and (relay := relay_in(engine, store, query)):
        query = query_of(engine, Relation(store, engine.dialect.object_name(relay)))
    # Whether the database qualifies a table or a column depends on its version.
    optional = {engine.database.lower(), *(part.table.lower() for part in view.snapshot.parts)}
    if isinstance(engine, SharesRows):
        expected = engine.view_queries(view.snapshot)
        optional |= {read_from(store, one) or "" for one in expected}
    else:
        expected = [Layout(engine.dialect, view.snapshot).select()]
    if _words(query, optional) not in [_words(one, optional) for one in expected]:
        return False
    try:
        names = [field.name for field in engine.fields(view.relation)]
        is_copy = (read_from(store, query) or "").startswith(RELAY)
        if is_copy and isinstance(engine, SharesRows) and not engine.has_true_copy(view.snapshot):
            return False
    except Forbidden:
        return True
    except QueryError:  # a part is gone or altered
        return False
    return names == [field.name for field in view.snapshot.fields]


def query_of(engine: Engine, view: Relation) -> str:
    """Read a view's query from the database. It is "" if there is no such view."""
    return engine.definitions([view]).get(view, "")


def relay_in(engine: Engine, store: str, query: str) -> str | None:
    """Give the name of the relay that the query reads, if it does nothing else."""
    name = read_from(store, query)
    if name and name.startswith(RELAY):
        is_plain = _words(query) == _words(
            f"select * from {engine.qualified(Relation(store, name))}"
        )
        return name if is_plain else None
    return None


def read_from(store: str, query: str) -> str | None:
    """Give the name of the first part or relay that the query reads, if it reads any."""
    words = _words(_TEXT.sub(r"\1", query))
    for schema, dot, name in zip(words, words[1:], words[2:], strict=False):
        if (schema, dot) == (store.lower(), _DOT) and name.startswith((PART, RELAY)):
            return name
    return None


def _words(query: str, qualifiers: Collection[str] = ()) -> list[str]:
    """Split a query into lower-case words, without quotes, parentheses, AS and these qualifiers.

    Each sign is a word that begins with a space.
    """
    words: list[str] = []
    for double_quoted, backticked, plain, sign in _WORD.findall(query.lower()):
        word = f" {sign}" if sign else double_quoted or backticked or plain
        if word == _DOT and words and words[-1] in qualifiers:
            words.pop()
        elif plain != "as":
            words.append(word)
    return words
