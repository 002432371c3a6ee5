"""The turn of a writer, and room in the server's table of locks, which all sessions share."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.engines.postgres.catalog import name_of
from dataraft_dbt.engines.postgres.session import Session, lock_timeout, set_local
from dataraft_dbt.engines.relations import Relation, Snapshot
from dataraft_dbt.sql.standard import literals

# A transaction keeps a lock on each table, index, TOAST table and type that it reads or makes.
_FOR_THE_LEDGER = 40
_FOR_A_COPY = 8  # its part and views, and the part that the stable view showed
_FOR_COMPARING = 41  # scratch tables, those of removed rows and constants, and serving tables
_FOR_A_BOOKMARK = 12  # three more scratch tables
# The table grows into memory that the server sets aside for locks with two holders.
_GROWTH = 1.3
_FEW = 4  # models, which fit wherever dbt could build them


def try_turn(session: Session, keys: Sequence[int]) -> bool:
    """Try to take all the advisory locks in the open transaction, and say whether it has them."""
    return not session.run(f"select 1 from {_each(keys)} where not pg_try_advisory_xact_lock(key)")


def await_turn(session: Session, keys: Sequence[int], seconds: float) -> None:
    """Wait until no one has any of the advisory locks, or raise `LakeBusy`."""
    with session.in_use, session.atomically(first=set_local(lock_timeout(seconds))):
        session.run(f"select pg_advisory_xact_lock(key) from {_each(keys)}")


def turns(keys: Sequence[int]) -> str:
    """Give the condition on `pg_locks` for these advisory locks."""
    key = "(classid::bigint << 32) | objid::bigint"
    return f"locktype = 'advisory' and {key} in (select key from {_each(keys)})"


def shortage(session: Session, sources: Sequence[tuple[Relation, Snapshot | None]]) -> str | None:
    """Say why the server's lock table has no room to publish these sources, or give None."""
    if len(sources) <= _FEW:
        return None
    [(each, sessions, taken)] = session.rows(
        "select current_setting('max_locks_per_transaction')::int, "
        "(select sum(setting::int)::int from pg_settings where name in ('max_connections', "
        "'autovacuum_max_workers', 'max_worker_processes', 'max_wal_senders', "
        "'max_prepared_transactions')), (select count(*) from pg_locks where not fastpath)"
    )
    needed = taken + estimate(session, sources)
    if needed <= (room := int(_GROWTH * each * sessions)):
        return None
    return (
        f"Publishing {len(sources):,} models together takes up to {needed:,} locks, and "
        f"{session.label} has room for about {room:,}. Nothing was copied. Set its "
        f"`max_locks_per_transaction` to {2 * needed // sessions}, which takes a restart, or "
        "publish smaller bundles."
    )


def estimate(session: Session, sources: Sequence[tuple[Relation, Snapshot | None]]) -> int:
    """Give the most locks that publishing these sources will still take."""
    names = literals(name_of(relation) for relation, _ in sources)
    counts = session.rows(
        "select (select count(*) from pg_index where indrelid = to_regclass(name)) "
        f"from unnest(array[{names}]) with ordinality as given(name, place) order by place"
    )
    total = _FOR_THE_LEDGER
    for (indexes,), (_, previous) in zip(counts, sources, strict=True):
        total += _FOR_A_COPY + 2 * indexes
        if previous:
            total += _FOR_COMPARING + len(previous.parts) + indexes * (len(previous.slices) + 2)
            total += _FOR_A_BOOKMARK if previous.bookmark else 0
    return total


def _each(keys: Sequence[int]) -> str:
    """Give lock numbers as a table with the column `key`."""
    return f"unnest(array[{literals(keys)}]::bigint[]) as key"
