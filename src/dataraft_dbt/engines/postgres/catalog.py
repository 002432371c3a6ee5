"""What PostgreSQL's catalog says about the lake. Any role may ask."""

from __future__ import annotations

from dataraft_dbt.engines.postgres.session import Session
from dataraft_dbt.engines.relations import Relation, Snapshot
from dataraft_dbt.sql.standard import literal, literals, quote

RELATIONS = "pg_class c join pg_namespace n on n.oid = c.relnamespace"
# No trigger stops an ALTER of a column's values, but that leaves the column newer than the trigger.
IS_GUARDED = (
    "exists (select from pg_trigger as t where tgrelid = c.oid and tgname = 'immutable' "
    "and tgenabled = 'A' and age(t.xmin) <= all(select age(a.xmin) from pg_attribute as a "
    "where attrelid = c.oid and attnum > 0))"
)


def name_of(relation: Relation) -> str:
    """Give a relation's quoted schema and name."""
    return quote(relation.schema, relation.name)


def named(relation: Relation) -> str:
    """Give the condition that selects this relation from `RELATIONS`."""
    return f"n.nspname = {literal(relation.schema)} and c.relname = {literal(relation.name)}"


def matches(session: Session, relation: Relation, condition: str = "true") -> bool:
    """Say whether the relation exists and meets a condition on `RELATIONS`."""
    return bool(session.rows(f"select 1 from {RELATIONS} where {named(relation)} and {condition}"))


def has_a_domain(session: Session, snapshot: Snapshot) -> bool:
    """Say whether one of a snapshot's parts has a column whose type is a domain.

    A query's description would show only the base type.
    """
    parts = literals(part.table for part in snapshot.parts)
    return bool(
        session.rows(
            f"select 1 from {RELATIONS} join pg_attribute on attrelid = c.oid "
            f"join pg_type t on t.oid = atttypid where n.nspname = {literal(snapshot.store)} "
            f"and c.relname in ({parts}) and t.typtype = 'd'"
        )
    )


def has_read_a_replaced_table(session: Session) -> bool:
    """Say whether this transaction has read a table that was replaced after its snapshot.

    A table that was swapped or truncated after our snapshot reads as empty, with no error.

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
