"""Rewriting the tables in whose dead rows erased values linger: samples, and the statistics."""

from __future__ import annotations

import time

from dataraft_dbt.engines.postgres.catalog import RELATIONS
from dataraft_dbt.engines.postgres.session import Session, locks_on
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.sql.standard import literal, literals

_STATISTICS = "pg_catalog.pg_statistic"
_SAMPLES = f"""
select format('%I.%I', n.nspname, c.relname), format_type(a.atttypid, a.atttypmod)
from {RELATIONS} join pg_attribute a on a.attrelid = c.oid and a.attname = 'body'
where n.nspname ~ '(^|_)_dataraft_store$' and c.relname = 'samples'
and pg_has_role(c.relowner, 'usage')
"""
_OWNS_THE_DATABASE = (
    "select pg_has_role(datdba, 'usage') from pg_database where datname = current_database()"
)
_OLDER_SNAPSHOTS = """
select 1 from pg_stat_activity where pid <> pg_backend_pid() and backend_xmin is not null
and backend_type is distinct from 'autovacuum worker'
and (datname = current_database() or datname is null)
union all select 1 from pg_replication_slots where coalesce(xmin, catalog_xmin) is not null
"""


def compact(session: Session) -> tuple[int, int]:
    """Rewrite the tables of samples and the statistics, and give their bytes before and after."""
    samples = dict(session.rows(_SAMPLES))
    [(may_vacuum_statistics,)] = session.rows(_OWNS_THE_DATABASE)
    tables = [*samples, _STATISTICS] if may_vacuum_statistics else list(samples)
    before = _size(session, tables)
    for table, kind in samples.items():
        # ANALYZE leaves an empty table's statistics as they were. Giving the type again drops them.
        with session.in_use, session.atomically():
            session.run(f"alter table {table} alter body type {kind}, alter body set statistics 0")
    if session.rows(_OLDER_SNAPSHOTS):
        log.warning(
            "An open transaction or a replication slot in %s keeps the rows that it may still "
            "need. If it is older than the erasure, compact again once it has moved on.",
            session.label,
        )
    for table in tables:
        _vacuum(session, table)
    if not may_vacuum_statistics:
        raise LakeError(
            f"The samples in {session.label} are compacted, but old statistics can still hold "
            f"erased values. Have the database's owner run: VACUUM FULL {_STATISTICS}"
        )
    return before, _size(session, tables)


def _size(session: Session, tables: list[str]) -> int:
    """Give the total size of some tables in bytes."""
    listed = f"unnest(array[{literals(tables)}]::regclass[]) as one"
    [(size,)] = session.rows(f"select coalesce(sum(pg_total_relation_size(one)), 0) from {listed}")
    return int(size)


def _vacuum(session: Session, table: str) -> None:
    """Run VACUUM FULL on a table, as soon as its lock is free.

    It never queues for the lock, since every other query would then queue behind it.
    """
    file = f"select pg_relation_filenode({literal(table)})"
    old, deadline = session.rows(file), time.monotonic() + session.timeout
    while True:
        session.run_alone(f"vacuum (full, skip_locked) {table}")
        if session.rows(file) != old:
            return
        if time.monotonic() >= deadline:
            raise session.busy(f"a transaction that has read {table}", locks_on([table]))
        time.sleep(0.1)
