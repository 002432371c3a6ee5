"""Readers whose snapshot is older than the release that a view shows them.

PostgreSQL resolves a view as of now, but reads rows as of the snapshot, so such a reader would find
the release empty. Frozen rows are in every snapshot; where they cost too much, the view raises.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from itertools import combinations

import psycopg

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.names import first_name
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.session import Session, translated
from dataraft_dbt.engines.relations import Part, Snapshot
from dataraft_dbt.sql.standard import literal, quote

# Only COPY FROM freezes rows, so they have to travel to the client and back.
MAX_FROZEN_BYTES = 8 * 2**20

# A part and its row in pg_class come from one transaction.
_IS_SEEN = "exists (select from pg_catalog.pg_class where oid = $1)"
FUNCTIONS = {
    # Called immutable so that the planner folds it: a session that has seen a part goes on to.
    "is_seen(regclass)": f"boolean immutable as $$ begin return nullif({_IS_SEEN}, false); end $$",
    "require_seen(regclass)": f"""boolean stable as $$ begin
      if {_IS_SEEN} then return true; end if;
      raise serialization_failure using
        message = 'dataraft: this release is newer than the snapshot of the query that reads it',
        hint = 'Run the transaction again.';
    end $$""",
}


def freeze_rows(session: Session, table: str) -> bool:
    """Make a small new table's rows visible in every snapshot, and say whether that was done."""
    # A type may have no binary form, and an open cursor forbids FREEZE.
    with suppress(QueryError), session.atomically():
        [(is_small,)] = session.run(
            f"select case when pg_table_size({literal(table)}) > {MAX_FROZEN_BYTES} then false "
            f"else (select coalesce(sum(length(record_send(t.*))), 0) <= {MAX_FROZEN_BYTES} "
            f"from {table} as t) end"
        )
        if is_small:
            _copy_onto_itself(session, table)
        return bool(is_small)
    return False


def _copy_onto_itself(session: Session, table: str) -> None:
    """Empty a table, and load its rows again with COPY FREEZE."""
    try:
        rows = bytearray()
        with session.cursor.copy(f"copy {table} to stdout (format binary)".encode()) as copy:
            for row in copy:
                rows += row
        session.run(f"truncate {table}")
        statement = f"copy {table} from stdin (format binary, freeze)"
        with session.cursor.copy(statement.encode()) as copy:
            copy.write(rows)
        return
    except psycopg.Error as error:
        failure = translated(error, session.label)
    raise failure


def select_if_seen(snapshot: Snapshot, unsure: Collection[Part]) -> str:
    """Give a query of a release's rows that raises if the reader's snapshot misses a part.

    It is spelled as the server gives it back. In an outer join, PostgreSQL 16 and later test the
    WHERE of a lone table only for rows that they find. The second item of FROM prevents that, and
    is folded away if the part is seen.
    """
    store, layout = snapshot.store, Layout(PostgresDialect(), snapshot)
    # Slices are oldest first, and whoever sees one sees those before it, but for any that
    # an erasure or a prune has made anew.
    last = [piece.part for piece in snapshot.slices if piece.part in unsure][-1:]
    anew = [part for part in snapshot.parts if part.gaps or first_name(part.table) != part.table]
    last += [part for part in anew if part in unsure and part not in last]
    items, conditions = [], []
    for part in [*last, *(part for part in snapshot.side_parts if part in unsure)]:
        argument = f"({literal(quote(store, part.table))}::regclass)"
        require, alias = quote(store, "require_seen") + argument, quote(f"seen_{part.table}")
        items.append(f"coalesce({quote(store, 'is_seen')}{argument}, {require}) {alias}({alias})")
        conditions.append(f"(select {require} as require_seen)")
    if not items:
        return layout.select()
    if len(snapshot.parts) == 1 and not snapshot.slices[0].is_cut:
        return f"{layout.select()}, {items[0]} where {conditions[0]}"
    return layout.select_beside(", ".join(items), " and ".join(conditions))


def newest_parts(snapshot: Snapshot) -> list[Part]:
    """List a snapshot's newest parts, which a view may take for frozen."""
    return [snapshot.slices[-1].part, *snapshot.side_parts]


def view_queries(snapshot: Snapshot) -> list[str]:
    """List each query that a release's view may have, by which of its new parts were frozen."""
    newest = newest_parts(snapshot)
    choices = (set(c) for size in range(len(newest) + 1) for c in combinations(newest, size))
    return [select_if_seen(snapshot, set(snapshot.parts) - frozen) for frozen in choices]
