"""The serving table: the current release as one plain table, which its stable view reads.

A view over shared parts has to hide the removed rows, and PostgreSQL then can't use an index for a
join, a top-N or `max`. So readers get a copy without those rows. It is no part of any release: its
name follows from the snapshot, and it is dropped once no view reads it.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from secrets import token_hex

from msgspec.structs import replace

from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.layout import Layout
from dataraft_dbt.engines.names import RELAY, first_name, short_hash
from dataraft_dbt.engines.postgres import catalog
from dataraft_dbt.engines.postgres.catalog import RELATIONS, name_of, named
from dataraft_dbt.engines.postgres.dialect import PostgresDialect
from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, copied
from dataraft_dbt.sql.standard import literal, quote


def served(snapshot: Snapshot) -> Snapshot | None:
    """Give the snapshot of a release's serving table, or None if it is one plain part itself."""
    if len(snapshot.parts) == 1 and not snapshot.slices[0].is_cut:
        return None
    # A part has the same id as a candidate and after a trim, neither of which changes a row.
    ids = [first_name(part.table).partition("_")[2] for part in snapshot.parts]
    rows = (ids, [piece.rows for piece in snapshot.slices], snapshot.constant_columns)
    table = Part(table=RELAY + short_hash(repr(rows)), rows=snapshot.rows, digest="")
    return copied(snapshot.store, snapshot.fields, table)


def table_of(serving: Snapshot) -> Relation:
    """Give the name of a serving table."""
    return Relation(serving.store, serving.slices[0].part.table)


def rows_of(snapshot: Snapshot, candidates: Mapping[str, str]) -> str:
    """Give a query of a release's rows. `candidates` names the parts that aren't renamed yet."""
    unnamed = snapshot.with_parts(lambda p: replace(p, table=candidates.get(p.table, p.table)))
    return Layout(PostgresDialect(), unnamed).select()


def create(session: Session, table: Relation, query: str) -> None:
    """Create a serving table, in place of any that has been tampered with."""
    if catalog.matches(session, table):
        indexes = session.run(
            f"select i.indexrelid::regclass::text from {RELATIONS} "
            f"join pg_index i on i.indrelid = c.oid where {named(table)}"
        )
        for (index,) in indexes:  # whose names the new table needs
            session.run(f"drop index {index}")
        session.run(f"alter table {name_of(table)} rename to {RELAY}{token_hex(6)}")
    # Parallel workers would shuffle the rows, and a range of them would then lie on many pages.
    session.run(
        "set local max_parallel_workers_per_gather = 0; "
        f"create table {name_of(table)} as {query}; "
        "set local max_parallel_workers_per_gather to default"
    )


def has_the_rows(session: Session, snapshot: Snapshot) -> bool:
    """Say whether a release's serving table, if there is one, has the very rows of its parts."""
    serving, dialect = served(snapshot), PostgresDialect()
    if serving is None or not catalog.matches(session, table_of(serving)):
        return True
    tables = name_of(table_of(serving)), f"(select * from ({rows_of(snapshot, {})}) as r offset 0)"
    one, other = (session.rows(dialect.hash_sums(table, snapshot.fields)) for table in tables)
    return one == other


def drop_unread(session: Session, store: str) -> None:
    """Drop the store's serving tables that no view reads."""
    for (name,) in session.run(
        f"select c.relname::text from {RELATIONS} where n.nspname = {literal(store)} "
        f"and c.relkind = 'r' and c.relname ~ '^{RELAY}' and not exists (select from pg_depend d "
        "where d.refclassid = 'pg_class'::regclass and d.refobjid = c.oid "
        "and d.classid = 'pg_rewrite'::regclass)"
    ):
        with suppress(QueryError), session.atomically():  # another writer may have taken it up
            session.run(f"drop table if exists {quote(store, name)} restrict")
