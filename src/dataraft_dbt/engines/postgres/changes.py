"""Which rows of a table were written since a bookmark, by the transactions that wrote them.

A row that a transaction from before the bookmark wrote, and that is still there, was there at the
bookmark too. An update makes a new row, and whatever else changes values changes `_IDENTITY`.
"""

from __future__ import annotations

from contextlib import suppress

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.postgres.catalog import RELATIONS, matches, name_of, named
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.relations import Bookmark, Relation, Snapshot
from dataraft_dbt.sql.standard import literal

_MOST_TRANSACTIONS = 2**30  # a row has only the last 32 bits of its transaction's number
_HEAP = 2
# Of the server, the table's file and its columns. A restore makes the release's parts anew.
_IDENTITY = f"""
select concat_ws(' ', (select system_identifier from pg_control_system()), {{part}}::regclass::oid,
  c.oid, c.relfilenode, md5(string_agg(concat(attnum, ' ', a.xmin), ' ' order by attnum)))
from {RELATIONS} join pg_attribute a on attrelid = c.oid and attnum > 0
where {{table}} and c.relam = {_HEAP} group by c.oid having bool_and(attgenerated <> 'v')
"""
# A part gets its name and its trigger together. A trigger that was switched off and on is newer.
_WAS_ALWAYS_GUARDED = (
    "exists (select from pg_trigger t join pg_type named on named.oid = c.reltype "
    "where tgrelid = c.oid and tgname = 'immutable' and t.xmin = named.xmin)"
)


def bookmark(session: Session, table: Relation, snapshot: Snapshot) -> Bookmark | None:
    """Give the bookmark of a table that the open transaction has copied into a snapshot.

    Its position is the oldest transaction that was still running.
    """
    part = literal(name_of(Relation(snapshot.store, snapshot.slices[0].part.table)))
    with suppress(QueryError), session.atomically():  # a host may hide the server's identifier
        [(oldest,)] = session.run("select txid_snapshot_xmin(txid_current_snapshot())")
        for (identity,) in session.run(_IDENTITY.format(part=part, table=named(table))):
            return Bookmark(identity, oldest)
    return None


def written_since(session: Session, table: Relation, previous: Snapshot) -> str | None:
    """Give a condition that holds for each row written since a snapshot's bookmark, if one can."""
    then = previous.bookmark
    now = then and bookmark(session, table, previous)
    if not (then and now and then.identity == now.identity):
        return None
    # Most stored rows won't be compared, so they must be as they were written.
    parts = (Relation(previous.store, part.table) for part in previous.parts)
    if not all(matches(session, part, _WAS_ALWAYS_GUARDED) for part in parts):
        return None
    [(newest,)] = session.run("select txid_snapshot_xmax(txid_current_snapshot())")
    if not 0 <= newest - then.position < _MOST_TRANSACTIONS:
        return None
    return f"age(xmin) <= age('{then.position % 2**32}'::xid)"
