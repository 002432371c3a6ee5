"""What PostgreSQL's catalog says about the lake. Any role may ask."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.postgres.visibility import select_if_seen
from dataraft_dbt.engines.protocol import select_snapshot
from dataraft_dbt.engines.storage import Relation, View
from dataraft_dbt.sql.text import literal

RELATIONS = "pg_class c join pg_namespace n on n.oid = c.relnamespace"
_MAX_BYTES = 63
_RELEASE = re.compile(r"__r[0-9a-f]{12}\Z")
_WORD = re.compile(r'"((?:[^"]|"")*)"|(\w+|\S)')


def object_name(name: str) -> str:
    """In lower case, as unquoted SQL finds it. The server would cut a long name silently."""
    name = name.lower()
    if len(name.encode()) <= _MAX_BYTES:
        return name
    release = "".join(_RELEASE.findall(name))
    stem = name.removesuffix(release).encode()
    tail = f"_{hashlib.sha256(stem).hexdigest()[:12]}{release}"
    return stem[: _MAX_BYTES - len(tail)].decode(errors="ignore") + tail


def named(relation: Relation) -> str:
    """A condition on `RELATIONS`."""
    return f"n.nspname = {literal(relation.schema)} and c.relname = {literal(relation.name)}"


def is_over(store: str) -> str:
    """A condition on `RELATIONS`: it is a view over a part."""
    return f"""c.relkind = 'v' and exists (
      select from pg_rewrite r
      join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
      join pg_class p on d.refclassid = 'pg_class'::regclass and p.oid = d.refobjid
      join pg_namespace s on s.oid = p.relnamespace
      where r.ev_class = c.oid and s.nspname = {literal(store)} and p.relname ~ '^part_')"""


def matches(session: Session, relation: Relation, condition: str = "true") -> bool:
    """Whether the relation exists and meets a condition on `RELATIONS`."""
    return bool(session.rows(f"select 1 from {RELATIONS} where {named(relation)} and {condition}"))


def names(session: Session, schema: str) -> set[str]:
    rows = session.rows(
        f"select c.relname::text from {RELATIONS} "
        f"where n.nspname = {literal(schema)} and c.relkind in ('r', 'p', 'v', 'm', 'f')"
    )
    return {name for (name,) in rows}


def shows(session: Session, view: View) -> bool:
    snapshot = view.snapshot
    found = session.rows(
        f"select pg_get_viewdef(c.oid) from {RELATIONS} "
        f"where {named(view.relation)} and {is_over(snapshot.store)}"
    )
    qualifiers = snapshot.store, snapshot.slices[0].part.table
    ours = select_snapshot(snapshot, None), select_if_seen(snapshot)
    definition = (found[0][0] if found else None) or ""
    return _words(definition, qualifiers) in [_words(query, qualifiers) for query in ours]


def _words(query: str, qualifiers: Collection[str]) -> list[str]:
    """Whether the server quotes and qualifies a name depends on its version and the search path."""
    words: list[str] = []
    for quoted, plain in _WORD.findall(query.removesuffix(";")):
        if plain == "." and words and words[-1] in qualifiers:
            words.pop()
        else:
            words.append(plain.lower() or quoted.replace('""', '"'))
    return words


def has_read_a_replaced_table(session: Session) -> bool:
    """A table that was swapped or truncated after our snapshot reads as empty, with no error.

    Locks prevent that for the sources. This finds it for what can't be locked beforehand:
    materialized views, and tables that a function or a dbt test reads.
    """
    # pg_class is read as of the snapshot, and pg_relation_filenode() as of now.
    return bool(
        session.rows(
            "select 1 from pg_locks l left join pg_class c on c.oid = l.relation "
            "where l.pid = pg_backend_pid() and pg_relation_filenode(l.relation) is not null "
            "and coalesce(c.relfilenode not in (0, pg_relation_filenode(l.relation)), true)"
        )
    )
